package core

import (
	"slices"
	"strings"
	"time"
)

// A removal that the agent has made and the catalog has missed is made in the catalog. It
// needs the evidence that it needed on the agent, and a fresh read that the agent lacks it.

// rewriteOnce registers a service again, which gives the agent a live token for
// it. More tries would only keep restarting its TTL checks.
func (e *Engine) rewriteOnce(h *holdings, k key, l *lag) {
	if in := h.services[k]; h.ours(in) && !l.rewritten {
		if in.marks.Sidecar {
			k = key(strings.TrimSuffix(string(k), sidecarSuffix))
		}
		e.track(k).generation, l.rewritten = -1, true
	}
}

// planLeftover plans for an undeclared service that only the catalog may have.
func (w *world) planLeftover(p *plan, h *holdings, k key, now time.Time) {
	l := h.catalog.lags[k]
	if !l.certain || l.agent.id != "" || !h.ours(l.published) {
		return
	}
	status := Status{ID: l.catalog.id, Source: l.catalog.source, Provider: h.Name}
	status.State, status.Reason = l.status()
	p.statuses = append(p.statuses, status)

	if l.published.marks.Sidecar {
		k = key(strings.TrimSuffix(string(k), sidecarSuffix))
	}
	source := w.source(l.catalog.source)
	if source == nil || source.keep || !h.usable() || p.write != nil {
		return
	}
	counts, at := source.withdrawalCounts(k, now)
	p.wakeAt(at)
	if claims := w.claims(k); len(claims) > 0 { // of a sidecar's parent
		synced := w.progressOf(k).synced
		counts = counts && synced != nil && synced == claims[0].judged && len(synced.targets) == 1
	}
	if counts {
		p.write = retraction(h, OpDeregister, l.published, "")
	}
}

// strayCheckRemoval is for a service that the agent holds as admitted, so that a check which it lacks is not wanted.
func strayCheckRemoval(p *plan, h *holdings, c *claim, now time.Time) *write {
	k := keyOf(c.entry.Service.ID)
	l := h.catalog.lags[k]
	if !l.certain || !h.ours(l.published) {
		return nil
	}
	i := slices.IndexFunc(l.published.checks, func(check CheckState) bool {
		_, ours := markedType(check.Notes)
		_, onAgent := h.checks[keyOf(check.ID)]
		return ours && !onAgent
	})
	counts, at := c.source.withdrawalCounts(k, now)
	if p.wakeAt(at); i < 0 || !counts {
		return nil
	}
	return retraction(h, OpUpdate, l.published, l.published.checks[i].ID)
}

func retraction(h *holdings, op Op, published *instance, checkID string) *write {
	ref := published.service.Ref()
	return &write{
		Action: Action{Op: op, ID: ref.ID, Provider: h.Name},
		reads:  []Ref{ref},
		calls:  []call{{verb: retract, ref: ref, check: Check{ID: checkID}}},
	}
}

func (w *write) isRetraction() bool { return w.calls[0].verb == retract }
