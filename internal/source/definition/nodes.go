package definition

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/marks"
)

// Node is what one file says of a node.
type Node struct {
	model.Node
	Origin string
	Line   int
	// isAlone is set if its document says nothing of services or checks, not even that there are none.
	isAlone bool
}

// NodeOf returns the name of an entry's node, which is empty for an agent's service.
func NodeOf(entry model.Entry) string {
	if entry.Node == nil {
		return ""
	}
	return entry.Node.Name
}

// addNodes gives each entry all that the files say of its node.
func addNodes(snapshot *model.Snapshot, files []File) {
	descriptions := map[string][]Node{}
	for _, f := range files {
		for _, n := range f.Nodes {
			descriptions[strings.ToLower(n.Name)] = append(descriptions[strings.ToLower(n.Name)], n)
		}
	}
	nodes := map[string]*model.Node{}
	for _, name := range slices.Sorted(maps.Keys(descriptions)) {
		node, problems := merge(descriptions[name])
		nodes[name], snapshot.Problems = &node, append(snapshot.Problems, problems...)
	}
	for i, entry := range snapshot.Entries {
		node := nodes[strings.ToLower(NodeOf(entry))]
		snapshot.Entries[i].Node = node
		if (model.Node{}).With(*node).Address == "" && entry.Service.Address == "" && entry.Service.Port != 0 {
			snapshot.Problems = append(snapshot.Problems, model.Problem{Origin: entry.Origin, Line: entry.Line, Warning: true,
				Message: fmt.Sprintf("no file gives service %q or its node %q an address, so the catalog must have one for the node", entry.Service.ID, node.Name)})
		}
	}
}

// cutOff warns of each file that only describes nodes on which no file has a service. Its own may have been lost.
func cutOff(entries []model.Entry, files []File) (problems []model.Problem) {
	used := map[string]bool{}
	for _, entry := range entries {
		used[strings.ToLower(NodeOf(entry))] = true
	}
	for _, f := range files {
		if len(f.Nodes) > 0 && !slices.ContainsFunc(f.Nodes, func(n Node) bool { return !n.isAlone || used[strings.ToLower(n.Name)] }) {
			n := f.Nodes[0]
			problems = append(problems, model.Problem{Origin: n.Origin, Line: n.Line, Warning: true, Message: fmt.Sprintf(
				"no file has a service on node %q; is this one cut off? Nothing is removed until it is filled or deleted, or says services = []", n.Name)})
		}
	}
	return problems
}

// merge leaves out an address, a tagged address or a meta key on which the files disagree, so that it stays as the catalog has it.
// Two datacenters cannot be left open, and the first stands.
func merge(descriptions []Node) (node model.Node, problems []model.Problem) {
	type statement struct {
		value string
		by    Node
	}
	first, disputed := map[string]statement{}, map[string]bool{}
	state := func(n Node, field, value string) {
		if earlier, isStated := first[field]; !isStated {
			first[field] = statement{value, n}
		} else if earlier.value != value {
			disputed[field] = true
			problems = append(problems, model.Problem{Origin: n.Origin, Line: n.Line,
				Message: fmt.Sprintf("node %q has another %s at %s:%d", n.Name, field, earlier.by.Origin, earlier.by.Line)})
		}
	}
	node = model.Node{Meta: map[string]string{}, TaggedAddresses: map[string]string{}}
	for _, n := range descriptions {
		if n.Address != "" {
			state(n, "address", n.Address)
		}
		if n.Datacenter != "" {
			state(n, "datacenter", n.Datacenter)
		}
		for _, key := range slices.Sorted(maps.Keys(n.Meta)) {
			state(n, "value for the meta "+key, n.Meta[key])
		}
		for _, name := range slices.Sorted(maps.Keys(n.TaggedAddresses)) {
			state(n, "tagged address "+name, n.TaggedAddresses[name])
		}
		maps.Copy(node.Meta, n.Meta)
		maps.Copy(node.TaggedAddresses, n.TaggedAddresses)
		node.Name, node.Initial = cmp.Or(node.Name, n.Name), cmp.Or(node.Initial, n.Initial)
	}
	node.Datacenter = first["datacenter"].value
	if !disputed["address"] {
		node.Address = first["address"].value
	}
	maps.DeleteFunc(node.Meta, func(key, _ string) bool { return disputed["value for the meta "+key] })
	maps.DeleteFunc(node.TaggedAddresses, func(name, _ string) bool { return disputed["tagged address "+name] })
	return node, problems
}

// MarkNodes has each node of a result of [Join] list what a source states of it, so that what it stated before is removed.
// A partial snapshot removes nothing. Nor does consul-esm's meta ever go, since others' services on the node may need it.
func MarkNodes(snapshot model.Snapshot, owner, source string) {
	key := marks.StatedKey(owner, source)
	for _, entry := range snapshot.Entries {
		if _, isMarked := entry.Node.Meta[key]; isMarked || snapshot.Partial { // entries share their node
			continue
		}
		meta := slices.DeleteFunc(slices.Collect(maps.Keys(entry.Node.Meta)), func(name string) bool { return name == esmNodeMeta })
		entry.Node.Meta[key] = string(marks.NewStated(meta, slices.Collect(maps.Keys(entry.Node.TaggedAddresses))))
	}
}
