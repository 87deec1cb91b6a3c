package hooks

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/policy-registrar/registrar/core"
)

// judge runs both phases on one service or sidecar, and returns it as edited.
func (a *admission) judge(ctx context.Context, in *Input) core.Service {
	a.previews = nil
	for i, h := range a.hooks {
		if h.Mutator == nil || a.validateOnly {
			continue
		}
		edited, ok := a.mutate(ctx, h, in)
		switch {
		case h.Mode == DryRun && edited != in:
			a.preview(ctx, h, a.hooks[i+1:], edited)
		case h.Mode == DryRun:
		case !ok:
			return in.Service // later hooks would judge a service that was never meant
		default:
			in = edited
		}
	}
	for _, h := range a.hooks {
		if preview := a.previews[h.Name]; preview != nil && in.Service.Validate() == nil {
			if err := preview.Service.Validate(); err != nil {
				a.say(&a.decision.DryRun, h.Name, "would fail: "+a.scrub(err.Error()))
			}
		}
	}
	return a.validate(ctx, in)
}

// preview takes the edits of a hook in a dry run through the later hooks, off the
// record. Without them it would claim to deny what it would in fact repair.
func (a *admission) preview(ctx context.Context, h Hook, later []Hook, in *Input) {
	aside := &admission{chain: a.chain}
	for _, next := range later {
		if next.Mutator != nil && next.Mode != DryRun {
			in, _ = aside.mutate(ctx, next, in)
		}
	}
	if a.previews == nil {
		a.previews = map[string]*Input{}
	}
	a.previews[h.Name] = in
	a.secrets.learn(in.Service)
}

// mutate returns in itself if the hook changes nothing, or fails.
func (a *admission) mutate(ctx context.Context, h Hook, in *Input) (_ *Input, ok bool) {
	var edited core.Service
	step := a.call(ctx, h, Mutate, in, func(ctx context.Context, step *Step) error {
		m, err := h.Mutator.Mutate(ctx, in)
		if err != nil || len(m.Set)+len(m.RemoveTags)+len(m.AddTags) == 0 {
			return err
		}
		if edited, err = m.apply(in.Service); err != nil {
			return err
		}
		a.secrets.learn(edited)
		step.Changes = core.Diff(in.Service, edited)
		return permitted(h.MayChange, step.Changes)
	})
	if step.Err != nil || len(step.Changes) == 0 {
		return in, step.Err == nil
	}
	for _, change := range step.Changes {
		change.Hook, change.Path = h.Name, a.path+change.Path
		if h.Mode == DryRun {
			a.say(&a.decision.DryRun, h.Name, fmt.Sprintf("would change %s from %s to %s", change.Path, change.From, change.To))
		} else {
			a.decision.Changes = append(a.decision.Changes, change)
		}
	}
	return in.with(edited), true
}

// validate repeats without the rejected checks until none is rejected. Only the
// last round's messages count, since they are about what would be registered.
func (a *admission) validate(ctx context.Context, in *Input) core.Service {
	d := &a.decision
	for {
		denials, warnings, dryRun, rejected := len(d.Denials), len(d.Warnings), len(d.DryRun), len(d.RejectedChecks)
		errs := len(d.Errors)
		for _, h := range a.hooks {
			if h.Validator != nil {
				a.validateWith(ctx, h, cmp.Or(a.previews[h.Name], in))
			}
		}
		if len(d.RejectedChecks) == rejected || len(d.Errors) > errs {
			return in.Service
		}
		d.Denials, d.Warnings, d.DryRun = d.Denials[:denials], d.Warnings[:warnings], d.DryRun[:dryRun]
		in = in.without(d.RejectedChecks[rejected:])
		for name, preview := range a.previews {
			a.previews[name] = preview.without(d.RejectedChecks[rejected:])
		}
	}
}

func (a *admission) validateWith(ctx context.Context, h Hook, in *Input) {
	step := a.call(ctx, h, Validate, in, func(ctx context.Context, step *Step) error {
		v, err := h.Validator.Validate(ctx, in)
		if err != nil {
			return err
		}
		for _, r := range v.RejectChecks {
			if !slices.ContainsFunc(in.Service.Checks, func(c core.Check) bool { return c.ID == r.ID }) {
				return fmt.Errorf("reject_checks names %q, which is not a check of this service", r.ID)
			}
			step.Validation.RejectChecks = append(step.Validation.RejectChecks, Rejection{ID: r.ID, Reason: a.scrub(r.Reason)})
		}
		step.Validation.Deny, step.Validation.Warn = a.scrubAll(v.Deny), a.scrubAll(v.Warn)
		return nil
	})
	if step.Err != nil {
		return
	}

	d := &a.decision
	denials, warnings, deny, warn := &d.Denials, &d.Warnings, "", ""
	switch h.Mode {
	case Warn:
		denials = &d.Warnings
	case DryRun:
		denials, warnings, deny, warn = &d.DryRun, &d.DryRun, "would deny: ", "would warn: "
	}
	for _, m := range step.Validation.Deny {
		a.say(denials, h.Name, deny+m)
	}
	for _, m := range step.Validation.Warn {
		a.say(warnings, h.Name, warn+m)
	}
	for _, r := range step.Validation.RejectChecks {
		if h.Mode == Enforce {
			d.RejectedChecks = append(d.RejectedChecks, core.RejectedCheck{Hook: h.Name, ID: r.ID, Reason: r.Reason})
		} else {
			a.say(warnings, h.Name, fmt.Sprintf("would reject check %q: %s", r.ID, r.Reason))
		}
	}
}
