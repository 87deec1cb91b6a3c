package daemon

import (
	"context"
	"errors"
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

func (p previewed) Submissions() []model.Submission { return p.withGateway(p.engine.Submissions()) }

// errJudged ends a rehearsal that has had the time it needs.
var errJudged = errors.New("all is judged")

// SubmissionsUnder plans with an engine of its own. It must run on the main loop.
func (p previewed) SubmissionsUnder(
	ctx context.Context, hooks model.Admitter, within time.Duration,
) (_ []model.Submission, isRead bool) {
	opts, err := p.engineOptions(p.config, p.consul.Load())
	if err != nil {
		return p.Submissions(), false
	}
	var judged []model.Submission
	opts.Admitter, opts.Logger, opts.SkipProbes = hooks, hclog.NewNullLogger(), true
	opts.BeforeWrites = func(all []model.Submission) error { // a pretended write would hide what is registered
		judged = all
		return errJudged
	}
	rehearsal, _ := core.NewEngine(opts) // engineOptions has checked them
	ctx, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	report, err := rehearsal.Plan(ctx)
	isUnlisted := slices.ContainsFunc(report.Providers, func(p model.ProviderStatus) bool { return p.Listed.IsZero() })
	isLate := !errors.Is(err, errJudged) &&
		(isUnlisted || slices.ContainsFunc(report.Sources, func(s model.SourceStatus) bool { return s.Reported.IsZero() }))
	// What is registered stands in for a source that cannot be read, so without both nothing is known.
	isBlind := isUnlisted && slices.ContainsFunc(report.Sources, func(s model.SourceStatus) bool { return !s.Complete })
	return p.withGateway(judged), !isLate && !isBlind
}

func (p previewed) withGateway(ofEngine []model.Submission) []model.Submission {
	if p.gateway == nil {
		return ofEngine
	}
	return append(ofEngine, p.gateway.Submissions()...)
}
