// Package claims keeps who holds which key, for the doors of one process.
//
// Each door has a [Desk]. It enters what its registered services claim with [Desk.Hold], and takes
// what a write would add with [Desk.Take], which it gives back once the write has ended either way.
// No method but [Desk.Confirm] blocks, and none calls a door, so the engine may call them under its lock.
package claims

import (
	"slices"
	"sync"

	"github.com/policy-registrar/registrar/core/model"
)

// Book is one scope of claims. The zero value is ready.
type Book struct {
	mu    sync.Mutex
	keys  map[Key]*entry
	desks []*Desk
	// store may be nil. others is the desk of its link.
	store  Store
	others *Desk
	// pauses counts the doors that have yet to enter what is registered. resumed is closed when none is left.
	pauses  int
	resumed chan struct{}
}

// entry is one key. It has several holders only if they were registered before they met.
type entry struct {
	// holders count how often each claimant holds or has taken the key in their name.
	holders  map[string]map[*claimant]int
	watchers map[*claimant]bool
}

// claimant is one service of one door.
type claimant struct {
	desk                 *Desk
	id                   model.Key
	held, taken, watched []model.Claim
}

// Pause keeps any key from getting a first holder until resume is called, which may be done twice.
// That puts what is registered before what is not, at a start and when the hooks change.
func Pause(b *Book) (resume func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.pauses == 0 {
		b.resumed = make(chan struct{})
	}
	b.pauses++
	return sync.OnceFunc(func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.pauses--; b.pauses == 0 {
			close(b.resumed)
			for _, d := range b.desks {
				d.signal()
			}
		}
	})
}

func (b *Book) entry(k Key) *entry {
	if b.keys == nil {
		b.keys = map[Key]*entry{}
	}
	if b.keys[k] == nil {
		b.keys[k] = &entry{holders: map[string]map[*claimant]int{}, watchers: map[*claimant]bool{}}
	}
	return b.keys[k]
}

func (b *Book) dropIfEmpty(k Key) {
	if e := b.keys[k]; len(e.holders)+len(e.watchers) == 0 {
		delete(b.keys, k)
	}
}

// replace changes one of a claimant's lists. It adds first, so that a key in both is never free.
func (b *Book) replace(c *claimant, list *[]model.Claim, next []model.Claim) {
	for _, claim := range next {
		b.count(c, claim, +1)
	}
	for _, claim := range *list {
		b.count(c, claim, -1)
	}
	if b.store != nil && c.desk != b.others && !slices.Equal(*list, next) {
		for _, claim := range Enforced(slices.Concat(*list, next)) {
			b.store.Touch(KeyOf(claim))
		}
	}
	*list = next
}

func (b *Book) count(c *claimant, claim model.Claim, by int) {
	e := b.entry(KeyOf(claim))
	defer b.dropIfEmpty(KeyOf(claim))
	holders, claimants := len(e.holders), e.holders[claim.Holder]
	if claimants == nil {
		claimants = map[*claimant]int{}
		e.holders[claim.Holder] = claimants
	}
	before := len(claimants)
	if claimants[c] += by; claimants[c] == 0 {
		delete(claimants, c)
	}
	if len(claimants) == 0 {
		delete(e.holders, claim.Holder)
	}
	// A holder's third claimant changes nothing for anyone. Its second keeps the first from passing the key on.
	if before != len(claimants) && min(before, len(claimants)) < 2 && (holders > 0 || len(e.watchers) > 1 || !e.watchers[c]) {
		for watcher := range e.watchers {
			watcher.desk.stir(watcher.id)
		}
	}
}

// look fills in who else has each key. c may be nil. What c has itself is no obstacle, since its new version replaces that.
func (b *Book) look(c *claimant, claims []model.Claim) []model.Claim {
	looked := slices.Clone(claims)
	for i := range looked {
		claim := &looked[i]
		var holders map[string]map[*claimant]int
		if e := b.keys[KeyOf(*claim)]; e != nil {
			holders = e.holders
		}
		var rivals []string
		for holder, claimants := range holders {
			if holder != claim.Holder && (len(claimants) > 1 || claimants[c] == 0) {
				rivals = append(rivals, holder)
			}
		}
		// Among the service's own claims, as when a sidecar has its parent's tags, the earlier wins unless the later has the key.
		for j, own := range claims {
			if KeyOf(own) == KeyOf(*claim) && own.Holder != claim.Holder && (j < i || keeps(holders[own.Holder], c, KeyOf(own))) {
				rivals = append(rivals, own.Holder)
			}
		}
		claim.HeldBy, claim.Lost = "", false
		if len(rivals) > 0 {
			claim.HeldBy, claim.Lost = slices.Min(rivals), !keeps(holders[claim.Holder], c, KeyOf(*claim))
		}
	}
	return looked
}

// keeps reports whether c may count on a holder with these claimants to have a key. One
// that is passing it to another holder does not count, since its write may end either way.
func keeps(claimants map[*claimant]int, c *claimant, k Key) bool {
	for other := range claimants {
		if other == c || !other.passesOn(k) {
			return true
		}
	}
	return false
}

func (c *claimant) passesOn(k Key) bool {
	return slices.ContainsFunc(c.taken, func(next model.Claim) bool {
		return KeyOf(next) == k && slices.ContainsFunc(c.held, func(old model.Claim) bool { return KeyOf(old) == k && old.Holder != next.Holder })
	})
}

func (b *Book) isNew(claim model.Claim) bool {
	e := b.keys[KeyOf(claim)]
	return e == nil || e.holders[claim.Holder] == nil
}
