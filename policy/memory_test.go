package policy

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/rego"
	"github.com/open-policy-agent/opa/v1/topdown"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// smallLimit keeps these tests quick. The tests of the program have the real limit.
const smallLimit = 16 << 20

// valueOfX evaluates the rule x under a limit on memory, with no check for recursion.
func valueOfX(t *testing.T, rules string, limit int64) (value string, err error) {
	p := bareProgram(map[string]any{}, "package p\n"+rules)
	if p == nil {
		t.Errorf("it does not compile: %s", rules)
		return "", nil
	}
	p.memoryLimit = limit
	p.useEqualForLargeValues()
	return valueOf(t.Context(), p, ast.MustParseRef("data.p.x"), ast.NewObject())
}

func valueOf(ctx context.Context, p *program, document ast.Ref, input ast.Value) (value string, err error) {
	query := ast.NewBody(ast.Equality.Expr(ast.VarTerm("x"), ast.NewTerm(document)))
	err = p.solve(ctx, topdown.NewQuery(query), input, func(result topdown.QueryResult) error {
		value = result["x"].String()
		return nil
	})
	return value, err
}

// nested applies a function of v to its own result.
func nested(name, function, start string, times int) string {
	return fmt.Sprintf("f(v) := %s\n%s := %s%s%s\n", function, name, strings.Repeat("f(", times), start, strings.Repeat(")", times))
}

// shared is a value of 2^n numbers in little memory. object.get hides its type from the compiler.
func shared(n int) string { return nested("shared", `object.get({"k": [v, v]}, "k", 0)`, "1", n) }

func TestAPolicyThatEatsMemoryIsStopped(t *testing.T) {
	const ladder = "g := {n: [(2 * floor(n / 2)) + 2, (2 * floor(n / 2)) + 3] | some n in numbers.range(0, 80)}\n"
	const text = "text := sprintf(\"%01000000d\", [0])\n"
	for _, rules := range []string{
		`x := numbers.range(1, 1000000000)`,
		`x := net.cidr_expand("10.0.0.0/1")`,
		"n := numbers.range(1, 5000)\nx := [[a, b, c] | some a in n; some b in n; some c in n]",
		"r[k].a if some k in [1]\nr[k].b if { some k in [1]; r[_].a }\nx := r",
		nested("x", `concat("", [v, v])`, `"a"`, 40),
		nested("x", `$"{v}{v}"`, `"a"`, 40),
		nested("x", `sprintf("%[1]s%[1]s%[1]s", [v])`, `"a"`, 40),
		nested("x", `array.concat(v, v)`, `[1]`, 40),
		nested("x", `array.flatten([v, v, v])`, `[1]`, 40),
		nested("x", `hex.encode(v)`, `"a"`, 40),
		nested("x", `json.marshal(v)`, `"a"`, 40),
		nested("x", `replace(v, "a", v)`, `"aa"`, 10),
		nested("x", `strings.replace_n({"a": v}, v)`, `"aa"`, 10),
		nested("x", `regex.replace(v, "a", v)`, `"aa"`, 10),
		`x := sprintf(concat("", ["%1000000[1]d" | some _ in numbers.range(1, 5000)]), [1])`,
		`x := bits.lsh(1, 100000000000)`,
		`x := strings.render_template("{{range 2000000000}}aaaaaaaaaaaaaaaa{{end}}", {})`,
		`x := strings.render_template("{{$v := 1}}{{range 60}}{{$v = print $v $v}}{{end}}", {})`,
		text + `x := split(text, "")`,
		text + `x := regex.find_n("0", text, -1)`,
		text + `x := graphql.is_valid(replace(text, "0", "{"), "")`,
		text + `x := json.marshal_with_options(numbers.range(1, 9000), {"indent": text})`,
		ladder + `x := graph.reachable(g, [0])`,
		ladder + `x := graph.reachable_paths(g, [0])`,
		shared(40) + `x := shared`,
		shared(40) + `x := yaml.marshal(shared)`,
		shared(40) + `x := [path | walk(shared, [path, _])]`,
	} {
		if _, err := valueOfX(t, rules, smallLimit); err == nil || !strings.Contains(err.Error(), "more memory than the limit of 16 MiB") {
			t.Errorf("%s\nends with %v", rules, err)
		}
	}
	if len(usages) != 0 {
		t.Errorf("%d evaluations still count", len(usages))
	}
}

func TestAValueThatDoublesWithinARuleDoesNotLoad(t *testing.T) {
	for _, step := range []string{"v%d := [v%d, v%[2]d]", `{"a": v%[2]d, "b": {v%[2]d}} = v%[1]d`} {
		load := func(steps int) error {
			text := "package registrar.p\ndeny contains \"x\" if {\nv0 := input.service.port\n"
			for i := range steps {
				text += fmt.Sprintf(step, i+1, i) + "\n"
			}
			_, err := Load(t.Context(), Options{Files: []File{{Path: "p.rego", Content: []byte(text + "}")}}})
			return err
		}
		testenv.Must(t, load(10))
		testenv.WantError(t, load(21), "p.rego:2", "more than 1048576 parts")
	}
}

func TestGarbageAndLargeComparisonsAreWithinTheLimit(t *testing.T) {
	for _, rules := range []string{
		`x if count([1 | some i in numbers.range(1, 200); count(sprintf("%0500000d", [i])) == 0]) == 0`,
		shared(18) + `x if shared == shared`,
		shared(18) + `x if { v := shared; [v, 1] == [v, 1] }`,
		shared(18) + `x if not shared == [v | some v in shared; false]`,
		shared(18) + `x if every v in [shared] { count([1 | v == shared with input.a as 1]) == 1 }`,
	} {
		if value, err := valueOfX(t, rules, smallLimit); value != "true" || err != nil {
			t.Errorf("%s\ngives %s, %v", rules, value, err)
		}
	}
}

func TestShortEvaluationsGoOnBesideOnesThatEatMemory(t *testing.T) {
	var hogs sync.WaitGroup
	ctx, cancel := context.WithCancel(t.Context())
	for range 4 {
		hogs.Go(func() {
			_, err := valueOfX(t, `x := numbers.range(1, 1000000000)`, 4*smallLimit)
			if err == nil {
				t.Error("it was not stopped")
			}
		})
	}
	go func() {
		hogs.Wait()
		cancel()
	}()
	for ctx.Err() == nil {
		if value, err := valueOfX(t, `x := count([i | some i in numbers.range(1, 500)])`, 4*smallLimit); value != "500" {
			t.Errorf("it gives %s, %v", value, err)
		}
	}
}

func TestAnotherUserOfOPAHasTheBuiltInsAsTheyWere(t *testing.T) {
	results, err := rego.New(rego.Query(`concat("-", split("a b", " "))`)).Eval(t.Context())
	testenv.Must(t, err)
	if got := results[0].Expressions[0].Value; got != "a-b" {
		t.Errorf("it gives %v", got)
	}
}
