//go:build unix

package external

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// TestTheManual runs each command of the page in a copy of the example, and wants what the page shows.
func TestTheManual(t *testing.T) {
	t.Parallel()
	p := newProject(t, testenv.Consul(t, testenv.AgentOptions{}).Address, nil)
	testenv.Must(t, os.Remove(filepath.Join(p.dir, "registrar.hcl")))
	testenv.Must(t, os.CopyFS(p.dir, os.DirFS(filepath.Join(testenv.Root(), "examples", "external"))))
	manual := string(testenv.ReadFile(t, filepath.Join(testenv.Root(), "docs", "external.md")))
	commands := regexp.MustCompile("(?m)^\\$ registrar (\\w+) --config registrar.hcl\n([^$`]*)").FindAllStringSubmatch(manual, -1)
	if len(commands) < 2 {
		t.Fatalf("the page has %d commands", len(commands))
	}
	for _, c := range commands {
		if got := p.run(0, c[1]); got != c[2] {
			t.Errorf("%s printed\n%s\nand the page has\n%s", c[1], got, c[2])
		}
	}
	testenv.WantText(t, p.run(0, "plan"), "3 unchanged")
	testenv.WantText(t, p.run(2, "explain", "postgres"), "several nodes have the ID", "/billing-db/postgres")
	testenv.WantText(t, p.run(0, "explain", "/orders-db/postgres"), "catalog: postgres at", "check postgres-tcp: critical", "state: synced")
	testenv.WantText(t, p.run(0, "explain", "--input", "/orders-db/postgres"), `"catalog_node": "orders-db"`, `"region": "eu-west-1"`, `"address": "192.0.2.10"`)

	testenv.Must(t, os.Remove(filepath.Join(p.dir, "external", "billing-db.json")))
	testenv.WantText(t, p.run(0, "apply"), "/billing-db/postgres: withdrawn", "nothing written")
	p.write("external/broken.hcl", "node = \"n\"\nservice {\nnaem = \"x\"\n}")
	testenv.WantText(t, p.run(2, "apply", "--prune"), `external/broken.hcl:3: service has the unknown key "naem"`, "nothing written")
	p.write("external/broken.hcl", "# mended")
	testenv.WantText(t, p.run(0, "apply", "--prune", "--format", "json"), `"op": "deregister"`, `"node": "billing-db"`)
	testenv.WantText(t, p.run(0, "apply", "--prune-source", "other"), "2 unchanged")
}

func TestCheckNeedsNoConsul(t *testing.T) {
	t.Parallel()
	p := newProject(t, "unix://no-agent.sock", map[string]string{
		"registrar.hcl":     baseConfig + "policy \"addresses\" {\nparams = { allowed_cidrs = [\"10.0.0.0/8\"] }\n}",
		"external/a.hcl":    checked("a", "192.0.2.1", "db", "http://127.0.0.1:1"),
		"external/b.json":   `{"Node": "b", "Address": "192.0.2.2", "Service": {"Service": "db", "Address": "10.0.0.1"}}`,
		"other/sidecar.hcl": "node = \"c\"\naddress = \"10.0.0.2\"\nservice {\nname = \"web\"\nconnect { sidecar_service {} }\n}",
	})
	testenv.WantText(t, p.run(1, "check"), "/a/db: denied  (external/a.hcl:3)", "node address 192.0.2.1 is not allowed", "1 allowed")
	testenv.WantText(t, p.run(2, "check", "--provider", "catalog", "other"), "other/sidecar.hcl:3", "only an agent expands a sidecar_service")
	testenv.WantText(t, p.run(2, "check", "other"), "other/sidecar.hcl:1: a file that describes a node is for", "--provider catalog")
	testenv.WantText(t, p.run(2, "apply", "--owner", "default"), "needs an owner")
	for config, want := range map[string]string{
		"\ncatalog { checks = \"nobody\" }":            `registrar.hcl:2: checks "nobody" is not one of`,
		`source "docker" "d" { provider = "catalog" }`: `is for sources of the kind "file"`,
	} {
		p.write("registrar.hcl", config)
		testenv.WantText(t, p.run(2, "check"), want)
	}
}

func TestStatusReloadsAndClaims(t *testing.T) {
	t.Parallel()
	agent, target := testenv.Consul(t, testenv.AgentOptions{}), newEndpoint(t)
	p := newProject(t, agent.Address, map[string]string{
		"registrar.hcl":   baseConfig + `policy_paths = ["policy"]`,
		"policy/one.rego": "package registrar.one\n\nregistrar_claims contains {\"key\": input.service.name, \"holder\": input.node.name} if input.service.name == \"single\"",
		"external/a.hcl":  checked("a", "192.0.2.1", "single", target.url),
		"external/b.hcl":  checked("b", "192.0.2.2", "single", target.url),
	})
	isOn := func(node, id, health string) func() bool {
		return func() bool {
			entries, _, err := agent.Health().Service(id, "", false, nil)
			testenv.Must(t, err)
			return len(entries) == 1 && entries[0].Node.Node == node && entries[0].Checks.AggregatedStatus() == health
		}
	}
	leader := p.daemon("--resync", "200ms", "--decision-log", "decisions")
	testenv.Eventually(t, "the first holder is passing", isOn("a", "single", "passing"))
	standby := p.daemon()
	standby.awaitStandby()
	testenv.WantText(t, p.run(1, "status", "--admin-addr", leader.admin), "/b/single  denied", "/a/single  synced", "leader    of source external: this process leads")
	testenv.WantText(t, p.run(1, "status", "--admin-addr", standby.admin), fmt.Sprintf("(pid %d) leads, and this process stands by", leader.PID()))
	testenv.WantText(t, p.run(0, "status", "--admin-addr", leader.admin, "/a/single"), "registered in catalog as single at 192.0.2.1:")
	testenv.WantText(t, leader.get("/metrics"), `registrar_election_leading{owner="externals",source="external"} 1`, `registrar_election_failing{owner="externals",source="external"} 0`)
	testenv.WantText(t, standby.get("/metrics"), `registrar_election_leading{owner="externals",source="external"} 0`)
	testenv.WantText(t, leader.get("/"), "this process leads")
	testenv.Eventually(t, "the decision log tells the nodes apart", func() bool {
		log := string(testenv.ReadFile(t, filepath.Join(p.dir, "decisions")))
		return strings.Contains(log, `"node":"a"`) && strings.Contains(log, `"node":"b"`)
	})

	// A reload keeps the term, and a service that is now denied is still probed.
	p.write("policy/one.rego", "package registrar.one\n\ndeny contains \"no more\" if input.service.name == \"single\"")
	leader.AwaitLog(t, "service retained", 1)
	if strings.Contains(leader.Stderr(), "[ERROR]") {
		t.Error("the log has errors")
	}
	p.write("registrar.hcl", baseConfig+"policy_paths = [\"policy\"]\ncatalog { node = \"rest\" }")
	p.write("external/c.hcl", `service { name = "mail", address = "192.0.2.3" }`)
	testenv.Eventually(t, "the default node is in use", isOn("rest", "mail", "passing"))
	target.isDown.Store(true)
	testenv.Eventually(t, "the retained service is critical", isOn("a", "single", "critical"))
	if strings.Count(leader.Stderr(), "leading") != 1 {
		t.Error("the term has ended")
	}
	p.write("registrar.hcl", baseConfig+"policy_paths = [\"policy\"]\ncatalog { checks = \"esm\" }")
	leader.AwaitLog(t, "catalog.checks changes only with a restart", 1)

	agent.Stop()
	testenv.Eventually(t, "nobody leads", func() bool { return standby.election().Leader == "" })
	testenv.WantText(t, p.run(2, "status", "--admin-addr", standby.admin), "nobody is known to lead, so the statuses of its checks may stand still")
	testenv.Must(t, agent.Start())
	testenv.Eventually(t, "a wiped catalog is filled again", isOn("rest", "mail", "passing"))
}

func TestASourceMovesFromItsAgentToTheCatalogAndBack(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	onAgent := strings.Replace(baseConfig, `"catalog"`, `"consul"`, 1)
	p := newProject(t, agent.Address, map[string]string{"registrar.hcl": onAgent, "external/mail.hcl": `service { name = "mail", address = "192.0.2.3" }`})
	p.daemon()
	for _, step := range [][2]string{{onAgent, "lab"}, {baseConfig + `catalog { node = "saas" }`, "saas"}, {onAgent, "lab"}} {
		p.write("registrar.hcl", step[0])
		testenv.Eventually(t, "it is only on "+step[1], func() bool {
			instances, _, err := agent.Catalog().Service("mail", "", nil)
			testenv.Must(t, err)
			return len(instances) == 1 && instances[0].Node == step[1]
		})
	}
}

func TestRatchetLetsAViolatorsNodeMove(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	at := func(address string, port int) string {
		return fmt.Sprintf("node = \"n\"\naddress = %q\nservice { name = \"db\", port = %d }", address, port)
	}
	p := newProject(t, agent.Address, map[string]string{"external/db.hcl": at("192.0.2.1", 1)})
	p.run(0, "apply")
	p.write("registrar.hcl", baseConfig+"policy \"addresses\" {\nmode = \"ratchet\"\nparams = { allowed_cidrs = [\"10.0.0.0/8\"] }\n}")
	p.write("external/db.hcl", at("192.0.2.1", 2))
	testenv.WantText(t, p.run(0, "apply"), "1 updated")
	p.write("external/db.hcl", at("192.0.2.2", 2))
	testenv.WantText(t, p.run(0, "apply"), "/n/db: updated", "node address 192.0.2.2 is not allowed", "(tolerated")

	p.write("external/db.hcl", at("192.0.2.1", 3))
	d := p.daemon()
	testenv.Eventually(t, "the tolerated change is written", func() bool {
		n, _, err := agent.Catalog().Node("n", nil)
		return err == nil && n.Services["db"].Port == 3
	})
	p.write("external/db.hcl", at("192.0.2.1", 3)+"\nservice { name = \"new\", port = 4 }")
	d.AwaitLog(t, "service denied", 1)
}
