package core_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/providertest"
)

func TestOneChangeCostsOneReadAndItsWrites(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		wantCalls := func(want ...string) {
			t.Helper()
			if got := r.agent.Calls(); !slices.Equal(got, want) {
				t.Fatalf("calls are %q, want %q", got, want)
			}
		}
		web := service("web", "c")
		r.given(web, service("db"))
		r.Resync() // an agent that was last seen empty is listed again before a write
		r.given(web, service("db"))
		r.agent.SetStatus("c", model.Passing)

		web = withTags(web, "v2")
		r.declare(web, service("db"))
		wantCalls("get web", "register web")
		web.Checks = []model.Check{{ID: "c", TTL: "1m"}}
		r.declare(web, service("db"))
		wantCalls("get web", "register-check c")
		if r.agent.Check("c").Status != model.Passing {
			t.Error("the check lost its status")
		}

		web.Checks = []model.Check{{ID: "c", TCP: "192.0.2.1:80", Interval: "10s"}}
		r.declare(web, service("db"))
		wantCalls("get web", "register-check c:replacing", "deregister-check c", "register-check c", "deregister-check c:replacing")
	})
}

func TestDriftIsRepaired(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.given(service("web", "c"))
		for name, drift := range map[string]func(){
			"register web":     func() { r.agent.Put(withTags(r.held("web"), "edited")) },
			"register web ":    func() { r.agent.Remove("web") },
			"register-check c": func() { r.agent.RemoveCheck("c") },
			"register-check c ": func() {
				r.agent.PutCheck("web", model.Check{ID: "c", Type: model.CheckTTL})
			},
		} {
			drift()
			r.pass(time.Minute)
			r.wantWrites(strings.TrimSpace(name))
		}
	})
}

func TestOutsideTagsStayUnderTagOverride(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		web := withTags(service("web"), "ours")
		web.EnableTagOverride = true
		r.given(web)
		r.agent.Put(withTags(r.held("web"), "primary"))
		r.restart()
		r.declare(web)
		r.pass(time.Minute)
		r.wantWrites()

		web.Port = 81
		r.declare(web)
		if got := r.held("web"); got.Port != 81 || !slices.Equal(got.Tags, []string{"primary"}) {
			t.Errorf("after a port change: %+v", got)
		}
		r.declare(withTags(web, "new"))
		if got := r.held("web").Tags; !slices.Equal(got, []string{"new"}) {
			t.Errorf("after a tag change: %q", got)
		}
	})
}

func TestAReapedServiceReturnsCriticalWithBackoff(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		web := service("web")
		web.Checks = []model.Check{{ID: "c", TTL: "10s", Status: model.Passing, DeregisterCriticalServiceAfter: "1m"}}
		r.given(web)
		r.agent.SetStatus("c", model.Critical)
		var absences []time.Duration
		for range 6 {
			r.pass(time.Minute)
			r.agent.Remove("web")
			reaped := time.Now()
			for r.agent.IDs() == "" {
				r.pass(time.Second)
			}
			absences = append(absences, time.Since(reaped))
			if status := r.agent.Check("c").Status; status != model.Critical {
				t.Fatalf("it came back %s", status)
			}
		}
		if absences[0] > 20*time.Second || absences[5] < 2*time.Minute {
			t.Errorf("it stayed away for %v", absences)
		}
	})
}

func TestServicesSwapChecks(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.given(service("a", "x"), service("b", "y"))
		r.declare(service("a", "y"), service("b", "x"))
		r.pass(5 * time.Second)
		if x, y := r.agent.Check("x"), r.agent.Check("y"); x.ServiceID != "b" || y.ServiceID != "a" {
			t.Errorf("x is on %q and y on %q", x.ServiceID, y.ServiceID)
		}
	})
}

func TestOneFailureDelaysNoOther(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.agent.SetFault(func(ctx context.Context, call string, apply func() error) error {
			if !strings.HasPrefix(call, "register hang") {
				return apply()
			}
			select {
			case <-time.After(15 * time.Second):
			case <-ctx.Done():
			}
			return errors.New("timeout")
		})
		var services []model.Service
		for i := range 8 {
			services = append(services, service(fmt.Sprint("hang", i)))
		}
		r.declare(services...)
		r.pass(time.Minute)
		r.declare(append(services, service("web"))...)
		r.wantIDs("web")
		r.wantState("hang0", model.StateFailing, "timeout")
	})
}

func TestARefusedWriteBacksOff(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.agent.SetFault(func(_ context.Context, call string, apply func() error) error {
			if providertest.IsWrite(call) {
				return model.ErrRefused
			}
			return apply()
		})
		r.declare(service("web"))
		r.pass(10 * time.Minute)
		if n := len(r.agent.Writes()); n < 12 || n > 25 {
			t.Errorf("%d attempts in ten minutes", n)
		}
	})
}

func TestAWriteOfUnknownResultIsRepeatedThoughItReadsBackRight(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		var failed atomic.Bool
		r.agent.SetFault(func(_ context.Context, call string, apply func() error) error {
			if err := apply(); !providertest.IsWrite(call) || failed.Swap(true) {
				return err
			}
			return errors.New("500")
		})
		r.declare(service("web"))
		r.pass(time.Minute)
		r.wantWrites("register web", "register web")
	})
}

func TestRunWaitsForTheProvider(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.agent.SetFault(func(context.Context, string, func() error) error { return model.ErrUnavailable })
		r.restart()
		r.declare(service("web"))
		r.pass(time.Hour)
		r.wantWrites()
		r.wantState("web", model.StatePending, "waiting for consul")
		r.agent.SetFault(nil)
		r.pass(5 * time.Second)
		r.wantIDs("web")
	})
}

func TestServicesAreJudgedAgainOnlyForAReason(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		var judged atomic.Int32
		admitter := providertest.AdmitFunc(func(req model.Request) model.Decision {
			judged.Add(1)
			return model.Decision{Verdict: model.Allow, Service: withTags(req.Service, append(req.Service.Tags, "v"+req.Environment.ConsulVersion)...), Expires: time.Now().Add(time.Hour)}
		})
		r.SetAdmitter(admitter)
		for i, reason := range []func(){
			func() { r.declare(service("web")); r.declare(service("web")) },
			func() { r.SetAdmitter(admitter) },
			func() { r.agent.SetVersion("1.7.3") },
			func() { r.pass(time.Hour) },
		} {
			reason()
			if r.pass(time.Minute); int(judged.Load()) != i+1 {
				t.Fatalf("after reason %d it was judged %d times", i, judged.Load())
			}
		}
		if got := r.held("web").Tags; !slices.Equal(got, []string{"v1.7.3"}) {
			t.Errorf("tags are %q; admission must start from the submitted service", got)
		}
	})
}

func TestShutdownFinishesPendingWritesWithinABound(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.agent.SetFault(func(ctx context.Context, call string, apply func() error) error {
			if call == "register stuck" {
				<-ctx.Done()
				return ctx.Err()
			}
			time.Sleep(time.Second)
			return apply()
		})
		r.declare(service("web"), service("stuck"))
		started := time.Now()
		r.stop()
		if took := time.Since(started); took != 5*time.Second {
			t.Errorf("it took %s", took)
		}
		r.wantIDs("web")
	})
}

func TestAMoveRegistersBeforeItRemoves(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		other := providertest.NewFake()
		r.opts.Providers["other"] = other
		r.restart()
		r.given(service("web", "c"))
		r.agent.SetStatus("c", model.Passing)
		other.SetFault(func(_ context.Context, call string, apply func() error) error {
			if providertest.IsWrite(call) {
				return model.ErrRefused
			}
			return apply()
		})
		moved := providertest.Snapshot(service("web", "c"))
		moved.Entries[0].Provider = "other"
		r.publish("files", moved)
		r.pass(time.Minute)
		r.wantIDs("web")

		other.SetFault(nil)
		r.pass(2 * time.Minute)
		r.wantIDs("")
		if other.Check("c").Status != model.Passing {
			t.Error("the service did not arrive healthy")
		}
	})
}

func TestAMoveAtTheStartWaitsToLearnTheOldHealth(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.given(service("web", "c"))
		r.agent.SetStatus("c", model.Passing)
		r.agent.SetFault(func(_ context.Context, _ string, apply func() error) error {
			time.Sleep(100 * time.Millisecond)
			return apply()
		})
		other := providertest.NewFake()
		r.opts.Providers["other"] = other
		r.restart()
		moved := providertest.Snapshot(service("web", "c"))
		moved.Entries[0].Provider = "other"
		r.publish("files", moved)
		if r.pass(time.Minute); other.Check("c").Status != model.Passing {
			t.Error("the service did not arrive healthy")
		}
	})
}

func TestHealthThatTheSourceKnowsIsKeptEqual(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.SetAdmitter(byTag)
		for tag, status := range map[string]model.Health{"v1": model.Passing, "v2": model.Warning} {
			for _, tag := range []string{tag, "deny"} {
				snapshot := providertest.Snapshot(withTags(service("web", "c"), tag))
				snapshot.Entries[0].Health = map[string]model.Health{"c": status}
				r.publish("files", snapshot)
				r.agent.SetStatus("c", model.Critical)
				r.pass(time.Minute)
				if got := r.agent.Check("c").Status; got != status {
					t.Errorf("%s: the check is %s, not %s", tag, got, status)
				}
			}
		}
		r.agent.Calls()
		r.pass(time.Minute)
		if calls := slices.Compact(r.agent.Calls()); !slices.Equal(calls, []string{"list"}) {
			t.Errorf("at rest: %q", calls)
		}
	})
}

func TestAStateThatStandsIsReportedOnceAndKeepsItsAge(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		var reports atomic.Int32
		r.opts.Admitter, r.opts.Observers = byTag, []model.Observer{{Status: func(model.Status) { reports.Add(1) }}}
		r.restart()
		r.given(service("web"), withTags(service("db"), "deny"))
		reports.Store(0)
		r.pass(time.Hour)
		for _, status := range r.Report().Services {
			if age := time.Since(status.Since); age < time.Hour || reports.Load() > 0 {
				r.Errorf("%s is %s old, after %d reports", status.ID, age, reports.Load())
			}
		}
	})
}
