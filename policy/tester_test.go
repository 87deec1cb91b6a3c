package policy_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/policy"
)

const policyWithParams = `package registrar.p
import data.registrar.lib.limits
defaults := {"max": 10, "mode": "strict", "lax": false, "on": true, "nested": {}}
params := input.params
deny contains "high" if { input.service.name == "direct"; input.service.port > input.params.max }
deny contains "mode" if { input.service.name == "indexed"; input.params.mode == "strict" }
deny contains "high" if { input.service.name == "alias"; input.service.port > params.max }
deny contains "high" if { input.service.name == "helper"; limits.is_high }
deny contains "high" if { input.service.name == "get"; input.service.port > object.get(input.params, "max", 99) }
deny contains "lax" if { input.service.name == "false"; input.params.lax }
deny contains "off" if { input.service.name == "not"; not input.params.on }
deny contains "deep" if { input.service.name == "nested"; input.params.nested.optional }
add_tags contains "t" if input.service.port == 1
set.meta.a := "b" if input.service.port == 1
is_web if input.service.name == "web"
`

func TestTestsThatProveNothingFail(t *testing.T) {
	allows := func(name, params string) string {
		return fmt.Sprintf(`count(p.deny) == 0 with input as {"service": {"name": %q, "port": 20}%s}`, name, params)
	}
	const some, unsetMax = `, "params": {"nested": {}}`, "reads input.params.max, which production sets"
	wants := map[string]string{
		allows("direct", ""):                        `p.rego:5: policy "p" ` + unsetMax,
		allows("direct", some):                      "testing.hook_input(data.registrar.p.defaults",
		allows("indexed", ""):                       "reads input.params.mode,",
		allows("alias", some):                       unsetMax,
		allows("helper", ""):                        `limits.rego:2: policy "p" ` + unsetMax,
		allows("get", ""):                           "input.params.max",
		allows("direct", `, "params": {"max": 30}`): "",
		allows("other", ""):                         "",
		allows("get", some):                         "",
		allows("false", ""):                         "",
		allows("nested", some):                      "",
		`"off" in p.deny with input as {"service": {"name": "not"}, "params": {}}`:                                "",
		`"high" in p.deny with input as testing.hook_input(p.defaults, {"service": {"name": "get", "port": 20}})`: "",
		`not data.registrar.lib.limits.is_high with input.service.port as 20`:                                     "",

		// These hold in production too, or do on one line only.
		`count(p.deny) == 0 with input.service as {"name": "direct", "port": 1}`:                    "",
		`not p.deny.high with input.service as {"name": "alias", "port": 1}`:                        "",
		`every port in [1, 2] { is_allowed({"name": "direct", "port": port}) }`:                     "",
		`every port in [1, 20] { is_allowed({"name": "direct", "port": port}) }`:                    unsetMax,
		`is_allowed({"name": "direct", "port": 1}); ` + allows("direct", ""):                        unsetMax,
		`is_allowed({"name": "direct", "port": 1}); ` + allows("direct", `, "params": {"max": 30}`): "",

		`p.deny`: "this line cannot fail: p.deny is a set, which is true even when it is empty; write count(p.deny) > 0",
		`not p.deny with input.service.port as 2`:   "this line cannot pass",
		`tags := p.add_tags; tags`:                  "this line cannot fail",
		`p.set with input.service.port as 2`:        "p.set is an object",
		`count(p.deny)`:                             "a count is true even when it is 0",
		`p.deny != []`:                              "cannot fail: p.deny is a set, which equals no array",
		`is_denied`:                                 "p_test.rego:4: this line cannot fail",
		`p.deny == set()`:                           "",
		`p.add_tags.t with input.service.port as 1`: "",
		`p.set.meta.a with input.service.port as 1`: "",
		`not p.is_web`:                              "",
	}
	tests := "package registrar.p_test\nimport data.registrar.p\nimport data.registrar.lib.testing\nis_denied if p.deny\n" +
		"is_allowed(s) if count(p.deny) == 0 with input as {\"service\": s}\n"
	bodies := map[string]string{}
	for body := range wants {
		name := fmt.Sprintf("test_%d", len(bodies))
		bodies["registrar.p_test."+name] = body
		tests += fmt.Sprintf("%s if { %s }\n", name, body)
	}
	dir := t.TempDir()
	testenv.WriteFile(t, filepath.Join(dir, "p.rego"), policyWithParams)
	testenv.WriteFile(t, filepath.Join(dir, "limits.rego"), "package registrar.lib.limits\nis_high if input.service.port > input.params.max\n")
	testenv.WriteFile(t, filepath.Join(dir, "p_test.rego"), tests)
	report, err := policy.Test(t.Context(), policy.TestOptions{Options: policy.Options{Paths: []string{dir}}})
	testenv.Must(t, err)
	if len(report.Results) != len(wants) {
		t.Errorf("%d results for %d tests", len(report.Results), len(wants))
	}
	for _, r := range report.Results {
		if want := wants[bodies[r.Name]]; r.Passed != (want == "") || !strings.Contains(r.Detail, want) {
			t.Errorf("%s\n got %q\nwant %q", bodies[r.Name], r.Detail, want)
		}
	}
}
