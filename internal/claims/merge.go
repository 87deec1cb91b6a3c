package claims

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// All that follows needs the lock of the table.

// takeIn shows the table an entry that has just been read.
func (s *Store) takeIn(e Entry) {
	t := s.table
	for _, h := range t.keyState(e.Key).holdings {
		if h.synced == (Use{}) {
			continue
		}
		i := slices.IndexFunc(e.Uses, h.isStoredAs(t.member))
		if c := h.named; (i < 0 || e.Uses[i].HasLeft()) && h.claimants[registered][c] != nil && c.isUnverified {
			c.writer.edit(c.id, func(c *claimant) {
				c.leave()
				c.isGivenUp = true
			})
		}
		if i < 0 {
			h.synced = Use{}
			s.release(h)
		}
	}
	for _, use := range e.Uses {
		if use.Member == t.member {
			s.inherit(e.Key, use)
		}
	}
	state := t.keyState(e.Key)
	stored := s.usesOfOthers(state, e)
	isNews := state.readAt.IsZero() || !slices.Equal(stored, state.stored)
	state.stored, state.readAt = stored, time.Now()
	if isNews {
		state.wake(nil)
	}
	t.tidy(state)
}

// isStoredAs returns a test for the holding's own use.
func (h *holding) isStoredAs(member string) func(Use) bool {
	return func(u Use) bool { return u.Member == member && u.Share() == h.share }
}

// release ends the grace of a holding whose use someone has deleted from the storage.
func (s *Store) release(h *holding) {
	released := []model.Claim{{Hook: h.of.key.Hook, Key: h.of.key.Key, Holder: h.share.Holder, Partial: h.share.Partial}}
	for _, at := range []stage{departed, unsure} {
		for c := range maps.Clone(h.claimants[at]) {
			c.writer.edit(c.id, func(c *claimant) { c.kept, c.unsure = without(c.kept, released), without(c.unsure, released) })
		}
	}
}

// inherit takes over a use in the process's own name that is from before its start, or back from a snapshot.
// Its instance counts as one that has left, until a writer says otherwise.
func (s *Store) inherit(k Key, use Use) {
	t, id := s.table, model.Key{Node: use.Node, Namespace: use.Namespace, ID: use.ID}
	claim := model.Claim{Hook: k.Hook, Key: k.Key, Holder: use.Holder, Partial: use.Partial, Service: use.Service, Presumed: use.Presumed}
	hasOtherClaims := slices.ContainsFunc(t.instances[withoutCase(id)], func(c *claimant) bool { return len(c.held) > 0 })
	h := t.holding(&claim)
	if !h.isOwn && !hasOtherClaims && !use.IsOver() {
		s.heir.edit(id, func(c *claimant) {
			c.kept = Union(c.kept, []model.Claim{claim})
			if until := cmp.Or(use.Until, Deadline(t.gracePeriod())); until.After(c.keptUntil) {
				c.keepUntil(until)
			}
		})
	}
	if h = t.holding(&claim); h.synced == (Use{}) {
		h.isOwn, h.synced = true, use
	}
}

// usesOfOthers returns those of an entry that stay, and that no holding stands for. During a count that
// includes the process's own, unless their holders are registered: an instance may be yet to be counted.
func (s *Store) usesOfOthers(state *keyState, e Entry) (uses []Use) {
	for _, use := range e.Uses {
		switch h := state.holdings[use.Share()]; {
		case use.IsOver():
		case use.Member != s.table.member:
			uses = append(uses, use)
		case s.table.counting.open > 0 && !use.HasLeft() && (h == nil || len(h.claimants[registered]) == 0):
			uses, s.postponed[e.Key] = append(uses, use), true
		}
	}
	return uses
}

// usesToStore returns what an entry that has been taken in should have.
func (s *Store) usesToStore(e Entry) []Use {
	t := s.table
	state := t.keyState(e.Key)
	uses := slices.Clone(state.stored)
	for _, h := range state.holdings {
		own := h.storedUse()
		isSame := h.isStoredAs(t.member)
		if own == (Use{}) || own.HasLeft() && slices.ContainsFunc(uses, isSame) {
			continue
		}
		own.Member = t.member
		if i := slices.IndexFunc(e.Uses, isSame); i >= 0 && !own.HasLeft() {
			own.Confirmed = e.Uses[i].Confirmed
			if e.Uses[i].HasLeft() && h.synced != (Use{}) && !h.synced.HasLeft() { // the coordinator has started its grace
				own.Confirmed = Deadline(0)
			}
		}
		uses = append(slices.DeleteFunc(uses, isSame), own)
	}
	return uses
}

// noteStored follows a sync that has left an entry as given. It returns the entry with only the
// process's own uses, and whether the folder may have others.
func (s *Store) noteStored(e Entry) (own Entry, isNews bool) {
	state := s.table.keyState(e.Key)
	own = Entry{Key: e.Key, Uses: slices.DeleteFunc(slices.Clone(e.Uses), func(u Use) bool { return u.Member != s.table.member })}
	isNews, state.noted = len(own.Uses) == 0 || !slices.Equal(own.Uses, state.noted), own.Uses
	for _, h := range state.holdings {
		h.synced = Use{}
		if i := slices.IndexFunc(e.Uses, h.isStoredAs(s.table.member)); i >= 0 {
			h.synced = e.Uses[i]
		} else if h.storedUse() == (Use{}) {
			h.isOwn = false
		}
	}
	s.table.tidy(state)
	return own, isNews
}

// planRead sets the time at which a key is read again without a change here: when a stored grace
// ends, and while holders differ, since the other may give the key up or someone may release it.
func (s *Store) planRead(state *keyState) {
	now := time.Now()
	var due time.Time
	earlier := func(t time.Time) {
		if due.IsZero() || t.Before(due) {
			due = t
		}
	}
	isContested := false
	for _, use := range state.stored {
		isContested = isContested || state.hasRivalOf(use.Share())
		if use.HasLeft() && use.Until.After(now) {
			earlier(use.Until)
		}
	}
	for _, h := range state.holdings {
		mayEndElsewhere := len(state.stored)+len(h.claimants[departed])+len(h.claimants[unsure]) > 0
		isContested = isContested || mayEndElsewhere && state.hasRivalOf(h.share)
	}
	switch {
	case isContested:
		state.contestedAt = cmp.Or(state.contestedAt, now)
		// Keys that are due at one moment are read together.
		period := min(max(now.Sub(state.contestedAt)/10, shortestPoll), longestPoll).Truncate(shortestPoll)
		earlier(now.Add(period).Truncate(period))
	case len(state.holdings) == 0 && len(state.stored) > 0: // kept for a moment, for the registration that has lost it
		earlier(now.Add(2 * shortestPoll))
		fallthrough
	default:
		state.contestedAt = time.Time{}
	}
	if due.IsZero() || state.nextRead != nil && !due.Before(state.readDue) {
		return
	}
	if state.nextRead != nil {
		state.nextRead.Stop()
	}
	state.readDue, state.nextRead = due, time.AfterFunc(due.Sub(now), func() { s.locked(func() { s.readAgain(state) }) })
}

// hasRivalOf reports whether the process has or wants a share of the key that excludes a given one.
func (s *keyState) hasRivalOf(share Share) bool {
	for other := range s.holdings {
		if other.Excludes(share) {
			return true
		}
	}
	return false
}

func (s *Store) readAgain(state *keyState) {
	if s.table.keys[state.key] != state {
		return
	}
	state.nextRead = nil
	if len(state.holdings) > 0 || s.busy[state.key] != nil {
		if slices.ContainsFunc(state.stored, Use.IsOver) {
			state.wake(nil)
		}
		s.touch(state.key)
	} else {
		delete(s.table.keys, state.key)
	}
}
