package engine

import (
	"fmt"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
)

// record is the planner's facts about one key, and what the engine is doing about them.
type record struct {
	plan.Record
	sidecarKey model.Key
	statuses   []model.Status
	// unjudged and write are from the last step. The write has reserved its keys and checks.
	unjudged []*plan.Desired
	write    *plan.Write
	// writing is set on each record that a running write covers.
	writing bool
	// dependants are the records whose last step looked at this one for the sake of a check or a node.
	dependants map[*record]bool
	isDirty    bool
	// timer fires at wake, which is zero for never.
	timer *time.Timer
	wake  time.Time
	// forgetAfter keeps a record that is otherwise empty, for the times in it.
	forgetAfter time.Time
	claims      recordClaims
	// probed is the declaration whose probes run, or nil.
	probed *plan.Desired
	// remembered is what the memory was last told.
	remembered registeredVersion
}

func compareRecords(a, b *record) int { return a.Key.Compare(b.Key) }

func (r *record) isDeclared() bool { return len(r.Desired)+len(r.AsSidecar) > 0 }

func (r *record) isRegistered() bool { return r.isObserved(func(*plan.Observed) bool { return true }) }

func (r *record) addDependant(other *record) {
	if r.dependants == nil {
		r.dependants = map[*record]bool{}
	}
	r.dependants[other] = true
}

func (r *record) keepUntil(t time.Time) {
	if t.After(r.forgetAfter) {
		r.forgetAfter = t
	}
}

// record returns the record of a key, which it makes if need be.
func (e *Engine) record(key model.Key) *record {
	r := e.records[key]
	if r == nil {
		r = &record{Record: plan.Record{Key: key, Views: map[string]*plan.View{}}, sidecarKey: key.With(model.SidecarID(key.ID))}
		e.records[key] = r
		if key.Namespace != "" {
			e.elsewhere.add(inDefaultNamespace(key), r)
		}
		if key.Node != "" {
			e.byNode.add(key.Node, r)
			e.byID.add(key.ID, r)
		}
	}
	return r
}

// index finds records by a part of their keys.
type index[K comparable] map[K]map[*record]bool

func (x index[K]) add(part K, r *record) {
	if x[part] == nil {
		x[part] = map[*record]bool{}
	}
	x[part][r] = true
}

func (x index[K]) remove(part K, r *record) {
	delete(x[part], r)
	if len(x[part]) == 0 {
		delete(x, part)
	}
}

// forgetIfEmpty drops a record that nothing declares, no registry has, and no work refers to.
func (e *Engine) forgetIfEmpty(r *record, now time.Time) {
	empty := !r.isDeclared() && len(r.Views)+len(r.statuses) == 0
	if empty && r.ReservedBy == nil && !r.isDirty && !e.judging.has(r) && !e.queueOf(r).has(r) && !now.Before(r.forgetAfter) {
		delete(e.records, r.Key)
		e.elsewhere.remove(inDefaultNamespace(r.Key), r)
		e.byNode.remove(r.Key.Node, r)
		e.byID.remove(r.Key.ID, r)
		e.enterAbsence(r)
		e.remember(r)
	}
}

// relatives returns the records with the IDs of r's parent and of its sidecar. Either may be nil.
func (e *Engine) relatives(r *record) (parent, sidecar *record) {
	if id, ok := model.ParentID(r.Key.ID); ok {
		parent = e.records[r.Key.With(id)]
	}
	return parent, e.records[r.sidecarKey]
}

// mark says that a fact about r has changed. Every step that rests on it is planned again.
func (e *Engine) mark(r *record) {
	parent, sidecar := e.relatives(r)
	e.markOnly(r, parent, sidecar)
	e.markOnly(e.namesakes(r)...)
	if sidecar != nil { // their removal may wait for r's judgement
		e.markOnly(e.namesakes(sidecar)...)
	}
	for dependant := range r.dependants {
		e.markOnly(dependant)
	}
	r.dependants = nil
}

func (e *Engine) markAll() {
	for _, r := range e.records {
		e.markOnly(r)
	}
}

func (e *Engine) markOnly(records ...*record) {
	for _, r := range records {
		if r != nil && !r.isDirty && e.records[r.Key] == r {
			r.isDirty, e.dirty = true, append(e.dirty, r)
		}
	}
}

// planDirty goes in the order of the keys, so that of two rivals for an ID the lower always wins.
func (e *Engine) planDirty() {
	for len(e.dirty) > 0 {
		round := e.dirty
		e.dirty = nil
		slices.SortFunc(round, compareRecords)
		for _, r := range round {
			r.isDirty = false
			e.plan(r)
		}
	}
}

func (e *Engine) plan(r *record) {
	step, now := e.nextStep(r)
	if e.lookAtClaims(r) {
		step, now = e.nextStep(r)
	}
	delete(e.claims.newcomers, r) // even while it is written, or settle would never be done with it
	e.followProbes(r, step.Probed)
	waitsForClaims := false
	if !r.writing { // or else the facts are about to change, and it is planned again then
		waitsForClaims = e.beginClaims(r, &step)
		e.setWrite(r, step.Write)
	}
	if !waitsForClaims {
		for _, d := range r.Desired {
			e.report(d)
		}
	}
	for _, status := range step.Statuses {
		if len(status.Registered) > 0 {
			r.Attempt.Supervised = status.Registered
		}
	}
	e.setStatuses(r, step.Statuses, now)
	e.wakeAt(r, step.Wake)
}

// nextStep asks the planner, and takes in what its step says of judging and of the registered version.
func (e *Engine) nextStep(r *record) (_ plan.Step, now time.Time) {
	facts := e.facts(r)
	step := plan.Next(facts)
	r.unjudged = step.Judge
	if len(step.Judge) > 0 {
		failedBefore := slices.ContainsFunc(step.Judge, func(d *plan.Desired) bool { return d.Judgement != nil && d.Judgement.Failures > 0 })
		e.judging.add(r, laneFor(failedBefore))
	}
	if step.Synced != nil && !r.writing {
		r.Attempt.Synced, r.Attempt.Failures, r.Attempt.NotBefore, r.Attempt.Reaped = step.Synced, 0, time.Time{}, false
		r.Attempt.Version = step.Synced.Version
		for _, t := range step.Synced.Targets {
			e.recordOf(r, t.Instance).Attempt.Ref = t.Service.Ref()
		}
	}
	if len(r.Desired) == 0 && !r.isRegistered() && !r.writing {
		r.Attempt.Version = nil
	}
	e.enterClaims(r, &step, facts.Now)
	e.remember(r)
	return step, facts.Now
}

// family is the facts about r, its parent and its sidecar.
func (e *Engine) family(r *record) plan.Facts {
	facts := plan.Facts{Setting: &e.setting, Now: time.Now(), Record: &r.Record}
	parent, sidecar := e.relatives(r)
	if parent != nil {
		facts.Parent = &parent.Record
	}
	if sidecar != nil {
		facts.Sidecar = &sidecar.Record
	}
	return facts
}

// facts adds who else uses the checks that r needs, and makes r depend on them.
func (e *Engine) facts(r *record) plan.Facts {
	facts := e.family(r)
	for _, other := range e.namesakes(r) {
		facts.Namesakes = append(facts.Namesakes, &other.Record)
	}
	e.addNodeFacts(r, &facts)
	for _, need := range facts.CheckNeeds() {
		registry := e.registries[need.Registry]
		if registry == nil {
			continue
		}
		var user plan.CheckUser
		other, reserver := registry.checks[need.Key], registry.reserved[need.Key]
		switch {
		case other != nil:
			user = plan.CheckUser{Name: fmt.Sprintf("service %q", other.In(need.Registry).Observed.Service.ID), Record: &other.Record}
		case reserver != nil && reserver != r:
			other, user.Name = reserver, fmt.Sprintf("service %q", reserver.write.ID)
		case registry.otherChecks[need.Key] != "":
			user.Name = registry.otherChecks[need.Key]
		default:
			continue
		}
		if facts.Taken == nil {
			facts.Taken = map[plan.CheckKey]plan.CheckUser{}
		}
		facts.Taken[need] = user
		if other != nil && other != r {
			other.addDependant(r)
		}
	}
	return facts
}

// setWrite replaces the write that r waits for, and with it the reservations that keep
// other writes off its keys and its check IDs.
func (e *Engine) setWrite(r *record, w *plan.Write) {
	if e.queueOf(r).workers == 0 { // writing has not begun, or is over
		w = nil
	}
	if old := r.write; old != nil {
		e.reserve(old, nil)
		for _, c := range old.Covers {
			if w == nil || !slices.ContainsFunc(w.Covers, func(kept plan.Cover) bool { return kept.Key == c.Key }) {
				e.mark(e.record(c.Key))
			}
		}
	}
	r.write = w
	if w == nil {
		return
	}
	e.reserve(w, r)
	lane := laneFor(r.Attempt.Failures > 0)
	if e.batch != nil && w.Op == model.OpDeregister {
		lane = last // with no delay for withdrawals, this lets a renamed service arrive before its old ID goes
	}
	e.queueOf(r).add(r, lane)
}

// reserve gives the keys and check IDs of w to a record, or with nil frees them.
func (e *Engine) reserve(w *plan.Write, by *record) {
	for _, c := range w.Covers {
		e.record(c.Key).ReservedBy = nil
		if by != nil {
			e.record(c.Key).ReservedBy = &by.Record
		}
	}
	registry := e.registries[w.Provider]
	for _, part := range w.Parts {
		for _, c := range part.Changed {
			switch {
			case registry == nil:
			case by == nil:
				delete(registry.reserved, part.Key.With(c.ID))
			default:
				registry.reserved[part.Key.With(c.ID)] = by
			}
		}
	}
}

func (e *Engine) wakeAt(r *record, at time.Time) {
	r.wake = at
	if r.timer != nil {
		r.timer.Stop()
		r.timer = nil
	}
	if !at.IsZero() && e.run != nil {
		r.timer = time.AfterFunc(time.Until(at), func() { e.update(func() { e.mark(r) }) })
	}
}

// setStatuses keeps the age of a state that stands, and reports what has changed.
func (e *Engine) setStatuses(r *record, statuses []model.Status, now time.Time) {
	unmatched := r.statuses
	for i := range statuses {
		status := &statuses[i]
		var before model.Status
		if j := slices.IndexFunc(unmatched, func(s model.Status) bool { return s.Source == status.Source }); j >= 0 {
			before = unmatched[j]
			unmatched = slices.Delete(unmatched, j, j+1)
		}
		status.Since = now
		if before.State == status.State {
			status.Since = before.Since
		}
		status.UnconfirmedChanged = before.UnconfirmedChanged
		if before.Unconfirmed != status.Unconfirmed {
			status.UnconfirmedChanged = now
		}
		e.events.status(before, *status, r.Attempt.Failures > 0)
	}
	for _, gone := range unmatched {
		if slices.ContainsFunc(statuses, func(s model.Status) bool { return s.Source == gone.Source }) {
			continue // it was declared twice, and observers know a service by its source and key
		}
		e.events.status(gone, model.Status{ID: gone.ID, Namespace: gone.Namespace, Node: gone.Node, Source: gone.Source, Provider: gone.Provider, State: model.StateGone, Since: now}, false)
	}
	r.statuses = statuses
}
