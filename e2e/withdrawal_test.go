package e2e

import (
	"fmt"
	"os"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// withTwoSources declares web in the source "old", beside an empty source "new".
func withTwoSources(t *testing.T) (*project, *testenv.Agent, *testenv.Proxy) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	proxy := testenv.NewProxy(t, agent)
	return newProject(t, proxy.Address, map[string]string{
		"registrar.hcl": `source "file" "old" { paths = ["old"] }` + "\n" + `source "file" "new" { paths = ["new"] }`,
		"old/none.hcl":  `services = []`,
		"old/web.hcl":   `service { name = "web" }`,
		"new/web.hcl":   `services = []`,
	}), agent, proxy
}

func wantMovedInPlace(t *testing.T, agent *testenv.Agent, proxy *testenv.Proxy) {
	t.Helper()
	testenv.Eventually(t, "the new source has web", func() bool {
		web := agent.Service(t, "web")
		return web != nil && web.Meta["registrar-source"] == "new"
	})
	if removals := proxy.Calls("PUT service/deregister/web"); len(removals) > 0 {
		t.Errorf("it did not move in place: %q", removals)
	}
}

func TestACopyThatHasLongBeenBrokenKeepsItsService(t *testing.T) {
	p, agent, proxy := withTwoSources(t)
	r := p.daemon("--config=registrar.hcl")
	r.await(map[string]string{"web": "synced"})

	p.write("new/web.hcl", `service { name = "web"`)
	r.AwaitLog(t, "new/web.hcl", 1)
	proxy.AwaitResyncs(t, 40) // longer than a withdrawal must hold
	p.remove("old/web.hcl")
	r.await(map[string]string{"web": `withdrawn may have moved to source "new", which could not be read in full`})
	proxy.AwaitResyncs(t, 40)

	p.write("new/web.hcl", `service { name = "web" }`)
	wantMovedInPlace(t, agent, proxy)
}

func TestAServiceMovesInPlaceToAFolderThatSendsNoEvents(t *testing.T) {
	p, agent, proxy := withTwoSources(t)
	p.write("elsewhere/web.hcl", "")
	p.remove("elsewhere/web.hcl")
	testenv.Must(t, os.Link(p.path("new/web.hcl"), p.path("elsewhere/web.hcl")))
	p.write("old/first.hcl", `service { name = "first" }`)
	r := p.daemon("--config=registrar.hcl", "--resync=1h")
	r.await(map[string]string{"web": "synced", "first": "synced"})
	p.remove("old/first.hcl") // once it is gone, the reads of the start are over
	testenv.Eventually(t, "first is gone", func() bool { return agent.Service(t, "first") == nil })

	// A write through another hard link sends the folder no event.
	testenv.Must(t, os.WriteFile(p.path("elsewhere/web.hcl"), []byte(`service { name = "web" }`), 0o644))
	p.remove("old/web.hcl")
	wantMovedInPlace(t, agent, proxy)
}

func TestPruningARenamedSourceWaitsForItsBrokenFiles(t *testing.T) {
	p, agent, _ := withTwoSources(t)
	p.run(0, "apply", "--config=registrar.hcl")
	p.write("registrar.hcl", `source "file" "renamed" { paths = ["old"] }`)
	p.write("old/web.hcl", `service { name = "web"`)
	output := p.run(2, "apply", "--config=registrar.hcl", "--prune-source=old")
	testenv.WantText(t, output, `may have moved to source "renamed"`)
	if agent.Service(t, "web") == nil {
		t.Error("it was removed")
	}
}

func TestADenialOnAnotherNodeKeepsOnlyTheSameInstance(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	on := func(node, address string) string {
		return fmt.Sprintf("node = %q\naddress = %q\nservice { name = \"postgres\", port = 5432 }", node, address)
	}
	p := newProject(t, agent.Address, map[string]string{
		"registrar.hcl": `owner = "externals"
			policy_paths = ["nodes.rego"]
			source "file" "external" {
				paths    = ["external"]
				provider = "catalog"
			}`,
		"nodes.rego":     "package registrar.nodes\n\ndeny contains \"not there\" if input.node.name == \"banned\"",
		"external/a.hcl": on("a", "192.0.2.1"),
		"external/b.hcl": on("b", "192.0.2.2"),
	})
	apply := []string{"apply", "--prune", "--config=registrar.hcl"}
	p.run(0, apply...)

	p.remove("external/a.hcl")
	p.write("external/b.hcl", on("banned", "192.0.2.2"))
	testenv.WantText(t, p.run(1, apply...), "kept until /banned/postgres is registered")
	left, _, err := agent.Catalog().Service("postgres", "", nil)
	testenv.Must(t, err)
	if len(left) != 1 || left[0].Node != "b" {
		t.Errorf("only the instance on b should be left, of %d", len(left))
	}
}
