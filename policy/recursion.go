package policy

import (
	"errors"
	"maps"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
)

// OPA's compiler takes p[key].a to need only the rules that can end in .a. But if key has no value yet, and a
// rule of p has a variable in its place, the evaluator runs all of p. This file finds the recursion that results.

func (p *program) recursionErrors() error {
	var errs []error
	for _, rule := range slices.SortedFunc(maps.Keys(p.reads), byLocation) {
		for _, r := range p.reads[rule].reads {
			if slices.Contains(p.neededBy(r.forces), rule) {
				errs = append(errs, errorAt(r.at, "rule %s is recursive: to look up a key that has no value yet, "+
					"OPA evaluates all of %s; bind the key first, as with `some key in …`, or give these rules "+
					"different names", ruleName(rule), r.ref.StringPrefix()))
			}
		}
	}
	return errors.Join(errs...)
}

// forcedBy returns the rules that a read evaluates because one of its keys has no value yet.
func (p *program) forcedBy(r read) (rules []*ast.Rule) {
	for i := 1; i < len(r.ref)-1; i++ {
		if key, isVar := r.ref[i].Value.(ast.Var); !isVar || !r.unbound.Contains(key) {
			continue
		}
		for _, rule := range p.rulesAt(r.ref[:i]) {
			head := rule.Ref()
			if head.Dynamic() != i || slices.Contains(rules, rule) {
				continue
			}
			// OPA looks only at the key in the first place where any of the rules has a variable.
			whole := p.rulesAt(head[:i])
			if !slices.ContainsFunc(whole, func(other *ast.Rule) bool { return len(other.Ref().GroundPrefix()) < i }) {
				rules = append(rules, whole...)
			}
		}
	}
	return rules
}

// keysOf returns the path of a rule, and after it the member if the rule gives a set.
func keysOf(rule *ast.Rule) ast.Ref {
	if rule.Head.RuleKind() == ast.MultiValue {
		return rule.Ref().Append(rule.Head.Key)
	}
	return rule.Ref()
}

// suppliableKeys returns the variables of a head that a reader can give a value. A rule that registrar
// or the test runner evaluates has none.
func suppliableKeys(rule *ast.Rule) ast.VarSet {
	keys, name := ast.NewVarSet(), ruleName(rule)
	if name == defaultsRule || slices.Contains(answerRules, name) || slices.Contains(reservedRules, name) || isTestRule(rule) {
		return keys
	}
	for _, key := range keysOf(rule)[1:] {
		if variable, isVar := key.Value.(ast.Var); isVar {
			keys.Add(variable)
		}
	}
	return keys
}

// dropUnsupplied takes from given the variables that a read leaves without a value. It returns the rules that lost any.
func (p *program) dropUnsupplied(r read, given map[*ast.Rule]ast.VarSet) (changed []*ast.Rule) {
	if !slices.ContainsFunc(r.mayReach, func(rule *ast.Rule) bool { return len(given[rule]) > 0 }) {
		return nil
	}
	for _, rule := range slices.Concat(p.rulesAt(r.ref), r.forces) {
		before := len(given[rule])
		for i, key := range keysOf(rule) {
			variable, isVar := key.Value.(ast.Var)
			if isVar && (i >= len(r.ref) || len(r.ref[i].Vars().Intersect(r.unbound)) > 0 || slices.Contains(r.forces, rule)) {
				delete(given[rule], variable)
			}
		}
		if len(given[rule]) < before {
			changed = append(changed, rule)
		}
	}
	return changed
}
