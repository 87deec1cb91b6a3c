package policy

import (
	"context"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
)

// strictValidator is the validate half of a policy with denials that hold for exempt services. Each kind of
// those is a phase of its own, so that what only it reads does not spoil the memo of the other rules.
type strictValidator struct {
	// Any of these is nil if the policy lacks its rules.
	rest, firm, unwaivable *phase
}

func (p *program) strictValidator(
	ctx context.Context, policy string, params *ast.Term, limits hooks.Limits,
) (s strictValidator, err error) {
	if s.rest, err = p.phase(ctx, policy, validateRules, params, limits); err != nil {
		return s, err
	}
	if s.firm, err = p.phase(ctx, policy, []string{firmRule}, params, limits); err != nil {
		return s, err
	}
	s.unwaivable, err = p.phase(ctx, policy, []string{unwaivableRule}, params, limits)
	return s, err
}

func (s strictValidator) Validate(ctx context.Context, in *hooks.Input) (v hooks.Validation, err error) {
	if s.rest != nil {
		if v, err = s.rest.Validate(ctx, in); err != nil {
			return v, err
		}
	}
	if v.Firm, err = s.firm.addDenials(ctx, in, &v); err != nil {
		return v, err
	}
	v.Unwaivable, err = s.unwaivable.addDenials(ctx, in, &v)
	return v, err
}

// addDenials adds the denials of a phase, which may be nil, to an answer, and returns them as a set.
func (ph *phase) addDenials(ctx context.Context, in *hooks.Input, v *hooks.Validation) (map[string]bool, error) {
	if ph == nil {
		return nil, nil
	}
	own, err := ph.Validate(ctx, in)
	if err != nil || len(own.Deny) == 0 {
		return nil, err
	}
	if v.Basis == nil {
		v.Basis = map[string]model.Basis{}
	}
	added := map[string]bool{}
	for _, text := range own.Deny {
		added[text] = true
		if !slices.Contains(v.Deny, text) {
			v.Deny, v.Basis[text] = append(v.Deny, text), own.Basis[text]
		}
	}
	return added, nil
}
