package core

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// plan is the next step for one service ID.
type plan struct {
	statuses []Status
	write    *write
	// synced is the judgement that the provider matches.
	synced *judgement
	// wake is when to plan again even if nothing has changed.
	wake time.Time
	// blocked is set when a write to another service may change this plan.
	blocked bool
}

func (p *plan) wakeAt(t time.Time) {
	if !t.IsZero() && (p.wake.IsZero() || t.Before(p.wake)) {
		p.wake = t
	}
}

// plan decides what to do about one service ID.
func (w *world) plan(k key, now time.Time) plan {
	var p plan
	if claims := w.claims(k); len(claims) == 0 {
		w.planUndeclared(&p, k, now)
	} else {
		w.planDeclared(&p, k, claims, now)
	}
	if p.write == nil {
		return p
	}

	progress := w.progressOf(k)
	for i := range p.statuses {
		status := &p.statuses[i]
		switch {
		case status.State != StatePending && status.State != StateWithdrawn:
		case progress.failures > 0:
			status.State, status.Reason = StateFailing, progress.lastError
		case progress.reaped:
			status.Reason = "removed by the provider after staying critical; it will be registered again"
		}
	}
	if w.busy(k) {
		p.write, p.blocked = nil, true
	} else if progress.notBefore.After(now) {
		p.write = nil
		p.wakeAt(progress.notBefore)
	}
	return p
}

func (w *world) planDeclared(p *plan, k key, claims []*claim, now time.Time) {
	winner := w.winner(k, claims)
	for _, c := range claims {
		status := Status{ID: c.entry.Service.ID, Source: c.source.Name, Provider: c.provider(), Entry: c.entry}
		if c.judged != nil {
			status.Decision = c.judged.decision
			p.wakeAt(c.judged.expires)
		}
		switch twins := c.source.claims[k]; {
		case len(twins) > 1 && k != "":
			twin := twins[0]
			if twin == c {
				twin = twins[1]
			}
			status.State = StateConflict
			status.Reason = fmt.Sprintf("id %q is also declared at %s", twin.entry.Service.ID, twin.place())
		case c != winner && c.judged != nil && c.judged.decision.Verdict != Allow:
			status.State, status.Reason = refusal(c.judged.decision)
		case c != winner && winner != nil:
			status.State = StateConflict
			status.Reason = fmt.Sprintf("id %q belongs to source %q, which declares it at %s", status.ID, winner.source.Name, winner.place())
		case c != winner:
			status.State, status.Reason = StatePending, "waiting for a decision"
		default:
			status.State, status.Reason = w.planClaim(p, k, c, now)
		}
		status.Registered, status.RegisteredIn = w.registeredChecks(k, c)
		p.statuses = append(p.statuses, status)
	}
}

// winner picks the claim that may write an ID: the holder's, or else the first
// that is allowed. It is nil while that cannot be told yet.
func (w *world) winner(k key, claims []*claim) *claim {
	if len(claims) == 1 {
		return claims[0]
	}
	for _, c := range claims {
		for _, h := range w.providers {
			if in := h.services[k]; h.ours(in) && in.marks.Source == c.source.Name {
				return c
			}
		}
	}
	for _, c := range claims {
		if c.judged == nil {
			return nil
		}
		if c.judged.decision.Verdict == Allow {
			return c
		}
	}
	return claims[0]
}

func refusal(d *Decision) (State, string) {
	if d.Verdict == Deny {
		return StateDenied, d.Reason()
	}
	return StateFailing, d.Reason()
}

// planClaim plans for the claim that owns an ID.
func (w *world) planClaim(p *plan, k key, c *claim, now time.Time) (State, string) {
	h := w.provider(c.provider())
	if h == nil {
		return StateFailing, fmt.Sprintf("provider %q is not configured", c.provider())
	}
	if c.judged == nil {
		return StatePending, "waiting for a decision"
	}
	elsewhere, registered := w.registeredOutside(h, k)
	if h.ours(h.services[k]) {
		registered = h.services[k]
	}
	decision := c.judged.decision
	if decision.Verdict != Allow && registered == nil {
		return refusal(decision)
	}
	if lost := lastCheckLost(c, h, registered); lost != "" || decision.Verdict != Allow {
		return w.planRetained(p, h, c, retention(cmp.Or(lost, decision.Reason()), decision.Service, registered), now)
	}
	if !h.usable() {
		return StatePending, "waiting for " + h.Name
	}
	if state, reason := w.contest(p, h, c, now); state != "" {
		p.blocked = true
		return state, reason
	}

	write := w.converge(p, h, c, now, w.progressOf(k).unsure || w.needsRewrite(h, k, c))
	if write == nil {
		write = healthWrite(h, k, c)
	}
	if write == nil && elsewhere != nil {
		if !elsewhere.usable() {
			return StatePending, "waiting for " + elsewhere.Name + " to remove the old registration"
		}
		write = w.removal(elsewhere, k)
	}
	if write == nil {
		if p.write = strayCheckRemoval(p, h, c, now); p.write == nil {
			p.synced = c.judged
		}
		if l, ok := h.catalog.lagOf(k); ok {
			return l.status()
		}
		return StateSynced, ""
	}
	if w.current(c, now) {
		p.write = write
	}
	return StatePending, "waiting for a write"
}

// registeredOutside finds our registration of k in a provider other than h.
func (w *world) registeredOutside(h *holdings, k key) (*holdings, *instance) {
	for _, other := range w.providers {
		in := other.services[k]
		if other == h || !other.ours(in) {
			continue
		}
		if s := w.source(in.marks.Source); s != nil && (s.Complete || s.claims[k] != nil) {
			return other, in
		}
	}
	return nil, nil
}

// registeredChecks finds the definitions whose fingerprints the provider holds.
// A retained service is matched against what it submits too, so that its scripts
// keep running after a restart.
func (w *world) registeredChecks(k key, c *claim) (registered []Check, provider string) {
	h := w.provider(c.provider())
	if h == nil || c.entry.Executor == nil && c.entry.Restarter == nil {
		return nil, ""
	}
	in := h.services[k]
	if !h.ours(in) {
		h, in = w.registeredOutside(h, k)
	}
	if in == nil || in.marks.Source != c.source.Name {
		return nil, ""
	}
	candidates := slices.Clone(w.progressOf(k).registered)
	if c.judged != nil {
		candidates = append(candidates, c.judged.decision.Service.AllChecks()...)
	}
	candidates = append(candidates, c.entry.Service.AllChecks()...)
	held := in.checks
	if sidecar := h.services[k+sidecarSuffix]; h.ours(sidecar) && sidecar.marks.Sidecar {
		held = slices.Concat(held, sidecar.checks)
	}

	for _, state := range held {
		if i := slices.IndexFunc(candidates, func(candidate Check) bool {
			return candidate.ID == state.ID && markedCheck(candidate, "", c.entry.Executor != nil).Notes == state.Notes
		}); i >= 0 {
			registered = append(registered, candidates[i])
		}
	}
	slices.SortFunc(registered, func(a, b Check) int { return strings.Compare(a.ID, b.ID) })
	return registered, h.Name
}
