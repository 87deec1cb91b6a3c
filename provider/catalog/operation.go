package catalog

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

type object = consulwire.Object

// operation is one of a transaction. Each is conditional on a revision, and zero means that nothing is there.
type operation struct {
	kind string
	body json.RawMessage
	// deletes is the service or the check that it deletes. An operation without one has a result.
	deletes *model.Key
}

// The kinds of operation, by Consul's names. Only a fence is on KV.
const onFence, onNode, onService, onCheck = "KV", "Node", "Service", "Check"

func newOperation(kind string, members object) operation {
	return operation{kind: kind, body: jsontree.Raw(object{kind: members})}
}

// apply takes the effect of an operation into what is known of its node.
func (p *Provider) apply(n *node, o operation, r result) error {
	switch {
	case o.kind == onFence:
	case o.kind == onNode:
		return n.setListed(r.Node)
	case o.kind == onService && o.deletes != nil:
		n.dropService(*o.deletes)
	case o.kind == onCheck && o.deletes != nil:
		n.dropCheck(*o.deletes)
	case o.kind == onService && r.Service != nil:
		return n.putService(*r.Service)
	case o.kind == onCheck && r.Check != nil:
		n.putCheck(*r.Check)
	default:
		return consulapi.ErrUnlikeConsul
	}
	return nil
}

// result is what a transaction returns for an operation.
type result struct {
	Node    json.RawMessage
	Service *consulwire.ListedService
	Check   *listedCheck
}

// fence fails a transaction unless a session still holds a lock. It is zero for a process that elects nobody.
type fence struct{ key, session string }

func (f fence) operation() operation {
	return newOperation(onFence, object{"Verb": "check-session", "Key": f.key, "Session": f.session})
}

// setNode keeps whatever else the node has, since Consul replaces it whole.
func setNode(n *node, want model.Node) operation {
	body := object{"Node": want.Name}
	if n.listed != nil {
		_ = json.Unmarshal(n.listed, &body) // it has been decoded before
	}
	body["Address"], body["Meta"], body["TaggedAddresses"] = want.Address, want.Meta, want.TaggedAddresses
	return newOperation(onNode, object{"Verb": "cas", "Node": body})
}

func deleteService(n *node, have model.CatalogService) operation {
	s := have.Service
	body := consulwire.CatalogBody(model.Service{ID: s.ID, Name: s.Name, Namespace: s.Namespace, Partition: s.Partition})
	o := revised{body, have.Revision}.operation(onService, "delete-cas", n.Name)
	o.deletes = new(keyOf(s.Namespace, s.ID))
	return o
}

func deleteCheck(n *node, s model.Service, c check) operation {
	body := consulwire.CatalogCheckBody(n.Name, s, model.CheckState{ID: c.ID, Name: c.Name})
	o := revised{body, c.revision}.operation(onCheck, "delete-cas", n.Name)
	o.deletes = new(keyOf(c.Namespace, c.ID))
	return o
}

// draft is a change as it applies to what is known of its node.
type draft struct {
	// node is what the node must become first, or nil.
	node *model.Node
	// nodeRegistration is set instead of node if only catalog/register can make that change.
	nodeRegistration object
	// nodeName is spelt as the catalog has it, or will.
	nodeName string
	// service and checks are the bodies to write, each with the revision that it replaces.
	service  revised
	checks   []revised
	removals []operation
}

type revised struct {
	body     object
	revision uint64
}

func (r revised) operation(kind, verb, nodeName string) operation {
	r.body["ModifyIndex"] = r.revision
	members := object{"Verb": verb, kind: r.body}
	if kind == onService { // a check names its node itself
		members["Node"] = nodeName
	}
	return newOperation(kind, members)
}

// draftOf fails if n is not as the change was planned on. The catalog may have moved on since, which the revisions find.
func (p *Provider) draftOf(n *node, change model.CatalogChange) (d draft, _ error) {
	key := keyOf(change.Ref.Namespace, change.Ref.ID)
	have, exists := n.services[key]
	switch {
	case n.hasAgent:
		return d, fmt.Errorf("%w: node %q has an agent", model.ErrStale, n.Name)
	case change.Service == nil && !exists:
		return d, nil
	case have.Revision != change.Revision:
		return d, model.ErrStale
	case change.Service == nil:
		p.indexPlaces()
		return draft{removals: []operation{deleteService(n, have)}}, nil
	}

	s, want := *change.Service, n.With(change.Node)
	if n.listed != nil {
		want.Name, want.Datacenter = n.Name, n.Datacenter
	}
	switch {
	case want.Address != n.Address && n.Address != change.ListedAddress:
		return d, fmt.Errorf("%w: node %q now has the address %q", model.ErrStale, n.Name, n.Address)
	case want.Address == "" && s.Address == "" && s.Port != 0: // without a port it may be a Lambda function, which a gateway calls
		return d, fmt.Errorf("%w: the service has a port, and neither it nor its node %q has an address", model.ErrRefused, want.Name)
	case !want.Equal(n.Node) && n.hasLocality():
		d.nodeRegistration = n.registration(want)
	case n.listed == nil || !want.Equal(n.Node):
		d.node = &want
	}
	for _, c := range s.Checks {
		old, exists := n.checks[key.With(c.ID)]
		isIt := func(id string) bool { return key.With(id) == key.With(c.ID) }
		if exists && old.owner() != key && !slices.ContainsFunc(change.TakeChecks, isIt) {
			return d, fmt.Errorf("%w: check %q is now another's", model.ErrStale, c.ID)
		}
		if !exists {
			old.CheckState = p.predecessor(n, want, change)
			p.noteHeir(change, old.Status)
		}
		// Consul replaces a check whole, so its status must be sent again.
		state := model.CheckState{ID: c.ID, Name: c.Name, Type: c.Type, Notes: c.Notes, Status: cmp.Or(old.Status, c.Status, model.Critical), Output: old.Output}
		body := consulwire.CatalogCheckBody(want.Name, s, state)
		if p.opts.ESM {
			body["Definition"] = consulwire.DefinitionBody(c)
		}
		d.checks = append(d.checks, revised{body, old.revision})
	}
	for _, id := range change.DropChecks {
		if old, exists := n.checks[key.With(id)]; exists && old.owner() == key {
			d.removals = append(d.removals, deleteCheck(n, s, old))
		}
	}
	s.Checks, s.Weights = nil, cmp.Or(s.Weights, &model.Weights{Passing: 1, Warning: 1})
	d.nodeName, d.service = want.Name, revised{consulwire.CatalogBody(s), have.Revision}
	return d, nil
}

// survivesTransaction is false if a transaction may drop a field of d.
func (d draft) survivesTransaction() bool {
	return d.nodeRegistration == nil && len(consulwire.LostInTransaction(d.service.body)) == 0 && !slices.ContainsFunc(d.checks, func(c revised) bool {
		definition, _ := c.body["Definition"].(object)
		return len(consulwire.LostInTransaction(definition)) > 0
	})
}

// operations are those of d but for its node.
func (d draft) operations() (operations []operation) {
	if d.service.body != nil {
		operations = append(operations, d.service.operation(onService, "cas", d.nodeName))
	}
	for _, c := range d.checks {
		operations = append(operations, c.operation(onCheck, "cas", d.nodeName))
	}
	return append(operations, d.removals...)
}
