package audit

import (
	"context"
	"crypto/sha256"
	"time"

	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/provider/consul"
)

// memoLife bounds how long the end of an exemption goes unnoticed.
const memoLife = time.Hour

// Memo lets a repeated audit judge only the instances that have changed. The zero value is ready.
type Memo struct {
	// NomadServices is as in [Options]. It must not change.
	NomadServices []string

	hooks   string
	began   time.Time
	results map[fingerprint]result
}

type fingerprint [sha256.Size]byte

// Run is [Run] for hooks with a digest. It also returns what each instance claims.
func (m *Memo) Run(ctx context.Context, instances []consul.Instance, chain Chain, digest string) ([]Finding, []Claimant) {
	if digest != m.hooks || time.Since(m.began) > memoLife {
		m.hooks, m.began, m.results = digest, time.Now(), nil
	}
	opts := Options{Chain: chain, NomadServices: m.NomadServices, renamed: findRenamedExempt(ctx, chain)}
	entries := judgeAll(instances, func(e *entry) {
		standing := e.standing()
		e.print = sha256.Sum256(jsontree.Raw([]any{e.instance.Node, IsMarked(*e.instance), standing.service, standing.parent, bareChecks(*e.instance)}))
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
	return findingsOf(entries), claimants
}
