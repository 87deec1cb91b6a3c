package docker

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// snapshot is partial if events may have been missed since the containers were last inspected.
func (s *Source) snapshot(mayHaveMissed bool) model.Snapshot {
	snapshot := model.Snapshot{Partial: mayHaveMissed}
	for _, id := range slices.Sorted(maps.Keys(s.containers)) {
		r := s.containers[id]
		if r.err != nil {
			snapshot.Problems = append(snapshot.Problems, model.Problem{Origin: "container " + cmp.Or(r.name(), fmt.Sprintf("%.12s", id)), Message: r.err.Error()})
		}
		switch {
		case r.ID == "":
			snapshot.Partial = snapshot.Partial || r.predatesSource // its services could have any ID
		case s.hasEnded(r.State): // a member of a pod
		case !isUp(r.State):
			s.addFailed(&snapshot, r)
		case r.State.Paused:
			s.addIdle(&snapshot, r, "the container is paused")
		case time.Now().Before(r.stoppingUntil):
			s.addIdle(&snapshot, r, "the container has been told to stop")
		default:
			s.addRunning(&snapshot, r)
		}
	}
	s.addWithdrawn(&snapshot)
	return snapshot
}

// addWithdrawn names the services that have been seen to go, which a partial snapshot would not withdraw.
func (s *Source) addWithdrawn(snapshot *model.Snapshot) {
	present := map[string]bool{}
	for _, entry := range snapshot.Entries {
		present[entry.Service.ID] = true
	}
	for _, id := range snapshot.Unknown {
		present[id] = true
	}
	if !snapshot.Partial {
		s.declared = present
		return
	}
	maps.Copy(s.declared, present)
	snapshot.Withdrawn = slices.DeleteFunc(slices.Sorted(maps.Keys(s.declared)), func(id string) bool { return present[id] })
}

// addRunning reports a port with a bad label, and leaves its service as it is.
func (s *Source) addRunning(snapshot *model.Snapshot, r *record) {
	r.entries = nil
	candidates, warned := s.candidates(r), map[string]bool{}
	if len(candidates) == 0 {
		general := s.settingsFor(r.Config, 0).values
		snapshot.Skipped = append(snapshot.Skipped, model.Skipped{
			Origin: r.origin(), Names: r.names(general["id"], general["name"]), Reason: "the container exposes no port" + r.swarmHint(),
		})
	}
	for _, c := range candidates {
		if c.skip != "" {
			snapshot.Skipped = append(snapshot.Skipped, r.skipped(c, c.skip))
			continue
		}
		entry, warnings, err := s.entry(r, c)
		for _, warning := range warnings {
			if !warned[warning] {
				snapshot.Problems = append(snapshot.Problems, model.Problem{Origin: entry.Origin, Message: warning, Warning: true})
			}
			warned[warning] = true
		}
		if err != nil {
			snapshot.Problems = append(snapshot.Problems, model.Problem{Origin: entry.Origin, Message: fmt.Sprintf("port %s: %s", c.port, err)})
			snapshot.Unknown = append(snapshot.Unknown, c.id)
			snapshot.Skipped = append(snapshot.Skipped, r.skipped(c, err.Error()))
		} else {
			r.entries = append(r.entries, entry)
		}
	}
	snapshot.Entries = append(snapshot.Entries, r.entries...)
}

func (s *Source) addIdle(snapshot *model.Snapshot, r *record, reason string) {
	for _, c := range s.candidates(r) {
		snapshot.Skipped = append(snapshot.Skipped, r.skipped(c, cmp.Or(c.skip, reason)))
	}
}

// addFailed keeps the services of a container that failed by itself, so that their checks show it.
func (s *Source) addFailed(snapshot *model.Snapshot, r *record) {
	switch {
	case !r.stoppingUntil.IsZero():
	case r.entries != nil:
		for _, entry := range r.entries {
			entry.Health = map[string]model.Health{healthCheckID(entry.Service.ID): model.Critical}
			snapshot.Entries = append(snapshot.Entries, entry)
		}
	case r.State.Health == nil: // otherwise its mirrored health could stay passing for ever
		for _, c := range s.candidates(r) {
			if c.skip == "" {
				snapshot.Unknown = append(snapshot.Unknown, c.id)
			}
		}
	}
}

func (r *record) origin() string { return "container " + r.name() }

func (r *record) skipped(c candidate, reason string) model.Skipped {
	return model.Skipped{Origin: r.origin(), Names: r.names(c.id, c.name, c.values["name"]), Reason: fmt.Sprintf("port %s: %s", c.port, reason)}
}

// names are those by which someone may look for a container's service.
func (r *record) names(more ...string) []string {
	names := slices.Sorted(slices.Values(append(more, r.name(), r.imageName)))
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
}
