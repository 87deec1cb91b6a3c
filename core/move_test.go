package core_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// late is a source whose only report takes a while.
type late struct {
	providertest.Static
	kind string
	by   time.Duration
}

func (s late) Info() core.SourceInfo { return core.SourceInfo{Kind: s.kind, Name: s.Name} }

func (s late) Run(ctx context.Context, publish func(core.Snapshot)) error {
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
	web := service("web").WithSidecar(&core.Service{})
	for name, startAfresh := range afreshWith {
		for kind, by := range map[string]time.Duration{"file": time.Hour, "docker": 9 * time.Second} {
			t.Run(name+", "+kind, func(t *testing.T) {
				inVirtualTime(t, func(r *rig) {
					r.reconfigure(files(web))
					r.agent.Calls()
					startAfresh(r, files()[0], late{providertest.Static{Name: "new", Services: []core.Service{web}}, kind, by})
					r.pass(by - time.Second)
					r.wantWrites()
					r.wantState("web", core.StateWithdrawn, `may have moved to source "new"`)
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
				r.reconfigure(files(service("web").WithSidecar(&core.Service{})))
				alone := providertest.Static{Name: "new", Services: []core.Service{service("web-sidecar-proxy")}}
				startAfresh(r, files(service("web"))[0], late{alone, "docker", 5 * time.Second})
				r.pass(time.Minute)
				if writes := r.agent.Writes(); slices.Contains(writes, "deregister web-sidecar-proxy") {
					t.Errorf("writes are %q", writes)
				}
				r.wantState("web-sidecar-proxy", core.StateSynced, "")
			})
		})
	}
}

func TestASecondDeclarerThatReportsLaterDoesNotEndTheWait(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		web := []core.Service{service("web")}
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
		containers := core.SourceInfo{Kind: "docker", Name: "containers"}
		testenv.Must(r, r.Publish(containers, core.Snapshot{Unknown: []string{"web"}}))
		r.given(service("web"), service("db"))
		r.given()
		r.wantIDs("web")
		testenv.Must(r, r.Publish(containers, core.Snapshot{}))
		r.pass(time.Second)
		r.wantIDs("")
	})
}

func TestASourceThatNeverReportsDelaysRemovalsByTenSeconds(t *testing.T) {
	for name, startAfresh := range afreshWith {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(r *rig) {
				r.reconfigure([]core.Source{providertest.Static{Name: "old", Services: []core.Service{service("web")}}})
				startAfresh(r, providertest.Static{Name: "old"}, silent{})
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
		r.publish("containers", providertest.Snapshot(service("web")))
		r.wantIDs("web")
		r.publish("containers", core.Snapshot{})
		r.pass(3 * time.Second)
		r.wantIDs("")
	})
}

func unreadable(files ...string) core.Snapshot {
	snapshot := core.Snapshot{Partial: true}
	for _, file := range files {
		snapshot.Problems = append(snapshot.Problems, core.Problem{Origin: file, Message: "permission denied"})
	}
	return snapshot
}

func TestAFileThatGoesAsAnotherSourceGainsAnErrorKeepsItsService(t *testing.T) {
	for name, c := range map[string]struct {
		before core.Snapshot
		// errorAt is when the other source reports the error, counted from the withdrawal.
		errorAt time.Duration
		want    string
	}{
		"just after":           {errorAt: time.Second, want: "web"},
		"just before":          {errorAt: -time.Second, want: "web"},
		"beside an old error":  {before: unreadable("old.hcl"), want: "web"},
		"long before":          {errorAt: -time.Minute},
		"long before, as ever": {before: unreadable("old.hcl", "web.hcl")},
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(r *rig) {
				r.publish("other", c.before)
				r.given(service("web"))
				if c.errorAt < 0 {
					r.publish("other", unreadable("old.hcl", "web.hcl"))
					r.pass(-c.errorAt)
					r.declare()
				} else {
					r.declare()
					r.pass(c.errorAt)
					r.publish("other", unreadable("old.hcl", "web.hcl"))
				}
				r.pass(time.Hour)
				r.wantIDs(c.want)
				r.publish("other", core.Snapshot{})
				r.wantIDs("")
			})
		})
	}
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

func TestAnErrorIsOldForAFileThatCameBackAndWentAgain(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.given(service("web"))
		r.publish("files", unreadable("web.hcl"))
		r.publish("other", unreadable("db.hcl"))
		r.given(service("web"))
		r.given()
		r.wantIDs("")
	})
}
