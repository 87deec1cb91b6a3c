package e2e

import (
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestExplainAgreesWithPlan(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{
		"web.hcl":     `service { name = "web", check { id = "c", ttl = "1h" } }`,
		"invalid.hcl": `service { name = "web", port = 70000 }`,
		"twice.hcl":   "services = [{ name = \"web\" }, { name = \"web\" }]",
		"reject.rego": `package registrar.r
			reject_checks contains {"id": c.id, "reason": input.source.kind} if some c in input.service.checks`,
	})
	p.run(0, "apply", "web.hcl")
	for _, c := range []struct {
		status int
		text   string
		args   []string
	}{
		{0, "", []string{"web.hcl"}},
		{1, "it would lose its last check: r: file", []string{"--policy", "reject.rego", "web.hcl"}},
		{2, "70000", []string{"invalid.hcl"}},
		{2, "also declared", []string{"twice.hcl"}},
	} {
		testenv.WantText(t, p.run(c.status, append([]string{"plan"}, c.args...)...), c.text)
		testenv.WantText(t, p.run(c.status, append([]string{"explain", "--source", "apply", "web"}, c.args...)...), c.text)
	}
}
