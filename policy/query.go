package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/metrics"
	"github.com/open-policy-agent/opa/v1/topdown"
	"github.com/open-policy-agent/opa/v1/topdown/print"
)

// query evaluates some rules of one policy. It calls OPA's evaluator itself, since the
// package rego adds work to each evaluation that is large beside that of a short policy.
type query struct {
	program  *program
	compiler ast.QueryCompiler
	body     ast.Body
	// rules has the name of the rule behind each variable of the body.
	rules map[ast.Var]string
	// constants may be nil.
	constants *constants
}

func (p *program) prepare(policy string, rules []string) (query, error) {
	q := query{program: p, compiler: p.compiler.QueryCompiler(), rules: map[ast.Var]string{}}
	var text strings.Builder
	for _, rule := range rules {
		// A comprehension gives an empty list, rather than no result at all, for an undefined rule.
		fmt.Fprintf(&text, "%s_ = [x | x = %s]\n", rule, p.pathOf(policy, rule))
		q.rules[ast.Var(rule+"_")] = rule
	}
	body, err := ast.ParseBodyWithOpts(text.String(), ast.ParserOptions{SkipRules: true, Capabilities: parserCapabilities()})
	if err == nil {
		q.body, err = q.compiler.Compile(body)
	}
	return q, explainErrors(err)
}

func (p *program) pathOf(policy, rule string) ast.Ref {
	return p.policies[policy][0].Package.Path.Append(ast.StringTerm(rule))
}

// run returns the value of each rule that is defined. Sets come as sorted lists. printer and tracer may be nil.
func (q query) run(
	ctx context.Context, input ast.Value, printer print.Hook, tracer topdown.QueryTracer,
) (map[string]any, error) {
	evaluation := topdown.NewQuery(q.body).WithQueryCompiler(q.compiler).WithPrintHook(printer).WithQueryTracer(tracer)
	if _, isWatch := tracer.(*unreadWatch); isWatch {
		evaluation.WithIndexing(false) // the index reads the input unseen, to skip rules
	}
	if coverage := coverageIn(ctx); coverage != nil {
		evaluation.WithQueryTracer(coverage) // which must see the lines of constants too
	} else {
		evaluation.WithVirtualCache(q.constants.newCache(printer != nil))
	}
	var results []topdown.QueryResult
	err := q.program.solve(ctx, evaluation, input, func(result topdown.QueryResult) error {
		results = append(results, result)
		return nil
	})
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		q.constants.noteTimeout()
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if failure, ok := errors.AsType[*topdown.Error](err); ok {
		return nil, errorAt(failure.Location, "%s", failure.Message)
	} else if err != nil {
		return nil, err
	}
	if len(results) != 1 {
		return nil, fmt.Errorf("the policy gave %d results, not one", len(results))
	}
	values := map[string]any{}
	for variable, rule := range q.rules {
		if list := results[0][variable].Value.(*ast.Array); list.Len() > 0 {
			if values[rule], err = ast.JSONWithOpt(list.Elem(0).Value, ast.JSONOpt{SortSets: true}); err != nil {
				return nil, err
			}
		}
	}
	return values, nil
}

// solve is [program.iterate] for a caller who writes the results out.
func (p *program) solve(
	ctx context.Context, evaluation *topdown.Query, input ast.Value, found func(topdown.QueryResult) error,
) error {
	return p.iterate(ctx, evaluation, input, func(g *guard, result topdown.QueryResult) error {
		for _, value := range result {
			if !g.reserve(2*unfold(value.Value, g.limit).bytes, nil) {
				return errStopped
			}
		}
		return found(result)
	})
}

// iterate runs an evaluation on the program until ctx ends or a guard stops it. An error in a built-in or from found fails it.
func (p *program) iterate(
	ctx context.Context, evaluation *topdown.Query, input ast.Value, found func(*guard, topdown.QueryResult) error,
) (err error) {
	txn, err := p.store.NewTransaction(ctx)
	if err != nil {
		return err
	}
	defer p.store.Abort(ctx, txn)
	guarded, g := newGuard(ctx, p.memoryLimit)
	defer func() { err = cmp.Or(g.finish(), err) }()
	defer context.AfterFunc(ctx, g.Cancel)()
	evaluation.WithCompiler(p.compiler).WithStore(p.store).WithTransaction(txn).WithInput(ast.NewTerm(input)).
		WithStrictBuiltinErrors(true).WithCancel(g).WithMetrics(metrics.NoOp())
	return evaluation.Iter(guarded, func(result topdown.QueryResult) error { return found(g, result) })
}
