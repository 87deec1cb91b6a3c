//go:build linux

package nomad

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// guided is Consul, a gateway and Nomad, as docs/teams.md sets them up.
type guided struct {
	*testing.T
	dir, address string
	agent        *testenv.Agent
	gateway      *testenv.Process
	// nomad is the server.
	nomad, client *testenv.Nomad
}

// meshNetwork is a bridge that needs no iptables. Nomad runs a sidecar only in a network of its own.
const meshNetwork = `{"cniVersion": "0.4.0", "name": "mesh", "plugins": [{"type": "bridge", "bridge": "mesh0", "isGateway": true,
	"ipam": {"type": "host-local", "dataDir": "/run/mesh", "ranges": [[{"subnet": "10.89.0.0/24"}]]}}]}`

// meshClient keeps allocations where the paths of a sidecar's sockets are short enough. An isolated test has its own /run.
const meshClient = `
client {
  cni_path       = %q
  cni_config_dir = %q
  alloc_dir      = "/run/alloc"
}`

// patientServer does not take a client for lost that restarts slowly.
const patientServer = `server { heartbeat_grace = "5m" }`

// followGuide runs the commands of the guide's first step and of its section on Nomad. The login is real if the agent is recent, and otherwise played.
func followGuide(t *testing.T) *guided {
	testenv.NeedIsolation(t)
	_, grpc, _ := strings.Cut(testenv.FreeAddress(t), ":") // Nomad places no sidecar without it
	g := &guided{T: t, dir: t.TempDir(), address: testenv.FreeAddress(t)}
	g.agent = testenv.Consul(t, testenv.AgentOptions{
		As: "1.15.10", ACLs: true, OnDisk: true, Config: "connect { enabled = true }\nports { grpc = " + grpc + " }\nperformance { raft_multiplier = 1 }",
	})
	upstream, prelude := g.agent.Address, ""
	if g.agent.Played != nil {
		upstream, prelude = playLogin(t, g.agent), `consul() { [ "$2" = auth-method ] || command consul "$@"; }`+"\n"
	}
	local := strings.NewReplacer("127.0.0.1:8500", upstream, "127.0.0.1:8501", g.address)
	env := []string{testenv.PathWith(t, "consul", "nomad-1.11"), "CONSUL_HTTP_TOKEN=" + testenv.RootToken, "CONSUL_HTTP_ADDR=" + upstream}
	run := func(script string) { testenv.Run(t, g.dir, env, "sh", "-ec", prelude+script) }
	teams, forNomad, _ := strings.Cut(testenv.Page(t, "teams.md"), "## With Nomad")

	run(shellBlocks(teams)[0])
	g.write("registrar.hcl", local.Replace(string(testenv.ReadFile(t, filepath.Join(testenv.Root(), "examples/teams/registrar.hcl")))))
	g.startGateway()
	steps := shellBlocks(forNomad)
	run(steps[0])
	opts := testenv.NomadOptions{
		Tool: "nomad-1.11", Name: "server", OnlyServer: true, Consul: g.address, Token: g.read("nomad.token"),
		Config: local.Replace(testenv.FileOnPage(t, "teams.md", "nomad.hcl")) + patientServer,
	}
	g.nomad = testenv.StartNomad(t, opts)
	testenv.Eventually(t, "Nomad can sign", func() bool { // a client that comes earlier waits 15 s to try again
		var set struct{ Keys []struct{} }
		_, body := testenv.Request(t.Context(), "GET", g.nomad.Address()+"/.well-known/jwks.json", "")
		return json.Unmarshal([]byte(body), &set) == nil && len(set.Keys) > 0
	})
	g.write("cni/mesh.conflist", meshNetwork)
	opts.Name, opts.OnlyServer, opts.Server = "client", false, g.nomad
	opts.Config += fmt.Sprintf(meshClient, filepath.Join(filepath.Dir(testenv.Tool(t, "podman")), "../root/usr/lib/cni"), filepath.Join(g.dir, "cni"))
	g.client = testenv.StartNomad(t, opts)
	env = append(env, "NOMAD_ADDR=http://"+g.nomad.Address())
	run(strings.ReplaceAll(steps[1], "127.0.0.1:4646", g.nomad.Address()))
	g.client.AwaitReady()
	return g
}

func shellBlocks(text string) (blocks []string) {
	for _, match := range regexp.MustCompile("(?ms)^```sh\n(.*?)^```$").FindAllStringSubmatch(text, -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

func (g *guided) write(name, content string) {
	testenv.WriteFile(g, filepath.Join(g.dir, name), content)
}

func (g *guided) read(name string) string {
	return strings.TrimSpace(string(testenv.ReadFile(g, filepath.Join(g.dir, name))))
}

func (g *guided) startGateway() {
	g.gateway = testenv.Start(g, g.dir, []string{"CONSUL_HTTP_TOKEN=" + testenv.RootToken}, testenv.IsolatedProgram(), "run", "--config=registrar.hcl")
	g.gateway.AwaitLog(g, "listening", 1)
}

func (g *guided) restartGateway() {
	g.gateway.Signal(g, syscall.SIGKILL)
	g.gateway.Wait()
	g.startGateway()
}

// awaitPublished waits until the catalog has just these services of jobs, each as "NAME of TEAM".
func (g *guided) awaitPublished(when string, want ...string) {
	g.Helper()
	var got []string
	slices.Sort(want)
	if !testenv.Poll(func() bool {
		node, _, err := g.agent.Catalog().Node("lab", nil)
		if err != nil || node == nil {
			return false
		}
		got = nil
		for _, s := range node.Services {
			if !slices.Contains([]string{"consul", "nomad", "nomad-client"}, s.Service) {
				got = append(got, s.Service+" of "+s.Meta["team"])
			}
		}
		slices.Sort(got)
		return slices.Equal(got, want)
	}) {
		g.Fatalf("%s, the catalog has %q; want %q", when, got, want)
	}
}

// loseServices removes those of jobs behind the gateway's back, as an agent does that loses its disk.
func (g *guided) loseServices() {
	services, err := g.agent.Agent().Services()
	testenv.Must(g, err)
	for id, s := range services {
		if strings.HasPrefix(id, "_nomad-task-") && s.Kind == "" {
			testenv.Must(g, g.agent.Agent().ServiceDeregister(id))
		}
	}
}
