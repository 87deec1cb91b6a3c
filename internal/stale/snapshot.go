package stale

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/provider/consul"
)

// memberStatus is a node's state in the gossip pool, as Serf numbers it.
type memberStatus int

const (
	notListed memberStatus = iota
	alive
	leaving
	left
	failed
)

// check is a check in the catalog. One of a node has no ServiceID.
type check struct {
	Node, CheckID, ServiceID string
	Status                   model.Health
	CreateIndex, ModifyIndex uint64
}

// keyOf names an instance, or with only a node that node.
func keyOf(node, namespace, id string) model.Key {
	if id == "" {
		namespace = ""
	}
	return model.NewKey(node, namespace, id)
}

func nodeKey(node string) model.Key { return keyOf(node, "", "") }

// Snapshot is what one agent tells of its datacenter.
type Snapshot struct {
	// Unseen says what could not be taken into account, and Errors what could not be read.
	Unseen []string
	Errors []error

	// datacenter is empty if neither the agent nor an instance tells it.
	datacenter string
	nodes      []string
	instances  map[model.Key][]model.Service // by node
	checks     map[model.Key][]check
	members    map[model.Key]memberStatus
	// local is the agent's own node, if known, and notOnAgent its instances that the agent lacks.
	local      string
	notOnAgent map[model.Key]bool
	// isWhole is set if no service can be hidden or unread.
	isWhole                bool
	hasACLs, hasNamespaces bool
	// isGateway is set if the agent was reached through a gateway, as the commands will reach it.
	isGateway bool
}

// Read takes a snapshot. It returns an error only if nothing can be concluded.
func Read(ctx context.Context, agent *consul.Provider) (*Snapshot, error) {
	return read(ctx, agent, agent.Catalog)
}

// ReadWith is [Read] for a caller that has a recent copy of the catalog's instances.
func ReadWith(ctx context.Context, agent *consul.Provider, catalog []consul.Instance) (*Snapshot, error) {
	s, err := read(ctx, agent, func(context.Context) ([]consul.Instance, error) { return catalog, nil })
	if err != nil {
		return nil, err
	}
	// A node may have got its first service since the copy was made, and must not look empty.
	s.nodes = slices.DeleteFunc(s.nodes, func(node string) bool {
		looksEmpty := s.isWhole && len(s.instances[nodeKey(node)]) == 0 && s.members[nodeKey(node)] == notListed
		return looksEmpty && !s.isEmptyNow(ctx, consulapi.Client{Consul: agent}, node)
	})
	return s, ctx.Err()
}

// isEmptyNow is false if it cannot be told.
func (s *Snapshot) isEmptyNow(ctx context.Context, client consulapi.Client, node string) bool {
	if !model.FitsPath(node) {
		return false
	}
	query := url.Values{}
	if s.hasNamespaces {
		query.Set("ns", "*")
	}
	var listed struct{ Services []struct{} }
	_, err := client.Read(ctx, consulapi.Leader, "catalog/node-services/"+node, query, &listed)
	if err != nil {
		s.Errors = append(s.Errors, fmt.Errorf("the services of node %s: %w", node, err))
	}
	return err == nil && len(listed.Services) == 0
}

func read(ctx context.Context, agent *consul.Provider, catalog func(context.Context) ([]consul.Instance, error)) (*Snapshot, error) {
	env, err := agent.Environment(ctx)
	if err != nil {
		return nil, err
	}
	client := consulapi.Client{Consul: agent}
	token, tokenErr := client.Self(ctx, consulapi.Leader)
	s := &Snapshot{
		instances: map[model.Key][]model.Service{}, checks: map[model.Key][]check{},
		members: map[model.Key]memberStatus{}, notOnAgent: map[model.Key]bool{},
		hasACLs: !consulapi.ACLsOff(tokenErr), hasNamespaces: agent.HasNamespaces(), isGateway: agent.IsGateway(),
		datacenter: env.Node.Datacenter,
	}
	// Nodes come before services, so that one that is registered meanwhile does not look empty.
	if err := s.readNodes(ctx, client); err != nil {
		return nil, err
	}
	instances, err := catalog(ctx)
	if err != nil && len(instances) == 0 {
		return nil, err
	} else if err != nil {
		s.Errors = append(s.Errors, err)
	}
	namespaces := map[string]bool{"": true} // which holds the checks of nodes
	for _, in := range instances {
		s.datacenter = cmp.Or(s.datacenter, in.Node.Datacenter)
		node := nodeKey(in.Node.Name)
		s.instances[node] = append(s.instances[node], in.Service)
		namespaces[keyOf("", in.Service.Namespace, in.Service.ID).Namespace] = true
	}
	for namespace := range namespaces {
		if err := s.readChecks(ctx, client, namespace); err != nil {
			return nil, err
		}
	}

	readsAll := !s.hasACLs || tokenErr == nil && token.ReadsAll()
	s.isWhole = readsAll && len(s.Errors) == 0
	if !readsAll {
		s.Unseen = append(s.Unseen, "ACLs are on: services, nodes and members that this token may not read are silently left out")
	}
	if env.Node.Datacenter == "" {
		s.Unseen = append(s.Unseen, "the token lacks agent:read, so the agent's own services are not compared with the catalog")
	} else if err := s.compareAgent(ctx, agent, env.Node.Name); err != nil {
		s.Errors = append(s.Errors, fmt.Errorf("the agent's own services cannot be compared with the catalog: %w", err))
	}
	return s, ctx.Err()
}

func (s *Snapshot) readNodes(ctx context.Context, client consulapi.Client) (err error) {
	if s.nodes, err = client.NodeNames(ctx, consulapi.Leader); err != nil {
		return err
	}
	slices.Sort(s.nodes)
	return s.readMembers(ctx, client)
}

func (s *Snapshot) readMembers(ctx context.Context, client consulapi.Client) error {
	var members []struct {
		Name   string
		Status memberStatus
	}
	err := client.ReadAgent(ctx, "members", &members)
	for _, m := range members {
		// Gossip tells apart names that differ in case. The catalog's node lives if one of them does.
		if node := nodeKey(m.Name); s.members[node] != alive {
			s.members[node] = m.Status
		}
	}
	return err
}

func (s *Snapshot) readChecks(ctx context.Context, client consulapi.Client, namespace string) error {
	query := url.Values{}
	if s.hasNamespaces {
		query.Set("ns", cmp.Or(namespace, model.DefaultScope))
	}
	var checks []check
	_, err := client.Read(ctx, consulapi.Leader, "health/state/any", query, &checks)
	for _, c := range checks {
		if c.ServiceID != "" || namespace == "" {
			of := keyOf(c.Node, namespace, c.ServiceID)
			s.checks[of] = append(s.checks[of], c)
		}
	}
	return err
}

// compareAgent finds what the catalog lists on the agent's node both before and after the agent is seen to lack it.
func (s *Snapshot) compareAgent(ctx context.Context, agent *consul.Provider, node string) error {
	s.local = node
	onAgent, err := agent.List(ctx)
	if err != nil {
		return err
	}
	published, err := agent.Published(ctx)
	if err != nil && len(s.instances[nodeKey(node)]) > 0 {
		return err
	}
	for _, service := range published.Services {
		s.notOnAgent[keyOf(node, service.Namespace, service.ID)] = true
	}
	for _, service := range onAgent.Services {
		delete(s.notOnAgent, keyOf(node, service.Namespace, service.ID))
	}
	return nil
}
