package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/status"
)

// lastAudit is nil unless this process is the coordinator.
func lastAudit(f *status.Fleet) *audit.Judged {
	if f == nil || f.Coordinator == nil || !f.Coordinator.Leading {
		return nil
	}
	return f.Coordinator.Judged
}

func fleetGauges(f *status.Fleet, gauge gaugeFunc) {
	if f == nil {
		return
	}
	gauge("fleet_release_info", "Always 1, with the release in force here.", 1, prometheus.Labels{"release": fleet.Short(f.Release)})
	gauge("fleet_problems", "This member's problems with its fleet.", float64(len(f.Problems)), nil)
	percent := 0
	if f.Rollout != nil {
		percent = f.Rollout.Percent
	}
	gauge("fleet_rollout_percent", "The stage of the roll-out that is under way, or 0.", float64(percent), nil)
	c := f.Coordinator
	if c == nil {
		return
	}
	gauge("fleet_coordinator", "1 on the member that is the coordinator, and 0 on the others that could be.", oneIf(c.Leading), nil)
	if !c.Leading {
		return
	}
	gauge("fleet_audit_timestamp_seconds", "When the coordinator last audited the whole catalog, or 0.", unix(c.Audited), nil)
	gauge("fleet_audit_instances", "Instances in that audit.", float64(c.Instances), nil)
	members := map[[2]string]float64{}
	for _, m := range c.Members {
		state := "ok"
		if m.Down {
			state = "down"
		} else if len(m.Problems) > 0 {
			state = "problem"
		}
		members[[2]string{fleet.Short(m.Release), state}]++
	}
	for labels, n := range members {
		gauge("fleet_members", "Members by release and state.", n, prometheus.Labels{"release": labels[0], "state": labels[1]})
	}
}
