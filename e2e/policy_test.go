package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/policy-registrar/registrar/internal/testenv"
)

const teamPolicy = `package registrar.shop

defaults := {"key": "team"}

add_tags contains $"dc-{input.node.datacenter}"

deny contains $"{input.params.key} is required" if {
	print("checks:", input.service.checks)
	not input.service.meta[input.params.key]
}

warn contains "port 81 is odd" if {
	input.service.port == 81
}
`

func TestTestCommand(t *testing.T) {
	const header = "package registrar.shop_test\nimport data.registrar.shop\n"
	const passing = header + `test_a if shop.deny == {"k is required"} with input as {"service": {"meta": {}}, "params": {"key": "k"}}`
	tableCase := func(body string) string { return "case \"c\" {\n" + body + "\n}" }
	const oldAgent = `service = { name = "a", meta = { team = "x" } }` + "\n" + `verdict = "deny"`
	for _, tc := range []struct {
		name, file, content, flags string
		status                     int
		want                       string
	}{
		{"passes", "a_test.rego", passing, "-v", 0, "PASS registrar.shop_test.test_a  (p/a_test.rego:3)"},
		{"coverage", "a_test.rego", passing, "--coverage", 0, "p/shop.rego  missed lines: 3 5 12 13"},
		{"fails", "a_test.rego", header + `test_a if { print("why"); false }`, "", 1, "why"},
		{"names its failed cases", "a_test.rego", header + `test_a[n] if { some n in ["x", "y"]; n == "x" }`, "", 1, "failed cases: y"},
		{"built-in errors are strict", "a_test.rego", header + `test_a if not to_number("x")`, "", 1, "to_number"},
		{"production's built-ins", "a_test.rego", header + `test_a if time.now_ns()`, "", 2, "p/a_test.rego:3: time.now_ns is not available"},
		{"production's load errors", "b.rego", "package registrar.b\ndeny contains input.params.x\ntest_a := true", "", 2, "input.params.x has no value"},
		{"nothing to run", "a_test.rego", passing, "--run other", 2, "no tests found"},
		{"case passes", "a_test.hcl", tableCase(`service = { name = "a", meta = { team = "x" } }
			datacenter = "eu"
			verdict = "allow"
			result = { tags = ["dc-eu"], meta = { other = null } }`), "", 0, "1 passed"},
		{"wrong verdict", "a_test.hcl", tableCase("service = { name = \"a\" }\nverdict = \"allow\""), "", 1, "the verdict is deny, not allow: shop: team is required"},
		{"wrong result", "a_test.hcl", tableCase(oldAgent + "\nresult = { meta = {} }"), "", 1, `result.meta is {"team":"x"}, not {}`},
		{"wrong message", "a_test.hcl", tableCase(oldAgent + "\nmessages = [\"x\"]"), "", 1, `no message holds "x"`},
		{"version from the flag", "a_test.hcl", tableCase(oldAgent), "--consul-version 1.0.0", 0, "1 passed"},
		{"bad version", "a_test.hcl", tableCase(oldAgent + "\nconsul_version = \"1.0\""), "", 2, `p/a_test.hcl:1: case "c": consul_version`},
		{"bad definition", "a_test.hcl", tableCase("service = { title = \"a\" }\nverdict = \"error\""), "", 2, "title"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			p := newProject(t, "", map[string]string{"p/shop.rego": teamPolicy, "p/" + tc.file: tc.content})
			testenv.WantText(t, p.run(tc.status, append([]string{"test", "p"}, strings.Fields(tc.flags)...)...), tc.want)
		})
	}
}

func TestTestCommandRunsTheLibrary(t *testing.T) {
	testenv.WantText(t, newProject(t, "", nil).run(0, "test", testenv.Root()+"/policies"), " 0 failed")
}

func TestExplainCommand(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	proxy := testenv.NewProxy(t, agent)
	definition := func(meta string) string {
		return fmt.Sprintf(`service { name = "Web", port = 80, token = "hunter2-token", meta { %s = "x" }
			check { id = "up", http = "http://%s/v1/status/leader", interval = "1h", header { Authorization = ["Bearer hunter2"] } } }`, meta, agent.Address)
	}
	p := newProject(t, proxy.Address, map[string]string{
		"p/shop.rego": teamPolicy, "s/web.hcl": definition("team"),
		"r.hcl": `policy_paths = ["p"]
			source "file" "apps" { paths = ["s"] }
			policy "naming" {}
			exempt {
				hook = "naming"
				services = ["Web"]
				reason = "it is old"
			}`,
	})
	testenv.WantText(t, p.run(0, "explain", "--config", "r.hcl", "Web"), "agent: not registered", "next: register")
	p.run(0, "apply", "--config", "r.hcl")
	testenv.Eventually(t, "the catalog has it", func() bool {
		return strings.Contains(p.run(0, "explain", "--config", "r.hcl", "web"), "catalog: Web")
	})

	p.write("s/web.hcl", definition("other"))
	proxy.Reset()
	text := p.run(1, "explain", "--config", "r.hcl", "Web")
	testenv.WantText(t, text, "from s/web.hcl:1 (source apps)", "exempt from naming: it is old", "mutate shop", "dc-dc1",
		"print: p/shop.rego:8: checks:", "deny: team is required", "agent: Web", "check up: ", "state: retained")
	input := p.run(0, "explain", "--config", "r.hcl", "--input", "--hook", "shop", "--phase", "validate", "Web")
	if all := text + input + p.run(1, "explain", "--config", "r.hcl", "--format", "json", "Web"); strings.Contains(all, "hunter2") {
		t.Errorf("a secret shows in:\n%s", all)
	}
	p.write("input.json", input)
	testenv.WantText(t, testenv.Run(t, p.dir, nil, testenv.Tool(t, "opa"), "eval", "-f", "raw", "-d", "p", "-i", "input.json",
		"[data.registrar.shop.deny, input.service.tags]"), `[["team is required"],["dc-dc1"]]`)
	testenv.WantText(t, p.run(2, "explain", "--config", "r.hcl", "Wbe"), `no definition has the ID "Wbe"`)
	if writes := proxy.Calls("PUT"); len(writes) > 0 {
		t.Errorf("explain wrote %v", writes)
	}
	testenv.WantText(t, p.run(1, "explain", "--config", "r.hcl", "--consul-addr", "unix://none.sock", "Web"), "agent and catalog: not known")
}

// auditFindings runs an audit, and gives a line to each finding.
func auditFindings(p *project, status int, flags ...string) (lines []string) {
	p.t.Helper()
	var result struct {
		Findings []struct {
			Hook, Service, Kind, Message string
			Instances                    []struct{ Node string }
		}
	}
	testenv.Must(p.t, json.Unmarshal([]byte(p.run(status, append([]string{"audit", "--config", "r.hcl", "--format", "json"}, flags...)...)), &result))
	for _, f := range result.Findings {
		lines = append(lines, fmt.Sprintf("%s %s %s %v %.24s", f.Hook, f.Service, f.Kind, f.Instances, f.Message))
	}
	return lines
}

func TestAuditCommand(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{ACLs: true})
	for _, instance := range []struct {
		node    string
		service map[string]any
		checked bool
	}{
		{"n1", map[string]any{"Service": "web"}, true},
		{"n2", map[string]any{"Service": "web"}, false},
		{"n1", map[string]any{"Service": "My_App"}, true},
		{"n2", map[string]any{"Service": "My_App"}, true},
		{"n3", map[string]any{"Service": "Old"}, true},
		{"n3", map[string]any{"Service": "Old-sidecar-proxy", "Kind": "connect-proxy", "Port": 1,
			"Proxy": map[string]string{"DestinationServiceName": "Old", "DestinationServiceID": "Old"}}, true},
	} {
		name := instance.service["Service"].(string)
		// The client's own type has fields that old servers refuse.
		registration := map[string]any{"Node": instance.node, "Address": "127.0.0.1", "Service": instance.service}
		if instance.checked {
			registration["Check"] = map[string]string{"CheckID": name, "Name": name, "ServiceID": name, "Type": "http"}
		}
		_, err := agent.Raw().Write("/v1/catalog/register", registration, nil, nil)
		testenv.Must(t, err)
	}
	proxy := testenv.NewProxy(t, agent)
	p := newProject(t, proxy.Address, map[string]string{
		"p/own.rego": `package registrar.own
			deny contains "set a timeout" if { some c in input.service.checks; not c.timeout }
			deny contains "a fast check is needed" if { input.service.id == "My_App"; every c in input.service.checks { not c.interval == "1s" } }`,
		"p/strict.rego": `package registrar.strict
			deny contains "too slow" if { some c in input.service.checks; time.parse_duration_ns(object.get(c, "interval", "")) > 6e10 }
			warn contains input.service.id if startswith(input.service.name, "Old")`,
		"r.hcl": `policy_paths = ["p"]
			policy "naming" { params = { rewrite = true } }
			policy "checks" { params = { own_address = true, max_interval = "5s" } }
			exempt {
				hook = "naming"
				services = ["Old"]
				reason = "old"
			}`,
	})
	env := p.env
	p.env = append(env, "CONSUL_HTTP_TOKEN="+testenv.RootToken)
	want := []string{
		"checks web denied [{n2}] the service has no healt",
		`naming My_App denied [{n1} {n2}] name "My_App" does not m`,
		"naming Old exempt [{n3}] old",
		"naming Old-sidecar-proxy exempt [{n3}] old",
		"own My_App possible [{n1} {n2}] a fast check is needed",
		"strict Old warning [{n3}] Old",
		"strict Old-sidecar-proxy warning [{n3}] Old-sidecar-proxy",
	}
	if diff := cmp.Diff(want, auditFindings(p, 1)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	want[1] = `naming My_App rewrite [{n1} {n2}] /name: "My_App" -> "my-a`
	if diff := cmp.Diff(want, auditFindings(p, 1, "--mutate")); diff != "" {
		t.Errorf("--mutate (-want +got):\n%s", diff)
	}

	token := agent.Token(t, "n1", `service "web" { policy = "read" }`+"\n"+`node "n1" { policy = "read" }`)
	p.env = append(env, "CONSUL_HTTP_TOKEN="+token.SecretID)
	testenv.WantText(t, p.run(0, "audit", "--config", "r.hcl"), "ACLs are on", "checks are not in the catalog", "1 instance: 0 denied")
	if calls := proxy.Calls(""); len(calls) == 0 || len(proxy.Calls("GET")) != len(calls) {
		t.Errorf("audit called %v", calls)
	}
	testenv.WantText(t, p.run(2, "audit", "--consul-addr", "unix://none.sock"), "none.sock")
}
