package testenv

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// Nomad is an agent that runs tasks with the driver raw_exec.
type Nomad struct {
	*Process
	t                   testing.TB
	program, name, http string
	rpc, dir            string
	programs            []string
}

// NomadOptions describe an agent.
type NomadOptions struct {
	// Tool is nomad or nomad-1.11, and Name that of the node.
	Tool, Name string
	// Consul is the address of an agent or a gateway.
	Consul, Token string
	// Server is the agent to join. Without one, this agent is a server too.
	Server *Nomad
	// OnlyServer makes a server that runs no tasks.
	OnlyServer bool
	// Config is a second file of configuration.
	Config string
	// Programs are tools that tasks run by their names.
	Programs []string
}

const nomadConfig = `
name                 = %[1]q
bind_addr            = "127.0.0.1"
disable_update_check = true
log_level            = "warn"
ports {
  http = %[2]d
  rpc  = %[3]d
  serf = %[4]d
}
advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}
server {
  enabled          = %[5]t
  bootstrap_expect = 1
}
client {
  enabled           = %[12]t
  servers           = [%[6]q]
  network_interface = "lo"
  cpu_total_compute = 4000
  min_dynamic_port  = %[7]d
  max_dynamic_port  = %[8]d
  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean"
    "driver.allowlist"     = "raw_exec"
  }
}
plugin "raw_exec" {
  config {
    enabled = true
    %[9]s
  }
}
consul {
  address = %[10]q
  token   = %[11]q
}
`

// StartNomad starts an agent for the length of an isolated test, and does not wait for it.
func StartNomad(t testing.TB, opts NomadOptions) *Nomad {
	t.Helper()
	NeedIsolation(t)
	// Agents share the loopback, so each has ports of its own for its tasks. Nothing else takes ports
	// in an isolated test, so they follow each other.
	ports, err := freePorts(3 + 20)
	Must(t, err)
	n := &Nomad{t: t, program: Tool(t, opts.Tool), name: opts.Name, http: loopback(ports[0]), rpc: loopback(ports[1])}
	server, rawExec, dir := n, "", t.TempDir()
	if opts.Server != nil {
		server = opts.Server
	}
	if opts.Tool == "nomad" { // later releases have no such setting
		rawExec = "no_cgroups = true"
	}
	WriteFile(t, filepath.Join(dir, "nomad.hcl"), fmt.Sprintf(nomadConfig, n.name, ports[0], ports[1], ports[2],
		server == n, server.rpc, ports[3], ports[len(ports)-1], rawExec, opts.Consul, opts.Token, !opts.OnlyServer))
	t.Cleanup(func() {
		for _, field := range strings.Fields(string(ReadFile(t, "/proc/self/mounts"))) {
			if strings.HasPrefix(field, dir) { // each task's secrets
				_ = syscall.Unmount(field, syscall.MNT_DETACH)
			}
		}
	})
	WriteFile(t, filepath.Join(dir, "more.hcl"), opts.Config+"\nregion = \"global\"\n") // Nomad warns of an empty file
	n.dir, n.programs = dir, append([]string{"consul"}, opts.Programs...)               // Nomad runs consul to configure a sidecar
	n.Start()
	return n
}

// Start starts a stopped agent again, and does not wait for it. Its tasks have run on.
func (n *Nomad) Start() {
	env := append(n.env(), PathWith(n.t, n.programs...))
	n.Process = Start(n.t, n.dir, env, n.program, "agent", "-config=nomad.hcl", "-config=more.hcl", "-data-dir="+filepath.Join(n.dir, "data"))
}

// Address is that of the HTTP API.
func (n *Nomad) Address() string { return n.http }

func (n *Nomad) env() []string {
	return []string{"CHECKPOINT_DISABLE=1", "NOMAD_ADDR=http://" + n.http}
}

// AwaitReady waits until the agent's node can take tasks.
func (n *Nomad) AwaitReady() {
	n.t.Helper()
	type node struct{ Name, Status string }
	Eventually(n.t, "Nomad is ready on "+n.name, func() bool {
		var nodes []node
		return n.Get("nodes", &nodes) && slices.Contains(nodes, node{n.name, "ready"})
	})
}

// Get reads a path below /v1/ into answer, and reports whether it could.
func (n *Nomad) Get(path string, answer any) bool {
	_, body := Request(n.t.Context(), "GET", n.http+"/v1/"+path, "")
	return json.Unmarshal([]byte(body), answer) == nil
}

// Run runs Nomad's command line in dir, against this agent.
func (n *Nomad) Run(dir string, args ...string) string {
	n.t.Helper()
	return Run(n.t, dir, n.env(), append([]string{n.program}, args...)...)
}
