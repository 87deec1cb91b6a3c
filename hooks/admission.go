package hooks

import (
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

func (a *admission) say(list *[]core.Message, hook, message string) {
	*list = append(*list, core.Message{Hook: hook, Message: a.subject + message})
}
