package hooks_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// byOutput answers with a text in which OUTPUT stands for the probe's, once there is a result. An empty one fails and quotes it.
type byOutput string

func (answer byOutput) Mutate(_ context.Context, in *hooks.Input) (hooks.Mutation, error) {
	result, hasResult := in.Probes["role"]
	switch {
	case !hasResult:
		return hooks.Mutation{}, nil
	case answer == "":
		return hooks.Mutation{}, fmt.Errorf("cannot read %q, %s or %.9s", result.Output, strings.ToUpper(result.Output), result.Output)
	}
	return hooks.ParseMutation([]byte(strings.ReplaceAll(string(answer), "OUTPUT", result.Output)), hooks.Limits{})
}

// blind fails if it is shown a result.
type blind struct{}

func (blind) Validate(_ context.Context, in *hooks.Input) (hooks.Validation, error) {
	if document, err := in.JSON([]byte("{}")); err != nil || len(in.Probes) > 0 || strings.Contains(string(document), `"probes"`) {
		return hooks.Validation{}, errors.New("it sees results")
	}
	return hooks.Validation{}, nil
}

var roleProbe = model.Probe{Name: "role", Services: []string{"w?b"}, HTTP: "http://{address}:{port}/"}

func probedChain(t *testing.T, answer byOutput, mode hooks.Mode) *hooks.Chain {
	return newChain(t, hooks.Options{Probes: []model.Probe{roleProbe}, Hooks: []hooks.Hook{
		{Name: "h", Mutator: answer, Validator: blind{}, Settings: hooks.Settings{Mode: mode}},
	}})
}

func withOutput(s model.Service, output string) model.Request {
	return model.Request{Service: s, Probes: model.ProbeResults{"role": {Output: output, Target: roleProbe.For(s, model.Node{}).Target()}}}
}

func TestOnlyTheMutatePhaseSeesResultsAndChangesOnlyLabels(t *testing.T) {
	const labels = `{"add_tags": ["OUTPUT"], "set": {"meta": {"role": "OUTPUT"}, "weights": {"passing": 5, "warning": 1}}}`
	req := withOutput(withSidecar(web()), "primary")
	d := probedChain(t, labels, hooks.Enforce).Admit(t.Context(), req)
	for _, s := range []model.Service{d.Service, *d.Service.Sidecar()} {
		if d.Verdict != model.Allow || !slices.Contains(s.Tags, "primary") || s.Meta["role"] != "primary" || s.Weights.Passing != 5 {
			t.Errorf("it gives %s", jsontree.Raw(d))
		}
	}
	if d := probedChain(t, labels, hooks.DryRun).Admit(t.Context(), req); strings.Contains(fmt.Sprint(d.DryRun), "it sees") || slices.Contains(d.Service.Tags, "primary") {
		t.Errorf("a dry run gives %s", jsontree.Raw(d))
	}

	for _, set := range []string{`{"port": 1}`, `{"address": "OUTPUT"}`, `{"enable_tag_override": true}`, `{"checks": {"http": {"interval": "1h"}}}`} {
		d := probedChain(t, byOutput(`{"set": `+set+`}`), hooks.Enforce).Admit(t.Context(), withOutput(web(), "primary"))
		if d.Verdict != model.Error || len(model.Diff(web(), d.Service)) > 0 || d.Probing == nil {
			t.Fatalf("%s gives %s", set, jsontree.Raw(d))
		}
		testenv.WantText(t, d.Errors[0].Message, "only tags, meta and weights", "through h")
	}
}

func TestAnOutputHidesNoneOfRegistrarsOwnWords(t *testing.T) {
	chain := newChain(t, hooks.Options{Probes: []model.Probe{roleProbe}, Hooks: []hooks.Hook{{Name: "role", Mutator: byOutput(`{"set": {"port": 1}}`)}}})
	d := chain.Admit(t.Context(), withOutput(web(), `{"role": "primary", "tags": [], "weights": 1}`))
	testenv.WantText(t, d.Reason(), "only tags, meta and weights, and it changes /port (through role)")
}

func TestNoDecisionQuotesAnOutput(t *testing.T) {
	for _, mode := range []hooks.Mode{hooks.Enforce, hooks.DryRun} {
		for _, answer := range []byOutput{
			"", "OUTPUT", `{"OUTPUT": 1}`, `{"set": {"OUTPUT": 1}}`, `{"set": {"port": "OUTPUT"}}`, `{"set": {"address": "OUTPUT"}}`,
			`{"set": {"checks": {"OUTPUT": {"ttl": "1s"}}}}`, `{"set": {"checks": {"http": {"interval": "OUTPUT"}}}}`, `{"set": {"tagged_addresses": {"OUTPUT": {"address": "a"}}}}`,
		} {
			d := probedChain(t, answer, mode).Admit(t.Context(), withOutput(web(), "hunter2swordfish"))
			if shown := strings.ToLower(string(jsontree.Raw(d))); strings.Contains(shown, "hunter") || len(d.Errors)+len(d.DryRun) == 0 {
				t.Errorf("%s in the mode %s gives %s", answer, mode, shown)
			}
		}
	}
}

func TestAPluginLogsNoOutput(t *testing.T) {
	if logged := hooks.NewInput(withOutput(web(), "hunter2swordfish")).Redact("got hunter2swordfish"); !strings.HasPrefix(logged, "got ") || strings.Contains(logged, "hunter") {
		t.Error(logged)
	}
}

func TestEditsDifferOnlyIfHooksMakeSomethingOfAResult(t *testing.T) {
	for answer, differ := range map[byOutput]bool{`{"add_tags": ["OUTPUT"]}`: true, `{"add_tags": ["up"]}`: false, "": false} {
		chain := probedChain(t, answer, hooks.Enforce)
		decided := chain.Admit(t.Context(), withOutput(web(), "one")).Probing.Edits
		if chain.EditsOf(t.Context(), withOutput(web(), "one")) != decided || (chain.EditsOf(t.Context(), withOutput(web(), "two")) != decided) != differ {
			t.Errorf("with %q, whether they differ is not %t", answer, differ)
		}
	}
}

func TestAnEarlierDecisionChangesNoDigestOfEdits(t *testing.T) {
	outputs := []string{"one", "two", `"`}
	for _, answer := range []byOutput{`{"add_tags": ["OUTPUT"]}`, `{"add_tags": ["up"]}`, `{"remove_tags": ["OUTPUT"]}`, `{"set": {"port": 1}}`, ""} {
		for _, mode := range []hooks.Mode{hooks.Enforce, hooks.DryRun} {
			chain := probedChain(t, answer, mode)
			for _, before := range outputs {
				for _, after := range outputs {
					req := withOutput(withSidecar(web()), after)
					want := chain.EditsOf(t.Context(), req)
					req.Earlier = new(chain.Admit(t.Context(), withOutput(withSidecar(web()), before)))
					if got := chain.EditsOf(t.Context(), req); got != want {
						t.Errorf("%s in the mode %s, from %s to %s: %s, not %s", answer, mode, before, after, got, want)
					}
				}
			}
		}
	}
}
