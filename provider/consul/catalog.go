package consul

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
)

// catalogConcurrency bounds the reads that Catalog has in flight on the servers.
const catalogConcurrency = 4

// Instance is a service instance in the catalog. Consul does not return the
// definitions of the checks that an agent runs.
type Instance struct {
	Node    model.Node
	Service model.Service
	Checks  []model.CheckState
	// FailingNodeChecks are the checks of its node that do not pass.
	FailingNodeChecks []model.CheckState
	// Definitions are those of the checks that were written to the catalog with one.
	Definitions []model.Check
}

// Catalog returns every instance in the datacenter that the token may see, in every namespace,
// sorted by name, namespace, node and ID. With an error it returns what it could read.
// Instances of one node may share its meta.
func (p *Provider) Catalog(ctx context.Context) ([]Instance, error) {
	names, listErr := p.catalogNames(ctx)
	if listErr != nil && len(names) == 0 {
		return nil, listErr
	}
	byName := make([][]Instance, len(names))
	errs := make([]error, len(names))
	var metaByNode sync.Map
	var group errgroup.Group
	group.SetLimit(catalogConcurrency)
	for i, name := range names {
		group.Go(func() error {
			if name.name == "" {
				byName[i], errs[i] = p.UnaddressableIn(ctx, name.namespace)
			} else {
				byName[i], errs[i] = p.InstancesIn(ctx, name.namespace, name.name)
			}
			shareNodeMeta(byName[i], &metaByNode)
			return nil
		})
	}
	_ = group.Wait() // errs has the failures
	var err error
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	if len(errs) > 0 {
		err = fmt.Errorf("%d of %d services could not be read, such as %w", len(errs), len(names), errs[0])
	}

	// Names are looked up without case, so two spellings return the same instances.
	instances := slices.Concat(byName...)
	slices.SortFunc(instances, compareInstances)
	return slices.CompactFunc(instances, func(a, b Instance) bool { return compareInstances(a, b) == 0 }), errors.Join(listErr, err)
}

// shareNodeMeta gives the instances of a node one copy of its meta, which is a large part of each.
func shareNodeMeta(instances []Instance, metaByNode *sync.Map) {
	for i := range instances {
		node := &instances[i].Node
		first, _ := metaByNode.LoadOrStore(node.Name, node.Meta)
		if shared := first.(map[string]string); maps.Equal(shared, node.Meta) {
			node.Meta = shared
		}
	}
}

// catalogName is a service. An empty name stands for all that no URL can carry, which one read brings.
type catalogName struct{ namespace, name string }

// catalogNames lists the services of each namespace. With an error it returns those that it could.
func (p *Provider) catalogNames(ctx context.Context) (names []catalogName, err error) {
	if err := p.learnAgent(ctx); err != nil {
		return nil, err
	}
	namespaces := []string{""}
	if p.known().enterprise {
		if namespaces, err = p.fetchNamespaces(ctx); err != nil {
			namespaces, err = []string{""}, fmt.Errorf("the namespaces cannot be listed, so only one is read: %w", err)
		}
	}
	for _, namespace := range namespaces {
		var services map[string][]string
		client := p.in(model.Ref{Namespace: namespace})
		_, failure := client.Read(ctx, consulapi.Leader, "catalog/services", nil, &services)
		if failure != nil && namespace != "" {
			err = errors.Join(err, fmt.Errorf("namespace %q: %w", namespace, failure))
		} else if failure != nil {
			return nil, failure
		}
		reads := map[string]bool{}
		for name := range services {
			if !model.FitsPath(name) {
				name = ""
			}
			reads[name] = true
		}
		for _, name := range slices.Sorted(maps.Keys(reads)) {
			names = append(names, catalogName{namespace, name})
		}
	}
	return names, err
}

func compareInstances(a, b Instance) int {
	return cmp.Or(cmp.Compare(a.Service.Name, b.Service.Name), cmp.Compare(a.Service.Namespace, b.Service.Namespace),
		cmp.Compare(a.Node.Name, b.Node.Name), cmp.Compare(a.Service.ID, b.Service.ID))
}

// InstancesIn returns the catalog's instances of one service. Any server may answer.
func (p *Provider) InstancesIn(ctx context.Context, namespace, name string) ([]Instance, error) {
	entries, err := p.in(model.Ref{Namespace: namespace}).Instances(ctx, consulapi.Stale, name)
	if err != nil {
		return nil, fmt.Errorf("service %q: %w", name, err)
	}
	return instancesOf(entries)
}

// UnaddressableIn is InstancesIn for all the services whose names fail [model.FitsPath], at the cost of one of them.
func (p *Provider) UnaddressableIn(ctx context.Context, namespace string) ([]Instance, error) {
	entries, err := p.in(model.Ref{Namespace: namespace}).UnaddressableInstances(ctx, consulapi.Stale)
	if err != nil {
		return nil, fmt.Errorf("the services whose names no URL can carry: %w", err)
	}
	return instancesOf(entries)
}

func instancesOf(entries []consulapi.Instance) ([]Instance, error) {
	instances := slices.Grow([]Instance(nil), len(entries))
	for _, entry := range entries {
		service, err := entry.Service.Model()
		if err != nil {
			return nil, fmt.Errorf("service %q: %w", entry.Service.Service, err)
		}
		instance := Instance{Node: entry.Node.Model(), Service: service}
		for _, c := range entry.Checks {
			if strings.EqualFold(c.ServiceID, service.ID) { // a check keeps the spelling that it was written with
				instance.Checks = append(instance.Checks, c.Model())
				if definition, isDefined := c.Defined(); isDefined {
					instance.Definitions = append(instance.Definitions, definition)
				}
			} else if check := c.Model(); c.ServiceID == "" && check.Status != model.Passing {
				instance.FailingNodeChecks = append(instance.FailingNodeChecks, check)
			}
		}
		instances = append(instances, instance)
	}
	slices.SortFunc(instances, compareInstances)
	return instances, nil
}
