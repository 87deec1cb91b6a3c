package plan_test

import (
	"errors"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
)

const (
	waiting = "withdrawn: waiting to be removed"
	unsure  = "withdrawn: kept, since its source could not be read in full"
)

// doubts each take away the evidence for any withdrawal of web.
var doubts = map[string]func(*world){
	"a partial source":                 func(w *world) { w.files.Complete = false },
	"an unknown ID":                    func(w *world) { w.files.Unknown = map[string]bool{"web": true} },
	"a source that has just recovered": func(w *world) { w.files.CompleteSince = now },
	"a withdrawal just now":            func(w *world) { w.record("web").Shrunk, w.record(proxyID).Shrunk = now, now },
	"a registry that is down":          func(w *world) { w.Registries[0].Err = errors.New("down") },
}

func leftover(w *world, s model.Service) {
	v := w.ours(s)
	v.Observed, v.Lag = nil, &plan.Lag{State: model.StateFailing, Reason: "lag", Leftover: true, Published: v.Observed}
}

func TestEveryWithdrawalNeedsTheSameEvidence(t *testing.T) {
	for kind, given := range map[string]func(*world){
		"a service":                func(w *world) { w.ours(service("web")) },
		"a check":                  func(w *world) { w.ours(service("web", "a")); w.allow(service("web")) },
		"a sidecar":                func(w *world) { w.ours(meshed()); w.allow(service("web")) },
		"a legacy service":         func(w *world) { w.unmarked(service("web")); w.LegacyPrefixes = []string{"w"} },
		"a service in the catalog": func(w *world) { leftover(w, service("web")) },
		"a check in the catalog": func(w *world) {
			published := w.ours(service("web", "a")).Observed
			w.ours(service("web")).Lag = &plan.Lag{Published: published, Strays: []string{"a"}}
			w.allow(service("web"))
		},
		"a sidecar's check in the catalog": func(w *world) {
			withChecks := func(ids ...string) model.Service {
				return service("web").WithSidecar(&model.Service{Checks: service("", ids...).Checks}).WithDefaults()
			}
			w.ours(withChecks("a", "b"))
			published := w.record(proxyID).In(consul).Observed
			w.ours(withChecks("a"))
			w.record(proxyID).Views[consul].Lag = &plan.Lag{Published: published, Strays: []string{"b"}}
			w.allow(withChecks("a"))
		},
	} {
		removes := func(doubt func(*world)) bool {
			w := newWorld()
			given(w)
			doubt(w)
			write := plan.Next(plan.Facts{Setting: &w.Setting, Now: now, Record: w.record("web"), Sidecar: w.record(proxyID)}).Write
			return write != nil && len(write.Removals) > 0
		}
		if !removes(func(*world) {}) {
			t.Errorf("%s is not removed on full evidence", kind)
		}
		for name, doubt := range doubts {
			if removes(doubt) {
				t.Errorf("%s is removed despite %s", kind, name)
			}
		}
	}
}

func TestRemovalOfServices(t *testing.T) {
	web := service("web")
	table{
		"withdrawn":        {given: func(w *world) { w.ours(web) }, want: waiting + " | remove withdrawn web from consul"},
		"a second ago":     {given: func(w *world) { w.ours(web); w.record("web").Shrunk = now.Add(-time.Second) }, want: waiting + ", until its source has been without it for 2s | wake in 1s"},
		"a partial source": {given: func(w *world) { w.ours(web); w.files.Complete = false }, want: unsure},
		"in the catalog alone, of a partial source": {
			given: func(w *world) { leftover(w, web); w.files.Complete = false },
			want:  "failing: lag; it is kept, since its source could not be read in full",
		},
		"without pruning": {given: func(w *world) { w.ours(web); w.files.Keep = true }, want: "withdrawn: kept because pruning is off"},
		"orphaned":        {given: func(w *world) { w.observe(web, "default", "old") }, want: "orphaned: this process does not run its source"},
		"unmarked":        {given: func(w *world) { w.unmarked(web); w.Adopt = true }},
		"another owner's": {given: func(w *world) { w.observe(web, "them", "files"); w.LegacyPrefixes = []string{"w"} }},
		"a client's":      {given: func(w *world) { w.observe(web, "default", "gateway") }},
		"legacy, while another source is silent": {
			given: func(w *world) {
				w.unmarked(web)
				w.LegacyPrefixes = []string{"w"}
				w.addSource("other").Complete = false
			},
		},
		"respelt": {given: func(w *world) { w.ours(service("Web")); w.allow(web) }, want: writing + "send web | remove replaced Web from consul"},
		"moved, and not yet accepted": {
			given: func(w *world) { w.addRegistry("local"); w.ours(web); w.allow(web).Entry.Provider = "local" },
			want:  writing + "send web",
		},
		"moved": {
			given: func(w *world) {
				w.addRegistry("local")
				w.record("web").Views["local"] = w.ours(web)
				w.allow(web).Entry.Provider = "local"
			},
			want: writing + "remove replaced web from consul",
		},
	}.run(t)
}

func TestRemovalOfChecks(t *testing.T) {
	both, one, tcp := service("web", "a", "b"), service("web", "a"), service("web")
	tcp.Checks = []model.Check{{ID: "a", Type: model.CheckTCP, TCP: "192.0.2.1:80", Interval: "5s"}}
	table{
		"withdrawn": {given: func(w *world) { w.ours(both); w.allow(one) }, want: writing + "remove withdrawn b from consul"},
		"rejected, though the source is partial": {
			given: func(w *world) { w.ours(both); w.desire(both, one); w.files.Complete = false },
			want:  writing + "remove rejected b from consul",
		},
		"of another type":       {given: func(w *world) { w.ours(one); w.allow(tcp) }, want: writing + "send check a | remove replaced a from consul"},
		"foreign":               {given: func(w *world) { addCheck(w.ours(one), "_service_maintenance:web"); w.allow(one) }, want: "synced"},
		"foreign, and declared": {given: func(w *world) { addCheck(w.ours(one), "b"); w.desire(both, one) }, want: "synced"},
		"of a denied service":   {given: func(w *world) { w.ours(both); w.desire(one) }, want: "retained: test: no"},
	}.run(t)
}

func TestRemovalOfSidecars(t *testing.T) {
	web, alone := service("web"), service(proxyID)
	table{
		"dropped":              {given: func(w *world) { w.ours(meshed()); w.allow(web) }, want: writing + "remove withdrawn " + proxyID + " from consul"},
		"dropped in a denial":  {given: func(w *world) { w.ours(meshed()); w.desire(web) }, want: "retained: test: no"},
		"left to its parent":   {given: func(w *world) { w.ours(meshed()) }, id: proxyID},
		"without its parent":   {given: func(w *world) { w.ours(meshed()).Observed = nil }, id: proxyID, want: waiting + " | remove withdrawn " + proxyID + " from consul"},
		"of an unknown parent": {given: func(w *world) { w.ours(meshed()).Observed = nil; doubts["an unknown ID"](w) }, id: proxyID, want: "withdrawn: kept, since its source cannot tell whether it still has this ID"},
		"turned into a service": {
			given: func(w *world) { w.ours(meshed()); w.allow(web); w.desire(alone) },
			want:  `synced: its sidecar "` + proxyID + `" is kept, since it is declared at ` + proxyID + ".hcl",
		},
		"turned into a service, whose parent goes": {
			given: func(w *world) { w.ours(meshed()); w.desire(alone) },
			want:  `withdrawn: its sidecar "` + proxyID + `" would go with it, and is kept, since it is declared at ` + proxyID + ".hcl",
		},
		"a service turned into one in a denial": {
			given: func(w *world) { w.ours(web); w.ours(alone); w.desire(meshed()) },
			id:    proxyID, want: "withdrawn: kept, since it is declared as a sidecar at web.hcl",
		},
		"a legacy service turned into one": {
			given: func(w *world) { w.unmarked(alone); w.LegacyPrefixes = []string{"w"}; w.desire(meshed()) },
			id:    proxyID,
		},
		"of a respelt parent in a partial source": {
			given: func(w *world) {
				w.ours(service("Web").WithSidecar(&model.Service{}).WithDefaults())
				w.allow(web)
				w.files.Complete = false
			},
			want: `pending: its old registration must go first: its sidecar "Web-sidecar-proxy" would go with it, and is kept, since its source could not be read in full`,
		},
	}.run(t)
}

func TestAutomaticChecksOfAFormerSidecarLeaveTheCatalog(t *testing.T) {
	const stray = "service:" + proxyID + ":2"
	for name, isRemoved := range map[string]bool{"Connect Sidecar Aliasing web": true, "someone else's": false} {
		w := newWorld()
		v := w.ours(service(proxyID))
		published := plan.Observe(v.Observed.Key, v.Observed.Service, []model.CheckState{{ID: stray, Name: name}})
		v.Lag = &plan.Lag{Published: published, Strays: []string{stray}}
		w.allow(service(proxyID))
		write := plan.Next(plan.Facts{Setting: &w.Setting, Now: now, Record: w.record(proxyID)}).Write
		if (write != nil && len(write.Removals) == 1) != isRemoved {
			t.Errorf("for a check named %q, the write is %+v", name, write)
		}
	}
}
