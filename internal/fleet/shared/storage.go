// Package shared keeps a fleet's claims in KV, with one key for each.
package shared

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/fleet"
)

// maxTransactionBytes of values stay within Consul's limit on a request, of 512 KiB, once they are in base64.
const maxTransactionBytes = 256 << 10

// Storage is a [claims.Storage].
type Storage struct {
	fleet.Fleet
	// Conditions are made a part of each transaction that writes.
	Conditions []consulapi.Op
}

func (s Storage) nameOf(k claims.Key) string { return s.Key(fleet.ClaimsPrefix + k.Digest()) }

// List implements [claims.Storage].
func (s Storage) List(ctx context.Context) ([]claims.Entry, error) {
	stored, _, err := s.KV.List(ctx, s.Key(fleet.ClaimsPrefix), 0, 0)
	entries := []claims.Entry{}
	for _, one := range stored {
		entries = append(entries, claims.Decode(one.Key, one.ModifyIndex, one.Value))
	}
	return entries, err
}

// Read implements [claims.Storage].
func (s Storage) Read(ctx context.Context, keys []claims.Key) (entries []claims.Entry, _ error) {
	var names []string
	for _, k := range keys {
		names = append(names, s.nameOf(k))
	}
	stored, err := s.KV.GetAll(ctx, names)
	for i, k := range keys {
		var e claims.Entry
		if one, isStored := stored[names[i]]; isStored {
			e = claims.Decode(one.Key, one.ModifyIndex, one.Value)
		}
		e.Key = k
		entries = append(entries, e)
	}
	return entries, err
}

// Write implements [claims.Storage]. Large entries take several transactions, which may fail one by one.
func (s Storage) Write(ctx context.Context, entries []claims.Entry) (err error) {
	var ops []consulapi.Op
	size := 0
	for _, e := range entries {
		op := consulapi.Replace(cmp.Or(e.Name, s.nameOf(e.Key)), consulapi.Entry{ModifyIndex: e.Revision}, e.Encode())
		op.Flags = e.Revision // Consul gives a key a new index only for a change
		if len(ops) > 0 && size+len(op.Value) > maxTransactionBytes {
			err = cmp.Or(err, s.transact(ctx, ops))
			ops, size = nil, 0
		}
		ops, size = append(ops, op), size+len(op.Value)
	}
	return cmp.Or(err, s.transact(ctx, ops))
}

func (s Storage) transact(ctx context.Context, ops []consulapi.Op) error {
	_, err := s.KV.Do(ctx, append(ops, s.Conditions...)...)
	if errors.Is(err, consulapi.ErrConflict) {
		return fmt.Errorf("%w: %w", claims.ErrChanged, err)
	}
	return err
}
