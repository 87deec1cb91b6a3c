package core

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"
)

// list reads a provider in full. It releases the lock meanwhile.
func (e *Engine) list(ctx context.Context, h *holdings) {
	provider, started := e.opts.Providers[h.Name], time.Now()
	private, witness := e.privateRefs(h), h.witness
	var (
		env     Environment
		listing Listing
		unread  map[key]error
		listed  []Service
		err     error
	)
	e.unlocked(func() {
		if env, err = provider.Environment(ctx); err == nil {
			listing, err = provider.List(ctx)
		}
		if listed = listing.Services; err == nil && len(listed) == 0 && witness.ID != "" {
			err = wantGone(ctx, provider, witness)
		}
		if err == nil {
			listing, unread = withPrivate(ctx, provider, listing, private)
		}
	})
	if ctx.Err() != nil || started.Before(h.Listed) { // a write may have had a later listing made
		return
	}

	if !reflect.DeepEqual(env, h.Environment) {
		h.Environment = env
		h.environment++
		h.catalog.age = catalogAge
	}
	if h.Err = err; err == nil {
		before := h.services
		h.unread = unread
		h.replaceAll(listing, started, func(k key) bool { return e.world.busy(k) || unread[k] != nil })
		h.blank, h.witness = len(listed) == 0, Ref{}
		if i := slices.IndexFunc(listed, func(s Service) bool { return readMarks(s).Owner == h.owner }); i >= 0 {
			h.witness = listed[i].Ref()
		}
		for k, in := range before {
			e.noteReaping(h, k, in)
		}
		e.noteHealth(h)
	}
	for _, o := range e.opts.Observers {
		if o.Sync != nil {
			o.Sync(h.ProviderStatus, time.Since(started))
		}
	}
}

func wantGone(ctx context.Context, provider Provider, ref Ref) error {
	one, err := provider.Get(ctx, ref)
	if err == nil && len(one.Services) == 0 {
		return nil
	}
	return fmt.Errorf("it lists no service, and yet %q is not gone; it may lack its servers, or the token its rights", ref.ID)
}

// privateRefs are the services that have tokens of their own. Consul silently
// leaves them out of a listing if only that token may see them.
func (e *Engine) privateRefs(h *holdings) map[string]Ref {
	refs := map[string]Ref{}
	for k, progress := range e.world.progress {
		if progress.ref.Token != "" && h.services[k] != nil {
			refs[progress.ref.ID] = progress.ref
		}
	}
	for _, source := range e.world.sources {
		for _, claims := range source.claims {
			if c := claims[0]; c.provider() == h.Name {
				for _, s := range instances(c.entry.Service) {
					if s.Token != "" {
						refs[s.ID] = s.Ref()
					}
				}
			}
		}
	}
	return refs
}

// withPrivate adds the private services that listing lacks. One whose token is
// refused stays absent, and the write that follows reports why. After any other
// error nothing is known of it.
func withPrivate(ctx context.Context, provider Provider, listing Listing, private map[string]Ref) (_ Listing, unread map[key]error) {
	unread = map[key]error{}
	for _, s := range listing.Services {
		delete(private, s.ID)
	}
	for _, id := range slices.Sorted(maps.Keys(private)) {
		if one, err := provider.Get(ctx, private[id]); err == nil {
			listing.Services = append(listing.Services, one.Services...)
			listing.Checks = append(listing.Checks, one.Checks...)
		} else if !errors.Is(err, ErrRefused) {
			unread[keyOf(id)] = err
		}
	}
	return listing, unread
}

// noteReaping notices a service that has vanished while a check with
// deregister_critical_service_after was critical. Registering it again at once,
// or as passing, would undo what its owner asked for.
func (e *Engine) noteReaping(h *holdings, k key, before *instance) {
	progress := e.world.progress[k]
	if progress == nil || progress.synced == nil || !h.ours(before) {
		return
	}
	doomed := func(in *instance) bool {
		return slices.ContainsFunc(progress.synced.decision.Service.Checks, func(c Check) bool {
			state, _ := in.check(c.ID)
			return c.DeregisterCriticalServiceAfter != "" && state.Status == Critical
		})
	}
	if now := h.services[k]; now != nil {
		if !doomed(now) {
			progress.reaps = 0
		}
	} else if doomed(before) {
		progress.reaps++
		progress.reaped, progress.notBefore = true, time.Now().Add(reapBackoff.after(progress.reaps))
		e.log.Warn("service was removed after staying critical", "id", before.service.ID,
			"returns_in", time.Until(progress.notBefore).Round(time.Second))
	}
}
