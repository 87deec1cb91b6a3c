package audit

import (
	"cmp"
	"context"
	"crypto/sha256"
	"time"

	"github.com/policy-registrar/registrar/core/model"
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
	ended int
	// last has the entries of the last audit.
	last map[model.Key]*entry
}

type fingerprint [sha256.Size]byte

// Run is [Run] for hooks with a digest. It also returns what each instance claims. The catalog comes in
// groups, which must never be changed afterwards: one that is given again is not even looked at.
func (m *Memo) Run(ctx context.Context, groups [][]consul.Instance, chain Chain, digest string) (Result, []Claimant) {
	ended := 0
	for _, e := range chain.Exemptions() {
		if hasEnded(e) {
			ended++
		}
	}
	if digest != m.hooks || ended != m.ended || time.Since(m.began) > memoLife {
		m.hooks, m.began, m.ended, m.last = digest, time.Now(), ended, nil
	}
	opts := Options{Chain: chain, NomadServices: m.NomadServices}.prepared(ctx)
	entries, listed := entriesOf(groups...)
	judgeAll(entries, func(e *entry) {
		last := m.last[e.key()]
		if last != nil && last.instance == e.instance && last.parent == e.parent {
			e.print = last.print
		} else {
			e.print = e.fingerprint()
		}
		if last != nil && last.print == e.print && !last.hasFailed { // an error may have been a timeout
			e.result = last.result
		} else {
			opts.judge(ctx, e)
		}
	})
	m.last = listed
	claimants := make([]Claimant, len(entries))
	for i, e := range entries {
		claimants[i] = Claimant{Instance: e.instance, Claims: e.claims, HasFailed: e.lacksClaims}
	}
	return resultOf(chain, entries), claimants
}

// fingerprint leaves out what changes often and no hook sees, such as the status of a check.
func (e *entry) fingerprint() fingerprint {
	standing := e.standing()
	return sha256.Sum256(jsontree.Raw([]any{
		e.instance.Node, IsMarked(*e.instance), IsMarked(*cmp.Or(e.parent, e.instance)), standing.service, standing.parent, bareChecks(*e.instance),
	}))
}
