package status_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/status"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/local"
)

func TestWhatReadinessWaitsFor(t *testing.T) {
	const syncing = "the first sync is under way"
	pending := model.Status{Source: "files", State: model.StatePending, Entry: &model.Entry{}}
	external := pending
	external.Node, external.Decision = "db1", &model.Decision{}
	for name, c := range map[string]struct {
		service           model.Status
		isPartial, isLate bool
		failure           error
		election          status.Election
		want              string
	}{
		"a failing service":      {service: model.Status{Source: "files", State: model.StateFailing}},
		"an unread source":       {isPartial: true, want: "source files has not been read"},
		"a source read in part":  {isPartial: true, isLate: true, service: pending},
		"a provider that fails":  {isLate: true, failure: errors.New("away"), want: "provider consul is not synced"},
		"a first write":          {service: pending, want: syncing},
		"a later write":          {service: pending, isLate: true},
		"a write of the leader":  {service: external, election: status.Election{Source: "files", Leader: "a", Leading: true}, want: syncing},
		"a write with no leader": {service: external, election: status.Election{Source: "files"}, want: syncing},
		"a write of another":     {service: external, election: status.Election{Source: "files", Leader: "b"}},
		"a standby's own agent":  {service: pending, election: status.Election{Source: "files", Leader: "b"}, want: syncing},
	} {
		report := model.Report{
			Services:  []model.Status{c.service},
			Sources:   []model.SourceStatus{{SourceInfo: model.SourceInfo{Name: "files"}, Complete: !c.isPartial}},
			Providers: []model.ProviderStatus{{Name: "consul", Listed: time.Now(), Err: c.failure}},
		}
		if got := strings.Join(status.Unready(report, []status.Election{c.election}, !c.isLate), "; "); got != c.want {
			t.Errorf("%s: %q, not %q", name, got, c.want)
		}
	}
}

func TestAFailedReloadKeepsWhatIsSaidOfTheLastGoodOne(t *testing.T) {
	var s status.Status
	kept, good, bad := time.Unix(1, 0), time.Unix(2, 0), time.Unix(3, 0)
	want := func(lastGood time.Time, headline string) {
		t.Helper()
		if !s.Reload.LastGood.Equal(lastGood) || s.Headline() != headline || !slices.Equal(s.Reload.NeedsRestart, []string{"owner"}) {
			t.Errorf("%q, %+v", s.Headline(), s.Reload)
		}
	}
	s.NoteReload(status.Reload{Time: good, NeedsRestart: []string{"owner"}})
	want(good, "running; a restart is needed for: owner")
	s.NoteReload(status.Reload{Time: bad, Error: "a\n  typo"})
	want(good, "running; the last reload failed: a typo")
	s.LastGoodHooks = &status.LastGoodHooks{InForce: true, Kept: kept}
	s.NoteReload(status.Reload{Time: bad, Error: "a typo"})
	want(kept, "running on the last good hooks: a typo")
}

// heldGateway has one held service, whose submission was lost.
type heldGateway struct{}

func (heldGateway) Statuses() []model.Status {
	return []model.Status{{ID: "job", Source: model.GatewaySource, State: model.StateHeld}}
}
func (heldGateway) Registered(model.ScopedID) *model.Service { return nil }
func (heldGateway) IsRecovered(model.ScopedID) bool          { return true }

func TestAStatusJoinsTheEngineAndTheGateway(t *testing.T) {
	catalog, err := local.New(local.Options{})
	testenv.Must(t, err)
	t.Cleanup(catalog.Close)
	engine, err := core.NewEngine(core.Options{Providers: map[string]model.Provider{core.DefaultProvider: catalog}})
	testenv.Must(t, err)
	entries := []model.Entry{{Service: model.Service{Name: "a"}}, {Service: model.Service{Name: "b", Port: 70000}}}
	testenv.Must(t, engine.Publish(model.SourceInfo{Kind: "file", Name: "files"}, model.Snapshot{Entries: entries}))
	report, err := engine.Apply(t.Context())
	testenv.Must(t, err)

	s := status.Status{Owner: "default", Started: time.Now(), Fleet: &status.Fleet{Problems: []string{"own", "claims"}, OfProcess: []string{"claims"}}}
	s.Describe(report, status.Process{Engine: engine, Resync: time.Hour, Gateway: heldGateway{}, GatewayProvider: "consul"})
	var got []string
	for _, service := range s.Services {
		got = append(got, fmt.Sprintf("%s %s %s %t", service.ID, service.State, service.Provider, service.Recovered))
	}
	for _, source := range s.Sources {
		got = append(got, fmt.Sprintf("%s %s %d", source.Name, source.Health, source.Services))
	}
	want := []string{"b failing consul false", "job held consul true", "a synced consul false", "files ok 2", "gateway ok 1"}
	if !slices.Equal(got, want) {
		t.Errorf("%q", got)
	}
	if counts, problems := s.ForFleet(); counts != (fleet.Counts{Services: 3, Denied: 1, Failing: 1}) || !slices.Equal(problems, []string{"claims"}) {
		t.Errorf("%+v, %q", counts, problems)
	}
}
