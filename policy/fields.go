package policy

import (
	"context"
	"errors"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"

	"github.com/policy-registrar/registrar/hooks"
)

// switchOperators are what a test of parameters may call. None can take long.
var switchOperators = []*ast.Builtin{
	ast.Equality, ast.Equal, ast.NotEqual, ast.GreaterThan, ast.GreaterThanEq, ast.LessThan, ast.LessThanEq,
	ast.Count, ast.Member, ast.MemberWithKey,
}

// fieldsOf returns the parts of the input, besides its parameters, on which some rules of a policy
// can depend. It errs toward more: the reference `input` alone stands for all of it.
func (p *program) fieldsOf(ctx context.Context, policy string, rules []string, params *ast.Term) []ast.Ref {
	ctx, cancel := context.WithTimeout(ctx, hooks.DefaultTimeout)
	defer cancel()
	finder := fieldFinder{program: p, params: params, known: map[*ast.Rule]usage{}}
	var used usage
	for _, rule := range rules {
		used.join(finder.inNode(ctx, p.pathOf(policy, rule)))
	}
	return used.fields
}

// usage is what a piece of Rego rests on.
type usage struct {
	// fields are constant references to the input. None is a part of another.
	fields []ast.Ref
	// computes is set if it reads data, or calls anything but the switchOperators.
	computes bool
}

func (u *usage) add(field ast.Ref) {
	if !slices.ContainsFunc(u.fields, field.HasPrefix) {
		u.fields = append(slices.DeleteFunc(u.fields, func(part ast.Ref) bool { return part.HasPrefix(field) }), field)
	}
}

func (u *usage) join(other usage) {
	u.computes = u.computes || other.computes
	for _, field := range other.fields {
		u.add(field)
	}
}

// fieldFinder walks compiled rules for one set of parameters.
type fieldFinder struct {
	*program
	params *ast.Term
	known  map[*ast.Rule]usage
}

// inNode covers a part of a rule, and all rules that it refers to. Rego has no recursion.
func (f fieldFinder) inNode(ctx context.Context, node any) (used usage) {
	ast.NewGenericVisitor(func(node any) (skip bool) {
		switch node := node.(type) {
		case *ast.With: // it may replace the parameters, or move one field to the place of another
			used.add(ast.InputRootRef)
		case *ast.Expr:
			used.computes = used.computes || node.IsCall() && !isSwitchOperator(node.Operator())
		case ast.Call:
			used.computes = true
		case ast.Var:
			if ast.InputRootDocument.Value.Compare(node) == 0 || ast.DefaultRootDocument.Value.Compare(node) == 0 {
				used.add(ast.InputRootRef)
			}
		case ast.Ref:
			if !ast.RootDocumentNames.Contains(node[0]) {
				return false
			}
			used.join(f.inDocument(ctx, node))
			for _, step := range node[1:] {
				used.join(f.inNode(ctx, step))
			}
			return true
		}
		return false
	}).Walk(node)
	return used
}

func isSwitchOperator(operator ast.Ref) bool {
	return slices.ContainsFunc(switchOperators, func(b *ast.Builtin) bool { return b.Ref().Equal(operator) })
}

// inDocument covers what a reference to input or data leads to.
func (f fieldFinder) inDocument(ctx context.Context, ref ast.Ref) (used usage) {
	if ref.HasPrefix(ast.InputRootRef) {
		if !ref.HasPrefix(paramsRef) {
			used.add(ref.StringPrefix())
		}
		return used
	}
	used.computes = len(f.compiler.GetRulesForVirtualDocument(ref.StringPrefix())) == 0
	all := ast.RulesOptions{IncludeHiddenModules: true}
	rules := f.compiler.GetRulesDynamicWithOpts(ref, all)
	// For p[key].a OPA also evaluates the rules of p[key].b, which may fail. To walk those could lead in a circle.
	if len(f.compiler.GetRulesDynamicWithOpts(ref.StringPrefix(), all)) > len(rules) {
		used.add(ast.InputRootRef)
	}
	for _, rule := range rules {
		for branch := rule; branch != nil; branch = branch.Else {
			used.join(f.inBranch(ctx, branch))
		}
	}
	return used
}

// inBranch covers a rule without its else. One that the parameters switch off reads nothing.
func (f fieldFinder) inBranch(ctx context.Context, rule *ast.Rule) usage {
	used, isKnown := f.known[rule]
	if isKnown {
		return used
	}
	if len(rule.Head.Args) > 0 || !f.isSwitchedOff(ctx, rule.Body) {
		used = f.inNode(ctx, rule.Body)
		used.join(f.inNode(ctx, rule.Head))
		for _, step := range rule.Head.Ref()[1:] {
			used.join(f.inNode(ctx, step))
		}
	}
	f.known[rule] = used
	return used
}

// isSwitchedOff reports whether a body starts with tests of the parameters alone, and they fail.
// A compiled body is evaluated in order, so the rest is then never reached.
func (f fieldFinder) isSwitchedOff(ctx context.Context, body ast.Body) bool {
	tests := body
	for i, expr := range body {
		if used := f.inNode(ctx, expr); used.computes || len(used.fields) > 0 {
			tests = body[:i]
			break
		}
	}
	if len(tests) == 0 {
		return false
	}
	stopAtFirst := func(topdown.QueryResult) error { return errors.New("the tests pass") }
	return f.solve(ctx, topdown.NewQuery(tests), ast.NewObject(ast.Item(paramsKey, f.params)), stopAtFirst) == nil
}
