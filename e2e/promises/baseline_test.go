package promises

import (
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// Version 1 is read from its file, and from the last good hooks.
func TestABaseline(t *testing.T) {
	const fixture = "testdata/baseline-v1/data.tar.gz"
	wantHonouredIn := func(dir string) {
		agent := testenv.Consul(t, testenv.AgentOptions{})
		daemon := start(t, dir, "run", "--config=registrar.hcl", "--consul-addr", agent.Address)
		daemon.AwaitLog(t, " started: ", 1)
		client, err := api.NewClient(&api.Config{Address: daemon.Logged(t, "address")})
		testenv.Must(t, err)
		register := func(name, ttl string, tags ...string) error {
			check := &api.AgentServiceCheck{CheckID: name + "-alive", TTL: ttl}
			return client.Agent().ServiceRegister(&api.AgentServiceRegistration{ID: name + "-1", Name: name, Tags: tags, Check: check})
		}
		testenv.WantError(t, register("web", "1h", "new"), "has the tag new")
		testenv.WantError(t, register("other", "1h", "old"), "has the tag old")
		testenv.Must(t, register("web", "9h", `"a\b" ${c} %{d} é`))
		testenv.Must(t, register("db", "9h"))
		daemon.Stop(t)
	}
	dir := copyOf(t, "baseline-v1")
	wantHonouredIn(dir)
	if toRecord(fixture) {
		testenv.Run(t, dir, nil, "tar", "--owner=0", "--group=0", "-czf", "data.tar.gz", "data/hooks")
		testenv.WriteFile(t, fixture, string(testenv.ReadFile(t, dir+"/data.tar.gz")))
	}

	dir = copyOf(t, "baseline-v1")
	testenv.Run(t, dir, nil, "sh", "-ec", "tar -xzf data.tar.gz; : > baseline.hcl")
	wantHonouredIn(dir)
}

func TestTheShapesOfABaselinesJSON(t *testing.T) {
	dir, agent := t.TempDir(), testenv.Consul(t, testenv.AgentOptions{})
	write := func(name string, tags ...string) {
		service := &api.AgentService{ID: name, Service: name, Port: 80, Tags: tags}
		_, err := agent.Catalog().Register(&api.CatalogRegistration{Node: "far", Address: "127.0.0.1", Service: service}, nil)
		testenv.Must(t, err)
	}
	output := func(args ...string) string {
		return run(t, dir, 0, append(args, "--consul-addr", agent.Address, "--admin-addr=off", "--format=json")...)
	}
	write("Gone", "urlprefix-example.com/")
	write("web", "urlprefix-example.com/", "a b")
	facts := shapesOf(t, map[string]string{"init": output("init", ".")})

	_, err := agent.Catalog().Deregister(&api.CatalogDeregistration{Node: "far", ServiceID: "Gone"}, nil)
	testenv.Must(t, err)
	write("web")
	write("New")
	for _, add := range []string{"--add=false", "--add"} {
		facts = append(facts, shapesOf(t, map[string]string{"baseline": output("baseline", add, "--config=registrar.hcl")})...)
	}
	wantKept(t, "baseline-json.txt", facts)
}
