package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
)

// Step is what to report and to do about one key.
type Step struct {
	Statuses []model.Status
	// Judge has the declarations that lack a current judgement.
	Judge []*Desired
	// Write is nil unless one may be made now.
	Write *Write
	// Synced is the judgement that the registry matches, or nil.
	Synced *Judgement
	Probed Probed
	// Wake is when to plan again even if no fact has changed, or zero.
	Wake time.Time
}

// planner builds one step.
type planner struct {
	Facts
	step Step
	// kept says why the gate keeps a check or a sidecar that the declaration no longer has, or is empty.
	kept string
}

// Next returns the step for f.Record.
func Next(f Facts) Step {
	if f.Sidecar == nil {
		f.Sidecar = &Record{Key: f.Record.Key.With(model.SidecarID(f.Record.Key.ID))}
	}
	p := &planner{Facts: f}
	if len(f.Record.Desired) == 0 {
		p.planUndeclared()
	} else {
		p.planDeclared()
	}
	if p.step.Write != nil {
		p.standBy()
	}
	if p.step.Write != nil {
		p.pace()
	}
	for i := range p.step.Statuses {
		p.step.Statuses[i].Namespace, p.step.Statuses[i].Node = f.Record.Key.Namespace, f.Record.Key.Node
	}
	return p.step
}

func (p *planner) wakeAt(t time.Time) {
	if t.After(p.Now) && (p.step.Wake.IsZero() || t.Before(p.step.Wake)) {
		p.step.Wake = t
	}
}

// pace holds the write back while the last attempt or another write stands in its way.
func (p *planner) pace() {
	w, attempt := p.step.Write, p.Record.Attempt
	undone := attempt.Repeat.NotBefore.After(p.Now) && attempt.Repeat.Signature == w.Signature()
	for i := range p.step.Statuses {
		switch status := &p.step.Statuses[i]; {
		case status.State != model.StatePending && status.State != model.StateWithdrawn:
		case undone:
			status.State, status.Reason = model.StateConflict, p.whyUndone(w, status.Source)
		case attempt.Failures > 0:
			status.State, status.Reason = model.StateFailing, attempt.LastError
		case attempt.Reaped:
			status.Reason = "removed by the provider after staying critical; it will be registered again"
		}
	}

	reserved := slices.ContainsFunc(w.Covers, func(c Cover) bool { return c.reservedBy != nil && c.reservedBy != p.Record })
	if undone || reserved || attempt.GaveUp || attempt.NotBefore.After(p.Now) {
		p.step.Write = nil
		p.wakeAt(attempt.NotBefore)
		p.wakeAt(attempt.Repeat.NotBefore)
	}
}

func (p *planner) whyUndone(w *Write, source string) string {
	rival := fmt.Sprintf("another registrar on this agent may have the owner %q and the source %q, and needs an owner of its own", p.Owner, source)
	if !w.Drift {
		return "someone undoes what registrar writes, so it waits longer each time; " + rival
	}
	return fmt.Sprintf("each repair leaves the same difference in %s, so it waits longer each time; Consul may not keep that as it is written, "+
		"or someone undoes what registrar writes: %s", strings.Join(w.paths(), ", "), rival)
}

func (p *planner) current(d *Desired) bool {
	j := d.Judgement
	return j != nil && j.Epoch == p.Epoch && j.Results == p.Record.Results &&
		(j.Expires.IsZero() || p.Now.Before(j.Expires)) && j.Node.Equal(p.nodeOf(d))
}

func (p *planner) planDeclared() {
	winner := p.winner()
	p.step.Probed = p.probed(winner)
	for _, d := range p.Record.Desired {
		status := model.Status{ID: d.Entry.Service.ID, Source: d.Source.Name, Provider: d.Registry(), Entry: d.Entry, Unconfirmed: d.Unconfirmed}
		if d.Judgement != nil {
			status.Decision = d.Judgement.Decision
			p.wakeAt(d.Judgement.Expires)
		}
		if !p.current(d) && !p.awaitsNode(d) {
			p.step.Judge = append(p.step.Judge, d)
		}
		switch twin := p.twin(d); {
		case twin != nil:
			status.State = model.StateConflict
			status.Reason = fmt.Sprintf("id %q is also declared at %s", twin.Entry.Service.ID, twin.Entry.Place())
		case d == winner:
			status.State, status.Reason = p.planWinner(d)
		case d.Judgement != nil && status.Decision.Verdict != model.Allow:
			outcome := admit.Decide(d.Entry.Service, *status.Decision, nil)
			status.State, status.Reason = outcome.State(), outcome.Reason
		case winner != nil:
			status.State = model.StateConflict
			status.Reason = fmt.Sprintf("id %q belongs to source %q, which declares it at %s", status.ID, winner.Source.Name, winner.Entry.Place())
		default:
			status.State, status.Reason = model.StatePending, "waiting for a decision"
		}
		status.Registered, status.RegisteredIn = p.supervisedChecks(d)
		p.step.Statuses = append(p.step.Statuses, status)
	}
	if winner != nil && winner.Source.Reported.IsZero() { // the declaration is from before a reload, and may be gone
		p.step.Write = nil
	}
}

// twin returns another declaration of the ID by the same source. Services without an ID are invalid, not twins.
func (p *planner) twin(d *Desired) *Desired {
	for _, other := range p.Record.Desired {
		if other != d && other.Source == d.Source && p.Record.Key.ID != "" {
			return other
		}
	}
	return nil
}

// winner picks the declaration that may write the key: that of the source which has it
// registered, or else the first that is allowed. It is nil while that cannot be told yet.
func (p *planner) winner() *Desired {
	all := p.Record.Desired
	if len(all) == 1 {
		return all[0]
	}
	for _, d := range all {
		for _, view := range p.Record.Views {
			if p.Owns(view.Observed) && view.Observed.Marks.Source == d.Source.Name {
				return d
			}
		}
	}
	for _, d := range all {
		if d.Judgement == nil {
			return nil
		}
		if d.Judgement.Decision.Verdict == model.Allow {
			return d
		}
	}
	return all[0]
}

func (p *planner) planWinner(d *Desired) (model.State, string) {
	registry := p.registry(d.Registry())
	if registry == nil {
		return model.StateFailing, fmt.Sprintf("provider %q is not configured", d.Registry())
	}
	if d.Judgement == nil {
		return model.StatePending, "waiting for a decision"
	}
	switch outcome := admit.Decide(d.Entry.Service, *d.Judgement.Decision, p.registered(d)); {
	case outcome.Retained:
		return p.planRetained(d, registry, outcome.Reason+admit.LabelsStand(d.Judgement.Decision))
	case outcome.Cause != admit.None:
		return outcome.State(), outcome.Reason
	case !registry.Usable():
		return model.StatePending, "waiting for " + registry.Name
	}
	if state, reason := p.conflict(d); state != "" {
		return state, reason
	}

	w, obstacle := p.converge(d, d.Judgement, p.Record.Attempt.Unsure || p.needsRewrite(d, registry))
	if w == nil && obstacle == "" {
		w = p.healthWrite(d, registry)
	}
	if w == nil && obstacle == "" {
		w, obstacle = p.finishMove(d)
	}
	switch {
	case obstacle != "":
		return model.StatePending, obstacle
	case w == nil && p.step.Probed.Desired == d && d.Judgement.Decision.Probing.AwaitsResults():
		return model.StatePending, "waiting for its first probe"
	case w == nil:
		return p.planSynced(d)
	case p.current(d):
		p.step.Write = w
	}
	return model.StatePending, "waiting for a write"
}

// planSynced is for a service that its registry has as admitted. The catalog may still differ.
func (p *planner) planSynced(d *Desired) (model.State, string) {
	p.step.Write = p.strayCheckRemoval(d, p.Record)
	if p.step.Write == nil && len(d.Judgement.Targets) > 1 {
		p.step.Write = p.strayCheckRemoval(d, p.Sidecar)
	}
	if p.step.Write == nil {
		p.step.Synced = d.Judgement
	}
	if lag := p.Lag(d.Registry()); lag != nil {
		return lag.State, lag.Reason
	}
	return model.StateSynced, p.kept
}

// Lag returns how the catalog lags behind a registered service or its sidecar, or nil.
// A proxy that is declared as a service of its own answers for itself.
func (f Facts) Lag(registry string) *Lag {
	for _, r := range []*Record{f.Record, f.Sidecar} {
		if r == nil || r == f.Sidecar && len(r.Desired) > 0 {
			continue
		}
		if lag := r.In(registry).Lag; lag != nil && !lag.Leftover {
			return lag
		}
	}
	return nil
}

const keepsOldToken = "OLD TOKEN: it cannot be registered again, and needs the token that it has: "

// planRetained changes nothing of a service, and says what else is wrong with it.
func (p *planner) planRetained(d *Desired, registry *Registry, reason string) (model.State, string) {
	renewal, attempt := p.renewal(d, registry), p.Record.Attempt
	p.step.Write = cmp.Or(renewal, p.healthWrite(d, registry))
	switch lag := p.Lag(registry.Name); {
	case lag != nil && lag.State == model.StateFailing:
		return lag.State, lag.Reason + "; it is also retained: " + reason
	case renewal != nil && attempt.Failures > 0:
		reason = "OLD TOKEN: registering it again fails: " + attempt.LastError + "; it is retained: " + reason
	case renewal == nil && registry.Usable() && registry.Generation > 0 && p.needsRewrite(d, registry):
		reason = keepsOldToken + reason
	}
	return model.StateRetained, reason
}

// renewal registers a retained service again, exactly as it stands. It is nil if
// that is not known, since the definitions of checks cannot be read back.
func (p *planner) renewal(d *Desired, registry *Registry) *Write {
	standing := p.Record.Attempt.Synced
	if standing == nil || !registry.Usable() || !p.Owns(p.Record.In(registry.Name).Observed) || !p.needsRewrite(d, registry) {
		return nil
	}
	if differs, obstacle := p.converge(d, standing, false); differs != nil || obstacle != "" {
		return nil
	}
	w, _ := p.converge(d, standing, true)
	return w
}

// needsRewrite reports whether a service must be sent again to give the registry our current token.
func (p *planner) needsRewrite(d *Desired, registry *Registry) bool {
	attempt := p.Record.Attempt
	return (attempt.MustRewrite || attempt.Generation < registry.Generation) && d.Entry.Service.Token == ""
}

// registeredIn names the registry that has our registration of d, or is empty.
// Until a move has succeeded, that is the old one.
func (p *planner) registeredIn(d *Desired) string {
	if p.Owns(p.Record.In(d.Registry()).Observed) {
		return d.Registry()
	}
	return p.movedFrom(d)
}

// movedFrom names another registry than d's that has the service, or is empty.
func (p *planner) movedFrom(d *Desired) string {
	for _, registry := range p.Registries {
		old := p.Record.In(registry.Name).Observed
		if registry.Name == d.Registry() || !p.Owns(old) {
			continue
		}
		if source := p.Source(old.Marks.Source); source != nil && (source.Complete || source == d.Source) {
			return registry.Name
		}
	}
	return ""
}

// registered is our registration of d as admission needs it, or nil.
func (p *planner) registered(d *Desired) *admit.Registered {
	registry := p.registeredIn(d)
	if registry == "" {
		return nil
	}
	service, sidecar := p.Record.In(registry).Observed, p.Sidecar.In(registry).Observed
	return &admit.Registered{Service: service.Service, Checked: hasOwnCheck(service), SidecarChecked: hasOwnCheck(sidecar)}
}
