package gateway

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// waitLimit is how long the gateway waits for a client's next call.
const waitLimit = 10 * time.Minute

// sweepUntil keeps the records true. It never writes to Consul: the agent stores
// the token of each write, so a repair would lend registrar's rights to a client's service.
func (g *Gateway) sweepUntil(ctx context.Context) {
	ticker := time.NewTicker(g.Sweep)
	defer ticker.Stop()
	var env core.Environment
	for everything := true; ; {
		if now := g.Host.Environment(); !jsontree.Equal(env, now) {
			env, everything = now, true
		}
		g.forgetVanished(ctx)
		g.records.saveUnsaved()
		for _, r := range g.records.all() {
			if ctx.Err() == nil && (everything || !r.review.IsZero() && time.Now().After(r.review)) {
				g.review(ctx, r)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-g.rejudge:
			everything = true
		case <-ticker.C:
			everything = false
		}
	}
}

// ifCurrent runs change unless a client has replaced the record meanwhile.
func (g *Gateway) ifCurrent(r *record, change func()) {
	defer g.records.lock(r.Submitted.ID)()
	if g.records.get(r.Submitted.ID) == r {
		change()
	}
}

func (g *Gateway) forgetVanished(ctx context.Context) {
	for _, r := range g.records.all() {
		id := r.Submitted.ID
		gone := r.State == incomplete && time.Since(r.Since) > waitLimit
		if _, listed := g.Host.Engine().Observed(id); !listed && !r.isHeld() {
			// ACLs may hide a service from a listing, but not that it is absent.
			listing, err := g.Host.Provider().Get(ctx, r.Admitted.Ref())
			gone = err == nil && len(listing.Services) == 0
		}
		if gone {
			g.ifCurrent(r, func() { g.forget(id) })
		}
	}
}

// review judges a record again. A client is nudged only if its service would be
// written differently: one that is now denied stays as it is, and is reported.
func (g *Gateway) review(ctx context.Context, r *record) {
	d := g.judge(ctx, r.Submitted, r.Attributes)
	next := *r
	next.decision, next.review, next.nudge, next.outdated = &d, d.Expires, false, ""
	switch o := decide(r.Submitted, d, r.registered()); {
	case d.Verdict == core.Error:
		next.review, next.outdated = time.Now().Add(g.Sweep), o.Reason
	case o.Cause != admit.None && r.State == admitted:
		next.outdated = o.Reason
	case o.Cause == admit.None && (r.State != admitted || len(core.Diff(r.Admitted, d.Service)) > 0):
		next.nudge, next.outdated = true, "the hooks would now admit it differently; its client must register it again"
	}
	g.ifCurrent(r, func() {
		if ctx.Err() != nil {
			return
		}
		g.records.remember(r.Submitted.ID, &next)
		if next.outdated != "" && next.outdated != r.outdated {
			g.Log.Warn("service outdated, and left as it is", "id", r.Submitted.ID, "reason", next.outdated)
		}
		g.notify(next.status())
	})
}

// exception is a service that Consul does not have as its client believes.
type exception struct {
	ID            string            `json:"id"`
	Name          string            `json:"name"`
	State         state             `json:"state"`
	Since         time.Time         `json:"since"`
	Reason        string            `json:"reason,omitempty"`
	Outdated      string            `json:"outdated,omitempty"`
	DroppedChecks map[string]string `json:"dropped_checks,omitempty"`
}

func (c *call) listExceptions() error {
	found, err := c.readable(func(r *record) bool { return r.State != admitted || len(r.Dropped) > 0 || r.outdated != "" })
	if err != nil {
		return err
	}
	slices.SortFunc(found, func(a, b *record) int { return cmp.Compare(a.Submitted.ID, b.Submitted.ID) })
	services := []exception{}
	counts := map[string]int{string(held): 0, string(incomplete): 0, string(retained): 0, "outdated": 0, "dropped_checks": 0}
	for _, r := range found {
		services = append(services, exception{r.Submitted.ID, r.Submitted.Name, r.State, r.Since, r.Reason, r.outdated, r.Dropped})
		counts["dropped_checks"] += len(r.Dropped)
		if r.State != admitted {
			counts[string(r.State)]++
		}
		if r.outdated != "" {
			counts["outdated"]++
		}
	}
	return c.reply(object{"counts": counts, "services": services})
}
