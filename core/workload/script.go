package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// defaultScriptTimeout is Consul's.
const defaultScriptTimeout = 30 * time.Second

// script runs one script check, and feeds the TTL check that stands for it.
type script struct {
	monitor  *Monitor
	service  *monitored
	provider string
	check    model.Check
	cancel   context.CancelFunc

	// reported is the status after thresholds; streak counts results on one side of passing.
	reported   model.Health
	streak     int
	lastPassed bool
	// failure is why the last run did not take place, or is empty.
	failure string
	// unheard is set while reports fail. The check's status then says nothing of the service.
	unheard atomic.Bool
}

func (s *script) run(ctx context.Context) {
	defer s.cancel()
	ticker := time.NewTicker(intervalOf(s.check))
	defer ticker.Stop()
	for {
		s.runOnce(ctx)
		if s.monitor.active.Err() != nil {
			return // that was its last report
		}
		select {
		case <-ctx.Done():
			return
		case <-s.monitor.active.Done():
		case <-ticker.C:
		}
	}
}

func (s *script) runOnce(ctx context.Context) {
	m := s.monitor
	m.mu.Lock()
	entry, ref, cancelled := s.service.entry, s.service.ref, ctx.Err() != nil
	m.mu.Unlock()
	if cancelled {
		return
	}
	status, output := s.execute(ctx, entry.Executor)
	if ctx.Err() != nil {
		return // being stopped says nothing about the service
	}

	if status != "" {
		s.applyThresholds(status)
		if m.opts.Ran != nil {
			m.opts.Ran(status)
		}
	} else if s.reported == "" {
		return
	}

	err := m.health(s.provider).Heartbeat(ctx, ref, s.check.ID, s.reported, output)
	if err != nil && ctx.Err() == nil {
		if !s.unheard.Load() {
			m.opts.Logger.Warn("cannot report a script check; will keep trying", "check", s.check.ID, "error", err)
		}
		if m.opts.Resync != nil && !s.unheard.Load() && !errors.Is(err, model.ErrUnavailable) {
			m.opts.Resync()
		}
	}
	s.unheard.Store(err != nil)
}

// execute returns no status if the executor is unavailable. Any reader of Consul sees the output,
// so that lacks the executor's error, which may quote the arguments, and unless the check asks for it, what was printed.
func (s *script) execute(ctx context.Context, executor model.Executor) (model.Health, string) {
	timeout := durationOr(s.check.Timeout, defaultScriptTimeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	printed, exit, err := executor.Exec(ctx, s.check.Args)

	switch {
	case ctx.Err() != nil:
		return model.Critical, fmt.Sprintf("timed out after %s", timeout) + s.excerpt(printed)
	case errors.Is(err, model.ErrUnavailable):
		return "", "not run, so the last result stands"
	case err != nil:
		s.noteFailure(err)
		return model.Critical, cmp.Or(redact.Cause(err.Error()), "the command could not be run")
	}
	s.failure = ""
	status := model.Critical
	switch exit {
	case 0:
		status = model.Passing
	case 1:
		status = model.Warning
	}
	return status, fmt.Sprintf("exit status %d", exit) + s.excerpt(printed)
}

// excerpt returns as much of what the script printed as the check asks for, on a line of its own.
func (s *script) excerpt(printed []byte) string {
	limit := s.check.OutputMaxSize
	if limit <= 0 {
		return ""
	}
	text := s.withoutSecrets(string(printed))
	if len(text) > limit {
		text = text[:limit] + " [cut]"
	}
	return "\n" + strings.ToValidUTF8(text, "")
}

func (s *script) withoutSecrets(text string) string {
	return redact.Known(text, model.Service{Checks: []model.Check{s.check}}.Secrets())
}

// noteFailure logs why the executor could not run the script, once for each reason.
func (s *script) noteFailure(err error) {
	failure := s.withoutSecrets(err.Error())
	if failure != s.failure {
		s.monitor.opts.Logger.Warn("cannot run a script check", "check", s.check.ID, "error", failure)
	}
	s.failure = failure
}

// applyThresholds does for a script what the agent does for the checks that it
// runs. The first result counts at once, since the status before it is unknown.
func (s *script) applyThresholds(result model.Health) {
	if passed := result == model.Passing; passed != s.lastPassed {
		s.lastPassed, s.streak = passed, 0
	}
	s.streak++
	c := s.check
	switch {
	case s.reported == "", s.lastPassed && s.streak >= c.SuccessBeforePassing, !s.lastPassed && s.streak >= c.FailuresBeforeCritical:
		s.reported = result
	case !s.lastPassed && s.reported == model.Passing && c.FailuresBeforeWarning > 0 && s.streak >= c.FailuresBeforeWarning:
		s.reported = model.Warning
	}
}
