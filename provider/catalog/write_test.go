package catalog_test

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/internal/testenv/modern"
)

func TestEveryFieldArrivesAndRests(t *testing.T) {
	for _, version := range append([]string{""}, modern.Versions...) {
		t.Run(version, func(t *testing.T) {
			l := newLab(t, testenv.AgentOptions{As: version})
			plain, tagged, proxy := entry("DB1", "db", idle("alive")), entry("db2", "db", idle("alive"), idle("extra")), entry("db2", "db-proxy")
			plain.Service.Tags, plain.Service.Meta, plain.Service.Weights = []string{"b", "a"}, map[string]string{"k": "v"}, &model.Weights{Passing: 5}
			plain.Service.EnableTagOverride, plain.Node.Meta = true, map[string]string{"zone": "a"}
			tagged.Service.TaggedAddresses = map[string]model.TaggedAddress{"wan": {Address: "192.0.2.2", Port: 81}}
			proxy.Service.Kind, proxy.Service.Proxy = "connect-proxy", &model.Proxy{DestinationServiceName: "db", LocalServicePort: 80}
			l.converge("register /db1/db\nregister /db2/db\nregister /db2/db-proxy", plain, tagged, proxy)
			if n := l.node("db2"); n.Services["db"].TaggedAddresses["wan"].Port != 81 || n.Services["db-proxy"].Proxy.DestinationServiceName != "db" {
				t.Errorf("what a transaction drops is lost: %+v", n.Services)
			}
			if n := l.node("db1"); n.Node.Node != "DB1" || n.Node.Meta["zone"] != "a" || n.Services["db"].Weights.Passing != 5 {
				t.Errorf("db1 is %+v with %+v", n.Node, n.Services["db"])
			}

			plain.Service.ID, plain.Service.Checks[0] = "DB", model.Check{ID: "alive", HTTP: "http://127.0.0.1:1", Interval: "24h"}
			tagged.Service.Checks = tagged.Service.Checks[:1]
			l.converge("update /db1/DB\nupdate /db2/db\nderegister /db2/db-proxy", plain, tagged)
			if got := l.check("db2", "extra").Status; got != "absent" || len(l.node("db1").Services) != 1 {
				t.Errorf("the dropped check is %s, and db1 has %v", got, l.node("db1").Services)
			}
			l.converge("deregister /db1/DB\nderegister /db2/db")
			if l.node("db1") == nil {
				t.Error("an empty node was removed")
			}
		})
	}
}

func TestNamespaces(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{As: modern.Enterprise})
	l.agent.CreateNamespaces(t, "prod")
	plain, prod := entry("n", "db", idle("alive")), entry("n", "db", idle("alive"))
	prod.Service.Namespace = "prod"
	l.converge("register /n/db\nregister /n/prod/db", plain, prod)
	l.converge("deregister /n/prod/db", plain)
}

func TestAFieldThatConsulDropsIsReported(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	if l.agent.Since("1.16") {
		t.Skip("this agent knows the field")
	}
	db := entry("n", "db")
	db.Service.Locality = &model.Locality{Region: "eu"}
	testenv.WantText(t, l.apply(db), "failing /n/db", "Locality")
}

func TestWritesShareTransactionsAndOneFailureStaysOne(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{ACLs: true})
	l.token = model.Secret(l.agent.Token(t, "w", `node_prefix "" { policy = "write" }
		service_prefix "" { policy = "write" }
		service "s7" { policy = "read" }`).SecretID)
	var entries []model.Entry
	for i := range 600 {
		entries = append(entries, entry(fmt.Sprint("n", i%30), fmt.Sprint("s", i), idle(fmt.Sprint("c", i))))
	}
	for i := range 70 { // more than one transaction takes
		entries[0].Service.Checks = append(entries[0].Service.Checks, idle(fmt.Sprint("many", i)))
	}
	got := l.apply(entries...)
	testenv.WantText(t, got, "failing /n7/s7", "Permission denied")
	if n := strings.Count(got, "register /n"); n != 599 || len(l.writes()) > 100 || l.check("n0", "many69").Status != "critical" {
		t.Errorf("%d services were registered, by %d calls", n, len(l.writes()))
	}
}

func TestAdoptionLosesNothing(t *testing.T) {
	for _, lossy := range []bool{false, true} {
		t.Run(fmt.Sprint("by catalog/register: ", lossy), func(t *testing.T) {
			l := newLab(t, testenv.AgentOptions{})
			node := api.CatalogRegistration{
				Node: "n", ID: "40e4a748-2192-161a-0510-9bf59fe950b5", Address: "192.0.2.1",
				NodeMeta: map[string]string{"external-node": "true"}, TaggedAddresses: map[string]string{"wan": "192.0.2.9"},
			}
			for _, id := range []string{"db", "other"} {
				node.Service = &api.AgentService{ID: id, Service: id, Port: 80, Meta: map[string]string{"external-source": "terraform"}}
				node.Checks = api.HealthChecks{
					{CheckID: id + "-alive", Name: "alive", ServiceID: id, Status: "passing", Output: "fine", Definition: api.HealthCheckDefinition{TCP: "127.0.0.1:1"}},
					{CheckID: id + "-manual", Name: "manual", ServiceID: id, Status: "warning"},
					{CheckID: "externalNodeHealth", Name: "ping", Status: "passing"},
				}
				l.register(node)
			}
			before := l.node("n")
			db := entry("n", "db", idle("db-alive"))
			db.Node.Meta = map[string]string{"zone": "a"}
			if lossy {
				db.Service.TaggedAddresses = map[string]model.TaggedAddress{"wan": {Address: "192.0.2.2", Port: 81}}
			}
			testenv.WantText(t, l.apply(db), "conflict /n/db", "--adopt")

			l.engine.Adopt = true
			l.converge("update /n/db", db)
			after := l.node("n")
			if n := after.Node; n.ID != node.ID || n.TaggedAddresses["wan"] == "" || !maps.Equal(n.Meta, map[string]string{"external-node": "true", "zone": "a"}) {
				t.Errorf("the node is %+v", n)
			}
			if s := after.Services["db"]; s.CreateIndex != before.Services["db"].CreateIndex || s.Meta[model.MetaOwner] != owner {
				t.Errorf("it was not taken over in place: %+v", s)
			}
			if c := l.check("n", "db-alive"); c.Status != "passing" || c.Output != "fine" || c.Definition.TCP != "" || l.check("n", "db-manual").Status != "warning" {
				t.Errorf("its check is %+v, and the foreign one %s", c, l.check("n", "db-manual").Status)
			}

			l.converge("deregister /n/db")
			if l.node("n").Services["other"].ModifyIndex != before.Services["other"].ModifyIndex ||
				l.check("n", "other-alive").Definition.TCP == "" || l.check("n", "externalNodeHealth").Status != "passing" {
				t.Error("something foreign was touched")
			}
			testenv.WantText(t, l.apply(entry("n", "a", idle("other-alive")), entry("n", "b", idle("externalNodeHealth"))),
				`conflict /n/a: check id "other-alive" belongs to service "other"`, "belongs to a check of the node")
		})
	}
}

func TestOddNamesOfNodes(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.register(api.CatalogRegistration{Node: "theirs//../x", Address: "192.0.2.9"})
	l.converge("register /a b?#%2f/db", entry("a b?#%2F", "db", idle("alive")))
}

func TestANodeWithAnAgentIsLeftAlone(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	marked := map[string]string{model.MetaOwner: owner, model.MetaSource: source.Name}
	testenv.Must(t, l.agent.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "web", Meta: marked}))
	testenv.Eventually(t, "the agent has synced", func() bool {
		return l.node("lab").Services["web"] != nil && l.check("lab", "serfHealth").Status == "passing"
	})
	l.converge(`conflict /lab/db: node "lab" has an agent, which would remove whatever is written beside it`, entry("lab", "db"))
}

func TestAForeignWriteAfterTheReadingIsNotOverwritten(t *testing.T) {
	theirs := api.CatalogRegistration{Node: "n", Address: "192.0.2.1", NodeMeta: map[string]string{"theirs": "1"}, Service: &api.AgentService{ID: "db", Service: "theirs"}}
	meddle := func(l *lab, r api.CatalogRegistration) {
		var once sync.Once
		l.proxy.Intercept(func(w http.ResponseWriter, call *http.Request, agent http.Handler) {
			if call.Method == http.MethodPut {
				once.Do(func() { l.register(r) })
			}
			agent.ServeHTTP(w, call)
		})
	}
	for title, test := range map[string]func(*lab){
		"a registration": func(l *lab) {
			meddle(l, theirs)
			testenv.WantText(l, l.apply(entry("n", "db")), "conflict /n/db")
		},
		"a removal": func(l *lab) {
			l.apply(entry("n", "db"))
			meddle(l, theirs)
			l.apply()
		},
		"a node": func(l *lab) {
			meddle(l, theirs)
			web := entry("n", "web")
			web.Node.Meta = map[string]string{"ours": "1"}
			l.converge("register /n/web", web)
		},
	} {
		t.Run(title, func(t *testing.T) {
			l := newLab(t, testenv.AgentOptions{})
			test(l)
			if n := l.node("n"); n.Services["db"] == nil || n.Services["db"].Service != "theirs" || n.Node.Meta["theirs"] == "" {
				t.Errorf("the node is %+v with %+v", n.Node, n.Services)
			}
		})
	}
}

func TestAWriteWhoseAnswerIsLostIsRepeated(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	var once sync.Once
	l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if r.Method == http.MethodPut {
			once.Do(func() {
				w.WriteHeader(http.StatusInternalServerError)
				w = httptest.NewRecorder()
			})
		}
		agent.ServeHTTP(w, r)
	})
	l.converge("register /n/db", entry("n", "db", idle("alive")))
}

func TestATokenThatSeesNothingDestroysNothing(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{ACLs: true})
	db := entry("n", "db")
	l.converge("register /n/db", db)
	before := l.node("n").Services["db"].ModifyIndex
	l.token = model.Secret(l.agent.Token(t, "blind", `service_prefix "" { policy = "write" }`).SecretID)
	db.Service.Port++
	testenv.WantText(t, l.apply(db), "failing /n/db", "Permission denied")
	if l.apply(); l.node("n").Services["db"].ModifyIndex != before {
		t.Error("the service was changed")
	}
}

func TestACheckThatTheTokenCannotSeeStaysWithItsService(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{ACLs: true})
	l.register(api.CatalogRegistration{
		Node: "n", Address: "192.0.2.1", Service: &api.AgentService{Service: "hidden"},
		Checks: api.HealthChecks{{CheckID: "alive", Name: "alive", ServiceID: "hidden", Status: "critical"}},
	})
	l.token = model.Secret(l.agent.Token(t, "narrow", `
		node "n" { policy = "write" }
		service "db" { policy = "write" }
		agent_prefix "" { policy = "read" }`).SecretID)
	db := entry("n", "db", idle("own"), idle("alive"))
	for _, db.Service.TaggedAddresses = range []map[string]model.TaggedAddress{nil, {"wan": {Address: "192.0.2.2", Port: 81}}} {
		testenv.WantText(t, l.apply(db), "failing /n/db", "the token cannot read all of the node")
		if c := l.check("n", "alive"); c.ServiceID != "hidden" {
			t.Fatalf("the check is now %+v", c)
		}
	}
	db.Service.Checks = db.Service.Checks[:1]
	l.converge("register /n/db", db)
}

func TestANodeMovesOnlyWithAllThatUseItsAddress(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	var seen sync.Map
	l.engine.Admitter = providertest.AdmitFunc(func(req model.Request) model.Decision {
		seen.Store(req.Service.ID, req.Environment.Node)
		if req.Service.Address == "" && req.Environment.Node.Address == "203.0.113.1" {
			return model.Decision{Verdict: model.Deny, Denials: []model.Message{{Message: "not there"}}}
		}
		return model.Decision{Verdict: model.Allow, Service: req.Service}
	})
	borrows, own := entry("n", "borrows"), entry("n", "own")
	own.Service.Address, own.Node = "192.0.2.7", borrows.Node
	l.converge("register /n/borrows\nregister /n/own", borrows, own)

	own.Node.Address = "203.0.113.1"
	testenv.WantText(t, l.apply(borrows, own), "retained /n/borrows", `conflict /n/own: the node's new address 203.0.113.1 would also move the service "borrows"`)
	own.Node.Address = "192.0.2.2"
	l.converge("update /n/borrows\nupdate /n/own", borrows, own)

	l.register(api.CatalogRegistration{Node: "n", Address: "192.0.2.2", NodeMeta: map[string]string{"rack": "1"}, Service: &api.AgentService{Service: "foreign"}})
	own.Node.Address = "192.0.2.3"
	testenv.WantText(t, l.apply(borrows, own), `would also move the service "foreign"`)
	own.Node.Address = ""
	l.converge("", borrows, own)
	if node, _ := seen.Load("borrows"); !node.(model.Node).Equal(model.Node{Name: "n", Datacenter: "dc1", Address: "192.0.2.2", Meta: map[string]string{"rack": "1"}}) {
		t.Errorf("hooks saw the node %+v", node)
	}
}

func TestAServiceLeavesItsNodeOnlyOnceItIsOnTheNext(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.converge("register /old/db", entry("old", "db"))
	testenv.WantText(t, l.apply(entry("lab", "db")), "conflict /lab/db", "withdrawn /old/db: kept until /lab/db is registered")
	l.converge("register /new/db\nderegister /old/db", entry("new", "db"))
}

func TestWhatNeedsAnAgentIsRefused(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	for want, edit := range map[string]func(*model.Entry){
		"only an agent expands a sidecar_service": func(e *model.Entry) { e.Service = e.Service.WithSidecar(&model.Service{}) },
		"a ttl check needs an agent":              func(e *model.Entry) { e.Service.Checks = []model.Check{{TTL: "1m"}} },
		"a token of its own":                      func(e *model.Entry) { e.Service.Token = "secret" },
		"needs a node":                            func(e *model.Entry) { e.Node = nil },
		"nor its node \"n\" has an address":       func(e *model.Entry) { e.Node.Address = "" },
		"it is for the datacenter \"dc2\"":        func(e *model.Entry) { e.Node.Datacenter = "dc2" },
	} {
		e := entry("n", "db")
		edit(&e)
		testenv.WantText(t, l.apply(e), "failing ", want)
	}
	if len(l.writes()) > 0 {
		t.Errorf("it wrote %q", l.writes())
	}
}

func TestChecksPassToConsulESMAndBack(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	header := map[string][]string{"X-Key": {"k"}}
	web := entry("n", "web", model.Check{ID: "http", HTTP: "http://127.0.0.1:1", Header: header, Interval: "24h", Status: model.Passing})
	rpc := entry("n", "rpc", model.Check{ID: "grpc", GRPC: "127.0.0.1:1", Interval: "24h"})
	l.converge("register /n/rpc\nregister /n/web", web, rpc)
	for _, l.esm = range []bool{true, false} {
		l.converge("update /n/rpc\nupdate /n/web", web, rpc)
		c := l.check("n", "http")
		if d := c.Definition; c.Status != "passing" || (d.HTTP != "") != l.esm || (d.Header != nil) != l.esm || (d.IntervalDuration > 0) != l.esm {
			t.Errorf("for consul-esm: %t; the check is %+v", l.esm, c)
		}
	}
}
