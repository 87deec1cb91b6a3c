package core_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// tagClaims claims each tag for the service's name. It denies the port 1, and is slow for the name "a".
type tagClaims struct{}

func (tagClaims) Validate(_ context.Context, in *hooks.Input) (v hooks.Validation, _ error) {
	if in.Service.Name == "a" {
		time.Sleep(time.Millisecond / 10)
	}
	if in.Service.Port == 1 {
		v.Deny = []string{"port 1"}
	}
	for _, tag := range in.Service.Tags {
		v.Claims = append(v.Claims, hooks.Claim{Key: tag, Holder: in.Service.Name})
	}
	return v, nil
}

func (r *rig) setClaims(mode hooks.Mode) {
	chain, err := hooks.NewChain(hooks.Options{Hooks: []hooks.Hook{{Name: "tags", Validator: tagClaims{}, Settings: hooks.Settings{Mode: mode}}}})
	testenv.Must(r, err)
	r.opts.Admitter = chain
	r.SetAdmitter(chain)
	r.pass(time.Millisecond)
}

func claiming(id string, keys ...string) model.Service {
	s := withTags(service(id), keys...)
	s.Name, _, _ = strings.Cut(id, "-")
	return s
}

func TestTheFirstHolderKeepsAKeyWhileAnyOfItsServicesClaimsIt(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.setClaims(hooks.Enforce)
		r.given(claiming("b-1", "k"))
		r.given(claiming("a", "k"), claiming("b-1", "k"), claiming("b-2", "k"))
		r.wantState("a", model.StateDenied, `tags: "k" is held by "b"`)
		r.given(claiming("a", "k"), claiming("b-2", "k"))
		r.wantIDs("b-2")
		r.declare(claiming("a", "k"))
		r.wantState("a", model.StateDenied, "held by") // b-2 is withdrawn, and still registered
		r.pass(3 * time.Second)
		r.wantIDs("a")
	})
}

func TestAmongNewcomersTheLowestIDWins(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.setClaims(hooks.Enforce)
		r.given(claiming("c", "l"), claiming("b", "k", "l"), claiming("a", "k"))
		r.wantIDs("a c") // b takes none of its keys, since it cannot have all
	})
}

func TestWhatIsRegisteredComesFirstAfterARestart(t *testing.T) {
	denied, moved := claiming("z"), claiming("z", "other")
	denied.Port = 1
	for name, test := range map[string]struct {
		declared []model.Service
		want     string
	}{
		"in sync":  {[]model.Service{claiming("z", "k")}, "z"},
		"retained": {[]model.Service{denied}, "z"},
		"orphaned": {nil, "z"},
		"moved on": {[]model.Service{moved}, "a z"},
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(r *rig) {
				r.setClaims(hooks.Enforce)
				r.given(claiming("z", "k"))
				r.agent.SetFault(func(context.Context, string, func() error) error { return model.ErrUnavailable })
				r.restart()
				r.publish("early", providertest.Snapshot(claiming("a", "k")))
				r.pass(time.Second)
				r.agent.SetFault(nil)
				r.pass(20 * time.Second)
				r.wantIDs("z")
				if test.declared != nil {
					r.given(test.declared...)
				}
				r.wantIDs(test.want)
			})
		})
	}
}

func TestAServiceNeverConflictsWithTheVersionThatItReplaces(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.setClaims(hooks.Enforce)
		r.given(claiming("b-1", "k"), claiming("b-2", "k"))
		renamed := claiming("b-1", "k")
		renamed.Name = "c"
		r.given(renamed, claiming("b-2", "k"))
		r.wantState("b-1", model.StateRetained, `held by "b"`)
		r.given(renamed)
		r.wantState("b-1", model.StateSynced, "")
	})
}

func TestHoldersThatMeetWhileRegisteredBothStay(t *testing.T) {
	for _, before := range []hooks.Mode{hooks.Off, hooks.DryRun, hooks.Warn} {
		inVirtualTime(t, func(r *rig) {
			r.setClaims(before)
			r.given(claiming("a", "k"), claiming("b", "k"))
			r.setClaims(hooks.Enforce)
			for range 2 {
				updated := claiming("b", "k")
				updated.Port = r.held("b").Port + 1
				r.given(claiming("a", "k"), updated, claiming("c", "k"))
				r.wantIDs("a b")
				for _, id := range []string{"a", "b"} {
					r.wantState(id, model.StateSynced, "")
					testenv.WantText(t, fmt.Sprint(r.Status(id)[0].Decision.Warnings), `held by both "a" and "b"`)
				}
				r.restart()
			}
			r.given(claiming("a", "k"))
			if warnings := r.Status("a")[0].Decision.Warnings; len(warnings) > 0 {
				t.Errorf("alone, it still has %v", warnings)
			}
		})
	}
}

func TestAKeyIsNotKeptByAServiceThatIsNotWritten(t *testing.T) {
	for name, test := range map[string]struct {
		err  error
		want string
	}{"refused": {model.ErrRefused, "b"}, "of unknown result": {errors.New("timeout"), ""}} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(r *rig) {
				r.setClaims(hooks.Enforce)
				r.agent.SetFault(func(_ context.Context, call string, apply func() error) error {
					if call == "register a" {
						return test.err
					}
					return apply()
				})
				r.given(claiming("a", "k"), claiming("b", "k"))
				r.wantIDs(test.want)
			})
		})
	}
	inVirtualTime(t, func(r *rig) {
		r.agent.Put(claiming("a")) // which is foreign, so that ours cannot be written
		r.setClaims(hooks.Enforce)
		r.restart()
		r.given(claiming("a", "k"), claiming("b", "k"))
		r.wantState("b", model.StateSynced, "")
	})
}

func TestALoserIsNeverReportedAsAllowed(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		var verdicts []string
		r.opts.Observers = []model.Observer{{Decision: func(_ model.SourceInfo, d model.Decision) { verdicts = append(verdicts, d.ID+" "+string(d.Verdict)) }}}
		r.setClaims(hooks.Enforce)
		r.restart()
		r.given(claiming("a", "k"), claiming("b", "k"))
		if want := []string{"a allow", "b deny"}; !slices.Equal(verdicts, want) {
			t.Errorf("observers got %q", verdicts)
		}
	})
}

func TestNoKeyEverHasTwoHoldersOnTheAgent(t *testing.T) {
	for seed := range uint64(20) {
		inVirtualTime(t, func(r *rig) {
			random := rand.New(rand.NewPCG(seed, 0))
			r.setClaims(hooks.Enforce)
			ids := []string{"a-1", "a-2", "b-1", "b-2", "c-1"}
			r.agent.SetFault(func(_ context.Context, call string, apply func() error) error {
				time.Sleep(50 * time.Millisecond)
				err := apply()
				holders := map[string]string{}
				for _, id := range ids {
					for _, key := range r.held(id).Tags {
						if other := holders[key]; other != "" && other != id[:1] {
							t.Errorf("seed %d: after %q, %s has two holders", seed, call, key)
						}
						holders[key] = id[:1]
					}
				}
				return err
			})
			for range 40 {
				var services []model.Service
				for _, id := range ids {
					if keys := []string{"j", "k", "l", "m"}; random.IntN(4) > 0 {
						services = append(services, claiming(id, keys[random.IntN(4):][:1]...))
					}
				}
				r.declare(services...)
				r.pass(time.Duration(random.IntN(3000)) * time.Millisecond)
				switch random.IntN(8) {
				case 0:
					r.restart()
				case 1:
					r.setClaims(hooks.Enforce)
				}
			}
		})
	}
}

func TestANewcomerWhoseIDAWriteCoversWaitsForIt(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.opts.Claims = &core.Claims{}
		r.setClaims(hooks.Enforce)
		r.restart()
		web := service("web", "c").WithSidecar(&model.Service{Port: 81})
		r.given(service("db", "c", "d"))
		r.given(service("db", "c", "d"), web)
		resume, release := claims.Configure(r.opts.Claims, "", 0), make(chan struct{})
		r.agent.SetFault(func(_ context.Context, call string, apply func() error) error {
			if call == "register web" {
				<-release
			}
			return apply()
		})
		r.publish("other", providertest.Snapshot(claiming("web-sidecar-proxy", "k")))
		r.given(service("db", "d"), web) // which frees the ID of its check
		resume()
		r.pass(time.Second)
		close(release)
		r.pass(time.Second)
		r.wantIDs("db web web-sidecar-proxy")
	})
}

func TestNobodyJoinsAKeyThatIsChangingHands(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.setClaims(hooks.Enforce)
		r.given(claiming("b-1", "k"))
		release := make(chan struct{})
		r.agent.SetFault(func(_ context.Context, call string, apply func() error) error {
			if call == "register b-1" {
				<-release
			}
			return apply()
		})
		renamed := claiming("b-1", "k")
		renamed.Name = "c"
		r.declare(renamed)
		r.declare(renamed, claiming("b-2", "k"), claiming("c-2", "k"))
		close(release)
		r.pass(time.Second)
		r.wantIDs("b-1 c-2")
	})
}

// leaveUnheard makes the registrations of a service fail with an unknown result. Those that land are the first few.
func (r *rig) leaveUnheard(id string, landing int) {
	r.agent.SetFault(func(_ context.Context, call string, apply func() error) error {
		if call != "register "+id {
			return apply()
		}
		if landing--; landing >= 0 {
			_ = apply()
		}
		return errors.New("timeout")
	})
}

func TestADeniedServiceThatTheAgentLacksHoldsNothingPastTheGrace(t *testing.T) {
	denied := claiming("a", "k")
	denied.Port = 1
	for _, wasWritten := range []bool{true, false} {
		inVirtualTime(t, func(r *rig) {
			r.setClaims(hooks.Enforce)
			if !wasWritten {
				r.leaveUnheard("a", 0)
			}
			r.given(claiming("a", "k"), claiming("other"))
			r.given(denied, claiming("b", "k"), claiming("other"))
			if wasWritten {
				r.wantIDs("a other")
				testenv.Must(r, r.agent.Deregister(r.Context(), denied.Ref()))
			}
			r.pass(time.Minute)
			r.wantState("b", model.StateDenied, "it is free at")
			r.pass(claims.DefaultGrace)
			r.wantIDs("b other")
			r.agent.SetFault(nil)
			r.given(claiming("a", "k"), claiming("b", "k"), claiming("other"))
			r.wantState("a", model.StateDenied, `held by "b"`)
		})
	}
}

func TestAWriteOfUnknownResultKeepsItsKeysWhateverIsDeclaredNext(t *testing.T) {
	for name, next := range map[string][]model.Service{"another key": {claiming("a", "l")}, "nothing": nil} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(r *rig) {
				r.setClaims(hooks.Enforce)
				r.given(claiming("a", "j"))
				r.leaveUnheard("a", 1)
				r.given(claiming("a", "k"))
				r.declare(append(next, claiming("b", "k"))...)
				r.pass(time.Duration(len(next))*time.Minute + time.Second)
				r.wantIDs("a")
				r.agent.SetFault(nil)
				r.pass(2 * time.Minute)
				r.wantState("b", model.StateSynced, "")
			})
		})
	}
}

func TestWhatOthersHaveRegisteredHoldsItsKeys(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.setClaims(hooks.Enforce)
		r.given(claiming("other"))
		r.agent.Put(claiming("z", "k")) // just after a resync
		r.declare(claiming("other"), claiming("a", "k"), claiming("z-2", "k"))
		r.pass(time.Second)
		r.wantState("a", model.StateDenied, `held by "z"`)
		r.wantIDs("other z z-2")

		r.given(claiming("other"), claiming("a", "k"))
		testenv.Must(r, r.agent.Deregister(r.Context(), claiming("z").Ref()))
		r.pass(claims.DefaultGrace - time.Second)
		r.wantState("a", model.StateDenied, "it is free at")
		r.pass(15 * time.Second)
		r.wantIDs("a other")
	})
}

func TestOnlyAFileFreesAKeyAtOnce(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.setClaims(hooks.Enforce)
		run := func(containers ...core.Service) {
			testenv.Must(r, r.Publish(model.SourceInfo{Kind: "docker", Name: "docker"}, providertest.Snapshot(containers...)))
			r.pass(3 * time.Second)
		}
		run(claiming("z-1", "k"))
		r.given(claiming("a", "k"))
		for _, next := range []string{"z-1", "z-2"} {
			run()
			r.pass(claims.DefaultGrace - time.Minute)
			r.wantIDs("")
			run(claiming(next, "k"))
			r.wantIDs(next)
		}
		run()
		r.pass(claims.DefaultGrace)
		r.wantIDs("a")
	})
}
