package e2e

import (
	"maps"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// agentHoldings returns an agent's services and checks, without registrar's marks.
func agentHoldings(t *testing.T, agent *testenv.Agent) (map[string]*api.AgentService, map[string]string) {
	services, err := agent.Agent().Services()
	testenv.Must(t, err)
	for _, s := range services {
		maps.DeleteFunc(s.Meta, func(key, _ string) bool { return strings.HasPrefix(key, "registrar-") })
	}
	held, err := agent.Agent().Checks()
	testenv.Must(t, err)
	checks := map[string]string{}
	for id, c := range held {
		checks[id] = c.ServiceID + ": " + c.Name // the agent gives no type for a top-level check
	}
	return services, checks
}

func TestAConfigFolderMeansWhatItMeansToTheAgent(t *testing.T) {
	ours := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, ours.Address, map[string]string{
		"consul.d/agent.hcl": `node_meta { rack = "a" } check { name = "disk" ttl = "1h" }`,
		"consul.d/mixed.hcl": `service {
			name = "mixed"
			check { name = "single" ttl = "1h" service_id = "mixed" }
			checks = [{ name = "first" ttl = "1h" }, { id = "named" tcp = "127.0.0.1:1" interval = "1h" }]
			weights { passing = 5 }
		}`,
		"consul.d/list.json": `{"services": [
			{"id": "a-1", "name": "a", "address": "127.0.0.2", "port": 1, "tags": ["${x}", "a\/b"], "enable_tag_override": true, "weights": {"warning": 0},
			 "checks": [{"name": "first", "ttl": "1h"}], "check": {"name": "single", "ttl": "1h"}},
			{"name": "b", "meta": {"Key_A": "v"}, "tagged_addresses": {"wan": {"address": "127.0.0.3", "port": 2}}, "check": {"ttl": "1h"}}]}`,
		"consul.d/checks.hcl": `checks = [{ name = "outside" service_id = "b" ttl = "1h" }, { id = "by-id" name = "x" serviceid = "a-1" ttl = "1h" }]`,
		"consul.d/mesh.hcl": `services { name = "mesh" port = 010 tags = ["t"]
			connect { sidecar_service { port = 2 proxy { config { a { b = 1 } } upstreams = [{ destination_name = "b" local_bind_port = 3 }] } } } }`,
		"consul.d/old.hcl.bak":  `service { name = "backup" }`,
		"consul.d/deep/not.hcl": `service { name = "deep" }`,
	})
	wantServices, wantChecks := agentHoldings(t, testenv.Consul(t, testenv.AgentOptions{ConfigDir: p.path("consul.d")}))
	delete(wantChecks, "disk")

	testenv.WantText(t, p.run(0, "apply", "consul.d"), "4 registered", "agent.hcl:1: a check without service_id", "consul.d/deep: ")
	services, checks := agentHoldings(t, ours)
	if diff := cmp.Diff(wantServices, services) + cmp.Diff(wantChecks, checks); diff != "" {
		t.Error(diff)
	}
	testenv.WantText(t, p.run(0, "apply", "consul.d"), "4 unchanged", "nothing written")

	// A cut-off file removes nothing, and holds up no other.
	p.write("consul.d/mixed.hcl", "service {\n  name = \"mixed\"\n  port =")
	p.write("consul.d/new.json", `{"Name": "new", "Checks": [{"Name": "first", "TTL": "1h"}], "Check": {"Name": "single", "TTL": "1h"}, "Weights": {"Passing": 5}}`)
	testenv.WantText(t, p.run(2, "apply", "--prune", "consul.d"), "consul.d/mixed.hcl:3: a value is missing", "1 registered, 0 updated, 0 deregistered")

	// A bare body means what it means to the HTTP API.
	testenv.Must(t, ours.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "api", Weights: &api.AgentWeights{Passing: 5},
		Checks: api.AgentServiceChecks{{Name: "first", TTL: "1h"}}, Check: &api.AgentServiceCheck{Name: "single", TTL: "1h"}}))
	services, _ = agentHoldings(t, ours)
	if services["mixed"] == nil || services["new"].Weights != services["api"].Weights || ours.Check(t, "service:new:1").Name != ours.Check(t, "service:api:1").Name {
		t.Errorf("mixed: %v, new: %v, api: %v", services["mixed"], services["new"], services["api"])
	}
}
