package consul

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
)

// These routes take the namespace and the partition from each item of the body, and never from the URL.
const transactionPath, authorizePath = "txn", "internal/acl/authorize"

// isShared reports whether a route may be about the keys and sessions that processes share.
func isShared(path string) bool {
	return path == transactionPath || path == authorizePath || strings.HasPrefix(path, "kv/") || strings.HasPrefix(path, "session/")
}

// callShared names the place of a call, where Enterprise would otherwise take one route's from the token,
// and another's from nowhere.
func (p *Provider) callShared(ctx context.Context, method, path string, query url.Values, body any) ([]byte, uint64, error) {
	if a := p.known(); a.node.Datacenter == "" && a.refusal == "" { // the edition is not known yet
		if err := p.learnAgent(ctx); err != nil {
			return nil, 0, err
		}
	}
	if !p.HasNamespaces() {
		return p.as("").Call(ctx, method, path, query, body)
	}
	_, partition := p.scopeOf("", "")
	place := consulapi.Query("ns", model.DefaultScope)
	maps.Copy(place, query)
	if path == transactionPath || path == authorizePath {
		var err error
		if body, err = withPlaces(body, partition); err != nil {
			return nil, 0, fmt.Errorf("%w: the body for %s: %w", model.ErrRefused, path, err)
		}
	}
	return p.as("").Call(ctx, method, path, place, body)
}

// withPlaces gives a partition to each operation or right that names none, and the default namespace to those that are on keys.
func withPlaces(body any, partition string) ([]map[string]any, error) {
	encoded, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	var items []map[string]any
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.UseNumber() // indexes and flags have 64 bits
	if err := decoder.Decode(&items); err != nil {
		return nil, err
	}
	for _, item := range items {
		subject := subjectOf(item)
		if subject["Partition"] == nil && partition != "" {
			subject["Partition"] = partition
		}
		if subject["Namespace"] == nil && (item["KV"] != nil || item["Resource"] == "key") {
			subject["Namespace"] = model.DefaultScope
		}
	}
	return items, nil
}

// subjectOf returns the object that states the place of an item: a right, an operation on a key, or what any other operation is on.
func subjectOf(item map[string]any) map[string]any {
	for kind, value := range item {
		if operation, isOperation := value.(map[string]any); isOperation {
			if subject, isNested := operation[kind].(map[string]any); isNested {
				return subject
			}
			return operation
		}
	}
	return item
}
