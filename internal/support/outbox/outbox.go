// Package outbox hands work that may block, such as writing a log, to a goroutine of its own.
package outbox

import (
	"context"
	"sync"
)

// Outbox runs functions one at a time, in the order posted. It has a goroutine only
// while it has work. The zero value is ready, and has no limit.
type Outbox struct {
	// Limit is the most functions that may wait.
	Limit int

	mu sync.Mutex
	// queue starts with the function that is running.
	queue []func()
}

// Post never blocks. It reports false, and drops f, if the outbox is full.
func (o *Outbox) Post(f func()) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.Limit > 0 && len(o.queue) > o.Limit {
		return false
	}
	o.queue = append(o.queue, f)
	if len(o.queue) == 1 {
		go o.deliver(f)
	}
	return true
}

// Flush waits until what has been posted so far has run, or ctx ends.
func (o *Outbox) Flush(ctx context.Context) error {
	o.mu.Lock()
	if len(o.queue) == 0 {
		o.mu.Unlock()
		return nil
	}
	reached := make(chan struct{})
	o.queue = append(o.queue, func() { close(reached) })
	o.mu.Unlock()
	select {
	case <-reached:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (o *Outbox) deliver(f func()) {
	for ; f != nil; f = o.next() {
		f()
	}
}

// next drops the function that has run, and returns the one after it, or nil.
func (o *Outbox) next() func() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queue[0] = nil
	o.queue = o.queue[1:]
	if len(o.queue) == 0 {
		return nil
	}
	return o.queue[0]
}
