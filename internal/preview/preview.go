// Package preview answers one question for `fleet plan`, a roll-out and the brake on moves: what would other hooks do?
// The engine and the gateway supply the requests, as [model.Submission].
package preview

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
)

// Difference is one service under two sets of hooks.
type Difference struct {
	model.Submission
	// Judged is false if the time ran out first. Nothing is known then, so it must not count as safe.
	Judged        bool
	Before, After model.Decision
}

// FailsAlready reports whether one of the hooks in force fails on the service.
func (d Difference) FailsAlready() bool {
	return d.Decision != nil && admit.CauseOf(*d.Decision) == admit.HookFailed
}

// Compare returns a Difference for each service within a time. It leaves out those whose IDs belong to others.
// Those that fail already come last, since they may use up the time.
func Compare(
	ctx context.Context, services []model.Submission, before, after model.Admitter, within time.Duration,
) []Difference {
	var sound, failing []model.Submission
	for _, s := range services {
		if (Difference{Submission: s}).FailsAlready() {
			failing = append(failing, s)
		} else {
			sound = append(sound, s)
		}
	}
	return judgeAll(ctx, append(sound, failing...), within, func(ctx context.Context, d *Difference) bool {
		if d.FailsAlready() {
			d.Before = *d.Decision // asking again would let hooks that hang hold up those that mend them
		} else {
			d.Before = judge(ctx, d.Submission, before)
		}
		d.After = judge(ctx, d.Submission, after)
		return true
	})
}

// judgeAll calls fill for several services at once, until the time is over or fill returns false.
func judgeAll(
	ctx context.Context, services []model.Submission, within time.Duration, fill func(context.Context, *Difference) bool,
) (all []Difference) {
	ctx, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	for _, s := range services {
		if s.State != model.StateConflict {
			all = append(all, Difference{Submission: s})
		}
	}
	var judging errgroup.Group
	var hasEnough atomic.Bool
	judging.SetLimit(runtime.GOMAXPROCS(0))
	for i := 0; i < len(all) && ctx.Err() == nil && !hasEnough.Load(); i++ {
		judging.Go(func() error {
			if !fill(ctx, &all[i]) {
				hasEnough.Store(true)
			}
			all[i].Judged = ctx.Err() == nil
			return nil
		})
	}
	_ = judging.Wait() // none fails
	return all
}

// judge makes a denial of a decision that would take the last check from a running service, since that is not written.
func judge(ctx context.Context, s model.Submission, hooks model.Admitter) model.Decision {
	d := s.Judge(ctx, hooks)
	if s.Entry == nil || s.Running == nil {
		return d
	}
	sidecar := s.Running.Sidecar()
	registered := admit.Registered{
		Service: d.Service, // so that the reason says nothing of an address
		Checked: len(s.Running.Checks) > 0, SidecarChecked: sidecar != nil && len(sidecar.Checks) > 0,
	}
	if outcome := admit.Decide(s.Entry.Service, d, &registered); outcome.Cause == admit.LastCheck {
		d.Verdict, d.Denials = model.Deny, []model.Message{{Message: outcome.Reason}}
	}
	return d
}
