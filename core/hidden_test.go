package core_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/providertest"
)

func withOwnToken(s model.Service) model.Service {
	s.Token = "own"
	return s
}

func TestACheckOfTheNodeThatAnEmptyListingHidIsNotTaken(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.agent.PutCheck("", model.Check{ID: "disk"})
		r.opts.Providers[core.DefaultProvider] = (&recovering{Fake: r.agent}).failFor(time.Second)
		r.restart()
		r.pass(2 * time.Second) // the agent sees again, and the next resync is far off
		r.declare(service("thief", "disk"))
		r.pass(time.Minute)
		r.wantIDs("")
		r.wantState("thief", model.StateConflict, "node")
	})
}

func TestAPrivateServiceThatCanBeReadAgainKeepsItsCheck(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.opts.Providers[core.DefaultProvider] = unlisted{r.agent}
		r.restart()
		db := withOwnToken(service("db"))
		r.given(db)
		r.agent.PutCheck("db", model.Check{ID: "theirs"})
		var sees atomic.Bool
		r.agent.SetFault(func(_ context.Context, call string, apply func() error) error {
			if call == "get db" && !sees.Load() {
				return model.ErrRefused
			}
			return apply()
		})
		r.pass(time.Minute)
		sees.Store(true)
		r.declare(db, withOwnToken(service("thief", "theirs")))
		r.pass(time.Minute)
		r.wantIDs("db")
		r.wantState("thief", model.StateConflict, "theirs")
	})
}

func TestPrivateServicesAreNotAllReadBeforeEachWrite(t *testing.T) {
	fake := providertest.NewFake()
	var services []model.Service
	for i := range 50 {
		services = append(services, withOwnToken(service(fmt.Sprint("web", i))))
	}
	providertest.Apply(t, unlisted{fake}, core.Options{}, services...)
	reads := slices.DeleteFunc(fake.Calls(), func(call string) bool { return !strings.HasPrefix(call, "get ") })
	if registered := len(strings.Fields(fake.IDs())); registered != len(services) || len(reads) > 2*len(services) {
		t.Errorf("%d services were registered, with %d reads", registered, len(reads))
	}
}
