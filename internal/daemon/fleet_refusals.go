package daemon

import (
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/status"
)

// refusals is [fleet.MemberOptions.Refusals].
func (d *daemon) refusals() (_ []fleet.Refusal, isComplete bool) {
	report := d.engine.Report()
	isComplete = d.converged.Load() || len(d.unready(report)) == 0
	process := status.Process{Engine: d.engine, Resync: d.loaded.Load().resync}
	if d.gateway != nil {
		process.Gateway, process.GatewayProvider = d.gateway, d.gateway.Provider
	}
	return process.Refusals(report, d.externals.Elections()), isComplete
}

// noteStatus lets a member publish a refusal as soon as it is made.
func (d *daemon) noteStatus(model.Status) {
	if d.fleet != nil {
		d.fleet.StatusChanged()
	}
}
