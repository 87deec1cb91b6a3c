package gateway

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
)

// claiming is the gateway's part in a book of claims.
type claiming struct {
	*claims.Desk
	mu sync.Mutex
	// resumes end the pauses that the next review of every record makes needless.
	resumes []func()
	// unsure has the services whose writes may have landed, with the keys that they keep until the agent is seen not to have them.
	unsure map[model.ScopedID][]model.Claim
}

// claimant is the Key of a catalog record. For the agent's services it keeps the case of an ID, as the agent does.
func claimant(id model.ScopedID) model.Key {
	return model.Key{Node: id.Node, Namespace: id.Namespace, ID: id.ID}
}

func (c *claiming) pause() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.resumes = append(c.resumes, c.Pause())
}

// pauses returns a function that ends the pauses made until now.
func (c *claiming) pauses() (resume func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	made := c.resumes
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, resume := range made {
			resume()
		}
		c.resumes = c.resumes[len(made):]
	}
}

func (c *claiming) setUnsure(id model.ScopedID, kept []model.Claim) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(kept) > 0 {
		c.unsure[id] = kept
	} else {
		delete(c.unsure, id)
	}
}

func (c *claiming) unsureOf(id model.ScopedID) []model.Claim {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.unsure[id]
}

func (c *claiming) allUnsure() (ids []model.ScopedID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id := range c.unsure {
		ids = append(ids, id)
	}
	return ids
}

// settled is a decision with what others hold now.
func (c *claiming) settled(id model.ScopedID, d core.Decision) core.Decision {
	if len(d.Claims) == 0 {
		return d
	}
	return claims.Settle(d, c.Look(claimant(id), d.Claims))
}

// awaitClaims waits until an allowed service could be the first to get its keys.
func (c *call) awaitClaims(d core.Decision) error {
	if d.Verdict != core.Allow || len(d.Claims) == 0 || !c.claims.AnyIsNew(claims.Enforced(d.Claims)) {
		return nil
	}
	for limit := time.After(c.queue.wait); ; {
		resumed := c.claims.Paused()
		if resumed == nil {
			return nil
		}
		c.wakeSweep()
		select {
		case <-resumed:
		case <-c.ctx.Done():
			return c.ctx.Err()
		case <-limit:
			return refuse(http.StatusServiceUnavailable,
				"not judged: what is registered has not been read and judged within the limit (gateway.queue_wait) of %s, so no new claim can be settled", c.queue.wait)
		}
	}
}

// takeClaims takes the keys of an allowed service, for a caller that may write all the names. It
// returns errOvertaken if they are no longer to be had as they were when the service was judged.
func (c *call) takeClaims(id model.ScopedID, wanted []model.Claim, names ...string) error {
	if len(wanted) == 0 {
		return nil
	}
	if c.claims.AnyIsNew(wanted) {
		if err := c.mayWrite(names...); err != nil {
			return err
		}
	}
	if _, isTaken := c.claims.Take(claimant(id), claims.Beside(wanted, c.claims.unsureOf(id))); !isTaken {
		return errOvertaken
	}
	err := c.claims.Confirm(c.ctx, claimant(id))
	if err == nil {
		return nil
	}
	c.endWrite(id, nil, model.NotWritten)
	if errors.Is(err, claims.ErrLost) {
		return errOvertaken
	}
	return cmp.Or(c.ctx.Err(), refuse(http.StatusServiceUnavailable, "not judged: %s", err))
}

// endWrite holds the claims of a write that has succeeded, and gives back those of one that has not.
// Those of a write that may have landed stay taken, also when a later one fails.
func (g *Gateway) endWrite(id model.ScopedID, wanted []model.Claim, outcome model.Outcome) {
	kept := g.claims.unsureOf(id)
	switch outcome {
	case model.Written:
		g.claims.Hold(claimant(id), wanted)
		kept = nil
	case model.MaybeWritten:
		kept = claims.Beside(wanted, kept)
	}
	if _, isTaken := g.claims.Take(claimant(id), kept); !isTaken { // a key has passed to this write's holder for good
		kept = claims.Beside(wanted, kept)
	}
	g.claims.setUnsure(id, kept)
}

// outcomeOf says what a write that ended with err may have left on the agent, which can fail halfway.
func (s *submission) outcomeOf(err error) model.Outcome {
	if answer := answerIn(err); err != nil && (s.isSent || answer != nil && answer.status >= http.StatusInternalServerError) {
		return model.MaybeWritten
	}
	return resultOf(err).Outcome
}

// giveBackUnwritten ends the doubt about each write of unknown result that the agent turns out not to have.
// It reads outside the edit lock, for which removals wait. An agent that cannot be read is asked at the next sweep.
func (g *Gateway) giveBackUnwritten(ctx context.Context) {
	for _, id := range g.claims.allUnsure() {
		if id.Node != "" {
			g.endUnconfirmed(ctx, id)
			continue
		}
		f, leave := g.locks.join(id, nil)
		edits := f.edits.Load()
		observed, err := g.observeAsRegistrar(ctx, id)
		if r := g.records.Get(id); err == nil && (observed.Service == nil || r != nil && !r.IsHeld() && r.Describes(*observed.Service)) {
			_ = g.locks.edit(ctx, id, func() error { // it fails only with ctx
				if f.edits.Load() == edits {
					g.claims.setUnsure(id, nil)
					g.claims.GiveBack(claimant(id))
				}
				return nil
			})
		}
		leave()
	}
}

// endUnconfirmed gives back the keys of a catalog write of unknown result, once the sweep
// of the catalog has settled its record, and the record holds its own.
func (g *Gateway) endUnconfirmed(ctx context.Context, id model.ScopedID) {
	r := g.records.Get(id)
	if r == nil || r.Unconfirmed != nil {
		return
	}
	g.review(ctx, r)
	if r = g.records.Get(id); r != nil && r.Unconfirmed == nil {
		g.ifCatalogIsIdle(ctx, r, func() {
			g.claims.setUnsure(id, nil)
			g.claims.GiveBack(claimant(id))
		})
	}
}

// registeredClaims returns what the agent's version of a record claims, given the decision on its submission.
func (g *Gateway) registeredClaims(ctx context.Context, r *ledger.Record, d core.Decision) ([]model.Claim, error) {
	claimer, canSurvey := g.Host.(model.Claimer)
	switch {
	case r.IsHeld() || g.isNomadItself(r.Submitted):
		return nil, nil
	case !canSurvey || d.Verdict == core.Allow && len(model.Diff(r.Admitted, d.Service)) == 0:
		return d.Claims, nil
	}
	req := g.request(r.Admitted, r.RegisteredBy(), r.Catalog)
	req.Previous = &r.Admitted
	return claimer.ClaimsOf(ctx, req)
}
