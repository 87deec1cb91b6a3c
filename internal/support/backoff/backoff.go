// Package backoff says how long to wait before another try.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Policy is a wait that doubles with each failure, from First up to Limit.
type Policy struct{ First, Limit time.Duration }

// After returns the wait that follows a number of failures in a row, with [Jitter].
func (p Policy) After(failures int) time.Duration {
	return Jitter(min(p.First<<min(max(failures-1, 0), 20), p.Limit))
}

// Jitter takes up to a quarter off d, so that the members of a fleet do not act in step.
func Jitter(d time.Duration) time.Duration { return d - rand.N(d/4+1) }

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
