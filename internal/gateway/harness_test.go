package gateway

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/support/listen"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/policy"
	"github.com/policy-registrar/registrar/provider/consul"
)

const rules = `
deny contains "no bad names" if startswith(input.service.name, "bad")
deny contains "a check is required" if { "needy" in input.service.tags; count(input.service.checks) == 0 }
deny contains $"called by {input.source.attributes}" if input.service.name == "who"
deny contains "never" if { input.service.name == "trap"; to_number(input.service.name) }
add_tags contains "judged" if input.service.kind == ""
set.name := "new" if input.service.name == "old"
set.address := "203.0.113.7" if "public" in input.service.tags
reject_checks contains {"id": c.id, "reason": "too slow"} if { some c in input.service.checks; c.ttl == "9h" }
`

// lab is a gateway before a real agent. It is also the gateway's host.
type lab struct {
	testing.TB
	agent    *testenv.Agent
	proxy    *testenv.Proxy
	opts     Options
	gateway  *Gateway
	chain    atomic.Pointer[hooks.Chain]
	probes   []model.Probe
	engine   *core.Engine
	provider *consul.Provider
	log      bytes.Buffer
	logLock  sync.Mutex
	// hooksLoaded is closed, unless a test replaces it before a restart.
	hooksLoaded chan struct{}
}

func (l *lab) Admit(ctx context.Context, req model.Request) model.Decision {
	return l.chain.Load().Admit(ctx, req)
}

func (l *lab) ClaimsOf(ctx context.Context, req model.Request) ([]model.Claim, error) {
	return l.chain.Load().ClaimsOf(ctx, req)
}

func (l *lab) EditsOf(ctx context.Context, req model.Request) string {
	return l.chain.Load().EditsOf(ctx, req)
}

func (l *lab) ProbesOf(req model.Request) []model.Probe { return l.chain.Load().ProbesOf(req) }

func (l *lab) HooksLoaded() <-chan struct{}   { return l.hooksLoaded }
func (l *lab) Environment() model.Environment { return l.provider.Known() }
func (l *lab) Engine() *core.Engine           { return l.engine }
func (l *lab) Provider() *consul.Provider     { return l.provider }

func newLab(t testing.TB, agent testenv.AgentOptions, configure ...func(*Options)) *lab {
	return newLabOn(t, testenv.Consul(t, agent), configure...)
}

func newLabOn(t testing.TB, agent *testenv.Agent, configure ...func(*Options)) *lab {
	l := &lab{TB: t, agent: agent}
	l.hooksLoaded = make(chan struct{})
	close(l.hooksLoaded)
	l.proxy = testenv.NewProxy(t, l.agent)
	dir, err := os.MkdirTemp("", "gateway") // short, for the sake of the socket's path
	testenv.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	l.provider, err = consul.New(consul.Options{Address: l.agent.Address, Token: testenv.RootToken})
	testenv.Must(t, err)
	l.engine, err = core.NewEngine(core.Options{Providers: map[string]model.Provider{core.DefaultProvider: l.provider}, Resync: 10 * time.Second})
	testenv.Must(t, err)
	var wg sync.WaitGroup
	wg.Go(func() { _ = l.engine.Run(t.Context()) })
	t.Cleanup(wg.Wait)

	l.setPolicy(rules)
	l.opts = Options{
		Settings: Settings{Settings: listen.Settings{Address: "unix://" + dir + "/gateway.sock"}, TwoStepServices: []string{"vault*"}, NomadServices: []string{"bad-nomad"}},
		Host:     l, Consul: consul.Options{Address: l.proxy.Address, Token: testenv.RootToken}, Owner: "default", DataDir: dir, Sweep: 50 * time.Millisecond,
		Log: hclog.New(&hclog.LoggerOptions{Output: &l.log, Mutex: &l.logLock, Level: hclog.Debug}),
	}
	for _, change := range configure {
		change(&l.opts)
	}
	l.restart()
	t.Cleanup(func() { _ = l.gateway.Close() })
	return l
}

func (l *lab) restart() { l.restartWith(func() {}) }

// restartWith makes a change while no gateway runs.
func (l *lab) restartWith(change func()) {
	if l.gateway != nil {
		testenv.Must(l, l.gateway.Close())
	}
	change()
	var err error
	l.gateway, err = Start(l.Context(), l.opts)
	testenv.Must(l, err)
}

func (l *lab) setPolicy(rules string) {
	path := filepath.Join(l.TempDir(), "test.rego")
	testenv.WriteFile(l, path, "package registrar.test\n"+rules)
	loaded, err := policy.Load(l.Context(), policy.Options{Paths: []string{path}})
	testenv.Must(l, err)
	chain, err := hooks.NewChain(hooks.Options{Hooks: loaded, Probes: l.probes})
	testenv.Must(l, err)
	if l.chain.Store(chain); l.gateway != nil {
		l.gateway.Rejudge()
	}
}

func (l *lab) logged() string {
	l.logLock.Lock()
	defer l.logLock.Unlock()
	return l.log.String()
}

// listening returns the address that the gateway chose.
func (l *lab) listening() string {
	_, rest, _ := strings.Cut(l.logged(), "listening: address=")
	return strings.Fields(rest)[0]
}

func (l *lab) client(token string) *api.Client {
	client, err := api.NewClient(&api.Config{Address: l.opts.Address, Token: token})
	testenv.Must(l, err)
	return client
}

// request sends "METHOD /path" to an address as it is written.
func request(ctx context.Context, to consul.Options, line, body string, header ...string) (status int, answer string) {
	provider, err := consul.New(to)
	if err != nil {
		return 0, err.Error()
	}
	base, transport := provider.Transport()
	defer transport.CloseIdleConnections()
	method, path, _ := strings.Cut(line, " ")
	req, err := http.NewRequestWithContext(ctx, method, base.String()+path, strings.NewReader(body))
	if err != nil {
		return 0, err.Error()
	}
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return 0, err.Error()
	}
	defer func() { _ = resp.Body.Close() }()
	data, _ := io.ReadAll(resp.Body)
	return resp.StatusCode, string(data)
}

// want sends a request through the gateway, and returns the answer.
func (l *lab) want(status int, line, body string, header ...string) string {
	l.Helper()
	got, answer := request(l.Context(), consul.Options{Address: l.opts.Address}, line, body, header...)
	if got != status {
		l.Errorf("%s %.200s: %d %s; want %d", line, body, got, answer, status)
	}
	return answer
}

const (
	register      = "PUT /v1/agent/service/register"
	registerCheck = "PUT /v1/agent/check/register"
)
