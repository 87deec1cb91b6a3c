package engine

import (
	"maps"
	"slices"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
)

// batchConcurrency is how many writes a catalog gets at once. It lets the next transactions fill while the last are made.
const batchConcurrency = 256

// queueOf returns where the writes of r wait.
func (e *Engine) queueOf(r *record) *queue {
	if r.Key.Node != "" {
		return &e.batched
	}
	return &e.writes
}

// addNodeFacts adds the records that only some steps depend on, since a node may have thousands
// of services, and an ID may be on thousands of nodes.
func (e *Engine) addNodeFacts(r *record, facts *plan.Facts) {
	if address, meta := e.setting.ChangesNode(&r.Record); address || meta && len(e.setting.Sources) > 1 {
		var found []*record
		for other := range e.byNode[r.Key.Node] {
			moves := address && other.isObserved(func(o *plan.Observed) bool { return o.Service.Address == "" })
			shares := slices.ContainsFunc(other.Desired, func(d *plan.Desired) bool { return d.Source != r.Desired[0].Source })
			if moves || shares && other.isObserved(e.setting.Owns) {
				found = append(found, other)
			}
		}
		facts.Neighbours = r.dependOn(found)
	}
	if len(r.Desired) == 0 && r.isObserved(e.setting.Owns) { // it may be on its way to another node, or between an agent and a catalog
		found := slices.AppendSeq([]*record{e.records[model.NewKey("", r.Key.Namespace, r.Key.ID)]}, maps.Keys(e.byID[r.Key.ID]))
		found = slices.DeleteFunc(found, func(other *record) bool {
			return other == nil || len(other.Desired) == 0 || other.isObserved(func(o *plan.Observed) bool {
				return e.setting.Owns(o) && (o.Health() != model.Critical || r.Key.Node != "" && other.Key.Node != "")
			})
		})
		facts.Namesakes = append(facts.Namesakes, r.dependOn(found)...)
	}
}

// dependOn has r planned again when one of the others changes, and returns their facts in a stable order.
func (r *record) dependOn(others []*record) (facts []*plan.Record) {
	slices.SortFunc(others, compareRecords)
	for _, other := range others {
		if other != r {
			other.addDependant(r)
			facts = append(facts, &other.Record)
		}
	}
	return facts
}

func (r *record) isObserved(as func(*plan.Observed) bool) bool {
	for _, view := range r.Views {
		if view.Observed != nil && as(view.Observed) {
			return true
		}
	}
	return false
}

// takeNodes takes in the nodes and the leadership of a listing.
func (e *Engine) takeNodes(r *registry, listing Listing) {
	if !maps.Equal(r.Leads, listing.Leads) || !maps.Equal(r.Terms, listing.Terms) {
		e.markAll()
	}
	for name, records := range e.byNode {
		if before, now := r.Nodes[name], listing.Nodes[name]; before.HasAgent != now.HasAgent || !before.Equal(now.Node) {
			for record := range records {
				e.markOnly(record)
			}
		}
	}
	r.Nodes, r.Leads, r.Terms = listing.Nodes, listing.Leads, listing.Terms
}
