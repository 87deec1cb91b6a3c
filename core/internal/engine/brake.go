package engine

import (
	"time"

	"github.com/policy-registrar/registrar/core/internal/plan"
)

// massWithdrawal is the fewest services that can set off the brake.
const massWithdrawal = 10

// applyBrakes delays the removals of each source that has withdrawn over half of what it has
// registered, as one does whose folder is being filled again. The delay stands while the
// folder fills, and starts anew only if the count has been below the mark in between.
func (e *Engine) applyBrakes() {
	for _, s := range e.setting.Sources {
		if e.run == nil || s.MassRemovalDelay == 0 {
			continue
		}
		withdrawn, registered := e.countWithdrawn(s)
		isMass := s.Complete && withdrawn >= massWithdrawal && 2*withdrawn > registered
		if isMass && !e.massWithdrawn[s.Name] {
			s.BrakedUntil = time.Now().Add(s.MassRemovalDelay)
			e.events.warn("over half of a source's services are withdrawn, so their removal waits",
				"source", s.Name, "withdrawn", withdrawn, "of", registered, "delay", s.MassRemovalDelay)
			e.markAll()
		}
		if withdrawn == 0 && !s.BrakedUntil.IsZero() {
			s.BrakedUntil = time.Time{}
			e.markAll()
		}
		e.massWithdrawn[s.Name] = isMass
	}
}

// countWithdrawn leaves out sidecars, which come and go with their parents.
func (e *Engine) countWithdrawn(s *plan.Source) (withdrawn, registered int) {
	for _, r := range e.records {
		for _, registry := range e.setting.Registries {
			if o := r.In(registry.Name).Observed; e.setting.Owns(o) && o.Marks.Source == s.Name && o.Parent == "" {
				registered++
				if !r.isDeclared() {
					withdrawn++
				}
			}
		}
	}
	return withdrawn, registered
}
