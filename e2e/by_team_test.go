package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/policy-registrar/registrar/internal/teamreport"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// listInCatalog registers an instance past every registrar.
func listInCatalog(t *testing.T, agent *testenv.Agent, id, name, team string, port int) {
	service := map[string]any{"ID": id, "Service": name, "Port": port, "Meta": map[string]string{"team": team}}
	_, err := agent.Raw().Write("/v1/catalog/register", map[string]any{"Node": "n1", "Address": "127.0.0.1", "Service": service}, nil, nil)
	testenv.Must(t, err)
}

const lowPorts = `package registrar.ports
deny contains $"{input.service.id} has a low port" if input.service.port < 1024
warn contains "a warning is no violation"`

func TestAuditByTeam(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	config := "policy_paths = [\"p\"]\npolicy \"ports\" { mode = \"warn\" }\n"
	p := newProject(t, agent.Address, map[string]string{
		"p/ports.rego": lowPorts, "r.hcl": config,
		"baseline.hcl": "baseline {\nversion = 1\nservice \"db\" {\nknown \"ports\" { message = \"<id> has a low port\" }\n}\n}",
	})
	for _, instance := range [][3]string{
		{"web-1", "web", "shop"}, {"web-2", "web", "shop"}, {"cart", "cart", "shop"}, {"mail", "mail", "shop"}, {"db", "db", "pay"},
		{"old", "old", "legacy"}, {"stray", "stray", ""},
	} {
		listInCatalog(t, agent, instance[0], instance[1], instance[2], 80)
	}
	audit := func(status int, args ...string) string {
		t.Helper()
		return p.run(status, append([]string{"audit", "--config=r.hcl"}, args...)...)
	}
	testenv.WantText(t, audit(0), "  web (team shop)\n", "  stray\n")
	testenv.WantText(t, audit(1, "--by=team", "--strict"), `violations: 5 new, 1 known; instances: 7 ungoverned of 7
TEAM       NEW  KNOWN  UNGOVERNED  INSTANCES  EXEMPTIONS  FIRST END
shop       3    0      4           4          0
(no team)  1    0      1           1          0
legacy     1    0      1           1          0
pay        0    1      1           1          0
`, "  new: web (2 instances): ports: <id> has a low port\n", "  known: db (1 instance): ports: db has a low port\n", "  ungoverned: web: web-1 on n1, web-2 on n1\n")
	saved := audit(0, "--by=team", "--format=json")

	listInCatalog(t, agent, "web-1", "web", "shop", 8080)
	listInCatalog(t, agent, "web-2", "web", "shop", 8080)
	listInCatalog(t, agent, "mail", "mail", "post", 80)
	listInCatalog(t, agent, "db-2", "db", "pay", 80)
	_, err := agent.Raw().Write("/v1/catalog/deregister", map[string]string{"Node": "n1", "ServiceID": "old"}, nil, nil)
	testenv.Must(t, err)
	p.write("r.hcl", config+"exempt {\nhook = \"ports\"\nservices = [\"cart\"]\nreason = \"soon\"\nexpires = \"2099-06-01\"\n}")
	windows := strings.ReplaceAll(saved, "\n", "\r\n")
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	testenv.Must(t, err)
	for _, content := range []string{saved, "\uFEFF" + windows, wide} {
		p.write("saved.json", content)
		output := audit(0, "--since=saved.json")
		testenv.WantText(t, output, "violations: 2 (-3) new, 1 known", "\nshop\n  mended: web (2 instances)", "  now exempt: cart", "  now another team's: mail",
			"\npost (appeared)\n  appeared: mail", "\nlegacy (gone)\n  mended: old", "1 (+1)      2099-06-01\n",
			"  exemption: cart from ports, hides 1 violation, ends at 2099-06-01T00:00:00Z: soon\n")
		if strings.Contains(output, "appeared: db") || strings.Contains(output, "warning") {
			t.Errorf("another instance is no other violation, and all was seen:\n%s", output)
		}
	}
	if only := audit(0, "--team=pay", "--format=markdown"); !strings.Contains(only, "| `pay` | 0 | 1 | 2 | 2 | 0 |  |\n") || strings.Contains(only, "shop") {
		t.Errorf("one team:\n%s", only)
	}

	p.write("p/broken.rego", "package registrar.broken\nset.port := \"text\"")
	p.write("partial.json", audit(2, "--by=team", "--mutate", "--format=json"))
	p.remove("p/broken.rego")
	testenv.WantText(t, audit(0, "--since=partial.json"), "warning: the earlier report could not see everything", "a hook failed", "only one of the reports was made with --mutate")
	var report teamreport.Report
	testenv.Must(t, json.Unmarshal([]byte(audit(0, "--since=saved.json", "--format=json")), &report))
	if report.Since.Counts.NewViolations != -3 || len(report.Since.Teams) != 4 {
		t.Errorf("%+v", report.Since)
	}

	for content, want := range map[string]string{
		"":                        "bad.json is empty",
		"\n\nviolations: 5":       "bad.json:3: it is not JSON",
		saved[:len(saved)/2]:      "it is not JSON",
		wide[2:]:                  "bad.json:1: this line is not text in UTF-8",
		"[]":                      "bad.json is not a report by team",
		audit(0, "--format=json"): "bad.json is not a report by team",
		`{"report": "teams", "format": 2, "teams": {}}`:        "has the format 2, and this registrar reads 1",
		`{"report": "teams", "format": 1, "teams": {}}`:        "bad.json:1: teams cannot be a JSON object",
		strings.Replace(saved, `"legacy"`, `"shop"`, 1):        `has the team "shop" twice`,
		strings.ReplaceAll(saved, `ations": 3`, `ations": 30`): `counts 30 violations of the team "shop", and lists 3`,
	} {
		p.write("bad.json", content)
		testenv.WantText(t, audit(2, "--since=bad.json"), want)
	}
	for flags, want := range map[string]string{
		"--by=hook": "there is only --by team", "--since=none.json": "none.json", "--since=": "needs the file",
		"--team=nobody": `no instance is of the team "nobody"`, "--team=pay --format=json": "JSON always has every team",
	} {
		testenv.WantText(t, audit(2, strings.Fields(flags)...), want)
	}
	testenv.WantText(t, p.run(2, "stale", "--format=markdown"), `"markdown" is not one of`)
}
