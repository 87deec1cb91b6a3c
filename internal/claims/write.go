package claims

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// unsureTime is the least for which a write of unknown result keeps its keys, so that a listing can find it.
const unsureTime = time.Minute

// ErrLost is for a write whose claims must be looked at again, since another holder has one of their keys.
var ErrLost = errors.New("another holder has the key")

// Write is the life of a registration's claims: [Writer.Begin], [Write.Confirm], the call to Consul, and [Write.End].
type Write struct {
	writer *Writer
	id     model.Key
	began  time.Time
	// Each claim is asked until it is confirmed, and then granted. Both belong to the lock of the table.
	asked, granted []model.Claim
	hasEnded       bool
}

// Begin asks for the keys of an instance's next version, all or none, and keeps rivals from them until End. It
// returns nil if one is lost, or must wait for a count. A watching instance is woken when that may change.
func (w *Writer) Begin(id model.Key, claims []model.Claim) (write *Write) {
	w.locked(func(t *Table) {
		if !t.mustWait(claims) && !AnyDenies(t.look(id, claims)) {
			write = &Write{writer: w, id: id, began: time.Now(), asked: claims}
			w.edit(id, func(c *claimant) { c.writes = append(slices.Clip(c.writes), write) })
		}
	})
	return write
}

// Confirm asks the agent and the storage what the table may not know. A holder that is registered
// in this process needs neither. After any error the write must not be made, and must still be ended.
func (w *Write) Confirm(ctx context.Context) error {
	var writers []*Writer
	w.writer.locked(func(t *Table) {
		if slices.ContainsFunc(Enforced(w.asked), t.isNew) {
			writers = t.writers
		}
	})
	for _, writer := range writers {
		if writer.catchUp != nil {
			writer.catchUp(ctx, w.began)
		}
	}
	var isGranted bool
	var store *Store
	var rest []model.Claim
	w.writer.locked(func(t *Table) {
		isGranted = w.grant(func(c model.Claim) bool { return t.store == nil || !isEnforced(c) || t.has(c, registered) })
		store, rest = t.store, w.asked
	})
	if !isGranted {
		return ErrLost
	} else if len(rest) == 0 {
		return nil
	}
	return store.take(ctx, w, rest)
}

// grant asks the rule again. Unless a key is lost, it grants the claims that pass a test. It needs the lock.
func (w *Write) grant(test func(model.Claim) bool) (isGranted bool) {
	if w.hasEnded || AnyDenies(w.writer.table.look(w.id, w.claims())) {
		return false
	}
	w.writer.edit(w.id, func(*claimant) { w.asked, w.granted = shift(w.asked, w.granted, test) })
	return true
}

// revoke undoes a grant that the storage has not taken. It needs the lock.
func (w *Write) revoke(test func(model.Claim) bool) {
	w.writer.edit(w.id, func(*claimant) { w.granted, w.asked = shift(w.granted, w.asked, test) })
}

// shift returns two lists after the claims that pass a test have gone from the first to the second.
func shift(from, to []model.Claim, test func(model.Claim) bool) (newFrom, newTo []model.Claim) {
	newFrom = slices.DeleteFunc(slices.Clone(from), test)
	return newFrom, slices.Concat(to, without(from, newFrom))
}

func (w *Write) claims() []model.Claim { return slices.Concat(w.granted, w.asked) }

// End says how the write went. The claims of one that was made are now the registered ones. Those
// of a write of unknown result keep rivals out for the grace, in which a listing finds it if it was made.
func (w *Write) End(outcome model.Outcome) {
	w.writer.locked(func(*Table) {
		w.hasEnded = true
		w.writer.edit(w.id, func(c *claimant) {
			c.writes = slices.DeleteFunc(slices.Clone(c.writes), func(other *Write) bool { return other == w })
			if added := without(w.granted, c.held); outcome == model.MaybeWritten && len(added) > 0 {
				c.unsure = Union(added, c.unsure)
				c.keepUntil(Deadline(max(w.writer.table.gracePeriod(), unsureTime)))
			} else if outcome == model.Written {
				c.kept, c.unsure, c.isKnown, c.isGivenUp = stillKept(c.kept, w.claims()), nil, true, false
				c.replaceHeld(w.claims())
			}
		})
		if outcome == model.Written {
			w.writer.table.supersede(w.id, true)
		}
	})
}
