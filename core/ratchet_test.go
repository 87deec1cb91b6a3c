package core_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// portRule denies a port below 1024 and rejects the check "old".
type portRule struct{}

func (portRule) Validate(_ context.Context, in *hooks.Input) (v hooks.Validation, _ error) {
	if in.Service.Port < 1024 {
		v.Deny = []string{fmt.Sprint("port ", in.Service.Port)}
	}
	if slices.ContainsFunc(in.Service.Checks, func(c model.Check) bool { return c.ID == "old" }) {
		v.RejectChecks = []hooks.Rejection{{ID: "old", Reason: "no"}}
	}
	return v, nil
}

// annotate edits every check, so that none is registered as it is declared.
type annotate struct{}

func (annotate) Mutate(_ context.Context, in *hooks.Input) (hooks.Mutation, error) {
	checks := map[string]any{}
	for _, c := range in.Service.Checks {
		checks[c.ID] = map[string]any{"notes": c.Notes + "seen"}
	}
	return hooks.Mutation{Set: map[string]any{"checks": checks}}, nil
}

// setRule puts portRule in force, for the running engine and for later ones.
func (r *rig) setRule(mode hooks.Mode) {
	chain, err := hooks.NewChain(hooks.Options{Hooks: []hooks.Hook{
		{Name: "annotate", Mutator: annotate{}}, {Name: "rule", Validator: portRule{}, Settings: hooks.Settings{Mode: mode}},
	}})
	testenv.Must(r, err)
	r.opts.Admitter = chain
	r.SetAdmitter(chain)
	r.pass(time.Millisecond)
}

// givenViolator registers a service before the rule becomes a ratchet.
func (r *rig) givenViolator(s model.Service) {
	r.setRule(hooks.Warn)
	r.given(s)
	r.setRule(hooks.Ratchet)
	r.wantState(s.ID, model.StateSynced, "")
	r.wantWrites()
}

func TestRatchetLetsAViolatorChangeButNotWorsen(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		db := service("db", "old", "alive")
		r.givenViolator(db)
		db.Checks = []model.Check{db.Checks[0], {ID: "alive", TTL: "5s"}}
		r.declare(withTags(db, "primary"), service("new"))
		r.wantWrites("register db")
		r.wantState("db", model.StateSynced, "")
		r.wantState("new", model.StateDenied, "port 80")

		db.Port = 81
		r.declare(db)
		r.wantState("db", model.StateRetained, "port 81")
		db.Port = 8080
		r.declare(db)
		r.wantWrites("register db")
		db.Port = 80
		r.declare(db)
		r.wantState("db", model.StateRetained, "port 80")
		r.wantWrites()
	})
}

func TestRatchetRecognisesAServiceAfterARestart(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		db := service("db", "old", "alive").WithSidecar(&model.Service{Checks: []model.Check{{ID: "proxy", TTL: "9s"}}})
		r.givenViolator(db)
		var decisions, denials atomic.Int32
		r.opts.Observers = []model.Observer{{Decision: func(_ model.SourceInfo, d model.Decision) {
			decisions.Add(1)
			denials.Add(int32(len(d.Denials) + len(d.RejectedChecks)))
		}}}
		r.restart()
		r.declare(withTags(db, "primary"))
		r.pass(time.Hour)
		r.wantState("db", model.StateSynced, "")
		r.wantWrites("register db")
		if decisions.Load() != 1 || denials.Load() != 0 {
			t.Errorf("%d decisions with %d refusals were reported, want one with none", decisions.Load(), denials.Load())
		}
	})
}

func TestRatchetDeniesWhatItCannotEstablish(t *testing.T) {
	for name, declare := range map[string]func(*rig){
		"a check that changed meanwhile": func(r *rig) { r.declare(service("db", "other")) },
		"another source":                 func(r *rig) { r.publish("other", providertest.Snapshot(service("db", "alive"))) },
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(r *rig) {
				r.givenViolator(service("db", "alive"))
				var decisions atomic.Int32
				r.opts.Observers = []model.Observer{{Decision: func(model.SourceInfo, model.Decision) { decisions.Add(1) }}}
				r.restart()
				declare(r)
				r.agent.SetStatus("alive", model.Passing)
				r.pass(time.Hour)
				r.wantState("db", model.StateRetained, "port 80")
				r.wantWrites()
				if decisions.Load() != 1 {
					t.Errorf("it was judged %d times", decisions.Load())
				}
			})
		})
	}
}

func TestRatchetFollowsTheRegisteredVersion(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.setRule(hooks.Ratchet)
		r.given(service("db"))
		r.wantState("db", model.StateDenied, "port 80")
		r.agent.Put(marked(service("db"), "default", "files"))
		r.pass(time.Minute)
		r.wantState("db", model.StateSynced, "")

		r.agent.Remove("db") // as a restart of the agent may
		r.pass(2 * time.Minute)
		r.wantWrites("register db")

		r.given()
		r.wantIDs("")
		r.declare(service("db"))
		r.wantState("db", model.StateDenied, "port 80")
	})
}

func TestRatchetKeepsACheckThatWasJudgedBeforeTheAgentAnswered(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		db := service("db", "old", "alive")
		db.Port = 8080
		r.givenViolator(db)
		r.agent.SetFault(func(context.Context, string, func() error) error { return model.ErrUnavailable })
		r.restart()
		r.given(db)
		r.agent.SetFault(nil)
		r.pass(time.Hour)
		r.wantState("db", model.StateSynced, "")
		r.wantWrites()
	})
}
