// Package audit judges what is already in the catalog.
package audit

import (
	"cmp"
	"context"
	"net"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/provider/consul"
)

// Kind is what a hook said of an instance.
type Kind string

// The kinds of finding.
const (
	Denied  Kind = "denied"
	Warning Kind = "warning"
	DryRun  Kind = "dry run"
	Exempt  Kind = "exempt"
	Rewrite Kind = "rewrite"
	Error   Kind = "error"
	// Possible is a finding about checks, which the catalog shows too little of to be sure.
	Possible Kind = "possible"
)

// Finding is one thing that one hook said, with the instances that it said it of.
type Finding struct {
	Hook      string     `json:"hook"`
	Service   string     `json:"service"`
	Kind      Kind       `json:"kind"`
	Message   string     `json:"message"`
	Instances []Instance `json:"instances"`
}

// Instance is one service ID on one node.
type Instance struct {
	Node string `json:"node"`
	ID   string `json:"id"`
}

// Judge is a chain's Validate or Admit.
type Judge func(context.Context, core.Request) core.Decision

// statement is a finding without its instances.
type statement struct {
	hook, service string
	kind          Kind
	message       string
}

// Run judges every instance, and returns the findings sorted by hook and service.
func Run(ctx context.Context, instances []consul.Instance, sourceKind string, judge Judge) []Finding {
	results := make([][]statement, len(instances))
	services := map[Instance]core.Service{}
	for _, instance := range instances {
		services[Instance{instance.Node.Name, instance.Service.ID}] = instance.Service
	}
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, instance := range instances {
		group.Go(func() error {
			judge := judge
			if parentID, ok := strings.CutSuffix(instance.Service.ID, "-sidecar-proxy"); ok && instance.Service.Proxy != nil {
				if parent, ok := services[Instance{instance.Node.Name, parentID}]; ok {
					judge = asSidecarOf(parent.AsSubmitted(), judge)
				}
			}
			results[i] = examine(ctx, instance, sourceKind, judge)
			return nil
		})
	}
	_ = group.Wait()

	where := map[statement][]Instance{}
	for i, statements := range results {
		for _, s := range statements {
			where[s] = append(where[s], Instance{Node: instances[i].Node.Name, ID: instances[i].Service.ID})
		}
	}
	findings := []Finding{}
	for s, instances := range where {
		findings = append(findings, Finding{Hook: s.hook, Service: s.service, Kind: s.kind, Message: s.message, Instances: slices.Compact(instances)})
	}
	slices.SortFunc(findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.Hook, b.Hook), cmp.Compare(a.Service, b.Service), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Message, b.Message))
	})
	return findings
}

// examine works around the catalog not showing check definitions. It judges the
// service with its checks bare, with them filled in, and without them. Only
// what is said all three times, and is not about checks, is taken as certain.
func examine(ctx context.Context, instance consul.Instance, sourceKind string, judge Judge) []statement {
	req := core.Request{
		Service:     instance.Service.AsSubmitted(),
		Source:      core.RequestSource{Kind: sourceKind, Name: sourceKind, Origin: instance.Node.Name + "/" + instance.Service.ID},
		Environment: core.Environment{Node: instance.Node},
	}
	var bare, filled []core.Check
	for _, state := range instance.Checks {
		if !strings.HasPrefix(state.ID, "_service_maintenance:") {
			c := core.Check{ID: state.ID, Name: state.Name, Type: state.Type}
			bare, filled = append(bare, c), append(filled, fill(c, req.Service))
		}
	}
	with := func(checks []core.Check) []statement {
		req.Service.Checks = checks
		return statementsOf(req.Service.Name, judge(ctx, req))
	}
	unchecked := with(nil)
	if len(bare) == 0 {
		return unchecked
	}

	whenBare := with(bare)
	// A hook that fails on a bare check silences itself and perhaps others.
	silenced := slices.ContainsFunc(whenBare, func(s statement) bool { return s.kind == Error })
	var statements []statement
	for _, s := range with(filled) {
		always := slices.Contains(unchecked, s)
		if !slices.Contains(whenBare, s) && (!silenced || !always) {
			continue
		}
		if !always || s.kind != Exempt && mentionsChecks(s.message) {
			s.kind = Possible
		}
		statements = append(statements, s)
	}
	return statements
}

var (
	quotedText = regexp.MustCompile(`"[^"]*"`)
	checkWord  = regexp.MustCompile(`(?i)(^|[\s/])(health-?)?checks?($|[\s/:;,.])`)
)

// mentionsChecks catches rules such as "needs a check that runs every 5s", which
// no guess at a definition can be trusted to satisfy.
func mentionsChecks(message string) bool {
	return checkWord.MatchString(quotedText.ReplaceAllString(message, ""))
}

// fill gives a check a plausible value in each field that a policy may require.
func fill(c core.Check, s core.Service) core.Check {
	target := net.JoinHostPort(cmp.Or(s.Address, "127.0.0.1"), strconv.Itoa(s.Port))
	c.Type = cmp.Or(c.Type, core.CheckHTTP)
	c.Interval, c.Timeout, c.DeregisterCriticalServiceAfter, c.Notes = "10s", "2s", "30m", "notes"
	c.SuccessBeforePassing, c.FailuresBeforeCritical = 1, 1
	switch c.Type {
	case core.CheckHTTP:
		c.HTTP, c.Method = "https://"+target+"/health", "GET"
	case core.CheckTCP:
		c.TCP = target
	case core.CheckGRPC:
		c.GRPC, c.GRPCUseTLS = target, true
	case core.CheckTTL:
		c.TTL, c.Interval, c.Timeout = "30s", "", ""
	}
	return c
}

func statementsOf(service string, d core.Decision) []statement {
	var statements []statement
	add := func(kind Kind, messages ...core.Message) {
		for _, m := range messages {
			if m.Hook != "" { // the rest is about what a new registration must look like
				statements = append(statements, statement{m.Hook, service, kind, m.Message})
			}
		}
	}
	add(Denied, d.Denials...)
	add(Warning, d.Warnings...)
	add(DryRun, d.DryRun...)
	add(Exempt, d.Exemptions...)
	add(Error, d.Errors...)
	for _, r := range d.RejectedChecks {
		add(Warning, core.Message{Hook: r.Hook, Message: "check " + strconv.Quote(r.ID) + " rejected: " + r.Reason})
	}
	for _, c := range d.Changes {
		add(Rewrite, core.Message{Hook: c.Hook, Message: c.Path + ": " + string(c.From) + " -> " + string(c.To)})
	}
	return statements
}
