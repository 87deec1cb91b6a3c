package catalog_test

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/internal/testenv/modern"
)

func TestTheLeaderProbesAndWritesOnlyChanges(t *testing.T) {
	for _, version := range []string{"", modern.Enterprise} {
		t.Run(version, func(t *testing.T) {
			l := newLab(t, testenv.AgentOptions{As: version})
			target := l.endpoint()
			check := target.check("alive")
			check.Header = map[string][]string{"Authorization": {"Bearer hunter2-secret"}}
			l.run("a", entry("n", "db", check), entry("n", "follower", model.Check{ID: "alias", AliasService: "db"}))
			l.awaitStatus("n", "alias", "passing")
			if c := l.check("n", "alive"); !strings.Contains(c.Output, "200 OK") || strings.Contains(c.Output, "hunter2") || c.Definition.Header != nil {
				t.Errorf("the check is %+v", c)
			}
			l.proxy.Reset()
			if target.awaitProbes(t, 2); len(l.writes()) > 0 {
				t.Errorf("at rest: %q", l.writes())
			}

			target.fail()
			l.awaitStatus("n", "alias", "critical")
			forged := l.check("n", "alive")
			forged.Status = "passing"
			l.register(api.CatalogRegistration{Node: "n", SkipNodeUpdate: true, Checks: api.HealthChecks{forged}})
			l.awaitStatus("n", "alive", "critical")
		})
	}
}

func TestANewLeaderKeepsStatusesAndThresholds(t *testing.T) {
	l := newLabWith(t, shortGrace)
	target := l.endpoint()
	check := target.check("alive")
	check.FailuresBeforeCritical = 3
	db := entry("n", "db", check)
	a := l.run("a", db)
	l.awaitStatus("n", "alive", "passing")
	b := l.run("b", db)
	l.awaitTrouble(b, "")
	before := l.check("n", "alive").ModifyIndex

	a.stop()
	target.failures.Store(2)
	target.awaitProbes(t, 4)
	if c := l.check("n", "alive"); !b.leads() || c.ModifyIndex != before {
		t.Errorf("two failures were enough: %+v", c)
	}
	target.fail()
	l.awaitStatus("n", "alive", "critical")
}

func TestOnlyTheLeaderWritesAndRemoves(t *testing.T) {
	l := newLabWith(t, longGrace)
	l.apply(entry("n", "db", idle("one"), idle("two"), idle("deleted")), entry("n", "old"), entry("n", "deleted"))
	a := l.run("a", entry("n", "db", idle("one"), idle("two")), entry("n", "old"))
	l.awaitStatus("n", "deleted", "absent")
	l.awaitTrouble(a, "")

	b := l.run("b", entry("n", "mine"))
	l.awaitTrouble(b, "pending /n/mine: waiting for the leader")
	l.declare(a, entry("n", "db", idle("one")))
	l.awaitStatus("n", "two", "absent")
	testenv.Eventually(t, "old is gone", func() bool { return l.node("n").Services["old"] == nil })
	if services := l.node("n").Services; len(services) != 1 {
		t.Errorf("the node has %v", services)
	}
}

func TestARetainedServiceIsStillProbedAndDriftIsRepaired(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	target := l.endpoint()
	db, web := entry("n", "db", target.check("alive")), entry("m", "web")
	l.apply(db, web)
	l.engine.Admitter = providertest.AdmitFunc(func(req model.Request) model.Decision {
		if req.Service.ID == "db" {
			return model.Decision{Verdict: model.Deny, Denials: []model.Message{{Message: "no"}}}
		}
		return model.Decision{Verdict: model.Allow, Service: req.Service}
	})
	l.awaitTrouble(l.run("a", db, web), "retained /n/db")
	l.awaitStatus("n", "alive", "passing")

	_, err := l.agent.Catalog().Deregister(&api.CatalogDeregistration{Node: "m"}, nil)
	testenv.Must(t, err)
	testenv.Eventually(t, "the node is back", func() bool { return l.node("m") != nil && l.node("m").Services["web"] != nil })
	l.register(api.CatalogRegistration{Node: "m", Address: "192.0.2.99"})
	testenv.Eventually(t, "its address is back", func() bool { return l.node("m").Node.Address == "192.0.2.1" })
}

func TestADeposedLeaderWritesNothing(t *testing.T) {
	proxy := entry("n", "new")
	proxy.Service.Kind, proxy.Service.Proxy = "connect-proxy", &model.Proxy{DestinationServiceName: "db"}
	for title, declared := range map[string]model.Entry{"by a transaction": entry("n", "new"), "by catalog/register": proxy} {
		t.Run(title, func(t *testing.T) {
			l := newLab(t, testenv.AgentOptions{})
			a := l.run("a", entry("n", "db"))
			l.awaitTrouble(a, "")

			// The session ends while the write is on its way, and no other can be made.
			depose, tried := sync.OnceFunc(func() {
				lock, _, err := l.agent.KV().Get(lockKey, nil)
				testenv.Must(t, err)
				_, err = l.agent.Session().Destroy(lock.Session, nil)
				testenv.Must(t, err)
			}), make(chan struct{}, 100)
			l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
				switch r.URL.Path {
				case "/v1/session/create":
					http.Error(w, "No cluster leader", http.StatusInternalServerError)
					tried <- struct{}{}
					return
				case "/v1/txn":
					body, _ := io.ReadAll(r.Body)
					r.Body = io.NopCloser(bytes.NewReader(body))
					if !bytes.Contains(body, []byte(lockKey+"/files")) { // that record is written first
						depose()
					}
				}
				agent.ServeHTTP(w, r)
			})
			l.declare(a, entry("n", "db"), declared)
			<-tried
			l.awaitTrouble(a, "pending /n/new: waiting for the leader")
			if l.node("n").Services["new"] != nil {
				t.Fatal("the write has landed")
			}
			l.proxy.Intercept(nil)
			l.awaitTrouble(a, "")
		})
	}
}

func TestAStatusThatCannotBeWrittenIsReported(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	db := entry("n", "db", l.endpoint().check("alive"))
	l.apply(db)
	l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if r.URL.Path == "/v1/txn" {
			http.Error(w, "Permission denied", http.StatusForbidden)
		} else {
			agent.ServeHTTP(w, r)
		}
	})
	a := l.run("a", db)
	testenv.Eventually(t, "the leader says so", func() bool {
		err := a.provider.Leadership(source.Name).Err
		return err != nil && strings.Contains(err.Error(), `the status of check "alive" on node "n" cannot be written`)
	})
	l.proxy.Intercept(nil)
	l.awaitStatus("n", "alive", "passing")
	testenv.Eventually(t, "the error is gone", func() bool { return a.provider.Leadership(source.Name).Err == nil })
}

func TestWithConsulESMTheLeaderProbesNothing(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.esm = true
	target, clock := l.endpoint(), l.endpoint()
	l.awaitTrouble(l.run("a", entry("n", "db", target.check("alive"))), "")
	testenv.Must(t, l.agent.Agent().CheckRegister(&api.AgentCheckRegistration{Name: "clock", AgentServiceCheck: api.AgentServiceCheck{HTTP: clock.url, Interval: "1s"}}))
	if clock.awaitProbes(t, 3); target.probes.Load() > 0 {
		t.Error("it has probed")
	}
}
