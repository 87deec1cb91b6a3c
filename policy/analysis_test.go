package policy

import (
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/storage"
	"github.com/open-policy-agent/opa/v1/storage/inmem"
	"github.com/open-policy-agent/opa/v1/test/cases"
	"github.com/open-policy-agent/opa/v1/topdown"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// bareProgram compiles any Rego, without the schema of the input. It is nil if OPA refuses it.
func bareProgram(data map[string]any, texts ...string) *program {
	modules := map[string]*ast.Module{}
	for i, text := range texts {
		file := fmt.Sprint(i, ".rego")
		module, err := new(sources).parseModule(file, text)
		if err != nil {
			return nil
		}
		modules[file] = module
	}
	compiler := ast.NewCompiler().WithCapabilities(capabilities())
	compiler.Compile(modules)
	if compiler.Failed() {
		return nil
	}
	return &program{compiler: compiler, store: inmem.NewFromObject(data), memoryLimit: memoryLimit(0)}
}

// stockAnswer is what OPA makes of a document, with no guard and no change to the rules.
func stockAnswer(t *testing.T, p *program, document ast.Ref, input ast.Value) (answer string) {
	query := topdown.NewQuery(ast.NewBody(ast.Equality.Expr(ast.VarTerm("x"), ast.NewTerm(document))))
	txn := storage.NewTransactionOrDie(t.Context(), p.store)
	defer p.store.Abort(t.Context(), txn)
	query.WithCompiler(p.compiler).WithStore(p.store).WithTransaction(txn).WithInput(ast.NewTerm(input)).WithStrictBuiltinErrors(true)
	results, err := query.Run(t.Context())
	if err != nil {
		return "an error"
	}
	for _, result := range results {
		answer = result["x"].String()
	}
	return answer
}

// wantAnswersAsStock evaluates a document on each input. It fails if p, which is prepared as for a load, answers
// otherwise than stock, or if two inputs that the memo would take for one have different answers. It returns
// how many inputs the memo would have answered.
func wantAnswersAsStock(t *testing.T, p, stock *program, document ast.Ref, params *ast.Term, inputs []ast.Object) (hits int) {
	t.Helper()
	m := &memo{fields: memoFields{common: p.fieldsOf(t.Context(), p.rulesAt(document), params)}}
	answers := map[memoKey]string{}
	for _, input := range inputs {
		input = input.Copy()
		input.Insert(paramsKey, params)
		answer, err := valueOf(t.Context(), p, document, input)
		if err != nil {
			answer = "an error"
			if strings.Contains(err.Error(), "more memory") { // as does a recursion that the analysis has missed
				t.Fatalf("%s: %v\n%s", document, err, p.compiler.Modules)
			}
		}
		key := m.keyOf(sharedInput{document: input})
		if kept, found := answers[key]; found {
			hits++
			if kept != answer {
				t.Errorf("%s is %s for %s, but the memo of %s has %s\n%s", document, answer, input, m.fields.common, kept, p.compiler.Modules)
			}
		} else if want := stockAnswer(t, stock, document, input); answer != want {
			t.Errorf("%s is %s for %s, and in OPA %s\n%s", document, answer, input, want, p.compiler.Modules)
		}
		answers[key] = answer
	}
	return hits
}

// variantsOf returns an object, and copies that lack or change one member at any depth.
func variantsOf(object ast.Object) []ast.Object {
	variants := []ast.Object{object}
	for _, key := range object.Keys() {
		values := []ast.Value{ast.String("other"), ast.Boolean(false)}
		if inner, isObject := object.Get(key).Value.(ast.Object); isObject {
			for _, variant := range variantsOf(inner)[1:] {
				values = append(values, variant)
			}
		}
		variants = append(variants, object.Diff(ast.NewObject(ast.Item(key, key))))
		for _, value := range values {
			changed := object.Copy()
			changed.Insert(key, ast.NewTerm(value))
			variants = append(variants, changed)
		}
	}
	return variants
}

func TestTheAnalysisOnOPAsOwnCases(t *testing.T) {
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/open-policy-agent/opa").Output()
	testenv.Must(t, err)
	all, err := cases.Load(filepath.Join(strings.TrimSpace(string(dir)), "v1/test/cases/testdata/v1"))
	testenv.Must(t, err)
	programs, hits := 0, 0
	for _, tc := range all.Cases {
		data, input := map[string]any{}, ast.NewObject()
		if tc.Data != nil {
			data = *tc.Data
		}
		p := bareProgram(data, tc.Modules...)
		if p == nil || len(tc.Modules) == 0 {
			continue
		}
		programs++
		if err := p.analyse(); err != nil {
			t.Errorf("%s: %v", tc.Note, err)
			continue
		}
		if tc.Input != nil {
			input, _ = ast.MustInterfaceToValue(*tc.Input).(ast.Object)
		} else if tc.InputTerm != nil {
			input, _ = ast.MustParseTerm(*tc.InputTerm).Value.(ast.Object)
		}
		if input == nil { // a hook's input is always an object
			input = ast.NewObject()
		}
		p.useEqualForLargeValues()
		stock := bareProgram(data, tc.Modules...)
		for rule := range p.reads {
			if len(rule.Head.Args) == 0 {
				hits += wantAnswersAsStock(t, p, stock, rule.Ref().GroundPrefix(), ast.ObjectTerm(), variantsOf(input))
			}
		}
	}
	t.Logf("%d programs, %d answers from the memo", programs, hits)
	if programs < 1000 || hits < 100 {
		t.Error("too few of the cases have run")
	}
}

// randomRules refer to one another in each way that has a variable in a path. Many are recursive.
func randomRules(r *rand.Rand) string {
	const keys = `some k in ["x", "z"]`
	text := "package p\n"
	for i := range 2 + r.IntN(3) {
		head := pick(r, "r[k].a", "r[k].b", "r.x.a", "r.y.b", "r[k][k].c", "r.x[k].a", "r.x[k].b", "s[k].a", "s.x.b", "m contains k",
			fmt.Sprint("t", i), `f("x")`)
		test := pick(r, "true", "true", "input.params.on", "input.params.off", "not input.params.off", "data.p.off")
		field := pick(r, "true", "input.a", "not input.b", "input.c[k]", "1 / input.d")
		other := pick(r, "true", "true", "r[_].a", "r[_].b", "r[k].a", "r[k].b", "not r.x.a", "r.x[_].c", "r.x[_].b", "s[_].b", "s[k].a",
			"count([1 | r[u].a]) >= 0", `every u in ["x"] { r[u].b }`, "some n in [\"s\", \"t0\"]\ndata.p[n]", "m[k]", "r[[u]].a",
			"data.p[_][_].c", "[1 | [1][u]]\n[1 | r[u].b]", `r[k].a with input.a as input.b`, `r[_].a with r.x as {}`,
			"f(k)", `lower("x") with lower as f`, "r[u].a\nu = k", "w = r\nw[_].b",
			"r[k].a == s[k].a", "not r.x.a == s[k].b", "count([1 | s[u].a == r[u].b]) == 1")
		other = strings.NewReplacer("r[", "data.p.r[", "r.x", "data.p.r.x", "= r", "= data.p.r", "s[", "data.p.s[", "m[", "data.p.m[").Replace(other)
		body := pick(r, keys+"\n"+other, keys+"\n"+other, other+"\nk = [\"x\", \"z\"][_]")
		text += fmt.Sprintf("%s if {\n%s\n%s\n%s\n}\n", head, test, body, field)
	}
	asked := pick(r, "data.p.r", "data.p.r.x", "data.p.r.z.a", "data.p.r.z.b", "data.p.r[_].a", "data.p.s", "data.p.m.x", "data.p.t0")
	return text + "off if input.params.off\nf(1)\ndeny contains v if v := " + asked
}

func TestRandomRulesEndAndAnswerAsAfresh(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	params := ast.MustParseTerm(`{"on": true, "off": false}`)
	inputs := variantsOf(ast.MustParseTerm(`{"a": true, "b": false, "c": {"x": true}, "d": 1}`).Value.(ast.Object))
	refused, hits := 0, 0
	for range 1500 {
		text := randomRules(r)
		p := bareProgram(map[string]any{}, text)
		if p == nil {
			continue
		}
		if p.analyse() != nil {
			refused++
			continue
		}
		p.useEqualForLargeValues()
		hits += wantAnswersAsStock(t, p, bareProgram(map[string]any{}, text), ast.MustParseRef("data.p.deny"), params, inputs)
	}
	t.Logf("%d programs refused, %d answers from the memo", refused, hits)
	if refused < 10 || hits < 1000 {
		t.Error("the programs are too much alike")
	}
}

func TestOnlyRulesThatRecurseAreRefused(t *testing.T) {
	const public, shared = "route[t].public if some t in input.service.tags\n", "route[t].shared if route[t].public\n"
	for rules, want := range map[string]string{
		shared + `deny contains "x" if route.a.shared`:                                                          "",
		shared + `deny contains t if { some t in input.service.tags; route[t].shared }`:                         "",
		shared + "open contains t if route[t].shared\n" + `deny contains "x" if open.a`:                         "",
		shared + "f(t) if route[t].shared\n" + `deny contains "x" if f("a")`:                                    "",
		"r[k].b.c if k := lower(`a`)\nr.a[k].x if { r.a[_].c; k := lower(`z`) }\ndeny contains json.marshal(r)": "",
		shared + `deny contains t if route[t].shared`:                                                           "p.rego:3: rule route is recursive",
		shared + `deny contains t if route[t].public`:                                                           "p.rego:3: rule route is recursive",
		shared + `deny contains json.marshal(route)`:                                                            "p.rego:3: rule route is recursive",
		shared + "open contains t if route[t].shared\n" + `deny contains t if open[t]`:                          "p.rego:3: rule route is recursive",
		"route[t].shared if { t := 1; f(t) }\nf(_) if route[_].public\ndeny := route.a":                         "p.rego:4: rule f is recursive",
	} {
		file := File{Path: "p.rego", Content: []byte("package registrar.p\n" + public + rules)}
		loaded, err := Load(t.Context(), Options{Files: []File{file}})
		if want != "" {
			testenv.WantError(t, err, want)
			continue
		}
		testenv.Must(t, err)
		in := hooks.NewInput(model.Request{Service: model.Service{Tags: []string{"a"}}})
		if v, err := loaded[len(loaded)-1].Validator.Validate(t.Context(), in); err != nil || len(v.Deny) != 1 {
			t.Errorf("%s\ngives %v, %v", rules, v.Deny, err)
		}
	}
}
