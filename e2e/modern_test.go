package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/internal/testenv/modern"
)

func TestCheckRefusesWhatTheAgentsVersionWould(t *testing.T) {
	const upstream = `upstreams { destination_name = "db", local_bind_port = `
	for definition, want := range map[string]struct{ text, lastAccepting string }{
		`ports = [{ name = "a", port = 1 }]`:                                         {text: "exactly one of the ports"},
		`port = 2, ports = [{ name = "a", port = 1, default = true }]`:               {text: "cannot be combined with port"},
		`kind = "terminating-gateway"`:                                               {text: "needs a port"},
		`connect { native = true }`:                                                  {"needs a port", "1.7.3"},
		`kind = "connect-proxy", port = 1, proxy { destination_service_name = "*" }`: {"destination_service_name cannot be", "1.7.3"},
		`kind = "connect-proxy", port = 1, proxy { destination_service_name = "a"
			` + upstream + "2 }\n" + upstream + `3 } }`: {text: "already has the destination"},
	} {
		p := newProject(t, "", map[string]string{"web.hcl": `service { name = "web", ` + definition + " }"})
		testenv.WantText(t, p.run(2, "check", "--consul-version=1.22.7", "web.hcl"), "web.hcl:1", want.text)
		if want.lastAccepting != "" {
			p.run(0, "check", "--strict", "--consul-version="+want.lastAccepting, "web.hcl")
			testenv.WantText(t, p.run(0, "check", "web.hcl"), "warning", want.text)
		}
	}
}

func TestAZoneNeedsNoRegion(t *testing.T) {
	p := newProject(t, "", map[string]string{"web.hcl": `service { name = "web", locality { zone = "a" } }`})
	p.run(0, "check", "--strict", "--consul-version=1.16.4", "web.hcl")
}

func TestRulesOnThePortSeeTheDefaultOne(t *testing.T) {
	p := newProject(t, "", map[string]string{
		"registrar.hcl": `policy_paths = ["policy.d"]
			policy "checks" { params = { add_default = "tcp" } }`,
		"policy.d/low.rego": "package registrar.low\ndeny contains \"privileged\" if input.service.port < 1024",
		"web.hcl":           `service { name = "web", address = "10.0.0.5", ports = [{ name = "admin", port = 81 }, { name = "http", port = 8080, default = true }] }`,
		"ssh.hcl":           `service { name = "ssh", ports = [{ name = "ssh", port = 22, default = true }] }`,
	})
	testenv.WantText(t, p.run(0, "check", "--config=registrar.hcl", "--format=json", "web.hcl"), "10.0.0.5:8080")
	testenv.WantText(t, p.run(1, "check", "--config=registrar.hcl", "ssh.hcl"), "privileged")
}

func TestATopLevelCheckFindsItsServiceByNamespace(t *testing.T) {
	p := newProject(t, "", map[string]string{
		"services/web.hcl":   `services = [{ name = "web", namespace = "prod" }, { name = "web", namespace = "test" }]`,
		"services/check.hcl": `check { id = "beat", name = "beat", service_id = "web", ttl = "1h" }`,
	})
	testenv.WantText(t, p.run(2, "check", "services"), "check.hcl:1", "give the check a namespace")
	p.write("services/check.hcl", `check { id = "beat", name = "beat", service_id = "web", namespace = "Test", ttl = "1h" }`)
	var result struct{ Decisions []model.Decision }
	testenv.Must(t, json.Unmarshal([]byte(p.run(0, "check", "--format=json", "services")), &result))
	checks := map[string]int{}
	for _, d := range result.Decisions {
		checks[d.Service.Namespace] = len(d.Service.Checks)
	}
	if len(checks) != 2 || checks["prod"] != 0 || checks["test"] != 1 {
		t.Errorf("the checks by namespace are %v", checks)
	}
}

func TestEveryCommandKeepsNamespacesApart(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{As: modern.Enterprise})
	agent.CreateNamespaces(t, "prod", "test")
	testenv.Must(t, agent.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "foreign", Namespace: "prod", Port: 22}))
	p := newProject(t, agent.Address, map[string]string{
		"registrar.hcl": `policy_paths = ["policy.d"]
			source "file" "apps" { paths = ["services"] }`,
		"policy.d/prod.rego": "package registrar.prod\ndeny contains \"privileged\" if { input.service.namespace == \"prod\"; input.service.port < 1024 }",
		"services/plain.hcl": `service { name = "web", port = 80 }`,
		"services/prod.hcl":  `service { name = "web", namespace = "prod", port = 8080 }`,
		"services/test.hcl":  `service { name = "web", namespace = "test", port = 81 }`,
	})
	const config = "--config=registrar.hcl"
	testenv.WantText(t, p.run(0, "apply", config), "prod/web", "test/web", "3 registered")
	testenv.WantText(t, p.run(0, "plan", config), "3 unchanged")
	testenv.WantText(t, p.run(0, "explain", config, "prod/web"), "services/prod.hcl:1", "agent: web at <node>:8080")
	testenv.Eventually(t, "the catalog has the foreign service", func() bool {
		instances, _, err := agent.Catalog().Service("foreign", "", &api.QueryOptions{Namespace: "prod"})
		return err == nil && len(instances) == 1
	})
	testenv.WantText(t, p.run(1, "audit", config), "privileged", "prod/foreign on lab", "1 denied")

	r := p.daemon(config)
	p.write("services/prod.hcl", `service { name = "web", namespace = "prod", port = 80 }`)
	p.remove("services/test.hcl")
	testenv.Eventually(t, "only the withdrawn one has gone", func() bool { return agent.ServiceIn(t, "test", "web") == nil })
	if prod := agent.ServiceIn(t, "prod", "web"); prod == nil || prod.Port != 8080 || agent.Service(t, "web") == nil {
		t.Errorf("the namesakes are %+v and %+v", prod, agent.Service(t, "web"))
	}
	detail := r.run(1, "status", "--admin-addr", r.admin, "prod/web")
	if testenv.WantText(t, detail, "prod/web: retained", "privileged"); strings.Contains(detail, "plain.hcl") {
		t.Errorf("the namesake is shown too:\n%s", detail)
	}
}
