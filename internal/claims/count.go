package claims

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// counting is whether a table has all that is registered. At a start and at each change of
// hooks the writers count: they ask the hooks what each registered instance claims, and enter that.
type counting struct {
	// open is the number of counts under way, and first those of them that may bring instances which were never seen.
	open, first int
	// ended is closed when none is left.
	ended chan struct{}
	// rules identifies the hooks that make claims, and counted those with which the last count ended. Both may be empty.
	rules, counted string
	// progress grows with each instance that is entered.
	progress int
}

// Configure comes before the writers learn of new hooks, and done after that. rules identifies the hooks
// that make claims: while it stays the same, a count can only rename holders, and a free key need not wait for it.
func Configure(t *Table, rules string, grace time.Duration) (done func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	isStart := t.counting.rules == ""
	t.grace, t.counting.rules = grace, rules
	if rules != t.counting.counted {
		t.counting.counted = ""
	}
	for _, w := range t.writers { // what has left cannot be judged again, and its holder may have been renamed
		for id, c := range w.claimants {
			if len(c.kept) > 0 && !isStart {
				w.edit(id, func(c *claimant) { c.kept = Presumed(c.kept) })
			}
		}
	}
	return t.count(0)
}

// Count says that the writer is entering all that it has, until done is called, which may be done twice.
func (w *Writer) Count() (done func()) {
	w.locked(func(t *Table) { done = t.count(0) })
	return done
}

// CountFirst is Count for a writer that has yet to learn what is registered.
func (w *Writer) CountFirst() (done func()) {
	w.locked(func(t *Table) { done = t.count(1) })
	return done
}

func (t *Table) count(first int) (done func()) {
	c := &t.counting
	if c.open == 0 {
		c.ended = make(chan struct{})
	}
	c.open++
	c.first += first
	return sync.OnceFunc(func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		c.open--
		c.first -= first
		if c.open == 0 {
			c.counted = c.rules
		}
		if c.open == 0 || c.first == 0 && first > 0 {
			close(c.ended)
			c.ended = make(chan struct{})
			for _, state := range t.keys {
				state.wake(nil)
			}
		}
		if c.open == 0 && t.store != nil {
			t.store.afterCount()
		}
	})
}

// mustWait reports whether a claim is for a key that may be in use by an instance that has yet to be counted.
func (t *Table) mustWait(claims []model.Claim) bool {
	c := t.counting
	return c.open > 0 && (c.first > 0 || c.counted == "") && slices.ContainsFunc(Enforced(claims), t.isNew)
}

// ErrNotCounted is for claims that wait for a count which has come to a halt.
var ErrNotCounted = errors.New("what is registered has not been read and judged")

// Await is Look for a caller that can wait. It returns once Begin would agree, or with a denial that rests on a
// fresh read of the storage. It waits for a count as long as that enters an instance within each span of patience.
func (w *Writer) Await(ctx context.Context, id model.Key, claims []model.Claim, patience time.Duration) ([]model.Claim, error) {
	isFresh, isStalled := false, false
	for {
		var (
			decided       []model.Claim
			before        counting
			waits, isLost bool
			store         *Store
		)
		w.locked(func(t *Table) {
			decided, before, store = t.look(id, claims), t.counting, t.store
			isLost = AnyDenies(decided)
			waits = t.mustWait(claims) || isLost && t.counting.open > 0
		})
		switch {
		case waits && !isStalled:
			select {
			case <-before.ended:
			case <-ctx.Done():
				return decided, ctx.Err()
			case <-time.After(patience):
				w.locked(func(t *Table) { isStalled = t.counting.progress == before.progress })
			}
		case isLost && store != nil && !isFresh:
			store.refresh(ctx, decided)
			isFresh = true
		case waits && !isLost:
			return decided, ErrNotCounted
		default:
			return decided, nil
		}
	}
}
