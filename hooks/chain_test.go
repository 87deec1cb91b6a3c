package hooks_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// answers is a hook that speaks JSON, as a plugin does.
type answers func(context.Context, model.Service) (string, error)

func (f answers) Mutate(ctx context.Context, in *hooks.Input) (hooks.Mutation, error) {
	answer, err := f(ctx, in.Service)
	if err != nil {
		return hooks.Mutation{}, err
	}
	return hooks.ParseMutation([]byte(answer), hooks.Limits{})
}

func (f answers) Validate(ctx context.Context, in *hooks.Input) (hooks.Validation, error) {
	answer, err := f(ctx, in.Service)
	if err != nil {
		return hooks.Validation{}, err
	}
	return hooks.ParseValidation([]byte(answer), hooks.Limits{})
}

func says(answer string) answers { return by(func(model.Service) string { return answer }) }

func by(f func(model.Service) string) answers {
	return func(_ context.Context, s model.Service) (string, error) { return f(s), nil }
}

func web() model.Service {
	return model.Service{
		Name: "web", Address: "10.0.0.5", Port: 80, Tags: []string{"a", "b"}, Meta: map[string]string{"team": "shop"},
		Checks: []model.Check{{ID: "http", HTTP: "http://10.0.0.5/", Interval: "10s"}, {ID: "run", Args: []string{"true"}, Interval: "10s"}},
	}.WithDefaults()
}

func withSidecar(s model.Service) model.Service {
	return s.WithSidecar(&model.Service{}).WithDefaults()
}

func newChain(t testing.TB, opts hooks.Options) *hooks.Chain {
	t.Helper()
	chain, err := hooks.NewChain(opts)
	testenv.Must(t, err)
	return chain
}

func admit(t testing.TB, s model.Service, all ...hooks.Hook) model.Decision {
	t.Helper()
	return newChain(t, hooks.Options{Hooks: all}).Admit(t.Context(), model.Request{Service: s})
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func texts(messages []model.Message) (lines []string) {
	for _, m := range messages {
		lines = append(lines, m.String())
	}
	return lines
}

func TestOrder(t *testing.T) {
	hook := func(name string, kind hooks.Kind, order int) hooks.Hook {
		return hooks.Hook{
			Name: name, Kind: kind, Settings: hooks.Settings{Order: order},
			Mutator:   by(func(s model.Service) string { return fmt.Sprintf(`{"add_tags": ["%s%d"]}`, name, len(s.Tags)) }),
			Validator: by(func(s model.Service) string { return fmt.Sprintf(`{"deny": [{"msg": "saw %d"}]}`, len(s.Tags)) }),
		}
	}
	d := admit(t, model.Service{Name: "web"}, hook("a", hooks.Plugin, 1), hook("c", hooks.Policy, 0), hook("b", hooks.Policy, 0), hook("y", hooks.Plugin, 0), hook("z", hooks.Policy, -1))
	equal(t, "tags", d.Service.Tags, []string{"z0", "y1", "b2", "c3", "a4"})
	equal(t, "reason", d.Reason(), "z: saw 5; y: saw 5; b: saw 5; c: saw 5; a: saw 5")
}

func TestModes(t *testing.T) {
	type outcome struct {
		Verdict          model.Verdict
		Port, Checks     int
		Warnings, DryRun []string
	}
	for mode, want := range map[hooks.Mode]outcome{
		hooks.Enforce: {model.Deny, 81, 1, []string{"h: hm"}, nil},
		hooks.Warn:    {model.Allow, 81, 2, []string{"h: no", "h: hm", `h: would reject check "run": slow`}, nil},
		hooks.DryRun:  {model.Allow, 80, 2, nil, []string{"h: would change /port from 80 to 81", "h: would deny: no", "h: would warn: hm", `h: would reject check "run": slow`}},
		hooks.Off:     {model.Allow, 80, 2, nil, nil},
	} {
		d := admit(t, web(), hooks.Hook{Name: "h", Settings: hooks.Settings{Mode: mode}, Mutator: says(`{"set": {"port": 81}}`), Validator: by(func(s model.Service) string {
			if len(s.Checks) == 1 {
				return `{"deny": ["no"], "warn": ["hm"]}`
			}
			return `{"deny": ["no"], "warn": ["hm"], "reject_checks": [{"id": "run", "reason": "slow"}]}`
		})})
		equal(t, string(mode), outcome{d.Verdict, d.Service.Port, len(d.Service.Checks), texts(d.Warnings), texts(d.DryRun)}, want)
	}
}

func TestDryRunPredictsEnforcement(t *testing.T) {
	dry := hooks.Settings{Mode: hooks.DryRun}
	d := admit(t, web(),
		hooks.Hook{Name: "a", Settings: dry, Mutator: says(`{"set": {"tags": ["x"]}}`), Validator: by(func(s model.Service) string { return fmt.Sprintf(`{"warn": ["%v"]}`, s.Tags) })},
		hooks.Hook{Name: "b", Mutator: says(`{"add_tags": ["y"]}`)},
		hooks.Hook{Name: "c", Settings: dry, Mutator: says(`{"set": {"port": 70000}}`)},
		hooks.Hook{Name: "d", Settings: dry, Mutator: says(`{"error": "down"}`)})
	equal(t, "verdict", d.Verdict, model.Allow)
	equal(t, "tags", d.Service.Tags, []string{"a", "b", "y"})
	testenv.WantText(t, strings.Join(texts(d.DryRun), "\n"), "a: would warn: [x y]", "c: would fail: port", "d: would fail: it reported: down")
}

func TestValidationRepeatsWithoutRejectedChecks(t *testing.T) {
	d := admit(t, web(),
		hooks.Hook{Name: "count", Validator: by(func(s model.Service) string { return fmt.Sprintf(`{"deny": ["%d left"]}`, len(s.Checks)) })},
		hooks.Hook{Name: "first", Validator: by(func(s model.Service) string {
			if len(s.Checks) == 0 {
				return ""
			}
			return fmt.Sprintf(`{"reject_checks": [{"id": %q, "reason": "r"}]}`, s.Checks[0].ID)
		})})
	equal(t, "reason", d.Reason(), "count: 0 left")
	equal(t, "rejected", d.RejectedChecks, []model.RejectedCheck{{Hook: "first", ID: "http", Reason: "r"}, {Hook: "first", ID: "run", Reason: "r"}})
}

func TestFailureIsNeverAnAllow(t *testing.T) {
	for want, hook := range map[string]answers{
		"broken":            func(context.Context, model.Service) (string, error) { return "", errors.New("broken") },
		"it panicked: oops": func(context.Context, model.Service) (string, error) { panic("oops") },
		"within its timeout of 1s": func(ctx context.Context, _ model.Service) (string, error) {
			<-ctx.Done()
			return "", ctx.Err()
		},
		"it reported: down":         says(`{"error": "down"}`),
		"must be an object":         says(`null`),
		"is not JSON":               says(`{} {}`),
		`unknown key "denny"`:       says(`{"denny": []}`),
		"other phase":               says(`{"add_tags": []}`),
		"deny must be a list":       says(`{"deny": true}`),
		"each item of warn":         says(`{"warn": [{"message": "x"}]}`),
		"each item of reject":       says(`{"reject_checks": ["http"]}`),
		"not a check of this":       says(`{"reject_checks": [{"id": "other", "reason": ""}]}`),
		"(limits.service_size) is ": says(`{"warn": ["` + strings.Repeat("x", 512<<10) + `"]}`),
		"(limits.nesting) of 64":    says(strings.Repeat("[", 65)),
	} {
		for _, mode := range []hooks.Mode{hooks.Enforce, hooks.Warn} {
			synctest.Test(t, func(t *testing.T) {
				d := admit(t, web(), hooks.Hook{Name: "h", Validator: hook, Settings: hooks.Settings{Mode: mode}})
				equal(t, want, d.Verdict, model.Error)
				testenv.WantText(t, d.Reason(), "h: ", want)
			})
		}
	}
}

func TestLimitsApplyBeforeAndAfterHooks(t *testing.T) {
	grow := hooks.Hook{Name: "grow", Mutator: says(`{"add_tags": ["` + strings.Repeat("x", 200) + `"]}`)}
	chain := newChain(t, hooks.Options{Hooks: []hooks.Hook{grow}, Limits: hooks.Limits{Bytes: 200}})
	testenv.WantText(t, chain.Admit(t.Context(), model.Request{Service: model.Service{Name: "web"}}).Reason(), "limits.service_size", "after edits by grow")
	d, steps := chain.Explain(t.Context(), model.Request{Service: web()})
	testenv.WantText(t, d.Reason(), "limits.service_size")
	equal(t, "calls", len(steps), 0)
}

func TestSidecar(t *testing.T) {
	rename := hooks.Hook{Name: "rename", Mutator: by(func(s model.Service) string {
		if s.Kind == "" {
			return fmt.Sprintf(`{"set": {"name": "x-%s", "port": 81, "address": "1%s"}}`, s.Name, s.Address)
		}
		return fmt.Sprintf(`{"set": {"name": "x-%s", "address": "1%s"}}`, s.Name, s.Address)
	})}
	d := admit(t, withSidecar(web()), rename)
	sidecar := d.Service.Sidecar()
	equal(t, "verdict "+d.Reason(), d.Verdict, model.Allow)
	equal(t, "sidecar", []string{sidecar.ID, sidecar.Name, sidecar.Address}, []string{"web-sidecar-proxy", "x-web-sidecar-proxy", "110.0.0.5"})
	equal(t, "link", *sidecar.Proxy, model.Proxy{DestinationServiceName: "x-web", DestinationServiceID: "web", LocalServicePort: 81})
	equal(t, "last change", d.Changes[len(d.Changes)-1].Path, "/connect/sidecar_service/name")

	onSidecar := func(answer string) answers {
		return by(func(s model.Service) string { return map[string]string{"connect-proxy": answer}[s.Kind] })
	}
	d = admit(t, withSidecar(web()), hooks.Hook{Name: "h", Validator: onSidecar(`{"deny": ["no"]}`)})
	equal(t, "denial", fmt.Sprint(d.Verdict, " ", d.Reason()), "deny h: sidecar_service: no")
	d = admit(t, withSidecar(web()), hooks.Hook{Name: "h", Mutator: onSidecar(`{"set": {"proxy": {"destination_service_id": "db"}}}`)})
	testenv.WantText(t, d.Reason(), "destination_service_id")
}

func TestSecrets(t *testing.T) {
	s := web()
	s.Token = "token-hunter2"
	s.Checks[0].HTTP = "http://me:url%20hunter2@10.0.0.5/"
	s.Checks[0].Header = map[string][]string{"Authorization": {"Bearer hunter2"}, "X-Odd": {`<"odd-hunter">`}}
	quote := by(func(s model.Service) string {
		if s.Token != "" || s.Sidecar() != nil && s.Sidecar().Token != "" {
			t.Error("a hook saw a token")
		}
		checks, _ := json.Marshal(s.Checks)
		answer, _ := json.Marshal(map[string][]string{"warn": {string(checks), fmt.Sprintf("%+v %#v", s.Checks, s.Checks)}})
		return string(answer)
	})
	add := by(func(s model.Service) string {
		return map[string]string{"": `{"set": {"checks": {"http": {"header": {"X-Key": ["added-hunter"]}}}}}`}[s.Kind]
	})
	d := admit(t, withSidecar(s), hooks.Hook{Name: "h", Mutator: add, Validator: quote})
	equal(t, "tokens", []model.Secret{d.Service.Token, d.Service.Sidecar().Token}, []model.Secret{s.Token, s.Token})
	equal(t, "header", d.Service.Checks[0].Header["X-Key"], []string{"added-hunter"})
	if said := fmt.Sprintf("%s %s", d.Warnings, jsontree.Raw(d.Changes)); strings.Contains(said, "hunter") || !strings.Contains(said, "<redacted>") {
		t.Errorf("a secret shows in %s", said)
	}
}

func TestExemptionWarnsThenExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const day = 24 * time.Hour
		end := time.Now().Add(30 * day)
		chain := newChain(t, hooks.Options{
			Hooks: []hooks.Hook{{Name: "h", Mutator: says(`{"add_tags": ["x"]}`), Validator: says(`{"deny": ["no"]}`)}},
			Exemptions: []hooks.Exemption{
				{Hook: "h", Services: []string{"w?b"}, Reason: "short", Expires: end.Add(-20 * day)},
				{Hook: "h", Services: []string{"db", "w*b"}, Reason: "old", Expires: end},
			},
		})
		judge := func(s model.Service) model.Decision { return chain.Admit(t.Context(), model.Request{Service: s}) }
		equal(t, "another name", judge(model.Service{Name: "web2"}).Verdict, model.Deny)

		d := judge(withSidecar(web()))
		equal(t, "at first", []any{d.Verdict, texts(d.Exemptions), len(d.Warnings), len(d.Changes), d.Expires}, []any{model.Allow, []string{"h: old"}, 0, 0, end.Add(-14 * day)})
		time.Sleep(time.Until(d.Expires))
		d = judge(web())
		equal(t, "near the end", []any{d.Verdict, texts(d.Warnings), d.Expires}, []any{model.Allow, []string{"h: its exemption (old) expires at 2000-01-31T00:00:00Z"}, end})
		time.Sleep(time.Until(d.Expires))
		d = judge(web())
		equal(t, "at the end", []any{d.Verdict, d.Expires}, []any{model.Deny, time.Time{}})
	})
}

func TestNewChainRefuses(t *testing.T) {
	with := func(s hooks.Settings) []hooks.Hook {
		return []hooks.Hook{{Name: "h", Validator: says(""), Settings: s}}
	}
	plain := with(hooks.Settings{})
	for want, opts := range map[string]hooks.Options{
		"two hooks":        {Hooks: append(plain, plain...)},
		"neither mutates":  {Hooks: []hooks.Hook{{Name: "h"}}},
		`mode "audit"`:     {Hooks: with(hooks.Settings{Mode: "audit"})},
		`"tag" is not`:     {Hooks: with(hooks.Settings{MayChange: []string{"tag"}})},
		`"id" is not`:      {Hooks: with(hooks.Settings{MayChange: []string{"id"}})},
		`"meta.a.b" is no`: {Hooks: with(hooks.Settings{MayChange: []string{"meta.a.b"}})},
		"no hook has":      {Exemptions: []hooks.Exemption{{Hook: "h", Services: []string{"*"}, Reason: "r"}}},
		"and a reason":     {Hooks: plain, Exemptions: []hooks.Exemption{{Hook: "h", Services: []string{"*"}}}},
	} {
		_, err := hooks.NewChain(opts)
		testenv.WantError(t, err, want)
	}
}

func TestInputDocument(t *testing.T) {
	document, err := hooks.NewInput(model.Request{Service: model.Service{Name: "web", Token: "t", Checks: []model.Check{{TTL: "5s"}}}}).JSON(nil)
	testenv.Must(t, err)
	equal(t, "input", string(document), `{"service":{"id":"web","name":"web","kind":"","address":"","port":0,"tags":[],"meta":{},`+
		`"checks":[{"id":"service:web","type":"ttl","ttl":"5s"}]},"source":{"kind":"","name":"","origin":"","attributes":{}},`+
		`"node":{"name":"","datacenter":"","meta":{},"address":""},"consul":{},"params":{}}`)
}
