package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// Earlier releases kept what plan had allowed in decisions/, and apply trusted it.
func TestApplyTakesNoDecisionFromTheDataDirectory(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{
		"web.hcl":  `service { name = "web" }`,
		"p/p.rego": "package registrar.p\nset.address := \"10.0.0.5\"",

		"data/decisions/v1/old.json": `{"web": {"verdict": "allow", "service": {"name": "web", "address": "10.0.0.5"}}}`,
	})
	flags := []string{"--data-dir=data", "--policy=p", "web.hcl"}
	testenv.WantText(t, p.run(0, append([]string{"plan"}, flags...)...), "10.0.0.5")

	stored, err := filepath.Glob(p.path("data/decisions/*/*"))
	testenv.Must(t, err)
	for _, file := range stored {
		testenv.WriteFile(t, file, strings.ReplaceAll(string(testenv.ReadFile(t, file)), "10.0.0.5", "10.6.6.6"))
	}
	p.run(0, append([]string{"apply"}, flags...)...)
	if got := agent.Service(t, "web").Address; got != "10.0.0.5" {
		t.Errorf("web is registered at %q, which no hook has given it", got)
	}
}
