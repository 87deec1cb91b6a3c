package testenv

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv/modern"
)

// RootToken is the management token of an agent with ACLs.
const RootToken = "11111111-2222-3333-4444-555555555555"

const portsPerAgent = 6

// AgentOptions describe an agent. The zero value is plain HTTP without ACLs.
type AgentOptions struct {
	ACLs bool
	// OnDisk runs a single server with a data directory, not development mode.
	OnDisk bool
	// DNS turns on the DNS port.
	DNS bool
	// Socket serves HTTP on a unix socket only.
	Socket bool
	// TLS adds an HTTPS port, which demands a client certificate if MutualTLS is set.
	TLS       *Certificates
	MutualTLS bool
	// Config is more HCL, and ConfigDir a folder of definitions for the agent itself.
	Config, ConfigDir string
	// As is one of [modern.Versions], to be played in front of the agent. The default comes from REGISTRAR_TEST_AS,
	// except for an agent with TLS or a socket. A test that names one runs on a real agent if that is as recent.
	As string
}

// Agent is a Consul agent. In development mode, the default, it forgets everything when it stops.
type Agent struct {
	// Client has the root token, if there is one.
	*api.Client
	Address, TLSAddress, DNSAddress string
	// Version is the one that it reports.
	Version string
	// Played is nil unless a recent version is played in front of it.
	Played *modern.Agent

	program
	dir     string
	opts    AgentOptions
	member  *member
	ports   []int
	args    []string
	process *exec.Cmd
	exited  chan struct{}
}

// StartAgent starts an agent that keeps its files in dir.
func StartAgent(dir string, opts AgentOptions) (*Agent, error) {
	consul, err := findConsul()
	if err != nil {
		return nil, err
	}
	agent := &Agent{program: consul, dir: dir, opts: opts}
	if agent.ports, err = freePorts(portsPerAgent); err != nil {
		return nil, err
	}
	return agent, agent.Start()
}

// Consul starts an agent for the length of a test.
func Consul(t testing.TB, opts AgentOptions) *Agent {
	t.Helper()
	consulFor(t, opts)
	dir, err := os.MkdirTemp("", "consul") // short, for the sake of the socket's path
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	agent, err := StartAgent(dir, opts)
	Must(t, err)
	t.Cleanup(agent.Stop)
	return agent
}

// prepare sets what stays the same for the agent's whole life.
func (a *Agent) prepare() (err error) {
	a.chooseVersion()
	switch data := filepath.Join(a.dir, "data"); {
	case a.member != nil:
		a.args = []string{"agent", "-data-dir", data}
	case a.opts.OnDisk:
		a.args = []string{"agent", "-server", "-bootstrap", "-data-dir", data}
	default:
		a.args = []string{"agent", "-dev"}
	}
	a.args = append(a.args, "-hcl", a.configure())
	if a.opts.Config != "" {
		a.args = append(a.args, "-hcl", a.opts.Config)
	}
	if a.opts.ConfigDir != "" {
		a.args = append(a.args, "-config-dir", a.opts.ConfigDir)
	}
	a.Client, err = api.NewClient(&api.Config{Address: a.Address, Scheme: "http", Token: RootToken})
	return err
}

// Launch starts a stopped agent again on the same address, and does not wait for it.
func (a *Agent) Launch() error {
	log, err := os.Create(filepath.Join(a.dir, "agent.log"))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	if a.args == nil { // other goroutines read the agent's fields across a restart
		if err := a.prepare(); err != nil {
			return err
		}
	}
	a.process = exec.Command(a.binary, a.args...)
	a.process.Env, a.process.Stdout, a.process.Stderr = a.environment(), log, log
	if err := a.process.Start(); err != nil {
		return err
	}
	a.exited = make(chan struct{})
	stopPlaying := a.play()
	go func() {
		_ = a.process.Wait()
		stopPlaying()
		close(a.exited)
	}()
	return nil
}

// Start is Launch, and waits until the agent has synced with the catalog.
func (a *Agent) Start() error {
	if err := a.Launch(); err != nil {
		return err
	}
	ready := false
	isOver := func() bool {
		select {
		case <-a.exited:
			return true
		default:
			// The node has its tagged addresses once the agent has synced.
			nodes, _, _ := a.Catalog().Nodes(nil)
			self, _ := a.Agent().NodeName()
			ready = slices.ContainsFunc(nodes, func(n *api.Node) bool { return n.Node == self && len(n.TaggedAddresses) > 0 })
			if ready { // no session can be had until the leader has given the node its check
				checks, _, _ := a.Health().Node(self, nil)
				ready = slices.ContainsFunc(checks, func(c *api.HealthCheck) bool { return c.CheckID == "serfHealth" })
			}
			return ready
		}
	}
	if !Poll(isOver) { // what fails while a new cluster sets up its ACLs, Consul may repeat only a minute later
		Poll(isOver)
	}
	if ready {
		return nil
	}
	a.Stop()
	output, _ := os.ReadFile(filepath.Join(a.dir, "agent.log"))
	// Now and then a client agent of 1.7.3 with ACLs loses a race of its own at the start, and panics.
	if strings.Contains(string(output), "(*Manager).checkServers(0x0,") {
		return a.Start()
	}
	return errors.New("Consul did not start: " + cmp.Or(strings.TrimSpace(string(output)), "it said nothing"))
}

// Stop kills the agent.
func (a *Agent) Stop() { a.StopWith(os.Kill) }

// StopWith sends a signal, and waits until the agent has exited.
func (a *Agent) StopWith(signal os.Signal) {
	a.Signal(signal)
	<-a.exited
}

// Signal sends a signal, unless the agent has exited.
func (a *Agent) Signal(signal os.Signal) { _ = a.process.Process.Signal(signal) }

// Token returns a new token with the given ACL rules.
func (a *Agent) Token(t testing.TB, name, rules string) *api.ACLToken {
	t.Helper()
	return a.TokenIn(t, "", name, rules)
}

// TokenIn is Token for one that is of a namespace.
func (a *Agent) TokenIn(t testing.TB, namespace, name, rules string) *api.ACLToken {
	t.Helper()
	policy, _, err := a.ACL().PolicyCreate(&api.ACLPolicy{Name: name, Rules: rules, Namespace: namespace}, nil)
	Must(t, err)
	token, _, err := a.ACL().TokenCreate(&api.ACLToken{Namespace: namespace, Policies: []*api.ACLTokenPolicyLink{{ID: policy.ID}}}, nil)
	Must(t, err)
	return token
}

// Service returns what the agent holds under an ID, or nil.
func (a *Agent) Service(t testing.TB, id string) *api.AgentService {
	t.Helper()
	return a.ServiceIn(t, "", id)
}

// Check returns the agent's check with an ID, or nil.
func (a *Agent) Check(t testing.TB, id string) *api.AgentCheck {
	t.Helper()
	checks, err := a.Agent().Checks()
	Must(t, err)
	return checks[id]
}

// CreateNamespaces is for Enterprise.
func (a *Agent) CreateNamespaces(t testing.TB, names ...string) {
	t.Helper()
	for _, name := range names {
		_, _, err := a.Namespaces().Create(&api.Namespace{Name: name}, nil)
		Must(t, err)
	}
}

// ServiceIn is Service for one in a namespace.
func (a *Agent) ServiceIn(t testing.TB, namespace, id string) *api.AgentService {
	t.Helper()
	services, err := a.Agent().ServicesWithFilterOpts("", &api.QueryOptions{Namespace: namespace})
	Must(t, err)
	return services[id]
}
