package consul

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/consulwire"
)

// catalogConcurrency bounds the reads that Catalog has in flight on the servers.
const catalogConcurrency = 4

// Instance is a service instance in the catalog. Consul does not return the
// definitions of its checks.
type Instance struct {
	Node    core.Node
	Service core.Service
	Checks  []core.CheckState
}

// Catalog returns every instance in the datacenter that the token may see, sorted
// by name, node and ID. With an error it returns what it could read.
func (p *Provider) Catalog(ctx context.Context) ([]Instance, error) {
	var services map[string][]string
	if err := p.get(ctx, request{path: "catalog/services"}, &services); err != nil {
		return nil, err
	}
	names := slices.Sorted(maps.Keys(services))
	byName := make([][]Instance, len(names))
	errs := make([]error, len(names))
	var group errgroup.Group
	group.SetLimit(catalogConcurrency)
	for i, name := range names {
		group.Go(func() error {
			byName[i], errs[i] = p.Instances(ctx, name)
			return errs[i]
		})
	}
	err := group.Wait()
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	if len(errs) > 0 {
		err = fmt.Errorf("%d of %d services could not be read, such as %w", len(errs), len(names), errs[0])
	}

	// Names are looked up without case, so two spellings return the same instances.
	instances := slices.Concat(byName...)
	slices.SortFunc(instances, compareInstances)
	return slices.CompactFunc(instances, func(a, b Instance) bool { return compareInstances(a, b) == 0 }), err
}

func compareInstances(a, b Instance) int {
	return cmp.Or(cmp.Compare(a.Service.Name, b.Service.Name), cmp.Compare(a.Node.Name, b.Node.Name), cmp.Compare(a.Service.ID, b.Service.ID))
}

// Instances returns the catalog's instances of one service. Any server may answer.
func (p *Provider) Instances(ctx context.Context, name string) ([]Instance, error) {
	var entries []struct {
		Node struct {
			Node, Datacenter, Address string
			Meta                      map[string]string
		}
		Service consulwire.ListedService
		Checks  []consulwire.ListedCheck
	}
	if err := p.get(ctx, request{path: "health/service/" + name, query: url.Values{"stale": {""}}}, &entries); err != nil {
		return nil, fmt.Errorf("service %q: %w", name, err)
	}
	var instances []Instance
	for _, entry := range entries {
		service, err := entry.Service.Model()
		if err != nil {
			return nil, fmt.Errorf("service %q: %w", name, err)
		}
		instance := Instance{Node: core.Node{Name: entry.Node.Node, Datacenter: entry.Node.Datacenter, Meta: entry.Node.Meta, Address: entry.Node.Address}, Service: service}
		for _, c := range entry.Checks {
			if c.ServiceID == service.ID {
				instance.Checks = append(instance.Checks, c.Model())
			}
		}
		instances = append(instances, instance)
	}
	slices.SortFunc(instances, compareInstances)
	return instances, nil
}

// EnforcesACLs reports whether the agent may be hiding services from the token.
func (p *Provider) EnforcesACLs(ctx context.Context) bool {
	var token struct{}
	return !hasStatus(p.get(ctx, request{path: "acl/token/self"}, &token), http.StatusUnauthorized)
}
