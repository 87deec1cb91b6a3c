package core

import (
	"cmp"
	"fmt"
	"time"
)

// planRetained changes nothing of a service, and says what else is wrong with it.
func (w *world) planRetained(p *plan, h *holdings, c *claim, reason string, now time.Time) (State, string) {
	k := keyOf(c.entry.Service.ID)
	renewal := w.renewal(h, k, c, now)
	p.write = cmp.Or(renewal, healthWrite(h, k, c))
	if l, ok := h.catalog.lagOf(k); ok && l.unread == nil {
		state, lag := l.status()
		return state, lag + "; it is also retained: " + reason
	}
	if progress := w.progressOf(k); renewal != nil && progress.failures > 0 {
		reason = "OLD TOKEN: registering it again fails: " + progress.lastError + "; it is retained: " + reason
	} else if renewal == nil && h.usable() && h.generation > 0 && w.needsRewrite(h, k, c) {
		reason = "OLD TOKEN: it cannot be registered again, and needs the token that it has: " + reason
	}
	return StateRetained, reason
}

// lastCheckLost says why, if hooks would leave a checked service unchecked and so always healthy.
func lastCheckLost(c *claim, h *holdings, registered *instance) string {
	if registered == nil {
		return ""
	}
	submitted := instances(c.entry.Service)
	for i, t := range c.judged.targets {
		held := registered
		if i > 0 {
			held = h.services[keyOf(t.service.ID)]
		}
		rejected := c.judged.decision.RejectedChecks
		hadCheck := i < len(submitted) && len(submitted[i].Checks) > 0 || i == 0 && len(rejected) > 0
		if len(t.service.Checks) > 0 || !hadCheck || !held.hasOwnCheck() {
			continue
		}
		if len(rejected) > 0 {
			return fmt.Sprintf("it would lose its last check: %s: %s", rejected[0].Hook, rejected[0].Reason)
		}
		return "it would lose its last check to a hook"
	}
	return ""
}

func retention(reason string, wanted Service, registered *instance) string {
	if have := registered.service; have.Endpoint() != wanted.Endpoint() {
		return fmt.Sprintf("ADDRESS MOVED: traffic still goes to %s, not %s: %s", have.Endpoint(), wanted.Endpoint(), reason)
	}
	return reason
}

// renewal is the rewrite of a retained service, exactly as it stands. It is nil if
// that is not known, since the definitions of checks cannot be read back.
func (w *world) renewal(h *holdings, k key, c *claim, now time.Time) *write {
	progress := w.progressOf(k)
	if progress.synced == nil || !h.usable() || !h.ours(h.services[k]) || !w.needsRewrite(h, k, c) {
		return nil
	}
	standing := *c
	standing.judged = progress.synced
	if w.converge(&plan{}, h, &standing, now, false) != nil {
		return nil
	}
	return w.converge(&plan{}, h, &standing, now, true)
}
