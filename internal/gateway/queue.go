package gateway

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"
)

// queue bounds the judgements that run at once. More would only share the processors,
// and a hook's timeout, which starts when it runs, would then fail them all.
type queue struct {
	size int
	wait time.Duration

	mu sync.Mutex
	// free is the number of judgements that may still start. It is 0 until the hooks have loaded.
	free   int
	opened bool
	// waiting is served from the end. The newest goes first, so that a backlog of slow
	// services fails only its own, and a service whose last judgement failed goes last.
	waiting []chan struct{}
}

// open lets a number of judgements run.
func (q *queue) open(workers int) {
	q.mu.Lock()
	q.opened = true
	q.mu.Unlock()
	for range workers {
		q.leave()
	}
}

// enter waits for a place, which the caller must leave.
func (q *queue) enter(ctx context.Context, failedBefore bool) error {
	ready := make(chan struct{})
	q.mu.Lock()
	switch {
	case q.free > 0:
		q.free--
		q.mu.Unlock()
		return nil
	case len(q.waiting) >= q.size:
		q.mu.Unlock()
		return refuse(http.StatusServiceUnavailable, "not judged: %d registrations are waiting already, which is the limit (gateway.queue_size)", q.size)
	case failedBefore:
		q.waiting = slices.Insert(q.waiting, 0, ready)
	default:
		q.waiting = append(q.waiting, ready)
	}
	q.mu.Unlock()

	select {
	case <-ready:
		return nil
	case <-ctx.Done():
	case <-time.After(q.wait):
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.Index(q.waiting, ready)
	if i < 0 { // it has got a place meanwhile
		return nil
	}
	q.waiting = slices.Delete(q.waiting, i, i+1)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case !q.opened:
		return refuse(http.StatusServiceUnavailable, "not judged: the hooks have not loaded within the limit (gateway.queue_wait) of %s", q.wait)
	}
	return refuse(http.StatusServiceUnavailable, "not judged: its turn has not come within the limit (gateway.queue_wait) of %s", q.wait)
}

func (q *queue) leave() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if last := len(q.waiting) - 1; last >= 0 {
		close(q.waiting[last])
		q.waiting = q.waiting[:last]
	} else {
		q.free++
	}
}
