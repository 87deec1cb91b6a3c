package consulapi

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulwire"
)

// Every read of the catalog by the name of a node or a service belongs here, because Consul's routes for them
// have two traps. The catalog takes names that no URL can carry, which are read from a dump of all nodes. And
// where no node has a name, Consul answers for the node whose ID starts with it.

// NodeListing is a node with its services. It is zero for a node that is absent, or hidden from the token.
type NodeListing struct {
	Node *Node
	// Listed is the node's whole object.
	Listed   json.RawMessage
	Services []consulwire.ListedService
}

// ListNode reads a node with its services.
//
// Only before Consul 1.7 does it use the route catalog/node, which hides a service from a token that has a rule
// for its name and none for its ID.
func (c Client) ListNode(ctx context.Context, how Consistency, name string, query url.Values) (NodeListing, error) {
	if !model.FitsPath(name) {
		n, err := c.dumpNode(ctx, how, name, query)
		if err != nil {
			return NodeListing{}, err
		}
		return listingOf(name, n.listed, n.Services)
	}
	var answer struct {
		Node     json.RawMessage
		Services serviceList
	}
	_, err := c.Read(ctx, how, "catalog/node-services/"+name, query, &answer)
	if Status(err) == http.StatusNotFound {
		_, err = c.Read(ctx, how, "catalog/node/"+name, query, &answer)
	}
	if err != nil {
		return NodeListing{}, err
	}
	return listingOf(name, answer.Node, answer.Services)
}

func listingOf(name string, listed json.RawMessage, services []consulwire.ListedService) (NodeListing, error) {
	var node *Node
	if listed != nil && json.Unmarshal(listed, &node) != nil {
		return NodeListing{}, ErrUnlikeConsul
	}
	if node == nil || !isSameName(node.Node, name) {
		return NodeListing{}, nil
	}
	return NodeListing{Node: node, Listed: listed, Services: services}, nil
}

func isSameName(a, b string) bool { return strings.ToLower(a) == strings.ToLower(b) } //nolint:staticcheck // Consul's indexes do not fold as EqualFold does

// ListNodeChecks reads the checks of a node and of its services.
func (c Client) ListNodeChecks(ctx context.Context, how Consistency, node string, query url.Values) (checks []consulwire.DefinedCheck, _ error) {
	answer, err := c.readNodeChecks(ctx, how, node, query)
	if err == nil && json.Unmarshal(answer, &checks) != nil {
		err = ErrUnlikeConsul
	}
	return checks, err
}

func (c Client) readNodeChecks(ctx context.Context, how Consistency, node string, query url.Values) (answer json.RawMessage, err error) {
	if model.FitsPath(node) {
		_, err = c.Read(ctx, how, "health/node/"+node, query, &answer)
		return answer, err
	}
	n, err := c.dumpNode(ctx, how, node, query)
	if n.Checks == nil {
		n.Checks = json.RawMessage("[]")
	}
	return n.Checks, err
}

// Instance is a service on its node, with the checks of both.
type Instance struct {
	Node    Node
	Service consulwire.ListedService
	Checks  []consulwire.DefinedCheck
}

// Instances reads those of one service.
func (c Client) Instances(ctx context.Context, how Consistency, service string) (instances []Instance, err error) {
	if model.FitsPath(service) {
		_, err = c.Read(ctx, how, "health/service/"+service, nil, &instances)
		return instances, err
	}
	instances, err = c.UnaddressableInstances(ctx, how)
	return slices.DeleteFunc(instances, func(in Instance) bool { return !isSameName(in.Service.Service, service) }), err
}

// UnaddressableInstances reads those of every service whose name no URL can carry. It costs a dump of the catalog.
func (c Client) UnaddressableInstances(ctx context.Context, how Consistency) (instances []Instance, _ error) {
	nodes, err := c.dump(ctx, how, nil)
	for _, n := range nodes {
		for _, s := range n.Services {
			if model.FitsPath(s.Service) {
				continue
			}
			in := Instance{Service: s}
			if json.Unmarshal(n.listed, &in.Node) != nil || json.Unmarshal(n.Checks, &in.Checks) != nil {
				return nil, ErrUnlikeConsul
			}
			instances = append(instances, in)
		}
	}
	return instances, err
}

// dumpedNode is a node with all that is on it.
type dumpedNode struct {
	Node, PeerName string
	Services       []consulwire.ListedService
	Checks         json.RawMessage
	// listed is its object in catalog/nodes. A dump leaves out some fields of a node, and adds meta.
	listed json.RawMessage
}

// dump reads every node by the route of Consul's own UI. No other has the services without being told a name.
func (c Client) dump(ctx context.Context, how Consistency, query url.Values) ([]dumpedNode, error) {
	scope := Query("ns", query.Get("ns"), "partition", query.Get("partition")) // a filter would be for another shape
	var nodes []dumpedNode
	if _, err := c.Read(ctx, how, "internal/ui/nodes", scope, &nodes); err != nil {
		return nil, err
	}
	scope.Del("ns")
	var objects []json.RawMessage
	if _, err := c.Read(ctx, how, "catalog/nodes", scope, &objects); err != nil {
		return nil, err
	}
	listed := map[string]json.RawMessage{}
	for _, object := range objects {
		var n struct{ Node string }
		if json.Unmarshal(object, &n) != nil {
			return nil, ErrUnlikeConsul
		}
		listed[n.Node] = object
	}
	for i := range nodes {
		nodes[i].listed = listed[nodes[i].Node]
	}
	return slices.DeleteFunc(nodes, func(n dumpedNode) bool { return n.PeerName != "" || n.listed == nil }), nil
}

// dumpNode returns the zero value for a node that is not there.
func (c Client) dumpNode(ctx context.Context, how Consistency, name string, query url.Values) (dumpedNode, error) {
	nodes, err := c.dump(ctx, how, query)
	for _, n := range nodes {
		if isSameName(n.Node, name) {
			return n, nil
		}
	}
	return dumpedNode{}, err
}
