package e2e

import (
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// roleServer answers probes with a role. For "flap" it alternates between two.
type roleServer struct {
	url   string
	role  atomic.Value
	asked atomic.Int64
}

func newRoleServer(t *testing.T, role string) *roleServer {
	s := &roleServer{}
	s.role.Store(role)
	var turns [256]atomic.Int64 // by the port of the service, so that each flaps
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		role, port := s.role.Load().(string), uint8(0)
		if _, _ = fmt.Sscanf(r.URL.Path, "/%d", &port); role == "flap" {
			role = []string{"primary", "replica"}[turns[port].Add(1)%2]
		}
		_, _ = io.WriteString(w, role)
		s.asked.Add(1)
	}))
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

func (s *roleServer) awaitAsked(t *testing.T, n int64) {
	t.Helper()
	n += s.asked.Load()
	testenv.Eventually(t, "it has been probed", func() bool { return s.asked.Load() >= n })
}

// config has the primary get a tag, and the replica the tag "replica".
func (s *roleServer) config(tag string) string {
	return fmt.Sprintf(`source "file" "apps" { paths = ["services"] }
		probe "role" {
			services = ["db*"]
			http     = "%s/{port}"
			interval = "100ms"
		}
		policy "tags" { params = { from_probe = { role = { primary = %q, replica = "replica" } } } }
		`, s.url, tag)
}

func awaitPublishedTags(t *testing.T, client *api.Client, name string, want ...string) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprintf("%s has the tags %q", name, want), func() bool {
		found, _, err := client.Health().Service(name, "", false, nil)
		return err == nil && len(found) == 1 && slices.Equal(found[0].Service.Tags, want)
	})
}

func TestChecksKeepTheirTimersWhileAProbeFlaps(t *testing.T) {
	t.Parallel()
	agent, roles := testenv.Consul(t, testenv.AgentOptions{}), newRoleServer(t, "flap")
	var checked atomic.Int64
	down := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if checked.Add(1) > 1 { // a check that has just been registered takes its first result at once
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(down.Close)
	proxy := testenv.NewProxy(t, agent)
	p := newProject(t, proxy.Address, map[string]string{"r.hcl": roles.config("urlprefix-/db"), "services/db.hcl": fmt.Sprintf(`
		service { name = "db1", port = 1, checks = [
			{ id = "ttl", ttl = "2s", status = "passing" }, { id = "steady", ttl = "1h", status = "warning" },
			{ id = "http", http = %q, interval = "1s", status = "passing", failures_before_critical = 3 },
		] }
		service { name = "db2", port = 2, connect { sidecar_service { check { id = "sidecar-ttl", ttl = "2s", status = "passing" } } } }
		service { name = "db3", port = 3, connect { sidecar_service {} } }
		service { name = "db4", port = 4, connect { sidecar_service { checks = [
			{ id = "aliased-ttl", ttl = "2s", status = "passing" }, { id = "alias", alias_service = "db4" },
		] } } }`, down.URL)})
	args := []string{"run", "--config=r.hcl", "--resync=200ms"}
	daemon := p.start(args...)
	for _, id := range []string{"http", "ttl", "sidecar-ttl", "aliased-ttl"} {
		testenv.Eventually(t, id+" is critical", func() bool { c := agent.Check(t, id); return c != nil && c.Status == "critical" })
	}
	daemon.AwaitLog(t, "updated: id=db1", 10)
	if checked.Load() < 1+3 || agent.Check(t, "steady").Status != "warning" {
		t.Errorf("it took %d results, and the steady check is %+v", checked.Load(), agent.Check(t, "steady"))
	}

	roles.role.Store("replica")
	roles.awaitAsked(t, 24)
	proxy.AwaitResyncs(t, 2)
	for _, name := range []string{"db1", "db2-sidecar-proxy", "db3-sidecar-proxy", "db4-sidecar-proxy"} {
		awaitPublishedTags(t, agent.Client, name, "replica")
	}
	checks, err := agent.Agent().Checks()
	testenv.Must(t, err)
	const want = "alias aliased-ttl http service:db2-sidecar-proxy:labels service:db3-sidecar-proxy:1 service:db3-sidecar-proxy:2 sidecar-ttl steady ttl"
	if got := strings.Join(slices.Sorted(maps.Keys(checks)), " "); got != want || checks["service:db2-sidecar-proxy:labels"].Status != "passing" {
		t.Errorf("the checks are %s", got)
	}

	daemon.Stop(t)
	proxy.Reset()
	p.start(args...)
	roles.awaitAsked(t, 12)
	proxy.AwaitResyncs(t, 2)
	if writes := proxy.Calls("PUT"); len(writes) > 0 {
		t.Errorf("a restart writes %q", writes)
	}
}

// Fabio watches the checks of the catalog, and takes only those whose copy of the tags has a route.
func TestTheCatalogsChecksFollowARouteForFabio(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{ACLs: true})
	const writes = `service_prefix "" { policy = "write" } agent_prefix "" { policy = "read" } `
	for name, rules := range map[string]string{"db-reader": writes + `node_prefix "" { policy = "read" }`, "db-blind": writes, "db-client": ""} {
		roles, files := newRoleServer(t, "replica"), map[string]string{"services/none.hcl": "# none"}
		files["r.hcl"] = roles.config("urlprefix-/db") + fmt.Sprintf("owner = %q\n", name)
		token := testenv.RootToken
		if rules == "" {
			files["r.hcl"] += "data_dir = \"data\"\ngateway {\naddress = \"127.0.0.1:0\"\nupdate_services = true\n}"
		} else {
			token = agent.Token(t, name, rules).SecretID
			files["services/db.hcl"] = fmt.Sprintf(`service { name = %q, port = 1, check { ttl = "1h", status = "passing" } }`, name)
		}
		p := newProject(t, agent.Address, files)
		p.env = append(p.env, "CONSUL_HTTP_TOKEN="+token)
		daemon := p.start("run", "--config=r.hcl")
		if rules == "" {
			client, err := api.NewClient(&api.Config{Address: daemon.Logged(t, "address"), Token: token})
			testenv.Must(t, err)
			registration := &api.AgentServiceRegistration{Name: name, Port: 1, Check: &api.AgentServiceCheck{TTL: "1h", Status: "passing"}}
			testenv.Eventually(t, "the gateway takes it", func() bool { return client.Agent().ServiceRegister(registration) == nil })
		}
		awaitPublishedTags(t, agent.Client, name, "replica")
		for _, step := range [][2]string{{"primary", "urlprefix-/db"}, {"replica", "replica"}, {"primary", "urlprefix-/db"}} {
			roles.role.Store(step[0])
			testenv.Eventually(t, name+"'s check has the tag "+step[1], func() bool {
				checks, _, err := agent.Health().Checks(name, nil)
				return err == nil && len(checks) == 1 && slices.Equal(checks[0].ServiceTags, step[1:]) && checks[0].Status == "passing"
			})
		}
		daemon.Stop(t)
	}
}

func TestOutsideTagsThatOnlyTheCatalogHasSurviveAPromotion(t *testing.T) {
	t.Parallel()
	agent, roles := testenv.Consul(t, testenv.AgentOptions{}), newRoleServer(t, "replica")
	p := newProject(t, agent.Address, map[string]string{
		"r.hcl": roles.config("primary"), "services/db.hcl": `service { name = "db", port = 1, tags = ["own"], enable_tag_override = true }`,
	})
	daemon := p.start("run", "--config=r.hcl")
	awaitPublishedTags(t, agent.Client, "db", "own", "replica")
	node, err := agent.Agent().NodeName()
	testenv.Must(t, err)
	edited := map[string]any{"Service": "db", "Port": 1, "Tags": []string{"outside", "replica"}, "EnableTagOverride": true}
	_, err = agent.Raw().Write("/v1/catalog/register", map[string]any{"Node": node, "SkipNodeUpdate": true, "Service": edited}, nil, nil)
	testenv.Must(t, err)
	roles.role.Store("primary")
	awaitPublishedTags(t, agent.Client, "db", "outside", "primary")

	daemon.Stop(t)
	roles.role.Store("replica")
	p.start("run", "--config=r.hcl")
	awaitPublishedTags(t, agent.Client, "db", "outside", "replica")
}

func TestTagsFollowAProbeInTheBuiltInCatalog(t *testing.T) {
	t.Parallel()
	roles := newRoleServer(t, "flap")
	p := newProject(t, "", map[string]string{
		"registrar.hcl": roles.config("primary") + onFreePorts, "services/db.hcl": `service { name = "db", port = 1, check { ttl = "1s", status = "passing" } }`,
	})
	_, doors := startDev(p)
	catalog := clientOf(t, doors.http)
	testenv.Eventually(t, "the check expires", func() bool {
		checks, _, err := catalog.Health().Checks("db", nil)
		return err == nil && len(checks) == 1 && checks[0].Status == "critical"
	})
	for _, role := range []string{"primary", "replica"} {
		roles.role.Store(role)
		roles.awaitAsked(t, 2)
		awaitPublishedTags(t, catalog, "db", role)
	}
}

func TestTheGatewayUpdatesServicesInTheBuiltInCatalog(t *testing.T) {
	t.Parallel()
	roles := newRoleServer(t, "primary")
	updating := strings.Replace(onFreePorts, `{ address = "127.0.0.1:0" }`, "{\naddress = \"127.0.0.1:0\"\nupdate_services = true\n}", 1)
	daemon, doors := startDev(newProject(t, "", map[string]string{"registrar.hcl": roles.config("urlprefix-/db") + updating, "services/web.hcl": `service { name = "web" }`}))
	testenv.Must(t, clientOf(t, doors.gateway).Agent().ServiceRegister(&api.AgentServiceRegistration{
		Name: "db", Port: 1, Check: &api.AgentServiceCheck{TTL: "1h", Status: api.HealthPassing},
	}))
	catalog := clientOf(t, doors.http)
	awaitPublishedTags(t, catalog, "db", "urlprefix-/db")
	roles.role.Store("replica")
	awaitPublishedTags(t, catalog, "db", "replica")
	checks, _, err := catalog.Health().Checks("db", nil)
	if err != nil || len(checks) != 1 || checks[0].Status != api.HealthPassing || !slices.Equal(checks[0].ServiceTags, []string{"replica"}) {
		t.Errorf("its checks are %+v: %v", checks, err)
	}
	if daemon.Stop(t); strings.Contains(daemon.Stderr(), "Fabio") {
		t.Errorf("the log has:\n%s", daemon.Stderr())
	}
}

func TestNoOutputOfAProbeIsLoggedShownOrStored(t *testing.T) {
	t.Parallel()
	const answer = `{"~hunter2swordfish":1}`
	// The plugin answers with the probe's JSON, which it finds by its first four bytes.
	plugin := testenv.WAT(t, fmt.Sprintf(`(module (memory (export "memory") 1) (data (i32.const 0) "{}")
		(func (export "registrar_v1_alloc") (param i32) (result i32) i32.const 1024)
		(func (export "registrar_v1_mutate") (param $at i32) (param $left i32) (result i64)
			(loop $next
				(if (i32.eq (i32.load (local.get $at)) (i32.const 0x687e227b))
					(then (return (i64.or (i64.shl (i64.extend_i32_u (local.get $at)) (i64.const 32)) (i64.const %d)))))
				(local.set $at (i32.add (local.get $at) (i32.const 1)))
				(br_if $next (local.tee $left (i32.sub (local.get $left) (i32.const 1)))))
			i64.const 2))`, len(answer)))
	agent, roles := testenv.Consul(t, testenv.AgentOptions{}), newRoleServer(t, answer)
	p := newProject(t, agent.Address, map[string]string{
		"r.hcl": roles.config("primary") + fmt.Sprintf(`data_dir = "out/data"
			decision_log = "out/decisions"
			policy_paths = ["p"]
			policy "quoting" { mode = "ratchet" }
			plugin "echo" {
				path  = %q
				order = 1000
			}
			watch "all" { command = ["sh", "-c", "cat >>out/events"] }`, plugin),
		"p/quoting.rego": `package registrar.quoting
			set := {"port": input.probes.role.output} if input.service.name == "db-policy"
			set := {input.probes.role.output: 1} if input.service.name == "db-field"
			warn contains "noted"`,
		"out/events": "", "services/db.hcl": "service { name = \"db-policy\", port = 1 }\nservice { name = \"db-field\", port = 2 }\nservice { name = \"db-plugin\", port = 3 }",
	})
	daemon := p.start("run", "--config=r.hcl", "--log-level=trace")
	testenv.Eventually(t, "a watch hears of each failure", func() bool {
		return strings.Count(string(testenv.ReadFile(t, p.path("out/events"))), `"retained"`) >= 3
	})
	shown := map[string]string{}
	for _, path := range []string{"/", "/v1/status", "/metrics"} {
		_, shown[path] = testenv.Request(t.Context(), "GET", daemon.Logged(t, "admin")+path, "")
	}
	testenv.WantText(t, shown["/v1/status"], "quoting: ", "echo: ")
	daemon.Stop(t)
	shown["the log"] = daemon.Stdout() + daemon.Stderr()
	for _, command := range []string{"plan", "apply"} {
		shown[command] = p.run(2, command, "--config=r.hcl", "--format=json")
	}
	testenv.Must(t, filepath.WalkDir(p.path("out"), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			shown[path] = string(testenv.ReadFile(t, path))
		}
		return err
	}))
	testenv.WantText(t, shown[p.path("out/decisions")], "db-plugin", `"error"`)
	for place, text := range shown {
		if strings.Contains(text, "swordfish") {
			t.Errorf("%s has the output: %s", place, text)
		}
	}
}
