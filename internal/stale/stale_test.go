package stale

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/marks"
)

var start = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// snapshotOf has one node, with one service unless its ID is empty.
func snapshotOf(member memberStatus, service model.Service, checks ...check) *Snapshot {
	s := &Snapshot{nodes: []string{"N"}, members: map[model.Key]memberStatus{nodeKey("n"): member}, checks: map[model.Key][]check{}, isWhole: true}
	if service.ID != "" {
		s.instances = map[model.Key][]model.Service{nodeKey("n"): {service}}
	}
	for _, c := range checks {
		of := keyOf("n", "", c.ServiceID)
		s.checks[of] = append(s.checks[of], c)
	}
	return s
}

func summarize(r Report) (text string) {
	for _, f := range r.Stale {
		text += "stale " + string(f.Cause)
		if f.Command == "" {
			text += " without a command"
		}
	}
	for _, f := range r.Unknown {
		text += "unknown " + string(f.Cause) + f.Command
	}
	return text
}

func TestCauses(t *testing.T) {
	marked := func(id, source string) model.Service {
		return model.Service{ID: id, Meta: marks.Marks{Owner: "o", Source: source}.Meta()}
	}
	down := func(id string) check { return check{CheckID: "c", ServiceID: id, Status: model.Critical} }
	web, none, member := model.Service{ID: "web"}, model.Service{}, marks.MemberID("o")
	up, lost := check{CheckID: serfHealth, Status: model.Passing}, check{CheckID: serfHealth, Status: model.Critical}
	resting := check{CheckID: "_node_maintenance", Status: model.Critical}
	for name, c := range map[string]struct {
		snapshot     *Snapshot
		want, advice string
	}{
		"an idle agent":              {snapshotOf(alive, none, up), "", ""},
		"a node's own check":         {snapshotOf(alive, web, up, down("")), "", ""},
		"failed and empty":           {snapshotOf(failed, none, lost), "stale node-failed", ""},
		"failed for this agent only": {snapshotOf(failed, web, up), "unknown disputed", ""},
		"failed for the servers":     {snapshotOf(alive, web, lost), "unknown disputed", ""},
		"leaving":                    {snapshotOf(leaving, web, up), "unknown disputed", ""},
		"not listed":                 {snapshotOf(notListed, web, lost, down("web")), "unknown not-a-member", ""},
		"not listed and empty":       {snapshotOf(notListed, none, lost), "unknown not-a-member", ""},
		"in maintenance":             {snapshotOf(alive, web, up, resting, down("web")), "", ""},
		"failed in maintenance":      {snapshotOf(failed, web, lost, resting), "unknown maintenance", ""},
		"a monitored host":           {snapshotOf(notListed, none, check{CheckID: "ping", Status: model.Passing}), "", ""},
		"on a dead external host":    {snapshotOf(notListed, web, down("")), "stale catalog-only", ""},
		"declared and external":      {snapshotOf(notListed, marked("web", "files")), "", ""},
		"declared, external, dead":   {snapshotOf(notListed, marked("web", "files"), down("web")), "stale long-critical without a command", "source"},
		"of the gateway":             {snapshotOf(alive, marked("web", model.GatewaySource), up, down("web")), "stale long-critical", "gateway"},
		"of a fleet":                 {snapshotOf(alive, marked(member, marks.MemberSource), up, down(member)), "stale long-critical", "fleet"},
		"of Nomad":                   {snapshotOf(alive, model.Service{ID: "_nomad-task-1"}, up, down("_nomad-task-1")), "stale long-critical without a command", "Nomad"},
	} {
		r := Find(c.snapshot, Options{History: History{}.After(c.snapshot, start), Now: start})
		if got := summarize(r); got != c.want || c.advice != "" && !strings.Contains(r.Stale[0].Advice, c.advice) {
			t.Errorf("%s: got %+v, want %q with advice on %q", name, r, c.want, c.advice)
		}
	}
}

func TestTimeCountsOnlyWhileTheIndexStays(t *testing.T) {
	var history History
	for _, run := range []struct {
		minute            time.Duration
		status            model.Health
		created, modified uint64
		want              string
	}{
		{0, model.Critical, 1, 1, "unknown critical"},
		{59, model.Critical, 1, 1, "unknown critical"},
		{60, model.Critical, 1, 1, "stale long-critical"},
		{70, model.Critical, 1, 2, "unknown changing"},
		{130, model.Critical, 1, 2, "stale long-critical"},
		{140, model.Critical, 3, 3, "unknown critical"}, // registered anew
		{300, model.Warning, 3, 4, ""},
		{400, model.Critical, 3, 5, "unknown critical"},
		{10, model.Critical, 3, 5, "unknown critical"}, // the clock was set back
		{70, model.Critical, 3, 5, "stale long-critical"},
	} {
		s := snapshotOf(alive, model.Service{ID: "web"}, check{CheckID: "c", ServiceID: "web", Status: run.status, CreateIndex: run.created, ModifyIndex: run.modified})
		now := start.Add(run.minute * time.Minute)
		history = history.After(s, now)
		if got := summarize(Find(s, Options{History: history, Now: now, CriticalFor: time.Hour})); got != run.want {
			t.Errorf("%+v: got %q", run, got)
		}
	}
	if len(history.After(&Snapshot{Errors: []error{errors.New("unread")}}, start)) != 1 || len(history.After(&Snapshot{}, start)) != 0 {
		t.Error("a check must be forgotten when it has gone, and not when it is unread")
	}
}

func TestWhatHasNoAgentMustAlsoBeCriticalForLong(t *testing.T) {
	web := model.Service{ID: "web"}
	for name, c := range map[string]struct {
		snapshot *Snapshot
		later    string
	}{
		"a service":        {snapshotOf(notListed, web, check{CheckID: "c", ServiceID: "web", Status: model.Critical}), "stale catalog-only"},
		"its host":         {snapshotOf(notListed, web, check{CheckID: "ping", Status: model.Critical}), "stale catalog-only"},
		"a monitored host": {snapshotOf(notListed, model.Service{}, check{CheckID: "ping", Status: model.Critical}), "stale empty-node"},
	} {
		history := History{}.After(c.snapshot, start)
		for after, want := range map[time.Duration]string{time.Minute: "unknown critical", time.Hour: c.later} {
			if got := summarize(Find(c.snapshot, Options{History: history, Now: start.Add(after), CriticalFor: time.Hour})); got != want {
				t.Errorf("%s, after %s: got %q, want %q", name, after, got, want)
			}
		}
	}
}
