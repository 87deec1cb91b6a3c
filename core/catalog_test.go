package core_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// catalogued is an agent whose catalog follows it until it is frozen.
type catalogued struct {
	*providertest.Fake

	mu          sync.Mutex
	frozen      *model.Listing
	err         error
	reads       int
	retracts    bool
	retractions int
}

func (c *catalogued) Published(ctx context.Context) (model.Listing, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reads++; c.frozen != nil {
		return *c.frozen, c.err
	}
	return c.List(ctx)
}

func (c *catalogued) Retract(_ context.Context, service model.Ref, checkID string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.retractions++; !c.retracts {
		return model.ErrRefused
	}
	c.frozen = &model.Listing{
		Services: slices.DeleteFunc(slices.Clone(c.frozen.Services), func(s model.Service) bool { return s.ID == service.ID && checkID == "" }),
		Checks:   slices.DeleteFunc(slices.Clone(c.frozen.Checks), func(s model.CheckState) bool { return s.ID == checkID }),
	}
	return nil
}

func (c *catalogued) freeze(err error) {
	listing, _ := c.List(context.Background())
	c.mu.Lock()
	defer c.mu.Unlock()
	c.frozen, c.err = &listing, err
}

func (c *catalogued) thaw() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.frozen = nil
}

func (c *catalogued) takeReads() (reads int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	reads, c.reads = c.reads, 0
	return reads
}

func (r *rig) withCatalog(services ...core.Service) *catalogued {
	catalog := &catalogued{Fake: r.agent}
	r.opts.Providers[core.DefaultProvider] = catalog
	r.restart()
	r.given(services...)
	r.pass(15 * time.Second)
	return catalog
}

func TestACatalogThatDoesNotFollow(t *testing.T) {
	web, db := service("web", "alive"), service("db")
	for reason, test := range map[string]struct {
		change func(r *rig)
		id     string
		writes []string
	}{
		"the catalog does not;":          {func(r *rig) { r.declare(web, db, service("new")) }, "new", []string{"register new", "register new", "register new"}},
		"the catalog has another":        {func(r *rig) { r.declare(withTags(web, "v2"), db) }, "web", []string{"register web", "register web", "register web"}},
		"does not follow the status":     {func(r *rig) { r.agent.SetStatus("alive", model.Passing) }, "web", []string{"register web", "register web"}},
		"removed it, but the catalog st": {func(r *rig) { r.declare(db) }, "web", []string{"deregister web"}},
	} {
		t.Run(reason, func(t *testing.T) {
			inVirtualTime(t, func(r *rig) {
				catalog := r.withCatalog(web, db)
				catalog.freeze(nil)
				test.change(r)
				r.pass(10 * time.Minute)
				r.wantState(test.id, model.StateFailing, reason)
				r.wantState("db", model.StateSynced, "")
				r.wantWrites(test.writes...) // one more try, in two calls, with the token in force

				catalog.thaw()
				r.pass(10 * time.Second)
				if statuses := r.Status(test.id); len(statuses) > 0 && statuses[0].State != model.StateSynced {
					r.Errorf("after the catalog has caught up: %+v", statuses)
				}
				r.wantWrites()
			})
		})
	}
}

func TestAShortLagIsNoFault(t *testing.T) {
	for name, test := range map[string]struct {
		change func(r *rig)
		lag    time.Duration
		writes []string
	}{
		"a status":     {func(r *rig) { r.agent.SetStatus("alive", model.Passing) }, 4 * time.Second, nil},
		"a definition": {func(r *rig) { r.declare(withTags(service("web", "alive"), "v2")) }, 900 * time.Millisecond, []string{"register web"}},
	} {
		for _, resync := range []time.Duration{100 * time.Millisecond, 2 * time.Second} {
			t.Run(fmt.Sprint(name, " at ", resync), func(t *testing.T) {
				inVirtualTime(t, func(r *rig) {
					r.opts.Resync = resync
					catalog := r.withCatalog(service("web", "alive"))
					catalog.freeze(nil)
					until := time.Now().Add(test.lag)
					test.change(r)
					r.pass(time.Until(until))
					r.wantState("web", model.StateSynced, "")
					catalog.thaw()
					r.pass(time.Minute)
					r.wantWrites(test.writes...)
				})
			})
		}
	}
}

func TestWhatWasPendingStaysSoDuringItsGrace(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.opts.Resync = 100 * time.Millisecond
		catalog := r.withCatalog(service("web", "alive"))
		catalog.freeze(errors.New("no servers"))
		r.agent.SetStatus("alive", model.Passing)
		r.pass(time.Minute)
		catalog.mu.Lock()
		catalog.err = nil
		catalog.mu.Unlock()
		r.pass(4 * time.Second)
		r.wantState("web", model.StatePending, "no servers")
		r.wantWrites()
		r.pass(2 * time.Second)
		r.wantState("web", model.StateFailing, "does not follow the status of its checks")
		r.wantWrites("register web", "register web")
	})
}

func TestOnlyWhatIsOursAndWithdrawnIsRetracted(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.opts.Admitter = byTag
		others := []model.Service{service("foreign"), marked(service("client"), "default", "gateway"), marked(service("orphan"), "default", "retired")}
		for _, s := range others {
			r.agent.Put(s)
		}
		catalog := r.withCatalog(service("web", "stays", "goes"), service("old"), service("denied", "beat"), service("kept", "only"))
		broken := model.SourceInfo{Kind: "docker", Name: "broken"} // one of files would keep old too, which might have moved there
		testenv.Must(r, r.Publish(broken, providertest.Snapshot(service("unknown"))))
		r.pass(0)
		r.agent.PutCheck("web", model.Check{ID: "theirs", Type: model.CheckTTL})
		catalog.freeze(nil)
		catalog.mu.Lock()
		catalog.retracts = true
		catalog.mu.Unlock()

		r.restart()
		testenv.Must(r, r.Publish(broken, model.Snapshot{Partial: true}))
		r.declare(service("web", "stays"), withTags(service("denied", "beat"), "deny"), withTags(service("kept", "only"), "deny"))
		for _, id := range []string{"foreign", "client", "orphan", "denied", "unknown"} {
			r.agent.Remove(id)
		}
		r.agent.RemoveCheck("theirs")
		r.agent.RemoveCheck("only")
		r.pass(time.Minute)

		var left []string
		listing, _ := catalog.Published(r.Context())
		for _, s := range listing.Services {
			left = append(left, s.ID)
		}
		for _, c := range listing.Checks {
			left = append(left, c.ID)
		}
		if slices.Sort(left); fmt.Sprint(left) != "[beat client denied foreign kept only orphan stays theirs unknown web]" {
			r.Errorf("the catalog has %v", left)
		}
	})
}

func TestAnUnreadableCatalogHoldsBackOnlyWhatIsNew(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		catalog := r.withCatalog(service("db"))
		catalog.freeze(errors.New("no servers"))
		r.declare(service("db"), service("web"))
		r.pass(time.Minute)
		r.wantState("web", model.StatePending, "no servers")
		r.wantState("db", model.StateSynced, "")
		catalog.thaw()
		r.pass(10 * time.Second)
		r.wantState("web", model.StateSynced, "")
		r.wantWrites("register web")
	})
}

func TestTheCatalogIsRarelyReadAtRest(t *testing.T) {
	for _, err := range []error{nil, errors.ErrUnsupported} {
		inVirtualTime(t, func(r *rig) {
			catalog := r.withCatalog(service("web", "alive"))
			if catalog.freeze(err); err != nil {
				r.declare(withTags(service("web", "alive"), "v2"))
			}
			catalog.takeReads()
			r.pass(time.Hour)
			if reads := catalog.takeReads(); reads < 10 || reads > 17 {
				r.Errorf("with %v it was read %d times in an hour", err, reads)
			}
			r.wantState("web", model.StateSynced, "")
		})
	}
}

func TestRewrite(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.SetAdmitter(byTag)
		private := service("private")
		private.Token = "own"
		r.given(service("web", "alive"), service("kept", "beat"), private)
		r.agent.SetStatus("alive", model.Passing)
		r.given(service("web", "alive"), withTags(service("kept", "beat"), "deny"), withTags(service("denied"), "deny"), private)

		r.Rewrite(core.DefaultProvider)
		r.pass(time.Minute)
		if writes := slices.Sorted(slices.Values(r.agent.Writes())); !slices.Equal(writes, []string{"register kept", "register web"}) {
			r.Errorf("the writes are %q", writes)
		}
		r.wantState("kept", model.StateRetained, "")
		if len(r.held("kept").Tags) > 0 || r.agent.Check("alive").Status != model.Passing {
			r.Error("a rewrite changed something")
		}
	})
}

func TestARewriteDuringAWriteIsNotLost(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.agent.SetFault(func(_ context.Context, call string, apply func() error) error {
			if providertest.IsWrite(call) {
				time.Sleep(time.Second)
			}
			return apply()
		})
		r.declare(service("web"))
		r.Rewrite(core.DefaultProvider)
		r.pass(time.Minute)
		r.wantWrites("register web", "register web")
	})
}

func TestObserversLearnOfChangesOfHealth(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		changes := make(chan string, 10)
		r.opts.Observers = []model.Observer{{Health: func(now model.Observation, before model.Health) {
			changes <- fmt.Sprint(now.Service.ID, " ", before, " ", now.Health())
		}}}
		r.restart()
		r.agent.Put(service("foreign", "theirs"))
		r.given(service("web", "a", "b"))
		for _, check := range []string{"theirs", "a", "b"} {
			r.pass(10 * time.Second)
			r.agent.SetStatus(check, model.Passing)
		}
		r.pass(time.Minute)
		if len(changes) != 1 || <-changes != "web critical passing" {
			r.Error("there was not exactly one change, from critical to passing")
		}
	})
}

func TestARetainedServiceSaysWhatElseIsWrong(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.opts.Admitter = byTag
		catalog := r.withCatalog(service("web", "alive"))
		r.restart() // so that its check's definition is not known
		r.given(withTags(service("web", "alive"), "deny"))
		r.Rewrite(core.DefaultProvider)
		r.wantState("web", model.StateRetained, "OLD TOKEN")
		catalog.freeze(nil)
		r.agent.SetStatus("alive", model.Passing)
		r.pass(time.Minute)
		r.wantState("web", model.StateFailing, "does not follow the status of its checks")
		r.wantWrites()
	})
}

func TestAnUnreadServiceSaysWhatElseIsWrongAndIsRepairedOnceDeclared(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		catalog := r.withCatalog(service("web", "alive"))
		r.restart()
		r.publish("files", model.Snapshot{Unknown: []string{"web"}})
		r.Rewrite(core.DefaultProvider)
		r.pass(time.Minute)
		r.wantState("web", model.StateWithdrawn, "OLD TOKEN")
		catalog.freeze(nil)
		r.agent.SetStatus("alive", model.Passing)
		r.pass(time.Minute)
		r.wantState("web", model.StateFailing, "does not follow the status of its checks")
		r.wantWrites()

		r.declare(service("web", "alive"))
		r.pass(time.Minute)
		r.wantWrites("register web", "register web") // with one more tag, and as declared
	})
}

func TestANewTokenRepairsALagWhoseRepairHasFailed(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		catalog := r.withCatalog(service("web", "alive"))
		catalog.freeze(nil)
		r.agent.SetStatus("alive", model.Passing)
		r.pass(time.Minute)
		r.wantWrites("register web", "register web")

		r.Rewrite(core.DefaultProvider)
		r.pass(time.Minute)
		r.wantWrites("register web", "register web")
	})
}

func TestRepairsOfALagAreBounded(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		catalog := r.withCatalog(service("web", "alive"), service("old"))
		catalog.freeze(nil)
		r.agent.SetStatus("alive", model.Passing)
		r.declare(service("web", "alive"))
		for i := range 120 { // the catalog comes and goes
			r.pass(30 * time.Second)
			catalog.mu.Lock()
			catalog.err = []error{errors.New("no servers"), nil}[i%2]
			catalog.mu.Unlock()
		}
		if writes := r.agent.Writes(); len(writes) != 3 { // the removal, and one more try in two calls
			r.Errorf("the writes are %q", writes)
		}
		r.stop()
		if catalog.retractions == 0 || catalog.retractions > 130 {
			r.Errorf("a refused retraction was tried %d times in an hour", catalog.retractions)
		}
	})
}

func TestWhatAnAgentHidesIsNeverRetracted(t *testing.T) {
	meshed := service("web").WithSidecar(&model.Service{})
	for name, snapshot := range map[string]model.Snapshot{
		"denied without its sidecar": providertest.Snapshot(withTags(service("web"), "deny")),
		"unknown":                    {Unknown: []string{"web"}},
		"withdrawn":                  {},
	} {
		inVirtualTime(t, func(r *rig) {
			r.opts.Admitter = byTag
			catalog := r.withCatalog(meshed)
			catalog.freeze(nil)
			r.stop()
			catalog.retracts = true
			r.opts.Providers[core.DefaultProvider] = hiding{catalog}
			r.restart()
			r.publish("files", snapshot)
			r.pass(time.Minute)
			if r.stop(); catalog.retractions > 0 {
				r.Errorf("%s: something was retracted that the agent held", name)
			}
		})
	}
}

// hiding is an agent that cannot resolve the token.
type hiding struct{ *catalogued }

func (hiding) List(context.Context) (model.Listing, error) { return model.Listing{}, nil }

func (h hiding) Get(ctx context.Context, ref model.Ref) (model.Listing, error) {
	if listing, _ := h.catalogued.Get(ctx, ref); len(listing.Services) > 0 {
		return model.Listing{}, model.ErrRefused
	}
	return model.Listing{}, nil
}

// recovering hides everything and refuses every write until a time.
type recovering struct {
	*providertest.Fake
	at atomic.Pointer[time.Time]
}

func (p *recovering) failFor(d time.Duration) *recovering {
	p.at.Store(new(time.Now().Add(d)))
	return p
}

func (p *recovering) List(ctx context.Context) (model.Listing, error) {
	if time.Now().Before(*p.at.Load()) {
		return model.Listing{}, nil
	}
	return p.Fake.List(ctx)
}

func (p *recovering) Register(ctx context.Context, s model.Service) error {
	if time.Now().Before(*p.at.Load()) {
		return model.ErrRefused
	}
	return p.Fake.Register(ctx, s)
}

func TestNoIDIsTakenAsAnAgentRecovers(t *testing.T) {
	private := service("private")
	private.Token = "own"
	for seconds := range 40 {
		inVirtualTime(t, func(r *rig) {
			r.agent.Put(service("Twin", "theirs"))
			r.given(private)
			r.opts.Providers[core.DefaultProvider] = (&recovering{Fake: r.agent}).failFor(time.Duration(seconds) * time.Second)
			r.restart()
			r.declare(service("twin"), service("thief", "theirs"), private)
			r.pass(2 * time.Minute)
			r.wantIDs("Twin private")
			r.wantState("thief", model.StateConflict, "theirs")
		})
	}
}

// blindUntilWritten recovers between a listing and the first write.
type blindUntilWritten struct {
	*providertest.Fake
	sees atomic.Bool
}

func (p *blindUntilWritten) List(ctx context.Context) (model.Listing, error) {
	if !p.sees.Load() {
		return model.Listing{}, nil
	}
	return p.Fake.List(ctx)
}

func (p *blindUntilWritten) Register(ctx context.Context, s model.Service) error {
	p.sees.Store(true)
	return p.Fake.Register(ctx, s)
}

func TestAWriteDoesNotVouchForTheEmptyListingBeforeIt(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.agent.Put(service("Twin", "theirs"))
		r.opts.Providers[core.DefaultProvider] = &blindUntilWritten{Fake: r.agent}
		r.restart()
		r.declare(service("web"))
		r.pass(time.Millisecond)
		r.wantIDs("Twin web")
		r.declare(service("web"), service("twin"), service("thief", "theirs"))
		r.pass(time.Minute)
		r.wantIDs("Twin web")
		r.wantState("thief", model.StateConflict, "theirs")
	})
}

func TestAnAgentThatHidesOurServicesHasFailed(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		agent := (&recovering{Fake: r.agent}).failFor(0)
		r.opts.Providers[core.DefaultProvider], r.opts.Admitter = agent, byTag
		r.given(service("web"))
		r.restart()
		r.given(withTags(service("web"), "deny"))
		agent.failFor(time.Minute)
		r.pass(30 * time.Second)
		r.wantState("web", model.StateRetained, "")
		testenv.WantError(r, r.Providers()[0].Err, "lists no service")
	})
}

func TestARenewalThatFailsIsShown(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.SetAdmitter(byTag)
		r.given(service("web"))
		r.given(withTags(service("web"), "deny"))
		r.agent.SetFault(func(_ context.Context, call string, apply func() error) error {
			if providertest.IsWrite(call) {
				return model.ErrRefused
			}
			return apply()
		})
		r.Rewrite(core.DefaultProvider)
		r.pass(time.Second)
		r.wantState("web", model.StateRetained, "OLD TOKEN: registering it again fails")
	})
}
