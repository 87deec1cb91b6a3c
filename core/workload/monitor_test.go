package workload_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/core/workload"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func script(command ...string) workload.Check {
	return workload.Check{Name: command[0], Type: model.CheckScript, Command: command, Interval: 10 * time.Second, Timeout: 2 * time.Second}
}

func TestScriptResults(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.run(r.web(script("ok", "hunter22"), script("hang")))
		for exit, want := range []model.Health{model.Passing, model.Warning, model.Critical, model.Critical} {
			r.setExit(exit)
			r.pass(10 * time.Second)
			if c := r.agent.Check(checkID("ok")); c.Status != want || c.Type != model.CheckTTL || c.Output != fmt.Sprint("exit status ", exit) {
				r.Errorf("exit %d: %s, %s, %q", exit, c.Status, c.Type, c.Output)
			}
		}
		testenv.WantText(r, r.agent.Check(checkID("hang")).Output, "timed out after 2s")
	})
}

func TestAScriptsOutputIsPublishedOnlyAsFarAsItsCheckAsks(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		long, telling := script("long", "éé"), script("login", "hunter22")
		long.OutputMaxSize, telling.OutputMaxSize = 3, 100
		r.run(r.web(long, telling))
		r.pass(10 * time.Second)
		for name, want := range map[string]string{"long": "exit status 0\né [cut]", "login": "exit status 0\n<redacted>"} {
			if got := r.agent.Check(checkID(name)).Output; got != want {
				r.Errorf("%s has the output %q, not %q", name, got, want)
			}
		}
	})
}

func TestScriptsFollowTheirChecks(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.run(r.web(script("one")))
		r.pass(25 * time.Second)
		r.want(&r.ran, "one", "one", "one")

		changed := script("two")
		changed.Name = "one"
		r.run(r.web(changed))
		r.pass(15 * time.Second)
		r.want(&r.ran, "two", "two")

		r.agent.Calls()
		testenv.Must(r, r.Shutdown(r.Context()))
		r.want(&r.ran, "two")
		r.want(new(r.agent.Calls()), "heartbeat "+checkID("one")+" passing")

		r.reopen()
		r.Restored()
		r.run(r.web())
		r.pass(time.Minute)
		r.want(&r.ran)
	})
}

func TestAScriptCutShortByShutdownIsNotCritical(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		slow := script("hang")
		slow.Timeout, slow.InitialStatus = time.Minute, model.Passing
		r.run(r.web(slow))
		started := time.Now()
		testenv.WantError(r, r.Shutdown(r.Context()), "script check")
		if took, status := time.Since(started), r.agent.Check(checkID("hang")).Status; took != 5*time.Second || status != model.Passing {
			r.Errorf("it took %s, and the check is %s", took, status)
		}
	})
}

func TestPolicyDecidesWhichScriptsRun(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.SetAdmitter(providertest.AdmitFunc(func(req model.Request) model.Decision {
			req.Service.Checks = slices.DeleteFunc(slices.Clone(req.Service.Checks), func(c model.Check) bool { return c.Type == model.CheckScript && c.Args[0] == "bad" })
			return model.Decision{Verdict: model.Allow, Service: req.Service}
		}))
		w := r.web(script("ok"), script("bad"))
		r.run(w)
		r.want(&r.ran, "ok")

		// A retained service must stay healthy, across a restart too.
		r.opts.Admitter = denyAll
		r.reopen()
		r.want(&r.ran, "ok")
		_, err := r.Register(r.Context(), w)
		testenv.WantError(r, err, "test: no")
		r.pass(15 * time.Second)
		r.want(&r.ran, "ok", "ok")
	})
}

func TestRestartOncePerFailure(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		policy := model.RestartPolicy{Limit: 3, Grace: time.Minute, IgnoreWarnings: true}
		w := r.web(workload.Check{Type: model.CheckHTTP, Restart: policy}, workload.Check{Type: model.CheckTCP, Restart: policy})
		set := func(status model.Health) {
			r.agent.SetStatus(checkID("http"), status)
			r.agent.SetStatus(checkID("tcp"), status)
		}
		reason := `check "` + checkID("http") + `" is critical`
		r.run(w)
		r.agent.Calls()
		r.pass(79 * time.Second) // the grace period, and two more intervals
		r.want(&r.restarted)
		if polls := slices.DeleteFunc(r.agent.Calls(), func(call string) bool { return call != "checks" }); len(polls) != 79 {
			r.Errorf("%d polls in 79 s", len(polls))
		}
		r.pass(2 * time.Second)
		r.want(&r.restarted, reason)
		r.pass(time.Hour)
		r.want(&r.restarted)

		r.run(w) // the task has started again, and fails again
		r.pass(82 * time.Second)
		r.want(&r.restarted, reason)

		set(model.Warning)
		r.pass(time.Hour)
		for range 3 { // failures that are too short
			set(model.Critical)
			r.pass(15 * time.Second)
			set(model.Passing)
			r.pass(2 * time.Second)
		}
		r.want(&r.restarted)
		set(model.Critical)
		r.pass(22 * time.Second)
		r.want(&r.restarted, reason)
	})
}

func TestAnOutageOfConsulRestartsNothing(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		check := script("ok")
		check.Restart.Limit = 1
		r.run(r.web(check))
		r.pass(time.Minute)
		r.agent.SetFault(down)
		r.agent.SetStatus(checkID("ok"), model.Critical) // its TTL ran out
		r.pass(time.Hour + 3*time.Second)
		r.agent.SetFault(nil)
		r.pass(time.Minute)
		r.agent.Remove(webID)
		r.pass(time.Minute)
		r.want(&r.restarted)

		r.setExit(1)
		r.pass(time.Minute)
		r.want(&r.restarted, `check "`+checkID("ok")+`" is warning`)
	})
}

func TestScriptThresholds(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.SetAdmitter(providertest.AdmitFunc(func(req model.Request) model.Decision {
			c := req.Service.Checks[0]
			c.SuccessBeforePassing, c.FailuresBeforeWarning, c.FailuresBeforeCritical = 2, 2, 3
			req.Service.Checks = []model.Check{c}
			return model.Decision{Verdict: model.Allow, Service: req.Service}
		}))
		r.run(r.web(script("ok")))
		var statuses []string
		for _, exit := range []int{2, 2, 2, 0, 0} {
			r.setExit(exit)
			r.pass(10 * time.Second)
			statuses = append(statuses, string(r.agent.Check(checkID("ok")).Status))
		}
		r.want(&statuses, "passing", "warning", "critical", "critical", "passing")
	})
}

func TestHostExecutor(t *testing.T) {
	t.Setenv("CONSUL_HTTP_TOKEN", "secret")
	t.Setenv("CONSUL_HTTP_TOKEN_FILE", "secret")
	t.Setenv("KEPT", "kept")
	host := workload.HostExecutor{Dir: t.TempDir()}
	for want, args := range map[string][]string{
		"$KEPT; true\n": {"echo", "$KEPT; true"},
		"kept\n":        {"sh", "-c", "echo $CONSUL_HTTP_TOKEN$CONSUL_HTTP_TOKEN_FILE$KEPT >&2"},
	} {
		if output, status, err := host.Exec(t.Context(), args); string(output) != want || status != 0 || err != nil {
			t.Errorf("%q: %q, %d, %v", args, output, status, err)
		}
	}
	if output, status, err := host.Exec(t.Context(), []string{"sh", "-c", "head -c 9000000 /dev/zero; exit 3"}); len(output) != 64<<10 || status != 3 || err != nil {
		t.Errorf("a flood: %d bytes, %d, %v", len(output), status, err)
	}
	_, _, err := host.Exec(t.Context(), []string{"no-such-command"})
	testenv.WantError(t, err, "not found")
}

func TestHostExecutorEndsTheWholeGroup(t *testing.T) {
	dir := t.TempDir()
	testenv.Run(t, dir, nil, "mkfifo", "held")
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() {
		_, _, err := workload.HostExecutor{Dir: dir}.Exec(ctx, []string{"sh", "-c", "(sleep 50; echo survived) >held & wait"})
		done <- err
	}()
	// The pipe opens once the grandchild runs, and ends when nothing holds it.
	pipe, err := os.Open(filepath.Join(dir, "held"))
	testenv.Must(t, err)
	defer func() { _ = pipe.Close() }()
	cancel()
	testenv.WantError(t, <-done, "canceled")
	if rest, err := io.ReadAll(pipe); err != nil || len(rest) > 0 {
		t.Errorf("got %q, %v", rest, err)
	}
}

func TestAScriptThatConsulCannotHearRestartsNothing(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		check := script("ok")
		check.Restart.Limit = 1
		r.run(r.web(check))
		r.pass(time.Minute)
		r.agent.SetFault(func(_ context.Context, call string, apply func() error) error {
			if strings.HasPrefix(call, "heartbeat") {
				return model.ErrUnavailable
			}
			return apply()
		})
		r.pass(41 * time.Second)
		r.agent.SetStatus(checkID("ok"), model.Critical) // its TTL ran out
		r.pass(time.Minute)
		r.want(&r.restarted)
	})
}
