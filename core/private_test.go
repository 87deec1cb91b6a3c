package core_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// unlisted is an agent whose services only their own tokens may see.
type unlisted struct{ model.Provider }

func (unlisted) List(context.Context) (model.Listing, error) { return model.Listing{}, nil }

func failReads(_ context.Context, call string, apply func() error) error {
	if strings.HasPrefix(call, "get ") {
		return errors.New("timeout")
	}
	return apply()
}

func TestAPrivateServiceThatCannotBeReadIsNotTakenForAbsent(t *testing.T) {
	web := service("web", "alive")
	web.Token = "own"
	private := func(name string, test func(r *rig)) {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(r *rig) {
				r.opts.Providers[core.DefaultProvider] = unlisted{r.agent}
				r.restart()
				test(r)
			})
		})
	}
	private("at rest", func(r *rig) {
		r.given(web)
		r.agent.SetFault(failReads)
		r.pass(time.Minute)
		r.wantWrites()
	})
	private("withdrawn", func(r *rig) {
		r.given(web)
		r.agent.SetFault(failReads)
		r.declare()
		r.pass(time.Minute)
		r.agent.SetFault(nil)
		r.pass(5 * time.Minute)
		r.wantIDs("")
	})
	private("held by another", func(r *rig) {
		r.agent.Put(service("web"))
		r.agent.SetFault(failReads)
		testenv.Must(r, r.Publish(model.SourceInfo{Name: "files"}, providertest.Snapshot(web)))
		r.pass(time.Minute)
		r.wantWrites()
	})
	private("held by another since before Apply", func(r *rig) {
		r.agent.Put(service("web"))
		r.agent.SetFault(failReads)
		engine, err := core.NewEngine(r.opts)
		testenv.Must(r, err)
		testenv.Must(r, engine.Publish(model.SourceInfo{Name: "files"}, providertest.Snapshot(web)))
		_, _ = engine.Apply(r.Context())
		r.wantWrites()
	})
}

// An agent that restarts without its servers lists nothing, and may take writes a moment later.
func TestAnEmptyListingDoesNotMakeAnIDFree(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.agent.Put(service("theirs"))
		r.opts.Providers[core.DefaultProvider] = unlisted{r.agent}
		r.restart()
		r.declare(service("theirs"))
		r.pass(time.Minute)
		r.wantWrites()

		report := providertest.Apply(r, unlisted{r.agent}, core.Options{}, service("theirs"), service("ours"))
		if r.wantWrites("register ours"); report.Services[1].State != model.StateConflict {
			r.Errorf("got %+v", report.Services[1])
		}
	})
}
