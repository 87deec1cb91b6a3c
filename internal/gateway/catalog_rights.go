package gateway

import (
	"context"
	"maps"
	"net/http"
	"slices"

	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/gateway/catalog"
)

// guardReplaced refuses a catalog write that replaces or deletes what its caller may not write. Consul asks only for the
// right to the name that an operation states, and then acts on the ID. So the right to one service would reach every other.
func (c *call) guardReplaced(steps []*consulwire.Step) error {
	// byScope has the steps of each node, by the rest of their place.
	byScope := map[consulwire.Place]map[string][]*consulwire.Step{}
	for _, step := range steps {
		if step.ID == "" { // Consul guards a node by its own name
			continue
		}
		scope := step.Place
		scope.Node = ""
		if byScope[scope] == nil {
			byScope[scope] = map[string][]*consulwire.Step{}
		}
		byScope[scope][step.Place.Node] = append(byScope[scope][step.Place.Node], step)
	}
	for scope, byNode := range byScope {
		// Whoever may write a node may delete it with all that it has. Most writers may, so they cost no read.
		writable, err := c.at(scope).permitted("node", "write", slices.Collect(maps.Keys(byNode))...)
		if cannotTellRights(err) {
			return nil
		} else if err != nil {
			return err
		}
		for node, steps := range byNode {
			if writable[node] {
				continue
			}
			if err := c.at(scope).guardReplacedAt(steps[0].Place, steps); err != nil {
				return err
			}
		}
	}
	return nil
}

// guardReplacedAt looks with registrar's token for an ID that the caller's does not show, since it may be hidden.
func (c *call) guardReplacedAt(place consulwire.Place, steps []*consulwire.Step) error {
	stored, err := readWholeNode(c.ctx, consulapi.Client{Consul: atPlace{c, place}}, place.Node)
	if err != nil {
		return err
	}
	if !stored.HasTargets(steps) {
		var hidden catalog.Stored
		err = c.read(func(ctx context.Context) (err error) {
			hidden, err = readWholeNode(ctx, c.ownClient(place), place.Node)
			return err
		})
		if err != nil && !isForbidden(err) { // registrar's token may be of this datacenter alone
			return err
		}
		stored.Add(hidden)
	}
	names, hasNodeCheck := stored.Touched(steps)
	if hasNodeCheck {
		return &refusal{http.StatusForbidden, "Permission denied"}
	} else if len(names) == 0 {
		return nil
	}
	return c.mayWrite(names...)
}

// readWholeNode is readStored, with the checks of a node that has no service too.
func readWholeNode(ctx context.Context, client consulapi.Client, node string) (s catalog.Stored, err error) {
	if s.Checks, err = client.NodeChecks(ctx, consulapi.Consistent, node, nil); err == nil {
		s.Node, s.Services, err = client.Node(ctx, consulapi.Consistent, node, nil)
	}
	return s, err
}
