package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/preview"
	"github.com/policy-registrar/registrar/internal/support/backoff"
)

// Plan is what a release would do to every service of the datacenter. Its JSON is a contract.
type Plan struct {
	Release string `json:"release"`
	// InForce is the pointer's release, and empty for none.
	InForce  string `json:"in_force"`
	Members  int    `json:"members"`
	Services int    `json:"services"`
	// NotJudged counts the services, beyond those, for which a member's time ran out.
	NotJudged int `json:"not_judged"`
	// Denied and Rewritten count services, also those whose findings are Omitted for the size of a report.
	Denied    int             `json:"denied"`
	Rewritten int             `json:"rewritten"`
	Findings  []audit.Finding `json:"findings"`
	Omitted   int             `json:"omitted,omitempty"`
	// StillDenied counts the running services that the release in force denies too.
	StillDenied int `json:"still_denied"`
	// Unforeseen counts the instances that may be denied for what the catalog does not show.
	Unforeseen int `json:"unforeseen"`
	// Gaps are the other reasons why more may be denied than the plan tells.
	Gaps []string `json:"gaps"`
	// CatalogOnly is set if no member was asked.
	CatalogOnly bool         `json:"catalog_only"`
	Ungoverned  Ungoverned   `json:"ungoverned"`
	Baseline    Additions    `json:"baseline"`
	Probes      ProbeChanges `json:"probes,omitzero"`
	// Moves counts the running services of all members whose name, address or port it changes.
	Moves preview.Moves `json:"moves"`
	// Errors are of members that cannot load it, and Unable of those that could take no release just now.
	// Silent are those that have not answered.
	Errors []MemberError `json:"errors"`
	Unable []MemberError `json:"unable"`
	Silent []string      `json:"silent"`

	// rewrites has the names of the running services that each member would rewrite.
	rewrites map[string][]string
	// covered has the claims of each instance that a member has judged.
	covered map[coveredKey][]model.Claim
	// unprobed and unprobedMove are as in Effects.
	unprobed     int
	unprobedMove string
	// older are the members that do not know baselines.
	older []string
}

// coveredKey is a [Covered] instance. Its node is the member's, or zero to look up an instance that names its own.
type coveredKey struct {
	node     model.Key
	instance string
}

// Ungoverned is about the instances whose submissions no member has. They are judged as the catalog lists them.
type Ungoverned struct {
	Instances int             `json:"instances"`
	Findings  []audit.Finding `json:"findings"`
	// Error is why it is not of the whole catalog.
	Error string `json:"error,omitempty"`
}

// IsCertain reports whether nothing can be newly denied beyond what the plan counts.
func (p Plan) IsCertain() bool {
	return p.Unforeseen+p.Omitted+len(p.Gaps) == 0 && p.Ungoverned.Error == ""
}

func newPlan(c Current, ref Ref) Plan {
	return Plan{
		Release: ref.Digest, InForce: c.Pointer.Release.Digest, Members: len(c.Members),
		Findings: []audit.Finding{}, Errors: []MemberError{}, Unable: []MemberError{}, Silent: []string{}, Gaps: []string{},
		rewrites: map[string][]string{}, covered: map[coveredKey][]model.Claim{},
	}
}

// PlanWithoutMembers is in place of [Publisher.Plan] for one who may not publish. It has judged nothing yet.
func PlanWithoutMembers(c Current, ref Ref) Plan {
	plan := newPlan(c, ref)
	plan.CatalogOnly = true
	return plan
}

// MemberError is one fault, with the members that have it.
type MemberError struct {
	Message string   `json:"message"`
	Members []string `json:"members"`
}

// addError groups the members that have the same fault.
func addError(all []MemberError, m Listed, message string) []MemberError {
	i := slices.IndexFunc(all, func(e MemberError) bool { return e.Message == message })
	if i < 0 {
		i, all = len(all), append(all, MemberError{Message: message})
	}
	all[i].Members = append(all[i].Members, m.String())
	return all
}

// Fails reports whether the release does not load somewhere, a hook fails, or a service is not judged.
func (p Plan) Fails() bool {
	return len(p.Errors)+p.NotJudged > 0 ||
		slices.ContainsFunc(p.Findings, func(f audit.Finding) bool { return f.Kind == audit.Error })
}

// Plan stores a release, and has every member judge its services with it. It needs the lock.
// [Plan.Complete] judges the rest.
func (p *Publisher) Plan(ctx context.Context, c Current, ref Ref, archive []byte) (Plan, error) {
	if stage := c.Pointer.Stage; stage != nil {
		return Plan{}, fmt.Errorf("release %s is being rolled out, and has reached %d%%; finish with `registrar fleet apply` of that release, or end it with `registrar fleet rollback`",
			Short(c.Pointer.Release.Digest), stage.Percent)
	}
	if ref.URL == "" {
		if err := p.upload(ctx, ref, archive); err != nil {
			return Plan{}, err
		}
	}
	candidate := p.stamp(c, kindCandidate, Pointer{Release: ref})
	if err := p.offer(ctx, c, candidate); err != nil {
		return Plan{}, err
	}
	// The candidate goes with the session in any case.
	defer func() { _, _ = p.KV.Do(ctx, p.fenced(consulapi.Op{Verb: "delete", Key: p.Key(candidateKey)})...) }()

	in := &inbox{Fleet: p.Fleet}
	answerOf := func(m Listed) (Report, bool) {
		l := in.get(m, planReport)
		if l.damage != nil {
			return Report{Error: l.damage.Error()}, true
		}
		return l.Report, l.Serial == candidate.Serial && l.Release == ref.Digest
	}
	isAwaited := func(m Listed) bool {
		_, found := answerOf(m)
		return !found && !m.Down
	}
	for deadline := time.Now().Add(p.Timeout); ; backoff.Sleep(ctx, pollPause) {
		if err := in.refresh(ctx, deadline); err != nil {
			return Plan{}, err
		}
		if !slices.ContainsFunc(c.Members, isAwaited) || time.Now().After(deadline) {
			return gather(c, ref, answerOf), nil
		}
	}
}

// offer publishes a candidate, and clears away the last reports and the releases that are no longer kept.
func (p *Publisher) offer(ctx context.Context, c Current, candidate Pointer) error {
	sealed, err := candidate.seal(p.Signer)
	if err != nil {
		return err
	}
	var ops []consulapi.Op
	if c.Doubt == nil { // or else any of them may be in force
		if ops, err = p.removalsOfAllBut(ctx, slices.Concat([]Ref{candidate.Release, c.Pointer.Release}, c.Pointer.Before)); err != nil {
			return err
		}
	}
	key := p.Key(candidateKey)
	ops = append(ops, consulapi.Op{Verb: "delete-tree", Key: p.Key(reports)}, consulapi.Op{Verb: "delete", Key: key}, consulapi.Op{Verb: "lock", Key: key, Value: sealed, Session: p.session})
	if _, err := p.KV.Do(ctx, p.fenced(ops...)...); err != nil {
		return fmt.Errorf("offering the candidate: %w", err)
	}
	return nil
}

func gather(c Current, ref Ref, reportOf func(Listed) (Report, bool)) Plan {
	plan := newPlan(c, ref)
	var all audit.Collector
	isLoaded := false
	spellings := map[model.Key]string{} // members that share a node may spell it differently
	for _, m := range c.Members {
		r, found := reportOf(m)
		if !found {
			plan.Silent = append(plan.Silent, m.String())
			continue
		}
		if r.Unable {
			plan.Unable = addError(plan.Unable, m, r.Error)
			continue
		} else if r.Error != "" {
			plan.Errors = addError(plan.Errors, m, r.Error)
		}
		isLoaded = isLoaded || r.Error == ""
		plan.Moves.Judged, plan.Moves.Moved = plan.Moves.Judged+r.Running, plan.Moves.Moved+r.Moved
		plan.Moves.Example = cmp.Or(plan.Moves.Example, r.Move)
		plan.unprobed, plan.unprobedMove = plan.unprobed+r.Unprobed, cmp.Or(plan.unprobedMove, r.UnprobedMove)
		plan.Services, plan.NotJudged = plan.Services+r.Judged, plan.NotJudged+r.NotJudged
		plan.Denied, plan.Rewritten, plan.Omitted = plan.Denied+r.Denied, plan.Rewritten+r.Rewritten, plan.Omitted+r.Omitted
		plan.StillDenied += r.StillDenied
		plan.Baseline.Violations = append(plan.Baseline.Violations, r.Lacking...)
		if r.RefusesCommands {
			plan.Probes.CommandsRefusedOn = append(plan.Probes.CommandsRefusedOn, m.String())
		}
		if !r.Anywhere && r.Error == "" {
			plan.older = append(plan.older, m.String())
		}
		for _, covered := range r.Covered {
			plan.covered[coveredKey{NodeKey(m.Node), covered.Instance}] = covered.Claims
			plan.covered[coveredKey{instance: covered.Instance}] = covered.Claims
		}
		for _, f := range r.Findings {
			for i := range f.Instances {
				node := cmp.Or(f.Instances[i].Node, m.Node)
				key := NodeKey(node)
				spellings[key] = cmp.Or(spellings[key], node)
				f.Instances[i].Node = spellings[key]
			}
			all.Add(f)
		}
		for _, w := range r.watched() {
			plan.rewrites[m.Name()] = append(plan.rewrites[m.Name()], w.Service)
		}
	}
	if !isLoaded { // what keeps it from every member may well be the release's own fault
		plan.Errors, plan.Unable = append(plan.Errors, plan.Unable...), []MemberError{}
	}
	plan.Findings = all.Findings()
	return plan
}
