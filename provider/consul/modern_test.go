package consul_test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/internal/testenv/modern"
	"github.com/policy-registrar/registrar/provider/consul"
)

func onEachModernVersion(t *testing.T, test func(l *lab)) {
	for _, version := range modern.Versions {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			test(newLab(t, testenv.AgentOptions{As: version}))
		})
	}
}

// run keeps an engine running on some services until the test ends.
func (l *lab) run(admitter model.Admitter, services ...core.Service) *core.Engine {
	return l.runEvery(20*time.Millisecond, admitter, services...)
}

func (l *lab) runEvery(resync time.Duration, admitter model.Admitter, services ...core.Service) *core.Engine {
	engine, err := core.NewEngine(core.Options{
		Providers: map[string]model.Provider{core.DefaultProvider: l.provider}, Admitter: admitter, Resync: resync,
	})
	testenv.Must(l, err)
	declare(l.T, engine, services...)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = engine.Run(ctx) })
	l.Cleanup(func() { cancel(); running.Wait() })
	return engine
}

func declare(t *testing.T, engine *core.Engine, services ...core.Service) {
	testenv.Must(t, engine.Publish(model.SourceInfo{Kind: "file", Name: "files"}, providertest.Snapshot(services...)))
}

// awaitStates waits until the engine has exactly these, each as "ID state".
func awaitStates(t *testing.T, engine *core.Engine, want ...string) {
	t.Helper()
	var got []string
	if !testenv.Poll(func() bool {
		got = nil
		for _, s := range engine.Report().Services {
			got = append(got, s.ScopedID().String()+" "+string(s.State))
		}
		return slices.Equal(got, want)
	}) {
		t.Fatalf("the states are %q, not %q: %+v", got, want, engine.Report())
	}
}

func (l *lab) wantRest() {
	l.Helper()
	l.proxy.Drain()
	l.proxy.Reset()
	l.proxy.AwaitResyncs(l, 12)
	if writes := l.proxy.Calls("PUT"); len(writes) > 0 {
		l.Errorf("at rest it wrote %q", writes)
	}
}

func (l *lab) setCentralDefaults() {
	for _, entry := range []api.ConfigEntry{
		&api.ProxyConfigEntry{Kind: api.ProxyDefaults, Name: api.ProxyConfigGlobal, Config: map[string]any{"protocol": "http"}, MeshGateway: api.MeshGatewayConfig{Mode: "local"}},
		&api.ServiceConfigEntry{Kind: api.ServiceDefaults, Name: "web", UpstreamConfig: &api.UpstreamConfiguration{
			Overrides: []*api.UpstreamConfig{{Name: "billing", ConnectTimeoutMs: 9}, {Name: "search", ConnectTimeoutMs: 9}},
		}},
	} {
		_, _, err := l.agent.ConfigEntries().Set(entry, nil)
		testenv.Must(l, err)
	}
}

func TestRecentAgentsGetNoWritesAtRest(t *testing.T) {
	onEachModernVersion(t, func(l *lab) {
		l.setCentralDefaults()
		services := []model.Service{
			l.service(`"port":80,"checks":[{"ttl":"1h"}],"connect":{"sidecar_service":{"checks":[{"ttl":"1h"}],"proxy":{"mode":"transparent",
				"upstreams":[{"destination_name":"db","local_bind_port":9,"config":{"mesh_gateway":{"mode":"remote"},"connect_timeout_ms":5}}]}}}`),
			l.service(`"name":"x-api","kind":"api-gateway"`),
			l.service(`"name":"x-extended","kind":"connect-proxy","port":1,"proxy":{"destination_service_name":"db","envoy_extensions":[{"name":"builtin/lua",
				"arguments":{"ProxyType":"connect-proxy","Listener":"inbound","Script":"-- nothing"}}]}`),
			l.service(`"name":"x-ingress","kind":"ingress-gateway","proxy":{"config":{"a":1}}`),
			l.service(`"name":"x-mesh","kind":"mesh-gateway","port":1,"address":"192.0.2.1"`),
			l.service(`"name":"x-native","port":1,"connect":{"native":true},"checks":[{"udp":"TARGET","interval":"1h"}]`),
			l.service(`"name":"x-socket","socket_path":"/run/a.sock"`),
			l.service(`"name":"x-terminating","kind":"terminating-gateway","port":1`),
		}
		if l.agent.Since("1.22") {
			services = append(services, l.service(`"name":"y-ports","address":"192.0.2.1","locality":{"region":"r"},"ports":[{"name":"a","port":1},{"name":"b","port":2,"default":true}]`))
		}
		l.converge(services...)
		if upstreams := l.agent.Service(l, "web-sidecar-proxy").Proxy.Upstreams; len(upstreams) != 4 {
			l.Errorf("the central upstreams are not merged in: %+v", upstreams)
		}

		engine := l.run(nil, services...)
		l.wantRest()
		// The catalog check reports only a difference that has lasted, so compare as it does.
		testenv.Eventually(l, "the catalog has the agent's ports", func() bool {
			published, err := l.provider.Published(l.Context())
			return err == nil && len(published.Services) == len(services)+2 && !slices.ContainsFunc(published.Services, func(s model.Service) bool {
				observed, _ := engine.ObservedIn(s.ScopedID())
				return s.ID != "consul" && observed.Service.Port != s.Port
			})
		})
	})
}

func TestAChangeThatCannotBeReadBackIsWrittenOnce(t *testing.T) {
	onEachModernVersion(t, func(l *lab) {
		for _, extensions := range []string{`[{"name":"builtin/lua"}]`, `[{"name":"builtin/lua","required":true}]`, `[]`} {
			l.converge(l.service(`"kind":"connect-proxy","port":1,"proxy":{"destination_service_name":"db","envoy_extensions":` + extensions + `}`))
		}
	})
}

func TestRateLimitsAreWaitedOut(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	var mu sync.Mutex
	refused := map[string]int{}
	l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		mu.Lock()
		refused[r.URL.Path]++
		n := refused[r.URL.Path]
		mu.Unlock()
		switch n {
		case 1:
			http.Error(w, "Your IP is issuing too many concurrent connections, please rate limit your calls", http.StatusTooManyRequests)
		case 2:
			http.Error(w, "rate limit exceeded, try again later", http.StatusServiceUnavailable)
		default:
			agent.ServeHTTP(w, r)
		}
	})
	l.converge(l.service(`"checks":[{"ttl":"1h"}]`))
}

func TestARateLimitThatLastsIsReportedInItsOwnWords(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{As: "1.15.10", ConfigDir: t.TempDir()})
	agent.ExhaustLimits(t)
	provider := connect(t, consul.Options{Address: agent.Address, Timeout: 300 * time.Millisecond})
	for method, want := range map[string]string{http.MethodGet: "429: rate limit exceeded", http.MethodPut: "503: rate limit exceeded"} {
		var err error
		testenv.Eventually(t, "a call ends between two tries", func() bool {
			_, _, err = provider.Call(t.Context(), method, "kv/a", nil, nil)
			return consulapi.Status(err) != 0
		})
		if errors.Is(err, model.ErrRefused) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s got %v", method, err)
		}
	}
}
