//go:build unix

package external

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/marks"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// wantNode compares a node's address, tagged addresses and meta, without registrar's marks.
func wantNode(t *testing.T, agent *testenv.Agent, name, want string) {
	t.Helper()
	n, _, err := agent.Catalog().Node(name, nil)
	testenv.Must(t, err)
	maps.DeleteFunc(n.Node.Meta, func(key, _ string) bool { return marks.IsStatedKey(key) })
	if got := fmt.Sprint(n.Node.Address, " ", n.Node.TaggedAddresses, " ", n.Node.Meta); got != want {
		t.Fatalf("the node is %s, not %s", got, want)
	}
}

func TestWhatOtherToolsRegisterIsAccepted(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	register(t, agent, `{"Node": "old", "Address": "192.0.2.9"}`)
	skipping := `{"Node": %q, "Address": "192.0.2.2", "NodeMeta": {"k": "v"}, "SkipNodeUpdate": true, "Service": {"Service": "db", "Port": 1}}`
	p := newProject(t, agent.Address, map[string]string{
		"external/cache.hcl":   `address = "192.0.2.1", service { name = "redis", port = 1, node = "cache/one", datacenter = "dc1" }`,
		"external/lambda.json": `{"Node": "lambdas", "SkipNodeUpdate": true, "NodeMeta": {"external-node": "true"}, "Service": {"Service": "resize"}}`,
		"external/skip.json":   "[" + fmt.Sprintf(skipping, "new") + "," + fmt.Sprintf(skipping, "old") + "]",
	})
	testenv.WantText(t, p.run(0, "apply"), "4 registered")
	testenv.WantText(t, p.run(0, "plan"), "4 unchanged")
	testenv.WantText(t, p.run(0, "explain", "/cache/one/redis"), "state: synced")
	wantNode(t, agent, "new", "192.0.2.2 map[] map[k:v]")
	wantNode(t, agent, "old", "192.0.2.9 map[] map[]")
}

func TestANodeHasWhatItsFilesStateAndWhatOthersWrote(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	register(t, agent, `{"Node": "n", "Address": "192.0.2.1", "TaggedAddresses": {"lan_ipv4": "192.0.2.1"}, "NodeMeta": {"rack": "1"}}`)
	p := newProject(t, agent.Address, map[string]string{
		"registrar.hcl": baseConfig + "policy_paths = [\"policy\"]\nsource \"file\" \"other\" {\npaths = [\"other\"]\nprovider = \"catalog\"\n}",
		"policy/m.rego": "package registrar.m\n\ndeny contains key if {\nsome key, _ in input.node.meta\nstartswith(key, \"registrar\")\n}",
		"other/n.hcl":   `node = "n", node_meta { zone = "a" }, service { name = "other", address = "192.0.2.7" }`,
	})
	apply := func(exit int, head, want string) string {
		t.Helper()
		p.write("external/n.hcl", `node = "n", `+head+`, service { name = "db", port = 1 }`)
		output := p.run(exit, "apply", "--prune")
		wantNode(t, agent, "n", want)
		testenv.WantText(t, p.run(exit, "plan", "--prune"), "2 unchanged")
		return output
	}
	apply(0, `address = "192.0.2.2", tagged_addresses { wan = "203.0.113.1" }, node_meta { tier = "gold", zone = "a" }`,
		"192.0.2.2 map[lan_ipv4:192.0.2.2 wan:203.0.113.1] map[rack:1 tier:gold zone:a]")
	p.write("external/broken.hcl", "node_meta {")
	apply(2, `address = "192.0.2.2"`, "192.0.2.2 map[lan_ipv4:192.0.2.2 wan:203.0.113.1] map[rack:1 tier:gold zone:a]")
	p.write("external/broken.hcl", "# mended")
	output := apply(0, `address = "db.example.com"`, "db.example.com map[] map[rack:1 zone:a]")
	if testenv.WantText(t, output, "tier", "wan"); strings.Contains(output, "registrar-") {
		t.Errorf("a mark is shown:\n%s", output)
	}
}

func TestApplyingOneFileKeepsWhatAnotherStatedOfTheNode(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{
		"registrar.hcl": baseConfig,
		"a.hcl":         `node = "n", address = "192.0.2.1", tagged_addresses { wan = "203.0.113.1" }, node_meta { tier = "gold" }, service { name = "a" }`,
		"b.hcl":         `node = "n", node_meta { zone = "b" }, service { name = "b" }`,
	})
	p.run(0, "apply", "--provider", "catalog", "a.hcl")
	p.run(0, "apply", "--provider", "catalog", "b.hcl")
	wantNode(t, agent, "n", "192.0.2.1 map[wan:203.0.113.1] map[tier:gold zone:b]")
	testenv.WantText(t, p.run(0, "plan", "--provider", "catalog", "a.hcl"), "1 unchanged")

	p.run(0, "apply", "--prune", "--provider", "catalog", "a.hcl")
	wantNode(t, agent, "n", "192.0.2.1 map[wan:203.0.113.1] map[tier:gold]")
}
