// Package audit judges what is already in the catalog.
package audit

import (
	"cmp"
	"context"
	"maps"
	"runtime"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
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
	// Possible is a finding that rests on a guess, since the catalog does not show how checks are defined.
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

// statement is a finding without its instances.
type statement struct {
	hook, service string
	kind          Kind
	message       string
}

// Run judges every instance, and returns the findings sorted by hook and service.
func Run(ctx context.Context, instances []consul.Instance, sourceKind string, admitter core.Admitter) []Finding {
	results := make([][]statement, len(instances))
	services := map[Instance]core.Service{}
	for _, instance := range instances {
		services[Instance{instance.Node.Name, instance.Service.ID}] = instance.Service
	}
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, instance := range instances {
		group.Go(func() error {
			admitter := admitter
			if parentID, ok := model.ParentID(instance.Service.ID); ok && instance.Service.Proxy != nil {
				if parent, ok := services[Instance{instance.Node.Name, parentID}]; ok {
					admitter = asSidecarOf(parent.AsSubmitted(), admitter)
				}
			}
			results[i] = auditOne(ctx, instance, core.SourceInfo{Kind: sourceKind, Name: sourceKind}, admitter)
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

func auditOne(ctx context.Context, instance consul.Instance, source core.SourceInfo, admitter core.Admitter) []statement {
	entry := core.Entry{Service: instance.Service.AsSubmitted(), Origin: instance.Node.Name + "/" + instance.Service.ID}
	return examine(entry.Service, instance.Checks, func(guesses []core.Check) answer {
		entry.Service.Checks = guesses
		req := admit.Request(source, entry, core.Environment{Node: instance.Node})
		req.GuessedChecks = len(guesses)
		return answerOf(entry.Service.Name, admit.Judge(ctx, admitter, req))
	})
}

// answer is what hooks say of one version of an instance, with the basis that they state.
type answer map[statement]model.Basis

func (a answer) statements() []statement { return slices.Collect(maps.Keys(a)) }

func (a answer) has(s statement) bool {
	_, ok := a[s]
	return ok
}

func (a answer) hasKind(kind Kind) bool {
	return slices.ContainsFunc(a.statements(), func(s statement) bool { return s.kind == kind })
}

func answerOf(service string, d core.Decision) answer {
	said := answer{}
	add := func(kind Kind, messages ...core.Message) {
		for _, m := range messages {
			if m.Hook != "" { // the rest is about what a new registration must look like
				said[statement{m.Hook, service, kind, m.Relative().Message}] = m.Basis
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
		add(Rewrite, core.Message{Hook: c.Hook, Message: c.Relative().Path + ": " + string(c.From) + " -> " + string(c.To)})
	}
	return said
}
