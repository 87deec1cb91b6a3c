package daemon

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
)

// rehearsalTime bounds how long a start reads the sources and the providers for a preview.
const rehearsalTime = 3 * time.Second

// previewed shows previews what the engine and the gateway have been given. It implements hookset.Services.
type previewed struct{ *daemon }

func (p previewed) MassMove(refused bool) { p.metrics.MassMove(refused) }

func (p previewed) IsStarting() bool {
	isRunning := func(s model.Submission) bool { return s.Entry != nil && s.Running != nil }
	return !p.converged.Load() && !slices.ContainsFunc(p.engine.Submissions(), isRunning)
}

func (p previewed) Submissions() []model.Submission { return p.withGateway(p.engine) }

// SubmissionsUnder plans with an engine of its own. It must run on the main loop.
func (p previewed) SubmissionsUnder(ctx context.Context, hooks core.Admitter) []model.Submission {
	opts, err := p.engineOptions(p.config, p.consul.Load())
	if err != nil {
		return p.Submissions()
	}
	opts.Admitter, opts.Logger = hooks, hclog.NewNullLogger()
	rehearsal, _ := core.NewEngine(opts) // engineOptions has checked them
	ctx, cancel := context.WithTimeout(ctx, rehearsalTime)
	defer cancel()
	_, _ = rehearsal.Plan(ctx) // what it has not judged in time is compared with what is registered
	return p.withGateway(rehearsal)
}

func (p previewed) withGateway(engine *core.Engine) []model.Submission {
	if p.gateway == nil {
		return engine.Submissions()
	}
	return append(engine.Submissions(), p.gateway.Submissions()...)
}
