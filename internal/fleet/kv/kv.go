// Package kv is Consul's key-value store, as far as a fleet needs it. Every write is a transaction.
package kv

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/provider/consul"
)

// MaxOps is the most operations that every version of Consul takes in one transaction.
const MaxOps = 64

// Consul is the way to an agent. The Provider of provider/consul is one, and documents Call.
type Consul interface {
	Call(ctx context.Context, method, path string, query url.Values, body any) (answer []byte, index uint64, err error)
}

// Client reads and writes through an agent.
type Client struct{ Consul }

// Entry is one key. It is zero for one that does not exist.
type Entry struct {
	Key         string
	Value       []byte
	ModifyIndex uint64
}

// Op is one operation of a transaction, by Consul's name for it.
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

// Read makes any call whose answer is JSON, and returns its index. into stays as it is after a 404.
func (c Client) Read(ctx context.Context, path string, query url.Values, into any) (index uint64, _ error) {
	answer, index, err := c.Call(ctx, http.MethodGet, path, query, nil)
	if status, _, _ := consul.Answer(err); status == http.StatusNotFound {
		return index, nil
	} else if err != nil {
		return 0, fmt.Errorf("reading %s: %w", path, err)
	}
	return index, json.Unmarshal(answer, into)
}

// Blocking is the query that waits for a change since an index. It does not wait for the index 0.
func Blocking(index uint64, wait time.Duration) url.Values {
	if index == 0 {
		return url.Values{}
	}
	return url.Values{"index": {strconv.FormatUint(index, 10)}, "wait": {wait.String()}}
}

// consistent has a read wait for the leader's log. One that has just restarted otherwise answers from the part that it has replayed.
func consistent(query url.Values) url.Values {
	query.Set("consistent", "")
	return query
}

// Get reads one key. Unlike a listing, it fails if the token may not.
func (c Client) Get(ctx context.Context, key string) (Entry, error) {
	var entries []Entry
	if _, err := c.Read(ctx, "kv/"+key, consistent(url.Values{}), &entries); err != nil || len(entries) == 0 {
		return Entry{}, err
	}
	return entries[0], nil
}

// List reads the keys with a prefix, once they have changed since an index or the wait is over.
func (c Client) List(ctx context.Context, prefix string, index uint64, wait time.Duration) (entries []Entry, _ uint64, _ error) {
	query := Blocking(index, wait)
	query.Set("recurse", "")
	index, err := c.Read(ctx, "kv/"+prefix, consistent(query), &entries)
	if err == nil && len(entries) == 0 { // which is also what a token without the right is told
		_, err = c.Get(ctx, prefix)
	}
	return entries, index, err
}

// Names lists the keys with a prefix.
func (c Client) Names(ctx context.Context, prefix string) (names []string, _ error) {
	_, err := c.Read(ctx, "kv/"+prefix, url.Values{"keys": {""}}, &names)
	return names, err
}

// GetAll reads up to MaxOps keys at one moment. None may be the start of another.
func (c Client) GetAll(ctx context.Context, keys []string) (map[string]Entry, error) {
	var ops []Op
	for _, key := range keys {
		ops = append(ops, Op{Verb: "get-tree", Key: key}) // a plain get fails for a key that does not exist
	}
	entries, err := c.transact(ctx, consistent(url.Values{}), ops)
	byKey := map[string]Entry{}
	for _, entry := range entries {
		byKey[entry.Key] = entry
	}
	return byKey, err
}

// Do makes one transaction, and returns the keys that it has read or written.
func (c Client) Do(ctx context.Context, ops ...Op) ([]Entry, error) { return c.transact(ctx, nil, ops) }

func (c Client) transact(ctx context.Context, query url.Values, ops []Op) (entries []Entry, _ error) {
	var body []struct{ KV Op }
	for _, op := range ops {
		body = append(body, struct{ KV Op }{op})
	}
	answer, _, err := c.Call(ctx, http.MethodPut, "txn", query, body)
	if err != nil {
		return nil, err
	}
	var result struct {
		Results []struct{ KV Entry }
		Errors  []struct {
			OpIndex int
			What    string
		}
	}
	if err := json.Unmarshal(answer, &result); err != nil {
		return nil, fmt.Errorf("the answer to a transaction: %w", err)
	}
	for _, failure := range result.Errors {
		key := ops[min(max(failure.OpIndex, 0), len(ops)-1)].Key
		if strings.Contains(strings.ToLower(failure.What), "permission denied") {
			return nil, fmt.Errorf("the token may not use the key %s: %s", key, failure.What)
		}
		err = fmt.Errorf("%s: %w (%s)", key, ErrConflict, failure.What)
	}
	for _, r := range result.Results {
		entries = append(entries, r.KV)
	}
	return entries, err
}

// Right is one question to Consul's ACLs.
type Right struct{ Resource, Segment, Access, Namespace string }

// Permits reports whether the token has every right. Without ACLs it has.
func (c Client) Permits(ctx context.Context, rights ...Right) (bool, error) {
	type question struct {
		Resource, Segment, Access string
		Namespace                 string `json:",omitempty"`
	}
	for len(rights) > 0 {
		var questions []question
		for _, r := range rights[:min(len(rights), MaxOps)] {
			questions = append(questions, question(r))
		}
		rights = rights[len(questions):]
		answer, _, err := c.Call(ctx, http.MethodPost, "internal/acl/authorize", nil, questions)
		if status, _, _ := consul.Answer(err); status == http.StatusUnauthorized {
			return true, nil
		}
		var answers []struct{ Allow bool }
		if err == nil {
			err = json.Unmarshal(answer, &answers)
		}
		if err != nil || len(answers) != len(questions) {
			return false, err
		}
		for _, a := range answers {
			if !a.Allow {
				return false, nil
			}
		}
	}
	return true, nil
}
