package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func ttlService(name, tag string) string {
	return fmt.Sprintf(`service { name = %q, port = 80, tags = [%q], check { ttl = "1h" } }`, name, tag)
}

func hasTag(t *testing.T, agent *testenv.Agent, id, tag string) func() bool {
	return func() bool {
		s := agent.Service(t, id)
		return s != nil && slices.Equal(s.Tags, []string{tag}) && agent.Check(t, "service:"+id) != nil
	}
}

func TestRunWaitsRepairsAndRests(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	agent.Stop()
	p := newProject(t, agent.Address, map[string]string{"services/web.hcl": ttlService("web", "v1"), "services/db.hcl": ttlService("db", "v1")})
	daemon := p.start("run", "--resync=100ms", "services")
	daemon.AwaitLog(t, "attempts=10", 1)
	if n := strings.Count(daemon.Stderr(), "cannot read the provider"); n != 2 {
		t.Errorf("ten failures were logged %d times", n)
	}
	testenv.Must(t, agent.Start())
	registered := hasTag(t, agent, "web", "v1")
	testenv.Eventually(t, "web is registered", registered)

	client := agent.Agent()
	for name, drift := range map[string]func() error{
		"an edit": func() error {
			return client.ServiceRegister(&api.AgentServiceRegistration{Name: "web", Tags: []string{"edited"}, Meta: agent.Service(t, "web").Meta})
		},
		"a deleted service": func() error { return client.ServiceDeregister("web") },
		"a deleted check":   func() error { return client.CheckDeregister("service:web") },
		"an emptied agent":  func() error { agent.Stop(); return agent.Start() },
	} {
		testenv.Must(t, drift())
		testenv.Eventually(t, name+" is repaired", registered)
	}
	testenv.Eventually(t, "db is registered", hasTag(t, agent, "db", "v1"))
	if status := daemon.Stop(t); status != 0 || !registered() {
		t.Fatalf("stopping gave status %d, or removed a service", status)
	}

	proxy := testenv.NewProxy(t, agent)
	daemon = p.start("run", "--resync=100ms", "--consul-addr", proxy.Address, "services")
	proxy.AwaitResyncs(t, 5)
	if writes := proxy.Calls("PUT"); len(writes) > 0 {
		t.Errorf("a restart wrote %q", writes)
	}

	p.write("services/db.hcl", `service { name = "db"`)
	daemon.AwaitLog(t, "db.hcl:1", 1)
	p.write("services/web.hcl", ttlService("web", "v2"))
	testenv.Eventually(t, "the good file still counts", hasTag(t, agent, "web", "v2"))
	proxy.AwaitResyncs(t, 30) // longer than a withdrawal must hold
	if agent.Service(t, "db") == nil {
		t.Fatal("a broken file removed its service")
	}
	p.remove("services/db.hcl")
	testenv.Eventually(t, "db is removed", func() bool { return agent.Service(t, "db") == nil })
}

func TestOneEditCostsOneReadAndOneWrite(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{Config: `service { name = "other" }`}) // an empty listing is doubted, and repeated
	proxy := testenv.NewProxy(t, agent)
	p := newProject(t, proxy.Address, map[string]string{"services/web.hcl": ttlService("web", "v1"), "services/db.hcl": ttlService("db", "v1")})
	daemon := p.start("run", "--resync=1h", "services")
	daemon.AwaitLog(t, "registered: id", 2)
	proxy.Reset()
	p.write("services/web.hcl", ttlService("web", "v2"))
	daemon.AwaitLog(t, "updated: id=web", 1)
	if calls := proxy.Calls(""); !slices.Equal(calls, []string{"GET health/service/id/web", "PUT service/register"}) {
		t.Errorf("calls are %q", calls)
	}
}

func TestAReloadTakesInSourcesAndRemovesNothing(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{
		"a/web.hcl": ttlService("web", "v1"), "b/db.hcl": ttlService("db", "v1"), "registrar.hcl": `source "file" "a" { paths = ["a"] }`,
	})
	daemon := p.start("run", "--config=registrar.hcl")
	daemon.AwaitLog(t, "registered: id=web", 1)
	p.write("registrar.hcl", "owner = \"new\"\n"+`source "file" "b" { paths = ["b"] }`)
	daemon.Signal(t, syscall.SIGHUP)
	for _, line := range []string{"only with a restart: setting=owner", "registered: id=db", "service orphaned: id=web"} {
		daemon.AwaitLog(t, line, 1)
	}
	daemon.Stop(t)

	testenv.WantText(t, p.run(0, "plan", "--prune-source=a"), "- web: to deregister")
	testenv.WantText(t, p.run(0, "apply", "--prune-source=a"), "- web: deregistered")
	if agent.Service(t, "web") != nil || agent.Service(t, "db") == nil {
		t.Error("exactly source a should be gone")
	}
}

func TestApplyAdoptsAndPrunesOnlyWhenAsked(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	proxy := testenv.NewProxy(t, agent)
	testenv.Must(t, agent.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "web", Check: &api.AgentServiceCheck{TTL: "1h", Status: "passing"}}))
	p := newProject(t, proxy.Address, map[string]string{"services/web.hcl": ttlService("web", "v1"), "services/db.hcl": ttlService("db", "v1")})

	testenv.WantText(t, p.run(2, "plan", "services"), "+ db: to register", "--adopt")
	if writes := proxy.Calls("PUT"); len(writes) > 0 {
		t.Fatalf("plan wrote %q", writes)
	}
	testenv.WantText(t, p.run(2, "apply", "services"), "+ db: registered", "conflict")
	p.run(0, "apply", "--adopt", "services")
	if !hasTag(t, agent, "web", "v1")() || agent.Check(t, "service:web").Status != "passing" {
		t.Error("web was not taken over in place")
	}

	p.remove("services/db.hcl")
	proxy.Reset()
	p.run(0, "apply", "services")
	p.write("services/broken.json", "{")
	p.run(2, "apply", "--prune", "services")
	p.remove("services")
	p.run(2, "apply", "--prune", "services")
	if writes := proxy.Calls("PUT"); len(writes) > 0 {
		t.Fatalf("removed without evidence: %q", writes)
	}
	p.write("services/web.hcl", ttlService("web", "v1"))
	testenv.WantText(t, p.run(0, "apply", "--prune", "services"), "- db: deregistered")

	agent.Stop()
	testenv.WantText(t, p.run(2, "apply", "--consul-addr", agent.Address, "services"), "unavailable")
}
