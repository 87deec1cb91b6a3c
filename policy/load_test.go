package policy_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/policy"
)

type (
	files  = map[string]string
	params = map[string]any
)

// shop makes a policy whose rules start on line 2.
func shop(rules string) files { return files{"shop.rego": "package registrar.shop\n" + rules} }

func and(f files, name, content string) files {
	f[name] = content
	return f
}

const denies = `deny contains "no" if input.service.port == 80` + "\n"

// inFolder writes files to the folder p of a new working directory.
func inFolder(t *testing.T, f files) policy.Options {
	t.Chdir(t.TempDir())
	for name, content := range f {
		testenv.WriteFile(t, "p/"+name, content)
	}
	return policy.Options{Paths: []string{"p"}}
}

func web() model.Service {
	return model.Service{
		Name: "web", Address: "10.0.0.5", Port: 80, Tags: []string{"v1"},
		Checks: []model.Check{{ID: "c", HTTP: "http://10.0.0.5:80/up", Interval: "10s"}},
	}
}

// judge sums up a decision in one line: the verdict, the changes, the messages.
func judge(t *testing.T, opts policy.Options, s model.Service, version string) string {
	t.Helper()
	loaded, err := policy.Load(t.Context(), opts)
	testenv.Must(t, err)
	chain, err := hooks.NewChain(hooks.Options{Hooks: loaded})
	testenv.Must(t, err)
	d := chain.Admit(t.Context(), model.Request{Service: s, Environment: model.Environment{ConsulVersion: version, Node: model.Node{Datacenter: "dc1"}}})
	words := []string{string(d.Verdict)}
	for _, c := range d.Changes {
		words = append(words, fmt.Sprintf("%s=%s", c.Path, c.To))
	}
	for _, r := range d.RejectedChecks {
		words = append(words, fmt.Sprintf("rejected %s: %s", r.ID, r.Reason))
	}
	for _, m := range d.Warnings {
		words = append(words, "warning "+m.String())
	}
	return strings.TrimSpace(strings.Join(append(words, d.Reason()), " "))
}

func TestLoadErrors(t *testing.T) {
	for _, tc := range []struct {
		files files
		want  string
	}{
		{files{"README.md": ""}, "p: no policy here"},
		{files{"shop.rego": ""}, "p/shop.rego:"},
		{shop(`x := 1`), `p/shop.rego:1: policy "shop" has none of the rules`},
		{shop(`registrar_firm_deny := "no"`), "p/shop.rego:2: registrar_firm_deny must be a set"},
		{shop(`registrar_firm_deny contains input.params.text`), "p/shop.rego:2: input.params.text has no value"},
		{shop(`registrar_firm contains "no"`), "names that start with registrar_ are reserved"},
		{and(shop(denies), "x.rego", "package main\nregistrar_firm_deny contains `no`"), "registrar_firm_deny in package main has no effect"},
		{shop(denies + `registrar_edits_exempt contains "web"`), "p/shop.rego:3: registrar_edits_exempt must be true or false"},
		{shop(denies + `registrar_edits_exempt := "yes"`), "p/shop.rego:3: registrar_edits_exempt must be true or false"},
		{shop(denies + `registrar_edits_exempt if input.service.port == 80`), "can read input.params and not input.service.port"},
		{shop(`deny contains "x" if {`), "p/shop.rego:2: unexpected eof"},
		{shop(`deny[msg] { msg := "x" }`), "p/shop.rego:2: this is Rego v0 syntax; convert it with `opa fmt --write --v0-v1 p/shop.rego`"},
		{shop(`deny contains "x" { true }`), "p/shop.rego:2: this is Rego v0 syntax"},
		{shop(`deny[msg] if msg := "x"`), "p/shop.rego:2: deny must be a set"},
		{shop(`deny if input.service.port == 80`), "p/shop.rego:2: deny must be a set"},
		{shop(`warn := "x"`), "p/shop.rego:2: warn must be a set"},
		{shop(`deny(x) := {x}`), "p/shop.rego:2: deny cannot be a function"},
		{shop(`set.tags contains "x"`), "p/shop.rego:2: set must be an object"},
		{shop(denies + `denny contains "x"`), "p/shop.rego:3: nothing refers to denny"},
		{shop(denies + `violation contains "x"`), "p/shop.rego:3: nothing refers to violation"},
		{shop(denies + `deny_foo contains "x"`), "p/shop.rego:3: nothing refers to deny_foo"},
		{shop(denies + `add_tag contains "x"`), "did you mean add_tags?"},
		{shop(denies + `registrar_x := 1`), "p/shop.rego:3: registrar_x: names that start with registrar_ are reserved"},
		{files{"m.rego": "package main\n" + denies}, "p/m.rego:2: deny in package main has no effect"},
		{and(shop(denies), "m.rego", "package main\n"+denies+"allow if count(deny) == 0"), "p/m.rego:2: deny in package main"},
		{and(shop(denies), "m.rego", "package registar.m\nset.port := 1"), "p/m.rego:2: set in package registar.m"},
		{and(shop(denies), "m.rego", "package registrar.lib.m\n"+denies), "p/m.rego:2: deny in package registrar.lib.m"},
		{and(shop(denies), "m.rego", "package registrar.smoke_test\n"+denies), "p/m.rego:2: deny in package registrar.smoke_test"},
		{shop("deny contains 1 if {\n\tinput.params.max\n}"), "p/shop.rego:3: input.params.max has no value"},
		{shop("import input.params\ndefaults := {\"max\": 1}\ndeny contains 1 if params.mxa"), `p/shop.rego:4: input.params.mxa has no value: add it to the defaults rule of policy "shop"; did you mean "max"?`},
		{shop("p := input.params\ndeny contains 1 if p.max"), "p/shop.rego:3: input.params.max has no value"},
		{and(shop("deny contains 1 if data.h.big"), "h.rego", "package h\nbig if input.params.max"), "p/h.rego:2: input.params.max has no value"},
		{shop("default p := {}\np := input.params\ndeny contains 1 if p.max"), "p/shop.rego:4: input.params.max has no value"},
		{shop("h := input.params.max\nset.port := 1 if input.service.port == 2\nelse := h"), "p/shop.rego:2: input.params.max has no value"},
		{shop(denies + "r[t].a if some t in [1]\nr[t].b if { some t in [1]; r[_].a }"), "p/shop.rego:4: rule r is recursive"},
		{shop(denies + "r[t].a if some t in [1]\nr.x.b if h\nh if r[_].a"), "p/shop.rego:5: rule h is recursive"},
		{shop(denies + "r[t].a if some t in [1]\nr[t].b if r[t].a\nwarn := r"), "p/shop.rego:4: rule r is recursive"},
		{shop(`deny contains "x" if not input.service.nmae`), "p/shop.rego:2: undefined ref: input.service.nmae"},
		{shop(`deny contains "x" if input.service.port == "80"`), "p/shop.rego:2: match error"},
		{shop(`deny contains "x" if input.service.checks[_].intervall`), "p/shop.rego:2: undefined ref"},
		{shop("deny contains c.id if {\nsome c in input.service.checks\nnot c.timeuot\n}"), "p/shop.rego:4: undefined ref: c.timeuot"},
		{shop("deny contains 1 if {\nevery c in input.service.checks { c.timeuot }\n}"), "p/shop.rego:3: undefined ref: c.timeuot"},
		{shop("s := input.service\ndeny contains 1 if s.nmae"), "p/shop.rego:3: undefined ref"},
		{shop(`deny contains $"{input.node.dc}"`), "p/shop.rego:2: undefined ref: input.node.dc"},
		{shop(`set.port := input.service.proxy.local_port`), "p/shop.rego:2: undefined ref"},
		{shop(`deny contains 1 if http.send({})`), "p/shop.rego:2: http.send is not available"},
		{shop(`deny contains 1 if time.now_ns() > 0`), "p/shop.rego:2: time.now_ns is not available"},
		{shop(`deny contains opa.runtime().env`), "p/shop.rego:2: opa.runtime is not available"},
		{and(shop(denies), "d.json", "{]"), "p/d.json:1: not JSON"},
		{and(and(shop(denies), "a.json", `{"x": 1}`), "b.yaml", "x: 2"), "p/b.yaml: data.x is also set"},
		{and(shop(denies), "d.json", `{"registrar": {"shop": {"deny": []}}}`), "p/shop.rego:2: conflicting rule"},
	} {
		t.Run(tc.want, func(t *testing.T) {
			_, err := policy.Load(t.Context(), inFolder(t, tc.files))
			testenv.WantError(t, err, tc.want)
		})
	}
}

func TestGoodPoliciesLoad(t *testing.T) {
	for name, f := range map[string]files{
		"plain":            shop("import rego.v1\n" + denies),
		"Windows":          {"shop.REGO": "\ufeffpackage registrar.shop\r\n\r\ndeny contains \"no\"\r\n"},
		"litter":           and(and(shop(denies), "shop.rego~", "{"), ".hidden/x.rego", "{"),
		"two files":        and(shop("deny contains m"), "sub/more.rego", "package registrar.shop\nm := \"no\""),
		"a used near miss": shop("violation contains \"no\"\ndeny := violation"),
		"a list":           shop("default deny := []\ndeny := [{\"msg\": \"no\"}] if input.service.port == 80"),
		"imported deny":    and(shop("import data.main\ndeny := main.deny"), "m.rego", "package main\n"+denies),
		"part of a helper": and(shop("import data.registrar.lib.h\ndeny contains h.m"), "h.rego", "package registrar.lib.h\nm := \"no\"\n"+denies),
		"unused helper":    and(shop(denies), "h.rego", "package registrar.lib.h\nset := {1}"),
		"std":              shop("import data.registrar.lib.std\ndeny contains \"no\" if std.in_network(\"10.0.0.0/8\", input.service.address)"),
		"another policy":   shop("import data.registrar.naming\ndeny contains \"no\" if {\ncount(naming.deny) > 0 with input.params as object.union(naming.defaults, {\"prefix\": \"x\"})\n}"),
		"test package":     and(shop(denies), "shop_test.rego", "package registrar.shop_test\ntest_a if time.now_ns()"),
		"tests inside":     and(shop(denies), "shop_test.rego", "package registrar.shop\ndenied if count(deny) > 0\n# METADATA\n# title: t\ntest_a if denied with input.service.port as 80"),
		"metadata":         {"shop.rego": "# METADATA\n# title: Shop\npackage registrar.shop\n\n# METADATA\n# title: \"no\"\ndeny contains rego.metadata.rule().title"},
		"data":             and(and(shop("deny contains data.teams.word if data.port == input.service.port"), "teams/data.yaml", "word: \"no\""), "x.json", `{"port": 80}`),
		"open maps":        shop("deny contains \"no\" if {\nnot input.service.meta.team\nnot input.source.attributes.labels.a\nnot input.service.proxy.config.a.b\nnot input.service.tagged_addresses.wan.port\nnot input.service.connect.sidecar_service.port\n}"),
		"every":            shop("deny contains \"no\" if {\nevery i, c in input.service.checks { i >= 0; every _, h in object.get(c, \"header\", {}) { h[0] } }\nevery v in input.service.meta { v != \"\" }\nevery x in [] { x.a }\n}"),
		"annotated schema": shop("# METADATA\n# schemas:\n#   - input: schema.input\n" + denies),
		"a bound key":      shop("r[t].a if some t in [1]\nr[t].b if { some t in [1]; r[t].a }\ndeny contains \"no\" if r[_].b"),
		"used in an else":  shop("denied := {\"no\"}\ndeny := set() if input.service.port == 1\nelse := denied"),
		"optional param":   shop(`deny contains object.get(input.params, "word", "no")`),
	} {
		t.Run(name, func(t *testing.T) {
			if got := judge(t, inFolder(t, f), web(), ""); got != "deny shop: no" {
				t.Errorf("got %s", got)
			}
		})
	}
}

func TestAnswers(t *testing.T) {
	for rules, want := range map[string]string{
		`set.checks[c.id].timeout := "2s" if some c in input.service.checks`:     `allow /checks/c/timeout="2s"`,
		`set.checks.new.ttl := "2s" if false`:                                    `allow`,
		`set.weights.passing := 2 if false`:                                      `allow`,
		`set.checks.c := null`:                                                   `allow /checks/c=null`,
		`set.tags := ["z", "a"]`:                                                 `allow /tags=["z","a"]`,
		`set.tags := []`:                                                         `allow /tags=[]`,
		`add_tags := {"z", "a", $"dc-{input.node.datacenter}"}`:                  `allow /tags=["v1","a","dc-dc1","z"]`,
		`warn contains {"msg": "hm", "severity": 1}`:                             `allow warning shop: hm`,
		`add_tags contains $"t-{input.service.meta.team}"`:                       `error shop: add_tags holds <undefined>`,
		`set.meta[$"{input.service.meta.team}"] := "x"`:                          `error shop: set holds <undefined>`,
		`set.prot := 1`:                                                          `error shop: set has the unknown field "prot"`,
		`deny contains 1`:                                                        `error shop: each item of deny`,
		`deny := x if x := input.service.meta`:                                   `error shop: deny must be a list`,
		`deny contains "x" if time.parse_duration_ns(input.service.name) > 0`:    `error shop: p/shop.rego:2: time.parse_duration_ns`,
		"set.port := 1 if input.service.name\nset.port := 2 if input.service.id": `error shop: p/shop.rego:`,
	} {
		t.Run(want, func(t *testing.T) {
			got := judge(t, inFolder(t, shop(rules)), web(), "")
			if got != want && (!strings.HasPrefix(want, "error") || !strings.HasPrefix(got, want)) {
				t.Errorf("%s gave %s", rules, got)
			}
		})
	}
}

func TestTimeout(t *testing.T) {
	opts := inFolder(t, shop("r := numbers.range(1, 10000)\ndeny contains \"x\" if { some a in r; some b in r; a + b < 0 }"))
	opts.Policies = map[string]policy.Config{"shop": {Settings: hooks.Settings{Timeout: 20 * time.Millisecond}}}
	testenv.WantText(t, judge(t, opts, web(), ""), "error shop: it did not finish within its timeout of 20ms")
}

func TestOwnPolicyReplacesTheEmbeddedOne(t *testing.T) {
	opts := inFolder(t, files{"c.rego": "package registrar.compat\nwarn contains \"mine\""})
	s := web()
	s.Checks[0].TLSSkipVerify = true
	if got := judge(t, opts, s, "0.7.0"); got != "allow warning compat: mine" {
		t.Errorf("got %s", got)
	}
}
