package core

import (
	"context"
	"strings"
	"time"
)

// rewriteOnce registers a service again, which gives the agent a live token for
// it. More tries would only keep restarting its TTL checks.
func (e *Engine) rewriteOnce(h *holdings, k key) {
	if in := h.services[k]; h.ours(in) {
		if in.marks.sidecar {
			k = key(strings.TrimSuffix(string(k), sidecarSuffix))
		}
		e.track(k).generation = -1
	}
}

// leftovers returns the removals that the agent has made and the catalog has missed. Each
// needs the evidence that it would need on the agent: our marks, and a withdrawal that counts.
func (w *world) leftovers(h *holdings, k key, published *instance, now time.Time) (removals []call) {
	if !h.ours(published) {
		return nil
	}
	source := w.source(published.marks.source)
	if source == nil || source.keep {
		return nil
	} else if counts, _ := source.withdrawalCounts(k, now); !counts {
		return nil
	}
	held, declared := h.services[k], len(w.claims(k)) > 0 || published.marks.sidecar && w.sidecarDeclared(k)
	if held == nil && !declared {
		return []call{{verb: deregisterService, ref: published.service.Ref()}}
	}
	for _, c := range published.checks { // a check that the agent lacks while the service is synced is not wanted
		_, ours := markedType(c.Notes)
		if _, onAgent := h.checks[keyOf(c.ID)]; ours && !onAgent && h.ours(held) && w.plan(k, now).synced != nil {
			removals = append(removals, call{verb: deregisterCheck, ref: published.service.Ref(), check: Check{ID: c.ID}})
		}
	}
	return removals
}

// retract releases the lock meanwhile. It is tried again at each listing, while the lag lasts.
func (e *Engine) retract(ctx context.Context, provider CatalogProvider, h *holdings, c call) {
	k := keyOf(c.ref.ID)
	if e.world.busy(k) || !h.touched[k].IsZero() {
		return
	}
	var err error
	e.track(k).busy = true
	e.unlocked(func() { err = provider.Retract(ctx, c.ref, c.check.ID) })
	e.track(k).busy = false
	e.reconcileAndUnblock(k)
	if err != nil {
		e.log.Debug("could not remove a leftover from the catalog", "id", c.ref.ID, "check", c.check.ID, "error", err)
	} else {
		e.log.Info("removed from the catalog, which had missed the agent's removal", "id", c.ref.ID, "check", c.check.ID)
	}
}
