package hooks

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core"
)

// admission is one request on its way through a chain.
type admission struct {
	chain        *Chain
	validateOnly bool
	tracing      bool

	// hooks are those that the service is not exempt from.
	hooks    []Hook
	secrets  secrets
	decision core.Decision
	steps    []Step
	// previews are what each hook in a dry run would validate, were its edits made.
	previews map[string]*Input
	// subject is the prefix of messages about a sidecar, and path that of its changes.
	subject, path string
}

func (a *admission) admit(ctx context.Context, req core.Request) core.Decision {
	submitted := req.Service.WithDefaults()
	d := &a.decision
	*d = core.Decision{
		ID: submitted.ID, Origin: req.Source.Origin, Service: submitted, Hooks: a.chain.digest,
		Denials: []core.Message{}, Warnings: []core.Message{}, RejectedChecks: []core.RejectedCheck{}, Changes: []core.Change{},
	}
	a.secrets.learn(submitted)
	if err := a.fitForHooks(submitted); err != nil {
		a.say(&d.Errors, "", err.Error())
	} else {
		a.chooseHooks(submitted.Name)
		d.Service = a.judgeWithSidecar(ctx, NewInput(req), submitted)
	}

	if len(d.Errors)+len(d.Denials) == 0 && !a.validateOnly {
		if err := errors.Join(a.fitForHooks(d.Service), d.Service.Validate()); err != nil {
			a.say(&d.Errors, "", a.scrub(err.Error())+a.editors())
		}
	}
	switch {
	case len(d.Errors) > 0:
		d.Verdict = core.Error
	case len(d.Denials) > 0:
		d.Verdict = core.Deny
	default:
		d.Verdict = core.Allow
	}
	return *d
}

func (a *admission) fitForHooks(s core.Service) error {
	data, err := json.Marshal(s)
	if err != nil {
		return fmt.Errorf("the service cannot be written as JSON: %w", err)
	}
	return a.chain.limits.check("the service", data)
}

// editors points at the hooks that may have made a service invalid.
func (a *admission) editors() string {
	var names []string
	for _, change := range a.decision.Changes {
		names = append(names, change.Hook)
	}
	if slices.Sort(names); len(names) == 0 {
		return ""
	}
	return " (after edits by " + strings.Join(slices.Compact(names), ", ") + ")"
}

func (a *admission) chooseHooks(service string) {
	d, now := &a.decision, time.Now()
	for _, h := range a.chain.hooks {
		e, exempt := a.chain.exemptionFor(h.Name, service, now)
		if !exempt {
			a.hooks = append(a.hooks, h)
			continue
		}
		a.say(&d.Exemptions, h.Name, e.Reason)
		warning, until := e.notice(now)
		if warning != "" {
			a.say(&d.Warnings, h.Name, warning)
		}
		if !until.IsZero() && (d.Expires.IsZero() || until.Before(d.Expires)) {
			d.Expires = until
		}
	}
}

func (a *admission) judgeWithSidecar(ctx context.Context, in *Input, submitted core.Service) core.Service {
	admitted := a.judge(ctx, in)
	admitted.Token = submitted.Token
	if submitted.Sidecar() == nil {
		return admitted
	}

	a.subject, a.path = "sidecar_service: ", "/connect/sidecar_service"
	sidecar := a.judge(ctx, in.with(*in.Service.Sidecar()))
	sidecar.Token = submitted.Sidecar().Token
	if len(sidecar.Tags) == 0 && len(admitted.Tags) > 0 {
		if len(submitted.Sidecar().Tags) > 0 {
			a.say(&a.decision.Warnings, "", "hooks left it no tags, so Consul gives it those of its parent")
		}
		sidecar.Tags = admitted.Tags
	}
	a.subject, a.path = "", ""
	return admitted.WithSidecar(new(link(sidecar, submitted, admitted)))
}

// link points a sidecar at its parent as admitted, wherever it still points at the submitted one.
func link(sidecar, submitted, admitted core.Service) core.Service {
	if sidecar.Proxy == nil {
		return sidecar
	}
	proxy := *sidecar.Proxy
	if proxy.DestinationServiceName == submitted.Name {
		proxy.DestinationServiceName = admitted.Name
	}
	if proxy.LocalServicePort == submitted.Port && proxy.LocalServiceSocketPath == "" {
		proxy.LocalServicePort = admitted.Port
	}
	sidecar.Proxy = &proxy
	return sidecar
}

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

// call runs one phase of one hook under its deadline, and records any error.
func (a *admission) call(ctx context.Context, h Hook, phase Phase, in *Input, run func(context.Context, *Step) error) Step {
	step := Step{Hook: h.Name, Mode: h.Mode, Phase: phase, Input: in.Request}
	if a.tracing {
		in.Print = func(line string) { step.Printed = append(step.Printed, a.scrub(line)) }
	}
	started := time.Now()
	hookCtx, cancel := context.WithTimeout(ctx, h.Timeout)
	defer cancel()
	err := recovered(func() error { return run(hookCtx, &step) })
	step.Took = time.Since(started)
	if err != nil && ctx.Err() == nil && (hookCtx.Err() != nil || errors.Is(err, context.DeadlineExceeded)) {
		err = fmt.Errorf("it did not finish within its timeout of %s", h.Timeout)
	}

	if err != nil {
		step.Err = errors.New(a.scrub(err.Error()))
		if h.Mode == DryRun {
			a.say(&a.decision.DryRun, h.Name, "would fail: "+step.Err.Error())
		} else {
			a.say(&a.decision.Errors, h.Name, step.Err.Error())
		}
	}
	if a.tracing {
		a.steps = append(a.steps, step)
	}
	if a.chain.called != nil {
		a.chain.called(step)
	}
	return step
}

func recovered(f func() error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("it panicked: %v", r)
		}
	}()
	return f()
}

func (a *admission) say(list *[]core.Message, hook, message string) {
	*list = append(*list, core.Message{Hook: hook, Message: a.subject + message})
}

func (a *admission) scrub(text string) string { return a.secrets.hide(text) }

func (a *admission) scrubAll(messages []string) []string {
	var scrubbed []string
	for _, m := range messages {
		scrubbed = append(scrubbed, a.scrub(m))
	}
	return scrubbed
}
