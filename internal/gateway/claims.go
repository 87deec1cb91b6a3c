package gateway

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/internal/support/backoff"
)

// overtakenBackoff spaces the tries of a call that keeps being overtaken.
var overtakenBackoff = backoff.Policy{First: 5 * time.Millisecond, Limit: time.Second}

// claiming is the gateway's part in a table of claims.
type claiming struct {
	*claims.Writer
	mu sync.Mutex
	// Each of counts ends one count. The sweep calls them after it has judged every record.
	counts []func()
}

// claimant is the Key of a catalog record. For the agent's services it keeps the case of an ID, as the agent does.
func claimant(id model.ScopedID) model.Key {
	return model.Key{Node: id.Node, Namespace: id.Namespace, ID: id.ID}
}

// joinClaims tells the table which services are the gateway's, so that the engine leaves them to it.
func (g *Gateway) joinClaims() {
	g.claims.Writer = claims.Join(cmp.Or(g.Claims, &claims.Table{}), nil)
	for _, r := range g.records.All() {
		if !r.IsHeld() {
			g.claims.Hold(claimant(r.ScopedID()), nil)
		}
	}
}

func (c *claiming) beginCount() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts = append(c.counts, c.Count())
}

// openCounts returns how many counts have begun and not ended.
func (c *claiming) openCounts() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.counts)
}

// endCounts ends the oldest n.
func (c *claiming) endCounts(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, end := range c.counts[:n] {
		end()
	}
	c.counts = c.counts[n:]
}

// look returns claims with who has their keys now.
func (c *claiming) look(id model.ScopedID, wanted []model.Claim) []model.Claim {
	decided, _ := c.Look(claimant(id), wanted) // a record is woken if the answer changes
	return decided
}

// settleClaims adds to a decision who else has its keys. An allowed service waits for an answer that it can act on.
func (c *call) settleClaims(id model.ScopedID, d model.Decision) (model.Decision, error) {
	if d.Verdict != model.Allow || len(d.Claims) == 0 {
		return claims.Settle(d, c.claims.look(id, d.Claims)), nil
	}
	if c.claims.openCounts() > 0 {
		c.wakeSweep() // the last one may have failed
	}
	decided, err := c.claims.Await(c.ctx, claimant(id), d.Claims, c.queue.wait)
	if errors.Is(err, claims.ErrNotCounted) {
		err = refuse(http.StatusServiceUnavailable,
			"not judged: %s within the limit (gateway.queue_wait) of %s, so no new claim can be settled", err, c.queue.wait)
	}
	return claims.Settle(d, decided), err
}

// beginWrite takes the keys of an allowed service, for a caller that may write all the names. The caller must end the
// write. It returns errOvertaken if the keys are no longer to be had as they were when the service was judged.
func (c *call) beginWrite(id model.ScopedID, wanted []model.Claim, names ...string) (*claims.Write, error) {
	if c.claims.AnyIsNew(wanted) {
		if err := c.mayWrite(names...); err != nil {
			return nil, err
		}
	}
	write := c.claims.Begin(claimant(id), wanted)
	if write == nil {
		return nil, errOvertaken
	}
	err := write.Confirm(c.ctx)
	if err == nil {
		return write, nil
	}
	write.End(model.NotWritten)
	if errors.Is(err, claims.ErrLost) {
		return nil, errOvertaken
	}
	return nil, cmp.Or(c.ctx.Err(), refuse(http.StatusServiceUnavailable, "not judged: %s", err))
}

// untilNotOvertaken repeats an attempt for as long as it returns errOvertaken.
func (c *call) untilNotOvertaken(attempt func() error) error {
	for tries := 1; ; tries++ {
		if err := attempt(); !errors.Is(err, errOvertaken) {
			return err
		} else if !backoff.Sleep(c.ctx, overtakenBackoff.After(tries)) {
			return c.ctx.Err()
		}
	}
}

// outcomeOf says what a write that ended with err may have left on the agent, which can fail halfway.
func (s *submission) outcomeOf(err error) model.Outcome {
	if answer := answerIn(err); err != nil && (s.isSent || answer != nil && answer.status >= http.StatusInternalServerError) {
		return model.MaybeWritten
	}
	return resultOf(err).Outcome
}

// registeredClaims returns what Consul's version of a record claims, given the decision on its submission.
func (g *Gateway) registeredClaims(ctx context.Context, r *ledger.Record, d model.Decision) ([]model.Claim, error) {
	claimer, canSurvey := g.Host.(model.Claimer)
	switch {
	case r.IsHeld() || g.isNomadItself(r.Submitted):
		return nil, nil
	case !canSurvey || d.Verdict == model.Allow && len(model.Diff(r.Admitted, d.Service)) == 0:
		return d.Claims, nil
	}
	req := g.request(r.Admitted, r.RegisteredBy(), r.Catalog)
	req.Previous = &r.Admitted
	held, err := claimer.ClaimsOf(ctx, req)
	if r.State == model.StateSynced { // or else the decision is on a submission that was turned down
		held = claims.WithHoldersOf(d.Claims, held)
	}
	return held, err
}
