package admit_test

import (
	"context"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
)

func service(port int, checkIDs ...string) model.Service {
	s := model.Service{Name: "web", Port: port}
	for _, id := range checkIDs {
		s.Checks = append(s.Checks, model.Check{ID: id, TTL: "5s"})
	}
	return s.WithDefaults()
}

func withSidecar(checkIDs ...string) model.Service {
	return service(80).WithSidecar(&model.Service{Checks: service(0, checkIDs...).Checks}).WithDefaults()
}

func TestRequest(t *testing.T) {
	attributes, env := map[string]any{"image": "nginx"}, model.Environment{ConsulVersion: "1.7.3"}
	got := admit.Request(model.SourceInfo{Kind: "docker", Name: "local"}, model.Entry{Service: model.Service{Name: "web"}, Origin: "c1", Attributes: attributes}, env)
	want := model.Request{Service: service(0), Source: model.RequestSource{Kind: "docker", Name: "local", Origin: "c1", Attributes: attributes}, Environment: env}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestJudge(t *testing.T) {
	gives := func(d model.Decision) admit.Func {
		return func(context.Context, model.Request) model.Decision { return d }
	}
	for name, c := range map[string]struct {
		admitter   model.Admitter
		port, kept int
		want       admit.Cause
	}{
		"no admitter":       {nil, 80, 80, admit.None},
		"invalid":           {nil, -1, -1, admit.Invalid},
		"edited":            {gives(model.Decision{Verdict: model.Allow, Service: service(81)}), 80, 81, admit.None},
		"made invalid":      {gives(model.Decision{Verdict: model.Allow, Service: service(-1)}), 80, -1, admit.Invalid},
		"another ID":        {gives(model.Decision{Verdict: model.Allow, Service: model.Service{ID: "db", Name: "db"}}), 80, 0, admit.Invalid},
		"no verdict":        {gives(model.Decision{Service: service(80)}), 80, 80, admit.Invalid},
		"denied, and blank": {gives(model.Decision{Verdict: model.Deny}), 80, 80, admit.Denied},
		"a hook's error":    {gives(model.Decision{Verdict: model.Error, Errors: []model.Message{{Hook: "h"}}}), 80, 80, admit.HookFailed},
	} {
		d := admit.Judge(t.Context(), c.admitter, model.Request{Service: service(c.port), Source: model.RequestSource{Origin: "web.hcl"}})
		if admit.CauseOf(d) != c.want || d.Service.Port != c.kept || d.ID != "web" || d.Origin != "web.hcl" {
			t.Errorf("%s: the cause is %d, of %+v", name, admit.CauseOf(d), d)
		}
	}
}

func TestDecide(t *testing.T) {
	allow := func(s model.Service, rejected ...model.RejectedCheck) model.Decision {
		return model.Decision{Verdict: model.Allow, Service: s, RejectedChecks: rejected}
	}
	deny := model.Decision{Verdict: model.Deny, Service: service(80), Denials: []model.Message{{Hook: "h", Message: "no"}}}
	failed := model.Decision{Verdict: model.Error, Service: service(80), Errors: []model.Message{{Hook: "h", Message: "trap"}}}
	rejected := model.RejectedCheck{Hook: "h", ID: "c", Reason: "slow"}
	ofSidecar := model.RejectedCheck{Hook: "h", ID: "c", Reason: "slow", Sidecar: true}
	checked := &admit.Registered{Service: service(80), Checked: true}
	sidecarChecked := &admit.Registered{Service: service(80), SidecarChecked: true}
	lastCheck := admit.Outcome{Cause: admit.LastCheck, Retained: true, Reason: "it would lose its last check: h: slow"}
	for name, c := range map[string]struct {
		submitted  model.Service
		decision   model.Decision
		registered *admit.Registered
		want       admit.Outcome
		state      model.State
	}{
		"new":                  {service(80), allow(service(80)), nil, admit.Outcome{}, ""},
		"new, denied":          {service(80), deny, nil, admit.Outcome{Cause: admit.Denied, Reason: "h: no"}, model.StateDenied},
		"new, failed":          {service(80), failed, nil, admit.Outcome{Cause: admit.HookFailed, Reason: "h: trap"}, model.StateFailing},
		"new, with no check":   {service(80, "c"), allow(service(80), rejected), nil, admit.Outcome{}, ""},
		"denied":               {service(80), deny, checked, admit.Outcome{Cause: admit.Denied, Retained: true, Reason: "h: no"}, model.StateRetained},
		"failed":               {service(80), failed, checked, admit.Outcome{Cause: admit.HookFailed, Retained: true, Reason: "h: trap"}, model.StateRetained},
		"check withdrawn":      {service(80), allow(service(80)), checked, admit.Outcome{}, ""},
		"one check of two":     {service(80, "c", "d"), allow(service(80, "d"), rejected), checked, admit.Outcome{}, ""},
		"last check":           {service(80, "c"), allow(service(80), rejected), checked, lastCheck, model.StateRetained},
		"added, then rejected": {service(80), allow(service(80), rejected), checked, lastCheck, model.StateRetained},
		"never checked":        {service(80, "c"), allow(service(80), rejected), sidecarChecked, admit.Outcome{}, ""},
		"sidecar's last check": {withSidecar("c"), allow(withSidecar(), ofSidecar), sidecarChecked, lastCheck, model.StateRetained},
		"added to the sidecar": {withSidecar(), allow(withSidecar(), ofSidecar), sidecarChecked, lastCheck, model.StateRetained},
		"not the parent's":     {withSidecar(), allow(withSidecar(), ofSidecar), checked, admit.Outcome{}, ""},
		"moved": {service(80), deny, &admit.Registered{Service: service(79)}, admit.Outcome{
			Cause: admit.Denied, Retained: true, Reason: "ADDRESS MOVED: traffic still goes to <node>:79, not <node>:80: h: no",
		}, model.StateRetained},
	} {
		if got := admit.Decide(c.submitted, c.decision, c.registered); got != c.want || got.Cause != admit.None && got.State() != c.state {
			t.Errorf("%s: %+v, in the state %s", name, got, got.State())
		}
	}
}
