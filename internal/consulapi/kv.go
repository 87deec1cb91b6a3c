package consulapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// Entry is one key. It is zero for one that does not exist.
type Entry struct {
	Key         string
	Value       []byte
	ModifyIndex uint64
	// Session has locked the key, if it is set.
	Session string
}

// Op is one operation of a transaction on keys, by Consul's name for it.
type Op struct {
	Verb, Key string
	Value     []byte `json:",omitempty"`
	Index     uint64 `json:",omitempty"`
	Session   string `json:",omitempty"`
	Flags     uint64 `json:",omitempty"`
}

// Replace writes a key, or with a nil value deletes it, on condition that it is still as it was read.
func Replace(key string, read Entry, value []byte) Op {
	if value == nil {
		return Op{Verb: "delete-cas", Key: key, Index: read.ModifyIndex}
	}
	return Op{Verb: "cas", Key: key, Index: read.ModifyIndex, Value: value}
}

// ErrConflict is for a transaction whose condition did not hold. Nothing of it was made.
var ErrConflict = errors.New("someone else has changed it")

// readKeys is how KV is read: locks and conditions rest on it, so always as [Consistent].
// into stays as it is if there is no such key.
func (c Client) readKeys(ctx context.Context, key string, query url.Values, into any) (uint64, error) {
	index, err := c.Read(ctx, Consistent, "kv/"+key, query, into)
	if Status(err) == http.StatusNotFound {
		return index, nil
	}
	return index, err
}

// Get reads one key. Unlike a listing, it fails if the token may not.
func (c Client) Get(ctx context.Context, key string) (Entry, error) {
	entry, _, err := c.Watch(ctx, key, 0, 0)
	return entry, err
}

// Watch reads one key, once it has changed since an index or the wait is over.
func (c Client) Watch(ctx context.Context, key string, index uint64, wait time.Duration) (Entry, uint64, error) {
	var entries []Entry
	index, err := c.readKeys(ctx, key, Blocking(index, wait), &entries)
	if err != nil || len(entries) == 0 {
		return Entry{}, index, err
	}
	return entries[0], index, nil
}

// List reads the keys with a prefix, once they have changed since an index or the wait is over.
func (c Client) List(ctx context.Context, prefix string, index uint64, wait time.Duration) ([]Entry, uint64, error) {
	var entries []Entry
	query := Blocking(index, wait)
	query.Set("recurse", "")
	index, err := c.readKeys(ctx, prefix, query, &entries)
	if err == nil && len(entries) == 0 { // which is also what a token without the right is told
		_, err = c.Get(ctx, prefix)
	}
	return entries, index, err
}

// Names lists the keys with a prefix.
func (c Client) Names(ctx context.Context, prefix string) (names []string, _ error) {
	_, err := c.readKeys(ctx, prefix, url.Values{"keys": {""}}, &names)
	return names, err
}

// GetAll reads up to MaxOps keys at one moment. None may be the start of another.
func (c Client) GetAll(ctx context.Context, keys []string) (map[string]Entry, error) {
	var ops []Op
	for _, key := range keys {
		ops = append(ops, Op{Verb: "get-tree", Key: key}) // a plain get fails for a key that does not exist
	}
	entries, err := c.Do(ctx, ops...)
	byKey := map[string]Entry{}
	for _, entry := range entries {
		byKey[entry.Key] = entry
	}
	return byKey, err
}

// Do makes one transaction, and returns the keys that it has read or written.
func (c Client) Do(ctx context.Context, ops ...Op) (entries []Entry, _ error) {
	var body []struct{ KV Op }
	for _, op := range ops {
		body = append(body, struct{ KV Op }{op})
	}
	results, failures, err := Transact[struct{ KV Entry }](ctx, c, Consistent, body)
	for _, failure := range failures {
		key := ops[failure.OpIndex].Key
		if strings.Contains(strings.ToLower(failure.What), "permission denied") {
			return nil, fmt.Errorf("the token may not use the key %s: %s", key, failure.What)
		}
		err = fmt.Errorf("%s: %w (%s)", key, ErrConflict, failure.What)
	}
	for _, r := range results {
		entries = append(entries, r.KV)
	}
	return entries, err
}
