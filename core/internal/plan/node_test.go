package plan_test

import (
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
)

const onN = "n//web"

// external is a service that is reached at the address of its node.
func external(id string, checks ...string) model.Service {
	s := service(id, checks...)
	s.Address = ""
	return s
}

func (w *world) listNode(name, address string) {
	if w.Registries[0].Nodes == nil {
		w.Registries[0].Nodes = map[string]plan.ListedNode{}
	}
	node := model.Node{Name: name, Address: address, Meta: map[string]string{"rack": "1"}}
	w.Registries[0].Nodes[name] = plan.ListedNode{Node: node}
}

// declareOn declares an allowed service of a catalog.
func (w *world) declareOn(node model.Node, s model.Service) *plan.Desired {
	d, r := w.allow(s), w.record(node.Name+"//"+s.ID)
	delete(w.records, key(s.ID))
	d.Entry.Node, d.Judgement.Node = &node, w.Registries[0].EnvironmentOf(r.Key).Node.With(node)
	r.Desired = append(r.Desired, d)
	return d
}

// registerOn has the catalog hold a service of ours on a node as that is listed.
func (w *world) registerOn(node string, s model.Service) *plan.Observed {
	o, r := w.ours(s).Observed, w.record(node+"//"+s.ID)
	delete(w.records, key(s.ID))
	o.Key, o.Node, r.Views[consul].Observed = r.Key, new(w.Registries[0].Nodes[node].Node), o
	return o
}

// stating has web registered on the node n, and declared with what it states of that node.
func stating(node model.Node, more ...func(*world)) func(*world) {
	node.Name = "n"
	return func(w *world) {
		w.listNode("n", "192.0.2.1")
		w.registerOn("n", external("web"))
		w.declareOn(node, external("web"))
		for _, add := range more {
			add(w)
		}
	}
}

func rack(value string) model.Node {
	return model.Node{Name: "n", Meta: map[string]string{"rack": value}}
}

func TestANodeIsWrittenOnlyForWhatIsStatedOfIt(t *testing.T) {
	table{
		"nothing":         {id: onN, given: stating(model.Node{}), want: "synced"},
		"what it has":     {id: onN, given: stating(rack("1")), want: "synced"},
		"other meta":      {id: onN, given: stating(rack("2")), want: writing + "send web"},
		"another address": {id: onN, given: stating(model.Node{Address: "192.0.2.2"}), want: writing + "send web"},
		"a new node":      {id: onN, given: func(w *world) { w.declareOn(rack("1"), external("web")) }, want: writing + "send web"},
		"a node that has changed since the judgement": {
			id: onN, want: "synced | judge",
			given: stating(model.Node{}, func(w *world) { w.listNode("n", "192.0.2.9") }),
		},
		"a catalog that is not listed yet": {
			id: onN, want: "pending: waiting for a decision",
			given: func(w *world) {
				w.declareOn(rack("1"), external("web")).Judgement = nil
				w.Registries[0].Listed = time.Time{}
			},
		},
		"a node with an agent": {
			id: onN, want: `conflict: node "n" has an agent, which would remove whatever is written beside it`,
			given: func(w *world) {
				w.Registries[0].Nodes = map[string]plan.ListedNode{"n": {HasAgent: true}}
				w.declareOn(rack("1"), external("web"))
			},
		},
		"another datacenter": {
			id: onN, want: `failing: it is for the datacenter "dc2", and the agent is in "dc1"`,
			given: stating(model.Node{Datacenter: "dc2"}, func(w *world) { w.Registries[0].Environment.Node.Datacenter = "dc1" }),
		},
	}.run(t)
}

func TestANewAddressMovesOnlyWhatIsAllowedWithIt(t *testing.T) {
	const refused = `conflict: the node's new address 192.0.2.2 would also move the service "db", which is not declared and allowed with it`
	moved := model.Node{Name: "n", Address: "192.0.2.2"}
	db := func(w *world) { w.registerOn("n", external("db")) }
	table{
		"allowed with it":    {id: onN, given: stating(moved, db, func(w *world) { w.declareOn(moved, external("db")) }), want: writing + "send web"},
		"not declared":       {id: onN, given: stating(moved, db), want: refused},
		"at the old address": {id: onN, given: stating(moved, db, func(w *world) { w.declareOn(rack("1"), external("db")) }), want: refused},
		"denied": {
			id: onN, want: refused,
			given: stating(moved, db, func(w *world) { w.declareOn(moved, external("db")).Judgement.Decision.Verdict = model.Deny }),
		},
		"not judged": {
			id: onN, want: "pending: waiting for decisions on the other services of its node",
			given: stating(moved, db, func(w *world) { w.declareOn(moved, external("db")).Judgement = nil }),
		},
		"with its own address": {id: onN, given: stating(moved, func(w *world) { w.registerOn("n", service("db")) }), want: writing + "send web"},
		"only meta changes":    {id: onN, given: stating(rack("2"), db), want: writing + "send web"},
	}.run(t)
}

func TestTwoSourcesDoNotUndoEachOthersNode(t *testing.T) {
	const dispute = ` in source "other", which declares a service on it at db.hcl`
	theirs := func(node model.Node) func(*world) {
		return func(w *world) {
			w.registerOn("n", service("db"))
			w.declareOn(node, service("db")).Source = w.addSource("other")
		}
	}
	at := func(address string) model.Node { return model.Node{Name: "n", Address: address} }
	table{
		"the address":             {id: onN, given: stating(at("192.0.2.2"), theirs(at("192.0.2.1"))), want: `conflict: node "n" has another address` + dispute},
		"a meta key":              {id: onN, given: stating(rack("2"), theirs(rack("1"))), want: `conflict: node "n" has another value for the meta rack` + dispute},
		"both agree":              {id: onN, given: stating(rack("2"), theirs(rack("2"))), want: writing + "send web"},
		"they state other things": {id: onN, given: stating(rack("2"), theirs(at("192.0.2.1"))), want: writing + "send web"},
		"ours stands already":     {id: onN, given: stating(rack("1"), theirs(rack("2"))), want: "synced"},
		"theirs is not registered": {
			id: onN, want: writing + "send web",
			given: stating(rack("2"), theirs(rack("1")), func(w *world) { w.record("n//db").Views[consul].Observed = nil }),
		},
	}.run(t)
}

func TestOnlyTheLeaderWritesAndRemovesWhatItSawGoOrAllAgreeOn(t *testing.T) {
	const never = "kept, since the files of this process never declared it, and "
	leading := func(leads bool, given func(*world)) func(*world) {
		return func(w *world) { given(w); w.Registries[0].Leads = map[string]bool{"files": leads} }
	}
	inTerm := func(term model.Term, given func(*world)) func(*world) {
		return func(w *world) {
			leading(term.Waits == "", given)(w)
			w.Registries[0].Terms = map[string]model.Term{"files": term}
		}
	}
	writtenAt := func(revision uint64) func(*world) {
		return func(w *world) { w.registerOn("n", external("web")).Revision = revision }
	}
	undeclared := writtenAt(1)
	withdrawn := func(w *world) { undeclared(w); w.record(onN).Shrunk = now.Add(-time.Minute) }
	withoutCheck := func(w *world) {
		w.registerOn("n", external("web", "a"))
		w.declareOn(model.Node{Name: "n"}, external("web"))
	}
	table{
		"the leader writes":         {id: onN, given: leading(true, stating(rack("2"))), want: writing + "send web"},
		"a standby does not":        {id: onN, given: leading(false, stating(rack("2"))), want: "pending: waiting for the leader of its source"},
		"the leader removes":        {id: onN, given: leading(true, withdrawn), want: removed},
		"a standby removes nothing": {id: onN, given: leading(false, withdrawn), want: "withdrawn: waiting for the leader of its source"},
		"a service never declared":  {id: onN, given: leading(true, undeclared), want: "withdrawn: " + never + "those of another may"},
		"one that all agree on":     {id: onN, given: inTerm(model.Term{AgreedAt: 7}, writtenAt(6)), want: removed},
		"one from a later apply": {
			id: onN, given: inTerm(model.Term{AgreedAt: 7}, writtenAt(8)),
			want: "withdrawn: " + never + "it is newer than they are; `apply --prune` removes it",
		},
		"a leader that waits": {id: onN, given: inTerm(model.Term{Waits: "waits"}, stating(rack("2"))), want: "pending: this process waits"},
		"a check that all agree on": {
			id: onN, given: inTerm(model.Term{AgreedAt: 7}, withoutCheck), want: writing + "remove withdrawn a from consul",
		},
		"a check never declared": {
			id: onN, given: leading(true, withoutCheck),
			want: `synced: check "a" is ` + never + "those of another may",
		},
		"a check that was declared": {
			id: onN, want: writing + "remove withdrawn a from consul",
			given: leading(true, func(w *world) { withoutCheck(w); w.record(onN).Attempt.Supervised = []model.Check{{ID: "A"}} }),
		},
	}.run(t)
}
