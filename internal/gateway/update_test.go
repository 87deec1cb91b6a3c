package gateway

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/internal/testenv/modern"
)

const (
	externalDatabase = `{"Node":"n","Address":"10.0.0.1","Service":{"ID":"db","Service":"db","Port":1,"Tags":["v1"]}}`
	// A transaction would lose its tagged address, so its updates are not conditional.
	externalWithWAN = `{"Node":"n","Address":"10.0.0.1","Service":{"ID":"db","Service":"db","Port":1,"Tags":["v1"],
		"TaggedAddresses":{"wan":{"Address":"203.0.113.7","Port":1}}}}`
	externalHeartbeat = `{"Node":"n","SkipNodeUpdate":true,"Check":{"CheckID":"alive","Name":"alive","ServiceID":"db","Status":"passing"}}`
)

func neverSweeping(o *Options) { o.Sweep = time.Hour }

// external returns the service db of the node n, or nil.
func (l *probedLab) external() *api.AgentService {
	node, _, err := l.agent.Catalog().Node("n", nil)
	testenv.Must(l, err)
	if node == nil {
		return nil
	}
	return node.Services["db"]
}

func (l *probedLab) awaitExternalTags(tags ...string) {
	l.Helper()
	testenv.Eventually(l, fmt.Sprint("the catalog has the tags ", tags), func() bool {
		return slices.Equal(l.external().Tags, tags) && l.status("/n/db").State == model.StateSynced
	})
}

func TestAnUpdateRemovesNoServiceWhoseCheckAnotherHasTaken(t *testing.T) {
	l := newProbedLab(t, testenv.AgentOptions{}, updating)
	l.want(200, register, database)
	l.awaitTags("db", "v1", "primary")
	l.awaitState("db", model.StateSynced)
	l.onWrites("service/register", func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		taker := &api.AgentServiceRegistration{Name: "web", Check: &api.AgentServiceCheck{CheckID: "alive", TTL: "1h"}}
		testenv.Must(t, l.agent.Agent().ServiceRegister(taker))
		agent.ServeHTTP(w, r)
	})
	for _, role := range []string{"replica", "primary"} {
		l.role.Store(role)
		l.awaitTags("db", "v1", role)
	}
}

func TestAnUpdateUndoesNoClientsWriteToTheCatalog(t *testing.T) {
	for name, call := range map[string]struct {
		line, body string
		port       int
	}{
		"removal":         {"PUT /v1/catalog/deregister", `{"Node":"n","ServiceID":"db"}`, 0},
		"removal of node": {"PUT /v1/catalog/deregister", `{"Node":"n"}`, 0},
		"transaction":     {"PUT /v1/txn", `[{"Service":{"Verb":"delete","Node":"n","Service":{"ID":"db","Service":"db"}}}]`, 0},
		"move":            {putCatalog, strings.Replace(externalWithWAN, `"Port":1`, `"Port":2`, 1), 2},
	} {
		t.Run(name, func(t *testing.T) {
			l := newProbedLab(t, testenv.AgentOptions{}, updating, neverSweeping)
			l.want(200, putCatalog, externalWithWAN)
			l.awaitExternalTags("v1", "primary")
			id := l.gateway.records.All()[0].ScopedID()
			answered := make(chan struct{})
			startCall := sync.OnceFunc(func() {
				go func() { l.want(200, call.line, call.body); close(answered) }()
				f, leave := l.gateway.locks.join(id, nil)
				defer leave()
				testenv.Poll(func() bool { // until the call waits for the update's lock, before or after it has reached Consul
					l.gateway.locks.mu.Lock()
					defer l.gateway.locks.mu.Unlock()
					return f.members-len(f.unsent) > 2
				})
			})
			l.onWrites("catalog/register", func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
				if r.Header.Get(tokenHeader) == testenv.RootToken { // registrar's own
					startCall()
				}
				agent.ServeHTTP(w, r)
			})
			l.role.Store("replica")
			<-answered
			if s := l.external(); s != nil && s.Port != call.port || s == nil && call.port != 0 {
				t.Errorf("the catalog has %+v", s)
			}
		})
	}
}

func TestAHeartbeatInTheCatalogTakesNoTagOfAResultForSubmitted(t *testing.T) {
	l := newProbedLab(t, testenv.AgentOptions{}, updating, neverSweeping)
	l.want(200, putCatalog, externalDatabase)
	l.awaitExternalTags("v1", "primary")
	l.onWrites("txn", func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(http.StatusForbidden) })
	l.role.Store("replica")
	testenv.Eventually(t, "the update has failed", func() bool { return l.status("/n/db").Outdated })
	l.proxy.Intercept(nil)
	l.want(200, putCatalog, externalHeartbeat)
	l.awaitExternalTags("v1", "replica")
}

func TestAnUpdateKeepsTheEditsToAServiceThatWasChangedInTheCatalog(t *testing.T) {
	l := newProbedLab(t, testenv.AgentOptions{}, updating)
	l.setPolicy(tagsByRole + "\n" + `add_tags contains "judged"`)
	l.want(200, putCatalog, externalDatabase)
	l.awaitExternalTags("v1", "judged", "primary")
	moved := l.external()
	moved.Port = 2
	_, err := l.agent.Catalog().Register(&api.CatalogRegistration{Node: "n", SkipNodeUpdate: true, Service: moved}, nil)
	testenv.Must(t, err)
	testenv.Eventually(t, "it is recovered", func() bool { return l.gateway.IsRecovered(model.ScopedID{ID: "/n/db"}) })
	l.role.Store("replica")
	l.awaitExternalTags("v1", "judged", "replica")
}

func TestARecoveredServiceFollowsItsProbe(t *testing.T) {
	l := newProbedLab(t, testenv.AgentOptions{}, updating)
	l.want(200, register, database)
	l.awaitTags("db", "v1", "primary")
	l.awaitState("db", model.StateSynced)
	l.restartWith(func() { // as if it had crashed between the agent's write and its own
		listed := l.agent.Service(t, "db")
		testenv.Must(t, l.agent.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "db", Tags: []string{"v2", "primary"}, Meta: listed.Meta}))
	})
	l.engine.Resync()
	testenv.Eventually(t, "it is recovered", func() bool { return l.gateway.IsRecovered(model.ScopedID{ID: "db"}) })
	l.role.Store("replica")
	l.awaitTags("db", "v2", "replica")
	l.awaitState("db", model.StateSynced)

	l.want(200, registerCheck, `{"ID":"second","Name":"second","ServiceID":"db","TTL":"1h"}`)
	if tags := l.agent.Service(t, "db").Tags; !slices.Equal(tags, []string{"v2", "replica"}) {
		t.Errorf("a new check leaves it the tags %q", tags)
	}
}

func TestARetainedServiceSaysThatItsLabelsStandStill(t *testing.T) {
	l := newProbedLab(t, testenv.AgentOptions{}, updating)
	l.want(200, register, database)
	l.awaitTags("db", "v1", "primary")
	l.setPolicy(tagsByRole + "\n" + `deny contains "no" if "v2" in input.service.tags`)
	l.want(403, register, strings.Replace(database, "v1", "v2", 1))
	l.role.Store("replica")
	l.awaitTags("db", "v1", "replica") // a refusal leaves the record, and so its probes
	if reason := l.status("db").Reason; strings.Contains(reason, "probes") {
		t.Errorf("the reason is %q", reason)
	}

	l.setPolicy(tagsByRole + "\n" + `deny contains "no"`)
	testenv.Eventually(t, "its status says so", func() bool { return strings.Contains(l.status("db").Reason, "do not follow its probes") })
}

func TestANewTokenAlsoWritesAServiceThatWaitsForItsClient(t *testing.T) {
	l := newProbedLab(t, testenv.AgentOptions{ACLs: true}, updating)
	l.want(200, register, database, tokenHeader, testenv.RootToken)
	l.awaitTags("db", "v1", "primary")
	l.setPolicy(tagsByRole + "\n" + `set.address := "10.0.0.2"`)
	testenv.Eventually(t, "only its address is outdated", func() bool {
		r := l.gateway.records.Get(model.ScopedID{ID: "db"})
		return r.Review.Outdated != "" && !r.Review.NeedsUpdate && r.Updating == nil
	})
	l.awaitReview()
	stale := *l.gateway.records.Get(model.ScopedID{ID: "db"})
	stale.UpdatedWith = "an earlier token"
	l.proxy.Reset()
	l.gateway.mustEdit(stale.ScopedID(), func() { l.gateway.records.Put(stale.ScopedID(), &stale) })
	testenv.Eventually(t, "it is written again", func() bool { return len(l.proxy.Calls("PUT service/register")) > 0 })
}

func TestAnUpdateStaysInItsNamespace(t *testing.T) {
	l := newProbedLab(t, testenv.AgentOptions{As: modern.Enterprise, ACLs: true}, updating)
	l.agent.CreateNamespaces(t, "prod")
	namespaces := []string{"default", "prod"}
	for _, namespace := range namespaces {
		l.want(200, register+"?ns="+namespace, strings.Replace(database, "v1", namespace, 1), tokenHeader, testenv.RootToken)
	}
	for _, role := range []string{"primary", "replica"} {
		l.role.Store(role)
		for _, namespace := range namespaces {
			testenv.Eventually(t, namespace+"/db is the "+role, func() bool {
				return slices.Equal(l.agent.ServiceIn(t, namespace, "db").Tags, []string{namespace, role})
			})
		}
	}
}
