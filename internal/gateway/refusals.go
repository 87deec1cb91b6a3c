package gateway

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
)

// A refusal leaves no record, so the latest are remembered for whoever asks why a service is missing.
const maxRefusals, refusalLife = 256, time.Hour

// refusals go by the ID of the service. The zero value is ready.
type refusals struct {
	mu   sync.Mutex
	byID map[model.ScopedID]refused
}

type refused struct {
	status core.Status
	at     time.Time
	// times counts the refusals in a row with this reason.
	times int
}

// add returns how often in a row the ID has been refused for this reason, and the IDs that had to make room.
func (rs *refusals) add(status core.Status) (times int, forgotten []model.ScopedID) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	old := rs.byID[status.ScopedID()]
	if old.status.State == status.State {
		status.Since = old.status.Since
	}
	if old.status.Reason == status.Reason {
		times = old.times
	}
	times++
	if rs.byID == nil {
		rs.byID = map[model.ScopedID]refused{}
	}
	rs.byID[status.ScopedID()] = refused{status, time.Now(), times}
	if len(rs.byID) > maxRefusals {
		oldest := slices.MinFunc(slices.Collect(maps.Values(rs.byID)), func(a, b refused) int { return a.at.Compare(b.at) })
		forgotten = append(forgotten, oldest.status.ScopedID())
		delete(rs.byID, oldest.status.ScopedID())
	}
	return times, forgotten
}

func (rs *refusals) remove(id model.ScopedID) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	delete(rs.byID, id)
}

// within reports whether the last call for an ID was refused, at most a while ago.
func (rs *refusals) within(id model.ScopedID, d time.Duration) bool {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return time.Since(rs.byID[id].at) <= d
}

// forAnError reports whether the last call for an ID could not be judged.
func (rs *refusals) forAnError(id model.ScopedID) bool {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	d := rs.byID[id].status.Decision
	return d != nil && d.Verdict == core.Error
}

func (rs *refusals) recent() map[model.ScopedID]core.Status {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	statuses := map[model.ScopedID]core.Status{}
	for id, r := range rs.byID {
		if time.Since(r.at) < refusalLife {
			statuses[id] = r.status
		}
	}
	return statuses
}
