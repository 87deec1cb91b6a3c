package gateway

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// maxAuthorizations is the most that Consul takes in one call.
const maxAuthorizations = 64

// permitted asks Consul which service names the caller has an access to. What the
// gateway answers by itself would otherwise skip the ACLs.
func (c *call) permitted(access string, names ...string) (map[string]bool, error) {
	return c.permittedTo("service", access, names...)
}

// permittedTo is permitted for any kind of resource.
func (c *call) permittedTo(resource, access string, names ...string) (map[string]bool, error) {
	type item struct {
		Resource, Segment, Access string
		// Consul takes these from each item alone.
		Namespace, Partition string `json:",omitempty"`
		Allow                bool   `json:",omitempty"`
	}
	allowed := map[string]bool{}
	for chunk := range slices.Chunk(slices.Compact(slices.Sorted(slices.Values(names))), maxAuthorizations) {
		var items []item
		for _, name := range chunk {
			items = append(items, item{Resource: resource, Segment: name, Access: access, Namespace: c.namespace, Partition: c.partition})
		}
		body, _ := json.Marshal(items)
		answer, err := c.send(http.MethodPost, "/v1/internal/acl/authorize", body)
		aclsOff := isACLsOff(err)
		if err == nil {
			err = json.Unmarshal(answer, &items)
		}
		if err != nil && !aclsOff {
			return nil, fmt.Errorf("asking Consul for the caller's rights: %w", err)
		}
		for _, item := range items {
			allowed[item.Segment] = item.Allow || aclsOff
		}
	}
	return allowed, nil
}

func (c *call) mayWrite(names ...string) error {
	names = slices.DeleteFunc(names, func(name string) bool { return name == "" })
	allowed, err := c.permitted("write", names...)
	if err == nil && (len(names) == 0 || slices.ContainsFunc(names, func(name string) bool { return !allowed[name] })) {
		err = &refusal{http.StatusForbidden, "Permission denied"}
	}
	return err
}

func isACLsOff(err error) bool {
	answer := answerIn(err)
	return answer != nil && answer.status == http.StatusUnauthorized && strings.Contains(answer.text, "ACL support disabled")
}
