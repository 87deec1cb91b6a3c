// Package precedent finds, in Consul's catalog, the services whose violations the mode ratchet tolerates.
package precedent

import (
	"context"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/marks"
	"github.com/policy-registrar/registrar/provider/consul"
)

// FromCatalog nests sidecars in their parents. It leaves out Consul's servers and a fleet's members, on which no hook has a say.
func FromCatalog(instances []consul.Instance) (all []model.Precedent) {
	keyOf := func(i *consul.Instance) model.Key {
		return model.NewKey(i.Node.Name, i.Service.Namespace, i.Service.ID)
	}
	sidecars := map[model.Key]*consul.Instance{} // by the key of the parent, if that is there or not
	for i := range instances {
		if parent, hasSidecarID := model.ParentID(instances[i].Service.ID); hasSidecarID && instances[i].Service.Proxy != nil {
			sidecars[keyOf(&instances[i]).With(parent)] = &instances[i]
		}
	}
	isNested := map[*consul.Instance]bool{}
	for i := range instances {
		if sidecar := sidecars[keyOf(&instances[i])]; sidecar != nil {
			isNested[sidecar] = true
		}
	}
	for i := range instances {
		instance, s := &instances[i], instances[i].Service
		if !isNested[instance] && (s.ID != "consul" || s.Name != "consul") && !marks.Read(s.Meta, nil).IsMember(s.ID) {
			all = append(all, precedentOf(instance, sidecars[keyOf(instance)]))
		}
	}
	return all
}

// precedentOf takes a sidecar that may be nil.
func precedentOf(instance, sidecar *consul.Instance) (p model.Precedent) {
	if sidecar == nil {
		p = admit.Observed(instance.Service, nil, instance.Checks, instance.Node)
	} else {
		p = admit.Observed(instance.Service, &sidecar.Service, slices.Concat(instance.Checks, sidecar.Checks), instance.Node)
		nested := *p.Service.Sidecar()
		nested.Checks = sidecar.Definitions
		p.Service = p.Service.WithSidecar(&nested)
	}
	p.Service.Checks = instance.Definitions
	return p
}

// readTime bounds a look at the catalog. It is less than Patroni waits for a registration.
const readTime = 2 * time.Second

// Reader returns the catalog's instances of one service.
type Reader func(ctx context.Context, namespace, name string) ([]consul.Instance, error)

// InCatalog returns a finder that reads the catalog.
func InCatalog(read Reader) model.PrecedentFinder {
	return func(ctx context.Context, namespace string, names []string) ([]model.Precedent, error) {
		ctx, cancel := context.WithTimeout(ctx, readTime)
		defer cancel()
		var instances []consul.Instance
		for _, name := range names {
			found, err := read(ctx, namespace, name)
			if err != nil {
				return FromCatalog(instances), err
			}
			// Consul ignores the case of a name, and rules do not.
			instances = append(instances, slices.DeleteFunc(slices.Clone(found), func(i consul.Instance) bool { return i.Service.Name != name })...)
		}
		return FromCatalog(instances), nil
	}
}
