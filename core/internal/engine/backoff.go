package engine

import (
	"context"
	"math/rand/v2"
	"time"
)

// backoff doubles from first up to limit.
type backoff struct{ first, limit time.Duration }

var (
	retryBackoff  = backoff{first: 500 * time.Millisecond, limit: time.Minute}
	reachBackoff  = backoff{first: 100 * time.Millisecond, limit: 5 * time.Second}
	reapBackoff   = backoff{first: 5 * time.Second, limit: 10 * time.Minute}
	repeatBackoff = backoff{first: 30 * time.Second, limit: 10 * time.Minute}
)

// after returns the jittered wait that follows the given number of failures.
func (b backoff) after(failures int) time.Duration {
	return jitter(min(b.first<<min(max(failures-1, 0), 20), b.limit))
}

// jitter takes up to a quarter off d, so that a fleet does not act in step.
func jitter(d time.Duration) time.Duration {
	return d - rand.N(d/4+1)
}

// sleep waits for d or wake, and reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
		return false
	}
	return true
}
