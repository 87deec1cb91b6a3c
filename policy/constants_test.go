package policy

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/cover"

	"github.com/policy-registrar/registrar/core/model"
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
	for _, path := range phasesOf(h)[0].query.constants.values.Load().all.Keys() {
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
		{"c := {f(n) | some n in inner}\nf(n) := lower(n)\ninner := data.list" + lookUp, "[c inner]"},
		{"c := {f(n) | some n in inner}\nf(n) := concat(n, input.service.tags)\ninner := data.list" + lookUp, "[inner]"},
		{`c := {object.get(input, ["service", "name"], "")}` + lookUp, "[]"},
		{`c := {n | some n in data.list; print(n)}` + lookUp, "[c]"},
		{`c := {"a": 1 / data.zero}` + lookUp, "[]"},
		{"c[n] := i if { some n in inner; some i in [1, count(n)] }\ninner := data.list" + lookUp, "[inner]"},
		{"c contains port if data.ports[port]\ndeny contains \"x\" if c[input.service.port]", "[]"},
		{"c contains port if inner[port]\ninner contains port if data.ports[port]\ndeny contains \"x\" if c[input.service.port]", "[]"},
		{"c contains p if inner.a[p]\ninner[n] contains p if some p, n in data.ports\ndeny contains \"x\" if c[input.service.port]\nwarn contains p if c[p]", "[]"},
		{"c contains port if inner[port]\ninner := data.ports\ndeny contains \"x\" if c[input.service.port]", "[c inner]"},
		{"c[n] contains port if some port, n in data.ports\ndeny contains port if some port in c[input.service.name]", "[c]"},
		{"c[n] contains port if some port, n in data.ports\ndeny contains \"x\" if c[input.service.name][input.service.port]", "[]"},
		{"c[n] := port if { some n in data.list; port := data.ports[n] }" + lookUp, "[c]"},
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

// randomPolicy returns a policy whose rules each have a random form, and read parameters, data, the service and earlier rules.
func randomPolicy(r *rand.Rand) string {
	collections := []string{"data.list", "data.ports", `["a", input.params.name]`}
	texts := []string{`"a"`, "input.params.name", "data.list[2]"}
	collection := func() string {
		if r.IntN(12) == 0 {
			return "input.service.tags"
		}
		return collections[len(collections)-1-r.IntN(min(4, len(collections)))]
	}
	text := func() string {
		if r.IntN(12) == 0 {
			return "input.service.name"
		}
		return pick(r, texts...)
	}
	condition := func() string {
		if r.IntN(30) == 0 {
			return "1 / data.zero"
		}
		return pick(r, "true", "true", "input.params.on", "input.params.off", `input.params.name == "b"`, `input.params.name == "c"`,
			`print("here")`, text()+` != "a"`, "count("+collection()+") > 2")
	}
	var rules strings.Builder
	for i := range 7 {
		form := pick(r,
			`C := {x | some x in LIST} if IF`,
			`C := [x | some x, _ in LIST] if IF else := [TEXT]`,
			"default C := []\nC := LIST if IF",
			"C contains x if { some x in LIST; IF }\nC contains TEXT if IF",
			`C contains x if LIST[x]`,
			`C[y] contains x if some x, y in LIST`,
			`C[x] := y if some x, y in LIST`,
			`C[x] := TEXT if { some x in LIST; IF }`,
			"C[x] := y if { some y, x in LIST }\nC[x] := TEXT if { some x in LIST; IF }",
			"C[x] contains y if { some x in LIST; some y in LIST; IF }\nC.a contains TEXT",
			`C[x][y] := TEXT if { some x in LIST; some y in LIST; IF }`,
			"C[x].a := TEXT if some x in LIST\nC.b.b := TEXT if IF\nC.team := {} if IF",
			"C.a := TEXT if IF\nC.b := TEXT",
			`C := x if x := LIST with input.params.name as TEXT`,
			`C := x if x := LIST with data.list as ["Web_1"]`,
			`T := TEXT if IF`,
			"T := TEXT if IF\nT := TEXT if IF",
			"T := T_f(TEXT)\nT_f(x) := concat(\"\", [x, TEXT]) if IF else := x",
		)
		form = regexp.MustCompile(`\b(LIST|TEXT|IF|C|T|T_f)\b`).ReplaceAllStringFunc(form, func(hole string) string {
			if fill := map[string]func() string{"LIST": collection, "TEXT": text, "IF": condition}[hole]; fill != nil {
				return fill()
			}
			return fmt.Sprint(strings.ToLower(hole), i)
		})
		fmt.Fprintln(&rules, form)
		if strings.HasPrefix(form, "t") {
			texts = append(texts, fmt.Sprint("t", i))
		} else {
			collections = append(collections, fmt.Sprint("c", i))
		}
	}
	for _, rule := range []string{"deny", "warn", firmRule} {
		read := fmt.Sprintf(pick(r, "x := %s", "x := %s[input.service.name]", "x := %s[input.service.port]", "x := %s[_]",
			"x := %s[_][input.node.name]", "x := %s[input.service.name][_]", "x := %s[input.service.name][input.service.port]",
			"x := %s with input.params.name as input.node.name"), collection())
		fmt.Fprintf(&rules, "%s contains json.marshal([x, %s]) if { input.node.name == %q; %s }\n", rule, text(), pick(r, "a", "b"), read)
	}
	return rules.String()
}

func TestConstantsChangeNoAnswerOfRandomPolicies(t *testing.T) {
	r, withConstants := rand.New(rand.NewPCG(7, 8)), 0
	const policies = 80
	for range policies {
		rules := randomPolicy(r)
		h, err := loadRules(t, rules)
		if err != nil {
			continue // its types do not fit
		}
		withConstants += min(1, len(keptBy(h)))
		wantAnswersAsWithoutConstants(t, h, 12, rules)
	}
	if withConstants < policies/3 {
		t.Errorf("only %d policies have loaded with a constant", withConstants)
	}
}

func denialsOf(ctx context.Context, h hooks.Hook, name string) string {
	v, err := h.Validator.Validate(ctx, hooks.NewInput(model.Request{Service: model.Service{Name: name}}))
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(v.Deny)
}

func TestABrokenConstantFailsOnlyTheServicesThatComeToIt(t *testing.T) {
	for _, c := range []struct{ rules, want string }{
		{`c := 1 / data.zero`, "divide by zero"},
		{`c := n if some n in data.list`, "conflicting values"},
		{`c[k] := n if { some k in ["k"]; some n in data.list }`, "object keys must be unique"},
		{"text := sprintf(\"%0999999d\", [1])\nc := concat(text, [text | some _ in numbers.range(1, 999)])", "more memory than the limit"},
		{`c := count([1 | some a in numbers.range(1, 99999); some b in numbers.range(1, 99999); a + b < 0])`, "deadline exceeded"},
	} {
		t.Run(c.want, func(t *testing.T) {
			t.Parallel()
			h, err := loadRules(t, c.rules+"\n"+`deny contains json.marshal(c) if input.service.name == "a"`)
			testenv.Must(t, err)
			if got := denialsOf(t.Context(), h, "b"); got != "[]" {
				t.Errorf("another service gets %s", got)
			}
			ctx := t.Context()
			if c.want == "deadline exceeded" {
				phasesOf(h)[0].query.constants.retry = nil // which would go on beside later tests
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, hooks.DefaultTimeout/10)
				defer cancel()
			}
			if got := denialsOf(ctx, h, "a"); !strings.Contains(got, c.want) {
				t.Errorf("the service that comes to it gets %s", got)
			}
		})
	}
}

func TestAConstantThatWasLateIsComputedOnceACallTimesOut(t *testing.T) {
	h, err := loadRules(t, "c := {n | some n in data.list}\ndeny contains \"listed\" if c[input.service.name]")
	testenv.Must(t, err)
	expired, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	ph := phasesOf(h)[0]
	ph.query.constants = ph.query.program.newConstantMaker().constantsOf(expired, "a", ph.params)
	if got := denialsOf(t.Context(), h, "a"); got != "[listed]" || len(keptBy(h)) > 0 {
		t.Fatalf("a call that is in time gets %s, and leaves the constants %v", got, keptBy(h))
	}
	denialsOf(expired, h, "b")
	testenv.Eventually(t, "the second try", func() bool { return slices.Contains(keptBy(h), "c") })
	wantAnswersAsWithoutConstants(t, h, 12, "after the second try")
}

func TestPoliciesShareOnlyTheConstantsThatReadNoParameters(t *testing.T) {
	dir := t.TempDir()
	testenv.WriteFile(t, filepath.Join(dir, "names.rego"), `package registrar.lib.names
		listed := {n | some n in data.list}
		chosen[n] contains input.params.name if some n in listed`)
	for _, name := range []string{"a", "b"} {
		testenv.WriteFile(t, filepath.Join(dir, name+".rego"), fmt.Sprintf(`package registrar.%[1]s
			defaults := {"name": %[1]q}
			deny contains concat("", by) if some by in data.registrar.lib.names.chosen
			warn contains n if some n in data.registrar.lib.names.chosen[input.service.name]`, name))
	}
	testenv.WriteFile(t, filepath.Join(dir, "data.json"), tables)
	all, err := Load(t.Context(), Options{Paths: []string{dir}})
	testenv.Must(t, err)
	listed := func(h hooks.Hook) *ast.Term {
		value, _ := phasesOf(h)[0].query.constants.values.Load().all.Get(ast.MustParseRef("data.registrar.lib.names.listed"))
		return value
	}
	if listed(all[0]) == nil || listed(all[0]) != listed(all[1]) {
		t.Error("the constant of data alone is not shared")
	}
	var calls sync.WaitGroup
	for i := range 16 {
		calls.Go(func() {
			if h := all[i%2]; denialsOf(t.Context(), h, fmt.Sprint(i)) != "["+h.Name+"]" {
				t.Errorf("policy %s has another's parameters", h.Name)
			}
		})
	}
	calls.Wait()
}

func TestALookupInAnIndexDoesNotBuildIt(t *testing.T) {
	for _, index := range []string{
		`c := {name: 1 | some name in names}`,
		`c[name] := 1 if some name in names`,
		`c[name] contains 1 if some name in names`,
		`c contains name if some name in names`,
	} {
		h, err := loadRules(t, index+`
			names := [$"s{i}" | some i in numbers.range(1, 2000)]
			deny contains "listed" if c[input.service.name]`)
		testenv.Must(t, err)
		i := 0
		allocations := testing.AllocsPerRun(5, func() {
			if i++; denialsOf(t.Context(), h, fmt.Sprint("s", i)) != "[listed]" {
				t.Errorf("%s lacks s%d", index, i)
			}
		})
		if allocations > 1000 {
			t.Errorf("a call with %s allocates %.0f times", index, allocations)
		}
	}
}

func TestTheMemoryOfConstantsIsBounded(t *testing.T) {
	m := constantMaker{program: &program{memoryLimit: 1 << 20}, counted: map[ast.Value]bool{}}
	large := func() *ast.Term { return ast.ArrayTerm(ast.StringTerm(strings.Repeat("x", 600<<10))) }
	first := large()
	if !m.admit(first) || !m.admit(ast.ArrayTerm(first, first)) || m.admit(large()) || !m.admit(ast.SetTerm()) {
		t.Errorf("it has counted %d bytes", m.bytes)
	}
}

func TestOwnershipFindsTheTeamsThatAScanFinds(t *testing.T) {
	r := rand.New(rand.NewPCG(9, 10))
	word := func() (text string) {
		for range 1 + r.IntN(4) {
			text += pick(r, "a", "A", "b", "é", "*", "*", ".")
		}
		return text
	}
	dir := t.TempDir()
	testenv.WriteFile(t, filepath.Join(dir, "a.rego"), `package registrar.a
		defaults := {"teams": {}}
		scanned := {team |
			some team, spec in input.params.teams
			some pattern in spec.names
			data.registrar.lib.std.matches(lower(pattern), lower(input.service.name))
		}
		deny contains $"{scanned}" if scanned != data.registrar.ownership.owners_of(input.service.name)`)
	teams := map[string]any{}
	for i := range 60 {
		teams[fmt.Sprint(i)] = map[string]any{"names": []any{word(), word()}}
	}
	all, err := Load(t.Context(), Options{Paths: []string{dir}, Policies: map[string]Config{"a": {Params: map[string]any{"teams": teams}}}})
	testenv.Must(t, err)
	for range 200 {
		name := word()
		if got := denialsOf(t.Context(), all[0], name); got != "[]" {
			t.Fatalf("a scan finds %s for %q among %v", got, name, teams)
		}
	}
}

func TestConstantsChangeNoAnswerOfTheLibrary(t *testing.T) {
	type object = map[string]any
	all, err := Load(t.Context(), Options{Policies: map[string]Config{
		"naming": {}, "routes": {},
		"tags":      {Params: object{"lowercase": true, "forbidden": []any{"debug*"}, "remove": []any{"b"}}},
		"meta":      {Params: object{"required": []any{"team"}, "defaults": object{"b": "d"}}},
		"addresses": {Params: object{"allowed_cidrs": []any{"10.0.0.0/8"}, "rewrite": object{"10.0.0.1": "10.0.0.9"}}},
		"checks":    {Params: object{"add_default": "tcp", "min_interval": "5s", "own_address": true}},
		"ownership": {Params: object{"teams": object{
			"a":    object{"names": []any{"a*", "*_1"}, "sources": []any{"a"}, "uids": []any{1}},
			"team": object{"names": []any{"b", "w*b*"}, "sources": []any{"a", "b"}},
		}}},
	}})
	testenv.Must(t, err)
	for _, h := range all {
		wantAnswersAsWithoutConstants(t, h, 60, h.Name)
	}
}

func TestCoverageSeesTheLinesOfAConstant(t *testing.T) {
	h, err := loadRules(t, "c := {n | some n in data.list}\ndeny contains \"x\" if c[input.service.name]")
	testenv.Must(t, err)
	coverage, modules := cover.New(), phasesOf(h)[0].query.program.compiler.Modules
	denialsOf(context.WithValue(t.Context(), coverageKey{}, coverage), h, "a")
	const lineOfC = 3
	for name, file := range coverage.Report(modules).Files {
		if filepath.Base(name) == "a.rego" && file.IsCovered(lineOfC) {
			return
		}
	}
	t.Error("the constant is not covered")
}

func TestADenialThatReadsNoServiceIsAFact(t *testing.T) {
	h, err := loadRules(t, "deny contains input.params.name\nwarn contains c.ttl if some c in input.service.checks")
	testenv.Must(t, err)
	v, err := h.Validator.Validate(t.Context(), hooks.NewInput(model.Request{GuessedChecks: 1}))
	if err != nil || v.Basis["b"] != model.BasisFact {
		t.Errorf("the answer is %+v, %v", v, err)
	}
}
