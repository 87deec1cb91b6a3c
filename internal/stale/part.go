package stale

import (
	"context"
	"net/http"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/provider/consul"
)

// ReadOf takes a snapshot of some instances of one namespace, without reading the rest of the catalog.
// The agent must know its environment.
func ReadOf(ctx context.Context, agent *consul.Provider, instances []consul.Instance) (*Snapshot, error) {
	s := &Snapshot{
		instances: map[model.Key][]model.Service{}, checks: map[model.Key][]check{},
		members: map[model.Key]memberStatus{}, notOnAgent: map[model.Key]bool{},
		hasNamespaces: agent.HasNamespaces(), isGateway: agent.IsGateway(),
	}
	// Only an instance that fails, or that the agent itself can deny having, can be known to be dead.
	local := agent.Known().Node
	isLocal := func(node string) bool { return local.Datacenter != "" && nodeKey(node) == nodeKey(local.Name) }
	names := map[string]string{} // with their namespace
	for _, in := range instances {
		health := model.Observation{Checks: slices.Concat(in.Checks, in.FailingNodeChecks)}.Health()
		if health != model.Critical && !isLocal(in.Node.Name) {
			continue
		}
		node := nodeKey(in.Node.Name)
		if len(s.instances[node]) == 0 {
			s.nodes = append(s.nodes, in.Node.Name)
		}
		s.instances[node], names[in.Service.Name] = append(s.instances[node], in.Service), in.Service.Namespace
	}
	if len(names) == 0 {
		return s, nil
	}

	client := consulapi.Client{Consul: agent}
	if err := s.readMembers(ctx, client); consulapi.Status(err) == http.StatusNotImplemented {
		s.nodes = nil // the built-in catalog is its own agent, so nothing in it outlives one
		return s, nil
	} else if err != nil {
		return nil, err
	}
	_, tokenErr := client.Self(ctx, consulapi.Stale)
	s.hasACLs = !consulapi.ACLsOff(tokenErr)
	for name, namespace := range names {
		if err := s.readChecksOf(ctx, client, namespace, name); err != nil {
			return nil, err
		}
	}
	if slices.ContainsFunc(s.nodes, isLocal) {
		return s, s.compareAgent(ctx, agent, local.Name)
	}
	return s, nil
}

// readChecksOf reads those of one service and of its nodes.
func (s *Snapshot) readChecksOf(ctx context.Context, client consulapi.Client, namespace, name string) error {
	if !model.FitsPath(name) {
		return s.readChecks(ctx, client, keyOf("", namespace, name).Namespace)
	}
	var entries []struct{ Checks []check }
	_, err := client.Read(ctx, consulapi.Leader, "health/service/"+name, consulapi.Query("ns", namespace), &entries)
	for _, entry := range entries {
		for _, c := range entry.Checks {
			if of := keyOf(c.Node, namespace, c.ServiceID); !slices.Contains(s.checks[of], c) {
				s.checks[of] = append(s.checks[of], c)
			}
		}
	}
	return err
}
