// Package audit judges what is already in the catalog.
package audit

import (
	"cmp"
	"context"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/marks"
	"github.com/policy-registrar/registrar/internal/source/nomad"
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
	// Possible is a finding that rests on a guess, since the catalog shows neither how checks are defined,
	// nor what was submitted, nor by whom.
	Possible Kind = "possible"
	// NotPreviewed is said of an instance whose edits cannot be foreseen.
	NotPreviewed Kind = "not previewed"
)

// Finding is one thing that one hook said, with the instances that it said it of. Hook is empty for registrar itself.
type Finding struct {
	Hook      string     `json:"hook"`
	Service   string     `json:"service"`
	Kind      Kind       `json:"kind"`
	Message   string     `json:"message"`
	Instances []Instance `json:"instances"`
	// KnownFrom is set for a warning that the mode ratchet has made of a violation.
	KnownFrom model.KnownFrom `json:"known_from,omitempty"`
	// Team is whose the instances are, and empty for no team's.
	Team string `json:"team,omitempty"`
	// IsViolation is set for a denial or a rejected check, also where a mode has softened it.
	IsViolation bool `json:"violation,omitempty"`
}

// Instance is one service ID on one node.
type Instance struct {
	Node string `json:"node"`
	ID   string `json:"id"`
	// Namespace is empty for the default one.
	Namespace string `json:"namespace,omitempty"`
}

// InstanceOf names an instance of the catalog.
func InstanceOf(listed consul.Instance) Instance {
	return Instance{Node: listed.Node.Name, ID: listed.Service.ID, Namespace: listed.Service.ScopedID().Namespace}
}

func (i Instance) String() string {
	return model.NewScopedID(i.Namespace, i.ID).String() + " on " + i.Node
}

// Statement is a finding without its instances.
type Statement struct {
	hook, service string
	kind          Kind
	message       string
	knownFrom     model.KnownFrom
}

// Statement returns what f says.
func (f Finding) Statement() Statement {
	return Statement{f.Hook, f.Service, f.Kind, f.Message, f.KnownFrom}
}

// Collector gathers findings, and joins the instances of those that say the same. The zero value is ready.
type Collector struct{ where map[Statement][]Instance }

// Add takes one finding.
func (c *Collector) Add(f Finding) { c.add(f.Statement(), f.Instances...) }

func (c *Collector) add(s Statement, instances ...Instance) {
	if c.where == nil {
		c.where = map[Statement][]Instance{}
	}
	c.where[s] = append(c.where[s], instances...)
}

// Findings are sorted by hook and service.
func (c *Collector) Findings() []Finding {
	findings := []Finding{}
	for s, instances := range c.where {
		findings = append(findings, Finding{
			Hook: s.hook, Service: s.service, Kind: s.kind, Message: s.message, KnownFrom: s.knownFrom,
			Instances: slices.Compact(instances),
		})
	}
	slices.SortFunc(findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.Hook, b.Hook), cmp.Compare(a.Service, b.Service), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Message, b.Message))
	})
	return findings
}

// Chain is the hooks, as a hooks.Chain offers them.
type Chain interface {
	model.Admitter
	model.Claimer
	Validate(context.Context, model.Request) model.Decision
	ProbesOf(model.Request) []model.Probe
	Hooks() []hooks.Hook
	Exemptions() []hooks.Exemption
}

// Options say how to audit.
type Options struct {
	Chain Chain
	// Mutate foresees what the gateway would answer if each instance were submitted again.
	Mutate bool
	// Submitted has what is known to have been submitted for marked instances, with sidecars nested.
	Submitted map[Instance]Submission
	// NomadServices are the gateway's names for Nomad's own services. With nil they are the default ones.
	NomadServices []string

	renamed *renamedExempt
}

// Submission is a service with its source, and at the gateway its caller if that is known.
type Submission struct {
	Service model.Service
	Source  model.SourceInfo
	Caller  *model.Caller
}

// IsExcepted reports whether an instance is one of Consul's servers, or a member of a fleet. No hook has a say in how those register.
func IsExcepted(i consul.Instance) bool {
	return i.Service.ID == "consul" && i.Service.Name == "consul" || marks.Read(i.Service.Meta, nil).IsMember(i.Service.ID)
}

// IsMarked reports whether a registrar has written an instance, which hooks may then have edited.
func IsMarked(instance consul.Instance) bool {
	owner, _ := instance.Service.Owner()
	return owner != ""
}

// Run judges every instance, and returns the findings sorted by hook and service.
func Run(ctx context.Context, instances []consul.Instance, opts Options) []Finding {
	opts.renamed = findRenamedExempt(ctx, opts.Chain)
	return findingsOf(judgeAll(instances, func(e *entry) { opts.judge(ctx, e) }))
}

// judgeAll calls judge for each instance, and then compares their claims.
func judgeAll(instances []consul.Instance, judge func(*entry)) []*entry {
	entries := entriesOf(instances)
	inParallel(entries, judge)
	collide(entries)
	return entries
}

// entriesOf finds how each instance stands: a sidecar is nested in its parent.
func entriesOf(instances []consul.Instance) []*entry {
	entries, listed := make([]*entry, len(instances)), make(map[model.Key]*entry, len(instances))
	for i := range instances {
		entries[i] = &entry{instance: &instances[i]}
		listed[entries[i].key()] = entries[i]
	}
	for _, e := range entries {
		parentID, hasSidecarID := model.ParentID(e.key().ID)
		if parent := listed[e.key().With(parentID)]; hasSidecarID && parent != nil && e.instance.Service.Proxy != nil {
			e.parent = parent.instance
		}
	}
	return entries
}

// entry is an instance of the catalog, with what hooks make of it.
type entry struct {
	instance *consul.Instance
	// parent is nil unless the instance is a sidecar.
	parent *consul.Instance
	result
	// collisions say which of its keys another holder has too.
	collisions []Statement
}

func (e *entry) key() model.Key {
	return model.NewKey(e.instance.Node.Name, e.instance.Service.Namespace, e.instance.Service.ID)
}

// standing is the instance as Consul has it. It is made anew for each call, so that a large catalog is not kept twice.
func (e *entry) standing() subject {
	s := subject{service: e.instance.Service.AsSubmitted()}
	if e.parent != nil {
		s.parent = new(e.parent.Service.AsSubmitted())
	}
	return s
}

// exemptName is the name by which exemptions go. A sidecar shares its parent's.
func (e *entry) exemptName() string { return cmp.Or(e.parent, e.instance).Service.Name }

// request lacks its service.
func (e *entry) request(source model.SourceInfo) model.Request {
	origin := e.instance.Node.Name + "/" + e.instance.Service.ID
	return admit.Request(source, model.Entry{Origin: origin}, model.Environment{Node: e.instance.Node})
}

type result struct {
	statements []Statement
	claims     []model.Claim
	// hasFailed is set for any error of a hook, and lacksClaims for one that leaves its claims unknown.
	hasFailed, lacksClaims bool
	// print identifies what was judged. Only a [Memo] sets it.
	print fingerprint
}

func inParallel(entries []*entry, work func(*entry)) {
	var taken atomic.Int64
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for n := taken.Add(1); n <= int64(len(entries)); n = taken.Add(1) {
				work(entries[n-1])
			}
		})
	}
	workers.Wait()
}

func findingsOf(entries []*entry) []Finding {
	var found Collector
	for _, e := range entries {
		for _, s := range e.statements {
			found.add(s, InstanceOf(*e.instance))
		}
		for _, s := range e.collisions {
			found.add(s, InstanceOf(*e.instance))
		}
	}
	return found.Findings()
}

func (o Options) judge(ctx context.Context, e *entry) {
	if IsNomadItself(*e.instance, o.NomadServices) {
		e.statements = []Statement{{service: e.instance.Service.Name, kind: Exempt, message: nomad.OwnServiceReason}}
		return
	}
	var err error
	standing := e.standing()
	e.statements = o.auditOne(ctx, e, standing)
	e.claims, err = o.claimsOf(ctx, *e.instance, standing)
	e.lacksClaims = err != nil
	e.hasFailed = e.lacksClaims || slices.ContainsFunc(e.statements, func(s Statement) bool { return s.kind == Error })
}

// IsNomadItself picks the instances that a gateway with these nomad_services lets pass unjudged.
// nil stands for the default names.
func IsNomadItself(instance consul.Instance, names []string) bool {
	service := instance.Service
	if names == nil {
		names = nomad.DefaultOwnNames()
	}
	service.Checks = bareChecks(instance)
	return nomad.IsOwnService(service, names)
}

var gatewaySource = model.SourceInfo{Kind: model.GatewaySource, Name: model.GatewaySource}

func (o Options) auditOne(ctx context.Context, e *entry, standing subject) []Statement {
	source, checks := admit.UnknownSource, bareChecks(*e.instance)
	if o.Mutate {
		source = gatewaySource
	}
	t := trial{
		admitter: admit.Func(o.Chain.Validate), request: e.request(source), submitted: standing, registered: &standing,
	}
	asItStands := t
	switch submitted, by, known := subjectOf(InstanceOf(*e.instance), o.Submitted); {
	case !o.Mutate:
		return o.renamed.weaken(ctx, e, t, t.opinions(ctx, checks))
	case !IsMarked(*e.instance):
	case known:
		t.submitted = submitted
		t.request.Source.Kind, t.request.Source.Name = cmp.Or(by.Source.Kind, source.Kind), cmp.Or(by.Source.Name, source.Name)
		t.request.Caller = by.Caller
	default:
		return withoutSubmission(standing.service.Name, t.opinions(ctx, checks))
	}
	t.admitter = o.Chain
	statements := append(t.opinions(ctx, checks), t.faults(ctx)...)
	if req := (model.Request{Service: t.submitted.with(nil)}); len(o.Chain.ProbesOf(req)) > 0 {
		return withoutResults(standing.service.Name, statements, asItStands.opinions(ctx, checks))
	}
	return statements
}

// withoutResults is for an instance that probes cover, and that an audit does not probe. A result
// may undo an edit of its labels, and may give it again the labels that it stands with.
func withoutResults(service string, statements, asItStands []Statement) []Statement {
	for _, s := range asItStands {
		if !slices.Contains(statements, s) {
			s.kind = Possible
			statements = append(statements, s)
		}
	}
	for i, s := range statements {
		if path, _, _ := strings.Cut(s.message, ":"); s.kind == Rewrite && (model.Change{Path: path}).IsToLabels() {
			statements[i].kind = Possible
		}
	}
	return append(statements, Statement{service: service, kind: NotPreviewed, message: "its probes may change its tags, meta and weights"})
}

// withoutSubmission is for an instance that was only validated, lest it be edited twice.
// Whatever hooks hold against it, their edits to its submission might mend.
func withoutSubmission(service string, statements []Statement) []Statement {
	for i, s := range statements {
		if s.kind != Exempt {
			statements[i].kind = Possible
		}
	}
	return append(statements, Statement{service: service, kind: NotPreviewed, message: "hooks may have edited it already, and what was submitted is not known"})
}

// answer is what hooks say of one version of an instance, with the basis that they state.
type answer map[Statement]model.Basis

func (a answer) statements() []Statement { return slices.Collect(maps.Keys(a)) }

// weighed returns the statements, with those that rest on a guess as only possible.
func (a answer) weighed() (statements []Statement) {
	for s, basis := range a {
		if basis == model.BasisGuess {
			s.kind = Possible
		}
		statements = append(statements, s)
	}
	return statements
}

func (a answer) has(s Statement) bool {
	_, ok := a[s]
	return ok
}

func (a answer) hasKind(kind Kind) bool {
	return slices.ContainsFunc(a.statements(), func(s Statement) bool { return s.kind == kind })
}

func answerOf(service string, d model.Decision) answer {
	said := answer{}
	add := func(kind Kind, messages ...core.Message) {
		for _, m := range messages {
			if m.Hook != "" { // the rest may be about a guess; see [trial.faults]
				said[Statement{hook: m.Hook, service: service, kind: kind, message: m.Relative().Message}] = m.Basis
			}
		}
	}
	add(Denied, d.Denials...)
	add(Warning, d.Warnings...)
	add(DryRun, d.DryRun...)
	add(Exempt, d.Exemptions...)
	add(Error, d.Errors...)
	for _, r := range d.RejectedChecks {
		add(Warning, model.Message{Hook: r.Hook, Message: "check " + strconv.Quote(r.ID) + " rejected: " + r.Reason})
	}
	for _, c := range d.Changes {
		add(Rewrite, model.Message{Hook: c.Hook, Message: c.Relative().Path + ": " + string(c.From) + " -> " + string(c.To)})
	}
	return said
}
