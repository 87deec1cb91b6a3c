package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/marks"
)

// The rules of a catalog of many nodes. They apply to the keys that name one.

// ListedNode is a node of a catalog.
type ListedNode struct {
	model.Node
	HasAgent bool
}

// EnvironmentOf returns the environment of a key, with its node as it is listed.
func (r *Registry) EnvironmentOf(key model.Key) model.Environment {
	env := r.Environment
	if key.Node != "" {
		env.Node = model.Node{Name: key.Node, Datacenter: env.Node.Datacenter}.With(r.Nodes[key.Node].Node)
	}
	return env
}

// namesNode is false for an agent's service, whatever its entry states.
func (p *planner) namesNode(d *Desired) bool { return p.Record.Key.Node != "" && d.Entry.Node != nil }

// StatedOf is what d states of a listed node. A source that does not prune may have been given only some of its
// files, so its mark goes on listing the keys that it has stated before, and they stay.
func (d *Desired) StatedOf(listed model.Node) model.Node {
	stated := *d.Entry.Node
	for key, now := range d.Entry.Node.Meta {
		if d.Source.Keep && marks.IsStatedKey(key) {
			stated.Meta = maps.Clone(stated.Meta)
			stated.Meta[key] = string(marks.Stated(now).With(marks.Stated(listed.Meta[key])))
		}
	}
	return stated
}

// nodeOf is the node of a declaration as it will be, which is what hooks see. It is zero for an agent's service.
func (p *planner) nodeOf(d *Desired) model.Node {
	registry := p.registry(d.Registry())
	if registry == nil || !p.namesNode(d) {
		return model.Node{}
	}
	listed := registry.EnvironmentOf(p.Record.Key).Node
	return listed.With(d.StatedOf(listed)).WithoutMarks()
}

// awaitsNode reports whether d's node has yet to be read for the first time.
func (p *planner) awaitsNode(d *Desired) bool {
	registry := p.registry(d.Registry())
	return p.Record.Key.Node != "" && registry != nil && registry.Listed.IsZero() && registry.Err == nil
}

// ChangesNode reports whether a declaration of r gives an existing node another address, or other meta.
// Its step then needs the other records of that node.
func (s *Setting) ChangesNode(r *Record) (address, meta bool) {
	for _, d := range r.Desired {
		registry := s.registry(d.Registry())
		if registry == nil || d.Entry.Node == nil {
			continue
		}
		if listed, exists := registry.Nodes[r.Key.Node]; exists {
			want := listed.With(d.StatedOf(listed.Node))
			address, meta = address || !want.HasAddressesOf(listed.Node), meta || !maps.Equal(want.WithoutMarks().Meta, listed.WithoutMarks().Meta)
		}
	}
	return address, meta
}

// disputed names something of a node that ours would change, and theirs states otherwise. It is empty if there is nothing.
func disputed(listed, ours, theirs model.Node) string {
	if ours.Address != "" && ours.Address != listed.Address && theirs.Address != "" && theirs.Address != ours.Address {
		return "address"
	}
	if name := disputedKey(listed.TaggedAddresses, ours.TaggedAddresses, theirs.TaggedAddresses); name != "" {
		return "tagged address " + name
	}
	if name := disputedKey(listed.Meta, ours.Meta, theirs.Meta); name != "" {
		return "value for the meta " + name
	}
	return ""
}

func disputedKey(listed, ours, theirs map[string]string) string {
	for _, name := range slices.Sorted(maps.Keys(ours)) {
		got, isListed := listed[name]
		if value, isStated := theirs[name]; isStated && value != ours[name] && (!isListed || got != ours[name]) {
			return name
		}
	}
	return ""
}

// nodeConflict returns a state if d cannot be written to its node.
func (p *planner) nodeConflict(d *Desired) (model.State, string) {
	if !p.namesNode(d) {
		return "", ""
	}
	registry, node := p.registry(d.Registry()), p.nodeOf(d)
	if registry.Nodes[p.Record.Key.Node].HasAgent {
		return model.StateConflict, fmt.Sprintf("node %q has an agent, which would remove whatever is written beside it", node.Name)
	}
	if own := registry.Environment.Node.Datacenter; own != "" && !strings.EqualFold(own, node.Datacenter) {
		return model.StateFailing, fmt.Sprintf("it is for the datacenter %q, and the agent is in %q", node.Datacenter, own)
	}

	// Each source would undo the other's write for ever.
	for _, other := range p.Neighbours {
		for _, theirs := range other.Desired {
			if theirs.Source == d.Source || theirs.Entry.Node == nil || theirs.Registry() != registry.Name ||
				!p.Owns(other.In(registry.Name).Observed) {
				continue
			}
			if field := disputed(registry.Nodes[p.Record.Key.Node].Node, *d.Entry.Node, *theirs.Entry.Node); field != "" {
				return model.StateConflict, fmt.Sprintf("node %q has another %s in source %q, which declares a service on it at %s", node.Name, field, theirs.Source.Name, theirs.Entry.Place())
			}
		}
	}

	// Services without an address of their own would move too, and hooks must have allowed that.
	for _, other := range p.Neighbours {
		have := other.In(registry.Name).Observed
		if have == nil || have.Service.Address != "" || node.HasAddressesOf(registry.Nodes[p.Record.Key.Node].Node) {
			continue
		}
		neighbour := &planner{Facts: Facts{Setting: p.Setting, Now: p.Now, Record: other}}
		if len(other.Desired) == 1 && (p.Owns(have) || p.Adopt && have.Marks.Owner == "") {
			switch theirs := other.Desired[0]; {
			case !neighbour.current(theirs):
				return model.StatePending, "waiting for decisions on the other services of its node"
			case theirs.Judgement.Decision.Verdict == model.Allow && theirs.Judgement.Node.HasAddressesOf(node):
				continue
			}
		}
		change := "new address " + node.Address
		if node.Address == registry.Nodes[p.Record.Key.Node].Address {
			change = "change of tagged addresses"
		}
		return model.StateConflict, fmt.Sprintf("the node's %s would also move the service %q, which is not declared and allowed with it", change, have.Service.ID)
	}
	return "", ""
}

// compareNode has w write the service if its node lacks something that d states.
func (p *planner) compareNode(w *Write, d *Desired, have *Observed) {
	if !p.namesNode(d) {
		return
	}
	listed := p.registry(w.Provider).Nodes[p.Record.Key.Node].Node
	w.Source, w.Stated, w.ListedAddress = d.Source.Name, d.StatedOf(listed), listed.Address
	if have == nil || have.Node == nil {
		return
	}
	want := have.Node.With(w.Stated)
	if want.Address != have.Node.Address {
		w.Register = true
		w.note("/node/address", have.Node.Address, want.Address)
	}
	w.compareNodeKeys("/node/tagged_addresses/", have.Node.TaggedAddresses, want.TaggedAddresses)
	w.compareNodeKeys("/node/meta/", have.Node.Meta, want.Meta)
}

// compareNodeKeys shows no marks. One that is missing, as on a node of an earlier release, waits for another write.
func (w *Write) compareNodeKeys(path string, have, want map[string]string) {
	if maps.Equal(have, want) {
		return
	}
	names := slices.Concat(slices.Collect(maps.Keys(have)), slices.Collect(maps.Keys(want)))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		got, has := have[name]
		value, wants := want[name]
		switch {
		case has == wants && got == value:
		case marks.IsStatedKey(name):
			w.Register = w.Register || has
		default:
			w.Register = true
			w.note(path+name, got, value)
		}
	}
}

// standBy takes the write from a process that does not lead its source, or may have older files than the last leader.
func (p *planner) standBy() {
	w := p.step.Write
	registry := p.registry(w.Provider)
	if !registry.StandsBy(w.Source) {
		return
	}
	reason := "waiting for the leader of its source"
	if waits := registry.Terms[w.Source].Waits; waits != "" {
		reason = "this process " + waits
	}
	p.step.Write = nil
	for i := range p.step.Statuses {
		if status := &p.step.Statuses[i]; status.State == model.StatePending || status.State == model.StateWithdrawn {
			status.Reason = reason
		}
	}
}

// leaderObjection keeps what an elected process has not seen its own source give up, until every process has the same
// files. A service that was written after those came into force stays even then: it is from an apply of newer ones.
func (p *planner) leaderObjection(registry string, record *Record, r Removal) string {
	const why = "kept, since the files of this process never declared it, and "
	isTheCheck := func(c model.Check) bool { return record.Key.With(c.ID) == record.Key.With(r.CheckID) }
	agreedAt := p.registry(registry).Terms[r.Of.Marks.Source].AgreedAt
	switch {
	case p.registry(registry).Leads == nil || r.Ground != Withdrawn:
	case r.CheckID == "" && !record.Shrunk.IsZero(), slices.ContainsFunc(record.Attempt.Supervised, isTheCheck):
	case agreedAt == 0:
		return why + "those of another may"
	case r.CheckID == "" && r.Of.Revision > agreedAt:
		return why + "it is newer than they are; `apply --prune` removes it"
	}
	return ""
}
