// Package shared keeps a fleet's claims in KV, with one key for each. A member enters and frees its own uses of it.
package shared

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/fleet"
)

const format = 1

// Entry is the stored form of one key.
type Entry struct {
	Format int `json:"format"`
	claims.Key
	Uses []Use `json:"uses"`

	// Stored is the key in KV as it was read. Damage says why its value is not understood.
	Stored consulapi.Entry `json:"-"`
	Damage error           `json:"-"`
}

// Use is one instance's claim.
type Use struct {
	Holder string `json:"holder"`
	Member string `json:"member"`
	// Node is empty for the member's own.
	Node      string `json:"node,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	ID        string `json:"id"`
	Service   string `json:"service"`
}

func compareUses(a, b Use) int {
	return cmp.Or(cmp.Compare(a.Holder, b.Holder), cmp.Compare(a.Member, b.Member), cmp.Compare(a.Node, b.Node),
		cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.ID, b.ID), cmp.Compare(a.Service, b.Service))
}

// Holders are sorted.
func Holders(uses []Use) (holders []string) {
	for _, use := range uses {
		holders = append(holders, use.Holder)
	}
	slices.Sort(holders)
	return slices.Compact(holders)
}

// nameOf is a digest, since a key may hold any text.
func nameOf(f fleet.Fleet, k claims.Key) string {
	return f.Key(fmt.Sprintf("%s%.16x", fleet.ClaimsPrefix, sha256.Sum256([]byte(k.Hook+"\x00"+k.Key))))
}

func decode(stored consulapi.Entry) Entry {
	e := Entry{}
	switch err := json.Unmarshal(stored.Value, &e); {
	case stored.Key == "":
	case err != nil || e.Format == 0:
		e = Entry{Key: claims.Key{Key: stored.Key}, Damage: fmt.Errorf("%s is not a claim; free it with `registrar claims release %[1]s`", stored.Key)}
	case e.Format != format:
		e.Uses, e.Damage = nil, fmt.Errorf("%s has the format %d, and this registrar reads %d; upgrade it", stored.Key, e.Format, format)
	}
	e.Stored = stored
	return e
}

// Replace returns the operation that gives the entry other uses, on condition that it is as it was read. Without any, the key goes.
func (e Entry) Replace(f fleet.Fleet, uses []Use) consulapi.Op {
	var value []byte
	if len(uses) > 0 {
		value, _ = json.Marshal(Entry{Format: format, Key: e.Key, Uses: uses}) // strings
	}
	return consulapi.Replace(cmp.Or(e.Stored.Key, nameOf(f, e.Key)), e.Stored, value)
}

// List returns every claim of the fleet, by hook and key.
func List(ctx context.Context, f fleet.Fleet) ([]Entry, error) {
	stored, _, err := f.KV.List(ctx, f.Key(fleet.ClaimsPrefix), 0, 0)
	entries := []Entry{}
	for _, one := range stored {
		entries = append(entries, decode(one))
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Or(cmp.Compare(a.Hook, b.Hook), cmp.Compare(a.Key.Key, b.Key.Key)) })
	return entries, err
}

// Show enters the fleet's claims in a book that takes no key, but for the uses that are left out.
func Show(ctx context.Context, f fleet.Fleet, book *claims.Book, isLeftOut func(Use) bool) error {
	entries, err := List(ctx, f)
	link := claims.Attach(book, nil)
	for _, e := range entries {
		err = cmp.Or(err, e.Damage)
		link.SetOthers(e.Key, Holders(slices.DeleteFunc(e.Uses, isLeftOut)))
	}
	return err
}
