package report

import (
	"encoding/json"
	"encoding/xml"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func statusOf(id string, state model.State, d model.Decision) model.Status {
	d.ID, d.Service = id, model.Service{ID: id, Name: id, Port: 80}
	return model.Status{ID: id, Source: "s", State: state, Reason: d.Reason(), Decision: &d, Entry: &model.Entry{Origin: "a b,c.hcl", Line: 3}}
}

func render(t *testing.T, o Outcome, format string) string {
	var out strings.Builder
	testenv.Must(t, o.Write(&out, format))
	return out.String()
}

func TestTextAndExitStatus(t *testing.T) {
	const place = "  (a b,c.hcl:3)\n"
	no := []model.Message{{Hook: "h", Message: "no"}}
	allowed := model.Decision{Verdict: model.Allow}
	edit := func(path, from, to string) model.Change {
		return model.Change{Hook: "h", Path: path, From: json.RawMessage(from), To: json.RawMessage(to)}
	}
	for _, tc := range []struct {
		job            Job
		services       []model.Status
		actions        []model.Action
		status, strict int
		want           string
	}{
		{Check, []model.Status{statusOf("a", model.StateSynced, model.Decision{Changes: []model.Change{
			edit("/tags", `["x"]`, `["y"]`), edit("/port", "1", "2"), edit("/meta/a~1b", "null", `"v"`)}})}, nil, 0, 0,
			"~ a: allowed, rewritten" + place + "    - tags: \"x\"  (h)\n    + tags: \"y\"  (h)\n    ~ port: 1 -> 2  (h)\n    + meta.a/b: \"v\"  (h)\n1 service: 1 allowed (1 rewritten)\n"},
		{Check, []model.Status{statusOf("a", model.StateSynced, model.Decision{Warnings: []model.Message{{Hook: "h", Message: "\x1b[2J\n\u202e"}}})}, nil, 0, 1,
			"= a: allowed" + place + `    warning: h: \x1b[2J\n\u202e` + "\n1 service: 1 allowed (0 rewritten), 1 warning\n"},
		{Apply, []model.Status{statusOf("a", model.StateRetained, model.Decision{Verdict: model.Deny, Denials: no})}, nil, 1, 1,
			"! a: retained" + place + "    denied: h: no\n    retained: left registered as it was\n" +
				"1 service: 0 registered, 0 updated, 0 deregistered, 0 unchanged, 1 retained; nothing written\n"},
		{Plan, []model.Status{statusOf("a", model.StateSynced, allowed), statusOf("b", model.StateSynced, allowed)},
			[]model.Action{{Op: model.OpRegister, ID: "a"}, {Op: model.OpDeregister, ID: "c"}}, 0, 0,
			"+ a: to register" + place + "    a at <node>:80\n- c: to deregister\n2 services: 1 to register, 0 to update, 1 to deregister, 1 unchanged\n"},
		{Apply, []model.Status{statusOf("a", model.StatePending, allowed)},
			[]model.Action{{Op: model.OpUpdate, ID: "a"}, {Op: model.OpDeregister, ID: "c", Error: "403"}}, 2, 2,
			"~ a: updated" + place + "! c: failed to deregister: 403\n1 service: 0 registered, 1 updated, 0 deregistered, 0 unchanged, 1 pending\n"},
	} {
		o := Outcome{Job: tc.job, Report: model.Report{Services: tc.services, Actions: tc.actions}}
		if diff := cmp.Diff(tc.want, render(t, o, "text")); diff != "" {
			t.Error(diff)
		}
		status := o.ExitStatus()
		if o.Strict = true; status != tc.status || o.ExitStatus() != tc.strict {
			t.Errorf("status %d, and %d if strict, for:\n%s", status, o.ExitStatus(), tc.want)
		}
	}
}

func TestFormatsForPrograms(t *testing.T) {
	o := Outcome{Job: Check, Report: model.Report{
		Services: []model.Status{
			statusOf("a", model.StateDenied, model.Decision{Verdict: model.Deny, Denials: []model.Message{{Hook: "h", Message: "100%\n<no>"}}}),
			{ID: "unjudged", State: model.StatePending, Entry: &model.Entry{}},
		},
		Sources: []model.SourceStatus{{Problems: []model.Problem{{Message: "nowhere"}, {Origin: "/f.hcl", Message: "odd", Warning: true}}}},
	}}
	compact := func(format string) string { return strings.Join(strings.Fields(render(t, o, format)), "") }

	testenv.WantText(t, render(t, o, "github"), "::error title=registrar%3A error::nowhere\n::warning file=/f.hcl,line=1,title=registrar%3A warning::odd\n"+
		"::error file=a b%2Cc.hcl,line=3,title=registrar%3A denied::service a: h: 100%25%0A<no>\n")
	testenv.WantText(t, compact("json"), `"actions":[],"errors":[{"origin":"","message":"nowhere"}],"warnings":[{"origin":"/f.hcl","message":"odd"}],"undeclared":[]}`)
	testenv.WantText(t, compact("sarif"), `{"level":"error","message":{"text":"nowhere"},"ruleId":"definition"}`, `"uri":"file:///f.hcl"`,
		`{"uri":"a%20b,c.hcl"},"region":{"startLine":3}`, `"rules":[{"id":"definition"},{"id":"h"}]`)

	var junit struct {
		Suite junitSuite `xml:"testsuite"`
	}
	testenv.Must(t, xml.Unmarshal([]byte(render(t, o, "junit")), &junit))
	if s := junit.Suite; s.Tests != 4 || s.Failures != 1 || s.Errors != 1 || s.Cases[0].Line != 3 || s.Cases[0].Failure.Message != "h: 100%\n<no>" {
		t.Errorf("%+v", s)
	}
}

func TestProblems(t *testing.T) {
	got := Problems(errors.New("p/a.rego:4: bad token\n    foo(\nc.hcl:1:9: empty\nConsul at 127.0.0.1:1: down\nlocalhost:80: down"))
	want := []model.Problem{
		{Origin: "p/a.rego", Line: 4, Message: "bad token\n    foo("}, {Origin: "c.hcl", Line: 1, Message: "empty"},
		{Message: "Consul at 127.0.0.1:1: down"}, {Message: "localhost:80: down"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestProgressBar(t *testing.T) {
	var pipe, terminal strings.Builder
	for _, bar := range []*ProgressBar{NewProgressBar(&pipe), {w: &terminal}} {
		bar.next = time.Time{}
		bar.Update(1, 3)
		bar.Clear()
	}
	if want := "\r[==========                    ] 1/3\r\x1b[K"; terminal.String() != want || pipe.Len() > 0 {
		t.Errorf("a terminal got %q and a pipe %q", &terminal, &pipe)
	}
}
