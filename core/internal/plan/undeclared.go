package plan

import (
	"github.com/policy-registrar/registrar/core/model"
)

// planUndeclared plans for a key that no source declares as a service.
func (p *planner) planUndeclared() {
	for _, registry := range p.Registries {
		switch view := p.Record.In(registry.Name); {
		case view.Observed == nil && view.Lag != nil:
			p.planLeftover(registry.Name, view.Lag)
		case view.Observed == nil:
		case !p.Owns(view.Observed):
			p.deregister(registry.Name, Removal{Ground: Legacy, Of: view.Observed})
		case !p.followsParent(registry.Name, view.Observed):
			p.planWithdrawn(registry.Name, view.Observed)
		}
	}
}

// followsParent reports whether o is a sidecar that its parent's step looks after.
func (p *planner) followsParent(registry string, o *Observed) bool {
	return o.Parent != "" && p.Parent != nil && (p.Owns(p.Parent.In(registry).Observed) || len(p.Record.AsSidecar) > 0)
}

func (p *planner) planWithdrawn(registry string, o *Observed) {
	status := model.Status{ID: o.Service.ID, Source: o.Marks.Source, Provider: registry, State: model.StateWithdrawn, Reason: waitsToRemove}
	if source := p.Source(o.Marks.Source); source == nil {
		status.State, status.Reason = model.StateOrphaned, "this process does not run its source"
	} else if source.mayBeAnothers(p.Record) {
		status.State, status.Reason = model.StateOrphaned, sharedSource
	} else if refusal := p.deregister(registry, Removal{Ground: Withdrawn, Of: o}); refusal != "" {
		status.Reason = refusal
		if !source.Complete || source.Unknown.has(p.Record.Key) {
			status.State, status.Reason = p.planUnread(registry, refusal)
		}
	}
	p.step.Statuses = append(p.step.Statuses, status)
}

// planUnread says what else is wrong with a service that stays because its source cannot tell of it.
func (p *planner) planUnread(registry, refusal string) (model.State, string) {
	switch lag := p.Lag(registry); {
	case lag != nil && lag.State == model.StateFailing:
		return lag.State, lag.Reason + "; it is also " + refusal
	case p.Record.Attempt.Generation < p.registry(registry).Generation:
		return model.StateWithdrawn, keepsOldToken + refusal
	}
	return model.StateWithdrawn, refusal
}

// planLeftover plans for a service that the registry has removed, and the catalog still has.
func (p *planner) planLeftover(registry string, lag *Lag) {
	o := lag.Published
	if !lag.Leftover || !p.Owns(o) {
		return
	}
	status := model.Status{ID: o.Service.ID, Source: o.Marks.Source, Provider: registry, State: lag.State, Reason: lag.Reason}
	if !p.parentKeeps(o) {
		if refusal := p.deregister(registry, Removal{Ground: Withdrawn, Of: o, FromCatalog: true}); refusal != "" {
			status.Reason += "; it is " + refusal
		}
	}
	p.step.Statuses = append(p.step.Statuses, status)
}

// parentKeeps is true of a sidecar whose parent wants one, or is retained or hidden by the agent, whatever it now declares.
func (p *planner) parentKeeps(o *Observed) bool {
	if o.Parent == "" || p.Parent == nil || len(p.Parent.Desired) == 0 {
		return false
	}
	synced := p.Parent.Attempt.Synced
	return synced == nil || synced != p.Parent.Desired[0].Judgement || len(synced.Targets) > 1
}

// deregister makes r the step's write, if the gate lets it and there is none yet.
func (p *planner) deregister(registry string, r Removal) (refusal string) {
	w := p.newWrite(model.OpDeregister, r.Of.Service.ID, registry)
	refusal = p.remove(w, p.Record, r, nil)
	if refusal != "" || p.step.Write != nil {
		return refusal
	}
	for _, twin := range r.Of.Twins { // each that the gate refuses stays, and is planned for on its own later
		p.remove(w, p.Record, Removal{Ground: r.Ground, Of: twin}, nil)
	}
	p.step.Write = w
	return ""
}

// finishMove removes the old registration of a service that its new registry has accepted.
func (p *planner) finishMove(d *Desired) (_ *Write, obstacle string) {
	from := p.movedFrom(d)
	if from == "" {
		return nil, ""
	}
	old := p.Record.In(from).Observed
	w := p.newWrite(model.OpDeregister, old.Service.ID, from)
	if refusal := p.remove(w, p.Record, Removal{Ground: Replaced, Of: old}, d); refusal != "" {
		return nil, "waiting for " + from + " to remove the old registration"
	}
	return w, ""
}

// strayCheckRemoval takes from the catalog a check that the registry has removed. It is for
// a service that the registry has as admitted, so a check that it lacks is not wanted.
func (p *planner) strayCheckRemoval(d *Desired, of *Record) *Write {
	lag := of.In(d.Registry()).Lag
	if lag == nil || of.In(d.Registry()).Observed == nil {
		return nil
	}
	for _, id := range lag.Strays {
		_, inUse := p.Taken[CheckKey{d.Registry(), p.Record.Key.With(id)}]
		_, isBack := of.In(d.Registry()).Observed.Check(id)
		if inUse || isBack {
			continue
		}
		w := p.newWrite(model.OpUpdate, lag.Published.Service.ID, d.Registry())
		if refusal := p.remove(w, of, Removal{Ground: Withdrawn, Of: lag.Published, CheckID: id, FromCatalog: true}, d); refusal == "" {
			return w
		}
	}
	return nil
}
