package engine

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
)

// list reads a registry in full, and returns why it could not.
func (e *Engine) list(ctx context.Context, r *registry, adapter Registry) error {
	var private []model.Ref
	var began int
	started := time.Now()
	e.locked(func() { private, began = e.privateRefs(r.Name), e.nextTick() })
	listing, err := adapter.List(ctx, private)

	e.update(func() {
		if ctx.Err() != nil || r.adapter != adapter || began < r.listedAt { // a write may have had a later listing made
			return
		}
		if !reflect.DeepEqual(listing.Environment, r.Environment) || err == nil && r.Listed.IsZero() { // the first shows precedents
			r.Environment = listing.Environment
			e.setting.Epoch++
			e.markAll()
		}
		if r.Usable() != (err == nil) {
			e.markAll()
		}
		r.Err = err
		if err == nil {
			e.takeListing(r, listing, began)
			r.Listed = started
			e.applyBrakes()
		}
		for _, record := range e.records {
			if !record.wake.IsZero() && record.wake.Before(started) { // timers do not follow a jump of the clock
				e.mark(record)
			}
			e.forgetIfEmpty(record, started)
		}
		e.events.synced(r.ProviderStatus, time.Since(started))
	})
	return err
}

// privateRefs are the services of a registry that have, or last had, tokens of their own.
func (e *Engine) privateRefs(registry string) (refs []model.Ref) {
	for _, r := range e.records {
		var ref model.Ref
		if r.Views[registry] != nil {
			ref = r.Attempt.Ref
		}
		for _, d := range r.AsSidecar {
			if sidecar := d.Entry.Service.Sidecar(); sidecar.Token != "" && d.Registry() == registry {
				ref = d.RefOf(*sidecar)
			}
		}
		for _, d := range r.Desired {
			if d.Entry.Service.Token != "" && d.Registry() == registry {
				ref = d.RefOf(d.Entry.Service)
			}
		}
		if ref.Token != "" {
			refs = append(refs, ref)
		}
	}
	return refs
}

// takeListing takes in a listing that began at a tick. It can be older than our own
// last read or write of a key, and what was learnt after it began is kept.
func (e *Engine) takeListing(r *registry, listing Listing, began int) {
	if !maps.Equal(r.otherChecks, listing.OtherChecks) {
		e.markAll()
	}
	r.otherChecks = listing.OtherChecks
	r.takeNodeChecks(listing.NodeChecks)
	r.condition, r.listedAt = listing.Condition, began
	e.takeNodes(r, listing)
	for key := range listing.Observed {
		e.record(key)
	}
	for key, record := range e.records {
		view, listed, unread := record.In(r.Name), listing.Observed[key], listing.Unread[key]
		if record.writing || view.AsOf > began || record.Views[r.Name] == nil && listed == nil && unread == nil {
			continue
		}
		// A declared service whose token is refused counts as absent, so that its write reports why.
		if unread != nil && (!record.isDeclared() || !errors.Is(unread, model.ErrRefused)) {
			record.view(r.Name).Unread = unread
			e.mark(record)
			continue
		}
		if !r.Listed.IsZero() { // or else what was observed is another agent's
			e.noteReaping(record, view.Observed, listed)
		}
		e.setObserved(r, record, listed, began)
		e.noteHealth(record, r.Name)
		if listed == nil && view.Lag == nil {
			delete(record.Views, r.Name)
			e.markOnly(record) // its keys may be free now
		}
	}
}

// takeReading takes in the read before a write, which began at a tick. It reports false
// if later knowledge contradicts the read, which must then be repeated.
func (e *Engine) takeReading(r *registry, w *plan.Write, found map[model.Key]*plan.Observed, began int) (agrees bool) {
	for _, c := range w.Covers {
		record := e.record(c.Key)
		view := record.In(r.Name)
		read, wasRead := found[c.Key]
		// Not finding one spelling of an ID says nothing of another.
		missedNothing := read == nil && (view.Observed == nil || view.Observed.Service.ID != c.Ref.ID)
		if !wasRead || missedNothing {
			continue
		}
		if isLatest := !record.writing && view.AsOf < began; isLatest {
			e.noteReaping(record, view.Observed, read)
			e.setObserved(r, record, read, began)
		} else if read == nil || view.Observed == nil || read.Marks != view.Observed.Marks {
			return false
		}
	}
	return true
}

func (r *record) view(registry string) *plan.View {
	if r.Views[registry] == nil {
		r.Views[registry] = &plan.View{}
	}
	return r.Views[registry]
}

// setObserved records what a registry had under a key at a tick. o may be nil.
func (e *Engine) setObserved(r *registry, record *record, o *plan.Observed, asOf int) {
	view := record.view(r.Name)
	view.AsOf = asOf
	if view.Unread != nil || !reflect.DeepEqual(view.Observed, o) {
		var before []model.CheckState
		if view.Observed != nil {
			before = view.Observed.Checks
			for _, c := range before {
				if key := record.Key.With(c.ID); r.checks[key] == record {
					delete(r.checks, key)
				}
			}
		}
		if o != nil && changesHealth(before, o.Checks) {
			view.HealthSince = time.Now()
		}
		view.Observed, view.Unread = o, nil
		e.mark(record)
	}
	if o == nil {
		return
	}
	// Even if o is as before: the result of a write may have claimed one of its checks in between.
	for _, c := range o.Checks {
		key := record.Key.With(c.ID)
		if other := r.checks[key]; other != nil && other != record {
			e.mark(other)
		}
		r.checks[key] = record
	}
}

// noteHealth tells observers if one of the owner's services has other health than at the last listing.
func (e *Engine) noteHealth(r *record, registry string) {
	view := r.view(registry)
	before := view.ListedHealth
	view.ListedHealth = ""
	if view.Observed == nil || view.Observed.Marks.Owner != e.setting.Owner {
		return
	}
	view.ListedHealth = model.Observation{Checks: view.Observed.Checks}.Health()
	if before != "" && before != view.ListedHealth {
		e.events.health(e.observation(r, registry), before)
	}
}

// noteReaping notices a service that has vanished while a check with
// deregister_critical_service_after was critical. Registering it again at once,
// or as passing, would undo what its owner asked for.
func (e *Engine) noteReaping(r *record, before, now *plan.Observed) {
	attempt := &r.Attempt
	if attempt.Synced == nil || !e.setting.Owns(before) {
		return
	}
	doomed := func(o *plan.Observed) bool {
		return slices.ContainsFunc(attempt.Synced.Decision.Service.Checks, func(c model.Check) bool {
			state, _ := o.Check(c.ID)
			return c.DeregisterCriticalServiceAfter != "" && state.Status == model.Critical
		})
	}
	if now != nil && !doomed(now) {
		attempt.Reaps = 0
	} else if now == nil && doomed(before) {
		attempt.Reaps++
		wait := reapBackoff.After(attempt.Reaps)
		attempt.Reaped, attempt.NotBefore = true, time.Now().Add(wait)
		e.events.warn("service was removed after staying critical", "id", before.Service.ScopedID().String(), "returns_in", wait.Round(time.Second))
	}
}

// takeVerification takes in how the catalog behind a registry differs from it.
func (e *Engine) takeVerification(r *registry, v Verification) {
	e.events.catalog(r.Name, r.CatalogErr, v.Err)
	r.CatalogErr, r.CatalogTried = v.Err, time.Now()
	for key := range v.Lags {
		e.record(key)
	}
	for key, record := range e.records {
		if lag := v.Lags[key]; lag != nil || record.In(r.Name).Lag != nil {
			record.view(r.Name).Lag = lag
			e.mark(record)
		}
	}
	for _, key := range v.Rewrite {
		if record := e.records[key]; record != nil { // one that is not declared now gets it when it is
			record.Attempt.MustRewrite = true
			e.mark(record)
		}
	}
}
