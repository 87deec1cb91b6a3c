package gateway

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/gateway/catalog"
	"github.com/policy-registrar/registrar/internal/marks"
)

// A fleet knows its members by their own services, so a roll-out would miss a running member whose service is gone.
// That of a stopped member may be removed. So may one that cannot be read, since a removal must not wait for more than it needs.

// isAboutMember reports whether the call's ID is that of a member's service and check on the agent.
func (c *call) isAboutMember() bool {
	var s consulwire.ListedService
	return strings.HasPrefix(c.id, marks.MemberIDStart) && c.tryToEnter() &&
		c.client().ReadAgent(c.ctx, "service/"+c.id, &s) == nil && marks.Read(s.Meta, nil).IsMember(c.id)
}

// mayBeOfMember reports whether an ID is like that of a member's service and check, in any case.
func mayBeOfMember(id string) bool {
	return strings.HasPrefix(strings.ToLower(id), marks.MemberIDStart)
}

// orMember returns the service that the engine has listed under an ID, or else a member with that ID.
// A member registers itself, so the engine learns of it only at its next resync.
func (c *call) orMember(listed model.Service, id string) model.Service {
	if listed.ID != "" || !mayBeOfMember(id) {
		return listed
	}
	services, _ := c.listAsRegistrar()
	for ownID, s := range services {
		if strings.EqualFold(ownID, id) && marks.Read(s.Meta, nil).IsMember(ownID) {
			return model.Service{ID: ownID, Name: s.Service, Meta: s.Meta}
		}
	}
	return listed
}

// guardRunningMember refuses to remove a running member's service or check from the agent.
func (c *call) guardRunningMember() error {
	var checks map[string]consulwire.ListedCheck
	if c.isAboutMember() && c.client().ReadAgent(c.ctx, "checks", &checks) == nil && checks[c.id].Status == model.Passing {
		return refuseRemovalOfMember(c.id, c.Host.Environment().Node.Name)
	}
	return nil
}

// guardMembersInCatalog is guardRunningMember for the catalog, on any node. Writing over an ID there removes what had it.
func (c *call) guardMembersInCatalog(steps ...*consulwire.Step) error {
	for _, step := range steps {
		isOfNode := step.Action == consulwire.DeleteNode
		if !isOfNode && !mayBeOfMember(step.ID) {
			continue
		}
		c := c.at(step.Place)
		stored, _ := readStored(c.ctx, consulapi.Client{Consul: atPlace{c, step.Place}}, consulapi.Leader, step.Place.Node)
		_ = c.addHiddenServices(&stored, step.Place)
		for _, s := range stored.Services {
			if (isOfNode || catalog.Key(s.ID) == catalog.Key(step.ID)) && isRunningMember(s, stored.Checks) {
				return cmp.Or(c.mayDelete(step.Place.Node, s.Name), refuseRemovalOfMember(s.ID, step.Place.Node))
			}
		}
	}
	return nil
}

// isRunningMember also minds the node, since the catalog keeps the last status of a failed node's checks.
func isRunningMember(s model.Service, checks []consulwire.CatalogCheck) bool {
	has := func(id string, status model.Health) bool {
		return slices.ContainsFunc(checks, func(c consulwire.CatalogCheck) bool { return c.ID == id && c.Status == status })
	}
	return marks.Read(s.Meta, nil).IsMember(s.ID) && has(s.ID, model.Passing) && has(catalog.AgentCheck, model.Passing)
}

// mayDelete is nil for a caller that may write a node, or a service on it.
func (c *call) mayDelete(node, service string) error {
	allowed, err := c.permitted("node", "write", node)
	if err != nil || allowed[node] {
		return err
	}
	return c.mayWrite(service)
}

func refuseRemovalOfMember(id, node string) error {
	return refuse(http.StatusForbidden, "%q on node %q is a running member of a fleet, and a roll-out would miss it; "+
		"stop registrar there, and wait until its check is critical", id, node)
}
