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

// slowCheckRule denies a check with a TTL of an hour.
type slowCheckRule struct{}

func (slowCheckRule) Validate(_ context.Context, in *hooks.Input) (v hooks.Validation, _ error) {
	if slices.ContainsFunc(in.Service.Checks, func(c model.Check) bool { return c.TTL == "1h" }) {
		v.Deny = []string{"a slow check"}
	}
	return v, nil
}

func TestRatchetRefusesAViolationThatACheckGainedWhileNothingRan(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		chain, err := hooks.NewChain(hooks.Options{Hooks: []hooks.Hook{{Name: "rule", Validator: slowCheckRule{}, Settings: hooks.Settings{Mode: hooks.Ratchet}}}})
		testenv.Must(t, err)
		db := service("db", "alive")
		r.given(db)
		r.opts.Admitter = chain
		r.restart()
		db.Checks = []model.Check{{ID: "alive", TTL: "1h"}}
		r.declare(db)
		r.pass(time.Hour)
		r.wantState("db", model.StateRetained, "a slow check")
		r.wantWrites()
	})
}

func TestRatchetFollowsWhatTheAgentHasOrHad(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.setRule(hooks.Ratchet)
		r.given(service("db"))
		r.wantState("db", model.StateDenied, "port 80")
		r.agent.Put(marked(service("db"), "default", "files"))
		r.pass(2 * time.Minute)
		r.wantState("db", model.StateSynced, "")

		r.agent.Remove("db") // as a restart of the agent may
		r.pass(2 * time.Minute)
		r.wantWrites("register db")

		r.given()
		r.wantIDs("")
		restarted := service("db-2") // as a container that is made again has another ID
		restarted.Name = "db"
		r.declare(restarted)
		r.wantState("db-2", model.StateSynced, "")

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
