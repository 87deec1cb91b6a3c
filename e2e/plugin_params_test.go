package e2e

import (
	"slices"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestPluginTakesAndRefusesAParamsFile(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{
		"table.wasm":       string(testenv.ReadFile(t, testenv.GoPlugin(t, "wasm/testdata/table"))),
		"table.yaml":       "owners: {web: shop}",
		"services/web.hcl": `service { name = "web" }`,
		"registrar.hcl": `plugin "table" {
			path        = "table.wasm"
			params_file = "table.yaml"
		}`,
	})
	p.write("input.json", p.run(0, "explain", "--config", "registrar.hcl", "--input", "--hook", "table", "web", "services"))
	testenv.WantText(t, p.run(0, "plugin", "inspect", "table.wasm", "--input", "input.json"), "accepts its parameters", `{"add_tags":["shop"]}`)
	testenv.WantText(t, p.run(2, "plugin", "inspect", "table.wasm", "--input", "table.yaml"), "table.yaml:1: not a hook's input")
	testenv.WantText(t, p.run(2, "plugin", "inspect", "table.wasm"), "sha256", "params.owners must be an object")

	p.start("run", "--config", "registrar.hcl", "services")
	for _, owner := range []string{"shop", "retail"} {
		p.write("table.yaml", "owners: {web: "+owner+"}")
		testenv.Eventually(t, "web has the tag "+owner, func() bool {
			service := agent.Service(t, "web")
			return service != nil && slices.Equal(service.Tags, []string{owner})
		})
	}
	p.write("table.yaml", "owners: [web, retail]")
	testenv.WantText(t, p.run(2, "check", "--config", "registrar.hcl", "services"), `plugin "table"`, "params.owners must be an object", "table.yaml")
}
