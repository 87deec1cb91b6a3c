package fleet

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/marks"
)

// RefusalsPrefix has one key for each member.
const RefusalsPrefix = "refusals/"

// storedRefusals is the value of such a key.
type storedRefusals struct {
	Format int `json:"format"`
	Refusals
}

// RefusalsKey is where the member with a [Name] publishes.
func (f Fleet) RefusalsKey(member string) string {
	if !model.FitsPath(member) { // its node's name would keep the key from being read
		member = marks.Digest(member)
	}
	return f.Key(RefusalsPrefix + member)
}

// refusalsRules are the ACL rules with which a member publishes its refusals, and reads the others'.
func (f Fleet) refusalsRules(node string) string {
	return fmt.Sprintf(`key_prefix %q { policy = "write" } and key_prefix %q { policy = "list" }`,
		f.Key(RefusalsPrefix+node+"/"), f.Key(RefusalsPrefix))
}

// ReadRefusals returns what the members have published, in the order of their keys.
// A value that cannot be used has only its member and [Refusals.Unreadable].
func (f Fleet) ReadRefusals(ctx context.Context) ([]Refusals, error) {
	prefix := f.Key(RefusalsPrefix)
	entries, _, err := f.KV.List(ctx, prefix, 0, 0)
	if err == nil && len(entries) > 0 { // a listing leaves out in silence what the token may not read
		_, err = f.KV.Get(ctx, prefix)
	}
	if consulapi.Status(err) == http.StatusForbidden {
		return nil, fmt.Errorf(`the members' refusals cannot be read; the token needs key_prefix %q { policy = "list" }: %w`, prefix, err)
	} else if err != nil {
		return nil, fmt.Errorf("the members' refusals cannot be read: %w", err)
	}
	all := make([]Refusals, 0, len(entries))
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Key, "/") { // Consul's UI makes such keys for folders
			all = append(all, f.decodeRefusals(entry))
		}
	}
	return all, nil
}

// decodeRefusals takes a value only under the key of the member that it names, since ACLs go by the key.
func (f Fleet) decodeRefusals(entry consulapi.Entry) Refusals {
	var stored storedRefusals
	var trouble string
	switch err := json.Unmarshal(entry.Value, &stored); {
	case stored.Format > format:
		trouble = fmt.Sprintf("has the format %d, and this registrar reads %d; upgrade it", stored.Format, format)
	case err != nil || stored.Format != format:
		trouble = "is not a list of refusals"
	case f.RefusalsKey(stored.Member()) != entry.Key:
		trouble = "names another member"
	default:
		stored.IsStored = true
		return stored.Refusals
	}
	node, owner, _ := strings.Cut(strings.TrimPrefix(entry.Key, f.Key(RefusalsPrefix)), "/")
	return Refusals{Node: node, Owner: owner, Unreadable: entry.Key + " " + trouble}
}
