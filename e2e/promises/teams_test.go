package promises

import (
	"os"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// A report that a release has saved is still taken by --since, and its violations are still the same ones.
func TestAReportByTeam(t *testing.T) {
	dir, agent := copyOf(t, "teams-v1"), testenv.Consul(t, testenv.AgentOptions{})
	list := func(name, team string, port int) {
		service := map[string]any{"ID": name + "-1", "Service": name, "Port": port, "Meta": map[string]string{"team": team}}
		_, err := agent.Raw().Write("/v1/catalog/register", map[string]any{"Node": "n1", "Address": "127.0.0.1", "Service": service}, nil, nil)
		testenv.Must(t, err)
	}
	audit := func(args ...string) string {
		return run(t, dir, 1, append([]string{"audit", "--config=registrar.hcl", "--consul-addr", agent.Address}, args...)...)
	}
	for _, name := range []string{"stays", "mended", "moved", "exempt"} {
		list(name, "shop", 80)
	}
	if _, err := os.Stat(dir + "/report.json"); err != nil && *record {
		saved := audit("--by=team", "--format=json")
		testenv.WriteFile(t, "testdata/teams-v1/report.json", saved)
		testenv.WriteFile(t, dir+"/report.json", saved)
	}

	list("mended", "shop", 8080)
	list("moved", "pay", 80)
	testenv.WriteFile(t, dir+"/registrar.hcl", string(testenv.ReadFile(t, dir+"/registrar.hcl"))+
		"exempt {\nhook = \"ports\"\nservices = [\"exempt\"]\nreason = \"soon\"\nexpires = \"2099-06-01\"\n}\n")
	testenv.WantText(t, audit("--since=report.json"), "\nshop\n  mended: mended (1 instance): ports: mended-1 has a low port\n  now exempt: exempt")
	wantKept(t, "teams-json.txt", shapesOf(t, map[string]string{
		"audit --by team": audit("--since=report.json", "--mutate", "--format=json"), "audit": audit("--format=json"),
	}))
}
