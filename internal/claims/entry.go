package claims

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// format is the version of a stored entry.
const format = 1

// Key is a key with its hook.
type Key struct {
	Hook string `json:"hook"`
	Key  string `json:"key"`
}

// KeyOf returns the key that a claim is for.
func KeyOf(c model.Claim) Key { return Key{c.Hook, c.Key} }

// Digest names the key in a storage, since a key may have any text in it.
func (k Key) Digest() string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(k.Hook+"\x00"+k.Key))) }

// Compare orders keys by hook first.
func (k Key) Compare(other Key) int {
	return cmp.Or(cmp.Compare(k.Hook, other.Hook), cmp.Compare(k.Key, other.Key))
}

// Use says that a holder has a key. A member stores one for each [Share], and names one of the instances behind it.
type Use struct {
	Holder string `json:"holder"`
	// Partial is as in [model.Claim]. A release that does not know it takes the use for one of the whole key.
	Partial string `json:"partial,omitempty"`
	// Member is NODE/OWNER, or [Catalog].
	Member string `json:"member"`
	// Node is empty for the member's own.
	Node      string `json:"node,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	ID        string `json:"id"`
	Service   string `json:"service"`
	// Until is set once the last instance has left, to the end of the grace.
	Until time.Time `json:"until,omitzero"`
	// Tentative is set while a write may take the key from the holder. The use still keeps rivals out, but lets nobody join.
	Tentative bool `json:"tentative,omitempty"`
	// Several is set if the use stands for more instances than the one that it names.
	Several bool `json:"several,omitempty"`
	// Presumed is as in [model.Claim].
	Presumed bool `json:"presumed,omitempty"`
	// Guarded is set by a member that objects when the coordinator starts its grace. Confirmed is when it last did.
	Guarded   bool      `json:"guarded,omitempty"`
	Confirmed time.Time `json:"confirmed,omitzero"`
}

// Catalog is the member in whose name the coordinator enters what no member has.
const Catalog = "catalog"

// HasLeft reports whether only the grace keeps the key.
func (u Use) HasLeft() bool { return !u.Until.IsZero() }

// IsOver reports whether the grace has ended.
func (u Use) IsOver() bool { return u.HasLeft() && !time.Now().Before(u.Until) }

// Instance returns the one that the use names.
func (u Use) Instance() model.Key {
	if place, isCatalogWrite := strings.CutPrefix(u.ID, "/"); isCatalogWrite { // as an earlier release stored those
		u.Node, u.ID, _ = strings.Cut(place, "/")
	}
	return model.NewKey(cmp.Or(u.Node, nodeOf(u.Member)), u.Namespace, u.ID)
}

// nodeOf cuts at the last slash, since a node's name may have one and an owner's may not.
func nodeOf(member string) string {
	if end := strings.LastIndex(member, "/"); end >= 0 {
		return member[:end]
	}
	return member
}

// Deadline returns the end of a grace that starts now, in a form that is equal to itself once it has been stored.
func Deadline(grace time.Duration) time.Time {
	return time.Now().Add(grace).UTC().Truncate(time.Millisecond)
}

// compareLongestFirst puts the uses of registered instances first, and then the grace that ends last.
func compareLongestFirst(a, b Use) int {
	switch {
	case a.HasLeft() == b.HasLeft():
		return cmp.Or(b.Until.Compare(a.Until), a.Share().compare(b.Share()))
	case a.HasLeft():
		return +1
	}
	return -1
}

// Entry is the stored form of one key.
type Entry struct {
	Format int `json:"format"`
	Key
	Uses []Use `json:"uses"`

	// Name and Revision say where and as what it was read. Both are zero if it is not stored.
	Name     string `json:"-"`
	Revision uint64 `json:"-"`
	// Damage says why what is stored is not understood.
	Damage error `json:"-"`
}

// Decode reads what is stored under a name.
func Decode(name string, revision uint64, value []byte) Entry {
	var e Entry
	switch err := json.Unmarshal(value, &e); {
	case err != nil || e.Format == 0:
		e = Entry{Key: Key{Key: name}, Damage: fmt.Errorf("%s is not a claim; free it with `registrar claims release %[1]s`", name)}
	case e.Format != format:
		e.Uses, e.Damage = nil, fmt.Errorf("%s has the format %d, and this registrar reads %d; upgrade it", name, e.Format, format)
	}
	e.Name, e.Revision = name, revision
	return e
}

// Encode returns nil for an entry without uses, which is to be deleted.
func (e Entry) Encode() []byte {
	if len(e.Uses) == 0 {
		return nil
	}
	e.Format = format
	value, _ := json.Marshal(e) // strings, and times that were read or made here
	return value
}

// With returns the entry with other uses, in their stored order, and whether that is a change.
func (e Entry) With(uses []Use) (_ Entry, isChanged bool) {
	before := e.Uses
	e.Uses = slices.SortedFunc(slices.Values(uses), func(a, b Use) int {
		return cmp.Or(a.Share().compare(b.Share()), cmp.Compare(a.Member, b.Member), cmp.Compare(a.Node, b.Node),
			cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.ID, b.ID), cmp.Compare(a.Service, b.Service))
	})
	return e, !slices.Equal(before, e.Uses)
}

// MaxBatch is the most entries that a storage is asked to read or write at once.
const MaxBatch = 32

// A Storage keeps entries beyond one process. It has no say in who gets a key.
type Storage interface {
	// List returns all entries, in any order.
	List(ctx context.Context) ([]Entry, error)
	// Read returns an entry for each key, in their order. One that is not stored has no uses.
	Read(ctx context.Context, keys []Key) ([]Entry, error)
	// Write replaces entries. It fails with [ErrChanged] if one is no longer as it was read.
	Write(ctx context.Context, entries []Entry) error
}

// ErrChanged is for a write that must start again from a new read.
var ErrChanged = errors.New("another process has changed the key")
