package policy

import "github.com/open-policy-agent/opa/v1/ast"

// maxExpansion bounds the parts of a value that a rule builds from its own variables.
const maxExpansion = 1 << 20

// checkExpansion refuses a chain such as `b := [a, a]; c := [b, b]; …` that gets too large. OPA binds each
// variable to its pattern, and expands the whole chain in one step, which no guard can stop.
func checkExpansion(rule *ast.Rule) (err error) {
	parts := map[ast.Var]int{}
	ast.WalkExprs(rule.Body, func(expr *ast.Expr) bool {
		if !expr.IsEquality() || err != nil {
			return false
		}
		for side, operand := range expr.Operands() {
			size := expandedParts(expr.Operand(1-side), parts)
			if size > maxExpansion {
				err = errorAt(expr.Location, "this value has more than %d parts, since it repeats values that repeat others", maxExpansion)
			}
			if variable, isVar := operand.Value.(ast.Var); isVar && parts[variable] == 0 {
				parts[variable] = size
			}
		}
		return false
	})
	return err
}

// expandedParts counts a constant, a reference or a comprehension as one part, since OPA does not copy those.
func expandedParts(term *ast.Term, parts map[ast.Var]int) int {
	size := 1
	add := func(inner *ast.Term) {
		if !inner.IsGround() {
			size += expandedParts(inner, parts)
		}
	}
	switch value := term.Value.(type) {
	case ast.Var:
		return max(parts[value], 1)
	case ast.Object:
		value.Foreach(func(key, member *ast.Term) {
			add(key)
			add(member)
		})
	default:
		forEachItem(term, add)
	}
	return size
}
