// Package claims keeps who holds which key.
//
// A [Table] has the uses of one process: its engine and its gateway each have a [Writer], by which they enter what is
// registered, and take the keys of a write with Begin, Confirm and End. A [Store] keeps a [Storage] equal to the
// table, and shows it the uses of other processes. Whether an instance may take a key is decided in rule.go alone.
package claims

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// DefaultGrace is how long a holder keeps a key after its last instance has left.
const DefaultGrace = 10 * time.Minute

// Table is one scope of claims. The zero value is ready.
type Table struct {
	mu      sync.Mutex
	keys    map[Key]*keyState
	writers []*Writer
	// instances has the claimants by their IDs without case. Two writers may know of one instance.
	instances map[model.Key][]*claimant
	grace     time.Duration
	counting  counting
	// member is the process's name in stored uses, and store is nil if there are none.
	member string
	store  *Store
}

// keyState is one key. It has several holders only if they have parts of it, or were registered before they met.
type keyState struct {
	key      Key
	holdings map[Share]*holding
	// stored are the uses that the storage had at readAt, but for those that the holdings stand for.
	stored []Use
	readAt time.Time
	// noted are the process's own uses as its folder has them, in a fleet.
	noted []Use
	// nextRead fires at readDue. contestedAt is zero unless a holder here and a stored one differ.
	nextRead             *time.Timer
	readDue, contestedAt time.Time
}

// stage is how a claimant stands to a key. The first five are stored, and the earlier stands for the later.
type stage int

const (
	registered stage = iota
	granted          // a write may go ahead
	changing         // registered or granted, while a write would give the key to another holder
	departed         // gone, and within the grace
	unsure           // departed or perhaps written, where it is not known which holder has the key
	asked            // a write has begun, and is not confirmed
	watching         // to be woken when the answer may change
	stages
)

func (s stage) hasLeft() bool { return s == departed || s == unsure }

// holding is one share of one key, in this process.
type holding struct {
	of        *keyState
	share     Share
	claimants [stages]map[*claimant]*model.Claim
	// named is the claimant that the stored use names. It stays while it can, since each change is a write.
	named *claimant
	// isOwn is set from the holder's first use here until the storage has been cleared of it.
	// synced is that use as the storage was last seen to have it.
	isOwn  bool
	synced Use
}

// summary is all that other claimants and the storage can tell of a holding.
type summary struct {
	use Use
	// count stops at two: the second claimant keeps the first from passing the key on, and a third changes nothing.
	count int
}

// Grace returns how long a holder keeps a key after its last instance has left.
func Grace(t *Table) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.gracePeriod()
}

func (t *Table) gracePeriod() time.Duration { return cmp.Or(t.grace, DefaultGrace) }

func (t *Table) keyState(k Key) *keyState {
	if t.keys == nil {
		t.keys = map[Key]*keyState{}
	}
	if t.keys[k] == nil {
		t.keys[k] = &keyState{key: k, holdings: map[Share]*holding{}}
	}
	return t.keys[k]
}

func (t *Table) holding(claim *model.Claim) *holding {
	state, share := t.keyState(KeyOf(*claim)), ShareOf(*claim)
	if state.holdings[share] == nil {
		state.holdings[share] = &holding{of: state, share: share}
	}
	return state.holdings[share]
}

// pick returns a claimant at a stage that is not the given instance, or nil. Of the departed it is the last to go.
func (h *holding) pick(at stage, except model.Key) (picked *claimant) {
	for c := range h.claimants[at] {
		switch {
		case c.instance == except:
		case !at.hasLeft():
			return c
		case picked == nil || c.keptUntil.After(picked.keptUntil):
			picked = c
		}
	}
	return picked
}

func (h *holding) use(c *claimant, at stage) Use {
	claim := h.claimants[at][c]
	use := Use{Holder: claim.Holder, Partial: claim.Partial, Service: claim.Service, Presumed: claim.Presumed}
	use.Node, use.Namespace, use.ID = c.id.Node, c.id.Namespace, c.id.ID
	use.Tentative = at == changing || at == unsure || at == asked
	if at.hasLeft() {
		use.Until = c.keptUntil
	}
	return use
}

// storedUse returns what the storage should have for the holding, without its member, or else the zero value.
func (h *holding) storedUse() Use {
	for at := range asked {
		if len(h.claimants[at]) == 0 {
			continue
		}
		if at.hasLeft() || h.claimants[at][h.named] == nil {
			h.named = h.pick(at, model.Key{})
		}
		if isEnforced(*h.claimants[at][h.named]) {
			use := h.use(h.named, at)
			use.Several, use.Guarded = len(h.claimants[registered]) > 1, true
			return use
		}
	}
	return Use{}
}

func (h *holding) count(before stage) (n int) {
	for at := range before {
		n += len(h.claimants[at])
	}
	return n
}

func (h *holding) summary() summary { return summary{h.storedUse(), min(h.count(watching), 2)} }

// usesOf returns the uses of a key that bear on one instance. A few of each holder stand for all.
func (t *Table) usesOf(k Key, instance model.Key) (uses keyUses) {
	state := t.keys[k]
	if state == nil {
		return uses
	}
	for _, c := range t.instances[instance] {
		for _, claim := range slices.Concat(c.held, c.kept) {
			if KeyOf(claim) == k {
				uses.own = append(uses.own, Use{Holder: claim.Holder, Partial: claim.Partial, Service: claim.Service})
			}
		}
	}
	for _, h := range state.holdings {
		for at := range watching {
			if at.hasLeft() && h.pick(registered, instance) != nil {
				continue
			}
			if c := h.pick(at, instance); c != nil {
				uses.others = append(uses.others, h.use(c, at))
			}
		}
	}
	instance = t.onOwnNode(instance)
	for _, use := range state.stored {
		isOwn := use.Instance() == instance
		if !use.IsOver() && isOwn && (!use.Tentative || !use.HasLeft()) {
			uses.own = append(uses.own, use)
		}
		if !use.IsOver() && (!isOwn || use.Several) {
			uses.others = append(uses.others, use)
		}
	}
	return uses
}

// onOwnNode names the node of an instance of the process's own agent.
func (t *Table) onOwnNode(instance model.Key) model.Key {
	return model.NewKey(cmp.Or(instance.Node, nodeOf(t.member)), instance.Namespace, instance.ID)
}

func (t *Table) look(id model.Key, claims []model.Claim) []model.Claim {
	instance := withoutCase(id)
	return decide(claims, func(k Key) keyUses { return t.usesOf(k, instance) })
}

func withoutCase(id model.Key) model.Key { return model.NewKey(id.Node, id.Namespace, id.ID) }

// has reports whether a claim's holder has its key in this process, at one of some stages.
func (t *Table) has(claim model.Claim, at ...stage) bool {
	state := t.keys[KeyOf(claim)]
	return state != nil && state.holdings[ShareOf(claim)] != nil &&
		slices.ContainsFunc(at, func(at stage) bool { return len(state.holdings[ShareOf(claim)].claimants[at]) > 0 })
}

func (t *Table) isNew(claim model.Claim) bool { return !t.has(claim, registered, changing, departed) }

// move replaces the places of a claimant, and tells those whom that concerns.
func (t *Table) move(c *claimant, from, to []place) {
	before := map[*holding]summary{}
	for _, p := range slices.Concat(from, to) {
		if h := t.holding(p.claim); before[h] == (summary{}) {
			before[h] = h.summary()
		}
	}
	for _, p := range from {
		delete(t.holding(p.claim).claimants[p.stage], c)
	}
	for _, p := range to {
		h := t.holding(p.claim)
		if h.claimants[p.stage] == nil {
			h.claimants[p.stage] = map[*claimant]*model.Claim{}
		}
		h.claimants[p.stage][c] = p.claim
	}
	for h, was := range before {
		now := h.summary()
		if now != was {
			h.of.wake(h)
		}
		if now.use != was.use && t.store != nil {
			h.isOwn = true
			t.store.touch(h.of.key)
		}
	}
	for h := range before {
		t.tidy(h.of)
	}
}

// wake wakes the watchers whose answers may follow a holding, or with nil all of them.
func (s *keyState) wake(changed *holding) {
	hasRival := len(s.holdings) > 1 || slices.ContainsFunc(s.stored, func(u Use) bool { return changed != nil && u.Share() != changed.share })
	if changed != nil && !hasRival {
		return
	}
	for _, h := range s.holdings {
		for c := range h.claimants[watching] {
			c.writer.wake(c.id)
		}
	}
}

// tidy drops what is left of a key that nothing refers to.
func (t *Table) tidy(s *keyState) {
	for share, h := range s.holdings {
		if h.count(stages) == 0 && !h.isOwn {
			delete(s.holdings, share)
		}
	}
	if t.store != nil {
		t.store.planRead(s)
	}
	if len(s.holdings)+len(s.stored) == 0 && s.nextRead == nil {
		delete(t.keys, s.key)
	}
}

// Load returns a table with what a storage has, for a command that acts for a member and stores nothing. What that
// member has on its agent is left out, since the command reads the agent. With an error it has what could be read.
func Load(ctx context.Context, storage Storage, member string) (*Table, error) {
	t := &Table{member: member}
	entries, err := storage.List(ctx)
	for _, e := range entries {
		err = cmp.Or(err, e.Damage)
		t.keyState(e.Key).stored = slices.DeleteFunc(e.Uses, func(u Use) bool {
			return u.Member == member && u.Instance().Node == nodeOf(member) && !u.HasLeft()
		})
	}
	return t, err
}
