package testenv

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sync/errgroup"
)

// Cluster is servers and one client agent, named "client", with ACLs. All keep their state on disk.
type Cluster struct {
	Servers []*Agent
	Client  *Agent
	size    int
}

// member is an agent's place in a cluster.
type member struct {
	number  int
	name    string
	servers int
	// join are the servers' gossip addresses, each quoted and followed by a comma.
	join string
}

// NewCluster starts a cluster for the length of a test. client has the client agent's options.
func NewCluster(t testing.TB, servers int, client AgentOptions) *Cluster {
	t.Helper()
	consul, dir := consulFor(t, client), t.TempDir()
	ports, err := freePorts(portsPerAgent * (servers + 1))
	Must(t, err)
	var join string
	var agents []*Agent
	for i := range servers + 1 {
		a := &Agent{program: consul, dir: filepath.Join(dir, fmt.Sprint(i)), opts: AgentOptions{ACLs: true}, ports: ports[i*portsPerAgent:]}
		a.member = &member{number: i + 1, name: "client"}
		if i < servers {
			a.member.name, a.member.servers = fmt.Sprint("server", i), servers
			join += fmt.Sprintf(`"127.0.0.1:%d",`, a.ports[1])
		} else {
			a.opts = client
			a.opts.ACLs = true
		}
		Must(t, os.Mkdir(a.dir, 0o755))
		agents = append(agents, a)
	}
	var group errgroup.Group
	for _, a := range agents {
		a.member.join = join
		group.Go(a.Start)
		t.Cleanup(a.Stop)
	}
	Must(t, group.Wait())
	for _, a := range agents {
		a.awaitACLs(t)
	}
	return &Cluster{Servers: agents[:servers], Client: agents[servers], size: len(agents)}
}

// Join starts one more client agent, with the options of the first.
func (c *Cluster) Join(t testing.TB, name string) *Agent {
	t.Helper()
	return c.JoinWith(t, name, c.Client.opts)
}

// JoinWith is Join for an agent with options of its own.
func (c *Cluster) JoinWith(t testing.TB, name string, opts AgentOptions) *Agent {
	t.Helper()
	opts.ACLs = true
	ports, err := freePorts(portsPerAgent)
	Must(t, err)
	c.size++
	a := &Agent{program: c.Client.program, dir: t.TempDir(), opts: opts, ports: ports}
	a.member = &member{number: c.size, name: name, join: c.Client.member.join}
	Must(t, a.Start())
	t.Cleanup(a.Stop)
	a.awaitACLs(t)
	return a
}

func (a *Agent) awaitACLs(t testing.TB) {
	t.Helper()
	Eventually(t, "ACLs have left their legacy mode", func() bool {
		_, _, err := a.ACL().TokenReadSelf(nil)
		return err == nil
	})
}

func (m *member) config() string {
	return fmt.Sprintf(`node_name = %q
		node_id = "00000000-0000-0000-0000-%012d"
		server = %t
		bootstrap_expect = %d
		retry_join = [%s]
		retry_interval = "200ms"
		performance { raft_multiplier = 1, rpc_hold_timeout = "2s" }
	`, m.name, m.number, m.servers > 0, m.servers, m.join)
}

// Wipe deletes what a stopped agent has stored.
func (a *Agent) Wipe() error { return os.RemoveAll(filepath.Join(a.dir, "data")) }
