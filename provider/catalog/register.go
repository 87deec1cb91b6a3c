package catalog

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/consulwire"
)

// register writes a job by catalog/register, under the write lock. That call has no conditions, so the node is
// read and the fence is tried just before it. A leader that is deposed in between still lands it.
func (p *Provider) register(ctx context.Context, j *job) error {
	if err := p.readNode(ctx, j.node); err != nil {
		return err
	}
	var n *node
	p.locked(func() { n = p.node(j.node) })
	d, err := j.draft(n)
	if err != nil {
		return err
	}
	if err := p.refuseHiddenChecks(ctx, n, d); err != nil {
		return err
	}
	if err := p.transactAlone(ctx, j, n, d.node, nil); err != nil {
		return err
	}

	var checks []object
	for _, c := range d.checks {
		checks = append(checks, c.body)
	}
	// Without SkipNodeUpdate, the call would erase the node's meta.
	body := object{"Node": d.nodeName, "SkipNodeUpdate": true, "Service": d.service.body, "Checks": checks}
	if d.nodeRegistration != nil {
		delete(body, "SkipNodeUpdate")
		maps.Copy(body, d.nodeRegistration)
	}
	if partition := d.service.body["Partition"]; partition != nil {
		body["Partition"] = partition
	}
	p.markStale(j.node)
	if err := p.client.Put(ctx, "catalog/register", nil, body, nil); err != nil {
		return err
	}

	// From here on the service is written, so no error may say that nothing was.
	err = p.readNode(ctx, j.node)
	for removals := range slices.Chunk(d.removals, consulapi.MaxOps-1) { // beside the fence
		if err == nil {
			err = p.transactAlone(ctx, j, n, nil, removals)
		}
	}
	if err != nil {
		return fmt.Errorf("after the registration: %s", err.Error())
	}
	kept := consulwire.CatalogBody(n.services[j.service].Service)
	for _, name := range consulwire.LostInTransaction(d.service.body) {
		if kept[name] == nil {
			return fmt.Errorf("Consul has registered the service without its %s, which this version may not know", name)
		}
	}
	return nil
}

// refuseHiddenChecks fails if a check that d takes for new exists. A listing leaves out those of services that the token
// cannot read, and catalog/register would take one from its service. A transaction's get fails only for what is absent.
func (p *Provider) refuseHiddenChecks(ctx context.Context, n *node, d draft) error {
	if n.listed == nil {
		return nil
	}
	unseen := slices.DeleteFunc(slices.Clone(d.checks), func(c revised) bool { return c.revision != 0 })
	for checks := range slices.Chunk(unseen, consulapi.MaxOps) {
		var gets []object
		for _, c := range checks {
			ref := maps.Clone(c.body)
			maps.DeleteFunc(ref, func(name string, _ any) bool {
				return !slices.Contains([]string{"Node", "CheckID", "Namespace", "Partition"}, name)
			})
			gets = append(gets, object{"Check": object{"Verb": "get", "Check": ref}})
		}
		_, absent, err := consulapi.Transact[struct{}](ctx, p.client, consulapi.Leader, gets)
		if err != nil {
			return err
		}
		for i, c := range checks {
			if !slices.ContainsFunc(absent, func(f consulapi.Failure) bool { return f.OpIndex == i }) {
				return fmt.Errorf("%w, or the token cannot read all of the node: check %q exists on node %q", model.ErrStale, c.body["CheckID"], n.Name)
			}
		}
	}
	return nil
}

func (p *Provider) transactAlone(ctx context.Context, j *job, n *node, want *model.Node, operations []operation) error {
	t := newTransaction(nil)
	if !t.add(j, n, want, operations) {
		return fmt.Errorf("%w: it is too large for a transaction", model.ErrRefused)
	}
	faults, err := p.send(ctx, t)
	return cmp.Or(err, faults[j])
}
