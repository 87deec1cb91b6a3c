package engine

import (
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// changesHealth reports whether two readings of checks differ in their worst status, or in maintenance mode.
// No checks count as passing, so trouble that is there at the first reading is a change.
func changesHealth(before, after []model.CheckState) bool {
	return model.Observation{Checks: before}.Health() != model.Observation{Checks: after}.Health() ||
		slices.ContainsFunc(before, model.CheckState.IsMaintenance) != slices.ContainsFunc(after, model.CheckState.IsMaintenance)
}

// takeNodeChecks keeps the checks of each node, and when they last changed its health.
func (r *registry) takeNodeChecks(listed map[string][]model.CheckState) {
	since, now := map[string]time.Time{}, time.Now()
	for _, nodes := range []map[string][]model.CheckState{r.nodeChecks, listed} {
		for node := range nodes {
			if changesHealth(r.nodeChecks[node], listed[node]) {
				since[node] = now
			} else if before, hasChanged := r.nodeHealthSince[node]; hasChanged {
				since[node] = before
			}
		}
	}
	r.nodeChecks, r.nodeHealthSince = listed, since
}
