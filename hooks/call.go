package hooks

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// call runs one phase of one hook under its deadline, and records any error.
func (a *admission) call(ctx context.Context, h Hook, phase Phase, in *Input, run func(context.Context, *Step) error) Step {
	step := Step{Hook: h.Name, Mode: h.Mode, Phase: phase, Input: in.Request}
	if a.tracing {
		in.Print = func(line string) { step.Printed = append(step.Printed, a.scrub(line)) }
	}
	started := time.Now()
	hookCtx, cancel := context.WithTimeout(ctx, h.Timeout)
	defer cancel()
	err := recovered(func() error { return run(hookCtx, &step) })
	step.Took = time.Since(started)
	if err != nil && ctx.Err() == nil && (hookCtx.Err() != nil || errors.Is(err, context.DeadlineExceeded)) {
		err = fmt.Errorf("it did not finish within its timeout of %s", h.Timeout)
	}

	if err != nil {
		step.Err = errors.New(a.scrub(err.Error()))
		if h.Mode == DryRun {
			a.say(&a.decision.DryRun, h.Name, "would fail: "+step.Err.Error())
		} else {
			a.say(&a.decision.Errors, h.Name, step.Err.Error())
		}
	}
	if a.tracing {
		a.steps = append(a.steps, step)
	}
	if a.chain.called != nil {
		a.chain.called(step)
	}
	return step
}

func recovered(f func() error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("it panicked: %v", r)
		}
	}()
	return f()
}
