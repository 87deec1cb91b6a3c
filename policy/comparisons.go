package policy

import (
	"fmt"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
)

// OPA compiles `a == b` to a unification, which keeps a stack frame for each member of two objects and cannot
// be stopped. Two large tables overflow the stack. The built-in `equal` gives the same answer without that.

// useEqualForLargeValues changes the compiled rules, so it must follow whatever reports on them.
func (p *program) useEqualForLargeValues() {
	r := &comparisonRewriter{compiler: p.compiler}
	for _, module := range p.compiler.Modules {
		for _, rule := range withElse(module.Rules) {
			rule.Body = r.body(rule.Body, rule.Head.Args.Vars())
		}
	}
}

type comparisonRewriter struct {
	compiler *ast.Compiler
	// variables counts those that it has made.
	variables int
}

// body takes the variables that have a value before the body starts.
func (r *comparisonRewriter) body(body ast.Body, outer ast.VarSet) ast.Body {
	bound := outer.Copy()
	var steps []*ast.Expr
	for _, expr := range body {
		r.innerBodies(expr, bound)
		if expr.IsEquality() && mayBeLarge(expr.Operand(0), bound) && mayBeLarge(expr.Operand(1), bound) {
			steps = append(steps, r.comparison(expr)...)
		} else {
			steps = append(steps, expr)
		}
		bound.Update(expr.Vars(ast.VarVisitorParams{SkipClosures: true}))
	}
	return ast.NewBody(steps...)
}

func (r *comparisonRewriter) innerBodies(expr *ast.Expr, bound ast.VarSet) {
	switch terms := expr.Terms.(type) {
	case *ast.Every:
		inner := terms.KeyValueVars()
		inner.Update(bound)
		terms.Body = r.body(terms.Body, inner)
	case *ast.Not:
		terms.Body = r.body(terms.Body, bound)
	case *ast.LogicalAnd:
		terms.Lhs, terms.Rhs = r.body(terms.Lhs, bound), r.body(terms.Rhs, bound)
	case *ast.LogicalOr:
		terms.Lhs, terms.Rhs = r.body(terms.Lhs, bound), r.body(terms.Rhs, bound)
	case []*ast.Term: // the compiler has made each comprehension an operand of its own
		for _, term := range terms {
			r.comprehension(term, bound)
		}
	}
}

func (r *comparisonRewriter) comprehension(term *ast.Term, bound ast.VarSet) {
	if r.compiler.ComprehensionIndex(term) != nil {
		bound = ast.NewVarSet() // to fill its index, OPA runs it without the values of the outer variables
	}
	switch value := term.Value.(type) {
	case *ast.ArrayComprehension:
		value.Body = r.body(value.Body, bound)
	case *ast.SetComprehension:
		value.Body = r.body(value.Body, bound)
	case *ast.ObjectComprehension:
		value.Body = r.body(value.Body, bound)
	}
}

// mayBeLarge is false for a pattern, which must be unified, and for a literal and the input, which have limits.
func mayBeLarge(operand *ast.Term, bound ast.VarSet) bool {
	if ref, isRef := operand.Value.(ast.Ref); isRef {
		return !ref.HasPrefix(ast.InputRootRef)
	}
	return ast.IsComprehension(operand.Value) || !operand.IsGround() && len(operand.Vars().Diff(bound)) == 0
}

// comparison returns the steps that take the place of a unification. A built-in takes only values, so
// references get variables first, and then comprehensions, in the order in which OPA would evaluate them.
func (r *comparisonRewriter) comparison(unification *ast.Expr) (steps []*ast.Expr) {
	operands := slices.Clone(unification.Operands())
	isRef := func(value ast.Value) bool { _, ok := value.(ast.Ref); return ok }
	for _, needsVariable := range []func(ast.Value) bool{isRef, ast.IsComprehension} {
		for i, operand := range operands {
			if needsVariable(operand.Value) {
				r.variables++
				operands[i] = ast.VarTerm(fmt.Sprintf("__operand%d__", r.variables))
				steps = append(steps, ast.Equality.Expr(operands[i], operand).SetLocation(unification.Location))
			}
		}
	}
	steps = append(steps, ast.Equal.Expr(operands...).SetLocation(unification.Location))
	if unification.Negated {
		steps = []*ast.Expr{ast.NewExpr(ast.NewNot(steps...)).SetLocation(unification.Location)}
	}
	for _, step := range steps {
		step.With = unification.With
	}
	return steps
}
