package e2e

import (
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestRunRunsScriptsOnlyWhenAllowed(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{}) // it forbids scripts
	p := newProject(t, agent.Address, map[string]string{
		"registrar.hcl": "# Nothing yet.",
		"web.hcl":       `service { name = "web", check { args = ["sh", "-c", "echo token=$CONSUL_HTTP_TOKEN; exit 1"], interval = "1s", output_max_size = 99 } }`,
	})
	p.env = append(p.env, "CONSUL_HTTP_TOKEN=secret")
	daemon := p.start("run", "--config=registrar.hcl", "web.hcl")
	daemon.AwaitLog(t, "enable_script_checks = true", 1)
	if agent.Service(t, "web") != nil {
		t.Fatal("it was registered without its check")
	}

	p.write("registrar.hcl", "enable_script_checks = true")
	testenv.Eventually(t, "the script reports", func() bool {
		c := agent.Check(t, "service:web")
		return c != nil && c.Type == "ttl" && c.Status == "warning" && c.Output == "exit status 1\ntoken=\n"
	})
}
