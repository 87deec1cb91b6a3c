package consulapi

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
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

// Node is [Client.ListNode] in the terms of the model.
func (c Client) Node(
	ctx context.Context, how Consistency, name string, query url.Values,
) (_ *model.Node, services []model.Service, _ error) {
	answer, err := c.ListNode(ctx, how, name, query)
	if answer.Node == nil {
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
	answer, err := c.readNodeChecks(ctx, how, node, query)
	if err != nil {
		return nil, err
	}
	checks, err := consulwire.DecodeCatalogChecks(answer)
	if err != nil {
		return nil, fmt.Errorf("reading the checks of node %q: %w", node, err)
	}
	return checks, nil
}
