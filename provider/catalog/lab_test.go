package catalog_test

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/catalog"
	"github.com/policy-registrar/registrar/provider/consul"
)

const owner, name = "externals", "catalog"

var source = model.SourceInfo{Kind: "file", Name: "files"}

// lab is a real agent behind a proxy, and the settings of the engines that a test makes.
type lab struct {
	*testing.T
	agent  *testenv.Agent
	proxy  *testenv.Proxy
	token  model.Secret
	engine core.Options
	esm    bool
	grace  time.Duration
}

func newLab(t *testing.T, opts testenv.AgentOptions) *lab {
	t.Parallel()
	l := &lab{T: t, agent: testenv.Consul(t, opts), token: testenv.RootToken}
	l.proxy = testenv.NewProxy(t, l.agent)
	return l
}

func (l *lab) provider(opts catalog.Options) *catalog.Provider {
	agent, err := consul.New(consul.Options{Address: l.proxy.Address, Token: l.token})
	testenv.Must(l, err)
	l.Cleanup(agent.Close)
	opts.ESM, opts.Grace = l.esm, l.grace
	return catalog.New(agent, opts)
}

func (l *lab) newEngine(p *catalog.Provider, entries []model.Entry) *core.Engine {
	opts := l.engine
	opts.Owner, opts.Catalogs, opts.Observers, opts.Resync = owner, map[string]model.Catalog{name: p}, []model.Observer{p.Observer(name)}, cmp.Or(opts.Resync, 200*time.Millisecond)
	e, err := core.NewEngine(opts)
	testenv.Must(l, err)
	testenv.Must(l, e.Publish(source, model.Snapshot{Entries: entries}))
	return e
}

// apply returns a line for each service that is not synced, and then one for each write.
func (l *lab) apply(entries ...core.Entry) string {
	l.Helper()
	report, err := l.newEngine(l.provider(catalog.Options{}), entries).Apply(l.Context())
	testenv.Must(l, err)
	testenv.Must(l, report.Providers[0].Err)
	lines := troubles(report)
	for _, a := range report.Actions {
		if a.Error == "" {
			lines = append(lines, fmt.Sprint(a.Op, " ", a.ScopedID()))
		}
	}
	return strings.Join(lines, "\n")
}

func troubles(report model.Report) (lines []string) {
	for _, s := range report.Services {
		if s.State != model.StateSynced || s.Reason != "" {
			lines = append(lines, fmt.Sprintf("%s %s: %s", s.State, s.ScopedID(), s.Reason))
		}
	}
	return lines
}

// converge applies, and wants another apply to write nothing.
func (l *lab) converge(want string, entries ...core.Entry) {
	l.Helper()
	if got := l.apply(entries...); got != want {
		l.Fatalf("got\n%s\nwant\n%s", got, want)
	}
	l.proxy.Reset()
	if again := l.apply(entries...); len(l.writes()) > 0 {
		l.Fatalf("another apply wrote %q:\n%s", l.writes(), again)
	}
}

func (l *lab) writes() []string {
	return slices.Concat(l.proxy.Calls("PUT /v1/txn"), l.proxy.Calls("PUT /v1/catalog"))
}

// process is a running engine that stands for election.
type process struct {
	*core.Engine
	provider *catalog.Provider
	stop     func()
}

func (l *lab) run(candidate string, entries ...core.Entry) *process {
	p := &process{}
	p.provider = l.provider(catalog.Options{Candidate: candidate, LeadChanged: func() { p.Resync() }})
	p.Engine = l.newEngine(p.provider, entries)
	ctx, cancel := context.WithCancel(l.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = p.Run(ctx) })
	running.Go(func() { p.provider.Lead(ctx, owner, source.Name) })
	p.stop = func() { cancel(); running.Wait() }
	l.Cleanup(p.stop)
	return p
}

func (p *process) leads() bool { return p.provider.Leadership(source.Name).Leading }

func (l *lab) declare(p *process, entries ...core.Entry) {
	testenv.Must(l, p.Publish(source, model.Snapshot{Entries: entries}))
}

func (l *lab) awaitTrouble(p *process, text string) {
	l.Helper()
	var got string
	if !testenv.Poll(func() bool {
		got = strings.Join(troubles(p.Report()), "\n")
		return strings.Contains(got, text) && (text != "" || got == "")
	}) {
		l.Fatalf("got %q, want %q", got, text)
	}
}

// entry is a service on a node that has the address 192.0.2.1.
func entry(node, id string, checks ...core.Check) model.Entry {
	return model.Entry{
		Provider: name, Origin: node + ".hcl", Node: &model.Node{Name: node, Address: "192.0.2.1"},
		Service: model.Service{ID: id, Name: id, Port: 80, Checks: checks},
	}
}

// idle is a check for tests that probe nothing.
func idle(id string) model.Check { return model.Check{ID: id, TCP: "127.0.0.1:1", Interval: "24h"} }

// register writes as Terraform or a script does.
func (l *lab) register(r api.CatalogRegistration) {
	l.Helper()
	body := map[string]any{
		"ID": r.ID, "Node": r.Node, "Address": r.Address, "NodeMeta": r.NodeMeta, "TaggedAddresses": r.TaggedAddresses, "SkipNodeUpdate": r.SkipNodeUpdate,
		"Service": r.Service,
	}
	var checks []map[string]any
	for _, c := range r.Checks { // as the client spells them, they have fields that an old agent refuses
		checks = append(checks, map[string]any{
			"CheckID": c.CheckID, "Name": c.Name, "ServiceID": c.ServiceID, "Status": c.Status, "Output": c.Output, "Notes": c.Notes,
			"Definition": map[string]string{"TCP": c.Definition.TCP},
		})
	}
	body["Checks"] = checks
	_, err := l.agent.Raw().Write("/v1/catalog/register", body, nil, nil)
	testenv.Must(l, err)
}

func (l *lab) node(name string) *api.CatalogNode {
	l.Helper()
	n, _, err := l.agent.Catalog().Node(name, nil)
	testenv.Must(l, err)
	return n
}

func (l *lab) check(node, id string) *api.HealthCheck {
	l.Helper()
	checks, _, err := l.agent.Health().Node(node, nil)
	testenv.Must(l, err)
	if i := slices.IndexFunc(checks, func(c *api.HealthCheck) bool { return c.CheckID == id }); i >= 0 {
		return checks[i]
	}
	return &api.HealthCheck{Status: "absent"}
}

func (l *lab) awaitStatus(node, id, status string) {
	l.Helper()
	testenv.Eventually(l, id+" is "+status, func() bool { return l.check(node, id).Status == status })
}

// endpoint is what a check probes.
type endpoint struct {
	url  string
	port int
	// close makes it refuse connections.
	close func()
	// failures is how many of the next probes fail.
	failures, probes atomic.Int64
}

func (l *lab) endpoint() *endpoint {
	e := &endpoint{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if e.failures.Add(-1) >= 0 {
			w.WriteHeader(http.StatusInternalServerError)
		}
		_, _ = fmt.Fprint(w, r.Header.Get("Authorization"))
		e.probes.Add(1)
	}))
	l.Cleanup(server.Close)
	e.url, e.port, e.close = server.URL, server.Listener.Addr().(*net.TCPAddr).Port, server.Close
	return e
}

func (e *endpoint) check(id string) model.Check {
	return model.Check{ID: id, HTTP: e.url, Interval: "1s"}
}

func (e *endpoint) fail() { e.failures.Store(1 << 30) }

func (e *endpoint) awaitProbes(t testing.TB, n int64) {
	t.Helper()
	n += e.probes.Load()
	testenv.Eventually(t, "it has been probed", func() bool { return e.probes.Load() >= n })
}
