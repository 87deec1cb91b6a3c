package claims

import (
	"maps"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
)

// Desk is one door's way to a book. Its services go by IDs of the door's choice.
type Desk struct {
	book      *Book
	claimants map[model.Key]*claimant
	stirred   map[model.Key]bool
	changed   chan struct{}
}

// Open adds a door to a book.
func Open(b *Book) *Desk {
	d := &Desk{book: b, claimants: map[model.Key]*claimant{}, stirred: map[model.Key]bool{}, changed: make(chan struct{}, 1)}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.desks = append(b.desks, d)
	return d
}

// edit gives change the claimant with an ID, which lasts only while it has something.
func (d *Desk) edit(id model.Key, change func(*claimant)) {
	d.book.mu.Lock()
	defer d.book.mu.Unlock()
	c := d.claimants[id]
	if c == nil {
		c = &claimant{desk: d, id: id}
	}
	change(c)
	if len(c.held)+len(c.taken)+len(c.watched) > 0 {
		d.claimants[id] = c
	} else {
		delete(d.claimants, id)
	}
}

// Hold sets what the registered version of a service claims, whoever else has those keys. nil frees them.
func (d *Desk) Hold(id model.Key, claims []model.Claim) {
	d.edit(id, func(c *claimant) { d.book.replace(c, &c.held, claims) })
}

// Look returns the claims of a service's next version with their HeldBy and Lost, and takes nothing.
func (d *Desk) Look(id model.Key, claims []model.Claim) []model.Claim {
	d.book.mu.Lock()
	defer d.book.mu.Unlock()
	return d.book.look(d.claimants[id], claims)
}

// AnyIsNew reports whether a claim's holder does not have its key yet.
func (d *Desk) AnyIsNew(claims []model.Claim) bool {
	d.book.mu.Lock()
	defer d.book.mu.Unlock()
	return slices.ContainsFunc(claims, d.book.isNew)
}

// Take is Look, and takes all the keys unless one is lost to a hook that enforces. It reports
// whether it has. While the book is paused, it takes none if one that is enforced is new.
func (d *Desk) Take(id model.Key, claims []model.Claim) (looked []model.Claim, isTaken bool) {
	d.edit(id, func(c *claimant) {
		looked = d.book.look(c, claims)
		mustWait := d.book.pauses > 0 && slices.ContainsFunc(Enforced(claims), d.book.isNew)
		isTaken = !mustWait && !AnyDenies(looked)
		if isTaken {
			d.book.replace(c, &c.taken, claims)
		}
	})
	return looked, isTaken
}

// GiveBack ends a Take. After a write that has succeeded, call Hold first.
func (d *Desk) GiveBack(id model.Key) {
	d.edit(id, func(c *claimant) { d.book.replace(c, &c.taken, nil) })
}

// Watch has [Desk.Stirred] name a service whenever Look may have another answer for these claims. nil ends that.
func (d *Desk) Watch(id model.Key, claims []model.Claim) {
	d.edit(id, func(c *claimant) {
		for _, claim := range c.watched {
			delete(d.book.entry(KeyOf(claim)).watchers, c)
			d.book.dropIfEmpty(KeyOf(claim))
		}
		for _, claim := range claims {
			d.book.entry(KeyOf(claim)).watchers[c] = true
		}
		c.watched = claims
	})
}

// Forget frees all that a service has.
func (d *Desk) Forget(id model.Key) {
	d.Watch(id, nil)
	d.Hold(id, nil)
	d.GiveBack(id)
}

// Changed gets a value when a service has been stirred, or a pause has ended.
func (d *Desk) Changed() <-chan struct{} { return d.changed }

// Stirred returns the services to look at again, each once.
func (d *Desk) Stirred() []model.Key {
	d.book.mu.Lock()
	defer d.book.mu.Unlock()
	if len(d.stirred) == 0 {
		return nil
	}
	ids := slices.SortedFunc(maps.Keys(d.stirred), model.Key.Compare)
	d.stirred = map[model.Key]bool{}
	return ids
}

// Pause is [Pause] for the desk's book.
func (d *Desk) Pause() (resume func()) { return Pause(d.book) }

// Paused returns a channel that is closed when the pause ends, or nil if there is none.
func (d *Desk) Paused() <-chan struct{} {
	d.book.mu.Lock()
	defer d.book.mu.Unlock()
	if d.book.pauses == 0 {
		return nil
	}
	return d.book.resumed
}

func (d *Desk) stir(id model.Key) {
	d.stirred[id] = true
	d.signal()
}

func (d *Desk) signal() {
	select {
	case d.changed <- struct{}{}:
	default:
	}
}
