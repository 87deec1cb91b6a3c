package audit

import (
	"context"
	"crypto/sha256"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/provider/consul"
)

// memoLife bounds how long the end of an exemption goes unnoticed.
const memoLife = time.Hour

// Memo lets a repeated audit judge only the instances that have changed. The zero value is ready.
type Memo struct {
	hooks  string
	began  time.Time
	groups map[groupID][]*entry
	listed listing
	// failed are judged again, since an error may have been a timeout.
	failed []*entry
}

// groupID identifies a slice of instances, and not its content.
type groupID struct {
	first *consul.Instance
	size  int
}

type fingerprint [sha256.Size]byte

// Run is [Run] for a catalog in groups, such as one for each service, and for hooks with a digest.
// A group that is the very slice of the last call is not looked at, so none may be changed in place.
func (m *Memo) Run(ctx context.Context, groups [][]consul.Instance, chain Chain, digest string) []Finding {
	if m.listed == nil || digest != m.hooks || time.Since(m.began) > memoLife {
		*m = Memo{hooks: digest, began: time.Now(), listed: listing{}}
	}
	all, added, gone := m.regroup(groups)
	stale := m.staleAfter(added, gone)
	known, claimed := map[fingerprint]result{}, false
	for _, e := range slices.Concat(gone, stale) {
		if !e.hasFailed {
			known[e.print] = e.result
		}
		claimed = claimed || len(e.claims) > 0
	}
	inParallel(stale, func(e *entry) {
		standing := m.listed.subjectOf(e)
		e.print = fingerprintOf(*e.instance, standing)
		if r, isKnown := known[e.print]; isKnown {
			e.result = r
		} else {
			Options{Chain: chain}.judge(ctx, e, standing)
		}
	})
	m.failed = nil
	for _, e := range stale {
		if e.hasFailed {
			m.failed = append(m.failed, e)
		}
		claimed = claimed || len(e.claims) > 0
	}
	if claimed {
		collide(all)
	}
	return findingsOf(all)
}

// regroup takes the groups of a new audit. It returns their entries in order, those among them that are new, and those that went.
func (m *Memo) regroup(groups [][]consul.Instance) (all, added, gone []*entry) {
	before := m.groups
	m.groups, all = map[groupID][]*entry{}, make([]*entry, 0, len(m.listed))
	for _, group := range groups {
		if len(group) == 0 {
			continue
		}
		id := groupID{&group[0], len(group)}
		entries, isKnown := before[id]
		if !isKnown {
			entries = entriesOf(group)
			added = append(added, entries...)
		}
		delete(before, id)
		m.groups[id], all = entries, append(all, entries...)
	}
	for _, entries := range before {
		gone = append(gone, entries...)
	}
	m.listed.remove(gone)
	m.listed.add(added)
	return all, added, gone
}

// staleAfter returns the listed entries whose results may not hold, each once.
func (m *Memo) staleAfter(added, gone []*entry) (stale []*entry) {
	candidates := slices.Concat(added, m.failed)
	for _, e := range slices.Concat(added, gone) {
		candidates = append(candidates, m.listed.sidecarsOf(e)...)
	}
	passed := map[*entry]bool{}
	for _, e := range gone {
		passed[e] = true
	}
	for _, e := range candidates {
		if !passed[e] {
			passed[e], stale = true, append(stale, e)
		}
	}
	return stale
}

// fingerprintOf covers all that hooks are shown of an instance.
func fingerprintOf(instance consul.Instance, standing subject) fingerprint {
	return sha256.Sum256(jsontree.Raw([]any{instance.Node, standing.service, standing.parent, bareChecks(instance)}))
}
