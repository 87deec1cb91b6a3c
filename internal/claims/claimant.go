package claims

import (
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// claimant is one instance, as one writer knows it. Its lists are replaced, and never changed in place.
type claimant struct {
	writer *Writer
	// id is as the writer spells it, and instance is that without case.
	id, instance model.Key
	// isKnown is set while it is registered and the writer knows how it came to be.
	isKnown bool
	// isUnverified is set if the writer would not see it go. isGivenUp is set once the storage has said that it has.
	isUnverified, isGivenUp bool
	// held are the claims of the registered version, and writes those that are under way.
	held   []model.Claim
	writes []*Write
	// kept are those of a version that has left, and unsure those of writes of unknown result. Both end at keptUntil.
	kept, unsure []model.Claim
	keptUntil    time.Time
	watched      []model.Claim
}

// place is where a table has one claim of a claimant.
type place struct {
	claim *model.Claim
	stage stage
}

func (c *claimant) places() (places []place) {
	add := func(list []model.Claim, at, ifChangingHands stage) {
		for i, claim := range list {
			if at != ifChangingHands && c.isChangingHands(KeyOf(claim)) {
				places = append(places, place{&list[i], ifChangingHands})
			} else {
				places = append(places, place{&list[i], at})
			}
		}
	}
	add(c.held, registered, changing)
	add(c.kept, departed, unsure)
	add(c.unsure, unsure, unsure)
	add(c.watched, watching, watching)
	for _, w := range c.writes {
		add(w.asked, asked, asked)
		add(w.granted, granted, changing)
	}
	return places
}

// isChangingHands reports whether a write, under way or of unknown result, has a key for other holders than
// the version before it. Nobody may then count on either, since the write may end both ways.
func (c *claimant) isChangingHands(k Key) bool {
	if len(c.writes)+len(c.unsure) == 0 {
		return false
	}
	before := holdersOf(k, c.held)
	if before == nil {
		before = holdersOf(k, c.kept)
	}
	differs := func(next []model.Claim) bool {
		after := holdersOf(k, next)
		return before != nil && after != nil && !slices.Equal(before, after)
	}
	return differs(c.unsure) || slices.ContainsFunc(c.writes, func(w *Write) bool { return differs(w.claims()) })
}

func holdersOf(k Key, claims []model.Claim) (holders []string) {
	for _, claim := range claims {
		if KeyOf(claim) == k {
			holders = append(holders, claim.Holder)
		}
	}
	slices.Sort(holders)
	return slices.Compact(holders)
}

// contains goes by the key and the share.
func contains(claims []model.Claim, claim model.Claim) bool {
	return slices.ContainsFunc(claims, func(c model.Claim) bool { return KeyOf(c) == KeyOf(claim) && ShareOf(c) == ShareOf(claim) })
}

func without(claims, others []model.Claim) []model.Claim {
	return slices.DeleteFunc(slices.Clone(claims), func(c model.Claim) bool { return contains(others, c) })
}

// edit is the one way to change a claimant, which lasts only while it has something. It needs the lock.
func (w *Writer) edit(id model.Key, change func(*claimant)) {
	t, c := w.table, w.claimants[id]
	if c == nil {
		c = &claimant{writer: w, id: id, instance: withoutCase(id)}
		w.claimants[id], t.instances[c.instance] = c, append(t.instances[c.instance], c)
	}
	from, next := c.places(), *c
	change(&next)
	to := next.places()
	if !next.keptUntil.Equal(c.keptUntil) { // a holding reads the time from the claimant, so it must see both
		t.move(c, slices.DeleteFunc(slices.Clone(from), func(p place) bool { return !p.stage.hasLeft() }), nil)
	}
	*c = next
	t.move(c, from, to)
	if len(to)+len(c.writes) > 0 || c.isKnown {
		return
	}
	delete(w.claimants, id)
	t.instances[c.instance] = slices.DeleteFunc(t.instances[c.instance], func(other *claimant) bool { return other == c })
	if len(t.instances[c.instance]) == 0 {
		delete(t.instances, c.instance)
	}
}

// enter sets the claims of the registered version. One that has any ends the grace of an earlier one.
func (c *claimant) enter(claims []model.Claim) {
	if len(claims) > 0 {
		c.kept = stillKept(c.kept, claims)
	}
	c.replaceHeld(claims)
}

// replaceHeld frees the keys that the next version lacks, but gives the grace to those that a probe has taken away.
// Otherwise a rival could take a primary's route between its demotion and the next promotion.
func (c *claimant) replaceHeld(next []model.Claim) {
	if dropped := stillKept(c.held, next); len(dropped) > 0 {
		c.kept = Union(dropped, c.kept)
		c.keepUntil(Deadline(c.writer.table.gracePeriod()))
	}
	c.held = next
}

// stillKept returns the claims that outlast their version: those that follow a probe, of keys that the next version lacks.
func stillKept(claims, next []model.Claim) (kept []model.Claim) {
	for _, claim := range claims {
		if claim.FollowsProbe && holdersOf(KeyOf(claim), next) == nil {
			kept = append(kept, claim)
		}
	}
	return kept
}

// leave starts the grace of the registered version.
func (c *claimant) leave() {
	if len(c.held) > 0 {
		c.held, c.kept = nil, Union(c.held, c.kept)
		c.keepUntil(Deadline(c.writer.table.gracePeriod()))
	}
}

// keepUntil sets the end of kept and unsure.
func (c *claimant) keepUntil(until time.Time) {
	w, id := c.writer, c.id
	c.keptUntil = until
	time.AfterFunc(time.Until(until), func() {
		w.change(id, func(c *claimant) {
			if c.keptUntil.Equal(until) {
				c.kept, c.unsure = nil, nil
			}
		})
	})
}
