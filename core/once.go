package core

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// applyAttempts is how often Apply tries a write whose result is unknown.
const applyAttempts = 3

// Plan judges the first snapshot of every source and reports what [Engine.Apply]
// would write. It writes nothing. Services have the states that they would have afterwards.
func (e *Engine) Plan(ctx context.Context) (Report, error) { return e.once(ctx, true) }

// Apply converges once on the first snapshot of every source. What can be done
// is done; the report says what could not. The error is for a context that ended.
func (e *Engine) Apply(ctx context.Context) (Report, error) { return e.once(ctx, false) }

func (e *Engine) once(ctx context.Context, dryRun bool) (Report, error) {
	if err := e.start(); err != nil {
		return Report{}, err
	}
	var wg sync.WaitGroup
	for _, source := range e.opts.Sources {
		wg.Go(func() {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			e.runSource(ctx, source, cancel)
		})
	}
	wg.Wait()

	e.mu.Lock()
	defer e.mu.Unlock()
	for _, source := range e.world.sources {
		source.RemovalDelay = 0
	}
	for _, h := range e.world.providers {
		e.list(ctx, h)
	}
	var claims []*claim
	for _, k := range e.world.keys() {
		claims = append(claims, e.world.claims(k)...)
	}
	e.inParallel(ctx, len(claims), runtime.GOMAXPROCS(0), func(i int) { e.judge(ctx, claims[i]) })
	for _, h := range e.world.providers {
		if h.blank && !dryRun { // judging takes time, in which the agent may have found its servers
			e.list(ctx, h)
		}
	}

	b := batch{Engine: e, dryRun: dryRun, actions: map[actionKey]Action{}, read: map[key]bool{}}
	for ctx.Err() == nil && b.round(ctx) {
	}
	e.reconcileAll()
	report := e.report()
	for _, action := range b.actions {
		report.Actions = append(report.Actions, action)
	}
	slices.SortFunc(report.Actions, func(a, b Action) int {
		return cmp.Or(cmp.Compare(keyOf(a.ID), keyOf(b.ID)), cmp.Compare(a.Provider, b.Provider))
	})
	return report, context.Cause(ctx)
}

// inParallel calls work for 0 to n-1, each with the lock held. The caller holds it too.
func (e *Engine) inParallel(ctx context.Context, n, workers int, work func(i int)) {
	var next atomic.Int64
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			e.mu.Lock()
			defer e.mu.Unlock()
			for i := int(next.Add(1)) - 1; i < n && ctx.Err() == nil; i = int(next.Add(1)) - 1 {
				work(i)
			}
		})
	}
	e.unlocked(wg.Wait)
}

// batch is the writes of one Plan or Apply.
type batch struct {
	*Engine
	dryRun      bool
	actions     map[actionKey]Action
	done, total int
	// read has the services that a blank listing has made it read.
	read map[key]bool
}

type actionKey struct {
	key      key
	provider string
}

// round plans every service in order and makes the writes, registrations first.
// Another round follows, because a write may free an ID or complete a move.
func (b *batch) round(ctx context.Context) (wrote bool) {
	var keys [2][]key
	writes := map[key]*write{}
	for _, k := range b.world.keys() {
		if w := b.world.plan(k, time.Now()).write; w != nil {
			b.reserve(k, w)
			writes[k] = w
			phase := 0
			if w.Op == OpDeregister {
				phase = 1
			}
			keys[phase] = append(keys[phase], k)
		}
	}
	b.total += len(writes)
	for _, phase := range keys {
		b.inParallel(ctx, len(phase), writeConcurrency, func(i int) { b.write(ctx, phase[i], writes[phase[i]]) })
	}
	return len(writes) > 0
}

func (b *batch) write(ctx context.Context, k key, w *write) {
	provider, started := b.opts.Providers[w.Provider], time.Now()
	if b.dryRun {
		provider = discard{Provider: provider}
	}
	h := b.world.provider(w.Provider)
	err := h.Err
	if err == nil && h.blank && !b.dryRun && w.Op == OpRegister && !b.read[k] {
		err = b.refresh(ctx, k, w)
		b.read[k] = err == nil
		if err == nil && slices.ContainsFunc(w.reads, func(ref Ref) bool { return h.services[keyOf(ref.ID)] != nil }) {
			b.total--
			return // it is there after all, so the next round plans again
		}
		b.track(k).busy = true
	}
	if err == nil {
		err = b.execute(ctx, provider, k, w)
	}
	b.track(k).busy = false

	id := actionKey{k, w.Provider}
	action, repeated := b.actions[id]
	if !repeated {
		action = w.Action
	}
	action.Error = ""
	if err != nil {
		action.Error = err.Error()
		b.retryOrGiveUp(ctx, k, w, err)
	}
	if err == nil || !w.bestEffort {
		b.actions[id] = action
	}
	if b.done++; b.dryRun {
		return
	}
	b.notifyWrite(action, time.Since(started))
	for _, o := range b.opts.Observers {
		if o.Progress != nil {
			o.Progress(b.done, b.total)
		}
	}
}

// retryOrGiveUp leaves k to the next round if the result is unknown and tries remain.
func (b *batch) retryOrGiveUp(ctx context.Context, k key, w *write, err error) {
	progress := b.fail(k, err)
	progress.notBefore = time.Now().AddDate(100, 0, 0)
	switch {
	case errors.Is(err, ErrUnavailable):
		b.world.provider(w.Provider).Err = err
	case !errors.Is(err, ErrRefused) && progress.failures < applyAttempts:
		b.unlocked(func() { sleep(ctx, reachBackoff.after(progress.failures), nil) })
		progress.notBefore = time.Time{}
	}
}

// discard is a provider whose writes succeed and do nothing.
type discard struct {
	Provider
	HealthProvider
}

func (discard) Register(context.Context, Service) error            { return nil }
func (discard) RegisterCheck(context.Context, Ref, Check) error    { return nil }
func (discard) Deregister(context.Context, Ref) error              { return nil }
func (discard) DeregisterCheck(context.Context, Ref, string) error { return nil }

func (discard) Heartbeat(context.Context, Ref, string, Health, string) error { return nil }
