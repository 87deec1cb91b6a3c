package docker

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core"
)

func (s *Source) snapshot() core.Snapshot {
	var snapshot core.Snapshot
	for _, id := range slices.Sorted(maps.Keys(s.containers)) {
		r := s.containers[id]
		if r.err != nil {
			snapshot.Problems = append(snapshot.Problems, core.Problem{Origin: fmt.Sprintf("container %.12s", id), Message: r.err.Error()})
		}
		switch {
		case r.ID == "":
			snapshot.Partial = true // its services could have any ID
		case !isUp(r.State):
			s.addFailed(&snapshot, r)
		case !r.State.Paused && !time.Now().Before(r.stoppingUntil):
			s.addRunning(&snapshot, r)
		}
	}
	return snapshot
}

// addRunning reports a port with a bad label, and leaves its service as it is.
func (s *Source) addRunning(snapshot *core.Snapshot, r *record) {
	r.entries = nil
	for _, candidate := range s.candidates(r) {
		entry, warnings, err := s.entry(r, candidate)
		for _, warning := range warnings {
			snapshot.Problems = append(snapshot.Problems, core.Problem{Origin: entry.Origin, Message: warning, Warning: true})
		}
		if err != nil {
			snapshot.Problems = append(snapshot.Problems, core.Problem{Origin: entry.Origin, Message: fmt.Sprintf("port %s: %s", candidate.port, err)})
			snapshot.Unknown = append(snapshot.Unknown, candidate.id)
		} else {
			r.entries = append(r.entries, entry)
		}
	}
	snapshot.Entries = append(snapshot.Entries, r.entries...)
}

// addFailed keeps the services of a container that failed by itself, so that their checks show it.
func (s *Source) addFailed(snapshot *core.Snapshot, r *record) {
	switch {
	case !r.stoppingUntil.IsZero():
	case r.entries != nil:
		for _, entry := range r.entries {
			entry.Health = map[string]core.Health{healthCheckID(entry.Service.ID): core.Critical}
			snapshot.Entries = append(snapshot.Entries, entry)
		}
	case r.State.Health == nil: // otherwise its mirrored health could stay passing for ever
		for _, candidate := range s.candidates(r) {
			snapshot.Unknown = append(snapshot.Unknown, candidate.id)
		}
	}
}
