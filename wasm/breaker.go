package wasm

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	// A plugin is suspect after suspectAfter timeouts, until suspectFor passes without one.
	suspectAfter = 3
	suspectFor   = 30 * time.Second
	minShortTime = 25 * time.Millisecond
)

// breaker keeps a plugin that hangs on some services from holding up the rest.
// Refusing all calls would fail the innocent too, so calls get a twentieth of
// the time instead, and one at a time gets all of it.
type breaker struct {
	mu          sync.Mutex
	timeouts    int
	lastTimeout time.Time
	probing     bool
}

// shortener bounds the guest's own part of a call.
type shortener func(context.Context) (context.Context, context.CancelFunc)

func (b *breaker) guard(ctx context.Context, timeout time.Duration, call func(shortener) error) error {
	b.mu.Lock()
	if time.Since(b.lastTimeout) > suspectFor {
		b.timeouts = 0
	}
	suspect := b.timeouts >= suspectAfter
	probe := suspect && !b.probing
	b.probing = b.probing || probe
	b.mu.Unlock()

	err := call(func(ctx context.Context) (context.Context, context.CancelFunc) {
		if !suspect || probe {
			return ctx, func() {}
		}
		short := max(timeout/20, minShortTime)
		return context.WithTimeoutCause(ctx, short, fmt.Errorf("it keeps timing out, so this call was stopped after %s; "+
			"if it needs longer, set timeout in its block, or limits.hook_timeout", short))
	})

	b.mu.Lock()
	defer b.mu.Unlock()
	b.probing = b.probing && !probe
	// A call that was cut short proves nothing, and would keep a slow plugin suspect for ever.
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		b.timeouts++
		b.lastTimeout = time.Now()
	}
	return err
}
