package policy

import (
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
	errs = append(errs, p.undeclaredParams(policy, slices.Sorted(maps.Keys(params)))...)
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

// undeclaredParams has an error for each parameter that a policy's answers read by name, through
// helpers too, and that is not among those declared.
func (p *program) undeclaredParams(policy string, declared []string) (errs []error) {
	const message = "input.params.%s has no value: add it to the defaults rule of policy %q%s"
	touchesParams := func(ref ast.Ref) bool { return paramsRef.HasPrefix(ref) || ref.HasPrefix(paramsRef) }
	rules := reach(p.rulesNamed(policy, append([]string{editsExemptRule}, answerRules...)...), func(rule *ast.Rule) []*ast.Rule {
		if slices.ContainsFunc(p.reads[rule].replaced, touchesParams) {
			return nil // it gives the rules that it calls parameters of their own
		}
		return p.reads[rule].needs
	})
	for _, rule := range rules {
		for _, r := range p.reads[rule].reads {
			path := r.target.StringPrefix()
			if len(path) == len(paramsRef) || !path.HasPrefix(paramsRef) {
				continue
			}
			if name := string(path[len(paramsRef)].Value.(ast.String)); !slices.Contains(declared, name) {
				errs = append(errs, errorAt(r.at, message, name, policy, choices(name, declared)))
			}
		}
	}
	return errs
}
