package daemon

import (
	"github.com/policy-registrar/registrar/internal/replay"
)

// lastDecisions has those of the engine and of the gateway, also on services that were refused.
// The time of each is when its service entered its state.
func (d *daemon) lastDecisions(idOrName string) (records []replay.Record) {
	statuses := d.engine.Report().Services
	if d.gateway != nil {
		statuses = append(statuses, d.gateway.Statuses()...)
	}
	for _, s := range statuses {
		if s.Decision != nil && replay.IsAbout(*s.Decision, idOrName) {
			records = append(records, replay.NewRecord(s.Since, s.Source, *s.Decision))
		}
	}
	return records
}
