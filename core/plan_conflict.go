package core

import (
	"fmt"
	"strings"
	"time"
)

// contest returns a state if any ID that c needs has another holder.
func (w *world) contest(p *plan, h *holdings, c *claim, now time.Time) (State, string) {
	for _, t := range c.judged.targets {
		if state, reason := w.contestService(p, h, c, t, now); state != "" {
			return state, reason
		}
		for _, check := range t.service.Checks {
			if reason := w.contestCheck(h, c, keyOf(t.service.ID), check.ID); reason != "" {
				return StateConflict, fmt.Sprintf("check id %q belongs to %s", check.ID, reason)
			}
		}
	}
	return "", ""
}

func (w *world) contestService(p *plan, h *holdings, c *claim, t target, now time.Time) (State, string) {
	k := keyOf(t.service.ID)
	in := h.services[k]
	if err := h.unread[k]; in == nil && err != nil {
		return StateFailing, fmt.Sprintf("cannot tell who holds id %q: %s", t.service.ID, err)
	} else if in == nil {
		return "", ""
	}
	conflict := func(format string, args ...any) (State, string) {
		return StateConflict, fmt.Sprintf("id %q belongs to ", in.service.ID) + fmt.Sprintf(format, args...)
	}
	switch {
	case in.marks.Owner == "" && w.adopt:
		return "", ""
	case in.marks.Owner == "":
		return conflict("a service that registrar did not register (--adopt takes it over)")
	case in.marks.Source == GatewaySource:
		return conflict("a client of the gateway")
	case !h.ours(in):
		return conflict("owner %q", in.marks.Owner)
	case t.marks.Sidecar && !in.marks.Sidecar && len(w.claims(k)) > 0:
		return conflict("the service declared at %s", w.claims(k)[0].place())
	case in.marks.Sidecar && !t.marks.Sidecar && w.sidecarDeclared(k):
		return conflict("a sidecar")
	}

	holder := w.source(in.marks.Source)
	if holder == nil || holder == c.source {
		return "", ""
	}
	counts, at := holder.withdrawalCounts(keyOf(c.entry.Service.ID), now)
	if counts {
		return "", ""
	}
	p.wakeAt(at)
	if !holder.Complete && !holder.Reported.IsZero() {
		return conflict("source %q, which has failed and may still declare it", holder.Name)
	}
	return StatePending, fmt.Sprintf("waiting for source %q to give it up", holder.Name)
}

func (w *world) sidecarDeclared(sidecar key) bool {
	for _, c := range w.claims(key(strings.TrimSuffix(string(sidecar), sidecarSuffix))) {
		if c.entry.Service.Sidecar() != nil {
			return true
		}
	}
	return false
}

// contestCheck names the holder of a check ID, unless service k may use it.
// Consul would silently move the check and leave its first service unchecked.
func (w *world) contestCheck(h *holdings, c *claim, k key, checkID string) string {
	holder, held := h.checks[keyOf(checkID)]
	switch {
	case !held || holder == k:
		return ""
	case holder == "":
		return "a check of the node"
	}
	in := h.services[holder]
	if in == nil {
		return fmt.Sprintf("service %q", holder)
	}
	// Two of our services may swap checks; neither could go first otherwise.
	state, _ := in.check(checkID)
	if _, ours := markedType(state.Notes); ours && h.ours(in) && !w.busy(holder) && c.source.Complete {
		if claims := w.claims(holder); len(claims) == 1 && claims[0].source == c.source && claims[0].judged != nil {
			d := claims[0].judged.decision
			if d.Verdict == Allow && len(d.Service.Checks) > 0 && !declaresCheck(d.Service, checkID) {
				return ""
			}
		}
	}
	return fmt.Sprintf("service %q", in.service.ID)
}
