package daemon

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/hookset/moves"
)

// rehearsalTime bounds how long a start reads the sources and the providers for the brake.
const rehearsalTime = 3 * time.Second

// brakedServices shows the brake on moves what the engine and the gateway run.
type brakedServices struct{ *daemon }

func (b brakedServices) MassMove(refused bool) { b.metrics.MassMove(refused) }

func (b brakedServices) IsStarting() bool {
	return !b.converged.Load() && !slices.ContainsFunc(b.engine.Report().Services, func(s core.Status) bool { return admittedOf(s, b.engine) != nil })
}

func (b brakedServices) Running() []moves.Running {
	return append(runningIn(b.engine), b.runningInGateway()...)
}

func (b brakedServices) RunningUnder(ctx context.Context, hooks core.Admitter) []moves.Running {
	return append(runningIn(b.rehearse(ctx, hooks)), b.runningInGateway()...)
}

// rehearse plans with an engine of its own, for a daemon whose engine has judged nothing yet.
func (d *daemon) rehearse(ctx context.Context, hooks core.Admitter) *core.Engine {
	opts, err := d.engineOptions(d.config, d.consul.Load())
	if err != nil {
		return d.engine
	}
	opts.Admitter, opts.Logger = hooks, hclog.NewNullLogger()
	rehearsal, _ := core.NewEngine(opts) // engineOptions has checked them
	ctx, cancel := context.WithTimeout(ctx, rehearsalTime)
	defer cancel()
	_, _ = rehearsal.Plan(ctx) // what it has judged in time will do
	return rehearsal
}

func runningIn(engine *core.Engine) (running []moves.Running) {
	report := engine.Report()
	sources, environments := map[string]core.SourceStatus{}, map[string]core.Environment{}
	for _, source := range report.Sources {
		sources[source.Name] = source
	}
	for _, provider := range report.Providers {
		environments[provider.Name] = provider.Environment
	}
	for _, s := range report.Services {
		source, isRun := sources[s.Source]
		entry, admitted := s.Entry, admittedOf(s, engine)
		if entry == nil && isRun && !source.Complete { // it may be declared again at any moment
			if observed, found := engine.Observed(s.ID); found && observed.Service.Proxy == nil { // a sidecar counts with its parent
				entry, admitted = &core.Entry{Service: observed.Service.AsSubmitted()}, &observed.Service
			}
		}
		if admitted != nil {
			running = append(running, moves.Running{Request: admit.Request(source.SourceInfo, *entry, environments[s.Provider]), Admitted: *admitted})
		}
	}
	return running
}

func (b brakedServices) runningInGateway() []moves.Running {
	if b.gateway == nil {
		return nil
	}
	return b.gateway.Running()
}

// admittedOf is what the hooks in force make of a declared service, or else what stays registered of it. It may be nil.
func admittedOf(s core.Status, engine *core.Engine) *core.Service {
	switch {
	case s.Entry == nil || s.State == core.StateConflict:
		return nil
	case s.Decision != nil && s.Decision.Verdict == core.Allow:
		return &s.Decision.Service
	}
	if observed, found := engine.ObservedIn(s.ScopedID()); found {
		return &observed.Service
	}
	return nil
}
