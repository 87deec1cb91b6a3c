// Package nodes makes a catalog of many nodes into a registry for the engine.
package nodes

import (
	"cmp"
	"context"
	"fmt"

	"github.com/policy-registrar/registrar/core/internal/engine"
	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
)

// Registry is an [engine.Registry].
type Registry struct{ Catalog model.Catalog }

// Key implements [engine.Registry]. An entry without a node is invalid, which its decision says.
func (*Registry) Key(entry *model.Entry) model.Key {
	return model.NewKey(cmp.Or(entry.Node, &model.Node{}).Name, entry.Service.Namespace, cmp.Or(entry.Service.ID, entry.Service.Name))
}

// List implements [engine.Registry]. Nothing on a node with an agent is observed, so nothing there can be removed.
func (r *Registry) List(ctx context.Context, _ []model.Ref) (engine.Listing, error) {
	env, err := r.Catalog.Environment(ctx)
	env.Node, env.Agentless = model.Node{Datacenter: env.Node.Datacenter}, true
	var listed model.CatalogListing
	if err == nil {
		listed, err = r.Catalog.List(ctx)
	}
	if err != nil {
		return engine.Listing{Environment: env}, err
	}
	listing := engine.Listing{
		Environment: env, Leads: listed.Leads, Terms: listed.Terms, NodeChecks: map[string][]model.CheckState{},
		Nodes: map[string]plan.ListedNode{}, Observed: map[model.Key]*plan.Observed{}, OtherChecks: map[model.Key]string{},
	}
	for _, n := range listed.Nodes {
		listing.Nodes[model.NewKey(n.Node.Name, "", "").Node] = plan.ListedNode{Node: n.Node, HasAgent: n.HasAgent}
		if n.HasAgent {
			continue
		}
		for _, o := range observe(n) {
			listing.Observed[o.Key] = o
		}
		for _, c := range n.Checks {
			if key := model.NewKey(n.Node.Name, c.Namespace, c.ID); c.ServiceID == "" {
				listing.OtherChecks[key] = "a check of the node"
				listing.NodeChecks[key.Node] = append(listing.NodeChecks[key.Node], c)
			} else if listing.Observed[key.With(c.ServiceID)] == nil {
				listing.OtherChecks[key] = fmt.Sprintf("service %q", c.ServiceID)
			}
		}
	}
	return listing, nil
}

func observe(n model.CatalogNode) (observed []*plan.Observed) {
	checks := make(map[model.Key][]model.CheckState, len(n.Services))
	for _, c := range n.Checks {
		service := model.NewKey(n.Node.Name, c.Namespace, c.ServiceID)
		checks[service] = append(checks[service], c)
	}
	node := n.Node
	for _, s := range n.Services {
		key := model.NewKey(node.Name, s.Service.Namespace, s.Service.ID)
		o := plan.Observe(key, s.Service, checks[key])
		o.Revision, o.Node = s.Revision, &node
		observed = append(observed, o)
	}
	return observed
}

// Confirm implements [engine.Registry]. It is cheap, and brings the revisions that earlier writes have made.
func (r *Registry) Confirm(ctx context.Context, w *plan.Write, _ string) (map[model.Key]*plan.Observed, error) {
	found := map[model.Key]*plan.Observed{}
	for _, c := range w.Covers {
		n, err := r.Catalog.Get(ctx, c.Key.Node, c.Ref)
		if err != nil {
			return nil, err
		}
		found[c.Key] = nil
		for _, o := range observe(n) {
			if c.Observed != nil { // so that each service of a node that changes reports it, as in a plan
				o.Node = c.Observed.Node
			}
			found[c.Key] = o
		}
	}
	return found, nil
}

// Write implements [engine.Registry]. A catalog replaces in place, whatever the spelling or the type of check.
func (r *Registry) Write(ctx context.Context, w *plan.Write) error {
	own := w.Covers[0]
	change := model.CatalogChange{Source: w.Source, Node: w.Stated, ListedAddress: w.ListedAddress, Ref: own.Ref}
	change.Node.Name = cmp.Or(w.Stated.Name, own.Key.Node)
	if own.Observed != nil {
		change.Revision = own.Observed.Revision
	}
	if w.Op != model.OpDeregister {
		change.Service = &w.Parts[0].Service // admission lets no sidecar through
	}
	for _, removal := range w.Removals {
		switch {
		case removal.CheckID == "":
		case removal.Ground == plan.Replaced:
			change.TakeChecks = append(change.TakeChecks, removal.CheckID)
		default:
			change.DropChecks = append(change.DropChecks, removal.CheckID)
		}
	}
	return r.Catalog.Commit(ctx, change)
}
