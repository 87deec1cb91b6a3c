package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
)

var paramsRef = ast.MustParseRef("input.params")

// params returns a policy's defaults with the configured values in their place.
func (p *program) params(ctx context.Context, policy string, configured map[string]any) (*ast.Term, error) {
	at := p.policies[policy][0].Package.Location
	answer, err := p.evaluateOnce(ctx, policy, defaultsRule, ast.NewObject())
	if err != nil {
		return nil, err
	}
	params, ok := answer.(map[string]any)
	if !ok && answer != nil {
		return nil, errorAt(at, "the defaults of policy %q must be an object", policy)
	}

	var errs []error
	for _, name := range slices.Sorted(maps.Keys(configured)) {
		standard, declared := params[name]
		switch {
		case !declared:
			errs = append(errs, errorAt(at, "policy %q has no parameter %q in its defaults%s", policy, name, choices(name, slices.Sorted(maps.Keys(params)))))
		case standard != nil && typeName(standard) != typeName(configured[name]):
			errs = append(errs, errorAt(at, "parameter %q of policy %q must be of type %s, not %s", name, policy, typeName(standard), typeName(configured[name])))
		default:
			params[name] = configured[name]
		}
	}
	p.walkParamUses(policy, func(name string, at *ast.Location) {
		if _, ok := params[name]; !ok {
			errs = append(errs, errorAt(at, "input.params.%s has no value: add it to the defaults rule of policy %q%s", name, policy, choices(name, slices.Sorted(maps.Keys(params)))))
		}
	})
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}

	value, err := ast.InterfaceToValue(params)
	if err != nil {
		return nil, fmt.Errorf("the parameters of policy %q: %w", policy, err)
	}
	term := ast.NewTerm(value)
	if p.isUnderTest && len(configured) == 0 {
		return term, nil
	}
	answer, err = p.evaluateOnce(ctx, policy, paramErrorsRule, ast.NewObject(ast.Item(ast.StringTerm("params"), term)))
	complaints, _ := answer.([]any)
	errs = append(errs, err)
	for _, complaint := range complaints {
		errs = append(errs, fmt.Errorf("the parameters of policy %q: %v", policy, complaint))
	}
	return term, errors.Join(errs...)
}

func typeName(value any) string {
	v, err := ast.InterfaceToValue(value)
	if err != nil {
		return fmt.Sprintf("%T", value)
	}
	return ast.ValueName(v)
}

// walkParamUses visits each parameter that a policy's answers read by name,
// through helpers too.
func (p *program) walkParamUses(policy string, visit func(name string, at *ast.Location)) {
	var rules []*ast.Rule
	for _, module := range p.policies[policy] {
		for _, rule := range module.Rules {
			if slices.Contains(answerRules, ruleName(rule)) {
				rules = append(rules, rule)
			}
		}
	}
	for i := 0; i < len(rules); i++ {
		if replacesParams(rules[i]) {
			continue
		}
		for dependency := range p.compiler.Graph.Dependencies(rules[i]) {
			if rule := dependency.(*ast.Rule); !slices.Contains(rules, rule) {
				rules = append(rules, rule)
			}
		}
	}
	slices.SortFunc(rules, func(a, b *ast.Rule) int { return a.Location.Compare(b.Location) })

	// Both `params := input.params` as a rule and as a local are common.
	roots := []ast.Ref{paramsRef}
	for _, rule := range rules {
		if rule.Head.Value != nil && slices.ContainsFunc(localAliases(rule), func(alias ast.Ref) bool { return alias[0].Equal(rule.Head.Value) }) {
			roots = append(roots, rule.Module.Package.Path.Extend(rule.Head.Ref()))
		}
	}
	for _, rule := range rules {
		inRule := slices.Concat(roots, localAliases(rule))
		ast.WalkRefs(rule, func(ref ast.Ref) bool {
			for _, root := range inRule {
				if len(ref) > len(root) && ref.HasPrefix(root) {
					if name, ok := ref[len(root)].Value.(ast.String); ok {
						visit(string(name), cmp.Or(ref[len(root)].Location, rule.Location))
					}
				}
			}
			return false
		})
	}
}

// replacesParams reports whether a rule calls others `with input.params as …`.
func replacesParams(rule *ast.Rule) (replaces bool) {
	ast.WalkWiths(rule, func(with *ast.With) bool {
		target, _ := with.Target.Value.(ast.Ref)
		replaces = replaces || len(target) > 0 && (paramsRef.HasPrefix(target) || target.HasPrefix(paramsRef))
		return false
	})
	return replaces
}

func localAliases(rule *ast.Rule) []ast.Ref {
	var aliases []ast.Ref
	ast.WalkExprs(rule, func(expr *ast.Expr) bool {
		if expr.IsEquality() && expr.Operand(1).Value.Compare(paramsRef) == 0 {
			if _, ok := expr.Operand(0).Value.(ast.Var); ok {
				aliases = append(aliases, ast.Ref{expr.Operand(0)})
			}
		}
		return false
	})
	return aliases
}
