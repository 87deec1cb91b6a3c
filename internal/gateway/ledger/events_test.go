package ledger_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
)

var start = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)

func web(port int, checks ...string) model.Service {
	s := model.Service{ID: "web", Name: "web", Port: port}
	for _, id := range checks {
		s.Checks = append(s.Checks, model.Check{ID: id, Type: model.CheckTTL, TTL: "1h"})
	}
	return s
}

func allow(s model.Service) model.Decision { return model.Decision{Verdict: model.Allow, Service: s} }

func written(submitted, admitted model.Service) ledger.Written {
	return ledger.Written{Submission: ledger.Submission{Service: submitted, Caller: ledger.Caller{Attributes: map[string]any{"address": "first"}}, Decision: allow(admitted)}}
}

// turnedDown is the denial of version 2. registered may be nil.
func turnedDown(registered *model.Service) ledger.TurnedDown {
	e := ledger.TurnedDown{
		Submission: ledger.Submission{Service: web(2, "c"), Caller: ledger.Caller{Attributes: map[string]any{"address": "second"}}, Decision: model.Decision{Verdict: model.Deny}},
		Outcome:    admit.Outcome{Cause: admit.Denied, Reason: "no"},
	}
	if registered != nil {
		e.Registered = &admit.Registered{Service: *registered}
	}
	return e
}

// play makes one event happen each minute.
func play(events ...ledger.Event) (r *ledger.Record) {
	for i, e := range events {
		r = ledger.Next(r, e, start.Add(time.Duration(i)*time.Minute))
	}
	return r
}

func version(s model.Service) string {
	if s.Name == "" {
		return "nothing"
	}
	text := fmt.Sprint(s.Port)
	for _, c := range s.AllChecks() {
		text += "+" + c.ID
	}
	if s.Sidecar() != nil {
		text += "+sidecar"
	}
	return text
}

// describe gives the state as `status` shows it, what was submitted, what the agent has, and all that is set besides.
func describe(r *ledger.Record) string {
	if r == nil {
		return "unknown"
	}
	notes := map[string]bool{
		"awaits a check": r.AwaitsCheck, "outdated": r.Status().Outdated, "resubmit": r.Review.Resubmit, "recovered": r.Recovered, "unchecked": r.Unchecked,
	}
	for id := range r.Dropped {
		notes["dropped "+id] = true
	}
	parts := []string{fmt.Sprintf("%s %s as %s", r.Status().State, version(r.Submitted), version(r.Admitted))}
	for _, note := range slices.Sorted(maps.Keys(notes)) {
		if notes[note] {
			parts = append(parts, note)
		}
	}
	return strings.Join(parts, ", ")
}

func TestTransitions(t *testing.T) {
	v1 := web(1, "c")
	meshed := v1.WithSidecar(&model.Service{Checks: []model.Check{{ID: "s", TTL: "1h"}}}).WithDefaults()
	awaiting := turnedDown(nil)
	awaiting.AwaitsCheck = true
	failed := turnedDown(nil)
	failed.Outcome.Cause = admit.HookFailed
	var (
		synced, dropping = written(v1, v1), written(web(1, "c", "d"), v1)
		held, retained   = turnedDown(nil), turnedDown(&v1)
		denies           = ledger.Reviewed{Decision: model.Decision{Verdict: model.Deny}, Outcome: admit.Outcome{Cause: admit.Denied, Reason: "no"}}
		fails            = ledger.Reviewed{Decision: model.Decision{Verdict: model.Error}, Outcome: admit.Outcome{Cause: admit.HookFailed, Reason: "trap"}}
	)
	lists := func(s model.Service) ledger.Observed {
		s.Checks = nil
		return ledger.Observed{Service: &s, Checks: []model.CheckState{{ID: "c"}}}
	}
	type events = []ledger.Event
	for name, test := range map[string]struct {
		events events
		want   string
	}{
		"written":                     {events{synced}, "synced 1+c as 1+c"},
		"written without a check":     {events{dropping}, "synced 1+c+d as 1+c, dropped d"},
		"held":                        {events{held}, "held 2+c as nothing"},
		"held for a check":            {events{awaiting}, "held 2+c as nothing, awaits a check"},
		"held for an error":           {events{failed}, "held 2+c as nothing, resubmit"},
		"held, then written":          {events{awaiting, synced}, "synced 1+c as 1+c"},
		"retained":                    {events{dropping, retained}, "retained 2+c as 1+c, dropped d"},
		"retained with no record":     {events{retained}, "retained 2+c as 1+c"},
		"retained, then written":      {events{synced, retained, written(web(3), web(3))}, "synced 3 as 3"},
		"removed":                     {events{synced, ledger.Removed{}}, "unknown"},
		"held, then removed":          {events{held, ledger.Removed{}}, "unknown"},
		"its sidecar removed":         {events{written(meshed, meshed), ledger.SidecarRemoved{}}, "synced 1+c as 1+c"},
		"its sidecar's check removed": {events{written(meshed, meshed), ledger.CheckRemoved{ID: "s"}}, "synced 1+c+sidecar as 1+c+sidecar"},
		"a dropped check removed":     {events{dropping, ledger.CheckRemoved{ID: "d"}}, "synced 1+c as 1+c"},
		"its last check removed":      {events{synced, ledger.CheckRemoved{ID: "c"}}, "synced 1 as 1, unchecked"},
		"unchecked, then retained":    {events{synced, ledger.CheckRemoved{ID: "c"}, turnedDown(new(web(1)))}, "retained 2+c as 1, unchecked"},

		"listed as recorded":        {events{dropping, lists(v1)}, "synced 1+c+d as 1+c, dropped d"},
		"listed as another":         {events{dropping, lists(web(9))}, "synced 9+c+d as 9+c, dropped d, recovered"},
		"listed with other weights": {events{synced, lists(model.Service{ID: "web", Name: "web", Port: 1, Weights: &model.Weights{Passing: 5}})}, "synced 1+c as 1+c, recovered"},
		"retained, and listed":      {events{synced, retained, lists(v1)}, "retained 2+c as 1+c"},
		"not listed":                {events{synced, ledger.Observed{}}, "unknown"},
		"retained, and not listed":  {events{synced, retained, ledger.Observed{}}, "unknown"},
		"held, and not listed":      {events{held, ledger.Observed{}}, "held 2+c as nothing"},

		"still allowed":           {events{synced, ledger.Reviewed{Decision: allow(v1)}}, "synced 1+c as 1+c"},
		"now edited otherwise":    {events{synced, ledger.Reviewed{Decision: allow(web(9, "c"))}}, "pending 1+c as 1+c, outdated, resubmit"},
		"now denied":              {events{synced, denies}, "retained 1+c as 1+c, outdated"},
		"denied, then allowed":    {events{synced, denies, ledger.Reviewed{Decision: allow(v1)}}, "synced 1+c as 1+c"},
		"a hook now fails":        {events{synced, fails}, "retained 1+c as 1+c"},
		"held, and now allowed":   {events{held, ledger.Reviewed{Decision: allow(web(2, "c"))}}, "held 2+c as nothing, outdated, resubmit"},
		"held, and still denied":  {events{held, denies}, "held 2+c as nothing"},
		"outdated, then written":  {events{synced, denies, synced}, "synced 1+c as 1+c"},
		"events for what is gone": {events{denies, ledger.CheckRemoved{ID: "c"}, ledger.SidecarRemoved{}, lists(v1)}, "unknown"},
	} {
		t.Run(name, func(t *testing.T) {
			last := len(test.events) - 1
			before := play(test.events[:last]...)
			was := describe(before)
			if got := describe(ledger.Next(before, test.events[last], start)); got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
			if is := describe(before); is != was {
				t.Errorf("the earlier record has changed from %q to %q", was, is)
			}
		})
	}
}

func TestAStateKeepsItsAge(t *testing.T) {
	v1 := web(1, "c")
	if r := play(written(v1, v1), written(web(2), web(2))); !r.Since.Equal(start) {
		t.Errorf("synced since %s", r.Since)
	}
	if r := play(written(v1, v1), turnedDown(&v1), turnedDown(&v1)); !r.Since.Equal(start.Add(time.Minute)) {
		t.Errorf("retained since %s", r.Since)
	}
}

func TestARetainedServiceKeepsTheCallerThatRegisteredIt(t *testing.T) {
	v1 := web(1, "c")
	if got := play(written(v1, v1), turnedDown(&v1), turnedDown(&v1)).RegisteredBy().Origin(); got != "first" {
		t.Errorf("got %s", got)
	}
	if got := play(turnedDown(&v1)).RegisteredBy(); got.IsKnown() {
		t.Errorf("with no earlier record, got %v", got)
	}
}

func TestRecordsAreStoredWithTheirStateAndWithoutTokens(t *testing.T) {
	v1 := web(1, "c").WithSidecar(&model.Service{Token: "SECRET"}).WithDefaults()
	withTokens := written(v1, v1)
	withTokens.Extras = []consulwire.Extra{{Name: "FutureToken", Value: json.RawMessage(`"SECRET"`)}}
	awaiting := turnedDown(nil)
	awaiting.AwaitsCheck = true
	for label, r := range map[string]*ledger.Record{
		"admitted": play(withTokens), "held": play(turnedDown(nil)), "incomplete": play(awaiting), "retained": play(turnedDown(new(web(1)))),
	} {
		data, err := json.Marshal(r)
		if err != nil || !strings.Contains(string(data), `"state":"`+label+`"`) || strings.Contains(string(data), "SECRET") {
			t.Errorf("%s is stored as %s, %v", label, data, err)
		}
		var read ledger.Record
		if err := json.Unmarshal(data, &read); err != nil || describe(&read) != describe(r) {
			t.Errorf("%q is read as %q, %v", describe(r), describe(&read), err)
		}
	}
}
