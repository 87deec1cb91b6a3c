package engine

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/support/backoff"
)

const (
	// writeConcurrency is low because the agent serialises writes anyway.
	writeConcurrency = 4
	// promptRepairs is how often in a row the same repair is made without a wait. A removal is made once.
	promptRepairs = 3
	// repeatMemory is the number of resyncs for which a write that is needed again counts as undone.
	repeatMemory = 10
)

// write is the one executor. It reads what the write of r covers, plans r again on that,
// and makes the write if one is still called for.
func (e *Engine) write(r *record) (commit func()) {
	var (
		planned, w *plan.Write
		target     *registry
		adapter    Registry
		condition  string
		began      int
		taken      *claims.Write
	)
	started := time.Now()
	e.locked(func() {
		if r.write != nil {
			planned, target, taken = r.write, e.registries[r.write.Provider], r.claims.write
			adapter, condition = target.adapter, target.condition
		}
	})
	if planned == nil {
		return nil
	}
	if commit, isSettled := e.confirmClaims(r, planned, taken, started); !isSettled {
		return commit
	}
	e.locked(func() { began = e.nextTick() })
	found, err := adapter.Confirm(e.work, planned, condition)
	if errors.Is(err, ErrOutdated) {
		if e.list(e.work, target, adapter) != nil {
			e.Resync() // the registry's loop reports the failure, and tries again
		}
		return nil
	}
	if err != nil {
		return e.failed(r, planned, err, started)
	}
	e.update(func() {
		if target.adapter == adapter && e.takeReading(target, planned, found, began) {
			w = e.begin(r, planned, taken)
		}
	})
	if w == nil {
		return nil
	}

	err = adapter.Write(e.work, w)
	outcome := func() { e.succeeded(r, w, started) }
	if err != nil {
		outcome = e.failed(r, w, err, started)
	}
	return func() {
		e.end(r, w, target, adapter, err)
		outcome()
	}
}

// begin plans r afresh, and marks its write as running. It returns nil if r no longer
// has one, or has one that covers what was not read, or needs other claims than were confirmed.
func (e *Engine) begin(r *record, read *plan.Write, confirmed *claims.Write) *plan.Write {
	e.markOnly(r)
	e.planDirty()
	w := r.write
	if w == nil || w.Provider != read.Provider || r.claims.write != confirmed {
		return nil
	}
	for _, c := range w.Covers {
		if !slices.ContainsFunc(read.Covers, func(other plan.Cover) bool { return other.Ref == c.Ref }) {
			return nil
		}
	}
	for _, c := range w.Covers {
		e.record(c.Key).writing = true
	}
	return w
}

func hadNoEffect(err error) bool {
	return errors.Is(err, model.ErrRefused) || errors.Is(err, model.ErrUnavailable)
}

// end records what a write has left in the registry, as far as that is known.
func (e *Engine) end(r *record, w *plan.Write, target *registry, adapter Registry, err error) {
	mayHaveLanded := !hadNoEffect(err)
	leavesOldRegistry := w.Op == model.OpDeregister && w.Has(plan.Replaced)
	if err != nil && mayHaveLanded && !w.FromCatalog() && !leavesOldRegistry {
		r.Attempt.Unsure = true
	}
	for _, part := range w.Parts {
		if mayHaveLanded {
			e.record(part.Key).Attempt.Ref = part.Service.Ref()
		}
	}
	for _, c := range w.Covers {
		covered := e.record(c.Key)
		covered.writing = false
		e.mark(covered)
		if target.adapter != adapter {
			continue
		}
		view := covered.view(target.Name)
		view.AsOf = e.nextTick()
		if err == nil {
			e.setObserved(target, covered, w.Result(c.Key, view.Observed), view.AsOf)
		}
		if err == nil && w.FromCatalog() {
			view.Lag = nil
		}
		if err == nil && view.Observed == nil && !covered.isDeclared() { // its token may be revoked now
			covered.Attempt.Ref = model.Ref{}
		}
	}
	e.setWrite(r, nil)
}

func (e *Engine) succeeded(r *record, w *plan.Write, started time.Time) {
	attempt, now := &r.Attempt, time.Now()
	attempt.Unsure, attempt.Failures, attempt.NotBefore, attempt.Reaped = false, 0, time.Time{}, false
	if w.Register {
		attempt.Generation, attempt.MustRewrite = w.Generation, false
	}
	attempt.Version = cmp.Or(w.Version, attempt.Version)
	if e.batch != nil {
		e.finishInBatch(r, w, nil, started)
		return
	}
	e.countRemovals(w)
	attempt.Repeat = repeatAfter(attempt.Repeat, w, now, e.opts.Resync)
	r.keepUntil(attempt.Repeat.Until)
	e.events.wrote(w, time.Since(started))
}

// repeatAfter counts a repair or a removal, and makes the next wait if it keeps being needed.
// Two processes with one owner and source would otherwise undo each other's work for ever.
func repeatAfter(before plan.Repeat, w *plan.Write, now time.Time, resync time.Duration) plan.Repeat {
	repeat := plan.Repeat{Signature: w.Signature(), Times: 1, NotBefore: now}
	if repeat.Signature == "" {
		return plan.Repeat{}
	}
	if before.Signature == repeat.Signature && now.Before(before.Until) {
		repeat.Times += before.Times
	}
	excess := repeat.Times
	if !w.Has(plan.Withdrawn) {
		excess -= promptRepairs - 1
	}
	if excess > 0 {
		repeat.NotBefore = now.Add(repeatBackoff.After(excess))
	}
	repeat.Until = repeat.NotBefore.Add(repeatMemory * resync)
	return repeat
}

// failed returns the change that puts r on its own backoff. Apply has no timers, so there
// the worker waits here, and the backoff is over when the change is made.
func (e *Engine) failed(r *record, w *plan.Write, err error, started time.Time) (commit func()) {
	var failures int
	e.locked(func() { failures = r.Attempt.Failures + 1 })
	if e.batch != nil && applyTriesAgain(err, failures) {
		backoff.Sleep(e.work, reachBackoff.After(failures))
	}
	return func() {
		r.Attempt.Failures++
		r.Attempt.LastError = err.Error()
		if e.batch != nil {
			e.finishInBatch(r, w, err, started)
			return
		}
		r.Attempt.NotBefore = time.Now().Add(retryBackoff.After(r.Attempt.Failures))
		if errors.Is(err, model.ErrUnavailable) || errors.Is(err, model.ErrStale) {
			e.wakeRegistries() // the listing finds the outage and reports it once for all services, or finds the change
		}
		e.events.writeFailed(w, err, r.Attempt.Failures, time.Since(started))
	}
}
