package catalog

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/consulwire"
)

// agentCheck is the check that the servers give each node with an agent.
const agentCheck = "serfHealth"

// node is what is known of one node, from reads and from the results of writes. It changes only
// under both writeLock and mu, so either is enough to read it. Its keys name no node.
type node struct {
	model.Node
	// listed is its object in the catalog, or nil if it does not exist. A write replaces it whole.
	listed   json.RawMessage
	hasAgent bool
	services map[model.Key]model.CatalogService
	checks   map[model.Key]check
	// checksOf has the checks of each service. Those of the node are under the zero key.
	checksOf map[model.Key][]model.Key
	// isStale is set once a write has failed, until it is read again. asOf is the tick of its last change.
	isStale bool
	asOf    int
}

type check struct {
	model.CheckState
	revision uint64
}

func newNode(name string) *node {
	return &node{Node: model.Node{Name: name}, services: map[model.Key]model.CatalogService{}, checks: map[model.Key]check{}, checksOf: map[model.Key][]model.Key{}}
}

func keyOf(namespace, id string) model.Key { return model.NewKey("", namespace, id) }

func nodeKey(name string) string { return model.NewKey(name, "", "").Node }

func (n *node) setListed(listed json.RawMessage) error {
	var l consulapi.Node
	if err := json.Unmarshal(listed, &l); err != nil {
		return fmt.Errorf("a node as Consul lists it: %w", err)
	}
	n.Node, n.listed = model.Node{Name: l.Node, Address: l.Address, Meta: l.Meta, TaggedAddresses: l.TaggedAddresses}, listed
	return nil
}

func (n *node) putService(l consulwire.ListedService) error {
	s, err := l.Model()
	if err != nil {
		return fmt.Errorf("service %q of node %q as Consul lists it: %w", l.ID, n.Name, err)
	}
	n.services[keyOf(s.Namespace, s.ID)] = model.CatalogService{Service: s, Revision: l.ModifyIndex}
	return nil
}

func (n *node) dropService(key model.Key) {
	for _, c := range n.checksOf[key] {
		delete(n.checks, c)
	}
	delete(n.checksOf, key)
	delete(n.services, key)
}

type listedCheck struct {
	consulwire.DefinedCheck
	Node        string
	ModifyIndex uint64
}

func (n *node) putCheck(l listedCheck) {
	c := check{CheckState: l.Model(), revision: l.ModifyIndex}
	if definition, isDefined := l.Defined(); isDefined {
		c.Definition = definition.CatalogDefinition()
	}
	key := keyOf(c.Namespace, c.ID)
	n.dropCheck(key)
	n.checks[key], n.checksOf[c.owner()] = c, append(n.checksOf[c.owner()], key)
	n.hasAgent = n.hasAgent || c.ID == agentCheck && c.ServiceID == ""
}

func (n *node) dropCheck(key model.Key) {
	if c, exists := n.checks[key]; exists {
		n.checksOf[c.owner()] = slices.DeleteFunc(n.checksOf[c.owner()], func(other model.Key) bool { return other == key })
		delete(n.checks, key)
	}
}

func (c check) owner() model.Key {
	if c.ServiceID == "" {
		return model.Key{}
	}
	return keyOf(c.Namespace, c.ServiceID)
}

func (n *node) statesOf(service model.Key) (states []model.CheckState) {
	for _, key := range n.checksOf[service] {
		states = append(states, n.checks[key].CheckState)
	}
	return states
}

// whole returns the node with all that is on it.
func (n *node) whole() model.CatalogNode {
	whole := model.CatalogNode{Node: n.Node, HasAgent: n.hasAgent}
	if n.hasAgent {
		return whole
	}
	whole.Services, whole.Checks = make([]model.CatalogService, 0, len(n.services)), make([]model.CheckState, 0, len(n.checks))
	for _, s := range n.services {
		whole.Services = append(whole.Services, s)
	}
	for _, c := range n.checks {
		whole.Checks = append(whole.Checks, c.CheckState)
	}
	return whole
}
