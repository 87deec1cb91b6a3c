package audit

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/support/redact"
	"github.com/policy-registrar/registrar/provider/consul"
)

// ExemptionState says whether an exemption can be deleted.
type ExemptionState string

// The states of an exemption.
const (
	InUse ExemptionState = "in use"
	// NotNeeded is said of one that covers no instance, or hides nothing of those that it covers.
	NotNeeded ExemptionState = "no longer needed"
	// MaybeNotNeeded is said of one that hides nothing in the catalog, from a hook that reads more than that.
	MaybeNotNeeded ExemptionState = "maybe no longer needed"
	Expired        ExemptionState = "expired"
	HookIsOff      ExemptionState = "its hook is off"
)

// Exemption is one exemption, with what it does to the instances of the catalog.
type Exemption struct {
	Hook     string         `json:"hook"`
	Services []string       `json:"services"`
	Messages []string       `json:"messages,omitempty"`
	Reason   string         `json:"reason"`
	Expires  time.Time      `json:"expires,omitzero"`
	State    ExemptionState `json:"state"`
	// Instances counts those that it covers.
	Instances int `json:"instances"`
	// Hides is what its hook would say and do without it, were that hook enforced.
	Hides []Finding `json:"hides"`
}

// Exemptions tries each exemption of the chain by itself, in their order.
func Exemptions(ctx context.Context, instances []consul.Instance, opts Options) []Exemption {
	all, tried := opts.Chain.Hooks(), []Exemption{}
	entries := entriesOf(instances)
	for _, e := range opts.Chain.Exemptions() {
		shown := Exemption{
			Hook: e.Hook, Services: e.Services, Messages: e.Messages, Reason: redact.Text(e.Reason), Expires: e.Expires,
			Hides: []Finding{},
		}
		hook := slices.IndexFunc(all, func(h hooks.Hook) bool { return h.Name == e.Hook })
		switch {
		case hasEnded(e):
			shown.State = Expired
		case hook < 0:
			shown.State = HookIsOff
		default:
			shown.try(ctx, all[hook], e, opts.covered(ctx, entries, e))
		}
		tried = append(tried, shown)
	}
	return tried
}

func hasEnded(e hooks.Exemption) bool { return !e.Expires.IsZero() && !e.Expires.After(time.Now()) }

// covered returns the entries that have, or may have been submitted with, one of an exemption's names.
func (o Options) covered(ctx context.Context, entries []*entry, e hooks.Exemption) (covered []*entry) {
	submitted, renamed := matcher(e.Services), matcher(renamedPatterns(ctx, o.Chain, e.Services))
	for _, one := range entries {
		name := one.exemptName()
		isNamed := submitted.MatchString(name) || IsMarked(*one.instance) && renamed.MatchString(name)
		if isNamed && !IsNomadItself(*one.instance, o.NomadServices) {
			covered = append(covered, one)
		}
	}
	return covered
}

// try compares what a hook makes of the covered instances with the exemption and without it.
func (shown *Exemption) try(ctx context.Context, hook hooks.Hook, e hooks.Exemption, covered []*entry) {
	hook.Mode, e.Services = hooks.Enforce, []string{"*"}
	without, _ := hooks.NewChain(hooks.Options{Hooks: []hooks.Hook{hook}}) // both have been part of a chain
	with, _ := hooks.NewChain(hooks.Options{Hooks: []hooks.Hook{hook}, Exemptions: []hooks.Exemption{e}})
	inParallel(covered, func(one *entry) {
		one.statements = examine(one.instance.Service, bareChecks(*one.instance), func(guesses []model.Check) answer {
			hidden, left := one.answerAndEdits(ctx, without, guesses), one.answerAndEdits(ctx, with, guesses)
			maps.DeleteFunc(hidden, func(s Statement, _ model.Basis) bool { return left.has(s) })
			return hidden
		})
	})
	shown.Instances, shown.Hides = len(covered), findingsOf(covered)
	switch {
	case len(shown.Hides) > 0:
		shown.State = InUse
	case len(covered) == 0 || hook.ReadsOnlyListing:
		shown.State = NotNeeded
	default:
		shown.State = MaybeNotNeeded
	}
}

// answerAndEdits is what a chain says of an instance as it stands, and how the chain would edit it.
func (e *entry) answerAndEdits(ctx context.Context, chain *hooks.Chain, guesses []model.Check) answer {
	t := trial{admitter: admit.Func(chain.Validate), request: e.request(admit.UnknownSource), submitted: e.standing()}
	t.isGuessing = hasUndefined(bareChecks(*e.instance))
	_, d := t.judge(ctx, guesses)
	t.admitter = chain
	_, edited := t.judge(ctx, guesses)
	d.Changes, d.Errors = edited.Changes, slices.Concat(d.Errors, edited.Errors)
	return answerOf(e.instance.Service.Name, t.submitted.own(d))
}
