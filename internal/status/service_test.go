package status

import (
	"strings"
	"testing"
	"time"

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
	service := NewService(declared(model.StateSynced, model.Service{
		Tags: []string{"db=postgres://bob:hunter2@db/"}, Address: "amqp://bob:hunter2@mq/",
		TaggedAddresses: map[string]model.TaggedAddress{"wan": {Address: "amqp://bob:hunter2@mq/"}},
	}), registered()).In(Surroundings{})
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

func TestAConditionHasItsOwnAge(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	critical, drained := model.CheckState{ID: "a", Status: model.Critical}, model.CheckState{ID: "_node_maintenance", Status: model.Critical}
	type facts struct {
		model.Status
		observed model.Observation
		around   Surroundings
	}
	for name, test := range map[string]struct {
		change func(*facts)
		want   int64
	}{
		"synced":    {func(*facts) {}, 10},
		"recovered": {func(f *facts) { f.observed.HealthSince = at(20) }, 20},
		"retained":  {func(f *facts) { f.State, f.observed.HealthSince = model.StateRetained, at(20) }, 10},
		"critical before its node was": {func(f *facts) {
			f.observed.Checks, f.observed.HealthSince = []model.CheckState{critical}, at(20)
			f.observed.NodeChecks, f.observed.NodeHealthSince = []model.CheckState{critical}, at(30)
		}, 20},
		"critical, and then in maintenance": {func(f *facts) {
			f.observed.Checks, f.observed.HealthSince = []model.CheckState{critical}, at(20)
			f.observed.NodeChecks, f.observed.NodeHealthSince = []model.CheckState{drained}, at(30)
		}, 30},
		"its sidecar": {func(f *facts) {
			proxy := model.Service{Proxy: &model.Proxy{DestinationServiceID: "web"}}
			f.around.Sidecar = model.Observation{Service: proxy, Checks: []model.CheckState{critical}, HealthSince: at(40)}
		}, 40},
		"unread":  {func(f *facts) { f.Unconfirmed, f.UnconfirmedChanged = true, at(50) }, 50},
		"unknown": {func(f *facts) { f.around.Provider = Provider{Overdue: true, Synced: at(60)} }, 60},
		"a probe": {func(f *facts) { f.Probes = []model.ProbeStatus{{Error: "timeout", Since: at(70), At: at(80)}} }, 70},
	} {
		f := facts{Status: declared(model.StateSynced, model.Service{}), observed: registered()}
		f.Since = at(10)
		test.change(&f)
		if got := NewService(f.Status, f.observed).In(f.around).ConditionSince.Unix(); got != test.want {
			t.Errorf("%s: since %d, want %d", name, got, test.want)
		}
	}
}

func TestWarningsTakeOneLine(t *testing.T) {
	s := Service{Warnings: []string{"shop: a\nb " + strings.Repeat("é", 500), "other"}}
	if got, want := s.WarningLine(), "warning 1 of 2: shop: a b "+strings.Repeat("é", 110)+"…"; got != want {
		t.Errorf("got %q", got)
	}
}

func TestAReasonFromTheCatalogIsPublishedWithoutSecrets(t *testing.T) {
	observed := registered()
	observed.State, observed.Reason = model.StatePending, "the catalog cannot be read: http://bob:hunter2@proxy/ is down"
	s := Status{Services: []Service{NewService(declared(model.StateSynced, model.Service{}), observed)}}
	if reason := s.Refusals()[0].Reason; strings.Contains(reason, "hunter2") || !strings.Contains(reason, "is down") {
		t.Errorf("the reason is %q", reason)
	}
}
