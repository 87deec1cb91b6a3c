package policy

import (
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/storage/inmem"
	"github.com/open-policy-agent/opa/v1/test/cases"
	"github.com/open-policy-agent/opa/v1/topdown"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// bareProgram compiles any Rego, without the schema of the input. It is nil if OPA refuses it.
func bareProgram(data map[string]any, texts ...string) *program {
	modules := map[string]*ast.Module{}
	for i, text := range texts {
		file := fmt.Sprint(i, ".rego")
		module, err := parseModule(file, text)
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
	return &program{compiler: compiler, store: inmem.NewFromObject(data)}
}

// wantSameAnswerForSameKey evaluates a document on each input, and fails if two that the memo
// would take for one differ. It returns how many inputs the memo would have answered.
func wantSameAnswerForSameKey(t *testing.T, p *program, document ast.Ref, params *ast.Term, inputs []ast.Object) (hits int) {
	t.Helper()
	m := &memo{fields: p.fieldsOf(t.Context(), p.rulesAt(document), params)}
	query := ast.NewBody(ast.Equality.Expr(ast.VarTerm("x"), ast.NewTerm(document)))
	answers := map[memoKey]string{}
	for _, input := range inputs {
		input = input.Copy()
		input.Insert(paramsKey, params)
		answer := "undefined"
		err := p.solve(t.Context(), topdown.NewQuery(query), input, func(result topdown.QueryResult) error {
			answer = result["x"].String()
			return nil
		})
		if err != nil {
			answer = "an error"
		}
		key := m.keyOf(sharedInput{input})
		if kept, found := answers[key]; found {
			hits++
			if kept != answer {
				t.Errorf("%s is %s for %s, but the memo of %s has %s\n%s", document, answer, input, m.fields, kept, p.compiler.Modules)
			}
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
		if input == nil || input.Len() == 0 {
			continue
		}
		for rule := range p.reads {
			if len(rule.Head.Args) == 0 {
				hits += wantSameAnswerForSameKey(t, p, rule.Ref().GroundPrefix(), ast.ObjectTerm(), variantsOf(input))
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
	text := "package p\n"
	for i := range 2 + r.IntN(3) {
		head := pick(r, "r[k].a", "r[k].b", "r.x.a", "r.y.b", "r[k][k].c", "s[k].a", "s.x.b", fmt.Sprint("t", i))
		test := pick(r, "true", "true", "input.params.on", "input.params.off", "not input.params.off", "data.p.off")
		field := pick(r, "true", "input.a", "not input.b", "input.c[k]", "1 / input.d")
		other := pick(r, "true", "true", "r[_].a", "r[_].b", "r[k].a", "r[k].b", "not r.x.a", "r.x[_].c", "s[_].b", "s[k].a",
			"count([1 | r[u].a]) >= 0", `every u in ["x"] { r[u].b }`, "some n in [\"s\", \"t0\"]\ndata.p[n]",
			"data.p[_][_].c", "[1 | [1][u]]\n[1 | r[u].b]", `r[k].a with input.a as input.b`)
		other = strings.NewReplacer("r[", "data.p.r[", "r.x", "data.p.r.x", "s[", "data.p.s[").Replace(other)
		text += fmt.Sprintf("%s if {\n%s\nsome k in [\"x\", \"z\"]\n%s\n%s\n}\n", head, test, field, other)
	}
	return text + "off if input.params.off\n"
}

// A recursion that the analysis lets through overflows the stack here.
func TestRandomRulesEndAndAnswerAsAfresh(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	params := ast.MustParseTerm(`{"on": true, "off": false}`)
	inputs := variantsOf(ast.MustParseTerm(`{"a": true, "b": false, "c": {"x": true}, "d": 1}`).Value.(ast.Object))
	refused, hits := 0, 0
	for range 600 {
		p := bareProgram(map[string]any{}, randomRules(r))
		if p == nil {
			continue
		}
		if p.analyse() != nil {
			refused++
			continue
		}
		for rule := range p.reads {
			hits += wantSameAnswerForSameKey(t, p, rule.Ref().GroundPrefix(), params, inputs)
		}
	}
	t.Logf("%d programs refused, %d answers from the memo", refused, hits)
	if refused < 10 || hits < 1000 {
		t.Error("the programs are too much alike")
	}
}
