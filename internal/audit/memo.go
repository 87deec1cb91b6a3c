package audit

import (
	"cmp"
	"context"
	"crypto/sha256"
	"time"

	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/provider/consul"
)

// memoLife bounds how long it goes unnoticed that a hook answers otherwise as time passes.
const memoLife = time.Hour

// Memo lets a repeated audit judge only the instances that have changed. The zero value is ready.
type Memo struct {
	// NomadServices is as in [Options]. It must not change.
	NomadServices []string

	hooks string
	began time.Time
	// ended counts the exemptions that had ended then.
	ended   int
	results map[fingerprint]result
}

type fingerprint [sha256.Size]byte

// Run is [Run] for hooks with a digest. It also returns what each instance claims.
func (m *Memo) Run(ctx context.Context, instances []consul.Instance, chain Chain, digest string) (Result, []Claimant) {
	ended := 0
	for _, e := range chain.Exemptions() {
		if hasEnded(e) {
			ended++
		}
	}
	if digest != m.hooks || ended != m.ended || time.Since(m.began) > memoLife {
		m.hooks, m.began, m.ended, m.results = digest, time.Now(), ended, nil
	}
	opts := Options{Chain: chain, NomadServices: m.NomadServices}.prepared(ctx)
	entries := judgeAll(instances, func(e *entry) {
		standing := e.standing()
		e.print = sha256.Sum256(jsontree.Raw([]any{
			e.instance.Node, IsMarked(*e.instance), IsMarked(*cmp.Or(e.parent, e.instance)), standing.service, standing.parent, bareChecks(*e.instance),
		}))
		if known, isKnown := m.results[e.print]; isKnown {
			e.result = known
		} else {
			opts.judge(ctx, e)
		}
	})
	m.results = make(map[fingerprint]result, len(entries))
	claimants := make([]Claimant, len(entries))
	for i, e := range entries {
		if !e.hasFailed { // an error may have been a timeout
			m.results[e.print] = e.result
		}
		claimants[i] = Claimant{Instance: e.instance, Claims: e.claims, HasFailed: e.lacksClaims}
	}
	return resultOf(chain, entries), claimants
}
