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
)

// denying is a hook in ratchet that denies whatever a function returns.
func denying(messages func(*hooks.Input) []string) hooks.Hook {
	return hooks.Hook{Name: "fleet/h", Settings: ratchet, Validator: validator(func(in *hooks.Input) hooks.Validation {
		return hooks.Validation{Deny: messages(in)}
	})}
}

func slowChecks(in *hooks.Input) (messages []string) {
	for _, c := range in.Service.Checks {
		if c.TTL == "9h" {
			messages = append(messages, "slow "+c.ID)
		}
	}
	for _, tag := range in.Service.Tags {
		messages = append(messages, "tag "+tag)
	}
	return messages
}

func on(address string, s model.Service) model.Request {
	return model.Request{Service: s, Environment: model.Environment{Node: model.Node{Name: "node-" + address, Address: address}}}
}

func finding(precedents ...model.Precedent) model.PrecedentFinder {
	return func(context.Context, string, []string) ([]model.Precedent, error) { return precedents, nil }
}

func TestAViolationLeavesOutWhatTellsInstancesApart(t *testing.T) {
	const allocation = "0a1b2c3d-1111-2222-3333-444455556666"
	for _, c := range []struct {
		service       model.Service
		message, want string
	}{
		{model.Service{ID: "web-1", Name: "web"}, "$id of web, not web-10 or xweb-1.", "<id> of web, not web-10 or xweb-1."},
		{model.Service{ID: "blue", Name: "web"}, "the tag blue", "the tag blue"},
		{model.Service{Name: "web"}, `name "web" on 10.0.0.1:80, not 10.0.0.12`, `name "web" on <node>:80, not 10.0.0.12`},
		{model.Service{ID: "web-1", Name: "web", Checks: []model.Check{{TTL: "1h"}}}, "service:$id is slow", "<check> is slow"},
		{model.Service{ID: "id", Name: "web", Checks: []model.Check{{ID: "check", TTL: "1h"}}}, "check $id", "<check> <id>"},
		{
			model.Service{ID: "_nomad-task-" + allocation + "-web-web-http", Name: "web", Address: "172.26.0.4", Port: 23456},
			"router web-0a1b2c3d at 172.26.0.4:23456", "router web-<allocation> at <node>:<port>",
		},
	} {
		chain := newChain(t, hooks.Options{Hooks: []hooks.Hook{denying(func(in *hooks.Input) []string {
			return []string{strings.ReplaceAll(c.message, "$id", in.Service.ID)}
		})}})
		d := chain.Admit(t.Context(), on("10.0.0.1", c.service))
		equal(t, c.message, d.Violations, []model.Violation{{Service: "web", Hook: "fleet/h", Mode: "ratchet", Message: c.want}})
	}
}

func TestABaselineGoesByNameHookAndMessage(t *testing.T) {
	h := denying(func(in *hooks.Input) []string {
		return []string{fmt.Sprintf("%s on %s has port %d", in.Service.ID, in.Environment.Node.Address, in.Service.Port)}
	})
	plain := newChain(t, hooks.Options{Hooks: []hooks.Hook{h}})
	found, err := plain.ViolationsOf(t.Context(), model.Precedent{Request: on("10.0.0.1", model.Service{Name: "web", Port: 80})})
	equal(t, "error", err, nil)
	h.Baseline = hooks.NewBaseline([]hooks.Known{{Service: "web", Violations: []hooks.KnownViolation{{Hook: "h", Message: found[0].Message}}}})
	chain := newChain(t, hooks.Options{Hooks: []hooks.Hook{h}})
	equal(t, "the digest changes", chain.Digest() != plain.Digest(), true)
	for name, c := range map[string]struct {
		service model.Service
		want    model.Verdict
	}{
		"another ID and node": {model.Service{ID: "web-7", Name: "web", Port: 80}, model.Allow},
		"another message":     {model.Service{Name: "web", Port: 81}, model.Deny},
		"another name":        {model.Service{ID: "web", Name: "Web", Port: 80}, model.Deny},
		"another namespace":   {model.Service{Name: "web", Namespace: "pay", Port: 80}, model.Deny},
	} {
		equal(t, name, chain.Admit(t.Context(), on("10.0.0.2", c.service)).Verdict, c.want)
	}
	h.Mode = hooks.Enforce
	equal(t, "enforce", admit(t, model.Service{Name: "web", Port: 80}, h).Verdict, model.Deny)
}

func TestAnUnseenNameGetsOnlyWhatTheCatalogCannotShow(t *testing.T) {
	h := denying(slowChecks)
	h.Baseline = hooks.NewBaseline([]hooks.Known{{Service: "web", Unseen: true}})
	slow := []model.Check{{ID: "c", TTL: "9h"}}
	equal(t, "a check's definition", admit(t, model.Service{Name: "web", Checks: slow}, h).Violations[0].KnownFrom, model.FromUnseen)
	equal(t, "a tag", admit(t, model.Service{Name: "web", Checks: slow, Tags: []string{"x"}}, h).Reason(), "fleet/h: tag x")
	equal(t, "another name", admit(t, model.Service{Name: "db", Checks: slow}, h).Reason(), "fleet/h: slow c")
}

func TestAListingBorrowsTheNewcomersChecks(t *testing.T) {
	chain := newChain(t, hooks.Options{Hooks: []hooks.Hook{denying(slowChecks)}})
	listed := func(checkType model.CheckType, edited bool) model.Precedent {
		checks := []model.CheckState{{ID: "service:web-1", ServiceID: "web-1", Type: checkType}}
		return model.Precedent{Request: on("10.0.0.1", model.Service{ID: "web-1", Name: "web"}), Listed: true, Edited: edited, Checks: checks}
	}
	clean := model.Precedent{Request: on("10.0.0.2", model.Service{ID: "web-0", Name: "web", Checks: []model.Check{{TTL: "1m"}}})}
	checkless := model.Precedent{Request: on("10.0.0.2", model.Service{ID: "web-2", Name: "web"})}
	for name, c := range map[string]struct {
		precedents []model.Precedent
		want       model.Verdict
	}{
		"one of its type":                       {[]model.Precedent{listed(model.CheckTTL, false)}, model.Allow},
		"one of another type":                   {[]model.Precedent{listed(model.CheckHTTP, false)}, model.Deny},
		"with marks, before its check has come": {[]model.Precedent{checkless, listed(model.CheckTTL, true)}, model.Allow},
		"with marks":                            {[]model.Precedent{listed(model.CheckTTL, true)}, model.Allow},
		"with marks, beside a submission":       {[]model.Precedent{clean, listed(model.CheckTTL, true)}, model.Deny},
		"without marks, beside a submission":    {[]model.Precedent{clean, listed(model.CheckTTL, false)}, model.Allow},
	} {
		req := on("10.0.0.2", model.Service{ID: "web-2", Name: "web", Checks: []model.Check{{TTL: "9h"}}})
		req.Precedents = []model.PrecedentFinder{finding(c.precedents...)}
		equal(t, name, chain.Admit(t.Context(), req).Verdict, c.want)
	}
}

func TestAStoredPrecedentIsKnownByArgumentsThatItDoesNotHold(t *testing.T) {
	chain := newChain(t, hooks.Options{Hooks: []hooks.Hook{denying(func(in *hooks.Input) (messages []string) {
		if args := in.Service.Checks[0].Args; slices.Contains(args, "-k") {
			messages = append(messages, "it skips verification")
		}
		return append(messages, "it calls "+in.Service.Checks[0].Args[1])
	})}})
	calling := func(args ...string) model.Request {
		return on("10.0.0.1", model.Service{Name: "web", Checks: []model.Check{{Args: append([]string{"curl"}, args...), Interval: "1s"}}})
	}
	judge := func(before, now model.Request) string {
		before.Service = model.Sealed(model.Sealed(before.Service))
		equal(t, "an argument is stored", strings.Contains(fmt.Sprint(before.Service.Checks), "host-1"), false)
		now.Precedents = []model.PrecedentFinder{finding(model.Precedent{Request: before})}
		return chain.Admit(t.Context(), now).Reason()
	}
	equal(t, "another password", judge(calling("host-1", "-k", "hunter22"), calling("host-1", "-k", "rotated9")), "")
	equal(t, "a new option", judge(calling("host-1"), calling("host-1", "-k")), "fleet/h: it skips verification")
	equal(t, "another argument", judge(calling("host-1"), calling("host-2")), "fleet/h: it calls <redacted>")
}

func TestPrecedentsAreAskedOnlyAsFarAsNeeded(t *testing.T) {
	chain := newChain(t, hooks.Options{Hooks: []hooks.Hook{denying(slowChecks)}})
	tagged := func(tags ...string) model.Request { return on("10.0.0.1", model.Service{Name: "web", Tags: tags}) }
	asked := 0
	judge := func(req model.Request) model.Decision {
		req.Precedents = []model.PrecedentFinder{finding(model.Precedent{Request: tagged("a")}), func(context.Context, string, []string) ([]model.Precedent, error) {
			asked++
			return nil, errors.New("no leader")
		}}
		return chain.Admit(t.Context(), req)
	}
	equal(t, "clean", judge(tagged()).Verdict, model.Allow)
	equal(t, "known", judge(tagged("a")).Verdict, model.Allow)
	equal(t, "asked", asked, 0)
	d := judge(tagged("a", "b", "c"))
	equal(t, "new", d.Reason(), "fleet/h: tag b; fleet/h: tag c")
	equal(t, "asked", asked, 1)
	equal(t, "why", d.Warnings[1].Message, "what runs under its name could not be judged: no leader")
}

func TestWhatExemptionsAndRatchetSoften(t *testing.T) {
	h := hooks.Hook{Name: "h", Settings: ratchet, Mutator: says(`{"add_tags": ["edited"]}`), Validator: validator(func(*hooks.Input) hooks.Validation {
		return hooks.Validation{
			Deny: []string{"a typo", "a host", "a team", "more"}, Unwaivable: map[string]bool{"a host": true}, Firm: map[string]bool{"a team": true},
			Claims: []hooks.Claim{{Key: "k", Holder: "web"}},
		}
	})}
	s := model.Service{Name: "web"}
	judge := func(req model.Request, messages ...string) model.Decision {
		exemptions := []hooks.Exemption{{Hook: "h", Services: []string{"w*"}, Messages: messages, Reason: "why"}}
		return newChain(t, hooks.Options{Hooks: []hooks.Hook{h}, Exemptions: exemptions}).Admit(t.Context(), req)
	}
	d := judge(model.Request{Service: s}, "a *")
	equal(t, "by message", fmt.Sprint(d.Reason(), d.Service.Tags), "h: a host; h: a team; h: more[edited]")
	equal(t, "hidden", d.Waived, []model.Waiver{{Hook: "h", Message: "a typo", Reason: "why"}})
	d = judge(model.Request{Service: s})
	equal(t, "wholly", fmt.Sprint(d.Reason(), d.Service.Tags, len(d.Claims)), "h: a host; h: a team[] 1")
	equal(t, "with a precedent", judge(model.Request{Service: s, Registered: &model.Request{Service: s}}).Reason(), "h: a team")
}

func TestWithoutANodeAServicesAddressMayBeTheNodes(t *testing.T) {
	h := denying(func(in *hooks.Input) []string { return []string{"address " + in.Service.Address} })
	h.Baseline = hooks.NewBaseline([]hooks.Known{{Service: "web", Violations: []hooks.KnownViolation{{Hook: "h", Message: "address <node>"}}}})
	chain, s := newChain(t, hooks.Options{Hooks: []hooks.Hook{h}}), model.Service{Name: "web", Address: "10.0.0.1"}
	equal(t, "in CI", chain.Admit(t.Context(), model.Request{Service: s}).Verdict, model.Allow)
	equal(t, "on that node", chain.Admit(t.Context(), on("10.0.0.1", s)).Verdict, model.Allow)
	equal(t, "on another", chain.Admit(t.Context(), on("10.0.0.2", s)).Verdict, model.Deny)
}

func TestUnseenIsNotWidenedOrNarrowedByAccident(t *testing.T) {
	h := denying(slowChecks)
	h.Baseline = hooks.NewBaseline([]hooks.Known{{Service: "web", Unseen: true}})
	slow := model.Service{Name: "web", Checks: []model.Check{{ID: "c", TTL: "9h"}}}
	broken := hooks.Hook{Name: "broken", Settings: hooks.Settings{Mode: hooks.DryRun}, Validator: says("{")}
	equal(t, "beside a hook that fails", admit(t, slow, h, broken).Verdict, model.Allow)

	hiding := model.Check{HTTP: "http://10.0.0.1", Interval: "10s", Header: map[string][]string{"Authorization": {"forbidden-tag"}}}
	equal(t, "a header that hides the message", admit(t, model.Service{Name: "web", Tags: []string{"forbidden-tag"}, Checks: []model.Check{hiding}}, h).Verdict, model.Deny)

	h.ReadsOnlyListing = true
	equal(t, "a hook that the catalog shows all", admit(t, slow, h).Verdict, model.Deny)
}

// stampsTeam gives a service the team that its caller's user is of, or without a caller the team "0".
type stampsTeam struct{}

func (stampsTeam) Mutate(_ context.Context, in *hooks.Input) (m hooks.Mutation, _ error) {
	if in.Caller == nil {
		m.Set = map[string]any{"meta": map[string]any{"team": "0"}}
	} else if in.Caller.UID != nil {
		m.Set = map[string]any{"meta": map[string]any{"team": fmt.Sprint(*in.Caller.UID)}}
	}
	return m, nil
}

func TestAnotherInstanceIsNotTakenForThatOfAnotherTeam(t *testing.T) {
	h := denying(func(in *hooks.Input) (messages []string) {
		if in.Service.Meta["team"] != "0" {
			messages = append(messages, "the host is team 0's")
		}
		return messages
	})
	h.Mutator = stampsTeam{}
	chain := newChain(t, hooks.Options{Hooks: []hooks.Hook{h}})
	judge := func(id string, caller model.Caller) model.Verdict {
		req := on("10.0.0.1", model.Service{ID: id, Name: "web"})
		req.Caller = &caller
		req.Precedents = []model.PrecedentFinder{finding(model.Precedent{Request: on("10.0.0.1", model.Service{ID: "web-1", Name: "web"}), Listed: true})}
		return chain.Admit(t.Context(), req).Verdict
	}
	other := model.Caller{UID: new(1)}
	equal(t, "another team, and another instance", judge("web-2", other), model.Deny)
	equal(t, "another team, and the instance that runs", judge("web-1", other), model.Allow)
	equal(t, "no team", judge("web-2", model.Caller{}), model.Allow)
}
