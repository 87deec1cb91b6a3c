package hooks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/overrun"
)

// admission is one request on its way through a chain.
type admission struct {
	chain        *Chain
	validateOnly bool
	// claimsOnly validates only with the hooks that may make claims, and not as a new registration.
	claimsOnly bool
	tracing    bool
	job        *overrun.Job

	// precedent is set if the service is one that runs or ran, and is judged off the record.
	precedent *judgedPrecedent
	now       time.Time
	found     *found

	request model.Request
	// hooks lack what the service is wholly exempt from. exempt goes by their names.
	hooks  []Hook
	exempt map[string]exemptions
	// edited is the service after all edits, with its rejected checks still in it.
	edited model.Service
	// edits is a digest of what the mutate phase has made of the results of probes.
	edits       string
	probedCalls []model.ProbedCall
	// violations are the denials of the last round of validation, and rejections the checks of all rounds.
	violations, rejections []violation
	// search and inCatalog are nil until the mode ratchet needs them.
	search    *search
	inCatalog *findings
	// failures are the calls that gave no answer.
	failures []Step
	// sharedSecrets are services whose secrets are hidden in what is said of precedents.
	sharedSecrets []model.Service

	secrets  secrets
	decision model.Decision
	steps    []Step
}

// run admits a request with a's settings. After a hook has overrun it starts again from
// a copy of them, so that it shares nothing with the abandoned call.
func (a *admission) run(ctx context.Context, req model.Request) *admission {
	a.now, a.found = time.Now(), &found{}
	return overrun.Do(func(job *overrun.Job) *admission {
		attempt := *a
		attempt.job = job
		attempt.admit(ctx, req)
		return &attempt
	})
}

func (a *admission) admit(ctx context.Context, req model.Request) {
	a.request = req
	submitted := req.Service.WithDefaults()
	d := &a.decision
	*d = model.Decision{
		ID: submitted.ID, Origin: req.Source.Origin, Service: submitted, Hooks: a.chain.digest, LabelNames: a.chain.labelNames,
		Denials: []model.Message{}, Warnings: []model.Message{}, RejectedChecks: []model.RejectedCheck{}, Changes: []model.Change{},
	}
	a.secrets.learn(submitted)
	if err := a.fitForHooks(submitted); err != nil {
		say(&d.Errors, "", err.Error())
	} else {
		a.chooseHooks(submitted.Name)
		d.Service = a.judge(ctx, req, submitted)
		a.listViolations()
	}

	if len(d.Errors)+len(d.Denials) == 0 && !a.validateOnly && !a.claimsOnly {
		_, invalid := req.ValidateAdmitted(d.Service)
		if err := errors.Join(a.fitForHooks(d.Service), invalid); err != nil {
			say(&d.Errors, "", a.hideOutput(a.secrets.hide(err.Error()))+a.editors())
		}
	}
	switch {
	case len(d.Errors) > 0:
		d.Verdict = model.Error
	case len(d.Denials) > 0:
		d.Verdict = model.Deny
	default:
		d.Verdict = model.Allow
	}
}

func (a *admission) fitForHooks(s model.Service) error {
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
	if len(names) == 0 {
		return ""
	}
	slices.Sort(names)
	return " (after edits by " + strings.Join(slices.Compact(names), ", ") + ")"
}

func (a *admission) listViolations() {
	d := &a.decision
	d.Violations = nil
	for _, v := range slices.Concat(a.violations, a.rejections) {
		if !slices.Contains(d.Violations, v.Violation) {
			d.Violations = append(d.Violations, v.Violation)
		}
	}
}

func (a *admission) expireBy(t time.Time) {
	if d := &a.decision; d.Expires.IsZero() || t.Before(d.Expires) {
		d.Expires = t
	}
}

// judge runs both phases, and returns the service as edited. Nothing that a hook can
// see changes after the last round of validation.
func (a *admission) judge(ctx context.Context, req model.Request, submitted model.Service) model.Service {
	in := NewInput(req)
	previous := in.Previous
	subjects := a.mutateAll(ctx, in, submitted)
	parent := subjects[0]
	if previous != nil {
		a.secrets.learn(*previous)
		parent.showPrevious(previous)
		for _, sidecar := range subjects[1:] {
			sidecar.showPrevious(previous.Sidecar())
		}
	}
	if other := req.PreviousAtSidecar; other != nil && len(subjects) > 1 {
		a.secrets.learn(*other)
		subjects[1].showPrevious(new(other.WithDefaults().WithoutTokens()))
	}
	for again := true; again; {
		if len(subjects) > 1 {
			a.join(parent, subjects[1], submitted)
		}
		if a.edited.Name == "" {
			a.edited = parent.in.Service
		}
		again = a.validate(ctx, subjects...)
	}
	return withTokensOf(submitted, parent.in.Service)
}

// mutateAll returns the service and then its sidecar, edited, as the validate phase may see them.
func (a *admission) mutateAll(ctx context.Context, in *Input, submitted model.Service) []*subject {
	in.Previous = nil // edits follow from the submission alone
	subjects := []*subject{newSubject(in, false)}
	a.mutate(ctx, subjects[0])
	if submitted.Sidecar() != nil {
		subjects = append(subjects, a.mutateSidecar(ctx, in, subjects[0], submitted))
	}
	if len(in.Probes) > 0 {
		a.noteEdits(subjects)
		for _, s := range subjects {
			s.hideProbes()
		}
	}
	return subjects
}

func (a *admission) mutateSidecar(ctx context.Context, in *Input, parent *subject, submitted model.Service) *subject {
	sidecar := newSubject(in.with(*in.Service.Sidecar()), true)
	a.mutate(ctx, sidecar)
	if len(sidecar.in.Service.Tags) == 0 && len(submitted.Sidecar().Tags) > 0 && len(parent.in.Service.Tags) > 0 {
		sidecar.say(&a.decision.Warnings, "", "hooks left it no tags, so Consul gives it those of its parent")
	}
	return sidecar
}

// withTokensOf gives back the tokens, which hooks never see.
func withTokensOf(submitted, admitted model.Service) model.Service {
	admitted.Token = submitted.Token
	if sidecar := submitted.Sidecar(); sidecar != nil {
		return admitted.WithSidecar(new(withTokensOf(*sidecar, *admitted.Sidecar())))
	}
	return admitted
}

func say(list *[]model.Message, hook, text string) {
	*list = append(*list, model.Message{Hook: hook, Message: text})
}
