// Package outbox hands work that may block, such as writing a log, to a goroutine of its own.
// It is the home of one rule: when a reader stalls, only what it reads suffers. What waits for
// the reader is bounded in bytes, and what is dropped is counted and told.
package outbox

import (
	"context"
	"sync"
	"time"
)

const (
	// MaxBytes may wait for one reader.
	MaxBytes = 32 << 20
	// overhead is about what a waiting function costs beside the bytes that it was offered with.
	overhead = 128
)

// Outbox runs functions one at a time, in the order posted. It has a goroutine only
// while it has work. The zero value is ready.
type Outbox struct {
	// Resumed, if set, is told how many offers were refused, once the outbox takes them again.
	// It runs on the outbox's goroutine.
	Resumed func(refused int)

	mu sync.Mutex
	// queue starts with the job that is running, which began at busySince.
	queue     []job
	busySince time.Time
	bytes     int
	// refused counts the offers that have been refused in a row.
	refused int
}

type job struct {
	run   func()
	bytes int
}

// Post never blocks, and never refuses. It is for work that something else bounds.
func (o *Outbox) Post(f func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.add(job{run: f})
}

// Offer is Post for a function that holds some bytes. It reports false, and drops f, if the outbox is full.
// A full outbox refuses until it is half empty, so that a slow reader gets one gap and not many.
func (o *Outbox) Offer(bytes int, f func()) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.refused > 0 || o.bytes > MaxBytes {
		o.refused++
		return false
	}
	o.add(job{f, bytes + overhead})
	return true
}

func (o *Outbox) add(j job) {
	o.queue = append(o.queue, j)
	o.bytes += j.bytes
	if len(o.queue) == 1 {
		o.busySince = time.Now()
		go o.deliver(j.run)
	}
}

// Busy returns for how long the current function has been running, and false if none is.
func (o *Outbox) Busy() (time.Duration, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return time.Since(o.busySince), len(o.queue) > 0
}

// Flush waits until what has been posted so far has run, or ctx ends.
func (o *Outbox) Flush(ctx context.Context) error {
	o.mu.Lock()
	if len(o.queue) == 0 {
		o.mu.Unlock()
		return nil
	}
	reached := make(chan struct{})
	o.add(job{run: func() { close(reached) }})
	o.mu.Unlock()
	select {
	case <-reached:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// FlushWithin is Flush with a time limit, and reports whether all has run. A function that is
// running already has used up its part of the limit, so a reader that stalled long ago costs no time.
func (o *Outbox) FlushWithin(limit time.Duration) bool {
	spent, isBusy := o.Busy()
	if !isBusy {
		return true
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit-spent)
	defer cancel()
	return o.Flush(ctx) == nil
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
	o.bytes -= o.queue[0].bytes
	o.busySince = time.Now()
	if refused := o.refused; refused > 0 && o.bytes <= MaxBytes/2 {
		o.refused = 0
		if o.Resumed != nil {
			o.queue[0] = job{run: func() { o.Resumed(refused) }}
			return o.queue[0].run
		}
	}
	o.queue[0] = job{}
	o.queue = o.queue[1:]
	if len(o.queue) == 0 {
		return nil
	}
	return o.queue[0].run
}
