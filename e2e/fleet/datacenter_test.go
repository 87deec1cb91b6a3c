// Package fleet tests the built program as a fleet: each member has an agent of its own, and each token only the example's ACL policies.
package fleet

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

var (
	program string
	example = filepath.Join(testenv.Root(), "examples", "fleet")
)

func TestMain(m *testing.M) { os.Exit(testenv.WithProgram(m, &program)) }

// datacenter is a cluster with its members, and the folder of the operator who publishes.
type datacenter struct {
	t *testing.T
	*testenv.Cluster
	members []*member
	dir     string
	env     []string
	// port is that of a web server on 127.0.0.1, which every member's service "web" is.
	port int
}

type member struct {
	*testenv.Agent
	name, dir, gateway string
	env                []string
	process            *testenv.Process
	// program is another build than the one under test, if it is set.
	program string
}

// newDatacenter starts members named client, node2, node3 and so on. The first two stand as the coordinator.
func newDatacenter(t *testing.T, servers, members int) *datacenter {
	web := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(web.Close)
	d := &datacenter{t: t, Cluster: testenv.NewCluster(t, servers, testenv.AgentOptions{}), dir: t.TempDir(), port: web.Listener.Addr().(*net.TCPAddr).Port}
	testenv.WriteKeys(t, d.dir+"/fleet")
	d.env = d.access(d.Client, "client", "publisher")
	d.write("member.hcl", string(testenv.ReadFile(t, example+"/member.hcl")))
	testenv.Must(t, os.CopyFS(d.dir+"/v1", os.DirFS(example+"/release")))
	for i := range members {
		m := &member{Agent: d.Client, name: "client", dir: t.TempDir()}
		if i > 0 {
			m.name = fmt.Sprint("node", i+1)
			m.Agent = d.Join(t, m.name)
		}
		config, roles := string(testenv.ReadFile(t, example+"/member.hcl")), []string{"member"}
		if i < 2 {
			config, roles = strings.Replace(config, "fleet {", "fleet {\n  coordinator = true", 1), append(roles, "coordinator")
		}
		m.env = d.access(m.Agent, m.name, roles...)
		m.gateway = testenv.FreeAddress(t)
		testenv.WriteFile(t, m.dir+"/member.hcl", config+fmt.Sprintf("gateway {\n  address = %q\n}\n", m.gateway))
		testenv.WriteFile(t, m.dir+"/fleet.pem", string(testenv.ReadFile(t, d.dir+"/fleet.pem")))
		d.declare(m, "web", fmt.Sprintf(`service { name = "web", address = "127.0.0.1", port = %d, tags = ["Public"], meta { team = "shop" }
			check { http = "http://127.0.0.1:%[1]d/", interval = "1s", timeout = "5s" } }`, d.port))
		d.members = append(d.members, m)
		d.start(m)
	}
	d.await("every member is listed and healthy", func(s status) bool { return len(s.Members) == members && s.troubled() == 0 })
	d.awaitHealthy()
	return d
}

func (d *datacenter) write(name, content string) {
	testenv.WriteFile(d.t, filepath.Join(d.dir, name), content)
}

func (d *datacenter) declare(m *member, name, definition string) {
	testenv.WriteFile(d.t, filepath.Join(m.dir, "services", name+".hcl"), definition)
}

// hideOtherNodesFrom gives a plain member, from its next start, a token that reads only its own node, as those of 164de47 do.
func (d *datacenter) hideOtherNodesFrom(m *member) {
	rules := strings.Replace(string(testenv.ReadFile(d.t, example+"/acl/member.hcl")), `node_prefix ""`, `node "NODE"`, 1)
	token := d.Client.Token(d.t, m.name+"-member-narrow", strings.ReplaceAll(rules, "NODE", m.name))
	m.env = append(m.env, "CONSUL_HTTP_TOKEN="+token.SecretID)
}

// access returns the variables for a token with some of the example's policies.
func (d *datacenter) access(agent *testenv.Agent, node string, roles ...string) []string {
	var rules string
	for _, role := range roles {
		rules += strings.ReplaceAll(string(testenv.ReadFile(d.t, example+"/acl/"+role+".hcl")), "NODE", node)
	}
	token := d.Client.Token(d.t, node+"-"+roles[0], rules)
	for _, server := range d.Servers { // an agent that asks one too early remembers for 30 s that there is no such token
		testenv.Eventually(d.t, "each server has the token", func() bool {
			_, _, err := server.ACL().TokenRead(token.AccessorID, &api.QueryOptions{AllowStale: true})
			return err == nil
		})
	}
	return []string{"CONSUL_HTTP_ADDR=" + agent.Address, "CONSUL_HTTP_TOKEN=" + token.SecretID, "XDG_CACHE_HOME=" + filepath.Join(filepath.Dir(program), "cache")}
}

func (d *datacenter) start(m *member, more ...string) {
	m.process = testenv.Start(d.t, m.dir, m.env, append([]string{cmp.Or(m.program, program), "run", "--config=member.hcl", "--resync=1s", "--admin-addr=unix://admin.sock"}, more...)...)
}

// begin starts one of the operator's commands.
func (d *datacenter) begin(args ...string) *testenv.Process {
	return testenv.Start(d.t, d.dir, d.env, slices.Concat([]string{program}, args, []string{"--config=member.hcl"})...)
}

// run runs one of the operator's commands, which must end with an exit status.
func (d *datacenter) run(exit int, args ...string) string {
	d.t.Helper()
	return d.finish(d.begin(args...), exit)
}

func (d *datacenter) finish(p *testenv.Process, exit int) string {
	d.t.Helper()
	if got := p.Wait(); got != exit {
		d.t.Fatalf("the command ended with %d, not %d:\n%s%s", got, exit, p.Stdout(), p.Stderr())
	}
	return p.Stdout() + p.Stderr()
}

// onNode runs a command with a member's configuration and token, and returns its output.
func (d *datacenter) onNode(m *member, args ...string) string {
	p := testenv.Start(d.t, m.dir, append(m.env, "REGISTRAR_ADMIN_ADDR=unix://admin.sock"), slices.Concat([]string{program}, args, []string{"--config=member.hcl"})...)
	p.Wait()
	return p.Stdout() + p.Stderr()
}

const signed = "--signing-key=fleet.key"

// apply rolls a release out at once.
func (d *datacenter) apply(dir string, more ...string) string {
	d.t.Helper()
	return d.run(0, append([]string{"fleet", "apply", dir, signed, "--yes", "--stages=100", "--watch=0s"}, more...)...)
}

// status is what the documentation promises of `fleet status`.
type status struct {
	Pointer struct {
		Release struct{ Digest string }
		Stage   *struct{ Percent int }
	}
	Members []struct {
		Node, Version, Release string
		Services               int
		Problems               []string
	}
	Coordinator string
}

func (s status) troubled() (n int) {
	for _, m := range s.Members {
		n += min(len(m.Problems), 1)
	}
	return n
}

func (s status) running(digest string) (n int) {
	for _, m := range s.Members {
		if m.Release == digest {
			n++
		}
	}
	return n
}

func (d *datacenter) status() (s status) {
	p := d.begin("fleet", "status", "--format=json")
	p.Wait()
	_ = json.Unmarshal([]byte(p.Stdout()), &s) // a failure leaves it empty
	return s
}

func (d *datacenter) await(what string, holds func(status) bool) (s status) {
	d.t.Helper()
	if !testenv.Poll(func() bool { s = d.status(); return holds(s) }) {
		d.t.Fatalf("gave up waiting until %s: %+v", what, s)
	}
	return s
}

// awaitAll returns the digest of the pointer's release once every member runs it.
func (d *datacenter) awaitAll() string {
	d.t.Helper()
	return d.await("every member runs the release", func(s status) bool {
		return s.running(s.Pointer.Release.Digest) == len(d.members) && s.troubled() == 0
	}).Pointer.Release.Digest
}

func (d *datacenter) awaitHealthy() {
	d.t.Helper()
	testenv.Eventually(d.t, "every instance of web is healthy", func() bool {
		instances, _, _ := d.Client.Health().Service("web", "", true, nil)
		return len(instances) == len(d.members)
	})
}

// tagged counts the instances of a service that have a tag.
func (d *datacenter) tagged(service, tag string) int {
	instances, _, _ := d.Client.Catalog().Service(service, tag, nil)
	return len(slices.DeleteFunc(instances, func(i *api.CatalogService) bool { return !slices.Contains(i.ServiceTags, tag) }))
}

// derive makes a release of another, with more in its configuration.
func (d *datacenter) derive(from, to, more string) {
	testenv.Must(d.t, os.CopyFS(filepath.Join(d.dir, to), os.DirFS(filepath.Join(d.dir, from))))
	d.write(to+"/registrar.hcl", string(testenv.ReadFile(d.t, filepath.Join(d.dir, from, "registrar.hcl")))+more+"\n")
}

// breaksWeb moves web and its check to an address on which nothing listens.
const breaksWeb = `policy "addresses" {
  params = { rewrite = { "127.0.0.1" = "127.0.0.2" }, move_checks = true, allow_loopback = true }
}`
