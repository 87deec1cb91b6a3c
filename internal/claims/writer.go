package claims

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// Writer is an engine's or a gateway's way to a table. Only the methods that take a context
// block or call back, so the engine may call the others under its lock.
type Writer struct {
	table     *Table
	claimants map[model.Key]*claimant
	woken     map[model.Key]bool
	changed   chan struct{}
	catchUp   CatchUp
}

// CatchUp has a writer enter what others have registered without telling it, as of a time or later.
type CatchUp func(ctx context.Context, since time.Time)

// Join adds a writer to a table. catchUp, unless nil, is called before any key gets a new holder.
func Join(t *Table, catchUp CatchUp) *Writer {
	w := &Writer{
		table: t, catchUp: catchUp,
		claimants: map[model.Key]*claimant{}, woken: map[model.Key]bool{}, changed: make(chan struct{}, 1),
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.writers = append(t.writers, w)
	if t.instances == nil {
		t.instances = map[model.Key][]*claimant{}
	}
	return w
}

func (w *Writer) locked(do func(*Table)) {
	w.table.mu.Lock()
	defer w.table.mu.Unlock()
	do(w.table)
}

func (w *Writer) change(id model.Key, change func(*claimant)) {
	w.locked(func(*Table) { w.edit(id, change) })
}

// Hold sets what an instance that the writer has registered claims, whoever else has those keys.
// What it claimed before is free at once, and so is what another writer has only observed of it.
func (w *Writer) Hold(id model.Key, claims []model.Claim) {
	w.locked(func(t *Table) {
		t.counting.progress++
		w.edit(id, func(c *claimant) {
			if !c.isGivenUp {
				c.enter(claims)
				c.isKnown = true
			}
		})
		t.supersede(id, len(claims) > 0)
	})
}

// supersede drops what others have only observed of an instance, and if it has claims what it had before it returned.
func (t *Table) supersede(id model.Key, hasClaims bool) {
	for _, other := range slices.Clone(t.instances[withoutCase(id)]) {
		if !other.isKnown {
			other.writer.edit(other.id, func(c *claimant) {
				c.held = nil
				if hasClaims {
					c.kept = nil
				}
			})
		}
	}
}

// Observe is Hold for an instance that someone else has registered. A writer that knows it has the last word.
func (w *Writer) Observe(id model.Key, claims []model.Claim) {
	w.locked(func(t *Table) {
		t.counting.progress++
		if w.isKnownToAnother(id) {
			claims = nil
		}
		w.edit(id, func(c *claimant) {
			c.enter(claims)
			c.isKnown = false
		})
	})
}

// IsKnownToAnother reports whether another writer holds an instance's claims, so that it need not be observed.
func (w *Writer) IsKnownToAnother(id model.Key) (isKnown bool) {
	w.locked(func(*Table) { isKnown = w.isKnownToAnother(id) })
	return isKnown
}

func (w *Writer) isKnownToAnother(id model.Key) bool {
	return slices.ContainsFunc(w.table.instances[withoutCase(id)], func(c *claimant) bool { return c.isKnown && c.writer != w })
}

// Leave says that an instance is no longer registered. Its holders keep their keys for the grace.
func (w *Writer) Leave(id model.Key) {
	w.change(id, func(c *claimant) {
		c.leave()
		c.isKnown, c.isUnverified, c.isGivenUp = false, false, false
	})
}

// Withdraw says that an instance is gone for good. Its keys are free at once.
func (w *Writer) Withdraw(id model.Key) {
	w.change(id, func(c *claimant) { c.held, c.kept, c.unsure, c.isKnown = nil, nil, nil, false })
}

// CannotVerify says that the writer would not see an instance go. Its keys then follow the storage, where the
// coordinator may start their grace, or a user release them. It reports whether one of those has happened.
func (w *Writer) CannotVerify(id model.Key) (isGone bool) {
	w.change(id, func(c *claimant) { c.isUnverified, isGone = true, c.isGivenUp })
	return isGone
}

// Look returns the claims of an instance's next version with who else has their keys, and takes nothing.
// A denial is not final while holders are being counted, or before the storage has been read.
func (w *Writer) Look(id model.Key, claims []model.Claim) (decided []model.Claim, isFinal bool) {
	w.locked(func(t *Table) {
		decided = t.look(id, claims)
		isFinal = !slices.ContainsFunc(keysOfDenials(decided), func(k Key) bool {
			return t.counting.open > 0 || t.store != nil && t.store.readFirst(k)
		})
	})
	return decided, isFinal
}

// AnyIsNew reports whether a claim's holder does not have its key in this process yet.
func (w *Writer) AnyIsNew(claims []model.Claim) (isNew bool) {
	w.locked(func(t *Table) { isNew = slices.ContainsFunc(claims, t.isNew) })
	return isNew
}

// Watch has [Writer.Woken] name an instance whenever Look may have another answer for these claims. nil ends that.
func (w *Writer) Watch(id model.Key, claims []model.Claim) {
	w.locked(func(*Table) {
		var watched []model.Claim
		if c := w.claimants[id]; c != nil {
			watched = c.watched
		}
		if !slices.Equal(watched, claims) { // the engine says it again at every step of a service
			w.edit(id, func(c *claimant) { c.watched = claims })
		}
	})
}

// Changed gets a value when an instance has been woken.
func (w *Writer) Changed() <-chan struct{} { return w.changed }

// Woken returns the instances to look at again, each once.
func (w *Writer) Woken() (ids []model.Key) {
	w.locked(func(*Table) {
		if len(w.woken) > 0 {
			ids, w.woken = slices.SortedFunc(maps.Keys(w.woken), model.Key.Compare), map[model.Key]bool{}
		}
	})
	return ids
}

func (w *Writer) wake(id model.Key) {
	w.woken[id] = true
	signal(w.changed)
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
