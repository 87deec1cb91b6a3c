package e2e

import (
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestAScriptThatIsTakenOverFromTheAgentKeepsItsStatus(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{Config: "enable_script_checks = true"})
	check := &api.AgentServiceCheck{Args: []string{"true"}, Interval: "1h", Status: "passing"}
	testenv.Must(t, agent.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "web", Check: check}))
	p := newProject(t, agent.Address, map[string]string{
		"r.hcl": "enable_script_checks = true", "web.hcl": `service { name = "web", check { args = ["true"], interval = "1h" } }`,
	})
	p.run(0, "apply", "--config=r.hcl", "--adopt", "web.hcl") // which runs no script
	if c := agent.Check(t, "service:web"); c.Type != "ttl" || c.Status != "passing" {
		t.Errorf("the %s check is %s", c.Type, c.Status)
	}
}
