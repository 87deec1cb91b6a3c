package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestANewPolicyPassesUnderRegistrarAndStockOPA(t *testing.T) {
	opa, p := testenv.Tool(t, "opa"), newProject(t, "", nil)
	p.run(0, "policy", "new", "my-rules")
	testenv.WantText(t, p.run(2, "policy", "new", "my-rules"), "is not empty")
	for _, name := range []string{"routes", "lib", "if", "input", "Shop", "a_test"} {
		testenv.WantText(t, p.run(2, "policy", "new", name), "the name")
	}
	p = p.in("my-rules")
	p.usePolicyTools()
	readme := fencedBlock.FindStringSubmatch(string(testenv.ReadFile(t, p.path("README.md"))))[2]
	testenv.WantText(t, p.shell(readme), "5 passed", "100.0%  rules/my_rules.rego", "PASS: 5/5", `"not_covered_lines": 0`, "No violations", `"team-shop"`)
	p.shell(p.workflow())
	testenv.Run(t, p.dir, nil, opa, "fmt", "--fail", "--list", "rules")
	wantSampleInput(p, "rules/input.json", "my_rules")

	check := []string{opa, "check", "--strict", "--schema", ".registrar/input.schema.json", "--capabilities", ".registrar/capabilities.json", "."}
	testenv.Run(t, p.dir, nil, check...)
	p.run(0, "policy", "export", ".registrar")
	testenv.Run(t, p.dir, nil, check...)
	p.run(0, "policy", "export", "--helpers", ".registrar")
	testenv.Run(t, p.dir, nil, opa, "test", "--coverage", "--threshold", "100", ".")

	// The helpers must not hide what no test covers, as they would if all their lines counted.
	p.write("rules/untested.rego", "package registrar.untested\nwarn contains \"a\" if {\ninput.service.port == 1\ninput.service.name == \"a\"\n}")
	if below := testenv.Start(t, p.dir, nil, opa, "test", "--coverage", "--threshold", "90", "."); below.Wait() == 0 {
		t.Error("a rule without a test leaves OPA's coverage at 90% or more")
	}

	p.write("rules/clock.rego", "package registrar.clock\ndeny contains \"late\" if time.now_ns() > 0")
	if refused := testenv.Start(t, p.dir, nil, check...); refused.Wait() == 0 || !strings.Contains(refused.Stderr(), "time.now_ns") {
		t.Errorf("the capabilities allow the clock: %s", refused.Stderr())
	}
	p.write("mine/library/notes.txt", "mine")
	testenv.WantText(t, p.run(2, "policy", "export", "mine"), "not from an earlier export")
}

// wantSampleInput compares a new project's sample input with what its hook gets for that service.
func wantSampleInput(p *project, file, hook string) {
	p.t.Helper()
	p.write("web.hcl", `service { name = "web", address = "10.0.0.5", port = 8080, tags = ["public"], meta = { team = "shop" }, check = { ttl = "30s" } }`)
	var sample, actual map[string]any
	testenv.Must(p.t, json.Unmarshal(testenv.ReadFile(p.t, p.path(file)), &sample))
	printed := p.run(0, "explain", "--config=registrar.hcl", "--consul-version=1.16.4", "--input", "--hook", hook, "web", "web.hcl")
	testenv.Must(p.t, json.NewDecoder(strings.NewReader(printed)).Decode(&actual))
	actual["node"] = sample["node"] // there is no agent to describe one
	if diff := cmp.Diff(actual, sample); diff != "" {
		p.t.Errorf("input.json (-actual +sample):\n%s", diff)
	}
}

func TestDataUnderAnotherRootIsPointedOut(t *testing.T) {
	p := newProject(t, "", map[string]string{
		"policy.d/p.rego":        "package registrar.p\ndeny contains \"no\" if input.service.port in data.org.ports",
		"policy.d/org/data.yaml": "ports: [22]",
	})
	testenv.WantText(t, p.run(2, "test"), "p.rego:2: data.org.ports does not exist", `the folder "policy.d" has it`)
}

func TestAFailingRegoTestShowsItsValues(t *testing.T) {
	p := newProject(t, "", map[string]string{
		"p.rego": "package registrar.p\ndeny contains \"no\" if input.service.port == 1",
		"p_test.rego": `package registrar.p_test
import data.registrar.p
test_one if {
	want := {"nope"}
	p.deny == want with input.service.port as 1
}
test_each[port] if {
	some port in [1, 4711]
	port < 2
}`,
	})
	for _, flags := range [][]string{nil, {"--coverage"}} {
		testenv.WantText(t, p.run(1, append([]string{"test"}, flags...)...), "p_test.rego:5:", "p.deny == want", `{"nope"}`, `{"no"}`, "port < 2", "4711")
	}
}

func TestTableCasesRefuseASituationThatCannotBe(t *testing.T) {
	for setting, want := range map[string]string{
		`caller = { tokn = {} }`:                       `caller: json: unknown field "tokn"`,
		`source = { kind = "nomad" }`:                  "is not one of file",
		"source = { kind = \"file\" }\ncaller = {}":    "only at the gateway",
		`others = { name = "a" }`:                      "must be a list of services",
		`others = [{ name = "a" }, { called = "b" }]`:  "others[1]",
		`previous = { name = "web", port = "eighty" }`: "its previous version",
	} {
		p := newProject(t, "", map[string]string{"a_test.hcl": "case \"c\" {\nservice = { name = \"web\" }\nverdict = \"allow\"\n" + setting + "\n}"})
		testenv.WantText(t, p.run(2, "test"), "a_test.hcl:1", want)
	}
	p := newProject(t, "", map[string]string{
		"p.rego": "package registrar.p\nregistrar_claims contains {\"key\": input.source.attributes.image, \"holder\": input.source.name}",
		"a_test.hcl": `case "c" {
			service = { name = "web" }
			source  = { kind = "docker", attributes = { image = "nginx" } }
			verdict = "allow"
			claims  = { nginx = "someone" }
		}`,
	})
	testenv.WantText(t, p.run(1, "test"), `the claims are {"nginx":"docker"}, not {"nginx":"someone"}`)
}

func TestAnOwnPolicyWithANewLibraryNameStaysOn(t *testing.T) {
	p := newProject(t, "", map[string]string{"routes.rego": "package registrar.routes\ndeny contains \"mine\"", "web.hcl": `service { name = "web" }`})
	testenv.WantText(t, p.run(1, "check", "--policy=routes.rego", "web.hcl"), "routes: mine")
}

func TestARegoTestMayGiveOnlyFieldsOfTheInput(t *testing.T) {
	p := newProject(t, "", map[string]string{
		"p.rego": "package registrar.p\ndeny contains \"no\" if input.service.port == 22",
		"p_test.rego": `package registrar.p_test
import data.registrar.lib.testing
allowed(given) if count(data.registrar.p.deny) == 0 with input as testing.hook_input({}, given)
test_typo if allowed({"service": {"name": "web", "prot": 22}})
test_bare_service if allowed({"port": 22})
test_check if allowed({"service": {"connect": {"sidecar_service": {"checks": [{"htttp": "x"}]}}}})
test_free_keys if allowed({"service": {"meta": {"any": "x"}}, "params": {"any": 1}, "probes": {"any": {"json": {"any": 1}}}})`,
	})
	testenv.WantText(t, p.run(1, "test"),
		`p_test.rego:4: this test gives testing.hook_input input.service.prot, which no hook gets; did you mean "port"?`,
		"input.port, which no hook gets; there are: caller,", "input.service.connect.sidecar_service.checks[0].htttp", "1 passed, 3 failed")
}
