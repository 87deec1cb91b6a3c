package hooks

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/policy-registrar/registrar/core/model"
)

// mutate lets every hook edit a subject, once and in order.
func (a *admission) mutate(ctx context.Context, s *subject) {
	for i, h := range a.hooks {
		if h.Mutator == nil || a.validateOnly {
			continue
		}
		edited, ok := a.mutateWith(ctx, h, s)
		switch {
		case h.Mode == DryRun && edited != s.in:
			s.previews[h.Name] = a.preview(ctx, a.hooks[i+1:], edited)
		case h.Mode == DryRun, !ok && a.exempt[h.Name].whole() != nil:
		case !ok:
			s.failed = true
			return
		default:
			s.in = edited
		}
	}
	for _, h := range a.hooks {
		if preview := s.previews[h.Name]; preview != nil && invalidity(s.in, s.in) == nil {
			if err := invalidity(s.in, preview); err != nil {
				s.say(&a.decision.DryRun, h.Name, "would fail: "+a.hideOutput(a.secrets.hide(err.Error())))
			}
		}
	}
}

// invalidity says why a door would refuse what hooks have made of an input.
func invalidity(before, after *Input) error {
	_, err := before.ValidateAdmitted(after.Service)
	return err
}

// preview takes the edits of a hook in a dry run through the later hooks, off the
// record. Without them it would claim to deny what it would in fact repair.
func (a *admission) preview(ctx context.Context, later []Hook, in *Input) *Input {
	aside := &admission{chain: a.chain, job: a.job, precedent: a.precedent, request: a.request}
	for _, next := range later {
		if next.Mutator != nil && next.Mode != DryRun {
			in, _ = aside.mutateWith(ctx, next, &subject{in: in})
		}
	}
	a.secrets.learn(in.Service)
	return in
}

// mutateWith returns the subject's own input if the hook changes nothing, or fails.
func (a *admission) mutateWith(ctx context.Context, h Hook, s *subject) (_ *Input, ok bool) {
	m, step := call(ctx, a, h, s.in, h.Mutator.Mutate)
	step.Phase = Mutate
	var edited model.Service
	if step.Err == nil && len(m.Set)+len(m.RemoveTags)+len(m.AddTags) > 0 {
		edited, step.Changes, step.Err = a.edit(h, m, s.in.Service)
		if step.Err != nil {
			step.Err = errors.New(a.hideOutput(a.secrets.hide(step.Err.Error())))
		}
	}
	a.record(s, step)
	a.noteCall(h, s.in, m)
	if step.Err != nil || len(step.Changes) == 0 {
		return s.in, step.Err == nil
	}
	for _, change := range step.Changes {
		change.Hook = h.Name
		if s.isSidecar {
			change = change.InSidecar()
		}
		if h.Mode == DryRun {
			text := fmt.Sprintf("would change %s from %s to %s", change.Path, change.From, change.To)
			if !change.IsToLabels() { // a label is meant to be published, and a result may change nothing else
				text = a.hideOutput(text)
			}
			s.say(&a.decision.DryRun, h.Name, text)
		} else {
			a.decision.Changes = append(a.decision.Changes, change)
		}
	}
	return s.in.with(edited), true
}

func (a *admission) edit(h Hook, m Mutation, service model.Service) (edited model.Service, changes []model.Change, err error) {
	defer func() {
		if r := recover(); r != nil { // a Go hook's patch may bring its own MarshalJSON
			err = fmt.Errorf("it panicked: %v", r)
		}
	}()
	if edited, err = m.apply(service); err != nil {
		return edited, nil, err
	}
	a.secrets.learn(edited)
	changes = model.Diff(service, edited)
	return edited, changes, permitted(h.MayChange, changes)
}

// validate runs one round of validation. If checks were rejected it drops them, takes back
// the round's messages, which are not about what would be registered, and asks for another.
func (a *admission) validate(ctx context.Context, subjects ...*subject) (again bool) {
	d, before := &a.decision, a.decision
	for _, s := range subjects {
		for _, h := range a.hooks {
			if h.Validator != nil && !s.failed && (!a.claimsOnly || h.mayClaim()) {
				a.validateWith(ctx, h, s)
			}
		}
	}
	rejected := d.RejectedChecks[len(before.RejectedChecks):]
	if len(rejected) == 0 || len(d.Errors) > len(before.Errors) {
		return false
	}
	d.Denials, d.Warnings, d.DryRun, d.Claims = before.Denials, before.Warnings, before.DryRun, before.Claims
	d.Exemptions, d.Waived, a.violations = before.Exemptions, before.Waived, nil
	for _, s := range subjects {
		s.drop(rejected)
	}
	return true
}

func (a *admission) validateWith(ctx context.Context, h Hook, s *subject) {
	in := s.seenBy(h.Name)
	v, step := call(ctx, a, h, in, h.Validator.Validate)
	step.Phase = Validate
	if step.Err == nil {
		v, step.Err = a.limitClaims(h, v)
	}
	if step.Err == nil {
		step.Err = cmp.Or(checkRejections(v.RejectChecks, in.Service.Checks), a.refuseSecrets(ctx, h, in, v.Claims))
	}
	var counted tally
	if step.Err == nil {
		words := &wording{admission: a, hook: h, in: in}
		v = a.waive(h, s, v)
		counted = words.count(ctx, v)
		v, step.Err = a.ratchet(ctx, words, v)
	}
	if step.Err == nil {
		step.Validation = a.secrets.hideIn(v)
	}
	a.record(s, step)
	a.addClaims(h, s, step.Validation.Claims)

	d := &a.decision
	denials, warnings, deny, warn := &d.Denials, &d.Warnings, "", ""
	switch h.Mode {
	case Warn:
		denials = &d.Warnings
	case DryRun:
		denials, warnings, deny, warn = &d.DryRun, &d.DryRun, "would deny: ", "would warn: "
	}
	for i, text := range step.Validation.Deny {
		s.add(denials, model.Message{Hook: h.Name, Message: deny + text, Basis: v.Basis[v.Deny[i]], Counted: counted.denials[v.Deny[i]]})
	}
	for i, text := range step.Validation.Warn {
		s.add(warnings, model.Message{Hook: h.Name, Message: warn + text, Basis: v.Basis[v.Warn[i]], Counted: counted.warnings[v.Warn[i]]})
	}
	for i, r := range step.Validation.RejectChecks {
		as := counted.rejections[v.RejectChecks[i]]
		if h.Mode.Enforces() {
			d.RejectedChecks = append(d.RejectedChecks, model.RejectedCheck{
				Hook: h.Name, ID: r.ID, Reason: r.Reason, Sidecar: s.isSidecar, Counted: as,
			})
		} else {
			s.add(warnings, model.Message{Hook: h.Name, Message: r.asWarning(), Counted: as})
		}
	}
}

func checkRejections(rejections []Rejection, checks []model.Check) error {
	if len(rejections) == 0 {
		return nil
	}
	places := placesOf(checks)
	for _, r := range rejections {
		if _, ok := places[r.ID]; !ok {
			return fmt.Errorf("reject_checks names %q, which is not a check of this service", r.ID)
		}
	}
	return nil
}
