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

// find evaluates a test once more, without the index, which would skip a rule for want of its parameter.
func (f unsetFinder) find(ctx context.Context, test *ast.Rule) error {
	if !slices.ContainsFunc(f.program.neededBy([]*ast.Rule{test}), func(rule *ast.Rule) bool { return f.readers[rule] }) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, testTimeout)
	defer cancel()
	watch := &unsetWatch{unsetFinder: f, policies: map[uint64]string{}}
	query := topdown.NewQuery(test.Body).WithIndexing(false).WithQueryTracer(watch)
	_ = f.program.solve(ctx, query, ast.NewObject(), func(topdown.QueryResult) error { // the test's own run has reported any error
		if len(test.Head.Ref()) == 1 && test.Head.Key == nil {
			return errEnough
		}
		return nil
	})
	return watch.found
}

// unsetWatch follows the evaluation of one test.
type unsetWatch struct {
	unsetFinder
	// policies has, for each query, the policy whose parameters it would get in production, if any.
	policies map[uint64]string
	found    error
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
		w.policies[event.QueryID] = policy
		if rule, ok := event.Node.(*ast.Rule); ok && policy != "" && w.replacesParams(rule) {
			w.policies[event.QueryID] = noPolicy
		}
	}
	expr, _ := event.Node.(*ast.Expr)
	if event.Op != topdown.EvalOp || expr == nil || w.found != nil || w.params[policy] == nil {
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
				const message = "policy %q reads %s, which production sets and this test leaves undefined; " +
					"import data.registrar.lib.testing, and write `with input as testing.hook_input(data.registrar.%[1]s.defaults, {\"service\": …})`"
				w.found = errorAt(expr.Location, message, policy, strings.Join(unset, ", "))
			}
		}
	})
}

// unset names the parameters whose absence the read would mistake. given is nil if the test sets none.
func (r paramRead) unset(given, production ast.Object) (names []string) {
	for _, name := range production.Keys() {
		switch {
		case r.name == nil && given != nil: // what takes them whole may provide for gaps, as object.get does
		case r.name != nil && !r.name.Equal(name), given != nil && given.Get(name) != nil:
		case r.isCondition && production.Get(name).Equal(ast.InternedTerm(false)): // undefined has the same effect
		case r.isCondition && r.isNegated && given != nil: // the rule asks whether it is there, and the test has left it out
		default:
			names = append(names, paramsRef.Append(name).String())
		}
	}
	return names
}
