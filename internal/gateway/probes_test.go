package gateway

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/gateway/view"
	"github.com/policy-registrar/registrar/internal/testenv"
)

const (
	tagsByRole = `add_tags contains input.probes.role.json.role`
	// isHanging is a role for which the endpoint gives no answer.
	isHanging = ""
	database  = `{"Name":"db","Tags":["v1"],"Check":{"CheckID":"alive","TTL":"1h","Status":"passing"}}`
)

// probedLab has an endpoint that answers the probe of each service named db*, with a role and a timestamp.
type probedLab struct {
	*lab
	role   atomic.Value
	probed atomic.Int64
}

func updating(o *Options) { o.UpdateServices = true }

func newProbedLab(t *testing.T, agent testenv.AgentOptions, configure ...func(*Options)) *probedLab {
	t.Parallel()
	l := &probedLab{}
	l.role.Store("primary")
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		l.probed.Add(1)
		testenv.Poll(func() bool { return l.role.Load() != isHanging || r.Context().Err() != nil })
		_, _ = fmt.Fprintf(w, `{"role":%q,"now":%d}`, l.role.Load(), time.Now().UnixNano())
	}))
	t.Cleanup(endpoint.Close)
	l.lab = newLab(t, agent, append([]func(*Options){readingWith(t, "")}, configure...)...)
	l.probes = []model.Probe{{Name: "role", Services: []string{"db*"}, HTTP: endpoint.URL, Interval: model.MinProbeInterval, Timeout: time.Hour}}
	l.setPolicy(tagsByRole)
	return l
}

func (l *probedLab) awaitTags(id string, tags ...string) {
	l.Helper()
	testenv.Eventually(l, fmt.Sprint(id, " has the tags ", tags), func() bool {
		listed, _, err := l.agent.Agent().Service(id, nil)
		return err == nil && slices.Equal(listed.Tags, tags)
	})
}

func (l *probedLab) awaitState(id string, state model.State) {
	l.Helper()
	testenv.Eventually(l, id+" is "+string(state), func() bool { return l.status(id).State == state })
}

func (l *probedLab) awaitProbes(n int64) {
	until := l.probed.Load() + n
	testenv.Eventually(l, "it is probed again", func() bool { return l.probed.Load() >= until })
}

func (l *probedLab) wantNoWrites(during func()) {
	l.Helper()
	l.proxy.Drain()
	l.proxy.Reset()
	during()
	if writes := l.proxy.Calls("PUT"); len(writes) > 0 {
		l.Errorf("it wrote: %q", writes)
	}
}

func TestWithoutUpdatesAResultOutdatesAServiceUntilItsClientRegistersAgain(t *testing.T) {
	l := newProbedLab(t, testenv.AgentOptions{})
	l.want(200, register, database)
	l.wantNoWrites(func() {
		testenv.Eventually(t, "it is outdated", func() bool { return l.status("db").Outdated })
	})
	testenv.WantText(t, l.status("db").Reason, "update_services")
	testenv.WantText(t, l.want(200, "GET /v1/agent/services", ""), view.ResubmitKey)
	l.want(200, register, database)
	l.awaitTags("db", "v1", "primary")
	if s := l.status("db"); s.Outdated || len(s.Probes) != 1 || s.Probes[0].Code != 200 {
		t.Errorf("the status is %+v", s)
	}
}

func TestAnUpdateFollowsAProbeUnseenByTheClientAndSendsNoCheck(t *testing.T) {
	l := newProbedLab(t, testenv.AgentOptions{}, updating)
	l.want(200, register, `{"Name":"db","Tags":["v1"],"Port":1,"Check":{"CheckID":"alive","TTL":"1h","Status":"passing"},"Connect":{"SidecarService":{}}}`)
	l.awaitTags("db", "v1", "primary")
	port := l.agent.Service(t, "db-sidecar-proxy").Port
	l.role.Store("replica")
	l.awaitTags("db", "v1", "replica")
	l.awaitTags("db-sidecar-proxy", "v1", "replica")
	l.awaitState("db", model.StateSynced)

	l.wantNoWrites(func() { l.awaitProbes(3) })
	if shown := l.want(200, "GET /v1/agent/services", ""); strings.Contains(shown, "replica") || strings.Contains(shown, view.ResubmitKey) {
		t.Errorf("the client reads back %s", shown)
	}
	if check := l.agent.Check(t, "alive"); check.Status != api.HealthPassing || l.agent.Service(t, "db-sidecar-proxy").Port != port {
		t.Errorf("the check is %+v, and the sidecar had the port %d", check, port)
	}
	if strings.Contains(l.logged(), "outdated") {
		t.Errorf("the log has:\n%s", l.logged())
	}
}

func TestAProbeThatFlapsKeepsNoDeadServicePassing(t *testing.T) {
	l := newProbedLab(t, testenv.AgentOptions{}, updating)
	l.setPolicy(`set.meta.now := format_int(input.probes.role.json.now, 10)`)
	l.want(200, register, `{"Name":"db","Check":{"CheckID":"alive","TTL":"2s","Status":"passing"}}`)
	testenv.Eventually(t, "the check expires", func() bool { return l.agent.Check(t, "alive").Status == api.HealthCritical })
	testenv.Eventually(t, "it has been updated", func() bool { return l.agent.Service(t, "db").Meta["now"] != "" })
}

func TestARestartChangesNoTagBeforeAProbeHasAnswered(t *testing.T) {
	l := newProbedLab(t, testenv.AgentOptions{}, updating)
	l.want(200, register, database)
	l.awaitTags("db", "v1", "primary")
	l.awaitState("db", model.StateSynced)
	l.wantNoWrites(func() {
		l.restart()
		l.awaitProbes(3)
		l.restartWith(func() { l.role.Store(isHanging) })
		l.awaitReview()
	})
	if s := l.status("db"); s.State != model.StateSynced || s.Outdated {
		t.Errorf("the status is %+v", s)
	}

	l.want(200, register, strings.Replace(database, "v1", "v2", 1)) // it waits for no probe
	l.awaitTags("db", "v2", "primary")
	l.role.Store("replica")
	l.awaitTags("db", "v2", "replica")
}

func TestAServiceThatMovesLeavesTheTagsOfItsResultsBehind(t *testing.T) {
	l := newProbedLab(t, testenv.AgentOptions{}, updating)
	l.want(200, register, database)
	l.awaitTags("db", "v1", "primary")
	l.awaitState("db", model.StateSynced)
	l.restartWith(func() { l.role.Store(isHanging) })
	l.want(200, register, `{"Name":"db","Tags":["v1"],"Address":"10.0.0.2"}`)
	l.awaitTags("db", "v1")
}

func TestAnUpdateBringsNewHooksToAClientThatNeverReturns(t *testing.T) {
	l := newProbedLab(t, testenv.AgentOptions{}, updating)
	l.want(200, register, `{"Name":"web","Address":"10.0.0.1"}`)
	l.setPolicy(`add_tags contains "new"` + "\n" + `set.weights := {"passing": 5, "warning": 1}` + "\n" + `set.address := "10.0.0.2"`)
	l.awaitTags("web", "new")
	testenv.Eventually(t, "only its address is outdated", func() bool { return l.status("web").Outdated })
	if listed := l.agent.Service(t, "web"); listed.Address != "10.0.0.1" || listed.Weights.Passing != 5 {
		t.Errorf("the agent has %+v", listed)
	}

	l.setPolicy(`deny contains "no"` + "\n" + `add_tags contains "denied"`)
	l.awaitState("web", model.StateRetained)
	l.awaitTags("web", "new")
	l.setPolicy(tagsByRole)
	l.awaitTags("web")
	l.awaitState("web", model.StateSynced)
}

func TestAnUpdateUndoesNoDeregistration(t *testing.T) {
	l := newProbedLab(t, testenv.AgentOptions{}, updating, func(o *Options) { o.Sweep = time.Hour })
	deregister := func() { testenv.Must(t, l.agent.Agent().ServiceDeregister("db")) }
	for name, remove := range map[string]func(){
		"at the gateway": func() { l.want(200, "PUT /v1/agent/service/deregister/db", "") },
		"at the agent":   deregister,
		"between the read and the write": func() {
			l.onWrites("service/register", func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
				deregister()
				agent.ServeHTTP(w, r)
			})
		},
	} {
		l.proxy.Intercept(nil)
		l.role.Store("primary")
		l.want(200, register, database)
		l.awaitTags("db", "v1", "primary")
		l.awaitState("db", model.StateSynced)
		remove()
		l.role.Store("replica")
		l.awaitState("db", "")
		if _, _, err := l.agent.Agent().Service("db", nil); err == nil || l.gateway.probes.Results(model.ScopedID{ID: "db"}) != nil {
			t.Errorf("%s: it is registered, or still probed", name)
		}
	}
}

func TestAnUpdateOfUnknownResultLosesNoSubmission(t *testing.T) {
	l := newProbedLab(t, testenv.AgentOptions{}, updating)
	l.onWrites("service/register", func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if r.Header.Get(tokenHeader) == testenv.RootToken { // registrar's own
			agent.ServeHTTP(httptest.NewRecorder(), r)
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		agent.ServeHTTP(w, r)
	})
	l.want(200, register, database)
	l.awaitTags("db", "v1", "primary")
	l.restartWith(func() { l.proxy.Intercept(nil) })
	l.role.Store("replica")
	l.awaitTags("db", "v1", "replica")
	l.awaitState("db", model.StateSynced)
	if l.gateway.IsRecovered(model.ScopedID{ID: "db"}) {
		t.Error("its submission is lost")
	}
}

func TestAnUpdateThatIsRefusedAsksTheClient(t *testing.T) {
	l := newProbedLab(t, testenv.AgentOptions{ACLs: true}, updating, readingWith(t, `service_prefix "" { policy = "read" } node_prefix "" { policy = "read" }`))
	l.want(200, register, database, tokenHeader, testenv.RootToken)
	testenv.Eventually(t, "it is outdated", func() bool { return l.status("db").Outdated })
	testenv.WantText(t, l.status("db").Reason, "the gateway cannot update it", "Permission denied")
	testenv.WantText(t, l.want(200, "GET /v1/agent/services", "", tokenHeader, testenv.RootToken), view.ResubmitKey)
	l.want(200, register, database, tokenHeader, testenv.RootToken)
	l.awaitTags("db", "v1", "primary")
	l.awaitState("db", model.StateSynced)
}

func TestANewTokenWritesAnUpdatedServiceAgain(t *testing.T) {
	const rules = `service_prefix "" { policy = "write" } node_prefix "" { policy = "read" }`
	l := newProbedLab(t, testenv.AgentOptions{ACLs: true}, updating)
	l.want(200, register, database, tokenHeader, testenv.RootToken)
	l.awaitTags("db", "v1", "primary")
	l.awaitState("db", model.StateSynced)
	l.restartWith(func() {
		readingWith(t, rules)(&l.opts)
		l.proxy.Reset()
	})
	testenv.Eventually(t, "it is written again", func() bool { return len(l.proxy.Calls("PUT service/register")) == 1 })
	l.awaitState("db", model.StateSynced)
	l.wantNoWrites(func() { l.awaitProbes(3) })
}

func TestUnderTagOverrideAnUpdateKeepsOutsideTags(t *testing.T) {
	l := newProbedLab(t, testenv.AgentOptions{}, updating)
	l.want(200, register, `{"Name":"db","Tags":["v1"],"EnableTagOverride":true}`)
	l.awaitTags("db", "v1", "primary")
	l.awaitState("db", model.StateSynced)
	override := func(tags ...string) { // as the agent does when it syncs with the catalog
		registration := &api.AgentServiceRegistration{Name: "db", Tags: tags, EnableTagOverride: true, Meta: l.agent.Service(t, "db").Meta}
		testenv.Must(t, l.agent.Agent().ServiceRegister(registration))
	}
	override("outside", "primary")
	l.role.Store("replica")
	l.awaitTags("db", "outside", "replica")
	l.awaitState("db", model.StateSynced)

	override("outside", "primary")
	l.engine.Resync()
	l.awaitTags("db", "outside", "replica")
	l.awaitState("db", model.StateSynced)

	published, _, err := l.agent.Catalog().Node(l.provider.Known().Node.Name, nil)
	testenv.Must(t, err)
	published.Services["db"].Tags = []string{"only-in-the-catalog", "replica"}
	_, err = l.agent.Catalog().Register(&api.CatalogRegistration{Node: published.Node.Node, SkipNodeUpdate: true, Service: published.Services["db"]}, nil)
	testenv.Must(t, err)
	l.role.Store("primary")
	l.awaitTags("db", "only-in-the-catalog", "primary")
}

func TestAnUpdateTakesTheKeysOfItsTags(t *testing.T) {
	l := newProbedLab(t, testenv.AgentOptions{}, updating, briefGrace)
	l.setPolicy(tagsByRole + "\n" + claimsTags)
	l.want(200, register, tagged("web", "primary"))
	l.want(200, register, `{"Name":"db"}`)
	l.awaitState("db", model.StateRetained)
	l.awaitTags("db")
	l.want(200, "PUT /v1/agent/service/deregister/web", "")
	l.awaitTags("db", "primary")
	l.awaitState("db", model.StateSynced)
	l.want(403, register, tagged("web", "primary"))
}

func TestAnUpdateReachesAServiceInTheCatalog(t *testing.T) {
	l := newProbedLab(t, testenv.AgentOptions{}, updating)
	l.want(200, putCatalog, `{"Node":"n","Address":"10.0.0.1","Service":{"ID":"db-1","Service":"db","Port":1},
		"Check":{"CheckID":"alive","Name":"alive","ServiceID":"db-1","Status":"warning"}}`)
	l.want(200, putCatalog, `{"Node":"n","Address":"10.0.0.1","Service":{"ID":"db-2","Service":"db","Port":2,
		"TaggedAddresses":{"wan":{"Address":"203.0.113.7","Port":2}}}}`)
	for _, role := range []string{"primary", "replica"} {
		l.role.Store(role)
		testenv.Eventually(t, "both are "+role, func() bool {
			found, _, err := l.agent.Health().Service("db", role, false, nil)
			return err == nil && len(found) == 2 && l.status("/n/db-1").State == model.StateSynced && l.status("/n/db-2").State == model.StateSynced
		})
	}
	l.wantNoWrites(func() {
		l.restart()
		l.awaitProbes(6)
	})
	found, _, err := l.agent.Health().Service("db", "", false, nil)
	testenv.Must(t, err)
	slices.SortFunc(found, func(a, b *api.ServiceEntry) int { return a.Service.Port - b.Service.Port })
	if found[0].Checks.AggregatedStatus() != api.HealthWarning || found[1].Service.TaggedAddresses["wan"].Port != 2 || len(found[0].Service.Tags) != 1 {
		t.Errorf("the catalog has %+v and %+v", found[0].Service, found[1].Service)
	}
}

func TestUnderRatchetATagFromAResultRunsOnAndNoNewOneComes(t *testing.T) {
	l := newProbedLab(t, testenv.AgentOptions{}, updating)
	l.want(200, register, database)
	l.awaitTags("db", "v1", "primary")
	l.awaitState("db", model.StateSynced)
	l.restartWith(func() {
		l.setRatchet(tagsByRole + "\n" + `deny contains $"no {tag}" if { some tag in input.service.tags; startswith(tag, "p") }`)
	})
	l.awaitProbes(3)
	l.want(200, register, database)
	l.awaitTags("db", "v1", "primary")

	l.role.Store("prohibited")
	l.awaitState("db", model.StateRetained)
	l.awaitTags("db", "v1", "primary")
	for _, role := range []string{"replica", "primary"} {
		l.role.Store(role)
		l.awaitTags("db", "v1", role)
	}
}

func TestNomadIsAskedForAProbedServiceFromBeforeTheGateway(t *testing.T) {
	l := newProbedLab(t, testenv.AgentOptions{}, updating)
	for _, name := range []string{"db", "web"} {
		testenv.Must(t, l.agent.Agent().ServiceRegister(&api.AgentServiceRegistration{ID: "_nomad-task-" + name, Name: name}))
	}
	asked := func() (ids []string) {
		shown, err := l.client("").Agent().Services()
		testenv.Must(t, err)
		for id, s := range shown {
			if s.Meta[view.ResubmitKey] != "" {
				ids = append(ids, id)
			}
		}
		return ids
	}
	if ids := asked(); !slices.Equal(ids, []string{"_nomad-task-db"}) {
		t.Fatalf("it asks for %q", ids)
	}
	l.want(200, register, `{"ID":"_nomad-task-db","Name":"db"}`)
	l.awaitTags("_nomad-task-db", "primary")
	if ids := asked(); len(ids) > 0 {
		t.Errorf("it still asks for %q", ids)
	}
}
