package proxy

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

// probeInterval is how often one of the waiting calls tries the agent.
const probeInterval = 20 * time.Millisecond

// outage times the agent's absence. The wait counts once for the outage and not for each
// call, or a client's retries would hide the outage from it until a rival had its lock.
type outage struct {
	wait time.Duration
	log  hclog.Logger
	// probes gives each tick to one waiting call.
	probes *time.Ticker

	mu sync.Mutex
	// since is when the agent was first missed, or zero while it answers. over is closed at its return.
	since time.Time
	over  chan struct{}
}

// persist calls try until the agent answers it, it may not be repeated, or the wait is over.
// After that every call still gets one try, which is how the agent's return is noticed.
func (o *outage) persist(ctx context.Context, try func() (mayRepeat bool, _ error)) error {
	var deadline time.Time
	for ctx.Err() == nil {
		began := time.Now()
		mayRepeat, err := try()
		if err == nil {
			o.answered(began)
			return nil
		}
		if errors.Is(err, context.Canceled) { // by us, which says nothing of the agent
			break
		}
		since, over := o.missed(err)
		if deadline.IsZero() {
			deadline = since.Add(o.wait)
		}
		if !mayRepeat || !time.Now().Before(deadline) {
			return fmt.Errorf("%w: %w", ErrNoAnswer, err)
		}
		select {
		case <-over:
		case <-o.probes.C:
		case <-time.After(time.Until(deadline)):
		case <-ctx.Done():
		}
	}
	return fmt.Errorf("%w: %w", ErrNoAnswer, context.Canceled)
}

func (o *outage) missed(cause error) (since time.Time, over <-chan struct{}) {
	o.mu.Lock()
	isFirst := o.since.IsZero()
	if isFirst {
		o.since, o.over = time.Now(), make(chan struct{})
	}
	since, over = o.since, o.over
	o.mu.Unlock()
	if isFirst {
		o.log.Warn("the agent does not answer; calls wait for it, and then their connections are closed", "agent_wait", o.wait, "error", cause)
	}
	return since, over
}

// answered ends the outage, unless the call is older: an agent that is stopping finishes those.
func (o *outage) answered(began time.Time) {
	o.mu.Lock()
	since := o.since
	ends := !since.IsZero() && !began.Before(since)
	if ends {
		o.since = time.Time{}
		close(o.over)
	}
	o.mu.Unlock()
	if ends {
		o.log.Info("the agent answers again", "after", began.Sub(since).Round(time.Millisecond))
	}
}

func (o *outage) isOn() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return !o.since.IsZero()
}
