package engine

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/backoff"
	"github.com/policy-registrar/registrar/internal/support/logs"
)

// firstContact is how long judging waits for the registries at the start, so that
// services are not judged twice, and one that moves brings its health along.
const firstContact = 500 * time.Millisecond

var errStarted = errors.New("an engine runs only once")

// run is the state of Run while it follows sources and registries.
type run struct {
	ctx         context.Context
	stopSources context.CancelFunc
	// sourceLoops has the latest loop for each name.
	sourceLoops map[string]sourceLoop
}

type sourceLoop struct {
	source model.Source
	ended  chan struct{}
}

// Run converges until ctx ends, then finishes pending work within the shutdown timeout.
func (e *Engine) Run(ctx context.Context) (err error) {
	work, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWork()
	e.update(func() {
		if e.work != nil {
			err = errStarted
			return
		}
		e.work, e.run, e.events.logger = work, &run{ctx: ctx, sourceLoops: map[string]sourceLoop{}}, e.opts.Logger
		e.writes.open(writeConcurrency)
		e.batched.open(batchConcurrency)
		e.startLoops()
		e.loops.Go(func() { e.followClaims(ctx) })
	})
	if err != nil {
		return err
	}
	e.awaitFirstContact(ctx)
	e.update(func() {
		e.judging.open(max(4, 2*runtime.GOMAXPROCS(0)))
		e.markAll()
	})

	<-ctx.Done()
	var timeout time.Duration
	e.locked(func() {
		e.run, timeout = nil, e.opts.ShutdownTimeout
		for _, r := range e.records {
			e.wakeAt(r, time.Time{})
		}
	})
	e.probes.Close()
	e.loops.Wait()
	draining, cancel := context.WithTimeout(work, timeout)
	defer cancel()
	if err := e.Await(draining, func() bool { return e.unfinished() == 0 }); err != nil {
		left := e.unfinished()
		e.locked(func() { e.events.warn("stopping with work left undone", "services", left) })
	}
	e.locked(stopWork)
	e.workers.Wait()
	e.events.close()
	return nil
}

func (e *Engine) awaitFirstContact(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, firstContact)
	defer cancel()
	_ = e.Await(ctx, func() bool { // a registry that keeps us waiting holds up no other
		return !slices.ContainsFunc(e.Providers(), func(p model.ProviderStatus) bool { return p.Listed.IsZero() && p.Err == nil })
	})
}

// startLoops follows the sources of the options in place of any earlier ones, and each registry that has no loop.
func (e *Engine) startLoops() {
	if e.run.stopSources != nil {
		e.run.stopSources()
	}
	ctx, cancel := context.WithCancel(e.run.ctx)
	e.run.stopSources = cancel
	for i, source := range e.opts.Sources {
		name := e.opts.sources[i].Name
		previous, loop := e.run.sourceLoops[name], sourceLoop{source, make(chan struct{})}
		e.run.sourceLoops[name] = loop
		e.setting.Source(name).Started = time.Now()
		e.loops.Go(func() {
			defer close(loop.ended)
			if Identical(previous.source, source) { // its Run must not overlap itself
				<-previous.ended
			}
			e.followSource(ctx, source)
		})
	}
	for _, r := range e.registries {
		if r.stop == nil {
			ctx, cancel := context.WithCancel(e.run.ctx)
			r.stop = cancel
			adapter := r.adapter
			e.loops.Go(func() { e.followRegistry(ctx, r, adapter) })
		}
	}
}

func (e *Engine) followSource(ctx context.Context, source model.Source) {
	for failures := 1; ; failures++ {
		failed := e.runSource(ctx, source, func() {})
		if !failed || !backoff.Sleep(ctx, retryBackoff.After(failures)) {
			return
		}
	}
}

func (e *Engine) followRegistry(ctx context.Context, r *registry, adapter Registry) {
	for failures := 0; ctx.Err() == nil; {
		err := e.list(ctx, r, adapter)
		var wait time.Duration
		e.locked(func() { wait = backoff.Jitter(e.opts.Resync) })
		if err != nil {
			failures++
			if logs.Worthwhile(failures) && ctx.Err() == nil {
				e.locked(func() {
					e.events.error("cannot read the provider; will keep trying", "provider", r.Name, "attempts", failures, "error", err)
				})
			}
			backoff.Sleep(ctx, min(wait, reachBackoff.After(failures)))
			continue
		}
		if failures > 0 {
			failures = 0
			e.update(func() { e.recover(&r.Registry) })
		}
		if verifier, ok := adapter.(Verifier); ok {
			v := verifier.Verify(ctx)
			e.update(func() {
				if ctx.Err() == nil {
					e.takeVerification(r, v)
				}
			})
			if !v.Again.IsZero() {
				wait = min(wait, time.Until(v.Again))
			}
		}
		select {
		case <-time.After(wait):
		case <-r.wake:
		case <-ctx.Done():
		}
	}
}

// recover ends the backoffs that an outage has caused.
func (e *Engine) recover(registry *plan.Registry) {
	e.events.info("the provider is back", "provider", registry.Name)
	for _, r := range e.records {
		if r.Attempt.Failures > 0 {
			r.Attempt.NotBefore = time.Time{}
			e.mark(r)
		}
	}
}
