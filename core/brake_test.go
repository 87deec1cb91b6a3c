package core_test

import (
	"strings"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
)

var brakedSource = model.SourceInfo{Name: "files", RemovalDelay: 2 * time.Second, MassRemovalDelay: 30 * time.Second}

// braked declares services in a source with a brake, and lets time pass.
func (r *rig) braked(services []model.Service, then time.Duration) {
	testenv.Must(r, r.Publish(brakedSource, providertest.Snapshot(services...)))
	r.pass(then)
}

func (r *rig) wantCount(want int) {
	r.Helper()
	if got := len(strings.Fields(r.agent.IDs())); got != want {
		r.Fatalf("the agent holds %d services, want %d", got, want)
	}
}

func TestAFolderThatIsFilledAgainLosesNothing(t *testing.T) {
	for name, meanwhile := range map[string]func(*rig){"while running": func(*rig) {}, "across a restart": (*rig).restart} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(r *rig) {
				all := numbered(100, "s")
				r.braked(all, time.Minute)
				r.agent.Calls()
				meanwhile(r)
				for n := range len(all) + 1 {
					r.braked(all[:n], 250*time.Millisecond)
				}
				r.wantWrites()
				r.braked(all[1:], 2100*time.Millisecond) // the brake is off again
				r.wantCount(99)
			})
		})
	}
}

func TestTheBrakeCountsWhatAPartialSourceHasLost(t *testing.T) {
	for lost, after := range map[int]time.Duration{100: 30 * time.Second, 50: 2 * time.Second} {
		inVirtualTime(t, func(r *rig) {
			all, partial := numbered(100, "s"), model.Snapshot{Partial: true}
			r.braked(all, time.Minute)
			for _, s := range all[:lost] {
				partial.Unknown = append(partial.Unknown, s.Name)
			}
			testenv.Must(r, r.Publish(brakedSource, partial))
			r.pass(time.Minute)
			r.braked(all[40:], after-time.Millisecond)
			r.wantCount(100)
			r.pass(2 * time.Millisecond)
			r.wantCount(60)
		})
	}
}

func TestTheBrakeDelaysOnlyAMassWithdrawal(t *testing.T) {
	for _, c := range []struct {
		of, withdrawn int
		after         time.Duration
	}{{100, 51, 30 * time.Second}, {100, 50, 2 * time.Second}, {10, 10, 30 * time.Second}, {9, 9, 2 * time.Second}} {
		inVirtualTime(t, func(r *rig) {
			all := numbered(c.of, "s")
			r.braked(all, time.Minute)
			r.braked(all[c.withdrawn:], c.after-time.Millisecond)
			r.wantCount(c.of)
			if c.after > 2*time.Second {
				r.wantState("s0", model.StateWithdrawn, "for 30s, since its source has withdrawn over half")
			}
			r.pass(2 * time.Millisecond)
			r.wantCount(c.of - c.withdrawn)
		})
	}
}

func TestAFolderThatEmptiesSlowlySetsOffTheBrakeAtItsHalf(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		all := numbered(30, "s")
		r.braked(all, time.Minute)
		for n := range len(all) + 1 {
			r.braked(all[n:], 900*time.Millisecond)
		}
		r.wantCount(17) // 13 had been gone for 2 s when the 16th went
	})
}

// withBrake gives a source a brake.
type withBrake struct {
	model.Source
	delay time.Duration
}

func (s withBrake) Info() model.SourceInfo {
	return model.SourceInfo{Name: s.Source.Info().Name, MassRemovalDelay: s.delay}
}

func TestAReloadDoesNotReleaseTheBrake(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		for _, services := range [][]model.Service{numbered(30, "s"), nil, nil, nil} {
			r.reconfigure([]model.Source{withBrake{files(services...)[0], time.Hour}})
			r.wantCount(30)
		}
		r.pass(time.Hour)
		r.wantCount(0)
	})
}

func TestOnlyAShorterDelayEndsTheBrakeOfAFolderThatIsHalfFilledAgain(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		all := numbered(30, "s")
		for _, n := range []int{30, 0, 20, 20} { // each takes a minute
			r.reconfigure([]model.Source{withBrake{files(all[:n]...)[0], time.Hour}})
			r.wantCount(30)
		}
		r.reconfigure([]model.Source{withBrake{files(all[:20]...)[0], 5 * time.Minute}})
		r.wantCount(30)
		r.pass(61 * time.Second)
		r.wantCount(20)
	})
}
