package overview

import (
	"context"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/internal/support/redact"
)

const (
	// lateAfter is when a read that has not ended is worth a mention.
	lateAfter = 3 * time.Second
	// restFactor times the length of a good read passes before the next, so that slow servers are asked less.
	restFactor = 5
)

// Reading is the last good result of a read.
type Reading[T any] struct {
	Value T
	// Time is zero if no read has succeeded.
	Time time.Time
	// Trouble is why there is no newer one.
	Trouble string
}

// cache reads only when it is asked, once at a time, and no more often than its period.
type cache[T any] struct {
	read   func(context.Context) (T, error)
	period time.Duration

	mu          sync.Mutex
	last        Reading[T]
	began, next time.Time
	// ended is closed by the read under way, and nil without one.
	ended chan struct{}
}

// refresh starts a read if one is due.
func (c *cache[T]) refresh(ctx context.Context, readers *sync.WaitGroup) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended != nil || time.Now().Before(c.next) {
		return
	}
	c.began, c.ended = time.Now(), make(chan struct{})
	readers.Go(func() { c.finish(c.read(ctx)) })
}

func (c *cache[T]) finish(value T, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	rest := c.period
	if err != nil {
		c.last.Trouble = redact.Text(err.Error())
	} else {
		c.last, rest = Reading[T]{Value: value, Time: c.began}, max(rest, restFactor*time.Since(c.began))
	}
	close(c.ended)
	c.ended, c.next = nil, time.Now().Add(rest)
}

// expire makes the next read due at once. It reports false while a read is under way, which may have begun too early.
func (c *cache[T]) expire() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.next = time.Time{}
	return c.ended == nil
}

// get waits for a read that is under way, but no longer than patience after its start.
func (c *cache[T]) get(patience time.Duration) Reading[T] {
	c.mu.Lock()
	ended, deadline := c.ended, c.began.Add(patience)
	c.mu.Unlock()
	if ended != nil {
		select {
		case <-ended:
		case <-time.After(time.Until(deadline)):
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	reading := c.last
	if c.ended != nil && reading.Trouble == "" && time.Since(c.began) > lateAfter {
		reading.Trouble = "Consul has not answered for " + time.Since(c.began).Truncate(time.Second).String()
	}
	return reading
}
