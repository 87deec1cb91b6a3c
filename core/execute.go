package core

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// listingTrust is how long a listing may justify an update or a removal without another read.
const listingTrust = 2 * time.Second

// needsRead reports whether our view of the service is too old to write by.
func (e *Engine) needsRead(k key, w *write) bool {
	h := e.world.provider(w.Provider)
	seen := h.Listed
	if in := h.services[k]; in != nil {
		seen = in.seen
	}
	progress := e.world.progressOf(k)
	return h.blank || w.isRetraction() || progress.failures > 0 || progress.unsure || w.declared.After(seen) ||
		w.Op != OpRegister && time.Since(seen) > listingTrust
}

// refresh reads the service of w again. It releases the lock meanwhile.
func (e *Engine) refresh(ctx context.Context, k key, w *write) error {
	h, progress := e.world.provider(w.Provider), e.track(k)
	progress.busy = true
	defer func() { progress.busy = false }()
	for _, ref := range w.reads {
		var listing Listing
		var err error
		e.unlocked(func() { listing, err = e.opts.Providers[h.Name].Get(ctx, ref) })
		if err != nil {
			return err
		}
		before := h.services[keyOf(ref.ID)]
		if before != nil && before.service.ID != ref.ID && len(listing.Services) == 0 {
			continue // a listing has meanwhile found it in another spelling, of which this says nothing
		}
		h.replaceOne(keyOf(ref.ID), listing, time.Now())
		e.noteReaping(h, keyOf(ref.ID), before)
	}
	return nil
}

// reserve makes the IDs of w unavailable to other plans until execute has run.
func (e *Engine) reserve(k key, w *write) {
	h := e.world.provider(w.Provider)
	e.track(k).busy = true
	for _, c := range w.calls {
		switch c.verb {
		case registerCheck:
			h.checks[keyOf(c.check.ID)] = keyOf(c.ref.ID)
		case registerService:
			e.track(k).ref = c.ref
			for _, s := range instances(c.service) {
				for _, check := range s.Checks {
					h.checks[keyOf(check.ID)] = keyOf(s.ID)
				}
			}
		}
	}
}

// execute makes the calls of a reserved write in order, stopping at the first
// failure. It releases the lock for each call.
func (e *Engine) execute(ctx context.Context, provider Provider, k key, w *write) error {
	h, progress := e.world.provider(w.Provider), e.track(k)
	defer func() { progress.busy = false }()
	for _, c := range w.calls {
		var err error
		e.unlocked(func() { err = c.send(ctx, provider) })
		if err != nil {
			progress.unsure = progress.unsure || c.verb != retract && !errors.Is(err, ErrRefused) && !errors.Is(err, ErrUnavailable)
			h.touched[k] = time.Now()
			return err
		}
		h.record(c, time.Now())
	}
	progress.unsure, progress.failures, progress.notBefore, progress.reaped = false, 0, time.Time{}, false
	if w.registers {
		progress.generation = w.generation
	}
	return nil
}

func (c call) send(ctx context.Context, provider Provider) error {
	switch c.verb {
	case registerService:
		return provider.Register(ctx, c.service)
	case registerCheck:
		return provider.RegisterCheck(ctx, c.ref, c.check)
	case deregisterService:
		return provider.Deregister(ctx, c.ref)
	case deregisterCheck:
		return provider.DeregisterCheck(ctx, c.ref, c.check.ID)
	case retract:
		return provider.(CatalogProvider).Retract(ctx, c.ref, c.check.ID) // only such a provider has lags
	}
	if health, ok := provider.(HealthProvider); ok {
		return health.Heartbeat(ctx, c.ref, c.check.ID, c.check.Status, "")
	}
	return fmt.Errorf("%w: the provider takes no heartbeats", ErrRefused)
}

// fail puts k on its own backoff.
func (e *Engine) fail(k key, err error) *progress {
	progress := e.track(k)
	progress.failures++
	progress.lastError = err.Error()
	progress.notBefore = time.Now().Add(retryBackoff.after(progress.failures))
	return progress
}

func (e *Engine) notifyWrite(action Action, took time.Duration) {
	for _, o := range e.opts.Observers {
		if o.Write != nil {
			o.Write(action, took)
		}
	}
}
