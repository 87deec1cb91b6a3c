package gateway

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// waitLimit is how long the gateway waits for a client's next call.
const waitLimit = 10 * time.Minute

// Rejudge finds the services that the hooks now in force would treat differently.
// It also counts their claims again.
func (g *Gateway) Rejudge() {
	g.epoch.Add(1)
	g.reviewAll()
}

func (g *Gateway) reviewAll() {
	g.rejudge.Store(true)
	g.claims.beginCount()
	g.wakeSweep()
}

func (g *Gateway) wakeSweep() {
	select {
	case g.wake <- struct{}{}:
	default:
	}
}

// sweepUntil lets judging begin once the hooks have loaded, and then keeps the records true.
// It repairs nothing: the agent stores the token of each write, so a repair would lend registrar's
// rights to a client's service. Only update_services has a review followed by a write.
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
	var env model.Environment
	for {
		// reviewAll sets its flag first, so each of these counts is followed by a review of everything.
		counts := g.claims.openCounts()
		everything := g.rejudge.Swap(false)
		if now := g.Host.Environment(); !jsontree.Equal(env, now) {
			env, everything = now, true
		}
		if g.sweep(ctx, everything) {
			g.claims.endCounts(counts)
		} else if everything {
			g.rejudge.Store(true)
		}
		if !g.awaitSweep(ctx, ticker.C) {
			return
		}
	}
}

// awaitSweep meanwhile judges again the services whose keys change hands. It returns false once ctx has ended.
func (g *Gateway) awaitSweep(ctx context.Context, due <-chan time.Time) bool {
	for {
		select {
		case <-ctx.Done():
			return false
		case <-g.wake:
			return true
		case <-due:
			return true
		case <-g.claims.Changed():
			for _, key := range g.claims.Woken() {
				g.lookAgain(ctx, model.ScopedID{Node: key.Node, Namespace: key.Namespace, ID: key.ID})
			}
		}
	}
}

// lookAgain reviews a record if another answer is now given to its claims.
func (g *Gateway) lookAgain(ctx context.Context, id model.ScopedID) {
	if r := g.records.Get(id); r != nil && r.Review.Decision != nil {
		if wanted := r.Review.Decision.Claims; !slices.Equal(g.claims.look(id, wanted), wanted) {
			g.review(ctx, r)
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

// sweep reports whether it has come as far as judging.
func (g *Gateway) sweep(ctx context.Context, everything bool) bool {
	for _, id := range g.records.Unsaved() {
		_ = g.locks.edit(ctx, id, func() error { g.records.Save(id); return nil }) // it fails only with ctx
	}
	for _, r := range g.records.All() {
		if r.Catalog == nil {
			g.compareWithAgent(ctx, r)
		}
	}
	// Against a node that has not been read yet, a rule on it would call every service outdated.
	if g.Host.Environment().Node.Datacenter == "" {
		if _, err := g.Host.Provider().Environment(ctx); err != nil {
			return false
		}
	}
	var reviews errgroup.Group
	reviews.SetLimit(runtime.GOMAXPROCS(0))
	for _, r := range g.records.All() {
		isDue := r.Review.Decision == nil || !r.Review.Due.IsZero() && time.Now().After(r.Review.Due)
		if ctx.Err() == nil && (everything || isDue || g.mayLackUpdate(r)) {
			reviews.Go(func() error { g.review(ctx, r); return nil })
		}
	}
	_ = reviews.Wait() // none fails
	return ctx.Err() == nil
}

// ifCurrent runs change in the edit lock, unless a client has replaced the record meanwhile or ctx ends.
func (g *Gateway) ifCurrent(ctx context.Context, r *ledger.Record, change func()) {
	_ = g.locks.edit(ctx, r.ScopedID(), func() error {
		if ctx.Err() == nil && g.records.Get(r.ScopedID()) == r {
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
	observed, err := g.readRecorded(ctx, id)
	if err != nil {
		return
	}
	if ledger.Next(r, observed, time.Now()) != r {
		g.ifCurrent(ctx, r, func() { g.apply(id, observed) })
	}
}

// readRecorded reads a record's service or its sidecar with registrar's own token. One that an engine has taken over counts as gone.
func (g *Gateway) readRecorded(ctx context.Context, id model.ScopedID) (ledger.Observed, error) {
	observed, err := readService(ctx, g.Host.Provider(), recordedRef(id))
	if observed.Service != nil && isEngines(*observed.Service) {
		return ledger.Observed{}, err
	}
	return observed, err
}

// recordedRef has the namespace of the ID, and not that of registrar's token.
func recordedRef(id model.ScopedID) model.Ref {
	return model.Ref{ID: id.ID, Namespace: cmp.Or(id.Namespace, model.DefaultScope)}
}

// reviewTries keeps a client that never stops changing its record from holding up a sweep.
const reviewTries = 4

// review goes on to the record that replaces r meanwhile, whose registered version may be no better known.
func (g *Gateway) review(ctx context.Context, r *ledger.Record) {
	for try := 0; r != nil && try < reviewTries && ctx.Err() == nil && !g.tryToReview(ctx, r); try++ {
		r = g.records.Get(r.ScopedID())
	}
}

// tryToReview judges a record as its caller would be judged now. If the hooks cannot tell what it claims, it keeps what it holds.
func (g *Gateway) tryToReview(ctx context.Context, r *ledger.Record) (isDone bool) {
	id, d := r.ScopedID(), g.admitProbed(ctx, r.ScopedID(), g.resubmission(r))
	held, err := g.registeredClaims(ctx, r, d)
	g.ifCurrent(ctx, r, func() {
		if err == nil && !r.IsHeld() {
			g.claims.Hold(claimant(id), held)
		}
		g.claims.Watch(claimant(id), d.Claims) // before the look, so that no change is missed
		d = claims.Settle(d, g.claims.look(id, d.Claims))
		outcome := decide(r.Submitted, d, r.Registered())
		needsUpdate := outcome.Cause == admit.None && g.needsUpdate(r, d)
		g.apply(id, ledger.Reviewed{Decision: d, Outcome: outcome, Retry: g.Sweep, LacksClaims: err != nil, NeedsUpdate: needsUpdate})
		isDone = true
	})
	return isDone
}
