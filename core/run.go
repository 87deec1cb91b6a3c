package core

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"time"
)

const (
	// writeConcurrency is low because the agent serialises writes anyway.
	writeConcurrency = 4
	// firstContact is how long judging waits for the providers at the start, so that
	// services are not judged twice, and one that moves brings its health along.
	firstContact = 500 * time.Millisecond
)

// loop is the machinery of Run.
type loop struct {
	*Engine
	// work outlives Run's context by the shutdown timeout.
	work            context.Context
	judges, writers pool
	timers          map[key]*alarm
	// blocked are the keys that wait on another service.
	blocked map[key]bool
	// contacted are the providers that have answered, failed or kept us waiting.
	contacted map[string]bool
}

type alarm struct {
	at    time.Time
	timer *time.Timer
}

// Run converges until ctx ends, then finishes pending writes within the
// shutdown timeout. It waits for providers that are down, and leaves services
// registered when it returns.
func (e *Engine) Run(ctx context.Context) error {
	if err := e.start(); err != nil {
		return err
	}
	work, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWork()
	l := &loop{Engine: e, work: work, timers: map[key]*alarm{}, blocked: map[key]bool{}, contacted: map[string]bool{}}
	unblock := func(k key) { e.reconcileAndUnblock(k) }
	l.judges = pool{mu: &e.mu, limit: max(4, 2*runtime.GOMAXPROCS(0)), pending: map[key]bool{}, work: l.judgeKey, done: unblock}
	l.writers = pool{mu: &e.mu, limit: writeConcurrency, pending: map[key]bool{}, work: l.writeKey, done: unblock}

	var wg sync.WaitGroup
	e.mu.Lock()
	e.loop = l
	for _, h := range e.world.providers {
		wg.Go(func() { l.followProvider(ctx, h) })
	}
	e.mu.Unlock()
	for _, source := range e.opts.Sources {
		wg.Go(func() { l.followSource(ctx, source) })
	}
	if sleep(ctx, firstContact, nil) {
		e.mu.Lock()
		for _, h := range e.world.providers {
			l.contacted[h.Name] = true
		}
		e.reconcileAll()
		e.mu.Unlock()
	}
	<-ctx.Done()
	wg.Wait()

	l.drain()
	stopWork()
	l.judges.workers.Wait()
	l.writers.workers.Wait()
	return nil
}

func (l *loop) drain() {
	ctx, cancel := context.WithTimeout(l.work, l.opts.ShutdownTimeout)
	defer cancel()
	err := l.Await(ctx, func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.judges.idle() && l.writers.idle()
	})

	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		l.log.Warn("stopping with work left undone", "services", len(l.judges.pending)+len(l.writers.pending))
	}
	l.loop, l.judges.closed, l.writers.closed = nil, true, true
	for _, a := range l.timers {
		a.timer.Stop()
	}
}

// schedule queues the work that a plan calls for.
func (l *loop) schedule(k key, p plan, now time.Time) {
	for _, c := range l.world.claims(k) {
		if !l.world.current(c, now) && len(l.contacted) == len(l.world.providers) {
			l.judges.add(k, c.judged != nil && c.judged.failures > 0)
		}
	}
	if p.write != nil {
		l.writers.add(k, l.world.progressOf(k).failures > 0)
	}
	delete(l.blocked, k)
	if p.blocked {
		l.blocked[k] = true
	}

	if old := l.timers[k]; old != nil {
		if old.at.Equal(p.wake) && old.at.After(now) {
			return
		}
		old.timer.Stop()
		delete(l.timers, k)
	}
	if p.wake.After(now) {
		l.timers[k] = &alarm{at: p.wake, timer: time.AfterFunc(p.wake.Sub(now), func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.reconcileAndUnblock(k)
		})}
	}
}

func (l *loop) judgeKey(k key) {
	for _, c := range l.world.claims(k) {
		if !l.world.current(c, time.Now()) {
			l.judge(l.work, c)
		}
	}
}

// writeKey plans afresh, since the world may have changed while k was queued.
func (l *loop) writeKey(k key) {
	started := time.Now()
	w := l.world.plan(k, started).write
	if w != nil && l.needsRead(k, w) {
		if err := l.refresh(l.work, k, w); err != nil {
			l.writeFailed(k, w, err, started)
			return
		}
		if h := l.world.provider(w.Provider); h.blank { // it may have hidden who holds the IDs of checks
			if l.list(l.work, h); !h.blank {
				l.reconcileAll()
			} else if h.Err != nil {
				l.Resync()
			}
		}
		w = l.world.plan(k, time.Now()).write
	}
	if w == nil {
		return
	}
	l.reserve(k, w)
	if err := l.execute(l.work, l.opts.Providers[w.Provider], k, w); err != nil {
		l.writeFailed(k, w, err, started)
		return
	}
	l.world.provider(w.Provider).blank = false // so the listing just before was made with a token that works
	message := map[Op]string{OpRegister: "registered", OpUpdate: "updated", OpDeregister: "deregistered"}[w.Op]
	if w.Drift {
		message = "repaired"
	} else if w.isRetraction() {
		message = "removed from the catalog what the agent had removed in vain"
	}
	l.log.Info(message, "id", w.ID, "provider", w.Provider)
	l.notifyWrite(w.Action, time.Since(started))
}

func (l *loop) writeFailed(k key, w *write, err error, started time.Time) {
	progress := l.fail(k, err)
	if errors.Is(err, ErrUnavailable) {
		l.Resync() // the listing finds the outage, and reports it once for all services
	} else if w.bestEffort {
		l.log.Debug("could not remove a legacy service", "id", w.ID, "error", err)
	} else if worthLogging(progress.failures) {
		l.log.Error("write failed", "op", w.Op, "id", w.ID, "attempts", progress.failures, "error", err)
	}
	w.Error = err.Error()
	l.notifyWrite(w.Action, time.Since(started))
}

func (l *loop) followProvider(ctx context.Context, h *holdings) {
	for failures := 0; ; {
		l.mu.Lock()
		l.list(ctx, h)
		if ctx.Err() != nil {
			l.mu.Unlock()
			return
		}
		wait, wake := jitter(l.opts.Resync), l.wakeLister[h.Name]
		if h.Err != nil {
			failures++
			wait, wake = min(wait, reachBackoff.after(failures)), nil
			if worthLogging(failures) {
				l.log.Error("cannot read the provider; will keep trying", "provider", h.Name, "attempts", failures, "error", h.Err)
			}
		} else if failures > 0 {
			failures = 0
			l.log.Info("the provider is back", "provider", h.Name)
			for _, progress := range l.world.progress {
				if progress.failures > 0 {
					progress.notBefore = time.Time{}
				}
			}
		}
		l.contacted[h.Name] = true
		l.reconcileAll()
		if h.Err == nil {
			wait = l.compareWithCatalog(ctx, h, wait)
		}
		l.mu.Unlock()
		if !sleep(ctx, wait, wake) {
			return
		}
	}
}

func (l *loop) followSource(ctx context.Context, source Source) {
	for failures := 1; l.runSource(ctx, source, func() {}); failures++ {
		if !sleep(ctx, retryBackoff.after(failures), nil) {
			return
		}
	}
}

// runSource runs a source once, and reports whether it failed.
func (e *Engine) runSource(ctx context.Context, source Source, published func()) (failed bool) {
	info := source.Info()
	// Publish fails only for a new name, and NewEngine has checked this one.
	err := source.Run(ctx, func(snapshot Snapshot) {
		if ctx.Err() == nil {
			_ = e.Publish(info, snapshot)
			published()
		}
	})
	if err == nil || ctx.Err() != nil {
		return false
	}
	_ = e.Publish(info, Snapshot{Partial: true, Problems: []Problem{{Origin: info.Name, Message: err.Error()}}})
	return true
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
