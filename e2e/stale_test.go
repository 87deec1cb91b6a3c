package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/stale"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/internal/testenv/modern"
)

// awkwardIDs mean something to a shell, to a URL or to the redaction of URLs.
var awkwardIDs = []string{`it's "$(touch made)" ` + "`touch made`; \\ *", "-x", "a/b?c=d#e %2F é/", "u:p@h?k=v"}

func newStaleProject(t *testing.T, agent *testenv.Agent) *project {
	p := newProject(t, agent.Address, nil)
	p.env = append(p.env, "XDG_CACHE_HOME="+p.path("cache"), testenv.PathWith(t, "consul", "curl"), "CHECKPOINT_DISABLE=1", "no_proxy=*")
	return p
}

func (p *project) stale(status int, args ...string) (r stale.Report) {
	p.t.Helper()
	testenv.Must(p.t, json.Unmarshal([]byte(p.run(status, append([]string{"stale", "--format", "json"}, args...)...)), &r))
	return r
}

// paste runs the commands of a text report, as a user would.
func (p *project) paste(output string, env ...string) {
	p.t.Helper()
	for line := range strings.Lines(output) {
		if strings.HasPrefix(line, "    ") && testenv.Start(p.t, p.dir, slices.Concat(p.env, env), "sh", "-c", line).Wait() != 0 {
			p.t.Fatalf("this failed: %s", line)
		}
	}
	if _, err := os.Stat(p.path("made")); err == nil {
		p.t.Fatal("an ID was run as a command")
	}
}

// wantSpared runs a command whose evidence no longer holds.
func (p *project) wantSpared(command string, env ...string) {
	p.t.Helper()
	shell := testenv.Start(p.t, p.dir, slices.Concat(p.env, env), "sh", "-c", command)
	if shell.Wait() == 0 || !strings.HasPrefix(shell.Stderr(), "nothing was removed: ") {
		p.t.Errorf("%s has not refused, and says %q", command, shell.Stderr())
	}
}

func wantCauses(t *testing.T, findings []stale.Finding, want ...string) {
	t.Helper()
	var got []string
	for _, f := range findings {
		text := fmt.Sprint(f.Cause, " ", f.Node)
		for _, in := range f.Instances {
			text += " " + in.ID
		}
		got = append(got, text)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("-want +got:\n%s", diff)
	}
}

func registerWithTTL(t *testing.T, agent *testenv.Agent, namespace, id, status string) {
	t.Helper()
	testenv.Must(t, agent.Agent().ServiceRegister(&api.AgentServiceRegistration{
		ID: id, Name: "web", Namespace: namespace, Check: &api.AgentServiceCheck{TTL: "1h", Status: status},
	}))
}

// writeToCatalog registers a node, with a service unless id is empty, and with a check unless status is.
func writeToCatalog(t *testing.T, agent *testenv.Agent, node, id, status string) {
	t.Helper()
	r := map[string]any{"Node": node, "Address": "127.0.0.1", "SkipNodeUpdate": true}
	if id != "" {
		r["Service"] = map[string]string{"ID": id, "Service": "db"}
	}
	if status != "" {
		r["Check"] = map[string]string{"CheckID": "check:" + id, "Name": "check", "ServiceID": id, "Status": status}
	}
	_, err := agent.Raw().Write("/v1/catalog/register", r, nil, nil)
	testenv.Must(t, err)
}

func awaitCritical(t *testing.T, agent *testenv.Agent, namespace string, n int) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprint("the catalog has ", n, " critical checks"), func() bool {
		checks, _, err := agent.Health().State(api.HealthCritical, &api.QueryOptions{Namespace: namespace})
		return err == nil && len(checks) == n
	})
}

func TestStaleOnAnAgent(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newStaleProject(t, agent)
	testenv.WantText(t, p.run(0, "stale"), "1 instance: 0 stale")

	p.write("own.hcl", `service { name = "own", check { ttl = "1h" } }`)
	p.run(0, "apply", "own.hcl")
	registerWithTTL(t, agent, "", "well", api.HealthPassing)
	registerWithTTL(t, agent, "", "resting", api.HealthCritical)
	testenv.Must(t, agent.Agent().EnableServiceMaintenance("resting", ""))
	for _, id := range awkwardIDs {
		registerWithTTL(t, agent, "", id, api.HealthCritical)
	}
	awaitCritical(t, agent, "", 3+len(awkwardIDs))
	testenv.WantText(t, p.run(0, "stale"), "unknown, critical (5)", "a later run will tell", "critical, seen since 2", "and 2 more")

	// The commands must reach the agent of the flag, not that of the environment.
	p.env = append(p.env, "CONSUL_HTTP_ADDR=unix://no-agent.sock")
	output := p.run(1, "stale", "--critical-for", "1ms", "--consul-addr", agent.Address)
	testenv.WantText(t, output, "long-critical (4)", "lab: own (owner default, source apply)", "remove it from its source")
	p.paste(output)
	awaitCritical(t, agent, "", 3)
	held, err := agent.Agent().Services()
	testenv.Must(t, err)
	if len(held) != 3 {
		t.Errorf("the agent has %d services, not own, well and resting", len(held))
	}
	wantCauses(t, p.stale(1, "--critical-for", "0", "--consul-addr", agent.Address).Stale, "long-critical lab own")
}

func TestStaleIDThatNoURLCarries(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newStaleProject(t, agent)
	const id = "a//b\n\x1b[0m"
	registerWithTTL(t, agent, "", id, api.HealthCritical)
	awaitCritical(t, agent, "", 1)
	p.paste(p.run(1, "stale", "--critical-for", "0"))
	// The reaper takes at least a minute.
	if c := agent.Check(t, "remove:"+id); c == nil || c.ServiceID != id {
		t.Errorf("the check that has it reaped is %+v", c)
	}
}

func TestStaleInTheCatalogOnly(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string]testenv.AgentOptions{"tcp": {}, "socket": {Socket: true}} {
		t.Run(name, func(t *testing.T) {
			agent := testenv.Consul(t, opts)
			p := newStaleProject(t, agent)
			for _, id := range append([]string{"new\nline\u202e//"}, awkwardIDs...) {
				writeToCatalog(t, agent, "node "+id, id, api.HealthCritical)
			}
			writeToCatalog(t, agent, "rds", "unchecked", "")
			writeToCatalog(t, agent, "rds", "dead", api.HealthCritical)
			if got := p.stale(0, "--critical-for", "24h"); len(got.Unknown) != 7 {
				t.Errorf("of what has just failed, %d are unknown", len(got.Unknown))
			}
			var output string
			testenv.Eventually(t, "stale sees the ghost before the agent's own sync removes it", func() bool {
				writeToCatalog(t, agent, "lab", "ghost", api.HealthPassing)
				output = p.run(1, "stale", "--all", "--critical-for", "0")
				return strings.Contains(output, "lab: ghost")
			})
			testenv.WantText(t, output, "catalog-only (6)", "unknown, external (1)")
			p.paste(output)

			output = p.run(1, "stale")
			testenv.WantText(t, output, "empty-node (4)", "empty-node (1)", "also removes whatever", "2 instances: 0 stale, 1 unknown; 5 stale nodes without any")
			p.paste(output)
			wantCauses(t, p.stale(0).Unknown, "external rds unchecked")
		})
	}
}

func TestStaleNodes(t *testing.T) {
	t.Parallel()
	cluster := testenv.NewCluster(t, 1, testenv.AgentOptions{})
	server := cluster.Servers[0]
	doomed, leaver := cluster.Join(t, "-it's $(touch made)"), cluster.Join(t, "leaver")
	p := newStaleProject(t, server)
	p.env = append(p.env, "CONSUL_HTTP_TOKEN="+testenv.RootToken)
	registerWithTTL(t, doomed, "", "web-1", api.HealthCritical)
	registerWithTTL(t, cluster.Client, "", "web-2", api.HealthCritical)
	awaitCritical(t, server, "", 2)
	doomed.Stop()
	testenv.Must(t, leaver.Agent().Leave())
	awaitCritical(t, server, "", 3)
	testenv.Eventually(t, "the node that left is out of the catalog", func() bool {
		node, _, err := server.Catalog().Node("leaver", nil)
		return err == nil && node == nil
	})
	writeToCatalog(t, server, "leaver", "db-1", "")
	writeToCatalog(t, server, "rds", "db-2", api.HealthCritical)

	r := p.stale(1, "--critical-for", "0")
	wantCauses(t, r.Stale, "node-failed -it's $(touch made) web-1", "node-left leaver db-1", "catalog-only rds db-2", "long-critical client web-2")
	if got := r.Stale[1].Command; !strings.Contains(got, "; then consul force-leave -prune leaver;") || r.Stale[3].RunOn != "client" {
		t.Errorf("the command is %q, and web-2 is to be removed on %q", got, r.Stale[3].RunOn)
	}

	narrow := newStaleProject(t, server)
	narrow.env = append(narrow.env, "CONSUL_HTTP_TOKEN="+server.Token(t, "narrow", `node "rds" { policy = "read" }`).SecretID)
	testenv.WantText(t, narrow.run(0, "stale"), "unknown, maybe-empty (1)", "ACLs are on")

	ofLivingNode := strings.ReplaceAll(r.Stale[1].Command, "leaver", "client")
	p.wantSpared(ofLivingNode, "CONSUL_HTTP_ADDR="+server.Address)
	blind := server.Token(t, "blind", `operator = "write"`) // it may prune a node, and not read one
	p.wantSpared(ofLivingNode, "CONSUL_HTTP_ADDR="+server.Address, "CONSUL_HTTP_TOKEN="+blind.SecretID)
	for _, f := range r.Stale {
		agent := map[string]*testenv.Agent{"": server, "client": cluster.Client}[f.RunOn]
		p.paste("    "+f.Command, "CONSUL_HTTP_ADDR="+agent.Address)
	}
	testenv.Eventually(t, "the nodes are out of the member list and the catalog", func() bool {
		members, _ := server.Agent().Members(false)
		nodes, _, _ := server.Catalog().Nodes(nil)
		return len(members) == 2 && len(nodes) == 3
	})
	awaitCritical(t, server, "", 0)
	wantCauses(t, p.stale(1, "--critical-for", "0").Stale, "empty-node rds")
}

func TestAStaleCommandSparesWhatLives(t *testing.T) {
	t.Parallel()
	dead, other := testenv.Consul(t, testenv.AgentOptions{}), testenv.Consul(t, testenv.AgentOptions{})
	ids := []string{"mq@10.1.1.4:5672", `ends with \`}
	for _, id := range ids {
		registerWithTTL(t, dead, "", id, api.HealthCritical)
		registerWithTTL(t, other, "", id, api.HealthPassing)
	}
	awaitCritical(t, dead, "", len(ids))
	p := newStaleProject(t, dead)
	for _, f := range p.stale(1, "--critical-for", "0").Stale {
		// The same address is another agent on another host, and here even the nodes' names are the same.
		id, misplaced := f.Instances[0].ID, testenv.Start(t, p.dir, p.env, "sh", "-c", strings.ReplaceAll(f.Command, dead.Address, other.Address))
		if misplaced.Wait() == 0 || !strings.Contains(misplaced.Stderr(), "no agent was changed") {
			t.Errorf("on another host, %s says %q", f.Command, misplaced.Stderr())
		}
		p.paste("    " + f.Command)
		if dead.Service(t, id) != nil || other.Service(t, id) == nil {
			t.Errorf("%s has not removed just its own instance", f.Command)
		}
	}
	awaitCritical(t, dead, "", 0)
}

func TestAStaleCommandSparesWhatHasComeBack(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newStaleProject(t, agent)
	writeToCatalog(t, agent, "empty", "", "")
	writeToCatalog(t, agent, "rds", "db", api.HealthCritical)
	writeToCatalog(t, agent, "rds-host", "db", "")
	writeToCatalog(t, agent, "rds-host", "", api.HealthCritical)
	var found []stale.Finding
	testenv.Eventually(t, "stale sees the ghost before the agent's own sync removes it", func() bool {
		writeToCatalog(t, agent, "lab", "ghost", "")
		found = p.stale(1, "--critical-for", "0").Stale
		return len(found) == 4
	})

	writeToCatalog(t, agent, "empty", "new", "")
	writeToCatalog(t, agent, "rds", "db", api.HealthPassing)
	registerWithTTL(t, agent, "", "ghost", api.HealthPassing)
	for _, f := range found {
		if f.Node == "rds-host" { // its node's check still fails
			p.paste("    " + f.Command)
		} else {
			p.wantSpared(f.Command)
		}
	}
	wantCauses(t, p.stale(1, "--critical-for", "0").Stale, "empty-node rds-host")
}

func TestStaleRemovesWhatADeletedTokenRegistered(t *testing.T) {
	t.Parallel()
	cluster := testenv.NewCluster(t, 1, testenv.AgentOptions{})
	server, client := cluster.Servers[0], cluster.Client
	token := server.Token(t, "web", `service "web" { policy = "write" }`)
	for _, id := range []string{"orphan", "kept"} {
		_, err := client.Raw().Write("/v1/agent/service/register", map[string]any{"ID": id, "Name": "web", "Check": map[string]string{"TTL": "1h"}},
			nil, &api.WriteOptions{Token: token.SecretID})
		testenv.Must(t, err)
	}
	awaitCritical(t, server, "", 2)
	_, err := server.ACL().TokenDelete(token.AccessorID, nil)
	testenv.Must(t, err)

	p := newStaleProject(t, server)
	p.env = append(p.env, "CONSUL_HTTP_TOKEN="+testenv.RootToken, testenv.PathWith(t, "consul", "curl"))
	r := p.stale(1, "--critical-for", "0")
	wantCauses(t, r.Stale, "long-critical client kept", "long-critical client orphan")
	testenv.Must(t, client.Agent().ServiceDeregister("orphan")) // only from 1.15 does the catalog follow
	for _, f := range r.Stale {
		command := testenv.Start(t, p.dir, append(p.env, "CONSUL_HTTP_ADDR="+client.Address), "sh", "-c", f.Command)
		if status, output := command.Wait(), command.Stdout()+command.Stderr(); status != 0 || strings.Contains(output, "Error") {
			t.Errorf("%s ended with %d: %s", f.Command, status, output)
		}
	}
	awaitCritical(t, server, "", 0)
	if client.Service(t, "kept") != nil {
		t.Error("the agent still has the service")
	}
}

func TestNamesThatNoURLCarriesAreJudged(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newStaleProject(t, agent)
	for i, name := range []string{"/x", "a//b", "..", "tab\t", "x"} {
		_, err := agent.Raw().Write("/v1/catalog/register", map[string]any{
			"Node": "/" + name, "Address": "192.0.2.1", "Service": map[string]string{"ID": fmt.Sprint("odd-", i), "Service": name},
			"Check": map[string]string{"Name": "check", "ServiceID": fmt.Sprint("odd-", i), "Status": api.HealthCritical},
		}, nil, nil)
		testenv.Must(t, err)
	}
	p.write("policy/names.rego", "package registrar.names\n\ndeny contains $\"{input.service.name} in {input.node.datacenter}\" if contains(input.service.name, \"/\")")
	testenv.WantText(t, p.run(1, "audit", "--policy", "policy"), "/x in dc1", "a//b in dc1")
	output := p.run(1, "stale", "--all", "--critical-for", "0")
	testenv.WantText(t, output, "6 instances: 5 stale")
	p.paste(output)
	awaitCritical(t, agent, "", 0)
}

func TestStaleInNamespaces(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{As: modern.Enterprise})
	agent.CreateNamespaces(t, "prod")
	p := newStaleProject(t, agent)
	registerWithTTL(t, agent, "", "web", api.HealthPassing)
	registerWithTTL(t, agent, "prod", "web", api.HealthCritical)
	awaitCritical(t, agent, "prod", 1)
	output := p.run(1, "stale", "--critical-for", "0")
	testenv.WantText(t, output, "lab: prod/web", "3 instances: 1 stale")
	p.paste(output)
	if agent.ServiceIn(t, "prod", "web") != nil || agent.Service(t, "web") == nil {
		t.Error("the wrong one of two namesakes is left")
	}
}

func TestStaleFitsAScreen(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	for i := range 300 {
		writeToCatalog(t, agent, fmt.Sprint("node", i), []string{"", "db", "db"}[i%3], []string{"", "", api.HealthCritical}[i%3])
	}
	if output := newStaleProject(t, agent).run(1, "stale"); strings.Count(output, "\n") > 40 || !strings.Contains(output, "--all") {
		t.Error(output)
	}
}

func TestStaleFailures(t *testing.T) {
	t.Parallel()
	testenv.WantText(t, newProject(t, "", nil).run(2, "stale"), "no-agent.sock")
	testenv.WantText(t, newProject(t, "", nil).run(2, "stale", "--critical-for", "-1s"), "negative")

	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newStaleProject(t, agent)
	registerWithTTL(t, agent, "", "web", api.HealthCritical)
	awaitCritical(t, agent, "", 1)
	p.write("file", "")
	testenv.WantText(t, p.run(2, "stale", "--data-dir", "file"), "cannot be kept for a later run")

	p.run(0, "stale", "--data-dir", "data")
	files, err := filepath.Glob(p.path("data/stale/v1/*.json"))
	if err != nil || len(files) != 1 {
		t.Fatal(files, err)
	}
	testenv.WriteFile(t, files[0], "{")
	testenv.WantText(t, p.run(0, "stale", "--data-dir", "data", "--critical-for", "1ms"), "not seen: what earlier runs saw")
	p.run(1, "stale", "--data-dir", "data", "--critical-for", "1ms")
}
