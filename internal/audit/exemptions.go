package audit

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/support/redact"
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

// exemptionsOf says what each exemption of the chain does to entries that have been judged.
func exemptionsOf(chain Chain, entries []*entry) []Exemption {
	exemptions := chain.Exemptions()
	covered, hides := make([]int, len(exemptions)), make([]Collector, len(exemptions))
	for _, e := range entries {
		for place, hidden := range e.hidden {
			covered[place]++
			hides[place].addOf(e, hidden)
		}
	}

	all := []Exemption{}
	for place, e := range exemptions {
		shown := Exemption{
			Hook: e.Hook, Services: e.Services, Messages: e.Messages, Reason: redact.Text(e.Reason), Expires: e.Expires,
			Instances: covered[place], Hides: hides[place].Findings(),
		}
		switch hook, isOn := hookOf(chain, e); {
		case hasEnded(e):
			shown.State, shown.Instances, shown.Hides = Expired, 0, []Finding{}
		case !isOn:
			shown.State = HookIsOff
		case len(shown.Hides) > 0:
			shown.State = InUse
		case shown.Instances == 0 || hook.ReadsOnlyListing:
			shown.State = NotNeeded
		default:
			shown.State = MaybeNotNeeded
		}
		all = append(all, shown)
	}
	return all
}

func hasEnded(e hooks.Exemption) bool { return !e.Expires.IsZero() && !e.Expires.After(time.Now()) }

func hookOf(chain Chain, e hooks.Exemption) (_ hooks.Hook, isOn bool) {
	for _, hook := range chain.Hooks() {
		if hook.Name == e.Hook {
			return hook, true
		}
	}
	return hooks.Hook{}, false
}

// exemptionTrial tries one exemption by itself.
type exemptionTrial struct {
	// place is the exemption's among those of the chain.
	place int
	// submitted matches its names, and renamed what hooks make of them.
	submitted *regexp.Regexp
	renamed   func() *regexp.Regexp
	// with and without have only its hook, enforced.
	with, without *hooks.Chain
}

// trialsOfExemptions leaves out those that are not in force.
func trialsOfExemptions(chain Chain, renamed renamings) (trials []exemptionTrial) {
	for place, e := range chain.Exemptions() {
		hook, isOn := hookOf(chain, e)
		if !isOn || hasEnded(e) {
			continue
		}
		t := exemptionTrial{place: place, submitted: matcher(e.Services)}
		t.renamed = sync.OnceValue(func() *regexp.Regexp { return matcher(renamed[place]()) })
		hook.Mode, e.Services = hooks.Enforce, []string{"*"}
		t.without, _ = hooks.NewChain(hooks.Options{Hooks: []hooks.Hook{hook}}) // both have been part of a chain
		t.with, _ = hooks.NewChain(hooks.Options{Hooks: []hooks.Hook{hook}, Exemptions: []hooks.Exemption{e}})
		trials = append(trials, t)
	}
	return trials
}

// covers reports whether an entry has, or may have been submitted with, one of the exemption's names.
func (t exemptionTrial) covers(e *entry) bool {
	return t.submitted.MatchString(e.exemptName()) || IsMarked(*e.instance) && t.renamed().MatchString(e.exemptName())
}

// hiddenBy compares what a hook makes of an entry with each exemption that covers it, and without.
func (e *entry) hiddenBy(ctx context.Context, trials []exemptionTrial) (byPlace map[int][]Statement) {
	for _, t := range trials {
		if !t.covers(e) {
			continue
		}
		if byPlace == nil {
			byPlace = map[int][]Statement{}
		}
		byPlace[t.place] = examine(e.instance.Service, bareChecks(*e.instance), func(guesses []model.Check) answer {
			hidden, left := e.answerAndEdits(ctx, t.without, guesses), e.answerAndEdits(ctx, t.with, guesses)
			maps.DeleteFunc(hidden, func(s Statement, _ remark) bool { return left.has(s) })
			return hidden
		})
	}
	return byPlace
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
