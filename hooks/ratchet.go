package hooks

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// toleratedNote ends a warning that would be a denial or a rejected check for a new service.
const toleratedNote = " (tolerated, as in the registered version)"

// compareAgainAfter is how long a denial holds that may be owed to a hook's failure on the registered version.
const compareAgainAfter = time.Minute

// baseline is the registered version of a subject. It has been edited already, so hooks only validate it.
type baseline struct {
	in *Input
	// answers has what each hook that was asked said of it.
	answers map[string]baselineAnswer
}

type baselineAnswer struct {
	Validation
	err error
}

// baselineOf returns the registered version of a service as hooks have edited it, or nil.
func baselineOf(edited model.Service, registered *model.Request) *baseline {
	if registered == nil {
		return nil
	}
	// A sidecar inherits nothing here: it has what it was admitted with.
	service := registered.Service.WithSidecar(nil).WithDefaults().WithSidecar(registered.Service.Sidecar())
	return newBaseline(edited, NewInput(*registered).with(service.WithoutTokens()))
}

// ofSidecar returns the registered version of an edited sidecar, or nil. b may be nil.
func (b *baseline) ofSidecar(edited model.Service) *baseline {
	if b == nil || b.in.Service.Sidecar() == nil {
		return nil
	}
	return newBaseline(edited, b.in.with(b.in.Service.Sidecar().WithDefaults()))
}

func newBaseline(edited model.Service, registered *Input) *baseline {
	if registered.Service.ID != edited.ID || registered.Service.Name != edited.Name {
		return nil
	}
	return &baseline{in: registered, answers: map[string]baselineAnswer{}}
}

// has reports whether the check that r would leave out is registered.
func (b *baseline) has(r Rejection) bool {
	return slices.ContainsFunc(b.in.Service.Checks, func(c model.Check) bool { return c.ID == r.ID })
}

// ask calls a hook once, however many rounds of validation there are.
func (b *baseline) ask(ctx context.Context, a *admission, h Hook) (Validation, error) {
	answer, asked := b.answers[h.Name]
	if !asked {
		a.secrets.learn(b.in.Service)
		v, step := call(ctx, a, h, b.in, h.Validator.Validate)
		answer = baselineAnswer{v, step.Err}
		b.answers[h.Name] = answer
	}
	return answer.Validation, answer.err
}

// ratchet turns into warnings what h also says of the registered version. If h fails on that
// version its denials stand, but a registered check is not given up: an error is never a removal.
func (a *admission) ratchet(ctx context.Context, h Hook, s *subject, v Validation) (Validation, error) {
	if len(v.Deny)+len(v.RejectChecks) == 0 {
		return v, nil
	}
	d := &a.decision
	d.UsesRegistered = true
	if s.registered == nil {
		return v, nil
	}
	removesCheck := slices.ContainsFunc(v.RejectChecks, s.registered.has)
	if len(v.Deny) == 0 && !removesCheck {
		return v, nil
	}
	before, err := s.registered.ask(ctx, a, h)
	if err == nil {
		return s.registered.soften(v, before), nil
	}
	err = fmt.Errorf("the registered version could not be judged: %w", err)
	if removesCheck {
		return v, err
	}
	a.expireBy(time.Now().Add(compareAgainAfter))
	v.Warn = slices.Concat(v.Warn, []string{err.Error()})
	return v, nil
}

// soften leaves v as it is, since it is the hook's.
func (b *baseline) soften(v, before Validation) Validation {
	soft := Validation{Warn: slices.Clone(v.Warn), Claims: v.Claims, Basis: maps.Clone(v.Basis)}
	denied, rejected := setOf(before.Deny), setOf(before.RejectChecks)
	for _, text := range v.Deny {
		if !denied[text] {
			soft.Deny = append(soft.Deny, text)
			continue
		}
		soft.Warn = append(soft.Warn, text+toleratedNote)
		if basis, stated := v.Basis[text]; stated {
			soft.Basis[text+toleratedNote] = basis
		}
	}
	for _, r := range v.RejectChecks {
		if rejected[r] && b.has(r) {
			soft.Warn = append(soft.Warn, r.asWarning()+toleratedNote)
		} else {
			soft.RejectChecks = append(soft.RejectChecks, r)
		}
	}
	return soft
}
