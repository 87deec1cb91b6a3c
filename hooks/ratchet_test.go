package hooks_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
)

const tolerated = " (tolerated: a known violation)"

var ratchet = hooks.Settings{Mode: hooks.Ratchet}

// lowPorts denies a port below 1024, by its value.
var lowPorts = by(func(s model.Service) string {
	if s.Port < 1024 {
		return fmt.Sprintf(`{"deny": ["port %d"]}`, s.Port)
	}
	return ""
})

// noScripts rejects every script check.
var noScripts = by(func(s model.Service) string {
	var rejected []string
	for _, c := range s.Checks {
		if c.Type == model.CheckScript {
			rejected = append(rejected, fmt.Sprintf(`{"id": %q, "reason": "runs %s"}`, c.ID, c.Args[0]))
		}
	}
	return `{"reject_checks": [` + strings.Join(rejected, ",") + `]}`
})

func webWith(edit func(*model.Service)) model.Service {
	s := web()
	edit(&s)
	return s
}

func update(t *testing.T, registered, submitted model.Service, all ...hooks.Hook) model.Decision {
	t.Helper()
	return newChain(t, hooks.Options{Hooks: all}).Admit(t.Context(), model.Request{Service: submitted, Registered: &model.Request{Service: registered}})
}

func TestRatchetToleratesOnlyWhatIsRegistered(t *testing.T) {
	h := hooks.Hook{Name: "h", Settings: ratchet, Validator: lowPorts}
	for name, c := range map[string]struct {
		submitted       model.Service
		denial, warning string
	}{
		"same fault":    {webWith(func(s *model.Service) { s.Tags = []string{"primary"} }), "", "[h: port 80" + tolerated + "]"},
		"other words":   {webWith(func(s *model.Service) { s.Port = 81 }), "h: port 81", "[]"},
		"other ID":      {webWith(func(s *model.Service) { s.ID = "web-2" }), "", "[h: port 80" + tolerated + "]"},
		"other name":    {webWith(func(s *model.Service) { s.Name = "shop" }), "h: port 80", "[]"},
		"a new sidecar": {withSidecar(web()), "h: sidecar_service: port 0", "[h: port 80" + tolerated + "]"},
	} {
		t.Run(name, func(t *testing.T) {
			d := update(t, web(), c.submitted, h)
			equal(t, "denial", d.Reason(), c.denial)
			equal(t, "warnings", fmt.Sprint(d.Warnings), c.warning)
		})
	}

	d := admit(t, web(), h)
	equal(t, "nothing registered", d.Verdict, model.Deny)
	d = update(t, web(), web(), hooks.Hook{Name: "h", Validator: lowPorts})
	equal(t, "enforce", d.Verdict, model.Deny)
	d = update(t, withSidecar(web()), withSidecar(web()), h)
	equal(t, "sidecar", fmt.Sprint(d.Warnings), "[h: port 80"+tolerated+" h: sidecar_service: port 0"+tolerated+"]")
	d = update(t, web(), webWith(func(s *model.Service) { s.Port = 8080 }), hooks.Hook{Name: "h", Settings: ratchet, Validator: by(func(s model.Service) string {
		equal(t, "with nothing to soften, the port judged", s.Port, 8080)
		return ""
	})})
	equal(t, "compliant", d.Verdict, model.Allow)
}

func TestRatchetKeepsOnlyRegisteredChecks(t *testing.T) {
	h := hooks.Hook{Name: "h", Settings: ratchet, Validator: noScripts}
	d := update(t, web(), webWith(func(s *model.Service) {
		s.Checks = append(s.Checks, model.Check{ID: "new", Args: []string{"rm"}, Interval: "10s"})
	}), h)
	equal(t, "checks", d.Service.Checks, web().Checks)
	equal(t, "rejected", d.RejectedChecks, []model.RejectedCheck{{Hook: "h", ID: "new", Reason: "runs rm"}})
	equal(t, "warnings", fmt.Sprint(d.Warnings), `[h: would reject check "run": runs true`+tolerated+"]")

	d = update(t, web(), webWith(func(s *model.Service) { s.Checks[1].Args = []string{"false"} }), h)
	equal(t, "another reason", d.RejectedChecks, []model.RejectedCheck{{Hook: "h", ID: "run", Reason: "runs false"}})
}

func TestRatchetEditsOnlyTheSubmission(t *testing.T) {
	h := hooks.Hook{Name: "h", Settings: ratchet, Validator: lowPorts, Mutator: by(func(s model.Service) string {
		return fmt.Sprintf(`{"set": {"name": "x-%s", "port": %d}}`, s.Name, s.Port+100)
	})}
	d := update(t, webWith(func(s *model.Service) { s.Name, s.Port = "x-web", 180 }), web(), h)
	equal(t, "outcome", fmt.Sprint(d.Verdict, " ", d.Service.Name, d.Service.Port, d.Warnings), "allow x-web180 [h: port 180"+tolerated+"]")
}

type validator func(*hooks.Input) hooks.Validation

func (f validator) Validate(_ context.Context, in *hooks.Input) (hooks.Validation, error) {
	return f(in), nil
}

func TestRatchetJudgesEachVersionWithItsOwnCaller(t *testing.T) {
	var counted []hooks.Validation
	chain := newChain(t, hooks.Options{Called: func(s hooks.Step) { counted = append(counted, s.Validation) }, Hooks: []hooks.Hook{{
		Name: "h", Settings: ratchet, Validator: validator(func(in *hooks.Input) hooks.Validation {
			if in.Registered != nil || in.Service.Token != "" {
				t.Error("a hook can reach a token")
			}
			return hooks.Validation{Deny: []string{"from " + in.Source.Origin}}
		}),
	}}})
	s := webWith(func(s *model.Service) { s.Token = "secret" })
	for origin, want := range map[string]model.Verdict{"a": model.Allow, "b": model.Deny} {
		counted = nil
		d := chain.Admit(t.Context(), model.Request{Service: s, Source: model.RequestSource{Origin: origin}, Registered: &model.Request{Service: s, Source: model.RequestSource{Origin: "a"}}})
		equal(t, "verdict", d.Verdict, want)
		equal(t, "calls counted", len(counted), 1)
		equal(t, "counted as a denial", len(counted[0].Deny) > 0, want == model.Deny)
	}
}

func TestRatchetNeverSoftensAnError(t *testing.T) {
	old := webWith(func(s *model.Service) { s.Tags = []string{"old"} })
	failingOnOld := func(otherwise answers) hooks.Hook {
		return hooks.Hook{Name: "h", Settings: ratchet, Validator: answers(func(ctx context.Context, s model.Service) (string, error) {
			if s.Tags[0] == "old" {
				return "", errors.New("broken")
			}
			return otherwise(ctx, s)
		})}
	}
	equal(t, "both fail", update(t, old, old, failingOnOld(lowPorts)).Verdict, model.Error)

	d := update(t, old, web(), failingOnOld(lowPorts))
	equal(t, "the denial stands", fmt.Sprint(d.Verdict, d.Warnings), "deny[h: what runs under its name could not be judged: h: broken]")
	equal(t, "for a while", d.Expires.IsZero(), false)

	d = update(t, old, web(), failingOnOld(noScripts))
	equal(t, "no check is lost to an error", fmt.Sprint(d.Verdict, d.RejectedChecks), "error[]")
}
