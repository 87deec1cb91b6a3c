package plan

import (
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/marks"
)

// healthWrite sets our TTL checks to the statuses that their source knows, or is nil.
func (p *planner) healthWrite(d *Desired, registry *Registry) *Write {
	have := p.Record.In(registry.Name).Observed
	if len(d.Entry.Health) == 0 || !registry.Usable() || !p.Owns(have) || have.Marks.Source != d.Source.Name {
		return nil
	}
	w := p.newWrite(model.OpUpdate, have.Service.ID, registry.Name)
	w.cover(p.Record, d.Entry.Service.Ref())
	for _, got := range have.Checks {
		want := d.Entry.Health[got.ID]
		if want != "" && want != got.Status && marks.CheckType(got.Notes) == string(model.CheckTTL) {
			w.Statuses = append(w.Statuses, model.Check{ID: got.ID, Status: want})
			w.note(Target{}.checkPath(got.ID)+"/status", string(got.Status), string(want))
		}
	}
	if len(w.Statuses) == 0 {
		return nil
	}
	return w
}

// supervisedChecks finds the definitions whose fingerprints a registry has, for whoever runs
// scripts, restarts and the probes of a catalog. A retained service is matched against what it submits too, so that
// its scripts keep running after a restart.
func (p *planner) supervisedChecks(d *Desired) (found []model.Check, registry string) {
	if d.Entry.Executor == nil && d.Entry.Restarter == nil && p.Record.Key.Node == "" {
		return nil, ""
	}
	registry = p.registeredIn(d)
	service, sidecar := p.Record.In(registry).Observed, p.Sidecar.In(registry).Observed
	if service == nil || service.Marks.Source != d.Source.Name {
		return nil, ""
	}
	if p.namesNode(d) && hasJustTheChecksOf(service, d.Judgement) { // as thousands do, so neither digests nor a copy
		return d.Judgement.Decision.Service.Checks, registry
	}
	candidates := slices.Clone(p.Record.Attempt.Supervised)
	if d.Judgement != nil {
		candidates = append(candidates, d.Judgement.Decision.Service.AllChecks()...)
	}
	matched := map[string]bool{}
	for _, c := range append(candidates, d.Entry.Service.AllChecks()...) {
		got, ok := service.Check(c.ID)
		if !ok && p.Owns(sidecar) && sidecar.Parent != "" {
			got, _ = sidecar.Check(c.ID)
		}
		if got.ID == c.ID && !matched[c.ID] && markedCheck(c, "", d.Entry.Executor != nil).Notes == got.Notes {
			found, matched[c.ID] = append(found, c), true
		}
	}
	slices.SortFunc(found, func(a, b model.Check) int { return strings.Compare(a.ID, b.ID) })
	return found, registry
}

// hasJustTheChecksOf reports whether our checks of o are those that j allows. j may be nil.
func hasJustTheChecksOf(o *Observed, j *Judgement) bool {
	if j == nil || len(j.Targets) != 1 {
		return false
	}
	wanted := j.Targets[0].Service.Checks
	for i := range wanted {
		if got, _ := o.Check(wanted[i].ID); got.ID != wanted[i].ID || got.Notes != wanted[i].Notes {
			return false
		}
	}
	return len(o.Checks) == len(wanted) || len(o.fingerprints()) == len(wanted)
}

// fingerprints returns the notes of the checks that are ours.
func (o *Observed) fingerprints() (notes []string) {
	for _, c := range o.Checks {
		if isOwnCheck(c) {
			notes = append(notes, c.Notes)
		}
	}
	return notes
}
