package hooks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/internal/support/overrun"
)

// reply is what a call to a hook gives, besides its error.
type reply[T any] struct {
	answer  T
	printed []string
	took    time.Duration
}

// call runs one phase of one hook, and ends at the hook's timeout whatever the hook does.
// The caller completes the step, and must then record it.
func call[T any](ctx context.Context, a *admission, h Hook, in *Input, phase func(context.Context, *Input) (T, error)) (T, Step) {
	if unread := model.UnreadIn(in.Request); len(unread) > 0 && !h.RunsWithoutNode {
		var none T
		err := fmt.Errorf("%w; a hook that reads neither the node nor Consul's version can set runs_without_node", unread[0])
		return none, Step{Hook: h.Name, Mode: h.Mode, Input: in.Request, Err: err}
	}
	if h.Prepare != nil {
		release := func() {}
		err := a.job.Once(func() error {
			prepared, done, err := h.Prepare(ctx)
			if err == nil {
				ctx, release = prepared, done
			}
			return err
		})
		if err != nil {
			var none T
			return none, Step{Hook: h.Name, Mode: h.Mode, Input: in.Request, Err: err}
		}
		defer release()
	}
	hookCtx, cancel := context.WithTimeout(ctx, h.Timeout)
	defer cancel()
	code := overrun.Code{Name: h.Name, Digest: cmp.Or(h.Digest, a.chain.id)}
	identify := func() string { return string(jsontree.Raw(in.Request)) + string(jsontree.Raw(in.Probes)) }
	r, err := overrun.Call(hookCtx, a.job, code, identify, func() (r reply[T], err error) {
		if a.tracing {
			in.Print = func(line string) { r.printed = append(r.printed, line) }
		}
		started := time.Now()
		r.answer, err = phase(hookCtx, in)
		r.took = time.Since(started)
		if err != nil && hookCtx.Err() != nil && ctx.Err() == nil {
			err = context.DeadlineExceeded
		}
		return r, err
	})
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		err = fmt.Errorf("it did not finish within its timeout of %s; if it needs longer, set timeout in its block, or limits.hook_timeout", h.Timeout)
		r.took = cmp.Or(r.took, h.Timeout) // an abandoned call gives no reply
	} else if err != nil && len(in.Probes) > 0 {
		err = errors.New(a.hideOutput(a.secrets.hide(err.Error())))
	}
	return r.answer, Step{Hook: h.Name, Mode: h.Mode, Input: in.Request, Err: err, Printed: r.printed, Took: r.took}
}

// record reports a finished step, and puts its error in the decision.
func (a *admission) record(s *subject, step Step) {
	step.Printed = a.secrets.hideAll(step.Printed)
	if step.Err != nil {
		step.Err = errors.New(a.secrets.hide(step.Err.Error()))
		switch {
		case a.exempt[step.Hook].whole() != nil:
			step.Err = nil
		case step.Mode == DryRun:
			s.say(&a.decision.DryRun, step.Hook, "would fail: "+step.Err.Error())
		default:
			s.say(&a.decision.Errors, step.Hook, step.Err.Error())
		}
		if step.Err != nil {
			a.failures = append(a.failures, step)
		}
	}
	if a.tracing {
		a.steps = append(a.steps, step)
	}
	if a.chain.called != nil && a.precedent == nil && !a.job.Repeating() {
		a.chain.called(step)
	}
}
