//go:build unix

package external

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func register(t *testing.T, agent *testenv.Agent, body string) {
	t.Helper()
	_, err := agent.Raw().Write("/v1/catalog/register", json.RawMessage(body), nil, nil)
	testenv.Must(t, err)
}

func TestABodyIsNotPublishedWithoutItsCheck(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, nil)
	for check, want := range map[string]string{
		`"Definition": {"TPC": "127.0.0.1:1", "Interval": "1s"}`: `unknown key "TPC"`,
		`"Status": "passing"`: `check "alive": one of http, tcp`,
	} {
		p.write("external/db.json", `{"Node": "n", "Address": "192.0.2.1", "Service": {"Service": "db"},
			"Check": {"Node": "n", "CheckID": "alive", "ServiceID": "db", `+check+`}}`)
		testenv.WantText(t, p.run(2, "apply"), want)
		if instances, _, err := agent.Catalog().Service("db", "", nil); err != nil || len(instances) > 0 {
			t.Fatalf("with %s it is published: %v", check, err)
		}
	}
}

func TestChecksForConsulESM(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	const url = "http://127.0.0.1:1/health"
	file := checked("n", "192.0.2.1", "db", url)
	p := newProject(t, agent.Address, map[string]string{"registrar.hcl": baseConfig + `catalog { checks = "esm" }`})
	for field, value := range map[string]string{
		"body": `"x"`, "tcp_use_tls": "true", "disable_redirects": "true", "success_before_passing": "2", "failures_before_critical": "3",
		"deregister_critical_service_after": `"1m"`,
	} {
		p.write("external/"+field+".hcl", strings.Replace(checked(field, "192.0.2.1", "db", url), "interval", field+" = "+value+", interval", 1))
	}
	testenv.WantText(t, p.run(2, "check"), "ignores body", "ignores tcp_use_tls", "ignores disable_redirects", "ignores success_before_passing",
		"ignores failures_before_critical", "would remove the service", "0 allowed")

	p = newProject(t, agent.Address, map[string]string{"registrar.hcl": baseConfig + `catalog { checks = "esm" }`, "external/n.hcl": file})
	p.run(0, "apply")
	for _, definition := range []string{
		`{"HTTP": "http://127.0.0.1:1/other", "Interval": "1s"}`,
		`{"HTTP": "` + url + `", "Interval": "1s", "DeregisterCriticalServiceAfter": "1m"}`,
		`{}`,
	} {
		checks, _, err := agent.Health().Node("n", nil)
		testenv.Must(t, err)
		register(t, agent, fmt.Sprintf(`{"Node": "n", "SkipNodeUpdate": true, "Check": {"CheckID": "alive", "ServiceID": "db", "Type": "http",
			"Name": %q, "Notes": %q, "Status": "passing", "Definition": %s}}`, checks[0].Name, checks[0].Notes, definition))
		testenv.WantText(t, p.run(0, "apply"), "1 updated")
		checks, _, err = agent.Health().Node("n", nil)
		if testenv.Must(t, err); checks[0].Definition.HTTP != url || checks[0].Status != "passing" {
			t.Errorf("after %s the check is %+v", definition, checks[0])
		}
	}
	testenv.WantText(t, p.run(0, "plan"), "1 unchanged")
}
