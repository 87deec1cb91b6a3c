package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestRatchetFromOneApplyToTheNext(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	config := func(mode string) string {
		return fmt.Sprintf("policy_paths = [\"p\"]\ndata_dir = \"data\"\nsource \"file\" \"apps\" { paths = [\"db.hcl\"] }\npolicy \"rule\" { mode = %q }\n", mode)
	}
	db := func(role string, port int) string {
		return fmt.Sprintf(`service { name = "db", port = %d, tags = [%q], checks = [{ id = "slow", ttl = "9h" }, { id = "alive", ttl = "1h" }]
			connect { sidecar_service { check { id = "proxy", ttl = "1h" } } } }`, port, role)
	}
	p := newProject(t, agent.Address, map[string]string{
		"r.hcl": config("warn"), "db.hcl": db("replica", 80),
		"p/rule.rego": `package registrar.rule
			set.checks[c.id].notes := "edited" if some c in input.service.checks
			deny contains $"port {input.service.port}" if input.service.port < 1024
			reject_checks contains {"id": c.id, "reason": "slow"} if { some c in input.service.checks; c.ttl == "9h" }`,
		"p/rule_test.hcl": `case "tolerated" {
				registered = { name = "db", port = 80 }
				service = { name = "db", port = 80, tags = ["primary"] }
				verdict = "allow"
			}
			case "new" {
				service = { name = "db", port = 80 }
				verdict = "deny"
			}`,
	})
	p.run(0, "apply", "--config", "r.hcl")
	p.write("r.hcl", config("ratchet"))
	p.write("db.hcl", db("primary", 80))
	testenv.WantText(t, p.run(1, "check", "--config", "r.hcl"), "denied: rule: port 80")
	testenv.WantText(t, p.run(0, "test", "--config", "r.hcl", "p"), "2 passed")
	testenv.WantText(t, p.run(0, "explain", "--config", "r.hcl", "db"), "[ratchet]", "verdict: allow", "port 80 (tolerated")
	testenv.WantText(t, p.run(0, "apply", "--config", "r.hcl"), "1 updated", "sidecar_service: port 0 (tolerated")
	if tags := agent.Service(t, "db").Tags; !slices.Equal(tags, []string{"primary"}) || agent.Check(t, "slow") == nil {
		t.Errorf("the tags are %v, and the tolerated check is %v", tags, agent.Check(t, "slow"))
	}
	testenv.WantText(t, p.run(0, "apply", "--config", "r.hcl"), "1 unchanged")
	testenv.Eventually(t, "the audit sees it", func() bool {
		return strings.Contains(p.run(0, "audit", "--config", "r.hcl"), "warning: port 80 (tolerated")
	})

	p.write("db.hcl", db("primary", 22))
	testenv.WantText(t, p.run(1, "apply", "--config", "r.hcl"), "retained", "port 22")
	p.write("db.hcl", db("primary", 80))
	p.run(0, "apply", "--config", "r.hcl")
	testenv.Must(t, agent.Agent().ServiceDeregister("db"))
	testenv.WantText(t, p.run(1, "apply", "--config", "r.hcl"), "denied: rule: port 80") // no cache remembers the allow
}

func TestAuditEditsWhatWasSubmitted(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	nat := func(to string) string {
		return fmt.Sprintf(`policy "addresses" { params = { rewrite = { "10.0.0.0/24" = %q }, allowed_cidrs = [%[1]q], allowed_hosts = ["*:9100"] } }`, to)
	}
	gateway := testenv.FreeAddress(t)
	p := newProject(t, agent.Address, map[string]string{
		"old.hcl":  nat("203.0.113.0/24") + fmt.Sprintf("\ndata_dir = \"data\"\ngateway { address = %q }\n", gateway),
		"r.hcl":    nat("198.51.100.0/24"),
		"file.hcl": `service { name = "file", address = "10.0.0.1", connect { sidecar_service { check { ttl = "1h" } } } }`,
	})
	daemon := p.daemon("--config", "old.hcl", "--admin-addr", "127.0.0.1:0", "file.hcl")
	client, err := api.NewClient(&api.Config{Address: gateway})
	testenv.Must(t, err)
	testenv.Eventually(t, "the gateway takes a service", func() bool {
		return client.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "client", Address: "10.0.0.2"}) == nil
	})
	testenv.Must(t, agent.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "direct", Address: "10.0.0.3:9100"}))
	testenv.Must(t, agent.Agent().ServiceRegister(&api.AgentServiceRegistration{ID: "a//b", Name: "stuck"}))
	testenv.Eventually(t, "all are in the catalog", func() bool {
		services, _, err := agent.Catalog().Services(nil)
		return err == nil && len(services) == 6
	})

	invalid := []string{` direct warning [{lab}] address "10.0.0.3:9100" `, ` stuck denied [{lab}] invalid: id "a//b" has a`}
	want := slices.Concat(invalid, []string{
		`addresses client rewrite [{lab}] /address: "10.0.0.2" -> `,
		`addresses file rewrite [{lab}] /address: "10.0.0.1" -> `,
		`addresses file-sidecar-proxy rewrite [{lab}] /address: "10.0.0.1" -> `,
	})
	if diff := cmp.Diff(want, auditFindings(p, 1, "--mutate", "--admin-addr", daemon.admin)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	testenv.WantText(t, p.run(1, "audit", "--config", "r.hcl", "--mutate", "--admin-addr", "off"),
		"possible: address 203.0.113.2 is not allowed", "what was submitted is not known", `1 denied, 1 with "warning", 3 with "possible", 3 with "not previewed"`)
}

func TestAViolatorReturnsAfterARestartAndOnAnotherNode(t *testing.T) {
	t.Parallel()
	agent, gateway := testenv.Consul(t, testenv.AgentOptions{}), testenv.FreeAddress(t)
	p := newProject(t, agent.Address, map[string]string{
		"r.hcl": fmt.Sprintf("data_dir = \"data\"\ngateway { address = %q }\npolicy \"naming\" { mode = \"ratchet\" }\n", gateway),
	})
	client, err := api.NewClient(&api.Config{Address: gateway})
	testenv.Must(t, err)
	instance := func(id, name string) *api.AgentServiceRegistration {
		return &api.AgentServiceRegistration{ID: id, Name: name, Check: &api.AgentServiceCheck{TTL: "1h"}}
	}
	external := func(name string) *api.CatalogRegistration {
		return &api.CatalogRegistration{Node: "far", Address: "192.0.2.1", Service: &api.AgentService{ID: name + "-1", Service: name}}
	}
	testenv.Must(t, agent.Agent().ServiceRegister(instance("db/1", "Old_DB")))
	for _, name := range []string{"Far_Away", "Old_Queue"} {
		_, err = agent.Catalog().Register(external(name), nil)
		testenv.Must(t, err)
	}
	daemon := p.daemon("--config", "r.hcl", "--admin-addr", "127.0.0.1:0")
	daemon.AwaitLog(t, "listening", 1)
	testenv.Must(t, client.Agent().ServiceRegister(instance("db/1", "Old_DB")))
	testenv.Must(t, client.Agent().ServiceRegister(instance("moved", "Far_Away")))
	_, err = client.Catalog().Register(external("Old_Queue"), nil)
	testenv.Must(t, err)

	testenv.Must(t, client.Agent().ServiceDeregister("db/1"))
	_, err = client.Catalog().Deregister(&api.CatalogDeregistration{Node: "far", ServiceID: "Old_Queue-1"}, nil)
	testenv.Must(t, err)
	daemon.Stop(t)
	testenv.Eventually(t, "the catalog has no instance", func() bool {
		listed, _, err := agent.Catalog().Service("Old_DB", "", nil)
		return err == nil && len(listed) == 0
	})
	p.daemon("--config", "r.hcl", "--admin-addr", "127.0.0.1:0").AwaitLog(t, "listening", 1)
	testenv.Must(t, client.Agent().ServiceRegister(instance("db/2", "Old_DB")))
	_, err = client.Catalog().Register(external("Old_Queue"), nil)
	testenv.Must(t, err)
	testenv.WantError(t, client.Agent().ServiceRegister(instance("db/3", "New_DB")), "403", "naming")
}

func TestApplyFindsAViolatorOnAnotherNode(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{
		"r.hcl": `policy "naming" { mode = "ratchet" }`, "moved.hcl": `service { name = "Far_Away" }`, "new.hcl": `service { name = "New_One" }`,
	})
	_, err := agent.Catalog().Register(&api.CatalogRegistration{Node: "far", Address: "192.0.2.1", Service: &api.AgentService{ID: "1", Service: "Far_Away"}}, nil)
	testenv.Must(t, err)
	testenv.WantText(t, p.run(0, "apply", "--config", "r.hcl", "moved.hcl"), "1 registered", "(tolerated")
	testenv.WantText(t, p.run(1, "plan", "--config", "r.hcl", "new.hcl"), "denied: naming")
}
