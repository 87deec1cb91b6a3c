package core_test

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestNoRegistrationWaitsForAProbeAndTagsFollowWithinAnInterval(t *testing.T) {
	withProbes(t, func(p *probed) {
		p.set("db", saysAfter("replica", 3*time.Second))
		p.declare(database("db", "own"))
		p.wantTags("db", "own")
		p.wantState("db", model.StatePending, "first probe")
		p.pass(3 * time.Second)
		p.wantTags("db", "own", "replica")
		p.wantState("db", model.StateSynced, "")

		p.set("db", says("primary"))
		p.agent.SetStatus("db-alive", model.Passing)
		p.pass(time.Second)
		p.wantTags("db", "own", "primary")
		p.wantWrites("register db", "register db", "register db")
		if status := p.Status("db")[0].Probes; len(status) != 1 || status[0].Code != 200 || p.agent.Check("db-alive").Status != model.Passing {
			t.Errorf("the probes are %+v, and the check is %+v", status, p.agent.Check("db-alive"))
		}
	})
}

func TestAProbeThatHangsFloodsOrFailsAffectsItsOwnServiceAlone(t *testing.T) {
	withProbes(t, func(p *probed) {
		services := []model.Service{database("db"), database("db-flood"), database("db-down")}
		for i := range 300 {
			services = append(services, database(fmt.Sprint("db-hang", i)))
			p.set(fmt.Sprint("db-hang", i), saysAfter("primary", time.Hour))
		}
		p.set("db", says("replica"))
		p.set("db-flood", says(strings.Repeat("primary ", 9000)))
		p.declare(services...)
		p.pass(time.Second)
		p.set("db", says("primary"))
		p.pass(time.Second)
		p.wantTags("db", "primary")
		p.pass(4 * time.Second)
		for id, cause := range map[string]string{"db-flood": "longer than 64 KiB", "db-down": "refused", "db-hang299": "no answer within 5s"} {
			p.wantTags(id, "unknown")
			testenv.WantText(t, p.Status(id)[0].Probes[0].Error, cause)
		}
	})
}

func TestAProbeThatFlapsCausesOneWriteAnIntervalAndMeetsNoBackoff(t *testing.T) {
	withProbes(t, func(p *probed) {
		var writes []time.Time
		p.opts.Observers = []model.Observer{{Write: func(model.Action, time.Duration) { writes = append(writes, time.Now()) }}}
		p.restart()
		turn := 0
		p.set("db", func() (string, time.Duration) {
			turn++
			return []string{"primary", "replica"}[turn%2], time.Duration(turn%2) * 400 * time.Millisecond
		})
		p.declare(database("db"))
		p.pass(10 * time.Minute)
		p.stop()
		for i := 2; i < len(writes); i++ { // the first is the registration
			if gap := writes[i].Sub(writes[i-1]); gap < time.Second || gap > 1400*time.Millisecond {
				t.Fatalf("write %d came %s after the last", i, gap)
			}
		}
		if len(writes) < 490 {
			t.Errorf("there were %d writes", len(writes))
		}
	})
}

type countingWriter struct{ *atomic.Int32 }

func (w countingWriter) Write(line []byte) (int, error) { w.Add(1); return io.Discard.Write(line) }

func TestTimestampsCauseNoDecisionLogLineOrWrite(t *testing.T) {
	withProbes(t, func(p *probed) {
		var events atomic.Int32
		p.opts.Logger = hclog.New(&hclog.LoggerOptions{Output: countingWriter{&events}, Level: hclog.Trace})
		p.opts.Observers = []model.Observer{{
			Decision: func(model.SourceInfo, model.Decision) { events.Add(1) }, Status: func(model.Status) { events.Add(1) },
		}}
		p.restart()
		p.set("db", func() (string, time.Duration) { return "primary " + time.Now().String(), 0 })
		p.given(database("db"))
		before, _ := events.Load(), p.timesAsked("db")
		p.pass(time.Minute)
		p.wantWrites()
		if more, asked := events.Load()-before, p.timesAsked("db"); before == 0 || more > 0 || asked != 60 {
			t.Errorf("%d events at first, and %d more in %d probes", before, more, asked)
		}
	})
}

func TestARestartChangesNoTagBeforeTheServiceIsProbed(t *testing.T) {
	overridable := database("db", "own")
	overridable.EnableTagOverride = true
	for name, s := range map[string]model.Service{
		"plain": database("db", "own"), "tag override": overridable, "sidecar": database("db", "own").WithSidecar(&model.Service{}),
	} {
		t.Run(name, func(t *testing.T) {
			withProbes(t, func(p *probed) {
				p.givenPrimary(s)
				p.set("db", saysAfter("primary", 4*time.Second))
				p.restart()
				p.declare(s)
				p.pass(time.Minute)
				p.wantWrites()
				p.wantState("db", model.StateSynced, "")

				p.restart()
				edited := withTags(s, "edited")
				edited.Checks = append(slices.Clone(s.Checks), model.Check{ID: "more", TTL: "1m"})
				p.declare(edited)
				p.pass(3 * time.Second)
				if p.wantTags("db", "own", "primary"); p.agent.Check("more").ID == "" {
					t.Error("a new check waits for the probe")
				}
				p.pass(2 * time.Second)
				p.wantTags("db", "edited", "primary")
			})
		})
	}
}

func TestAResultSaysNothingOfAnotherAddress(t *testing.T) {
	withProbes(t, func(p *probed) {
		p.givenPrimary(database("db"))
		moved := database("db")
		moved.Address = "elsewhere"
		p.set("elsewhere", saysAfter("replica", 2*time.Second))
		p.declare(moved)
		p.wantTags("db")
		p.timesAsked("db")
		p.pass(3 * time.Second)
		if p.wantTags("db", "replica"); p.timesAsked("db") > 0 {
			t.Error("the old address is still probed")
		}
	})
}

func TestAnAdoptedServiceKeepsItsTagsUntilItIsProbed(t *testing.T) {
	withProbes(t, func(p *probed) {
		p.agent.Put(database("db", "primary"))
		p.set("db", saysAfter("primary", 2*time.Second))
		p.given(database("db"))
		if p.wantState("db", model.StateConflict, ""); p.timesAsked("db") > 0 {
			t.Error("someone else's service is probed")
		}
		p.opts.Adopt = true
		p.restart()
		p.declare(database("db"))
		for range 30 {
			p.wantTags("db", "primary")
			p.pass(100 * time.Millisecond)
		}
		p.wantState("db", model.StateSynced, "")
	})
}

func TestAReloadAddsChangesAndDropsAProbe(t *testing.T) {
	withProbes(t, func(p *probed) {
		p.givenPrimary(database("db"))
		p.set("db", saysAfter("primary", 2*time.Second))
		slower, elsewhere, second := roleProbe, roleProbe, roleProbe
		slower.Interval, elsewhere.HTTP = 3*time.Second, "http://{address}/state"
		second.Name, second.HTTP = "zone", "http://zones/"
		for _, probe := range []model.Probe{roleProbe, slower, elsewhere} {
			p.SetAdmitter(p.chain(probe))
			p.pass(10 * time.Second)
			p.wantWrites()
		}

		p.set("zones", saysAfter("east", 2*time.Second))
		p.SetAdmitter(p.chain(elsewhere, second))
		p.pass(10 * time.Second)
		p.wantTags("db", "east", "primary")
		p.wantWrites("register db")

		p.SetAdmitter(p.chain())
		p.pass(time.Millisecond)
		p.wantTags("db")
		p.timesAsked("db")
		if p.pass(time.Minute); p.timesAsked("db") > 0 || len(p.Status("db")[0].Probes) > 0 {
			t.Error("the probe goes on")
		}
	})
}

func TestStoppingDuringAProbeRemovesNoTag(t *testing.T) {
	withProbes(t, func(p *probed) {
		p.givenPrimary(database("db"))
		p.set("db", saysAfter("primary", time.Hour))
		p.pass(2 * time.Second)
		started := time.Now()
		p.stop()
		if p.wantWrites(); time.Since(started) > 0 {
			t.Errorf("stopping took %s", time.Since(started))
		}
	})
}

func TestOnlyServicesThatAreAllowedAndDeclaredAreProbed(t *testing.T) {
	withProbes(t, func(p *probed) {
		p.set("db-retained", says("primary"))
		p.given(database("db-retained"), database("db-withdrawn"))
		p.given(database("db-retained", "deny"), database("db-denied", "deny"), database("web"))
		clear(p.asked)
		p.pass(time.Minute)
		if p.wantTags("db-retained", "primary"); len(p.asked) > 0 {
			t.Errorf("these are probed: %v", p.asked)
		}
		p.wantState("db-retained", model.StateRetained, "do not follow its probes")
	})
}

func TestAResultThatHooksRefuseRetainsTheServiceUntilTheNext(t *testing.T) {
	for result, reason := range map[string]string{"deny": "no", "move": "only tags, meta and weights, and it changes /port (through roles)"} {
		withProbes(t, func(p *probed) {
			p.givenPrimary(database("db"))
			p.set("db", says(result))
			p.pass(10 * time.Minute)
			p.wantState("db", model.StateRetained, reason)
			p.restart()
			p.declare(database("db"))
			p.pass(time.Minute)
			p.wantState("db", model.StateRetained, reason)
			p.wantWrites()

			p.set("db", says("replica"))
			p.pass(time.Second)
			p.wantTags("db", "replica")
		})
	}
}

func TestAServiceThatItsAgentLosesReturnsWithItsTags(t *testing.T) {
	withProbes(t, func(p *probed) {
		p.givenPrimary(database("db"))
		p.agent.SetStatus("db-alive", model.Passing)
		p.pass(time.Minute)
		p.agent.Remove("db")
		p.pass(time.Minute)
		p.wantTags("db", "primary")
		p.wantWrites("register db")
	})
}

func TestNewLabelsThatCrossARemovalLeaveNoServiceWithoutChecks(t *testing.T) {
	withProbes(t, func(p *probed) {
		p.givenPrimary(database("db"))
		remove := sync.OnceFunc(func() { p.agent.Remove("db") })
		p.agent.SetFault(func(_ context.Context, call string, apply func() error) error {
			if providertest.IsWrite(call) {
				remove()
			}
			return apply()
		})
		p.set("db", says("replica"))
		p.pass(2 * time.Second)
		if p.wantTags("db", "replica"); p.agent.Check("db-alive").Status != model.Critical {
			t.Errorf("its check is %+v", p.agent.Check("db-alive"))
		}
	})
}

func TestOutsideTagsStayBesideThoseOfAProbe(t *testing.T) {
	withProbes(t, func(p *probed) {
		s := database("db", "own")
		s.EnableTagOverride = true
		p.givenPrimary(s)
		p.agent.Put(withTags(p.held("db"), "outside"))
		p.pass(time.Minute)
		p.wantTags("db", "outside", "primary")

		p.stop()
		p.set("db", says("replica"))
		p.restart()
		p.given(s)
		p.wantTags("db", "outside", "replica")

		p.agent.Put(withTags(p.held("db"), "primary", "outside")) // as an agent does that copies older tags back
		p.pass(time.Minute)
		p.wantTags("db", "outside", "replica")

		p.SetAdmitter(p.chain())
		p.pass(time.Second)
		p.wantTags("db", "outside")
	})
}

func TestPlanAndApplyProbeOnceAndSkipProbesNever(t *testing.T) {
	withProbes(t, func(p *probed) {
		p.stop()
		p.set("db", says("primary"))
		providertest.Apply(p, p.agent, p.opts, database("db"))
		p.wantTags("db", "primary")
		p.wantWrites("register db")
		p.timesAsked("db")

		p.set("db", says("replica"))
		for skips, want := range map[bool]int{false: 1, true: 0} {
			p.opts.Sources, p.opts.SkipProbes = files(database("db")), skips
			engine, err := core.NewEngine(p.opts)
			testenv.Must(p, err)
			plan, err := engine.Plan(p.Context())
			testenv.Must(p, err)
			if asked := p.timesAsked("db"); asked != want || len(plan.Actions) != want {
				t.Errorf("with SkipProbes %t, %d probes and the actions %v", skips, asked, plan.Actions)
			}
		}
	})
}
