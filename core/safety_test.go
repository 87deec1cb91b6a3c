package core_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestAWithdrawalMustHold(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.given(service("web", "a", "b"), service("db"))
		r.declare(service("web", "a"))
		r.pass(1900 * time.Millisecond)
		r.declare(service("web", "a", "b"), service("db"))
		r.pass(time.Minute)
		r.wantWrites()

		r.declare(service("web", "a"))
		r.pass(2100 * time.Millisecond)
		r.wantIDs("web")
		if r.agent.Check("b").ID != "" {
			t.Error("the withdrawn check is still there")
		}
	})
}

func TestUnknownIsNotEmpty(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.given(service("web", "a", "b"), service("db"))
		r.opts.Sources = []model.Source{silent{}}
		r.restart()
		r.pass(time.Minute)
		r.wantWrites()

		partial := providertest.Snapshot(withTags(service("web", "a"), "new"), service("cache"))
		partial.Partial = true
		r.publish("files", partial)
		r.pass(time.Minute)
		r.wantIDs("cache db web")
		r.wantState("db", model.StateWithdrawn, "in full")
		if len(r.held("web").Tags) != 1 || r.agent.Check("b").ID == "" {
			t.Error("a partial snapshot must update, and must not remove a check")
		}

		r.declare()
		r.pass(3 * time.Second)
		r.wantIDs("")
	})
}

type silent struct{ err error }

func (silent) Info() model.SourceInfo { return model.SourceInfo{Name: "files"} }

func (s silent) Run(context.Context, func(model.Snapshot)) error { return s.err }

func TestAFailedSourceRemovesNothingAndOthersGoOn(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.given(service("web"))
		r.agent.Put(marked(service("old"), "default", "other"))
		r.opts.Sources = []model.Source{silent{errors.New("lost")}}
		r.restart()
		r.publish("other", providertest.Snapshot(service("new")))
		r.pass(time.Minute)
		r.wantIDs("new old web") // old may have moved to the failed source
		r.agent.Put(marked(service("dead"), "default", "containers"))
		r.Resync()
		testenv.Must(r, r.Publish(containers, model.Snapshot{}))
		r.pass(time.Second)
		r.wantIDs("new old web")
		r.wantWrites("register new", "deregister dead")
	})
}

func TestWhatIsNotOursIsNeverTouched(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.agent.Put(service("plain"))
		r.agent.Put(marked(service("theirs"), "Default", "files"))
		r.agent.Put(marked(service("client"), "default", model.GatewaySource))
		r.agent.Put(marked(service("one-off"), "default", "apply"))
		r.given(service("web", "ours"))
		r.agent.PutCheck("web", model.Check{ID: "foreign"})
		r.agent.PutCheck("web", model.Check{ID: "_service_maintenance:web"})
		r.declare(service("web"))
		r.pass(time.Minute)
		r.wantWrites("deregister-check ours")
		r.wantState("one-off", model.StateOrphaned, "")

		r.agent.PutCheck("", model.Check{ID: "node"})
		r.pass(time.Minute)
		r.declare(service("web"), service("PLAIN"), service("theirs"), service("client"), service("a", "FOREIGN"), service("b", "node"))
		r.pass(time.Minute)
		r.wantWrites()
		for id, holder := range map[string]string{"plain": "--adopt", "theirs": `owner "Default"`, "client": "gateway", "a": `service "web"`, "b": "node"} {
			r.wantState(id, model.StateConflict, holder)
		}

		r.opts.Adopt = true
		r.restart()
		r.declare(service("web"), service("plain"), service("theirs"), service("client"))
		r.wantWrites("register plain")
	})
}

func TestAnIDTakenSinceTheLastListingIsNotOverwritten(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.given(service("db"))
		r.agent.Put(service("web"))
		r.agent.Put(service("db"))
		r.declare(service("web"))
		r.pass(3 * time.Second)
		r.wantWrites()
		r.wantState("web", model.StateConflict, "")
	})
}

func TestAServiceMovesBetweenSourcesInPlace(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.given(service("web", "c"))
		r.publish("other", providertest.Snapshot(withTags(service("web", "c"), "other")))
		r.pass(time.Minute)
		r.wantWrites()
		r.wantState("web", model.StateConflict, `source "files"`)

		r.declare()
		r.pass(time.Minute)
		r.wantWrites("register web")
		if _, source := r.held("web").Owner(); source != "other" {
			t.Errorf("the source is %q", source)
		}
	})
}

func TestAnIDDeclaredTwiceIsLeftAsItStands(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.given(service("web"))
		r.declare(withTags(service("WEB"), "copy"), service("web"))
		r.pass(time.Minute)
		r.wantWrites()
		r.wantState("web", model.StateConflict, "also declared at WEB.hcl")
	})
}

func TestPolicyDoesNotTakeDownWhatRuns(t *testing.T) {
	for _, tag := range []string{"deny", "error", "reject"} {
		inVirtualTime(t, func(r *rig) {
			r.SetAdmitter(byTag)
			r.given(service("web", "c"))
			moved := withTags(service("web", "c"), tag)
			moved.Address = "192.0.2.9"
			r.declare(moved)
			r.pass(time.Minute)
			r.wantWrites()
			r.wantState("web", model.StateRetained, "ADDRESS MOVED")

			r.declare()
			r.pass(3 * time.Second)
			r.wantWrites("deregister web")
		})
	}
}

func TestOnlyAllowedServicesAreRegistered(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.SetAdmitter(byTag)
		invalid := service("invalid")
		invalid.Port = 70000
		r.given(withTags(service("a"), "deny"), withTags(service("b"), "error"), withTags(service("c", "c"), "reject"), invalid)
		r.wantIDs("c")
		r.wantState("a", model.StateDenied, "test: no")
		r.wantState("b", model.StateFailing, "test: trap")
		r.wantState("invalid", model.StateFailing, "70000")
	})
}

func TestAnAdmitterIsNotTrusted(t *testing.T) {
	for want, admit := range map[string]func(model.Service) model.Decision{
		"unknown verdict": func(s model.Service) model.Decision { return model.Decision{Service: s} },
		"changed the service's ID": func(model.Service) model.Decision {
			return model.Decision{Verdict: model.Allow, Service: service("other")}
		},
		"reserved": func(s model.Service) model.Decision {
			return model.Decision{Verdict: model.Allow, Service: marked(s, "someone", "files")}
		},
	} {
		inVirtualTime(t, func(r *rig) {
			r.SetAdmitter(providertest.AdmitFunc(func(req model.Request) model.Decision { return admit(req.Service) }))
			r.given(service("web"))
			r.wantIDs("")
			r.wantState("web", model.StateFailing, want)
		})
	}
}

func TestAnUnknownIDStaysWhileOthersGo(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.given(service("web"), service("db"))
		r.restart()
		r.publish("files", model.Snapshot{Unknown: []string{"web"}})
		r.pass(time.Minute)
		r.wantIDs("web")
		r.declare()
		r.wantIDs("")
	})
}

func TestAProxyStaysWhileItsNewFormIsDenied(t *testing.T) {
	alone, nested := service("web-sidecar-proxy"), service("web").WithSidecar(&model.Service{})
	for name, edit := range map[string]struct{ before, denied, allowed []model.Service }{
		"into a sidecar": {[]model.Service{service("web"), alone}, []model.Service{withTags(nested, "deny")}, []model.Service{nested}},
		"out of one":     {[]model.Service{nested}, []model.Service{service("web"), withTags(alone, "deny")}, []model.Service{service("web"), alone}},
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(r *rig) {
				r.SetAdmitter(byTag)
				r.given(edit.before...)
				r.declare(edit.denied...)
				r.pass(time.Minute)
				r.wantWrites()
				r.declare(edit.allowed...)
				r.pass(time.Minute)
				r.wantState("web", model.StateSynced, "")
				if writes := r.agent.Writes(); len(writes) == 0 || slices.Contains(writes, "deregister web-sidecar-proxy") {
					r.Errorf("once allowed, the writes are %q", writes)
				}
			})
		})
	}
}

func TestALegacyServiceStaysWhileItsIDIsUnknown(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.agent.Put(service("old-a"))
		r.agent.Put(service("old-b"))
		r.opts.LegacyIDPrefixes = []string{"old-"}
		r.restart()
		r.publish("files", model.Snapshot{Unknown: []string{"OLD-a"}})
		r.pass(time.Minute)
		r.wantIDs("old-a")
	})
}

func TestAFalseSidecarMarkIsRepaired(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.given(service("web", "c"))
		edited := marked(service("web"), "default", "files")
		edited.Meta["registrar-state"] = "v1,sidecar"
		r.agent.Put(edited)
		r.pass(time.Minute)
		r.wantWrites("register web")
	})
}

func TestAFirstReportThatIsPartialIsGivenAsTheReason(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.agent.Put(marked(service("web"), "default", "files"))
		r.pass(time.Minute)
		r.publish("files", model.Snapshot{Partial: true})
		r.pass(time.Hour)
		r.wantState("web", model.StateWithdrawn, "in full")
	})
}

func TestACheckThatAnotherServiceTakesDuringAWriteStaysWithIt(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.agent.Put(service("foreign"))
		r.given(service("web", "c"))
		r.agent.SetFault(func(_ context.Context, call string, apply func() error) error {
			err := apply()
			if call == "register web" {
				time.Sleep(time.Second)
			}
			return err
		})
		r.declare(withTags(service("web", "c"), "v2"))
		r.agent.SetFault(nil)
		r.agent.PutCheck("foreign", model.Check{ID: "c", Type: model.CheckTTL})
		r.Resync()
		r.pass(time.Minute)
		if got := r.agent.Check("c").ServiceID; got != "foreign" {
			r.Fatalf("the foreign check was moved to %q", got)
		}
	})
}

func TestAPartialSnapshotWithdrawsOnlyWhatItNames(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.given(service("seen").WithSidecar(&model.Service{}), service("unseen"), service("doubted"))
		r.publish("files", model.Snapshot{Partial: true, Withdrawn: []string{"SEEN", "doubted", ""}, Unknown: []string{"doubted"}})
		r.pass(time.Minute)
		r.wantIDs("doubted unseen")
	})
}

func TestAnErrorRemovesNothingFromTheNamespaceThatHooksWouldSet(t *testing.T) {
	registered := service("old-a")
	registered.Namespace = "prod"
	for name, registered := range map[string]model.Service{"legacy": registered, "of another source": marked(registered, "default", "before")} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(r *rig) {
				r.agent.Put(registered)
				r.opts.LegacyIDPrefixes, r.opts.Admitter = []string{"old-"}, byTag
				r.restart()
				r.declare(withTags(service("old-a"), "error"))
				r.publish("before", model.Snapshot{})
				r.pass(time.Minute)
				r.wantIDs("old-a")
				r.declare(withTags(service("old-a"), "deny")) // which is known to be in another
				r.pass(time.Minute)
				r.wantIDs("")
			})
		})
	}
}
