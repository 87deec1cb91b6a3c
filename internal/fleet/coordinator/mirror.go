package coordinator

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/marks"
	"github.com/policy-registrar/registrar/provider/consul"
)

// readsAtOnce bounds the load on the servers.
const readsAtOnce = 4

// mirror is a copy of the catalog that reads again only the services that have changed. The zero value is empty.
type mirror struct {
	services map[serviceName]mirrored
	// indexes are those of the whole catalog at the last refresh.
	indexes []uint64
}

// serviceName has an empty name for all the services whose names no URL can carry, which one read brings.
type serviceName struct{ namespace, name string }

type mirrored struct {
	index     uint64
	instances []consul.Instance
}

// unmatched is a tag that no instance has, and meta that no node has. A read by it gives an index without the entries.
const unmatched = "registrar: only the index"

// refresh reports whether any service has been read again or has gone. After an error the copy is as it was.
func (m *mirror) refresh(ctx context.Context, client consulapi.Client, agent *consul.Provider) (isChanged bool, _ error) {
	names, indexes, err := listServices(ctx, client, agent)
	if err != nil || slices.Equal(indexes, m.indexes) {
		return false, err
	}
	next := map[serviceName]mirrored{}
	var mu sync.Mutex
	reading, ctx := errgroup.WithContext(ctx)
	reading.SetLimit(readsAtOnce)
	for _, name := range names {
		reading.Go(func() error {
			service, err := m.read(ctx, client, agent, name)
			mu.Lock()
			defer mu.Unlock()
			next[name] = service
			return err
		})
	}
	if err := reading.Wait(); err != nil {
		return false, err
	}
	isChanged = !maps.EqualFunc(m.services, next, func(a, b mirrored) bool { return a.index == b.index })
	m.services, m.indexes = next, indexes
	return isChanged, nil
}

// instances returns all that are audited, in a group for each name. A group stays the same slice until it is read again.
func (m *mirror) instances() (all [][]consul.Instance) {
	for _, name := range slices.SortedFunc(maps.Keys(m.services), func(a, b serviceName) int {
		return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.namespace, b.namespace))
	}) {
		all = append(all, m.services[name].instances)
	}
	return all
}

func (m *mirror) read(ctx context.Context, client consulapi.Client, agent *consul.Provider, name serviceName) (mirrored, error) {
	if name.name == "" { // these have no index of their own, so a digest stands for one
		instances, err := agent.UnaddressableIn(ctx, name.namespace)
		digest, _ := strconv.ParseUint(marks.Digest(instances), 16, 64)
		return mirrored{digest, slices.DeleteFunc(instances, audit.IsExcepted)}, err
	}
	index, err := client.Read(ctx, consulapi.Stale, "health/service/"+name.name, staleIn(name.namespace, "tag", unmatched), new([]struct{}))
	if known, found := m.services[name]; err != nil || found && known.index == index {
		return known, err
	}
	instances, err := agent.InstancesIn(ctx, name.namespace, name.name)
	return mirrored{index, slices.DeleteFunc(instances, audit.IsExcepted)}, err
}

// listServices also returns indexes that move with any instance, check or node.
func listServices(ctx context.Context, client consulapi.Client, agent *consul.Provider) (names []serviceName, indexes []uint64, _ error) {
	ofNodes, err := client.Read(ctx, consulapi.Stale, "catalog/nodes", staleIn("", "node-meta", unmatched), new([]struct{}))
	if err != nil {
		return nil, nil, err
	}
	indexes = []uint64{ofNodes}
	namespaces := []struct{ Name string }{{}}
	if agent.HasNamespaces() {
		if _, err := client.Read(ctx, consulapi.Stale, "namespaces", staleIn(""), &namespaces); err != nil {
			return nil, nil, err
		}
	}
	for _, namespace := range namespaces {
		var services map[string][]string
		ofServices, err := client.Read(ctx, consulapi.Stale, "catalog/services", staleIn(namespace.Name), &services)
		if err != nil {
			return nil, nil, err
		}
		ofChecks, err := client.Read(ctx, consulapi.Stale, "health/state/warning", staleIn(namespace.Name), new([]struct{}))
		if err != nil {
			return nil, nil, err
		}
		indexes = append(indexes, ofServices, ofChecks)
		seen := map[string]bool{}
		for name := range services {
			if !model.FitsPath(name) {
				name = ""
			}
			if lower := strings.ToLower(name); !seen[lower] { // two spellings have the same instances
				seen[lower], names = true, append(names, serviceName{namespace.Name, lower})
			}
		}
	}
	return names, indexes, nil
}

// staleIn is a query that any server may answer, with more names and values.
func staleIn(namespace string, more ...string) url.Values {
	query := url.Values{}
	if namespace != "" {
		query.Set("ns", namespace)
	}
	for pair := range slices.Chunk(more, 2) {
		query.Set(pair[0], pair[1])
	}
	return query
}
