package core_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
)

var containers = model.SourceInfo{Kind: "docker", Name: "containers"}

// late is a source whose only report takes a while.
type late struct {
	providertest.Static
	kind string
	by   time.Duration
}

func (s late) Info() model.SourceInfo { return model.SourceInfo{Kind: s.kind, Name: s.Name} }

func (s late) Run(ctx context.Context, publish func(model.Snapshot)) error {
	select {
	case <-time.After(s.by):
		return s.Static.Run(ctx, publish)
	case <-ctx.Done():
		return nil
	}
}

// afreshWith has the two ways in which all sources start again at once.
var afreshWith = map[string]func(*rig, ...core.Source){
	"a restart": func(r *rig, sources ...core.Source) { r.opts.Sources = sources; r.restart() },
	"a reload": func(r *rig, sources ...core.Source) {
		r.opts.Sources = sources
		testenv.Must(r, r.Reconfigure(r.opts))
	},
}

func TestAServiceMovesInPlaceToASourceThatReportsLast(t *testing.T) {
	web := service("web").WithSidecar(&model.Service{})
	for name, startAfresh := range afreshWith {
		for kind, by := range map[string]time.Duration{"file": time.Hour, "docker": 9 * time.Second} {
			t.Run(name+", "+kind, func(t *testing.T) {
				inVirtualTime(t, func(r *rig) {
					r.reconfigure(files(web))
					r.agent.Calls()
					startAfresh(r, files()[0], late{providertest.Static{Name: "new", Services: []model.Service{web}}, kind, by})
					r.pass(by - time.Second)
					r.wantWrites()
					r.wantState("web", model.StateWithdrawn, `may have moved to source "new"`)
					r.pass(time.Minute)
					r.wantWrites("register web")
					if _, source := r.held("web").Owner(); source != "new" {
						t.Errorf("the source is %q", source)
					}
				})
			})
		}
	}
}

func TestASidecarWaitsForTheSourceThatMakesItAService(t *testing.T) {
	for name, startAfresh := range afreshWith {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(r *rig) {
				r.reconfigure(files(service("web").WithSidecar(&model.Service{})))
				alone := providertest.Static{Name: "new", Services: []model.Service{service("web-sidecar-proxy")}}
				startAfresh(r, files(service("web"))[0], late{alone, "docker", 5 * time.Second})
				r.pass(time.Minute)
				if writes := r.agent.Writes(); slices.Contains(writes, "deregister web-sidecar-proxy") {
					t.Errorf("writes are %q", writes)
				}
				r.wantState("web-sidecar-proxy", model.StateSynced, "")
			})
		})
	}
}

func TestASecondDeclarerThatReportsLaterDoesNotEndTheWait(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		web := []model.Service{service("web")}
		r.reconfigure(files(web...))
		r.reconfigure(append(files(web...), providertest.Static{Name: "second", Services: web}))
		afreshWith["a reload"](r, files()[0], late{providertest.Static{Name: "second"}, "file", time.Second},
			late{providertest.Static{Name: "new", Services: web}, "docker", 5 * time.Second})
		r.pass(4 * time.Second)
		r.wantIDs("web")
	})
}

func TestAServiceStaysWhileAnotherSourceIsUnsureOfItsID(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		testenv.Must(r, r.Publish(containers, model.Snapshot{Unknown: []string{"web"}}))
		r.given(service("web"), service("db"))
		r.given()
		r.wantIDs("web")
		testenv.Must(r, r.Publish(containers, model.Snapshot{}))
		r.pass(time.Second)
		r.wantIDs("")
	})
}

func TestDockerThatNeverReportsDelaysRemovalsByTenSeconds(t *testing.T) {
	for name, startAfresh := range afreshWith {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(r *rig) {
				r.reconfigure([]model.Source{providertest.Static{Name: "old", Services: []model.Service{service("web")}}})
				startAfresh(r, providertest.Static{Name: "old"}, late{providertest.Static{Name: "hangs"}, "docker", time.Hour})
				r.pass(9 * time.Second)
				r.wantIDs("web")
				r.pass(2 * time.Second)
				r.wantIDs("")
			})
		})
	}
}

func TestADeathThatWasSeenWaitsForNoOtherSource(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		afreshWith["a restart"](r, silent{})
		testenv.Must(r, r.Publish(containers, providertest.Snapshot(service("web"))))
		r.pass(time.Second)
		r.wantIDs("web")
		testenv.Must(r, r.Publish(containers, model.Snapshot{}))
		r.pass(3 * time.Second)
		r.wantIDs("")
	})
}

func unreadable(files ...string) model.Snapshot {
	snapshot := model.Snapshot{Partial: true}
	for _, file := range files {
		snapshot.Problems = append(snapshot.Problems, model.Problem{Origin: file, Message: "permission denied"})
	}
	return snapshot
}

func TestAWithdrawalWaitsForAPeerWhateverTheAgeOfItsError(t *testing.T) {
	for _, age := range []time.Duration{-time.Second, time.Second, 4 * time.Second, time.Hour} {
		t.Run(age.String(), func(t *testing.T) {
			inVirtualTime(t, func(r *rig) {
				r.given(service("web"))
				if age > 0 {
					r.publish("other", unreadable("web.hcl"))
					r.pass(age)
					r.declare()
				} else {
					r.declare()
					r.pass(-age)
					r.publish("other", unreadable("web.hcl"))
				}
				r.pass(time.Hour)
				r.wantState("web", model.StateWithdrawn, `source "other", which could not be read in full`)

				r.publish("other", model.Snapshot{}) // as while an editor replaces the file
				r.pass(time.Second)
				r.wantState("web", model.StateWithdrawn, `until source "other" has been without it for 2s`)
				r.pass(2 * time.Second)
				r.wantIDs("")
			})
		})
	}
}

// failedDocker is a source of containers whose daemon is down.
type failedDocker struct{ silent }

func (failedDocker) Info() model.SourceInfo { return containers }

func TestAServiceWaitsForDockerThatDeclaredItBeforeAReload(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		web := service("web").WithSidecar(&model.Service{})
		running := late{providertest.Static{Name: containers.Name, Services: []model.Service{web}}, "docker", 0}
		r.reconfigure(files(web, service("db")))
		r.reconfigure(append(files(web, service("db")), running))
		for range 2 {
			r.reconfigure(append(files(), failedDocker{silent{context.DeadlineExceeded}}))
			r.wantIDs("web web-sidecar-proxy")
			r.wantState("web", model.StateWithdrawn, `may have moved to source "containers"`)
		}
		running.Services = nil
		r.reconfigure(append(files(), running))
		r.wantIDs("")
	})
}

func TestTheLastFileOfASourceMovesToOneThatCannotReadIt(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.given(service("web"))
		r.publish("files", unreadable("an empty folder"))
		r.publish("other", unreadable("web.hcl"))
		r.pass(time.Minute)
		r.given() // the folder is mended
		r.wantIDs("web")
	})
}
