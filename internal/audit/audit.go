// Package audit judges what is already in the catalog.
package audit

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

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
	// KnownFrom is set for a violation that the baseline has, in any mode, or that the mode ratchet tolerates because it runs.
	KnownFrom model.KnownFrom `json:"known_from,omitempty"`
	// Team is whose the instances are, and empty for no team's.
	Team string `json:"team,omitempty"`
	// IsViolation is set for a denial or a rejected check, also where a mode has softened it.
	IsViolation bool `json:"violation,omitempty"`
	// CountsAs is a violation's message with placeholders for what differs among instances. Those of
	// one service and hook that have the same are one violation.
	CountsAs string `json:"counts_as,omitempty"`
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

// Compare orders the instances of one namespace by node and ID.
func (i Instance) Compare(other Instance) int {
	return cmp.Or(cmp.Compare(i.Node, other.Node), cmp.Compare(i.ID, other.ID))
}

// Statement is a finding without its instances.
type Statement struct {
	hook, service string
	kind          Kind
	message       string
	knownFrom     model.KnownFrom
	// countsAs is empty unless it is a violation.
	countsAs, team string
}

// words are what a hook has said, however that counts.
func (s Statement) words() Statement {
	return Statement{hook: s.hook, service: s.service, kind: s.kind, message: s.message}
}

func (s Statement) isAmong(all []Statement) bool {
	return slices.ContainsFunc(all, func(other Statement) bool { return other.words() == s.words() })
}

// Statement returns what f says.
func (f Finding) Statement() Statement {
	return Statement{f.Hook, f.Service, f.Kind, f.Message, f.KnownFrom, f.CountsAs, f.Team}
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
			Team: s.team, IsViolation: s.countsAs != "", CountsAs: s.countsAs, Instances: slices.Compact(instances),
		})
	}
	slices.SortFunc(findings, func(a, b Finding) int {
		return cmp.Or(
			cmp.Compare(a.Hook, b.Hook), cmp.Compare(a.Service, b.Service), cmp.Compare(a.Team, b.Team), cmp.Compare(a.Kind, b.Kind),
			cmp.Compare(a.Message, b.Message), cmp.Compare(a.CountsAs, b.CountsAs), cmp.Compare(a.KnownFrom, b.KnownFrom),
		)
	})
	return findings
}

// Chain is the hooks, as a hooks.Chain offers them.
type Chain interface {
	model.Admitter
	Review(context.Context, model.Request) (model.Service, []model.Claim, error)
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

	// These ask hooks, so they are made only once an instance has to be judged.
	renamed    func() *renamedExempt
	exemptions func() []exemptionTrial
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

// Result is what an audit has found.
type Result struct {
	// Findings are sorted by hook and service.
	Findings []Finding
	// Exemptions are all of the chain, in their order.
	Exemptions []Exemption
	// Teams says whose each instance is. No team is the empty name.
	Teams map[Instance]string
}

// Judged is a catalog with its audit. It is never changed once it is shared.
type Judged struct {
	Catalog []consul.Instance
	// NomadServices is as in [Options].
	NomadServices []string
	Result
}

// Run judges every instance.
func Run(ctx context.Context, instances []consul.Instance, opts Options) Result {
	opts = opts.prepared(ctx)
	entries, _ := entriesOf(instances)
	judgeAll(entries, func(e *entry) { opts.judge(ctx, e) })
	return resultOf(opts.Chain, entries)
}

func (o Options) prepared(ctx context.Context) Options {
	renamed := renamingsOf(ctx, o.Chain)
	o.renamed = sync.OnceValue(func() *renamedExempt { return findRenamedExempt(o.Chain, renamed) })
	o.exemptions = sync.OnceValue(func() []exemptionTrial { return trialsOfExemptions(o.Chain, renamed) })
	return o
}

// judgeAll calls judge for each entry, and then compares their claims.
func judgeAll(entries []*entry, judge func(*entry)) {
	inParallel(entries, judge)
	collide(entries)
}

// entriesOf finds how each instance stands: a sidecar is nested in its parent.
func entriesOf(groups ...[]consul.Instance) (entries []*entry, listed map[model.Key]*entry) {
	for _, instances := range groups {
		for i := range instances {
			entries = append(entries, &entry{instance: &instances[i]})
		}
	}
	listed = make(map[model.Key]*entry, len(entries))
	for _, e := range entries {
		listed[e.key()] = e
	}
	for _, e := range entries {
		if e.instance.Service.Proxy == nil {
			continue
		}
		parentID, hasSidecarID := model.ParentID(e.key().ID)
		if parent := listed[e.key().With(parentID)]; hasSidecarID && parent != nil {
			e.parent = parent.instance
		}
	}
	return entries, listed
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
	req := admit.Request(source, model.Entry{Origin: origin}, model.Environment{Node: e.instance.Node})
	req.CountsViolations = true
	return req
}

type result struct {
	statements []Statement
	claims     []model.Claim
	team       string
	// hidden has what each exemption that covers the instance hides, by its place among the chain's.
	hidden map[int][]Statement
	// hasFailed is set for any error of a hook, and lacksClaims for one that leaves its claims unknown.
	hasFailed, lacksClaims bool
	// print identifies what was judged. Only a [Memo] sets it.
	print fingerprint
}

// inParallel gives each worker a run of entries at a time. Neighbours are mostly instances of one
// service, and hooks remember their answer on the first only once it is given.
func inParallel(entries []*entry, work func(*entry)) {
	const longestRun, runsPerWorker = 64, 8
	workers := runtime.GOMAXPROCS(0)
	length := min(longestRun, 1+len(entries)/(workers*runsPerWorker))
	var group errgroup.Group
	group.SetLimit(workers)
	for run := range slices.Chunk(entries, length) {
		group.Go(func() error {
			for _, e := range run {
				work(e)
			}
			return nil
		})
	}
	_ = group.Wait() // none fails
}

func resultOf(chain Chain, entries []*entry) Result {
	var found Collector
	teams := make(map[Instance]string, len(entries))
	for _, e := range entries {
		found.addOf(e, e.statements)
		found.addOf(e, e.collisions)
		teams[InstanceOf(*e.instance)] = e.team
	}
	return Result{Findings: found.Findings(), Exemptions: exemptionsOf(chain, entries), Teams: teams}
}

// addOf takes statements on an entry. What is only possible is no violation.
func (c *Collector) addOf(e *entry, statements []Statement) {
	for _, s := range statements {
		s.team = e.team
		if s.kind == Possible {
			s.countsAs = ""
		}
		c.add(s, InstanceOf(*e.instance))
	}
}

func (o Options) judge(ctx context.Context, e *entry) {
	if IsNomadItself(*e.instance, o.NomadServices) {
		e.statements = []Statement{{service: e.instance.Service.Name, kind: Exempt, message: nomad.OwnServiceReason}}
		e.team = TeamOf(e.instance.Service)
		return
	}
	standing := e.standing()
	e.statements = o.auditOne(ctx, e, standing)
	o.review(ctx, e, standing)
	e.hidden = e.hiddenBy(ctx, o.exemptions())
	e.hasFailed = e.lacksClaims || slices.ContainsFunc(e.statements, isError)
	for _, hidden := range e.hidden {
		e.hasFailed = e.hasFailed || slices.ContainsFunc(hidden, isError)
	}
}

func isError(s Statement) bool { return s.kind == Error }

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
	case !o.Mutate && !IsMarked(*e.instance):
		return t.opinions(ctx, checks)
	case !o.Mutate:
		return o.renamed().weaken(ctx, e, t, t.opinions(ctx, checks))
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
		if !s.isAmong(statements) {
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

// answer is what hooks say of one version of an instance, by its [Statement.words].
type answer map[Statement]remark

// remark is a statement with the basis that its hook states.
type remark struct {
	Statement
	basis model.Basis
}

func (a answer) statements() (statements []Statement) {
	for _, r := range a {
		statements = append(statements, r.Statement)
	}
	return statements
}

// weighed returns the statements, with those that rest on a guess as only possible.
func (a answer) weighed() (statements []Statement) {
	for _, r := range a {
		if r.basis == model.BasisGuess {
			r.kind = Possible
		}
		statements = append(statements, r.Statement)
	}
	return statements
}

func (a answer) has(s Statement) bool {
	_, ok := a[s.words()]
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
				s := Statement{hook: m.Hook, service: service, kind: kind, message: m.Relative().Message}.counted(m.Counted)
				if s.countsAs != "" || said[s.words()].countsAs == "" { // a policy may warn in the words of its denial
					said[s.words()] = remark{s, m.Basis}
				}
			}
		}
	}
	add(Denied, d.Denials...)
	add(Warning, d.Warnings...)
	add(DryRun, d.DryRun...)
	add(Exempt, d.Exemptions...)
	add(Error, d.Errors...)
	for _, r := range d.RejectedChecks {
		add(Warning, model.Message{Hook: r.Hook, Message: "check " + strconv.Quote(r.ID) + " rejected: " + r.Reason, Counted: r.Counted})
	}
	for _, c := range d.Changes {
		add(Rewrite, model.Message{Hook: c.Hook, Message: c.Relative().Path + ": " + string(c.From) + " -> " + string(c.To)})
	}
	return said
}
