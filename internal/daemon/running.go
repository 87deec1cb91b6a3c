package daemon

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
)

// previewed shows previews what the engine and the gateway have been given. It implements hookset.Services.
type previewed struct{ *daemon }

func (p previewed) MassMove(refused bool) { p.metrics.MassMove(refused) }

func (p previewed) IsStarting() bool {
	isRunning := func(s model.Submission) bool { return s.Entry != nil && s.Running != nil }
	return !p.converged.Load() && !slices.ContainsFunc(p.engine.Submissions(), isRunning)
}

func (p previewed) Submissions() []model.Submission { return p.withGateway(p.engine) }

// SubmissionsUnder plans with an engine of its own. It must run on the main loop.
func (p previewed) SubmissionsUnder(
	ctx context.Context, hooks model.Admitter, within time.Duration,
) (_ []model.Submission, isRead bool) {
	opts, err := p.engineOptions(p.config, p.consul.Load())
	if err != nil {
		return p.Submissions(), false
	}
	opts.Admitter, opts.Logger = hooks, hclog.NewNullLogger()
	rehearsal, _ := core.NewEngine(opts) // engineOptions has checked them
	ctx, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	report, err := rehearsal.Plan(ctx) // it fails only for want of time
	isUnlisted := slices.ContainsFunc(report.Providers, func(p model.ProviderStatus) bool { return p.Listed.IsZero() })
	isLate := err != nil &&
		(isUnlisted || slices.ContainsFunc(report.Sources, func(s model.SourceStatus) bool { return s.Reported.IsZero() }))
	// What is registered stands in for a source that cannot be read, so without both nothing is known.
	isBlind := isUnlisted && slices.ContainsFunc(report.Sources, func(s model.SourceStatus) bool { return !s.Complete })
	return p.withGateway(rehearsal), !isLate && !isBlind
}

func (p previewed) withGateway(engine *core.Engine) []model.Submission {
	if p.gateway == nil {
		return engine.Submissions()
	}
	return append(engine.Submissions(), p.gateway.Submissions()...)
}
