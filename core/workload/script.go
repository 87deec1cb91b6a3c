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
)

// Consul's defaults.
const (
	defaultScriptTimeout = 30 * time.Second
	defaultOutputBytes   = 4096
)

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

// execute returns no status if the executor is unavailable.
func (s *script) execute(ctx context.Context, executor model.Executor) (model.Health, string) {
	timeout := durationOr(s.check.Timeout, defaultScriptTimeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	raw, exit, err := executor.Exec(ctx, s.check.Args)

	status, output := model.Critical, string(raw)
	switch {
	case ctx.Err() != nil:
		output = fmt.Sprintf("timed out after %s\n%s", timeout, output)
	case errors.Is(err, model.ErrUnavailable):
		status, output = "", fmt.Sprintf("not run, so the last result stands: %s", err)
	case err != nil:
		output = fmt.Sprintf("%s\n%s", err, output)
	case exit == 0:
		status = model.Passing
	case exit == 1:
		status = model.Warning
	}
	const cut = " [cut]"
	if limit := cmp.Or(s.check.OutputMaxSize, defaultOutputBytes); len(output) > limit {
		output = output[:max(limit-len(cut), 0)] + cut
	}
	return status, strings.ToValidUTF8(output, "")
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
