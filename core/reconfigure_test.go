package core_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func files(services ...core.Service) []model.Source {
	return []model.Source{providertest.Static{Name: "files", Services: services}}
}

func (r *rig) reconfigure(sources []model.Source) {
	r.opts.Sources = sources
	testenv.Must(r, r.Reconfigure(r.opts))
	r.pass(time.Minute)
}

func privately(s model.Service) model.Service {
	s.Token = "own"
	return s
}

func TestAReloadKeepsTheTokenOfAWithdrawnService(t *testing.T) {
	for name, change := range map[string]func(*rig){
		"the period":   func(r *rig) { r.opts.Resync = time.Second },
		"the provider": func(r *rig) { r.opts.Providers = map[string]model.Provider{core.DefaultProvider: &unlisted{r.agent}} },
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(r *rig) {
				r.opts.Providers[core.DefaultProvider] = unlisted{r.agent}
				r.reconfigure(files(privately(service("web").WithSidecar(&model.Service{}))))
				r.wantIDs("web web-sidecar-proxy")
				change(r)
				r.reconfigure(files(privately(service("web"))))
				r.wantIDs("web")
				change(r)
				r.reconfigure(files())
				r.wantIDs("")
			})
		})
	}
}

func TestAPrivateServiceWithdrawnBeforeItWasEverSeenIsRemoved(t *testing.T) {
	for _, failure := range []error{model.ErrUnavailable, model.ErrRefused} {
		inVirtualTime(t, func(r *rig) {
			r.opts.Providers[core.DefaultProvider] = unlisted{r.agent}
			r.restart()
			r.given(privately(service("web")))
			r.agent.SetFault(func(context.Context, string, func() error) error { return failure })
			r.restart()
			r.given(privately(service("web")))
			r.declare()
			r.pass(time.Minute)
			r.agent.SetFault(nil)
			r.pass(time.Minute)
			r.wantIDs("")
		})
	}
}

func TestAReloadRemovesNothingByItself(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.reconfigure(files(service("web", "c")))
		r.wantWrites("register web")
		r.reconfigure(files(service("web", "c")))
		r.reconfigure([]model.Source{silent{}})
		r.wantState("web", model.StateSynced, "")
		r.reconfigure([]model.Source{silent{context.DeadlineExceeded}})
		r.wantState("web", model.StateWithdrawn, "in full")
		r.reconfigure(nil)
		r.wantState("web", model.StateOrphaned, "")
		r.wantWrites()
	})
}

func TestAReloadKeepsAServiceThatIsMovingToASourceWhichThenFails(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.opts.Admitter = byTag
		r.reconfigure([]model.Source{providertest.Static{Name: "old", Services: []model.Service{service("web")}}})
		emptied := providertest.Static{Name: "old"}
		r.reconfigure(append(files(withTags(service("web"), "deny")), emptied))
		r.wantWrites("register web")
		for range 2 {
			r.reconfigure([]model.Source{silent{context.DeadlineExceeded}, emptied})
			r.wantWrites()
			r.wantState("web", model.StateWithdrawn, `may have moved to source "files"`)
		}
		r.reconfigure(append(files(), emptied))
		r.wantWrites("deregister web")
	})
}

func TestAReloadIsAllOrNothing(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.reconfigure(files(service("web")))
		bad := r.opts
		bad.Sources = append(files(), files()...)
		testenv.WantError(r, r.Reconfigure(bad), "is in use")
		bad.Sources, bad.Owner = files(), "other"
		testenv.WantError(r, r.Reconfigure(bad), "cannot change")
		r.pass(time.Minute)
		r.wantState("web", model.StateSynced, "")
	})
}

func TestAReloadToAnotherAgentLeavesTheFirstAsItIs(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.reconfigure(files(service("web"), service("old")))
		first := r.agent
		r.agent = providertest.NewFake()
		r.agent.Put(service("old"))
		r.opts.Providers = map[string]model.Provider{core.DefaultProvider: r.agent}
		r.reconfigure(files(service("web")))
		r.wantWrites("register web")
		if first.IDs() != "old web" {
			r.Errorf("the first agent holds %q", first.IDs())
		}
	})
}

func TestAReloadWritesNoDeclarationFromBeforeIt(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.opts.Admitter = byTag
		r.reconfigure(files(withTags(service("old"), "deny")))
		r.wantIDs("")
		r.opts.Admitter = nil
		r.reconfigure([]model.Source{silent{}})
		r.wantIDs("")
	})
}

type slowToStop struct {
	mu            sync.Mutex
	running, most int
}

func (*slowToStop) Info() model.SourceInfo { return model.SourceInfo{Name: "files"} }
func (s *slowToStop) add(n int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running += n
	s.most = max(s.most, s.running)
	return s.most
}

func (s *slowToStop) Run(ctx context.Context, _ func(model.Snapshot)) error {
	s.add(1)
	defer s.add(-1)
	<-ctx.Done()
	time.Sleep(time.Millisecond)
	return nil
}

func TestAReloadDoesNotRunASourceTwiceAtOnce(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		s := &slowToStop{}
		r.reconfigure([]model.Source{s})
		r.reconfigure([]model.Source{s})
		if s.add(0) > 1 {
			r.Fatal("two calls of Run overlap")
		}
	})
}

func TestAServiceThatAnotherAgentLacksDoesNotCountAsReaped(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		web := service("web", "c")
		web.Checks[0].DeregisterCriticalServiceAfter = "1m"
		r.reconfigure(files(web))
		r.agent = providertest.NewFake()
		r.opts.Providers = map[string]model.Provider{core.DefaultProvider: r.agent}
		testenv.Must(r, r.Reconfigure(r.opts))
		r.pass(time.Second)
		r.wantIDs("web")
	})
}
