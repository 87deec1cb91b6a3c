package engine

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
)

// applyAttempts is how often Apply tries a write whose result is unknown.
const applyAttempts = 3

// batch is the state of one Plan or Apply.
type batch struct {
	dryRun bool
	// hasProbed is set once the one round of probes is over.
	hasProbed bool
	actions   map[actionKey]model.Action
	done      int
}

type actionKey struct {
	key      model.Key
	registry string
}

// Once converges on the first snapshot of every source, with the queues and the executor
// of Run. With dryRun, writes are taken as made.
func (e *Engine) Once(ctx context.Context, dryRun bool) (model.Report, error) {
	var opts Options
	var registries []*registry
	e.locked(func() {
		if e.work == nil {
			e.work, e.batch = ctx, &batch{dryRun: dryRun, actions: map[actionKey]model.Action{}}
			opts, registries = e.opts, slices.Collect(maps.Values(e.registries))
		}
	})
	if registries == nil {
		return model.Report{}, errStarted
	}
	var reading sync.WaitGroup
	for _, source := range opts.Sources {
		reading.Go(func() {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			e.runSource(ctx, source, cancel)
		})
	}
	reading.Wait()
	for _, r := range registries {
		adapter := opts.Registries[r.Name]
		if dryRun {
			adapter = rehearsal{adapter}
			e.locked(func() { r.adapter = adapter })
		}
		_ = e.list(ctx, r, adapter) // the report has the error
	}

	// Everything is judged before anything is written, so that who wins an ID does not depend on timing.
	e.drain(ctx, &e.judging, runtime.GOMAXPROCS(0))
	if e.probeOnce(ctx) {
		e.drain(ctx, &e.judging, runtime.GOMAXPROCS(0))
	}
	var refusal error
	if opts.BeforeWrites != nil {
		refusal = opts.BeforeWrites(e.Submissions())
	}
	if refusal == nil {
		e.locked(func() { e.batched.open(batchConcurrency) })
		e.drain(ctx, &e.writes, writeConcurrency)
	}
	e.locked(func() { e.judging.workers, e.writes.workers, e.batched.workers = 0, 0, 0 })
	e.workers.Wait()
	e.events.close()

	report := e.Report()
	e.locked(func() { report.Actions = e.actions() })
	return report, cmp.Or(context.Cause(ctx), refusal)
}

// drain opens a queue, and waits until no work is left.
func (e *Engine) drain(ctx context.Context, q *queue, workers int) {
	e.update(func() {
		for _, s := range e.setting.Sources {
			s.RemovalDelay = 0
		}
		q.open(workers)
		e.markAll()
	})
	_ = e.Await(ctx, func() bool { return e.unfinished() == 0 }) // the caller looks at ctx
}

func applyTriesAgain(err error, failures int) bool {
	return (!hadNoEffect(err) || errors.Is(err, model.ErrStale)) && failures < applyAttempts
}

// finishInBatch notes one attempt. The report has a service's first write, with the error of its last.
func (e *Engine) finishInBatch(r *record, w *plan.Write, err error, started time.Time) {
	b, id := e.batch, actionKey{r.Key, w.Provider}
	action, repeated := b.actions[id]
	if !repeated {
		action = w.Action
	}
	action.Error, action.Unsure = "", err != nil && !hadNoEffect(err)
	if err != nil {
		action.Error, r.Attempt.GaveUp = err.Error(), !applyTriesAgain(err, r.Attempt.Failures)
	}
	if registry := e.registries[w.Provider]; errors.Is(err, model.ErrUnavailable) && registry != nil {
		registry.Err = err
		e.markAll()
	}
	if err == nil || !w.Has(plan.Legacy) {
		b.actions[id] = action
	}
	b.done++
	if !b.dryRun {
		e.events.applied(action, time.Since(started), b.done, b.done+len(e.writes.jobs)+len(e.batched.jobs))
	}
}

func (e *Engine) actions() (actions []model.Action) {
	for _, id := range slices.SortedFunc(maps.Keys(e.batch.actions), func(a, b actionKey) int {
		return cmp.Or(a.key.Compare(b.key), cmp.Compare(a.registry, b.registry))
	}) {
		action := e.batch.actions[id]
		if action.Op == model.OpDeregister && e.record(id.key).In(id.registry).Observed == nil {
			action.Error = "" // the read before another try found it gone
		}
		actions = append(actions, action)
	}
	return actions
}

// rehearsal is a registry that is listed once, and whose writes succeed and do nothing.
type rehearsal struct{ Registry }

func (rehearsal) Confirm(context.Context, *plan.Write, string) (map[model.Key]*plan.Observed, error) {
	return nil, nil
}

func (rehearsal) Write(context.Context, *plan.Write) error { return nil }
