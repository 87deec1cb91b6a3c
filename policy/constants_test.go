package policy

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/testenv"
)

const tables = `{"list": ["a", "b", "team"], "ports": {"1": "a", "2": "b", "a": "team"}, "zero": 0}`

// loadRules loads rules as the policy a, beside the tables.
func loadRules(t *testing.T, rules string) (hooks.Hook, error) {
	t.Helper()
	dir := t.TempDir()
	const head = "package registrar.a\n" + `defaults := {"on": true, "off": false, "name": "b"}` + "\n"
	testenv.WriteFile(t, filepath.Join(dir, "a.rego"), head+rules)
	testenv.WriteFile(t, filepath.Join(dir, "data.json"), tables)
	all, err := Load(t.Context(), Options{Paths: []string{dir}, WasAccepted: true})
	if err != nil {
		return hooks.Hook{}, err
	}
	return all[0], nil
}

// keptBy returns the names of a hook's constants that have a value.
func keptBy(h hooks.Hook) (names []string) {
	for _, path := range phasesOf(h)[0].query.constants.all.Keys() {
		names = append(names, strings.TrimPrefix(path.String(), "data.registrar.a."))
	}
	slices.Sort(names)
	return names
}

// wantAnswersAsWithoutConstants compares values, errors and printed lines with those of plain OPA.
func wantAnswersAsWithoutConstants(t *testing.T, h hooks.Hook, requests int, about string) {
	t.Helper()
	r := rand.New(rand.NewPCG(5, 6))
	for i := range requests {
		request := randomRequest(r)
		outcomeOf := func(ph *phase) []any {
			in, lines := hooks.NewInput(request), []string{}
			if i%3 == 0 {
				in.Print = func(line string) { lines = append(lines, line) }
			}
			values, err := ph.evaluate(t.Context(), in, nil)
			return []any{values, fmt.Sprint(err), lines}
		}
		for _, ph := range phasesOf(h) {
			plain := *ph
			plain.query.constants = nil
			if got, want := outcomeOf(ph), outcomeOf(&plain); !reflect.DeepEqual(got, want) {
				t.Fatalf("%s\nsays %v of %+v, and without constants %v", about, got, request, want)
			}
		}
	}
}

func TestWhichRulesAreComputedAtLoad(t *testing.T) {
	const lookUp = "\ndeny contains \"x\" if c[input.service.name]"
	for _, c := range []struct{ rules, kept string }{
		{`c := {n | some n in data.list}` + lookUp, "[c]"},
		{`c contains n if some n in data.list` + lookUp, "[c]"},
		{`c[n] := input.params.name if some n in data.list` + lookUp, "[c]"},
		{"c[n].x := 1 if some n in data.list\nc.z.y := 2" + lookUp, "[c]"},
		{"c[n].x := 1 if some n in data.list\nc.z.y := input.service.port" + lookUp, "[]"},
		{"c.a := 1\nc.b := input.service.port" + lookUp, "[c.a]"},
		{"default c := {}\nc := {\"a\": 1} if input.params.off" + lookUp, "[c]"},
		{`c := {} if input.params.off else := {input.node.name}` + lookUp, "[]"},
		{"c := {f(n) | some n in inner}\nf(n) := lower(n)\ninner := data.list" + lookUp, "[c]"},
		{"c := {f(n) | some n in inner}\nf(n) := concat(n, input.service.tags)\ninner := data.list" + lookUp, "[inner]"},
		{`c := {object.get(input, ["service", "name"], "")}` + lookUp, "[]"},
		{`c := {n | some n in data.list; print(n)}` + lookUp, "[c]"},
		{`c := {"a": 1 / data.zero}` + lookUp, "[]"},
		{"c[n] := i if { some n in inner; some i in [1, count(n)] }\ninner := data.list" + lookUp, "[inner]"},
		{"c contains port if data.ports[port]\ndeny contains \"x\" if c[input.service.port]", "[]"},
		{"c := input.params.name\ndeny contains c\nwarn contains x if x := c with input.params.name as input.service.name", "[c]"},
		{"c := data.list\ndeny contains c[0] if input.params.off", "[]"},
	} {
		h, err := loadRules(t, c.rules)
		testenv.Must(t, err)
		if got := fmt.Sprint(keptBy(h)); got != c.kept {
			t.Errorf("%s\nhas the constants %s, not %s", c.rules, got, c.kept)
		}
		wantAnswersAsWithoutConstants(t, h, 30, c.rules)
	}
}
