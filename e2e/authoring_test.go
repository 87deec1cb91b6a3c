package e2e

import (
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestANewPolicyPassesUnderRegistrarAndStockOPA(t *testing.T) {
	opa, p := testenv.Tool(t, "opa"), newProject(t, "", nil)
	p.run(0, "policy", "new", "my-rules")
	testenv.WantText(t, p.run(2, "policy", "new", "my-rules"), "is not empty")
	for _, name := range []string{"routes", "lib", "if", "input", "Shop", "a_test"} {
		testenv.WantText(t, p.run(2, "policy", "new", name), "the name")
	}
	p.dir = p.path("my-rules")
	testenv.WantText(t, p.run(0, "test", "--config=registrar.hcl", "--coverage"), "5 passed")
	testenv.WantText(t, testenv.Run(t, p.dir, nil, opa, "test", "."), "PASS: 3/3")
	testenv.Run(t, p.dir, nil, opa, "fmt", "--fail", "--list", "policy.d")
	check := []string{opa, "check", "--strict", "--schema", ".registrar/input.schema.json", "--capabilities", ".registrar/capabilities.json", "."}
	testenv.Run(t, p.dir, nil, check...)
	p.run(0, "policy", "export", ".registrar")

	p.write("policy.d/clock.rego", "package registrar.clock\ndeny contains \"late\" if time.now_ns() > 0")
	if refused := testenv.Start(t, p.dir, nil, check...); refused.Wait() == 0 || !strings.Contains(refused.Stderr(), "time.now_ns") {
		t.Errorf("the capabilities allow the clock: %s", refused.Stderr())
	}
	p.write("mine/library/notes.txt", "mine")
	testenv.WantText(t, p.run(2, "policy", "export", "mine"), "not from an earlier export")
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
