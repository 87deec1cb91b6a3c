package status

import (
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/marks"
)

func registered(checks ...core.CheckState) model.Observation {
	meta := marks.Marks{Owner: "default", Source: "apps"}.Meta()
	return model.Observation{Service: core.Service{ID: "web", Name: "web", Meta: meta}, Checks: checks, State: core.StateSynced}
}

func declared(state core.State, service core.Service) core.Status {
	service.ID, service.Name = "web", "web"
	return core.Status{ID: "web", Source: "apps", Provider: "consul", State: state, Entry: &core.Entry{Service: service, Origin: "web.hcl"}}
}

func TestOutputHidesWhatAServerRepeats(t *testing.T) {
	observed := registered(core.CheckState{ID: "up", Status: core.Critical, Output: "HTTP GET http://db/?key=sesame77: 401 Unauthorized Output: bad token hunter22"})
	withHeader := func(value string) core.Service {
		return core.Service{Checks: []core.Check{{ID: "up", HTTP: "http://db/?key=sesame77", Header: map[string][]string{"X-Token": {value}}}}}
	}
	const line = "HTTP GET http://db/?key="
	for name, test := range map[string]struct {
		status core.Status
		ends   string
	}{
		"as it is registered":  {declared(core.StateSynced, withHeader("hunter22")), "bad token <redacted>"},
		"with another secret":  {declared(core.StateRetained, withHeader("rotated9")), "401 Unauthorized"},
		"declared no more":     {core.Status{ID: "web", Source: "apps", State: core.StateWithdrawn}, "401 Unauthorized"},
		"someone else's check": {declared(core.StateSynced, core.Service{}), "401 Unauthorized"},
	} {
		service := NewService(test.status, observed).In(Surroundings{})
		got := service.WithDetail().Checks[0].Output
		if !strings.HasPrefix(got, line) || !strings.HasSuffix(got, test.ends) || strings.Contains(got, "sesame77") {
			t.Errorf("%s: the output is %q", name, got)
		}
		if service.Checks[0].Output != "" {
			t.Errorf("%s: it has an output without its detail", name)
		}
	}
}

func TestNoSearchFindsASecret(t *testing.T) {
	service := NewService(declared(core.StateSynced, core.Service{Tags: []string{"db=postgres://bob:hunter2@db/"}}), registered()).In(Surroundings{})
	s := Status{Services: []Service{service}}
	if open, secret := len(s.Search("postgres")), len(s.Search("hunter")); open != 1 || secret != 0 {
		t.Errorf("the scheme finds %d, and the password %d", open, secret)
	}
}

func TestConditions(t *testing.T) {
	critical, warning := core.CheckState{ID: "a", Status: core.Critical}, core.CheckState{ID: "b", Status: core.Warning}
	proxyOf := func(id string) model.Observation {
		return model.Observation{Service: core.Service{Proxy: &core.Proxy{DestinationServiceID: id}}, Checks: []core.CheckState{critical}}
	}
	onNode := registered(warning)
	onNode.NodeChecks = []core.CheckState{critical}
	unconfirmed := declared(core.StateSynced, core.Service{})
	unconfirmed.Unconfirmed = true
	synced, withdrawn := declared(core.StateSynced, core.Service{}), core.Status{ID: "web", Source: "apps", State: core.StateWithdrawn, Reason: "kept"}
	partial := NewSource(model.SourceStatus{Problems: []core.Problem{{Origin: "db.hcl", Message: "bad"}, {Origin: "web.json", Message: "cut off"}}})

	for _, test := range []struct {
		status   core.Status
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
		{withdrawn, registered(), Surroundings{Source: partial}, "unread: it stays as it is registered, and may be declared by an edit that is not in force: web.json: cut off"},
	} {
		s := NewService(test.status, test.observed).In(test.around)
		if got := string(s.Condition) + ": " + s.Note(); got != test.want {
			t.Errorf("got %s\nwant %s", got, test.want)
		}
	}
}
