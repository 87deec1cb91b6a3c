package catalog

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/consulwire"
)

// register writes a job by catalog/register, in turn. That call has no conditions, so the node is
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
	if err := p.transactAlone(ctx, j, n, d.node, nil); err != nil {
		return err
	}

	var checks []object
	for _, c := range d.checks {
		checks = append(checks, c.body)
	}
	// Without SkipNodeUpdate, the call would erase the node's meta.
	body := object{"Node": d.nodeName, "SkipNodeUpdate": true, "Service": d.service.body, "Checks": checks}
	if partition := d.service.body["Partition"]; partition != nil {
		body["Partition"] = partition
	}
	p.markStale(j.node)
	if _, _, err := p.consul.Call(ctx, http.MethodPut, "catalog/register", nil, body); err != nil {
		return err
	}

	// From here on the service is written, so no error may say that nothing was.
	err = p.readNode(ctx, j.node)
	for removals := range slices.Chunk(d.removals, maxOperations-1) { // beside the fence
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

func (p *Provider) transactAlone(ctx context.Context, j *job, n *node, want *core.Node, operations []operation) error {
	t := newTransaction(nil)
	if !t.add(j, n, want, operations) {
		return fmt.Errorf("%w: it is too large for a transaction", core.ErrRefused)
	}
	faults, err := p.send(ctx, t)
	if err != nil {
		return err
	}
	return faults[j]
}
