package outages

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// side is the way by which a client reaches its agent.
type side string

const (
	direct  side = "direct"
	gateway side = "gateway"
)

// lab is a server and two hosts. Locks are held on the first host, which is the one whose
// agent fails, and their rivals wait on the second.
type lab struct {
	t       *testing.T
	server  *testenv.Agent
	hosts   [2]*host
	catalog *catalog
	// contests has both sides of each client.
	contests map[*client]map[side]*contest
	// started numbers the contests, so that none meets the lock delay of an earlier one.
	started int

	patroniCopy  string
	vaultSecrets map[string]*vaultSecrets
}

func newLab(t *testing.T) *lab {
	for _, c := range clients {
		testenv.Tool(t, c.tool)
	}
	cluster := testenv.NewCluster(t, 1, testenv.AgentOptions{Config: "leave_on_terminate = false"})
	l := &lab{t: t, server: cluster.Servers[0], contests: map[*client]map[side]*contest{}, vaultSecrets: map[string]*vaultSecrets{}}
	l.hosts = [2]*host{newHost(t, cluster.Client), newHost(t, cluster.Join(t, "second"))}
	l.catalog = watchCatalog(t, l.server)
	for _, h := range l.hosts {
		h.startRegistrar(program)
	}
	for _, h := range l.hosts {
		testenv.Eventually(t, "the gateway judges", h.judges)
	}
	for _, c := range clients {
		l.contests[c] = map[side]*contest{}
	}
	return l
}

// token has the rules of a recipe.
func (l *lab) token(h *host, name, rules string) string {
	return l.server.Token(l.t, name+"-"+h.node, strings.ReplaceAll(rules, "NODE", h.node)).SecretID
}

// host is an agent with a registrar before it.
type host struct {
	t         *testing.T
	agent     *testenv.Agent
	node, dir string
	sockets   testenv.Sockets
	gateway   string
	registrar *testenv.Process
}

// The hooks rewrite and validate what the clients register, so that each recipe has work to do.
const (
	hostConfig = `
		data_dir     = "data"
		policy_paths = ["policy.d"]
		consul {
			address = %q
			token   = %q
		}
		gateway { address = %q }
		policy "naming" {}
		policy "checks" {}
		policy "tags" { params = { add = ["judged"] } }
	`
	goodPolicy = "package registrar.house\n\ndeny contains \"it is forbidden\" if input.service.name == \"forbidden\"\n"
)

func newHost(t *testing.T, agent *testenv.Agent) *host {
	node, err := agent.Agent().NodeName()
	testenv.Must(t, err)
	h := &host{t: t, agent: agent, node: node, dir: t.TempDir()}
	h.gateway = h.sockets.Hold(t, "tcp", "127.0.0.1:0")
	h.configure("")
	h.writePolicy(goodPolicy)
	return h
}

func (h *host) configure(more string) {
	config := fmt.Sprintf(hostConfig, h.agent.Address, testenv.RootToken, h.gateway) + recipe(h.t, "vault-registrar.hcl") + more
	testenv.WriteFile(h.t, filepath.Join(h.dir, "registrar.hcl"), config)
}

// reconfigure returns once the running registrar has the settings.
func (h *host) reconfigure(more string) {
	const done = "reloaded: cause=signal"
	before := strings.Count(h.registrar.Stderr(), done)
	h.configure(more)
	h.registrar.Signal(h.t, syscall.SIGHUP)
	h.registrar.AwaitLog(h.t, done, before+1)
}

func (h *host) writePolicy(text string) {
	testenv.WriteFile(h.t, filepath.Join(h.dir, "policy.d", "house.rego"), text)
}

func (h *host) startRegistrar(program string) {
	h.registrar = h.sockets.Start(h.t, h.dir, nil, program, "run", "--config", "registrar.hcl")
}

func (h *host) address(s side) string {
	if s == direct {
		return h.agent.Address
	}
	return h.gateway
}

// judges reports whether goodPolicy is in force.
func (h *host) judges() bool { return h.refuses("forbidden") }

// refuses tries a new service at the gateway, and takes it away again.
func (h *host) refuses(name string) bool {
	ctx, cancel := context.WithTimeout(h.t.Context(), time.Second)
	defer cancel()
	body := fmt.Sprintf(`{"Name": %q, "Check": {"TTL": "1h"}}`, name)
	status, _ := testenv.Request(ctx, "PUT", h.gateway+"/v1/agent/service/register?token="+testenv.RootToken, body)
	if status == 200 {
		testenv.Request(ctx, "PUT", h.gateway+"/v1/agent/service/deregister/"+name+"?token="+testenv.RootToken, "")
	}
	return status == 403
}

// catalog follows the health of every instance, as the server has it.
type catalog struct {
	mu sync.Mutex
	// healthy has the tags of each instance whose checks pass, and lapses how often one has left it.
	healthy map[string][]string
	lapses  map[string]int
}

func watchCatalog(t *testing.T, server *testenv.Agent) *catalog {
	c := &catalog{lapses: map[string]int{}}
	var index uint64
	t.Cleanup(testenv.Repeat(func(ctx context.Context) {
		checks, meta, err := server.Health().State(api.HealthAny, (&api.QueryOptions{WaitIndex: index}).WithContext(ctx))
		if err == nil {
			index = meta.LastIndex
			c.update(checks)
		}
	}))
	return c
}

func (c *catalog) update(checks api.HealthChecks) {
	healthy := map[string][]string{}
	for _, check := range checks {
		fails := func(other *api.HealthCheck) bool {
			applies := other.Node == check.Node && (other.ServiceID == "" || other.ServiceID == check.ServiceID)
			return applies && other.Status != api.HealthPassing
		}
		if check.ServiceID != "" && !slices.ContainsFunc(checks, fails) {
			healthy[check.ServiceID] = check.ServiceTags
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for id := range c.healthy {
		if _, stays := healthy[id]; !stays {
			c.lapses[id]++
		}
	}
	c.healthy = healthy
}

// lists reports whether DNS would give the instance for a tag.
func (c *catalog) lists(id, tag string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Contains(c.healthy[id], tag)
}

func (c *catalog) lapsesOf(id string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lapses[id]
}
