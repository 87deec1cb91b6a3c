package e2e

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

const (
	namingInRatchet = `policy "naming" { mode = "ratchet" }` + "\n"
	ownListeners    = "admin { address = \"127.0.0.1:0\" }\ngateway { address = \"127.0.0.1:0\" }\ndata_dir = \"data\"\n"
)

// enlist registers services at an agent, and waits until the catalog has them.
func enlist(t *testing.T, agent *testenv.Agent, services ...api.AgentServiceRegistration) {
	for _, s := range services {
		testenv.Must(t, agent.Agent().ServiceRegister(&s))
		awaitInCatalog(t, agent, s.Name, func(listed *api.CatalogService) bool {
			return strings.Join(listed.ServiceTags, " ") == strings.Join(s.Tags, " ")
		})
	}
}

func awaitInCatalog(t *testing.T, agent *testenv.Agent, name string, fits func(*api.CatalogService) bool) {
	testenv.Eventually(t, name+" is in the catalog", func() bool {
		all, _, _ := agent.Catalog().Service(name, "", nil)
		return len(all) > 0 && fits(all[len(all)-1])
	})
}

func gatewayOf(t *testing.T, daemon *testenv.Process) *api.Agent {
	daemon.AwaitLog(t, " started: ", 1)
	client, err := api.NewClient(&api.Config{Address: daemon.Logged(t, "address")})
	testenv.Must(t, err)
	return client.Agent()
}

func TestEveryCommandHonoursTheBaseline(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{
		"etc/r.hcl": namingInRatchet + `source "file" "apps" { paths = ["../old.hcl"] }`,
		"old.hcl":   `service { name = "Old_One" }`, "new.hcl": `service { name = "New_One" }`,
		"a_test.hcl": "case \"old\" {\nfile = \"old.hcl\"\nverdict = \"allow\"\n}",
	})
	const config = "--config=etc/r.hcl"
	testenv.WantText(t, p.run(2, "baseline"), "give --config")
	p.run(1, "check", config)
	testenv.WantText(t, p.run(0, "baseline", config), "+ Old_One: naming: ", "etc/baseline.hcl is written: 1 added")
	testenv.WantText(t, p.run(0, "baseline", config), "is unchanged")
	p.run(1, "check", config, "new.hcl")

	commands := [][]string{{"check"}, {"plan"}, {"explain", "Old_One"}, {"test"}, {"apply"}, {"audit"}}
	for _, command := range commands {
		p.run(0, append(command, config)...)
	}
	whole := string(testenv.ReadFile(t, p.path("etc/baseline.hcl")))
	cut := whole[:strings.Index(whole, "does not match")]
	p.write("etc/baseline.hcl", cut)
	for _, command := range append(commands, []string{"baseline", "--add"}, []string{"run", "--admin-addr=off"}) {
		testenv.WantText(t, p.run(2, append(command, config)...), "etc/baseline.hcl:", "cut off?")
	}
	if got := string(testenv.ReadFile(t, p.path("etc/baseline.hcl"))); got != cut {
		t.Errorf("a damaged baseline was replaced by:\n%s", got)
	}
}

func TestRunFollowsTheBaselineAndKeepsTheLastGoodOne(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{
		"r.hcl": namingInRatchet + ownListeners, "make/r.hcl": namingInRatchet + `source "file" "a" { paths = ["a.hcl"] }`,
		"make/a.hcl": `services = [{ name = "A_1" }, { name = "A_2" }, { name = "A_3" }, { name = "A_4" }, { name = "A_5" }]`,
	})
	p.run(0, "baseline", "--config=make/r.hcl")
	whole := string(testenv.ReadFile(t, p.path("make/baseline.hcl")))
	daemon := p.start("run", "--config=r.hcl")
	// Each name is new to the node, so that only the baseline can speak for it.
	register := func(name string) error {
		return gatewayOf(t, daemon).ServiceRegister(&api.AgentServiceRegistration{Name: name})
	}
	restart := func() {
		daemon.Stop(t)
		daemon = p.start("run", "--config=r.hcl")
	}
	testenv.WantError(t, register("A_1"), "403")
	p.write("baseline.hcl", whole)
	daemon.AwaitLog(t, "reloaded", 1)
	testenv.Must(t, register("A_1"))

	p.write("baseline.hcl", whole+"<<<<<<< HEAD\n")
	daemon.AwaitLog(t, "merge conflict", 1)
	restart()
	testenv.Must(t, register("A_2"))
	p.remove("baseline.hcl")
	daemon.AwaitLog(t, "it had entries, and is gone", 1)
	testenv.Must(t, register("A_3"))
	restart()
	testenv.Must(t, register("A_4"))

	p.write("baseline.hcl", "baseline { version = 1 }")
	daemon.AwaitLog(t, "reloaded", 1)
	testenv.WantError(t, register("A_5"), "403")
	p.remove("baseline.hcl")
	daemon.AwaitLog(t, "reloaded", 2)
}

func TestABaselineNarrowsAndShrinks(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{"r.hcl": ownListeners + `
		policy "tags" {
			mode   = "ratchet"
			params = { forbidden = ["tmp-*"] }
		}
		policy "checks" {
			mode   = "ratchet"
			params = { forbid_tls_skip_verify = true, require = false }
		}`})
	web := api.AgentServiceRegistration{Name: "web", Tags: []string{"tmp-1"}, Check: &api.AgentServiceCheck{
		HTTP: "http://" + agent.Address + "/v1/status/leader", Interval: "1h", TLSSkipVerify: true,
	}}
	enlist(t, agent, web, api.AgentServiceRegistration{Name: "db", Tags: []string{"tmp-2"}})
	update := func(args ...string) string { return p.run(0, append(args, "baseline", "--config=r.hcl")...) }
	testenv.WantText(t, update("--admin-addr=off"), "2 added", "marked unseen, since a submission is not known: db, web")

	daemon := p.start("run", "--config=r.hcl")
	gateway := gatewayOf(t, daemon)
	testenv.Must(t, gateway.ServiceRegister(&web))
	awaitInCatalog(t, agent, "web", func(s *api.CatalogService) bool { return len(s.ServiceMeta) > 0 })
	testenv.WantText(t, update("--admin-addr="+daemon.Logged(t, "admin")), "+ web: checks: ", "every submission is known: web")

	web.Tags = nil
	testenv.Must(t, gateway.ServiceRegister(&web))
	awaitInCatalog(t, agent, "web", func(s *api.CatalogService) bool { return len(s.ServiceTags) == 0 })
	testenv.Must(t, agent.Agent().ServiceDeregister("db"))
	enlist(t, agent, api.AgentServiceRegistration{Name: "late", Tags: []string{"tmp-3"}})
	testenv.WantText(t, update("--admin-addr=off"), "- web: tags: ", "0 added, 1 dropped", "! late: tags: ", "delete them: db", "not seen: ")
	testenv.WantText(t, string(testenv.ReadFile(t, p.path("baseline.hcl"))), "tls_skip_verify", "tmp-2")
	testenv.WantText(t, p.run(0, "baseline", "--add", "--config=r.hcl", "--admin-addr=off"), "+ late: tags: ")
}

func TestNoBaselineIsWrittenFromAPartialSurvey(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{ACLs: true})
	enlist(t, agent, api.AgentServiceRegistration{Name: "Old_One"}, api.AgentServiceRegistration{Name: "web"})
	proxy := testenv.NewProxy(t, agent)
	p := newProject(t, proxy.Address, map[string]string{
		"r.hcl": namingInRatchet, "files.hcl": namingInRatchet + `source "file" "a" { paths = ["a.hcl"] }`, "a.hcl": "service {",
		"fails.rego": "package registrar.fails\nset.port := n if some n in [1, 2]",
	})
	reader := func(name, prefix string) {
		rules := `service_prefix "` + prefix + `" { policy = "read" } node_prefix "" { policy = "read" } agent_prefix "" { policy = "read" }`
		p.env = append(p.env, "CONSUL_HTTP_TOKEN="+agent.Token(t, name, rules).SecretID)
	}
	reader("some", "web")
	testenv.WantText(t, p.run(2, "baseline", "--config=r.hcl"), "cannot be read in full", "service_prefix")
	reader("all", "")
	testenv.WantText(t, p.run(2, "baseline", "--config=files.hcl"), "a.hcl:1", "nothing was written")
	testenv.WantText(t, p.run(2, "baseline", "--config=r.hcl", "--policy=fails.rego"), "fails", "nothing was written")
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/Old_One") {
			http.Error(w, "no", http.StatusBadRequest)
		} else {
			next.ServeHTTP(w, r)
		}
	})
	testenv.WantText(t, p.run(2, "baseline", "--config=r.hcl"), "cannot be read in full", "Old_One")
	testenv.WantText(t, p.run(2, "init", "release"), "cannot be read in full")
	for _, name := range []string{"baseline.hcl", "release"} {
		if _, err := os.Stat(p.path(name)); err == nil {
			t.Errorf("%s was written", name)
		}
	}
}

func TestInitRefusesNothingThatRuns(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	route := func(router, host string) []string {
		return []string{"traefik.enable=true", "traefik.http.routers." + router + ".rule=Host(`" + host + "`)"}
	}
	team := func(name string) map[string]string { return map[string]string{"team": name} }
	running := []api.AgentServiceRegistration{
		{Name: "shop-web", Port: 80, Tags: route("web", "www.example.com"), Meta: team("retail")},
		{Name: "shop-cart", Port: 81, Tags: route("cart", "both.example.com")},
		{Name: "pay-api", Port: 82, Tags: route("pay", "both.example.com"), Connect: &api.AgentServiceConnect{SidecarService: &api.AgentServiceRegistration{}}},
		{Name: "Billing_API", Port: 83, Tags: []string{"two words", "urlprefix-bill.example.com/"}},
		{Name: "db-a", Meta: team(`odd "${team}"`)}, {Name: "db-b", Meta: team("data")}, {Name: "db-c"},
		{ID: "mq-1", Name: "mq", Meta: team("data")}, {ID: "mq-2", Name: "mq", Meta: team("retail")},
		{Name: "typo", Port: 84, Tags: []string{"traefik.enable=true", "traefik.http.routers.typo.rulez=x"}},
	}
	// Nomad's own service passes every gateway, so it is neither counted nor a team.
	running = append(running, api.AgentServiceRegistration{ID: "_nomad-client-x", Name: "nomad-client"})
	enlist(t, agent, running...)
	p := newProject(t, agent.Address, map[string]string{"release/README.md": "ours"})
	testenv.WantText(t, p.run(0, "init", "release"), "10 services, 7 teams", "naming: 1 known violation", "tags: 1 known violation",
		"holders have it: host both.example.com", "registrar fleet plan release")
	draft := string(testenv.ReadFile(t, p.path("release/registrar.hcl")))
	testenv.WantText(t, draft, `["shop-*"]`, `["db-b", "mq"]`, `"retail" = ["both.example.com", "www.example.com"]`, "exposed_by_default = false")
	testenv.WantText(t, p.run(0, "test", "--config=release/registrar.hcl", "release"), "3 passed")
	testenv.WantText(t, p.run(0, "baseline", "--config=release/registrar.hcl"), "is unchanged")
	testenv.WantText(t, p.run(2, "init", "release"), "overwrites nothing")
	p.run(0, "fleet", "pack", "release", "release.tar.gz")
	testenv.WantText(t, testenv.Run(t, p.dir, nil, "tar", "-tzf", "release.tar.gz"), "baseline.hcl")

	// In another datacenter only the release can speak for them.
	elsewhere := testenv.Consul(t, testenv.AgentOptions{})
	p.write("release/node.hcl", draft+ownListeners)
	for _, at := range []*testenv.Agent{agent, elsewhere} {
		daemon := p.start("run", "--config=release/node.hcl", "--consul-addr", at.Address, "--data-dir", t.TempDir())
		gateway := gatewayOf(t, daemon)
		for _, s := range running {
			testenv.Must(t, gateway.ServiceRegister(&s))
		}
		if got := at.Service(t, "shop-cart").Meta["team"]; got != "retail" {
			t.Errorf("shop-cart has the team %q", got)
		}
		testenv.Must(t, gateway.ServiceRegister(&api.AgentServiceRegistration{Name: "shop-new"}))
		testenv.WantError(t, gateway.ServiceRegister(&api.AgentServiceRegistration{Name: "shop-New"}), "naming")
		thief := running[3]
		thief.Tags = route("thief", "www.example.com")
		testenv.WantError(t, gateway.ServiceRegister(&thief), "routes", "www.example.com")
		daemon.Stop(t)
	}
}

func TestInitOnAnEmptyCatalog(t *testing.T) {
	t.Parallel()
	p := newProject(t, testenv.Consul(t, testenv.AgentOptions{}).Address, map[string]string{"web.hcl": `service { name = "web" }`})
	testenv.WantText(t, p.run(0, "init", "new/release"), "0 services")
	testenv.WantText(t, p.run(0, "test", "--config=new/release/registrar.hcl", "new/release"), "1 passed")
	p.run(0, "check", "--config=new/release/registrar.hcl", "web.hcl")
}
