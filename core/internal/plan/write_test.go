package plan_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
)

// wantWrite plans for a key, which must need a write.
func (w *world) wantWrite(t *testing.T, name string) *plan.Write {
	t.Helper()
	write := plan.Next(w.facts(name)).Write
	if write == nil {
		t.Fatalf("there is no write: %s", w.next(name))
	}
	return write
}

func TestOneWriteIsEnough(t *testing.T) {
	one, both, tcp := service("web", "a"), service("web", "a", "b"), service("web")
	tcp.Checks = []model.Check{{ID: "a", Type: model.CheckTCP, TCP: "192.0.2.1:80", Interval: "5s"}}
	for name, c := range map[string]struct {
		given    func(*world)
		id, want string
	}{
		"a registration":    {given: func(w *world) { w.allow(meshed()) }, want: "synced"},
		"an update":         {given: func(w *world) { w.ours(one); w.allow(withPort(one, 81)) }, want: "synced"},
		"a new check":       {given: func(w *world) { w.ours(one); w.allow(both) }, want: "synced"},
		"a withdrawn check": {given: func(w *world) { w.ours(both); w.allow(one) }, want: "synced"},
		"another type":      {given: func(w *world) { w.ours(one); w.allow(tcp) }, want: "synced"},
		"another spelling":  {given: func(w *world) { w.ours(service("Web")); w.allow(one) }, want: "synced"},
		"a new sidecar":     {given: func(w *world) { w.ours(service("web")); w.allow(meshed()) }, want: "synced"},
		"a dropped sidecar": {given: func(w *world) { w.ours(meshed()); w.allow(service("web")) }, want: "synced"},
		"a respelt sidecar": {
			given: func(w *world) { w.ours(service("Web").WithSidecar(&model.Service{}).WithDefaults()); w.allow(meshed()) },
			want:  "synced",
		},
		"a lost automatic check": {
			given: func(w *world) {
				w.ours(meshed())
				w.allow(meshed())
				w.record(proxyID).In(consul).Observed.Checks = nil
			},
			want: "synced",
		},
		"a status": {
			given: func(w *world) { w.ours(one); w.allow(one).Entry.Health = map[string]model.Health{"a": model.Passing} },
			want:  "synced",
		},
		"a node's meta":               {given: stating(rack("2")), id: "n//", want: "synced"},
		"a withdrawal with a sidecar": {given: func(w *world) { w.ours(meshed()) }},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			c.given(w)
			write := w.wantWrite(t, c.id+"web")
			for _, cover := range write.Covers {
				after := write.Result(cover.Key, cover.Observed)
				w.record(c.id + cover.Key.ID).Views[consul].Observed = after
			}
			if got := w.next(c.id + "web"); got != c.want {
				t.Errorf("afterwards web is %q, want %q", got, c.want)
			}
			if got := w.next(proxyID); got != "" {
				t.Errorf("afterwards the sidecar is %q", got)
			}
		})
	}
}

func TestWhatOthersMayChangeIsNoDifference(t *testing.T) {
	overridable := func(tags ...string) model.Service {
		s := service("web")
		s.EnableTagOverride, s.Tags = true, tags
		return s
	}
	proxy := func(config map[string]any) model.Service {
		s := service("web")
		s.Kind, s.Proxy = "connect-proxy", &model.Proxy{DestinationServiceName: "db", Upstreams: []model.Upstream{{DestinationName: "up", Config: config}}}
		return s
	}
	retagged := func(declared string) func(*world) {
		return func(w *world) {
			w.ours(overridable("v1")).Observed.Service.Tags = []string{"theirs"}
			w.allow(overridable(declared))
		}
	}
	table{
		"tags under tag override":  {given: retagged("v1"), want: "synced"},
		"but not once ours change": {given: retagged("v2"), want: writing + "send web"},
		"what the agent adds to a proxy, or leaves out": {
			given: func(w *world) {
				declared := proxy(map[string]any{"mesh_gateway": "local"})
				w.ours(declared).Observed.Service.Proxy = proxy(map[string]any{"protocol": "http"}).Proxy
				w.allow(declared)
			},
			want: "synced",
		},
		"an empty value that central defaults replace": {
			given: func(w *world) {
				declared := proxy(map[string]any{"timeout": 0, "limits": map[string]any{"strict": false, "most": 3}})
				w.ours(declared).Observed.Service.Proxy = proxy(map[string]any{"timeout": 9, "limits": map[string]any{"strict": true, "most": 3}}).Proxy
				w.allow(declared)
			},
			want: "synced",
		},
		"but not any other": {
			given: func(w *world) {
				declared := proxy(map[string]any{"limits": map[string]any{"most": 3}})
				w.ours(declared).Observed.Service.Proxy = proxy(map[string]any{"limits": map[string]any{"most": 4}}).Proxy
				w.allow(declared)
			},
			want: writing + "send web",
		},
		"but not what we stop setting": {
			given: func(w *world) { w.ours(proxy(map[string]any{"protocol": "http"})); w.allow(proxy(nil)) },
			want:  writing + "send web",
		},
	}.run(t)
}

// An agent repeats a proxy's last registration when central defaults change, which would bring old checks back.
func TestAProxyIsRegisteredWholeWhenItsChecksChange(t *testing.T) {
	withSidecar := func(checks ...string) model.Service {
		return service("web").WithSidecar(&model.Service{Checks: service("", checks...).Checks}).WithDefaults()
	}
	for name, c := range map[string]struct {
		from, to model.Service
		isWhole  bool
	}{
		"a sidecar gains one": {withSidecar("a"), withSidecar("a", "b"), true},
		"a sidecar loses one": {withSidecar("a", "b"), withSidecar("a"), true},
		"no proxy":            {service("web", "a"), service("web", "b"), false},
	} {
		w := newWorld()
		w.ours(c.from)
		w.allow(c.to)
		if got := w.wantWrite(t, "web").Register; got != c.isWhole {
			t.Errorf("%s: Register is %t", name, got)
		}
	}
}

func TestTheStatusWithWhichACheckStarts(t *testing.T) {
	web := service("web", "a")
	web.Checks[0].Status = model.Warning
	for want, given := range map[model.Health]func(*world, *plan.Desired){
		model.Warning:  func(*world, *plan.Desired) {},
		model.Critical: func(w *world, _ *plan.Desired) { w.record("web").Attempt.Reaped = true },
		model.Passing: func(w *world, d *plan.Desired) { // it moves from a registry in which it passes
			w.addRegistry("local")
			w.ours(web).Observed.Checks[0].Status, d.Entry.Provider = model.Passing, "local"
		},
	} {
		w := newWorld()
		given(w, w.allow(web))
		if got := w.wantWrite(t, "web").Parts[0].Service.Checks[0].Status; got != want {
			t.Errorf("it starts %s, want %s", got, want)
		}
	}
}

func TestAScriptThatRegistrarRunsIsRegisteredAsATTL(t *testing.T) {
	web := service("web")
	web.Checks = []model.Check{{ID: "a", Type: model.CheckScript, Args: []string{"true"}, Interval: "10s"}}
	for runsScripts, want := range map[bool]string{true: "ttl 41s []", false: "script  [true]"} {
		c := plan.Targets(model.Decision{Service: web}, "default", "files", runsScripts)[0].Service.Checks[0]
		if got := fmt.Sprintf("%s %s %s", c.Type, c.TTL, c.Args); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestARemovalTriesTheServicesTokenAndRegistrarsInTurn(t *testing.T) {
	for failures, want := range []model.Secret{"its own", "", "its own"} {
		w := newWorld()
		w.ours(service("web"))
		w.record("web").Attempt = plan.Attempt{Ref: model.Ref{Token: "its own"}, Failures: failures}
		if got := w.wantWrite(t, "web").Removals[0].Ref.Token; got != want {
			t.Errorf("after %d failures the token is %q, want %q", failures, string(got), string(want))
		}
	}
}

func TestOnlyAWriteThatSomeoneUndoesIsHeldBack(t *testing.T) {
	const rival = `another registrar on this agent may have the owner "default" and the source "files", and needs an owner of its own`
	web := service("web")
	repeated := func(given func(*world)) func(*world) {
		return func(w *world) {
			given(w)
			w.record("web").Attempt.Repeat = plan.Repeat{Signature: w.wantWrite(t, "web").Signature(), NotBefore: now.Add(time.Minute)}
			if w.record("web").Attempt.Repeat.Signature == "" { // the engine notes no such write
				w.record("web").Attempt.Repeat.Signature = "another"
			}
		}
	}
	table{
		"a repair": {
			given: repeated(func(w *world) { w.ours(withPort(web, 81)); w.record("web").Attempt.Synced = w.allow(web).Judgement }),
			want: "conflict: each repair leaves the same difference in /port, so it waits longer each time; " +
				"Consul may not keep that as it is written, or someone undoes what registrar writes: " + rival + " | wake in 1m0s",
		},
		"a withdrawal": {
			given: repeated(func(w *world) { w.ours(web) }),
			want:  "conflict: someone undoes what registrar writes, so it waits longer each time; " + rival + " | wake in 1m0s",
		},
		"an edit":                    {given: repeated(func(w *world) { w.ours(withPort(web, 81)); w.allow(web) }), want: writing + "send web"},
		"a registration":             {given: repeated(func(w *world) { w.allow(web) }), want: writing + "send web"},
		"a removal from the catalog": {given: repeated(func(w *world) { leftover(w, web) }), want: "failing: lag | remove withdrawn web from catalog"},
	}.run(t)
}

func TestARetainedServiceIsWrittenOnlyAsItStands(t *testing.T) {
	web := service("web", "a")
	// retained has web denied after it was in sync, and gives the registry a new token.
	retained := func(edit func(*world, *plan.Attempt)) func(*world) {
		return func(w *world) {
			w.ours(web)
			r := w.record("web")
			r.Attempt.Synced = w.allow(web).Judgement
			r.Desired = nil
			w.desire(web)
			w.Registries[0].Generation++
			edit(w, &r.Attempt)
		}
	}
	const stuck = "retained: OLD TOKEN: it cannot be registered again, and needs the token that it has: test: no"
	table{
		"for a new token":               {given: retained(func(*world, *plan.Attempt) {}), want: "retained: test: no | send web"},
		"not if its checks are unknown": {given: retained(func(_ *world, a *plan.Attempt) { a.Synced = nil }), want: stuck},
		"not if it has drifted":         {given: retained(func(w *world, _ *plan.Attempt) { w.ours(service("web")) }), want: stuck},
		"after a failure": {
			given: retained(func(_ *world, a *plan.Attempt) { a.Failures, a.LastError = 1, "403" }),
			want:  "retained: OLD TOKEN: registering it again fails: 403; it is retained: test: no | send web",
		},
		"the catalog's trouble comes first": {
			given: func(w *world) { w.ours(web).Lag = &plan.Lag{State: model.StateFailing, Reason: "lag"}; w.desire(web) },
			want:  "failing: lag; it is also retained: test: no",
		},
	}.run(t)
}

func TestOneSourceWritesAnID(t *testing.T) {
	const belongs = `conflict: id "web" belongs to source `
	web := service("web")
	second := func(w *world) *plan.Desired {
		d := w.allow(web)
		d.Source, d.Judgement.Targets = w.addSource("other"), plan.Targets(model.Decision{Service: web}, w.Owner, "other", false)
		return d
	}
	table{
		"the first that is allowed": {
			given: func(w *world) { w.allow(web); second(w) },
			want:  "pending: waiting for a write | " + belongs + `"files", which declares it at web.hcl | send web`,
		},
		"not one that is denied": {given: func(w *world) { w.desire(web); second(w) }, want: "denied: test: no | " + writing + "send web"},
		"none while the first is not judged": {
			given: func(w *world) { w.allow(web).Judgement = nil; second(w) },
			want:  "pending: waiting for a decision | pending: waiting for a decision | judge",
		},
		"the one that has it, though it is denied": {
			given: func(w *world) { second(w); w.desire(web); w.ours(web) },
			want:  belongs + `"files", which declares it at web.hcl | retained: test: no`,
		},
		"none that has not reported since a reload": {
			given: func(w *world) { w.allow(web); w.files.Reported = time.Time{} },
			want:  "pending: waiting for a write",
		},
		"another, once the first has given it up": {
			given: func(w *world) { w.ours(web); second(w) },
			want:  writing + "send web",
		},
		"but not at once": {
			given: func(w *world) { w.ours(web); second(w); w.record("web").Shrunk = now },
			want:  `pending: waiting for source "files" to give it up | wake in 2s`,
		},
		"a sidecar does not take a service's ID": {
			given: func(w *world) { w.ours(service(proxyID)); w.allow(service(proxyID)); w.allow(meshed()) },
			want:  `conflict: id "web-sidecar-proxy" belongs to the service declared at web-sidecar-proxy.hcl`,
		},
		"nor a service a sidecar's": {
			given: func(w *world) { w.ours(meshed()); w.allow(meshed()); w.allow(service(proxyID)) },
			id:    proxyID, want: `conflict: id "web-sidecar-proxy" belongs to a sidecar`,
		},
		"a move between registries ends only when the old one answers": {
			given: func(w *world) {
				w.addRegistry("local")
				w.record("web").Views["local"] = w.ours(web)
				w.allow(web).Entry.Provider, w.Registries[0].Err = "local", errors.New("down")
			},
			want: "pending: waiting for consul to remove the old registration",
		},
	}.run(t)
}

func TestASidecarLeavesTheCatalogOnlyIfItsParentIsInSyncWithoutOne(t *testing.T) {
	leftBehind := func(parent model.Service, isSynced bool) func(*world) {
		return func(w *world) {
			w.ours(meshed())
			v := w.record(proxyID).Views[consul]
			v.Observed, v.Lag = nil, &plan.Lag{State: model.StateFailing, Reason: "lag", Leftover: true, Published: v.Observed}
			if j := w.allow(parent).Judgement; isSynced {
				w.record("web").Attempt.Synced = j
			}
		}
	}
	table{
		"in sync without one": {id: proxyID, given: leftBehind(service("web"), true), want: "failing: lag | remove withdrawn " + proxyID + " from catalog"},
		"not in sync":         {id: proxyID, given: leftBehind(service("web"), false), want: "failing: lag"},
		"in sync with one":    {id: proxyID, given: leftBehind(meshed(), true), want: "failing: lag"},
	}.run(t)
}

func TestAServiceAnswersForTheLagOfItsSidecarAlone(t *testing.T) {
	w := newWorld()
	w.ours(meshed())
	w.allow(meshed())
	lag := &plan.Lag{State: model.StateFailing, Reason: "lag"}
	w.record(proxyID).Views[consul].Lag = lag
	if got := w.facts("web").Lag(consul); got != lag {
		t.Errorf("with a sidecar that lags, its lag is %+v", got)
	}
	w.desire(service(proxyID))
	if got := w.facts("web").Lag(consul); got != nil {
		t.Errorf("it has the lag of a proxy that is declared apart: %+v", got)
	}
}

func TestAStepNeedsTheChecksThatItMayWriteOrRetract(t *testing.T) {
	w := newWorld()
	w.allow(service("web", "a").WithSidecar(&model.Service{Checks: []model.Check{{ID: "B", TTL: "1m"}}}).WithDefaults())
	w.record(proxyID).Views[consul].Lag = &plan.Lag{Strays: []string{"stray"}}
	var got []string
	for _, need := range w.facts("web").CheckNeeds() {
		got = append(got, need.Key.ID)
	}
	if !slices.Equal(got, strings.Fields("a b stray")) {
		t.Errorf("it needs %q", got)
	}
}
