package policy_test

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/policy"
)

func TestReadsOfProbesThatCanHaveNoValue(t *testing.T) {
	const unseen = ` of policy "shop" reads input.probes, which only set, add_tags and remove_tags can see`
	for rules, want := range map[string]string{
		`deny contains "x" if input.probes.role.code == 503`:                         "p/shop.rego:2: deny" + unseen,
		`warn contains "x" if not input.probes`:                                      "p/shop.rego:2: warn" + unseen,
		`registrar_firm_deny contains "x" if object.get(input, ["probes", "a"], 0)`:  "p/shop.rego:2: registrar_firm_deny" + unseen,
		`reject_checks contains {"id": "c", "reason": input.probes[_].error}`:        "p/shop.rego:2: reject_checks" + unseen,
		`registrar_claims contains {"key": input.probes.role.output, "holder": "a"}`: "p/shop.rego:2: registrar_claims" + unseen,
		"add_tags contains `a` if up\ndeny contains `x` if up\nup if input.probes.a": "p/shop.rego:4: deny" + unseen,
		`add_tags contains "a" if input.probes.role.cde == 200`:                      `p/shop.rego:2: the result of a probe has no field "cde"; did you mean "code"?`,
		`add_tags contains r.body if some r in input.probes`:                         `no field "body"; there are: code, output, json, error`,
		"role := input.probes.role\nset.meta.a := role.ouptut":                       `p/shop.rego:3: the result of a probe has no field "ouptut"`,
		`add_tags contains object.get(input.probes.role, "eror", "up")`:              `no field "eror"`,
		`add_tags contains "a" if input.probe.role.code == 200`:                      "undefined ref: input.probe",
	} {
		t.Run(want, func(t *testing.T) {
			_, err := policy.Load(t.Context(), inFolder(t, shop(rules)))
			testenv.WantError(t, err, want)
		})
	}
}

func TestADenialMayAskTheLibraryForItsTags(t *testing.T) {
	rules := "import data.registrar.tags\ndeny contains `no` if count(tags.add_tags) == 0 with input.params as tags.defaults"
	if got := judge(t, inFolder(t, shop(rules)), web(), ""); got != "deny shop: no" {
		t.Errorf("got %s", got)
	}
}

func TestWhichProbesPoliciesRead(t *testing.T) {
	opts := inFolder(t, and(shop(`defaults := {"one": "b", "many": {"c": "x"}}
		add_tags contains input.probes.a.json.any.thing
		add_tags contains input.probes[input.params.one].output
		add_tags contains tag if { some name, tag in input.params.many; input.probes[name].error }
		add_tags contains object.get(input, ["probes", "d", "output"], "none")
		add_tags contains name if some name, _ in input.probes
		remove_tags contains input.probes.a.output`), "off.rego", "package registrar.off\nadd_tags contains input.probes.e.output"))
	opts.Policies = map[string]policy.Config{
		"tags": {Params: params{"from_probe": params{"role": params{"200": "primary"}}}},
		"off":  {Settings: hooks.Settings{Mode: hooks.Off}},
	}
	var got []string
	opts.Found = func(found policy.Findings) {
		for _, use := range found.Probes {
			got = append(got, fmt.Sprint(use))
		}
	}
	_, err := policy.Load(t.Context(), opts)
	testenv.Must(t, err)
	want := []string{"{shop a p/shop.rego 3}", "{shop b p/shop.rego 4}", "{shop c p/shop.rego 5}", "{shop d p/shop.rego 6}", "{tags role  0}"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
