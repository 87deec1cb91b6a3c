package decisionlog_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/decisionlog"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestTheLogStatesTheOutcome(t *testing.T) {
	type event func(core.Observer)
	decided := func(source string, result *model.Result) event {
		return func(o core.Observer) {
			o.Decision(core.SourceInfo{Name: source}, core.Decision{ID: "web", Verdict: core.Allow, Result: result})
		}
	}
	wrote := func(action core.Action) event {
		action.ID = "web"
		return func(o core.Observer) { o.Write(action, 0) }
	}
	entered := func(source string, state core.State) event {
		return func(o core.Observer) {
			o.Status(core.Status{ID: "web", Source: source, State: state, Reason: string(state), Entry: &core.Entry{}})
		}
	}
	allow, written, refused := decided("a", nil), wrote(core.Action{}), wrote(core.Action{Error: "403"})
	for name, c := range map[string]struct {
		events []event
		want   []string
	}{
		"a success is one line": {[]event{allow, written, entered("a", core.StateSynced), allow}, []string{"a <nil>"}},
		"retries add none":      {[]event{allow, refused, allow, refused, written}, []string{"a <nil>", "a &{not written 403}", "a &{written }"}},
		"no answer":             {[]event{allow, wrote(core.Action{Error: "timeout", Unsure: true})}, []string{"a <nil>", "a &{unknown timeout}"}},
		"a failed removal":      {[]event{allow, wrote(core.Action{Op: core.OpDeregister, Error: "403"})}, []string{"a <nil>"}},
		"the last check":        {[]event{allow, entered("a", core.StateRetained)}, []string{"a <nil>", "a &{not written retained}"}},
		"two sources": {
			[]event{allow, decided("b", nil), entered("b", core.StateConflict), written}, []string{"a <nil>", "b <nil>", "b &{not written conflict}"},
		},
		"the gateway states its own": {
			[]event{decided("g", &model.Result{Outcome: model.Held}), refused, entered("g", core.StateSynced), decided("g", &model.Result{Outcome: model.Written})},
			[]string{"g &{held }", "g &{written }"},
		},
		"gone": {[]event{allow, entered("a", core.StateGone), refused, allow}, []string{"a <nil>", "a <nil>"}},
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
