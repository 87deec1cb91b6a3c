package policy

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
)

// paramRead is a place that reads input.params, directly or through a variable or a rule that stands for it.
type paramRead struct {
	// name is nil for a read of all parameters.
	name *ast.Term
	// isCondition is set if the parameter is all of its line, and isNegated if `not` comes before it.
	isCondition, isNegated bool
}

// unsetFinder finds the tests that take a policy to a parameter which they have not set.
type unsetFinder struct {
	program *program
	reads   map[*ast.Term]paramRead
	readers map[*ast.Rule]bool
	// params are those that production gives each policy.
	params map[string]ast.Object
}

func (p *program) newUnsetFinder(ctx context.Context, configured map[string]Config) unsetFinder {
	f := unsetFinder{program: p, reads: map[*ast.Term]paramRead{}, readers: map[*ast.Rule]bool{}, params: map[string]ast.Object{}}
	for name := range p.policies {
		if params, err := p.params(ctx, name, configured[name].Params); err == nil { // the load reports errors
			f.params[name], _ = params.Value.(ast.Object)
		}
	}
	for rule := range p.reads {
		if !isTestCode(rule) {
			f.noteReads(rule)
		}
	}
	return f
}

func (f unsetFinder) noteReads(rule *ast.Rule) {
	aliases := aliasesIn(rule)
	ast.WalkExprs(rule.Body, func(expr *ast.Expr) bool {
		walkStep(expr, func(term *ast.Term) {
			ref, isRef := term.Value.(ast.Ref)
			if !isRef {
				return
			}
			target := f.program.resolve(expand(ref, aliases))
			if !target.HasPrefix(paramsRef) {
				return
			}
			var read paramRead
			if path := target.StringPrefix(); len(path) > len(paramsRef) {
				bare, _ := expr.Terms.(*ast.Term)
				read = paramRead{name: path[len(paramsRef)], isCondition: bare == term && len(target) == len(paramsRef)+1, isNegated: expr.Negated}
			}
			f.reads[term], f.readers[rule] = read, true
		})
		return false
	})
}

// walkStep visits the terms of an expression, other than those of the bodies in it, which are steps of their own.
func walkStep(expr *ast.Expr, visit func(*ast.Term)) {
	ast.NewGenericVisitor(func(node any) (skip bool) {
		switch node := node.(type) {
		case ast.Body:
			return true
		case *ast.With:
			walkStep(ast.NewExpr(node.Value), visit)
			return true
		case *ast.Term:
			visit(node)
		}
		return false
	}).Walk(expr)
}

var errEnough = errors.New("one result is enough")

// gap is a line of a test that takes a policy to parameters which it has left undefined.
type gap struct {
	line   *ast.Expr
	policy string
	names  []*ast.Term
	// read is where the policy reads them.
	read *ast.Location
}

// find reports a test that has a gap, unless it passes as well with production's values in every gap.
func (f unsetFinder) find(ctx context.Context, test *ast.Rule, hasPassed bool) error {
	if !slices.ContainsFunc(f.program.neededBy([]*ast.Rule{test}), func(rule *ast.Rule) bool { return f.readers[rule] }) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, testTimeout)
	defer cancel()
	results, found := f.evaluate(ctx, test)
	if found == nil || hasPassed && f.resultsWhenFilled(ctx, test, *found) >= results {
		return nil
	}
	var names []string
	for _, name := range found.names {
		names = append(names, paramsRef.Append(name).String())
	}
	const message = "policy %q reads %s, which production sets and this test leaves undefined; " +
		"import data.registrar.lib.testing, and write `with input as testing.hook_input(data.registrar.%[1]s.defaults, {\"service\": …})`"
	return errorAt(found.read, message, found.policy, strings.Join(names, ", "))
}

// resultsWhenFilled adds a `with` to the line of a gap, and then of each further one, for as long as it runs.
// It returns 0 if that does not close a gap, since the line's `with` does not reach the read.
func (f unsetFinder) resultsWhenFilled(ctx context.Context, test *ast.Rule, g gap) int {
	written := g.line.With
	defer func() { g.line.With = written }()
	for _, name := range g.names {
		fill := &ast.With{Target: ast.NewTerm(paramsRef.Append(name)), Value: f.params[g.policy].Get(name)}
		if slices.ContainsFunc(written, fill.Equal) {
			return 0
		}
		g.line.With = append(slices.Clip(g.line.With), fill)
	}
	results, next := f.evaluate(ctx, test)
	if next != nil {
		return f.resultsWhenFilled(ctx, test, *next)
	}
	return results
}

// evaluate runs a test without the index, which would skip a rule for want of its parameter. It returns the first gap, if there is one.
func (f unsetFinder) evaluate(ctx context.Context, test *ast.Rule) (results int, _ *gap) {
	watch := &unsetWatch{unsetFinder: f, policies: map[uint64]string{}, lines: map[uint64]*ast.Expr{}}
	query := topdown.NewQuery(test.Body).WithIndexing(false).WithQueryTracer(watch)
	_ = f.program.solve(ctx, query, ast.NewObject(), func(topdown.QueryResult) error { // the test's own run has reported any error
		if results++; len(test.Head.Ref()) == 1 && test.Head.Key == nil {
			return errEnough
		}
		return nil
	})
	return results, watch.found
}

// unsetWatch follows the evaluation of one test.
type unsetWatch struct {
	unsetFinder
	// policies has, for each query, the policy whose parameters it would get in production, if any.
	policies map[uint64]string
	// lines has, for each query, the nearest line of the test or its helpers that has set the input, or else the test's current one.
	lines map[uint64]*ast.Expr
	found *gap
}

// noPolicy is for the queries of a rule that brings parameters of its own, which are the same in production.
const noPolicy = "-"

func (w *unsetWatch) replacesParams(rule *ast.Rule) bool {
	reads := w.program.reads[rule]
	return reads != nil && slices.ContainsFunc(reads.replaced, func(ref ast.Ref) bool { return paramsRef.HasPrefix(ref) })
}

func (*unsetWatch) Enabled() bool { return true }

func (*unsetWatch) Config() topdown.TraceConfig { return topdown.TraceConfig{} }

func (w *unsetWatch) TraceEvent(event topdown.Event) {
	policy, isKnown := w.policies[event.QueryID]
	if !isKnown {
		policy = w.policies[event.ParentID]
		if rule, ok := event.Node.(*ast.Rule); ok && policy == "" && !isTestCode(rule) {
			if name, isPolicy := policyName(rule.Module); isPolicy {
				policy = name
			}
		}
		w.policies[event.QueryID], w.lines[event.QueryID] = policy, w.lines[event.ParentID]
		if rule, ok := event.Node.(*ast.Rule); ok && policy != "" && w.replacesParams(rule) {
			w.policies[event.QueryID] = noPolicy
		}
	}
	expr, _ := event.Node.(*ast.Expr)
	if event.Op != topdown.EvalOp || expr == nil || w.found != nil {
		return
	}
	if isOfTest := event.QueryID == event.ParentID; isOfTest || policy == "" && setsInput(expr) {
		w.lines[event.QueryID] = expr
	}
	if w.params[policy] == nil {
		return
	}
	var given ast.Object
	if input := event.Input(); input != nil {
		value, _ := input.Value.Find(paramsRef[1:])
		given, _ = value.(ast.Object)
	}
	walkStep(expr, func(term *ast.Term) {
		if read, isRead := w.reads[term]; isRead && w.found == nil {
			if unset := read.unset(given, w.params[policy]); len(unset) > 0 {
				w.found = &gap{line: w.lines[event.QueryID], policy: policy, names: unset, read: expr.Location}
			}
		}
	})
}

func setsInput(expr *ast.Expr) bool {
	return slices.ContainsFunc(expr.With, func(w *ast.With) bool { return refOf(w.Target).HasPrefix(ast.InputRootRef) })
}

// unset names the parameters whose absence the read would mistake. given is nil if the test sets none.
func (r paramRead) unset(given, production ast.Object) (names []*ast.Term) {
	for _, name := range production.Keys() {
		switch {
		case r.name == nil && given != nil: // what takes them whole may provide for gaps, as object.get does
		case r.name != nil && !r.name.Equal(name), given != nil && given.Get(name) != nil:
		case r.isCondition && production.Get(name).Equal(ast.InternedTerm(false)): // undefined has the same effect
		case r.isCondition && r.isNegated && given != nil: // the rule asks whether it is there, and the test has left it out
		default:
			names = append(names, name)
		}
	}
	return names
}
