package hooks_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// claimer claims one key for the team "payments".
type claimer string

func (key claimer) Validate(context.Context, *hooks.Input) (hooks.Validation, error) {
	return hooks.Validation{Claims: []hooks.Claim{{Key: string(key), Holder: "payments"}}}, nil
}

func TestAClaimIsTheSameWhateverSecretsItsServiceHas(t *testing.T) {
	decide := func(key, header string) model.Decision {
		chain, err := hooks.NewChain(hooks.Options{Hooks: []hooks.Hook{{Name: "hosts", Validator: claimer(key)}}})
		testenv.Must(t, err)
		return chain.Admit(t.Context(), model.Request{Service: model.Service{
			Name: "web", Tags: []string{"Host(`PAY.example.com`)"}, Meta: map[string]string{"team": "payments"},
			Checks: []model.Check{{HTTP: "http://192.0.2.1/", Interval: "10s", Header: map[string][]string{"Host": {header}}}},
		}})
	}
	for _, header := range []string{"pay.example.com", "payments"} {
		if d := decide("host pay.example.com", header); len(d.Claims) != 1 || d.Claims[0].Key != "host pay.example.com" || d.Claims[0].Holder != "payments" {
			t.Errorf("with the header %q, it claims %v: %s", header, d.Claims, d.Reason())
		}
	}
	a, b := decide("http://u:first@db/", "").Claims[0].Key, decide("http://u:second@db/", "").Claims[0].Key
	if a == b || strings.Contains(a, "first") {
		t.Errorf("two URLs give the keys %q and %q", a, b)
	}
}

// checkClaimer claims all that a service's first check sends.
type checkClaimer struct{}

func (checkClaimer) Validate(_ context.Context, in *hooks.Input) (hooks.Validation, error) {
	c := in.Service.Checks[0]
	return hooks.Validation{Claims: []hooks.Claim{{Key: fmt.Sprint(c.Header, c.Body, c.Args), Holder: "a"}}}, nil
}

func TestAClaimIsRefusedOnlyIfItsTextComesFromASecret(t *testing.T) {
	for _, check := range []model.Check{
		{HTTP: "http://192.0.2.1/", Interval: "10s", Header: map[string][]string{"X-Team": {"payments"}}},
		{HTTP: "http://192.0.2.1/", Interval: "10s", Body: "payments"},
		{Args: []string{"/bin/check", "--db", "payments"}, Interval: "10s"},
	} {
		for hook, want := range map[hooks.Validator]model.Verdict{claimer("web"): model.Allow, checkClaimer{}: model.Error} {
			chain, err := hooks.NewChain(hooks.Options{Hooks: []hooks.Hook{{Name: "hosts", Validator: hook}}})
			testenv.Must(t, err)
			d := chain.Admit(t.Context(), model.Request{Service: model.Service{Name: "web", Checks: []model.Check{check}}})
			if d.Verdict != want || want == model.Error && strings.Contains(fmt.Sprint(d.Claims, d.Errors), "payments") {
				t.Errorf("%T on %v gives %s, %v, %v", hook, check, d.Verdict, d.Claims, d.Errors)
			}
		}
	}
}

func TestAHooksLogHidesTheSecretsOfThePreviousVersion(t *testing.T) {
	previous := model.Service{Name: "web", Checks: []model.Check{{Header: map[string][]string{"X-Key": {"hunter2"}}}}}
	in := hooks.NewInput(model.Request{Service: model.Service{Name: "web"}, Previous: &previous})
	if got := in.Redact("it had hunter2"); strings.Contains(got, "hunter2") {
		t.Errorf("it logs %q", got)
	}
}

// tagClaimer claims each tag for the service's team.
type tagClaimer struct{}

func (tagClaimer) Validate(_ context.Context, in *hooks.Input) (v hooks.Validation, _ error) {
	for _, tag := range in.Service.Tags {
		v.Claims = append(v.Claims, hooks.Claim{Key: tag, Holder: in.Service.Meta["team"]})
	}
	return v, nil
}

// restamper gives every service the team "new", and a prefix to its first tag.
type restamper struct{}

func (restamper) Mutate(_ context.Context, in *hooks.Input) (hooks.Mutation, error) {
	first := in.Service.Tags[0]
	return hooks.Mutation{Set: map[string]any{"meta": map[string]any{"team": "new"}}, RemoveTags: []string{first}, AddTags: []string{"eu-" + first}}, nil
}

func TestARegisteredServiceHasItsKeysInTodaysName(t *testing.T) {
	chain, err := hooks.NewChain(hooks.Options{Hooks: []hooks.Hook{{Name: "stamp", Mutator: restamper{}}, {Name: "tags", Validator: tagClaimer{}}}})
	testenv.Must(t, err)
	req := model.Request{Service: model.Service{Name: "web", Tags: []string{"a", "b"}, Meta: map[string]string{"team": "old"}}}
	for unjudged, want := range map[bool]string{false: "a=new b=new ", true: "a=new b=new eu-a=new "} {
		req.Unjudged = unjudged
		held, err := chain.ClaimsOf(t.Context(), req)
		testenv.Must(t, err)
		got := ""
		for _, c := range held {
			got += c.Key + "=" + c.Holder + " "
		}
		if got != want {
			t.Errorf("unjudged: %t: it holds %s, want %s", unjudged, got, want)
		}
	}
}

func TestOnlyAHookThatEnforcesRefusesForTooManyClaims(t *testing.T) {
	req := model.Request{Service: model.Service{Name: "web", Tags: []string{"a", "b", "c"}, Meta: map[string]string{"team": "shop"}}}
	for mode, want := range map[hooks.Mode]model.Verdict{hooks.Enforce: model.Error, hooks.Warn: model.Allow, hooks.DryRun: model.Allow} {
		chain, err := hooks.NewChain(hooks.Options{
			Hooks: []hooks.Hook{{Name: "tags", Validator: tagClaimer{}, Settings: hooks.Settings{Mode: mode}}}, Limits: hooks.Limits{Claims: 2},
		})
		testenv.Must(t, err)
		d := chain.Admit(t.Context(), req)
		if testenv.WantText(t, fmt.Sprint(d.Errors, d.Warnings, d.DryRun), "limits.claims"); d.Verdict != want {
			t.Errorf("%s: the verdict is %s", mode, d.Verdict)
		}
	}
}
