package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/policy"
)

// rulesOver makes a policy of a body on line 3 and some helpers, beside data.org.
func rulesOver(org, body, helpers string) files {
	return and(shop("import data.org import input.service\ndeny contains \"no\" if { "+body+" }\n"+helpers), "org/data.yaml", org)
}

const withOverrides = `settings := object.union(org.all, object.get(org.teams, service.meta.team, {}))`

func TestDataOfATypeThatCannotWork(t *testing.T) {
	const quoted = ` is a string, and this line compares it with a number; write the number without quotes`
	const byNumber = `, and this line looks up a number in it; write "… in" to search a list, and $"{…}" to make a key`
	const noDash = ` is a string, and this line goes through it as a list or an object; a list of one needs its dash or its brackets too`
	for _, tc := range []struct{ org, body, helpers, want string }{
		{`max: "9000"`, `service.port > org.max`, "", "3: data.org.max" + quoted},
		{`max: "9000"`, `not org.max >= service.port`, "", "3: data.org.max" + quoted},
		{`max: "9000"`, `service.port == org.max`, "", "3: data.org.max" + quoted},
		{`max: "3"`, `m := org.max; count(service.tags) > m`, "", "3: data.org.max" + quoted},
		{`max: "3"`, `org.max > 0`, "", "3: data.org.max" + quoted},
		{`max: "9000"`, `service.port > object.get(data.org, "max", 1)`, "", "3: data.org.max" + quoted},
		{`a: {max: "9000"}`, `service.port > object.get(org, ["a", "max"], 1)`, "", "3: data.org.a.max" + quoted},
		{`max: "9000"`, `service.port > limit`, "default limit := 1\nlimit := org.max", "3: data.org.max" + quoted},
		{`max: "9000"`, `above(service, org)`, "above(s, o) if s.port > o.max", "4: data.org.max" + quoted},
		{`max: "9000"`, `service.port > limit("max")`, "limit(key) := org[key]", "3: data.org.max" + quoted},
		{`max: "9000"`, `org.max != null; service.port > org.max`, "", "3: data.org.max" + quoted},
		{`{a: {max: 1}, b: {max: "2"}}`, `service.port > org[service.meta.team].max`, "", "3: data.org.b.max" + quoted},
		{`{a: {max: 1}, b: {max: }}`, `some t in org; service.port < t.max`, "", "3: data.org.b.max is null, and this line compares it with a number"},
		{`ports: [22, "23"]`, `service.port in org.ports`, "", "3: data.org.ports[1]" + quoted},
		{`ports: ["22"]`, `every p in org.ports { p != service.port }`, "", "3: data.org.ports[0]" + quoted},
		{`ports: ["22"]`, `ports[service.port]`, "ports contains p if some p in org.ports", "3: data.org.ports[0]" + quoted},
		{`ports: ["22"]`, `service.port in {p | some p in org.ports}`, "", "3: data.org.ports[0]" + quoted},
		{`ports: ["22"]`, `service.port in array.concat([1], org.ports)`, "", "3: data.org.ports[0]" + quoted},
		{`blocked: web`, `service.name in org.blocked`, "", "3: data.org.blocked" + noDash},
		{"blocked:\n  -web", `some n in org.blocked; n == service.name`, "", "3: data.org.blocked" + noDash},
		{`blocked: web`, `count(org.blocked) > 0; org.blocked[_] == service.name`, "", "3: data.org.blocked" + noDash},
		{`{a: [x], b: web}`, `service.name in org[service.meta.team]`, "", "3: data.org.b" + noDash},
		{"blocked:\n- web:", `service.name in org.blocked`, "", "3: data.org.blocked[0] is an object, and this line compares it with a string"},
		{`blocked: [web, 404]`, `some t in service.tags; t in org.blocked`, "", "3: data.org.blocked[1] is a number, and this line compares it with a string; quote it"},
		{`blocked: [web]`, `org.blocked[service.name]`, "", `3: data.org.blocked is a list, and this line looks up a key in it; write "… in" to search a list`},
		{`ports: [22]`, `org.ports[service.port]`, "", "3: data.org.ports is a list" + byNumber},
		{`ports: {22: ssh}`, `org.ports[service.port]`, "", "3: data.org.ports is an object" + byNumber},
		{`teams: [a]`, `some t in org.teams; service.port > t.max`, "", "3: data.org.teams[0] is a string, and this line looks up a key in it"},
		{`open: no`, `not org.open`, "", "3: data.org.open is a string, and this line takes it as a condition, which any string meets; write false, without quotes"},
		{`strict: yes`, `org.strict == true`, "", "3: data.org.strict is a string, and this line compares it with a boolean; write true, without quotes"},
		{`max: 5`, `service.meta.n > org.max`, "", "3: data.org.max is a number, and this line compares it with a string; to order numbers, pass that to to_number"},
		{`keys: [{a: b}]`, `some k in org.keys; service.meta[k]`, "", "3: data.org.keys[0] is an object, and this line looks it up among keys that are strings"},
		{`tiers: [1, 2]`, `service.meta.tier in org.tiers`, "", "3: data.org.tiers[0] is a number, and this line compares it with a string; quote it"},
		{`versions: [1.10]`, `service.meta.v in org.versions`, "", "3: data.org.versions[0] is a number, and this line compares it with a string; quote it"},
		{`commits: [1234e56]`, `service.meta.v in org.commits`, "", "3: data.org.commits[0] is a number, and this line compares it with a string; quote it"},
		{`{on: true, max: x}`, `org.on; service.port > org.max`, "", "3: data.org.max is a string, and this line compares it with a number"},
		{`{on: false, max: "9"}`, `not org.on; not org.on == true; service.port > org.max`, "", "3: data.org.max" + quoted},
		{`{key: max, max: x}`, `service.port > org[org.key]`, "", "3: data.org.max is a string, and this line compares it with a number"},
		{`l: [{k: a, v: 1}, {k: a, v: "2"}]`, `some r in org.l; r.k == "a"; service.port > r.v`, "", "3: data.org.l[1].v" + quoted},
		{`l: [{k: a, v: web}]`, `some r in org.l; r.k == "a"; service.name in r.v`, "", "3: data.org.l[0].v" + noDash},
		{`l: [{k: a, v: [x]}, {k: b, v: web}]`, `some r in org.l; r.k == service.meta.team; service.name in r.v`, "", "3: data.org.l[1].v" + noDash},
		{`ports: ["22"]`, `service.port > max(org.ports)`, "", "3: data.org.ports[0]" + quoted},
		{`ports: ["22"]`, `service.port in {p | some p in org.ports} | {23}`, "", "3: data.org.ports[0]" + quoted},
		{`ports: ["22"]`, `count({service.port} & {p | some p in org.ports}) > 0`, "", "3: data.org.ports[0]" + quoted},
		{`ports: ["22"]`, `count({service.port} - {p | some p in org.ports}) > 0`, "", "3: data.org.ports[0]" + quoted},
		{`{all: {max: 1}, teams: {a: {max: "2"}}}`, `service.port > settings.max`, withOverrides, "3: data.org.teams.a.max" + quoted},
		{`prefix: [a]`, `startswith(service.name, org.prefix)`, "", "3: data.org.prefix is a list, and this line passes it to startswith, which takes a string"},
	} {
		if got := loadResult(t, inFolder(t, rulesOver(tc.org, tc.body, tc.helpers))); got != "p/shop.rego:"+tc.want {
			t.Errorf("%s under %s\n got %s\nwant %s", tc.org, tc.body, got, tc.want)
		}
	}
}

func TestDataOfSeveralTypesOnPurpose(t *testing.T) {
	for _, tc := range []struct{ org, body, helpers string }{
		{`max: "79"`, `service.port > to_number(org.max)`, ""},
		{`max: "79"`, `service.port > number(org.max)`, "number(x) := x if is_number(x)\nelse := to_number(x)"},
		{`blocked: web`, `service.name in list(org.blocked)`, "list(x) := x if is_array(x)\nelse := [x]"},
		{`blocked: "*"`, `matches`, "matches if org.blocked == \"*\"\nmatches if service.name in org.blocked"},
		{`blocked: [web]`, `matches`, "matches if org.blocked == \"*\"\nmatches if service.name in org.blocked"},
		{`max: 79`, `org.max != "none"; service.port > org.max`, ""},
		{`{a: {max: false}, b: {max: 79}}`, `some t in org; t.max; service.port > t.max`, ""},
		{`rules: [{on: port, is: 80}, {on: name, is: "^d"}]`, `some r in org.rules; breaks(r)`,
			"breaks(r) if { r.on == \"port\"; service.port == r.is }\nbreaks(r) if { r.on == \"name\"; regex.match(r.is, service.name) }"},
		{`{_comment: ours, a: {max: 79}, b: {}, c: }`, `some t in org; service.port > t.max`, ""},
		{`{a: [web], b: }`, `service.name in org[_]`, ""},
		{`ports: {80: x}`, `org.ports[$"{input.service.port}"]`, ""},
		{`modes: {web: "off"}`, `org.modes[service.name]`, ""},
		{`strict: yes`, `org.strict`, ""},
		{`pair: [web, 80]`, `service.name == org.pair[0]; service.port == org.pair[1]`, ""},
		{`pair: [web, 80]`, `[n, p] := org.pair; service.name == n; service.port == p`, ""},
		{`{names: [web], ports: [80]}`, `some i, n in org.names; n == service.name; org.ports[i] == service.port`, ""},
		{`{name: web, port: 80}`, `every field, value in org { service[field] == value }`, ""},
		{`{name: web, port: 80}`, `is("name"); is("port")`, "is(field) if service[field] == org[field]"},
		{`{name: web, port: 80}`, `some field in ["name", "port"]; service[field] == org[field]`, ""},
		{`max: "9"`, `above with data.org.max as 1`, "above if service.port > org.max"},
	} {
		if got := judge(t, inFolder(t, rulesOver(tc.org, tc.body, tc.helpers)), web(), "1.7.3"); !strings.HasPrefix(got, "deny") {
			t.Errorf("%s under %s gave %s", tc.org, tc.body, got)
		}
	}
}

func TestALineIsNotHeldAgainstWhatNeverComesToIt(t *testing.T) {
	for _, tc := range []struct{ org, body, helpers string }{
		{`l: [{name: max, value: 79}, {name: owner, value: ops}]`, `service.port > setting("max")`, "setting(n) := s.value if { some s in org.l; s.name == n }"},
		{`{blocked_a: [web], version: 3}`, `some k, v in org; startswith(k, "blocked_"); service.name in v`, ""},
		{`{blocked_a: [web], version: 3}`, `some k, v in org; k != "version"; service.name in v`, ""},
		{`{max_web: 79, owner: me}`, `service.port > org[sprintf("max_%s", [service.name])]`, ""},
		{`{max: 79, owner: me}`, `service.port > org[input.params.key]`, `defaults := {"key": "max"}`},
		{`{_comment: by name, web: 79}`, `service.port > org[service.name]`, ""},
		{`{$schema: s.json, web: [80]}`, `service.port in org[service.name]`, ""},
		{`{max: 79, owner: me}`, `service.port > conf("max"); conf("owner")`, "conf(\"max\") := org.max\nconf(\"owner\") := org.owner"},
		{`{max: 79, owner: me}`, `service.port > conf("max")`, "conf(k) := org.max if k == \"max\"\nconf(k) := org.owner if k == \"owner\""},
		{`{on: false, max: ""}`, `not above`, "above if { service.port > 0; org.on; service.port > org.max }"},
		{`{mode: names, limit: [a]}`, `not above`, "by_port if org.mode == \"ports\"\nabove if { by_port; service.port > org.limit }"},
		{`{share: 0.50, most: 1e6}`, `service.port > org.share; service.port < org.most`, ""},
	} {
		if got := judge(t, inFolder(t, rulesOver(tc.org, tc.body, tc.helpers)), web(), "1.7.3"); !strings.HasPrefix(got, "deny") {
			t.Errorf("%s under %s gave %s", tc.org, tc.body, got)
		}
	}
}

func TestParametersOfATypeThatCannotWork(t *testing.T) {
	const rules = "defaults := {\"max\": null, \"ports\": [], \"teams\": {}}\n" +
		"deny contains 1 if { input.params.max != null; input.service.port > input.params.max }\n" +
		"deny contains 2 if input.service.port in input.params.ports\n" +
		"deny contains 3 if input.service.name in input.params.teams[_].blocked\n"
	for want, configured := range map[string]params{
		"": {"max": 1, "ports": []any{1}, "teams": params{"a": params{"blocked": []any{"x"}}}},
		"p/shop.rego:3: input.params.max is a string":             {"max": "1"},
		"p/shop.rego:4: input.params.ports[0] is a string":        {"ports": []any{"1"}},
		"p/shop.rego:5: input.params.teams.a.blocked is a string": {"teams": params{"a": params{"blocked": "x"}}},
	} {
		opts := inFolder(t, shop(rules))
		opts.Policies = map[string]policy.Config{"shop": {Params: configured}}
		if got, _, _ := strings.Cut(loadResult(t, opts), ","); got != want {
			t.Errorf("%v gave %q, not %q", configured, got, want)
		}
	}
}

func TestMisspeltAndRepeatedKeys(t *testing.T) {
	const perTeam, misspelt = `service.port > org[service.meta.team].max_port`, "; is one of them misspelt?"
	for _, tc := range []struct{ org, body, helpers, want string }{
		{`{a: {max_port: 1}, b: {max_prot: 1}}`, perTeam, "", `3: data.org.b has no "max_port", which this line reads, but has "max_prot"` + misspelt},
		{`a: {maxPort: 1}`, perTeam, "", `3: data.org.a has no "max_port", which this line reads, but has "maxPort"` + misspelt},
		{`bloked: []`, `service.name in object.get(org, "blocked", [])`, "", `3: data.org has no "blocked", which this line reads, but has "bloked"` + misspelt},
		{`{a: {min_port: 1}, b: {}}`, perTeam, "", ""},
		{`a: {max_ports: [1]}`, `h`, "h if " + perTeam + "\nh if org[_].max_ports", ""},

		{`{}`, `named(service)`, `named(s) if s.nam`, `4: this part of the input has no field "nam"`},
		{`{}`, `some c in service.checks; object.get(c, "timeuot", "") == ""`, "", `3: this part of the input has no field "timeuot"`},
		{`{}`, `timed(service); timed(service.checks[_])`, `timed(x) if x.timeout`, ""},
		{`{}`, `team(service.meta); object.get(input, ["caller", "uid"], 0) > 0`, `team(m) if m.team`, ""},

		{`{}`, `true`, "defaults := {\n\"a\": 1,\n\"max\": 1, # one\n\"b\": 2,\n\"max\": 2,\n}", "8: the key \"max\" is repeated, so its first value would be dropped"},
		{`{}`, `{"x": {1: 2, 1: 3}}`, "", "3: the key 1 is repeated, so its first value would be dropped"},
		{`{}`, `true`, "o := {\n\"a\": (1 + 2) * 3, # b: \"c\"\n\"b\": \"a\" in {\"a\"}, (\"c\"): $\"{1}:\", \"d\": {k: 1 | k := \":\"}[\":\"], \"e\": concat(\":\", []), \"f\": -1}", ""},
	} {
		if got := strings.TrimPrefix(loadResult(t, inFolder(t, rulesOver(tc.org, tc.body, tc.helpers))), "p/shop.rego:"); got != tc.want {
			t.Errorf("%s under %s\n got %s\nwant %s", tc.org, tc.body, got, tc.want)
		}
	}
}

func TestCallsThatMultiplyAreFollowedOnlySoFar(t *testing.T) {
	helpers := "f0(x) := x\n"
	for i := range 40 {
		helpers += fmt.Sprintf("f%d(x) := f%d(x.a) if f%[2]d(x.b)\n", i+1, i)
	}
	if got := loadResult(t, inFolder(t, rulesOver("a: {}", "f40(org)", helpers))); got != "" {
		t.Error(got)
	}
}

func TestDataThatChangesItsShape(t *testing.T) {
	found := func(f files) (found policy.Findings) {
		opts := inFolder(t, f)
		opts.Found = func(f policy.Findings) { found = f }
		_, err := policy.Load(t.Context(), opts)
		testenv.Must(t, err)
		return found
	}
	const perTeam = `service.port > org[service.meta.team].max`
	const perItem = `some team in org.l; service.port > team.max`
	const lostFromLast = "3: data.org[_].max is in use and would be lost from the last entry that has it"
	for _, tc := range []struct{ before, after, body, helpers, want string }{
		{`l: [a, b]`, `l: a b`, `count(org.l) < 3`, "", "3: data.org.l is in use and would be a string, where it was a list"},
		{`l: [a]`, `l: {x: a}`, `service.name in org.l`, "", "3: data.org.l is in use and would be an object, where it was a list"},
		{`l: [a]`, `l: [a, {b: c}]`, `json.marshal(org.l)`, "", "3: data.org.l[_] is in use and would be an object, where it was a string"},
		{`mode: strict`, `mode: [strict]`, `org.mode == "strict"`, "", "3: data.org.mode is in use and would be a list, where it was a string"},
		{`open: false`, `open: never`, `not org.open`, "", "3: data.org.open is in use and would be a string, where it was a boolean"},
		{`a: {max: 1}`, `a: {maximum: 1}`, perTeam, "", "3: data.org[_].max is in use and would be lost"},
		{`l: [a]`, `m: 1`, `service.name in l`, "default l := []\nl := org.l", "5: data.org.l is in use and would be lost"},
		{`l: [a]`, `l: []`, `service.name in org.l`, "", ""},
		{`l: []`, `l: [a, "1", "no"]`, `service.name in org.l`, "", ""},
		{`l: [a]`, `m: 1`, `service.name in object.get(org, "l", [])`, "", ""},
		{`l: [a]`, `l: a`, `is_array(org.l)`, "", ""},
		{`l: [a]`, `l: "*"`, `h`, "h if org.l == \"*\"\nh if service.name in org.l", ""},
		{`{l: [a], other: 1}`, `{l: [b], other: [x]}`, `service.name in org.l`, "", ""},
		{`a: {max: 1}`, `{a: {max: 2}, b: {}}`, perTeam, "", ""},
		{`a: {max: 1}`, `{}`, perTeam, "", ""},
		{`{a: {max: 1}, b: {owner: x}}`, `{a: {limits: {max: 1}}, b: {owner: x}}`, perTeam, "", lostFromLast},
		{`{a: {max: 1}, b: {owner: x}}`, `{a: {limits: {max: 1}}}`, perTeam, "", lostFromLast},
		{`{a: {max: 1}, b: {owner: x}}`, `{b: {owner: x}}`, perTeam, "", ""},
		{`{a: {max: 1}, b: {owner: x}}`, `{b: {owner: x}, c: {owner: x}}`, perTeam, "", ""},
		{`{a: {max: 1}, b: {owner: x}}`, `{a: {}, b: {max: 1}}`, perTeam, "", ""},
		{`{a: {max: 1}, b: {owner: x}}`, `{}`, perTeam, "", ""},
		{`{a: {max: 1}, b: {}}`, `{a: {}, b: {}}`, `service.port > object.get(org[service.name], "max", 1)`, "", ""},
		{`{a: {frozen: true}, b: {}}`, `{a: {}, b: {}}`, `org[service.meta.team].frozen`, "", ""},
		{`l: [{max: 1}, {owner: x}]`, `l: [{limits: {max: 1}}, {owner: x}]`, perItem, "", "3: data.org.l[_].max is in use and would be lost"},
		{`l: [{max: 1}, {owner: x}]`, `l: [{owner: x}]`, perItem, "", ""},
		{`l: [{max: 1}, {owner: x}]`, `l: []`, perItem, "", ""},
		{`{all: {max: 1}, teams: {a: {max: 2}}}`, `{all: {max: 1}, teams: {a: {}}}`, `service.port > settings.max`, withOverrides, ""},
		{`a: {frozen: true}`, `a: {}`, `org[service.meta.team].frozen`, "", ""},
	} {
		before := found(rulesOver(tc.before, tc.body, tc.helpers))
		err := found(and(rulesOver(tc.after, tc.body, tc.helpers), "other.rego", "package registrar.other\n"+denies)).KeepsDataOf(before)
		if tc.want == "" && err != nil || tc.want != "" && !strings.HasPrefix(fmt.Sprint(err), "p/shop.rego:"+tc.want) {
			t.Errorf("%s to %s under %s\n got %v\nwant %s", tc.before, tc.after, tc.body, err, tc.want)
		}
		testenv.Must(t, found(rulesOver(tc.after, tc.body, tc.helpers+"\n# it is meant")).KeepsDataOf(before))
	}
}
