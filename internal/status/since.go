package status

import (
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// changes are when the things that a condition rests on were last seen to change. Each is zero for never.
type changes struct {
	// health has those of the service's own checks, its node's and its sidecar's, in that order.
	health [3]time.Time
	unread time.Time
	probes []model.ProbeStatus
}

// conditionSince is when the service entered its condition, as far as this process has seen.
func (s Service) conditionSince(around Surroundings) time.Time {
	// causes are when each thing began that would give the condition by itself.
	var causes []time.Time
	switch s.Condition {
	case Condition(model.Critical), InMaintenance:
		isCause := func(c Check) bool {
			return c.Status == model.Critical && (s.Condition != InMaintenance || c.Maintenance != "")
		}
		for i, checks := range [][]Check{s.Checks, s.NodeChecks, s.SidecarChecks} {
			if slices.ContainsFunc(checks, isCause) {
				causes = append(causes, s.changes.health[i])
			}
		}
	case ProbeFailing:
		for _, probe := range s.changes.probes {
			if probe.Error != "" {
				causes = append(causes, probe.Since)
			}
		}
	case Unread:
		causes = append(causes, s.changes.unread)
	case Condition(Unknown):
		causes = append(causes, around.Provider.Synced)
	case Condition(model.Warning), Condition(model.StateSynced): // these begin when the last worse thing ends
		ends := append(s.changes.health[:], s.Since, s.changes.unread)
		for _, probe := range s.changes.probes {
			ends = append(ends, probe.Since)
		}
		return slices.MaxFunc(ends, time.Time.Compare)
	}
	if causes = slices.DeleteFunc(causes, time.Time.IsZero); len(causes) > 0 {
		return slices.MinFunc(causes, time.Time.Compare)
	}
	return s.Since
}
