package engine

import (
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
)

// massWithdrawal is the fewest services that can set off the brake.
const massWithdrawal = 10

// brake is what the engine remembers of one source's withdrawals.
type brake struct {
	// isOn is set while the count is over the mark.
	isOn bool
	// isDue is set once the count has been over the mark while the source was read in part, as an empty
	// folder is. Nothing is removed meanwhile, so the delay begins when the source is complete.
	isDue bool
	// removed has the times of recent removals, so that a folder which empties slowly is noticed too.
	removed []time.Time
}

// applyBrakes delays the removals of each source that has withdrawn over half of what it has
// registered, as one does whose folder is being filled again. The delay stands while the
// folder fills, and starts anew only if the count has been below the mark in between.
func (e *Engine) applyBrakes() {
	now := time.Now()
	for _, s := range e.setting.Sources {
		if e.run == nil || s.MassRemovalDelay == 0 || s.Reported.IsZero() {
			continue
		}
		b := e.brakes[s.Name]
		b.removed = slices.DeleteFunc(b.removed, func(at time.Time) bool { return now.Sub(at) > s.MassRemovalDelay })
		waiting, registered := e.countWithdrawn(s)
		withdrawn, of := waiting+len(b.removed), registered+len(b.removed)
		isOver := waiting > 0 && (b.isDue || withdrawn >= massWithdrawal && 2*withdrawn > of)
		isMass := isOver && s.Complete
		if isMass && !b.isOn {
			s.BrakedUntil = now.Add(s.MassRemovalDelay)
			e.events.warn("over half of a source's services are withdrawn, so their removal waits",
				"source", s.Name, "withdrawn", withdrawn, "of", of, "delay", s.MassRemovalDelay)
			e.markAll()
		}
		if waiting == 0 && !s.BrakedUntil.IsZero() {
			s.BrakedUntil = time.Time{}
			e.markAll()
		}
		b.isOn, b.isDue = isMass, isOver && !s.Complete
		e.brakes[s.Name] = b
	}
}

// countRemovals notes the services that a write has removed without waiting for a brake.
func (e *Engine) countRemovals(w *plan.Write) {
	for _, r := range w.Removals {
		b, hasBrake := e.brakes[r.Of.Marks.Source]
		if hasBrake && !b.isOn && w.Op == model.OpDeregister && r.Ground == plan.Withdrawn && !r.FromCatalog {
			b.removed = append(b.removed, time.Now())
			e.brakes[r.Of.Marks.Source] = b
		}
	}
}

// retimeBrake comes before a source gets another delay. A brake that is set stands, and ends that long after it began.
func retimeBrake(s *plan.Source, delay time.Duration) {
	if !s.BrakedUntil.IsZero() {
		s.BrakedUntil = s.BrakedUntil.Add(delay - s.MassRemovalDelay)
	}
}

// countWithdrawn leaves out sidecars, which come and go with their parents. Of a source that is
// read in part, it also counts what that lists as unknown. Both counts are zero if nothing is withdrawn.
func (e *Engine) countWithdrawn(s *plan.Source) (withdrawn, registered int) {
	withdrawn = e.countRegistered(s, func(r *record) bool { return !r.isDeclared() || !s.Complete && s.Unknown[r.Key.ID] })
	if withdrawn == 0 {
		return 0, 0
	}
	return withdrawn, e.countRegistered(s, func(*record) bool { return true })
}

func (e *Engine) countRegistered(s *plan.Source, counts func(*record) bool) (n int) {
	for _, r := range e.records {
		if !counts(r) {
			continue
		}
		for _, registry := range e.setting.Registries {
			if o := r.In(registry.Name).Observed; e.setting.Owns(o) && o.Marks.Source == s.Name && o.Parent == "" {
				n++
			}
		}
	}
	return n
}
