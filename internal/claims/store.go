package claims

import (
	"context"
	"errors"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
)

// A Store keeps the claims of hooks that enforce beyond one process. It learns of the book through its [Link].
type Store interface {
	// Settle takes keys for the services that have taken them in the book, all or none. If others hold
	// one, it tells its link who, and returns ErrLost.
	Settle(ctx context.Context, wanted []model.Claim) error
	// Touch says that the book's own uses of a key have changed. It must not block, or call the link.
	Touch(Key)
}

// ErrLost is for claims that must be looked at again, since another process holds one of their keys.
var ErrLost = errors.New("another holder has the key")

// Key is a key with its hook.
type Key struct {
	Hook string `json:"hook"`
	Key  string `json:"key"`
}

// KeyOf returns the key that a claim is for.
func KeyOf(c model.Claim) Key { return Key{c.Hook, c.Key} }

// Use is one service's claim to a key.
type Use struct {
	Holder, Service string
	ID              model.Key
}

// Link is a store's way to a book. It has a desk, whose services stand for the holders in other processes.
type Link struct{ desk *Desk }

// Attach gives a book its store, or with nil only a way to enter what others hold. It comes before any door's first claim.
func Attach(b *Book, store Store) *Link {
	link := &Link{Open(b)}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.store, b.others = store, link.desk
	return link
}

// SetOthers says who has a key in other processes.
func (l *Link) SetOthers(k Key, holders []string) {
	var held []model.Claim
	for _, holder := range holders {
		held = append(held, model.Claim{Hook: k.Hook, Key: k.Key, Holder: holder})
	}
	l.desk.Hold(model.Key{Node: k.Hook, ID: k.Key}, held)
}

// IsPaused reports whether the book may lack claims of what is registered.
func (l *Link) IsPaused() bool { return l.desk.Paused() != nil }

// Own returns the process's own enforced uses of a key: those of registered services, those taken for
// a write, and the holders of all that is watched.
func (l *Link) Own(k Key) (held, taken []Use, watching []string) {
	b := l.desk.book
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.keys[k]
	if e == nil {
		return nil, nil, nil
	}
	usesIn := func(c *claimant, list []model.Claim) (uses []Use) {
		for _, claim := range list {
			if KeyOf(claim) == k && claim.Mode == "" && c.desk != l.desk {
				uses = append(uses, Use{Holder: claim.Holder, Service: claim.Service, ID: c.id})
			}
		}
		return uses
	}
	for _, claimants := range e.holders {
		for c := range claimants {
			held, taken = append(held, usesIn(c, c.held)...), append(taken, usesIn(c, c.taken)...)
		}
	}
	for c := range e.watchers {
		for _, use := range usesIn(c, c.watched) {
			watching = append(watching, use.Holder)
		}
	}
	return held, taken, watching
}

// Confirm settles what a service has taken with the book's store, if it has one. It blocks, unlike
// the other methods. A claim that a registered service of this process makes already needs no store.
func (d *Desk) Confirm(ctx context.Context, id model.Key) error {
	b := d.book
	var wanted []model.Claim
	b.mu.Lock()
	store := b.store
	if c := d.claimants[id]; c != nil && store != nil {
		wanted = slices.DeleteFunc(Enforced(c.taken), b.isRegisteredHere)
	}
	b.mu.Unlock()
	if len(wanted) == 0 {
		return nil
	}
	return store.Settle(ctx, wanted)
}

func (b *Book) isRegisteredHere(claim model.Claim) bool {
	for c := range b.keys[KeyOf(claim)].holders[claim.Holder] {
		isSame := func(held model.Claim) bool { return KeyOf(held) == KeyOf(claim) && held.Holder == claim.Holder }
		if c.desk != b.others && slices.ContainsFunc(c.held, isSame) {
			return true
		}
	}
	return false
}
