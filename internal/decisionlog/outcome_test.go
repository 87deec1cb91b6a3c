package decisionlog_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/decisionlog"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestTheLogStatesTheOutcome(t *testing.T) {
	type event func(model.Observer)
	decided := func(source string, result *model.Result) event {
		return func(o model.Observer) {
			o.Decision(model.SourceInfo{Name: source}, model.Decision{ID: "web", Verdict: model.Allow, Result: result})
		}
	}
	wrote := func(action model.Action) event {
		action.ID = "web"
		return func(o model.Observer) { o.Write(action, 0) }
	}
	entered := func(source string, state model.State) event {
		return func(o model.Observer) {
			o.Status(model.Status{ID: "web", Source: source, State: state, Reason: string(state), Entry: &model.Entry{}})
		}
	}
	allow, written, refused := decided("a", nil), wrote(model.Action{}), wrote(model.Action{Error: "403"})
	for name, c := range map[string]struct {
		events []event
		want   []string
	}{
		"a success is one line": {[]event{allow, written, entered("a", model.StateSynced), allow}, []string{"a <nil>"}},
		"retries add none":      {[]event{allow, refused, allow, refused, written}, []string{"a <nil>", "a &{not written 403}", "a &{written }"}},
		"no answer":             {[]event{allow, wrote(model.Action{Error: "timeout", Unsure: true})}, []string{"a <nil>", "a &{unknown timeout}"}},
		"a failed removal":      {[]event{allow, wrote(model.Action{Op: model.OpDeregister, Error: "403"})}, []string{"a <nil>"}},
		"the last check":        {[]event{allow, entered("a", model.StateRetained)}, []string{"a <nil>", "a &{not written retained}"}},
		"two sources": {
			[]event{allow, decided("b", nil), entered("b", model.StateConflict), written}, []string{"a <nil>", "b <nil>", "b &{not written conflict}"},
		},
		"the gateway states its own": {
			[]event{decided("g", &model.Result{Outcome: model.Held}), refused, entered("g", model.StateSynced), decided("g", &model.Result{Outcome: model.Written})},
			[]string{"g &{held }", "g &{written }"},
		},
		"gone": {[]event{allow, entered("a", model.StateGone), refused, allow}, []string{"a <nil>", "a <nil>"}},
	} {
		var out bytes.Buffer
		l, err := decisionlog.New("-", &out, hclog.NewNullLogger())
		testenv.Must(t, err)
		for _, happen := range c.events {
			happen(l.Observer())
		}
		testenv.Must(t, l.Drain(t.Context()))
		var got []string
		for text := range bytes.Lines(out.Bytes()) {
			var line struct {
				Source string
				Result *model.Result
			}
			testenv.Must(t, json.Unmarshal(text, &line))
			got = append(got, fmt.Sprint(line.Source, " ", line.Result))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
