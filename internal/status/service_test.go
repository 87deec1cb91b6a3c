package status

import (
	"testing"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/marks"
)

func registered(checks ...core.CheckState) model.Observation {
	meta := marks.Marks{Owner: "default", Source: "apps"}.Meta()
	return model.Observation{Service: model.Service{ID: "web", Name: "web", Meta: meta}, Checks: checks, State: model.StateSynced}
}

func declared(state model.State, service model.Service) model.Status {
	service.ID, service.Name = "web", "web"
	return model.Status{ID: "web", Source: "apps", Provider: "consul", State: state, Entry: &model.Entry{Service: service, Origin: "web.hcl"}}
}

func TestOutputHasNoWordsOfAnEndpointOrAScript(t *testing.T) {
	for output, want := range map[string]string{
		"HTTP GET http://db/?key=sesame77: 401 Unauthorized Output: Basic Ym9iOmh1bnRlcjIy": "HTTP 401 Unauthorized",
		"HTTP GET http://db/: 503 no hunter22 Output: ":                                     "HTTP 503 Service Unavailable",
		`Get "http://db/?key=sesame77": dial tcp 10.0.0.1:80: connect: connection refused`:  "dial tcp 10.0.0.1:80: connection refused",
		`Get http://db/: net/http: malformed HTTP response "hunter22"`:                      "the answer is not HTTP",
		"TTL expired (last output before timeout follows): hunter22":                        "TTL expired",
		"exit status 2\nhunter22":   "exit status 2",
		"login failed for hunter22": "its output is not shown, since it may hold a secret",
	} {
		observed := registered(model.CheckState{ID: "up", Status: model.Critical, Output: output})
		service := NewService(declared(model.StateSynced, model.Service{}), observed).In(Surroundings{})
		if got := service.WithDetail().Checks[0].Output; got != want {
			t.Errorf("%q is shown as %q, not %q", output, got, want)
		}
		if service.Checks[0].Output != "" {
			t.Errorf("%q is shown without the detail", output)
		}
	}
}

func TestNoSearchFindsASecret(t *testing.T) {
	service := NewService(declared(model.StateSynced, model.Service{Tags: []string{"db=postgres://bob:hunter2@db/"}}), registered()).In(Surroundings{})
	s := Status{Services: []Service{service}}
	if open, secret := len(s.Search("postgres")), len(s.Search("hunter")); open != 1 || secret != 0 {
		t.Errorf("the scheme finds %d, and the password %d", open, secret)
	}
}

func TestConditions(t *testing.T) {
	critical, warning := model.CheckState{ID: "a", Status: model.Critical}, model.CheckState{ID: "b", Status: model.Warning}
	proxyOf := func(id string) model.Observation {
		return model.Observation{Service: model.Service{Proxy: &model.Proxy{DestinationServiceID: id}}, Checks: []model.CheckState{critical}}
	}
	onNode := registered(warning)
	onNode.NodeChecks = []model.CheckState{critical}
	unconfirmed := declared(model.StateSynced, model.Service{})
	unconfirmed.Unconfirmed = true
	synced, withdrawn := declared(model.StateSynced, model.Service{}), model.Status{ID: "web", Source: "apps", State: model.StateWithdrawn, Reason: "kept"}
	onOldToken := withdrawn
	onOldToken.Reason = "OLD TOKEN: kept"
	partial := NewSource(model.SourceStatus{Problems: []model.Problem{{Origin: "db.hcl", Message: "bad"}, {Origin: "web.json", Message: "cut off"}}})

	for _, test := range []struct {
		status   model.Status
		observed model.Observation
		around   Surroundings
		want     string
	}{
		{synced, registered(warning), Surroundings{}, `warning: check "b" is warning`},
		{synced, onNode, Surroundings{}, `critical: its node's check "a" is critical`},
		{synced, registered(), Surroundings{Sidecar: proxyOf("web")}, `critical: its sidecar's check "a" is critical`},
		{synced, registered(), Surroundings{Sidecar: proxyOf("other")}, "synced: "},
		{synced, registered(critical), Surroundings{Provider: Provider{Overdue: true}}, "unknown: consul does not answer, so its health is not known"},
		{synced, registered(), Surroundings{Source: partial}, "synced: "},
		{unconfirmed, registered(), Surroundings{Source: partial}, "unread: its source cannot be read in full, so what it last declared stays in force"},
		{withdrawn, registered(), Surroundings{}, "withdrawn: kept"},
		{onOldToken, registered(), Surroundings{Source: partial}, "unread: OLD TOKEN: kept; it stays as it is registered, and may be declared by an edit that is not in force: web.json: cut off"},
		{withdrawn, registered(), Surroundings{Source: partial}, "unread: it stays as it is registered, and may be declared by an edit that is not in force: web.json: cut off"},
	} {
		s := NewService(test.status, test.observed).In(test.around)
		if got := string(s.Condition) + ": " + s.Note(); got != test.want {
			t.Errorf("got %s\nwant %s", got, test.want)
		}
	}
}
