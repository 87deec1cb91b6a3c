package gateway

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/consulwire"
)

// permitted asks Consul which names of a kind of resource the caller has an access to.
// What the gateway answers by itself would otherwise skip the ACLs.
func (c *call) permitted(resource, access string, names ...string) (map[string]bool, error) {
	var rights []consulapi.Right
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		rights = append(rights, consulapi.Right{
			Resource: resource, Segment: name, Access: access, Namespace: c.namespace, Partition: c.partition,
		})
	}
	client := consulapi.Client{Consul: atPlace{c, consulwire.Place{Datacenter: c.datacenter}}} // a policy may hold in some datacenters only
	has, err := client.Authorize(c.ctx, rights...)
	if err != nil {
		return nil, fmt.Errorf("asking Consul for the caller's rights: %w", err)
	}
	allowed := map[string]bool{}
	for right, isAllowed := range has {
		allowed[right.Segment] = isAllowed
	}
	return allowed, nil
}

func (c *call) mayWrite(names ...string) error {
	names = slices.DeleteFunc(names, func(name string) bool { return name == "" })
	allowed, err := c.permitted("service", "write", names...)
	if err == nil && (len(names) == 0 || slices.ContainsFunc(names, func(name string) bool { return !allowed[name] })) {
		err = &refusal{http.StatusForbidden, "Permission denied"}
	}
	return err
}

// mayReplace is mayWrite for the guards that go beyond Consul's own. They pass where the agent cannot tell rights.
func (c *call) mayReplace(names ...string) error {
	if err := c.mayWrite(names...); !cannotTellRights(err) {
		return err
	}
	return nil
}

// cannotTellRights reports whether an error of permitted is that of an agent before Consul 1.7, which lacks the route.
func cannotTellRights(err error) bool { return consulapi.Status(err) == http.StatusNotFound }
