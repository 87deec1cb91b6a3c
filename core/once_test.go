package core_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func summary(report model.Report) (lines []string) {
	for _, a := range report.Actions {
		lines = append(lines, string(a.Op)+" "+a.ID+a.Error)
	}
	for _, s := range report.Services {
		lines = append(lines, s.ID+" "+string(s.State))
	}
	return lines
}

func TestPlanShowsWhatApplyWrites(t *testing.T) {
	agent := providertest.NewFake()
	providertest.Apply(t, agent, core.Options{}, service("old", "kept"), service("same"), service("edit"))
	agent.Calls()
	// "new" can have its check only once "old" is gone, and "twin" never.
	next := []model.Service{service("new", "kept"), service("same"), withTags(service("edit"), "x"), service("twin", "KEPT")}
	want := []string{"update edit", "register new", "deregister old", "edit synced", "new synced", "same synced", "twin conflict"}

	engine, err := core.NewEngine(core.Options{
		Providers: map[string]model.Provider{core.DefaultProvider: agent},
		Sources:   []model.Source{providertest.Static{Name: "files", Services: next}},
	})
	testenv.Must(t, err)
	plan, err := engine.Plan(t.Context())
	testenv.Must(t, err)
	if diff := cmp.Diff(want, summary(plan)); diff != "" || len(agent.Writes()) > 0 {
		t.Errorf("Plan wrote, or differs:\n%s", diff)
	}
	if diff := cmp.Diff(want, summary(providertest.Apply(t, agent, core.Options{}, next...))); diff != "" {
		t.Errorf("Apply:\n%s", diff)
	}
}

func TestApplyPrunesOnlyWhatItIsAskedTo(t *testing.T) {
	agent := providertest.NewFake()
	for _, source := range []string{"files", "gone", "daemon"} {
		agent.Put(marked(service(source), "default", source))
	}
	got := summary(providertest.Apply(t, agent, core.Options{KeepWithdrawn: true, PruneSources: []string{"gone"}}))
	if diff := cmp.Diff([]string{"deregister gone", "daemon orphaned", "files withdrawn"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestApplyRepeatsUnknownResultsAndDoesWhatItCan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		agent := providertest.NewFake()
		flaky := make(chan error, 1)
		flaky <- errors.New("500")
		close(flaky)
		agent.SetFault(func(_ context.Context, call string, apply func() error) error {
			switch call {
			case "register refused":
				return model.ErrRefused
			case "register broken":
				return errors.New(": 500")
			case "register flaky":
				return errors.Join(apply(), <-flaky)
			}
			return apply()
		})
		got := summary(providertest.Apply(t, agent, core.Options{}, service("refused"), service("broken"), service("flaky")))
		want := []string{"register broken: 500", "register flaky", "register refusedrefused", "broken failing", "flaky synced", "refused failing"}
		if diff, writes := cmp.Diff(want, got), agent.Writes(); diff != "" || len(writes) != 3+2+1 {
			t.Errorf("writes %q\n%s", writes, diff)
		}
	})
}

func TestBadOptionsAreNamed(t *testing.T) {
	files := providertest.Static{Name: "files"}
	for want, opts := range map[string]core.Options{
		`owner "a b"`:           {Owner: "a b"},
		`"files" is in use`:     {Sources: []model.Source{files}, PruneSources: []string{"files"}},
		`"gateway" is reserved`: {PruneSources: []string{model.GatewaySource}},
		"every service":         {LegacyIDPrefixes: []string{""}},
	} {
		opts.Providers = map[string]model.Provider{core.DefaultProvider: providertest.NewFake()}
		_, err := core.NewEngine(opts)
		testenv.WantError(t, err, want)
	}
}
