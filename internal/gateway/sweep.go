package gateway

import (
	"cmp"
	"context"
	"runtime"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// waitLimit is how long the gateway waits for a client's next call.
const waitLimit = 10 * time.Minute

// Rejudge finds the services that the hooks now in force would treat differently.
func (g *Gateway) Rejudge() {
	select {
	case g.rejudge <- struct{}{}:
	default:
	}
}

// sweepUntil lets judging begin once the hooks have loaded, and then keeps the records true.
// It never writes to Consul: the agent stores the token of each write, so a repair would
// lend registrar's rights to a client's service.
func (g *Gateway) sweepUntil(ctx context.Context) {
	g.workers.Go(func() { g.meetAgent(ctx) })
	select {
	case <-g.Host.HooksLoaded():
		g.queue.open(max(4, 2*runtime.GOMAXPROCS(0)))
	case <-ctx.Done():
		return
	}
	ticker := time.NewTicker(g.Sweep)
	defer ticker.Stop()
	var env core.Environment
	for everything := true; ; {
		if now := g.Host.Environment(); !jsontree.Equal(env, now) {
			env, everything = now, true
		}
		g.sweep(ctx, everything)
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

// meetAgent learns the node and the limit of connections. The engine reports an agent that is down.
func (g *Gateway) meetAgent(ctx context.Context) {
	const comfortable = 1000
	if _, err := g.Host.Provider().Environment(ctx); err == nil && g.connectionLimit() < comfortable {
		g.Log.Warn("all clients share the agent's limit of connections for one client; raise its limits.http_max_conns_per_client", "limit", g.connectionLimit())
	}
}

func (g *Gateway) sweep(ctx context.Context, everything bool) {
	g.departed.expire()
	for _, id := range g.book.Unsaved() {
		_ = g.turns.edit(ctx, id, func() error { g.book.Save(id); return nil }) // it fails only with ctx
	}
	for _, r := range g.book.All() {
		g.compareWithAgent(ctx, r)
	}
	// Against a node that has not been read yet, a rule on it would call every service outdated.
	if g.Host.Environment().Node.Datacenter == "" {
		if _, err := g.Host.Provider().Environment(ctx); err != nil {
			return
		}
	}
	for _, r := range g.book.All() {
		isDue := r.Review.Decision == nil || !r.Review.Due.IsZero() && time.Now().After(r.Review.Due)
		if ctx.Err() == nil && (everything || isDue) {
			g.review(ctx, r)
		}
	}
}

// ifCurrent runs change in the turn to edit, unless a client has replaced the record meanwhile or ctx ends.
func (g *Gateway) ifCurrent(ctx context.Context, r *ledger.Record, change func()) {
	_ = g.turns.edit(ctx, r.ScopedID(), func() error {
		if ctx.Err() == nil && g.book.Get(r.ScopedID()) == r {
			change()
		}
		return nil
	})
}

// compareWithAgent reads a service that the engine's listing does not show as recorded. ACLs may
// hide a service from a listing, but not that it is absent.
func (g *Gateway) compareWithAgent(ctx context.Context, r *ledger.Record) {
	id := r.ScopedID()
	if r.AwaitsCheck && time.Since(r.Since) > waitLimit {
		g.ifCurrent(ctx, r, func() { g.forget(id) })
	}
	if listed, ok := g.Host.Engine().ObservedIn(id); r.IsHeld() || ok && r.Describes(listed.Service) {
		return
	}
	ref := r.Admitted.Ref()
	ref.Namespace = cmp.Or(id.Namespace, model.DefaultScope) // and not that of registrar's own token
	listing, err := g.Host.Provider().Get(ctx, ref)
	if err != nil {
		return
	}
	observed := observedIn(listing)
	if observed.Service != nil && isEngines(*observed.Service) {
		observed = ledger.Observed{}
	}
	if ledger.Next(r, observed, time.Now()) != r {
		g.ifCurrent(ctx, r, func() { g.apply(id, observed) })
	}
}

func (g *Gateway) review(ctx context.Context, r *ledger.Record) {
	req := g.request(r.Submitted, r.Caller)
	req.Registered = g.registeredVersion(r, r.Admitted)
	d := g.admit(ctx, req)
	g.ifCurrent(ctx, r, func() {
		g.apply(r.ScopedID(), ledger.Reviewed{Decision: d, Outcome: decide(r.Submitted, d, r.Registered()), Retry: g.Sweep})
	})
}
