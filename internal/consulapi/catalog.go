package consulapi

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulwire"
)

// Node is a node as the catalog lists it.
type Node struct {
	Node, Datacenter, Address string
	Meta, TaggedAddresses     map[string]string
}

// Model returns the node that is listed.
func (n Node) Model() model.Node {
	return model.Node{Name: n.Node, Datacenter: n.Datacenter, Address: n.Address, Meta: n.Meta, TaggedAddresses: n.TaggedAddresses}
}

// NodeNames lists the nodes that the token may see.
func (c Client) NodeNames(ctx context.Context, how Consistency) (names []string, _ error) {
	var nodes []struct{ Node string }
	_, err := c.Read(ctx, how, "catalog/nodes", nil, &nodes)
	for _, n := range nodes {
		names = append(names, n.Node)
	}
	return names, err
}

// Node reads a node with its services in one namespace. The node is nil if it is absent, or hidden from the token.
//
// Only before Consul 1.7 does it use the route catalog/node, which hides a service from a token that has a rule
// for its name and none for its ID.
func (c Client) Node(
	ctx context.Context, how Consistency, name string, query url.Values,
) (_ *model.Node, services []model.Service, _ error) {
	var answer NodeListing
	_, err := c.Read(ctx, how, "catalog/node-services/"+name, query, &answer)
	if Status(err) == http.StatusNotFound {
		_, err = c.Read(ctx, how, "catalog/node/"+name, query, &answer)
	}
	// Consul also finds a node by the start of its ID.
	if err != nil || answer.Node == nil || model.NewKey(answer.Node.Node, "", "") != model.NewKey(name, "", "") {
		return nil, nil, err
	}
	for _, listed := range answer.Services {
		service, err := listed.Model()
		if err != nil {
			return nil, nil, fmt.Errorf("reading service %q of node %q: %w", listed.ID, name, err)
		}
		services = append(services, service)
	}
	return new(answer.Node.Model()), services, nil
}

// NodeListing is the answer of catalog/node-services, and of catalog/node.
type NodeListing struct {
	Node     *Node
	Services serviceList
}

// serviceList also decodes an object that has the services by ID.
type serviceList []consulwire.ListedService

func (l *serviceList) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return json.Unmarshal(data, (*[]consulwire.ListedService)(l))
	}
	var byID map[string]consulwire.ListedService
	err := json.Unmarshal(data, &byID)
	*l = slices.Collect(maps.Values(byID))
	return err
}

// NodeChecks reads the checks of a node and of its services, with their definitions.
func (c Client) NodeChecks(
	ctx context.Context, how Consistency, node string, query url.Values,
) ([]consulwire.CatalogCheck, error) {
	var answer json.RawMessage
	if _, err := c.Read(ctx, how, "health/node/"+node, query, &answer); err != nil {
		return nil, err
	}
	checks, err := consulwire.DecodeCatalogChecks(answer)
	if err != nil {
		return nil, fmt.Errorf("reading the checks of node %q: %w", node, err)
	}
	return checks, nil
}
