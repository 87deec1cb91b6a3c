//go:build linux

package soak

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestSoakOfAFleet(t *testing.T) {
	testenv.NeedIsolation(t)
	f := newFleet(t, testenv.IsolatedProgram())
	f.wantNone(f.run(*faults))
}

const (
	writersLock  = "registrar/catalog/externals/external"
	writersRules = `node_prefix "" { policy = "write" }
		service_prefix "" { policy = "write" }
		agent_prefix "" { policy = "read" }
		key_prefix "registrar/catalog/externals/" { policy = "write" }
		session_prefix "" { policy = "write" }`
)

// fleet is the scenario of three members, a publisher and two catalog writers.
type fleet struct {
	*harness
	members, writers []*node
	publisher        *node

	// apps are the members' services, and externals the writers'.
	apps      []*app
	externals []*external
	// endpoint is what the externals' checks probe.
	endpoint       *httptest.Server
	isEndpointDown atomic.Bool
	// round, version and release only rise.
	round, version, release int
	// unsigned is the archive of a release that the fleet's key never signs.
	unsigned []byte
	// oldPointer is what the last round ended with.
	oldPointer []byte
	// snapshot is of the servers, earlier in this round.
	snapshot []byte

	// These are under mu. late has the ports of registrations whose sender did not wait for the agent.
	late map[int]bool
	// unprotected has the ports that KV may not have for the holder that is registered, through no fault of a member.
	unprotected map[int]bool
	// inGrace has the ports of which KV was last told that every instance has left.
	inGrace map[int]bool
	// newcomers has the releases whose newcomer has been registered.
	newcomers map[string]bool
	// deposes is set while the next transaction of a writer is to lose its session on the way.
	deposes bool
	counts  struct{ writes, registrations, deposed, excused int }
}

// node is one place where registrar runs, with a proxy before its agent.
type node struct {
	name, token string
	agent       *testenv.Agent
	proxy       *testenv.Proxy
	output      *logPipe
	// isKeptDown is set while nothing restarts it.
	isKeptDown bool

	// These are under mu. sessions are those with which it has asked for a lock.
	daemon   *daemon
	wire     wireFault
	sessions map[string]bool
}

func newFleet(t *testing.T, program string) *fleet {
	ownJournal := *journal
	if ownJournal != "" {
		ownJournal += ".fleet"
	}
	f := &fleet{harness: newHarness(t, program, ownJournal), late: map[int]bool{}, unprotected: map[int]bool{}, inGrace: map[int]bool{}}
	f.newcomers = map[string]bool{}
	f.cluster = testenv.NewCluster(t, 3, testenv.AgentOptions{})
	f.endpoint = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if f.isEndpointDown.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(f.endpoint.Close)
	f.writeKeys()

	const member = `fleet {
			public_key_file = "../fleet.pem"
			coordinator     = true
		}
		`
	f.publisher = f.newNode("publisher", f.cluster.Client, f.exampleRules("client", "publisher"), member)
	f.packUnsigned()
	for i, name := range []string{"client", "node2", "node3"} {
		agent := f.cluster.Client
		if i > 0 {
			agent = f.cluster.Join(t, name)
		}
		f.members = append(f.members, f.newNode(name, agent, f.exampleRules(name, "member", "coordinator"), member+`
			source "file" "apps" { paths = ["services"] }
			gateway { address = "unix://gateway" }
			brake { claim_grace = "`+claimGrace.String()+`" }`))
	}
	for i, m := range f.members[:2] {
		f.writers = append(f.writers, f.newNode(fmt.Sprint("writer", i+1), m.agent, writersRules, `owner = "externals"
			source "file" "external" {
				paths    = ["../external"]
				provider = "catalog"
			}`))
	}
	f.populate()
	f.settle()
	return f
}

func (f *fleet) writeKeys() {
	public, private, err := ed25519.GenerateKey(nil)
	testenv.Must(f, err)
	der, err := x509.MarshalPKCS8PrivateKey(private)
	testenv.Must(f, err)
	f.write("fleet.key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})))
	der, err = x509.MarshalPKIXPublicKey(public)
	testenv.Must(f, err)
	f.write("fleet.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})))
}

func (f *fleet) exampleRules(node string, roles ...string) (rules string) {
	for _, role := range roles {
		rules += string(testenv.ReadFile(f, testenv.Root()+"/examples/fleet/acl/"+role+".hcl"))
	}
	return strings.ReplaceAll(rules, "NODE", node)
}

func (f *fleet) newNode(name string, agent *testenv.Agent, rules, config string) *node {
	n := &node{name: name, agent: agent, proxy: testenv.NewProxy(f, agent), token: agent.Token(f, name, rules).SecretID, sessions: map[string]bool{}}
	n.output = f.newLogPipe(name + "| ")
	n.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) { f.intercept(n, w, r, agent) })
	f.write(name+"/token", n.token)
	f.write(name+"/registrar.hcl", fmt.Sprintf(`data_dir = "data"
		resync = %q
		consul {
			address    = %q
			token_file = "token"
			timeout    = %q
		}
		admin { address = "unix://admin" }
		%s
		`, 2*resync, n.proxy.Address, callTimeout, config))
	f.Cleanup(func() { f.kill(n) })
	return n
}

func (f *fleet) daemons() []*node { return slices.Concat(f.members, f.writers) }

// root talks to a node's agent directly.
func (f *fleet) root(n *node) *api.Client {
	return f.consulClient("tcp", n.agent.Address, testenv.RootToken)
}

// start runs a command on a node, with its output in the journal.
func (f *fleet) start(n *node, args ...string) *daemon {
	f.note("%s: starting %q", n.name, args)
	d := &daemon{Cmd: exec.Command(f.program, append(args, "--config=registrar.hcl")...), exited: make(chan struct{})}
	d.Dir, d.Env, d.Stdout, d.Stderr = f.path(n.name), []string{"HOME=" + f.dir}, n.output.input, n.output.input
	testenv.Must(f, d.Start())
	go func() {
		_ = d.Wait()
		close(d.exited)
	}()
	f.locked(func() { n.daemon = d })
	return d
}

// running returns nil unless the node has a process.
func (f *fleet) running(n *node) (d *daemon) {
	if f.locked(func() { d = n.daemon }); d == nil {
		return nil
	}
	select {
	case <-d.exited:
		return nil
	default:
		return d
	}
}

// kill may be called from any goroutine.
func (f *fleet) kill(n *node) {
	if d := f.running(n); d != nil {
		f.locked(func() { d.killed = true })
		_ = d.Process.Kill()
		<-d.exited
	}
}

func (f *fleet) afterStep() {
	f.protect()
	for _, n := range f.daemons() {
		if f.running(n) != nil || n.isKeptDown {
			continue
		}
		if slices.Contains(f.writers, n) {
			f.endNotices(n)
		}
		var hasCrashed bool
		if f.locked(func() { hasCrashed = n.daemon != nil && !n.daemon.killed }); hasCrashed {
			f.violate(staysUp, "%s ended by itself: %s", n.name, n.daemon.ProcessState)
		}
		f.start(n, "run")
	}
}

// run injects faults in rounds, and after each heals them and demands convergence and rest.
func (f *fleet) run(faults int) *violation {
	f.started = time.Now()
	for ; faults > 0 && f.violation() == nil; faults -= longestRound {
		f.round++
		injectFaults(f, min(faults, longestRound), fleetFaults)
		f.settle()
		f.note("round %d is over", f.round)
	}
	f.logFaults()
	f.locked(func() {
		f.Logf("%d releases, %d registrations, %d transactions of deposed leaders; %d were let in beside a rival that nobody could know of",
			f.release, f.counts.registrations, f.counts.deposed, f.counts.excused)
	})
	return f.violation()
}
