package coordinator_test

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/fleet/coordinator"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

// candidate is a coordinator behind a proxy, with one hook that denies a service without a port, and claims its tags.
type candidate struct {
	*coordinator.Coordinator
	proxy *testenv.Proxy
	t     *testing.T
	stop  func()

	mu            sync.Mutex
	digest        string
	judged, found []string
}

func (c *candidate) Validate(_ context.Context, in *hooks.Input) (v hooks.Validation, _ error) {
	c.locked(func() { c.judged = append(c.judged, in.Service.ID) })
	if in.Service.Port == 0 {
		v.Deny = []string{"no port"}
	}
	for _, tag := range in.Service.Tags {
		v.Claims = append(v.Claims, hooks.Claim{Key: tag, Holder: in.Service.Name})
	}
	return v, nil
}

func (c *candidate) locked(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

func fleetAt(t *testing.T, address, token string) (fleet.Fleet, *consul.Provider) {
	provider, err := consul.New(consul.Options{Address: address, Token: model.Secret(token)})
	testenv.Must(t, err)
	t.Cleanup(provider.Close)
	return fleet.Fleet{Settings: fleet.Settings{Prefix: "registrar", Service: "registrar"}, KV: consulapi.Client{Consul: provider}}, provider
}

const grace = 200 * time.Millisecond

func stand(t *testing.T, proxy *testenv.Proxy, name, token string) *candidate {
	c := &candidate{t: t, proxy: proxy}
	f, provider := fleetAt(t, proxy.Address, token)
	chain, err := hooks.NewChain(hooks.Options{Hooks: []hooks.Hook{{Name: "ports", Validator: c}}})
	testenv.Must(t, err)
	c.Coordinator = coordinator.New(coordinator.Options{
		Fleet: f, Name: name, Period: 20 * time.Millisecond, Log: hclog.NewNullLogger(),
		Agent: func() *consul.Provider { return provider },
		Hooks: func() *coordinator.Hooks {
			inForce := &coordinator.Hooks{Chain: chain, Grace: grace, Close: func() {}}
			c.locked(func() { inForce.Digest = cmp.Or(c.digest, "first") })
			return inForce
		},
		Found: func(f audit.Finding) { c.locked(func() { c.found = append(c.found, f.Service) }) },
	})
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { c.Run(ctx) })
	c.stop = func() { cancel(); running.Wait() }
	t.Cleanup(c.stop)
	return c
}

func (c *candidate) audit() coordinator.Audit {
	_, last := c.State()
	return last
}

// awaitAudit returns what has been judged since the last call, once a whole audit has begun and ended.
func (c *candidate) awaitAudit() (judged []string) {
	c.t.Helper()
	for range 2 {
		since := time.Now()
		testenv.Eventually(c.t, "it has audited", func() bool { return c.audit().Time.After(since) })
	}
	c.locked(func() { judged, c.judged = c.judged, nil })
	slices.Sort(judged)
	return slices.Compact(judged)
}

func (c *candidate) wantJudged(ids ...string) {
	c.t.Helper()
	if got := c.awaitAudit(); !slices.Equal(got, ids) {
		c.t.Errorf("it has judged %q, not %q", got, ids)
	}
}

func register(t *testing.T, agent *testenv.Agent, node string, service api.AgentService) {
	t.Helper()
	_, err := agent.Catalog().Register(&api.CatalogRegistration{Node: node, Address: "127.0.0.1", Service: &service}, nil)
	testenv.Must(t, err)
}

func deregister(t *testing.T, agent *testenv.Agent, node, id string) {
	t.Helper()
	_, err := agent.Catalog().Deregister(&api.CatalogDeregistration{Node: node, ServiceID: id}, nil)
	testenv.Must(t, err)
}

func TestOnlyWhatHasChangedIsReadAndJudged(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	register(t, agent, "n1", api.AgentService{ID: "web-1", Service: "Web", Port: 80})
	register(t, agent, "n1", api.AgentService{ID: "web-2", Service: "Web", Port: 80})
	register(t, agent, "n2", api.AgentService{ID: "db", Service: "db"})
	c := stand(t, testenv.NewProxy(t, agent), "a", "")
	c.wantJudged("db", "web-1", "web-2")
	if last := c.audit(); last.Instances != 3 || len(last.Judged.Findings) != 1 || last.Judged.Findings[0].Kind != audit.Denied {
		t.Errorf("%+v", last)
	}

	c.proxy.Reset()
	c.wantJudged()
	if calls := c.proxy.Calls("GET /v1/health/service/web"); len(calls) > 0 {
		t.Errorf("at rest: %q", calls)
	}
	register(t, agent, "n1", api.AgentService{ID: "web-2", Service: "Web"})
	c.wantJudged("web-2")
	if calls := c.proxy.Calls("GET /v1/health/service/db"); slices.ContainsFunc(calls, func(call string) bool { return !strings.Contains(call, "tag=") }) {
		t.Errorf("another service was read: %q", calls)
	}
	deregister(t, agent, "n2", "db")
	if c.wantJudged(); len(c.audit().Judged.Findings) != 1 {
		t.Errorf("%+v", c.audit())
	}
	c.locked(func() { c.digest = "second" })
	c.wantJudged("web-1", "web-2")
	c.locked(func() {
		if !slices.Equal(c.found, []string{"db", "Web"}) {
			t.Errorf("it has told of %q", c.found)
		}
	})
}

func TestFindingsStandWhileTheCatalogCannotBeRead(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	register(t, agent, "n1", api.AgentService{ID: "db", Service: "db"})
	c := stand(t, testenv.NewProxy(t, agent), "a", "")
	c.awaitAudit()
	c.proxy.Intercept(failing("/v1/catalog/"))
	testenv.Eventually(t, "it says why", func() bool { return strings.Contains(c.audit().Err, "No cluster leader") })
	if len(c.audit().Judged.Findings) != 1 {
		t.Errorf("%+v", c.audit())
	}
	c.proxy.Intercept(nil)
	testenv.Eventually(t, "it has no error", func() bool { return c.audit().Err == "" })
}

func failing(prefix string) testenv.Interceptor {
	return func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if strings.HasPrefix(r.URL.Path, prefix) {
			http.Error(w, "No cluster leader", http.StatusInternalServerError)
		} else {
			agent.ServeHTTP(w, r)
		}
	}
}

func TestOnlyTheLeaderAudits(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	a := stand(t, testenv.NewProxy(t, agent), "a", "")
	a.awaitAudit()
	b := stand(t, testenv.NewProxy(t, agent), "b", "")
	testenv.Eventually(t, "b knows who leads", func() bool { state, _ := b.State(); return state.Leader == "a" })
	if status, err := b.Status(t.Context(), nil); err != nil || status.Coordinator != "a" || len(b.proxy.Calls("GET /v1/catalog/services")) > 0 {
		t.Errorf("b has audited, or the status is wrong: %+v, %v", status, err)
	}
	a.stop()
	if b.awaitAudit(); !a.audit().Time.IsZero() {
		t.Error("a still shows an audit")
	}
}

func TestAChangedNodeIsJudgedAgain(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	register(t, agent, "n1", api.AgentService{ID: "db", Service: "db"})
	c := stand(t, testenv.NewProxy(t, agent), "a", "")
	c.wantJudged("db")
	_, err := agent.Catalog().Register(&api.CatalogRegistration{Node: "n1", Address: "127.0.0.1", NodeMeta: map[string]string{"zone": "b"}}, nil)
	testenv.Must(t, err)
	c.wantJudged("db")
}

func TestServicesWhoseNamesNoURLCarriesAreAudited(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	register(t, agent, "n1", api.AgentService{ID: "x", Service: "/x"})
	c := stand(t, testenv.NewProxy(t, agent), "a", "")
	c.wantJudged("x")
	register(t, agent, "n2", api.AgentService{ID: "db", Service: "db"})
	c.wantJudged("db")
	register(t, agent, "n2", api.AgentService{ID: "y", Service: "a//b"})
	if judged := c.awaitAudit(); !slices.Contains(judged, "y") {
		t.Errorf("it has judged %q", judged)
	}
}
