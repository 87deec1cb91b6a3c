package daemon

import "github.com/policy-registrar/registrar/internal/daemon/overview"

// lastAudit is for the fleet's page. It is zero unless this member is the coordinator.
func (d *daemon) lastAudit() (reading overview.Reading[overview.Audit]) {
	c := d.fleet.coordinator.Load()
	if c == nil {
		return reading
	}
	if election, last := c.State(); election.Leading {
		reading.Value, reading.Time = overview.Audit{IsCoordinator: true, Judged: last.Judged}, last.Time
		if last.IsBehind {
			reading.Trouble = last.Err
		}
	}
	return reading
}
