package policy

import (
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
)

// isTestCode reports whether a rule is a test, or a helper of tests.
func isTestCode(rule *ast.Rule) bool {
	return isTestRule(rule) || isTestPackage(rule.Module) || isTestFile(rule.Location.File)
}

// vacuousLines has an error for each line of a test, or of its helpers, whose outcome no policy can change.
func (p *program) vacuousLines(test *ast.Rule) (errs []error) {
	helpers := func(rule *ast.Rule) []*ast.Rule {
		return slices.DeleteFunc(slices.Clone(p.reads[rule].needs), func(needed *ast.Rule) bool { return !isTestCode(needed) })
	}
	for _, rule := range reach([]*ast.Rule{test}, helpers) {
		aliases := aliasesIn(rule)
		ast.WalkExprs(rule.Body, func(expr *ast.Expr) bool {
			if err := p.vacuousLine(expr, aliases); err != nil {
				errs = append(errs, err)
			}
			return false
		})
	}
	return errs
}

func (p *program) vacuousLine(expr *ast.Expr, aliases map[ast.Var]ast.Ref) error {
	if slices.ContainsFunc(expr.With, func(w *ast.With) bool { return p.isRule(refOf(w.Target)) && p.collectionAt(refOf(w.Target)) != "" }) {
		return nil // the rule may stand for any value
	}
	kindOf := func(term *ast.Term) (name, kind string) {
		ref := refOf(term)
		if ref = expand(ref, aliases); !ref.HasPrefix(ast.DefaultRootRef) || !ref.IsGround() {
			return "", ""
		}
		return strings.TrimPrefix(ref.String(), "data.registrar."), p.collectionAt(ref)
	}
	fault := func(holds bool, name, cause string) error {
		outcome := "cannot fail"
		if holds == expr.Negated {
			outcome = "cannot pass"
		}
		return errorAt(expr.Location, "this line %s: %s; write count(%s) > 0 or count(%[3]s) == 0, or name a member", outcome, cause, name)
	}

	if term, isBare := expr.Terms.(*ast.Term); isBare {
		if name, kind := kindOf(term); kind != "" {
			return fault(true, name, name+" is "+kind+", which is true even when it is empty")
		}
		return nil
	}
	operands := expr.Operands()
	calls := func(b *ast.Builtin) bool { return expr.IsCall() && expr.Operator().Equal(b.Ref()) }
	if calls(ast.Count) && len(operands) == 1 {
		if name, kind := kindOf(operands[0]); kind != "" {
			return fault(true, name, "a count is true even when it is 0")
		}
	}
	if (calls(ast.Equality) || calls(ast.Equal) || calls(ast.NotEqual)) && len(operands) == 2 {
		for i, operand := range operands {
			other := ast.ValueName(operands[1-i].Value)
			if name, kind := kindOf(operand); kind == aSet && slices.Contains([]string{"array", "object", "boolean", "null"}, other) {
				return fault(calls(ast.NotEqual), name, name+" is a set, which equals no "+other)
			}
		}
	}
	return nil
}

const aSet = "a set"

// collectionAt says what rules build at ref even when none of them fires. It is empty if they build nothing then.
func (p *program) collectionAt(ref ast.Ref) string {
	rules := p.compiler.GetRulesWithPrefix(ref)
	switch {
	case len(rules) == 0:
		return ""
	case !slices.ContainsFunc(rules, func(rule *ast.Rule) bool { return len(rule.Ref()) <= len(ref) }):
		return "an object"
	case !slices.ContainsFunc(rules, func(rule *ast.Rule) bool { return rule.Head.RuleKind() != ast.MultiValue }):
		return aSet
	}
	return ""
}
