package stale

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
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
	Status                   core.Health
	CreateIndex, ModifyIndex uint64
}

// key names an instance, or with only a node that node. The catalog ignores case.
type key struct{ node, namespace, id string }

func keyOf(node, namespace, id string) key {
	if id == "" || namespace == model.DefaultScope {
		namespace = ""
	}
	return key{strings.ToLower(node), strings.ToLower(namespace), strings.ToLower(id)}
}

func nodeKey(node string) key { return keyOf(node, "", "") }

// Snapshot is what one agent tells of its datacenter.
type Snapshot struct {
	// Unseen says what could not be taken into account, and Errors what could not be read.
	Unseen []string
	Errors []error

	nodes     []string
	instances map[key][]core.Service // by node
	checks    map[key][]check
	members   map[key]memberStatus
	// local is the agent's own node, if known, and notOnAgent its instances that the agent lacks.
	local      string
	notOnAgent map[key]bool
	// isWhole is set if no service can be hidden or unread.
	isWhole                bool
	hasACLs, hasNamespaces bool
}

// Read takes a snapshot. It returns an error only if nothing can be concluded.
func Read(ctx context.Context, agent *consul.Provider) (*Snapshot, error) {
	env, err := agent.Environment(ctx)
	if err != nil {
		return nil, err
	}
	s := &Snapshot{
		instances: map[key][]core.Service{}, checks: map[key][]check{}, members: map[key]memberStatus{}, notOnAgent: map[key]bool{},
		hasACLs: agent.EnforcesACLs(ctx), hasNamespaces: agent.HasNamespaces(),
	}
	// Nodes come before services, so that one that is registered meanwhile does not look empty.
	if err := s.readNodes(ctx, agent); err != nil {
		return nil, err
	}
	instances, err := agent.Catalog(ctx)
	if err != nil && len(instances) == 0 {
		return nil, err
	} else if err != nil {
		s.Errors = append(s.Errors, err)
	}
	namespaces := map[string]bool{"": true} // which holds the checks of nodes
	for _, in := range instances {
		node := nodeKey(in.Node.Name)
		s.instances[node] = append(s.instances[node], in.Service)
		namespaces[keyOf("", in.Service.Namespace, in.Service.ID).namespace] = true
	}
	for namespace := range namespaces {
		if err := s.readChecks(ctx, agent, namespace); err != nil {
			return nil, err
		}
	}

	readsAll := !s.hasACLs || tokenReadsAll(ctx, agent)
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

func (s *Snapshot) readNodes(ctx context.Context, agent *consul.Provider) error {
	nodes, err := get[[]struct{ Node string }](ctx, agent, "catalog/nodes", nil)
	if err != nil {
		return err
	}
	for _, n := range nodes {
		s.nodes = append(s.nodes, n.Node)
	}
	slices.Sort(s.nodes)
	members, err := get[[]struct {
		Name   string
		Status memberStatus
	}](ctx, agent, "agent/members", nil)
	for _, m := range members {
		// Gossip tells apart names that differ in case. The catalog's node lives if one of them does.
		if node := nodeKey(m.Name); s.members[node] != alive {
			s.members[node] = m.Status
		}
	}
	return err
}

func (s *Snapshot) readChecks(ctx context.Context, agent *consul.Provider, namespace string) error {
	query := url.Values{}
	if s.hasNamespaces {
		query.Set("ns", cmp.Or(namespace, model.DefaultScope))
	}
	checks, err := get[[]check](ctx, agent, "health/state/any", query)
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
	held, err := agent.List(ctx)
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
	for _, service := range held.Services {
		delete(s.notOnAgent, keyOf(node, service.Namespace, service.ID))
	}
	return nil
}

// globalPolicies are the IDs of global-management and builtin/global-read-only.
var globalPolicies = []string{"00000000-0000-0000-0000-000000000001", "00000000-0000-0000-0000-000000000002"}

// tokenReadsAll accepts only the built-in policies, since any other, or a role, may deny a name.
func tokenReadsAll(ctx context.Context, agent *consul.Provider) bool {
	type link struct{ ID string }
	token, err := get[struct{ Policies, Roles []link }](ctx, agent, "acl/token/self", nil)
	return err == nil && len(token.Policies) > 0 && len(token.Roles) == 0 &&
		!slices.ContainsFunc(token.Policies, func(p link) bool { return !slices.Contains(globalPolicies, p.ID) })
}

func get[T any](ctx context.Context, agent *consul.Provider, path string, query url.Values) (answer T, err error) {
	body, _, err := agent.Call(ctx, http.MethodGet, path, query, nil)
	if err == nil {
		err = json.Unmarshal(body, &answer)
	}
	if err != nil {
		return answer, fmt.Errorf("%s: %w", path, err)
	}
	return answer, nil
}
