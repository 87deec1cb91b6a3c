package hookset

import (
	"context"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/policy"
)

func TestAMemoAnswersOnlyWhatHasNotChanged(t *testing.T) {
	dir := t.TempDir()
	c := config.Default()
	c.DataDir, c.Hooks.PolicyPaths = dir, []string{dir + "/policy"}
	c.Hooks.Exemptions = []hooks.Exemption{{Hook: "p", Services: []string{"exempt"}, Reason: "r", Expires: time.Now().AddDate(1, 0, 0)}}
	const rules = "package registrar.p\ndefaults := {\"tag\": \"a\"}\nadd_tags contains input.params.tag\ndeny contains data.why if input.service.port == 1\n"
	testenv.WriteFile(t, dir+"/policy/p.rego", rules)
	testenv.WriteFile(t, dir+"/policy/data.json", `{"why": "no", "n": 1}`)
	testenv.WriteFile(t, dir+"/policy/q.rego", "package registrar.q\n# METADATA\n# title: a\nwarn contains rego.metadata.rule().title")
	web := core.Request{Service: core.Service{Name: "web"}.WithDefaults()}

	// run reports whether hooks were called, and fails unless the decision is theirs.
	run := func(req core.Request) (judged bool) {
		t.Helper()
		set, err := (&Loader{Called: func(hooks.Step) { judged = true }}).Load(t.Context(), c, hclog.NewNullLogger())
		testenv.Must(t, err)
		memo := NewMemo(set, c)
		got := memo.Admit(t.Context(), req)
		wasJudged := judged
		memo.Save()
		if diff := cmp.Diff(set.Admit(t.Context(), req), got); diff != "" {
			t.Error(diff)
		}
		return wasJudged
	}
	stored := func() []string { files, _ := filepath.Glob(dir + "/decisions/v1/*"); return files }
	for name, change := range map[string]func(){
		"the service": func() { web.Service.Port = 80 },
		"the origin":  func() { web.Source.Origin = "web.hcl" },
		"the agent":   func() { web.Environment.ConsulVersion = "1.7.3" },
		"a rule":      func() { testenv.WriteFile(t, dir+"/policy/p.rego", rules+`warn contains "w"`) },
		"the data":    func() { testenv.WriteFile(t, dir+"/policy/data.json", `{"why": "no", "n": "1"}`) },
		"an annotation": func() {
			testenv.WriteFile(t, dir+"/policy/q.rego", "package registrar.q\n# METADATA\n# title: b\nwarn contains rego.metadata.rule().title")
		},
		"a parameter": func() { c.Hooks.Policies["p"] = policy.Config{Params: map[string]any{"tag": "b"}} },
		"a limit":     func() { c.Hooks.Limits.Bytes = 9999 },
		"the memo": func() {
			for _, file := range stored() {
				testenv.WriteFile(t, file, "{")
			}
		},
	} {
		run(web)
		if change(); !run(web) || run(web) {
			t.Errorf("after a change of %s it was not judged exactly once", name)
		}
	}

	secret := []core.Check{{HTTP: "http://x/", Interval: "1s", Header: map[string][]string{"A": {"hunter2"}}}}
	for _, s := range []core.Service{{Name: "web", Port: 1}, {Name: "exempt"}, {Name: "web", Port: 80, Token: "hunter2"}, {Name: "web", Checks: secret}} {
		req := web
		req.Service = s.WithDefaults()
		if run(req); !run(req) {
			t.Errorf("%+v was remembered", s)
		}
	}
	for _, file := range stored() {
		if strings.Contains(string(testenv.ReadFile(t, file)), "hunter2") {
			t.Error("a secret is on disk")
		}
	}
}

// A hook in a dry run may fail and leave the verdict an allow.
func TestAMemoForgetsAFailedDryRun(t *testing.T) {
	dir := t.TempDir()
	c := config.Default()
	c.DataDir, c.Hooks.PolicyPaths = dir, []string{dir + "/p.rego"}
	c.Hooks.Policies["p"] = policy.Config{Settings: hooks.Settings{Mode: hooks.DryRun}}
	c.Hooks.Policies["compat"] = policy.Config{Settings: hooks.Settings{Mode: hooks.Off}}
	testenv.WriteFile(t, dir+"/p.rego", "package registrar.p\ndeny contains \"no\"")
	set, err := new(Loader).Load(t.Context(), c, hclog.NewNullLogger())
	testenv.Must(t, err)
	web := core.Request{Service: core.Service{Name: "web"}.WithDefaults()}

	interrupted, cancel := context.WithCancel(t.Context())
	cancel()
	memo := NewMemo(set, c)
	if d := memo.Admit(interrupted, web); d.Verdict != core.Allow {
		t.Fatal(d.Reason())
	}
	memo.Save()
	if diff := cmp.Diff(set.Admit(t.Context(), web), NewMemo(set, c).Admit(t.Context(), web)); diff != "" {
		t.Error(diff)
	}
}
