package plan_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
)

func withPort(s model.Service, port int) model.Service {
	s.Port = port
	return s
}

// outline gives each instance of a service as "ID:port[checks]".
func outline(s model.Service) string {
	var parts []string
	for _, in := range s.Instances() {
		var checks []string
		for _, c := range in.Service.Checks {
			checks = append(checks, c.ID+"="+c.TTL)
		}
		parts = append(parts, fmt.Sprintf("%s:%d%v", in.Service.ID, in.Service.Port, checks))
	}
	return strings.Join(parts, " ")
}

func TestTheRegisteredVersionIsKnownOnlyWithEveryCheck(t *testing.T) {
	web, slower := service("web", "a"), service("web", "a")
	slower.Checks[0].TTL = "1h"
	remembering := func(registry string) func(*world) {
		return func(w *world) { w.record("web").Attempt.Version = &plan.Version{Registry: registry, Service: slower} }
	}
	for name, c := range map[string]struct {
		given     func(*world)
		submitted model.Service
		edited    *model.Service
		want      string
	}{
		"nothing registered":             {given: func(*world) {}, submitted: web, want: "unknown"},
		"remembered, though lost":        {given: remembering(consul), submitted: web, want: "web:80[a=1h]"},
		"remembered of another registry": {given: remembering("local"), submitted: web, want: "unknown"},
		"as submitted":                   {given: func(w *world) { w.ours(web) }, submitted: web, want: "web:80[a=30s]"},
		"with another port":              {given: func(w *world) { w.ours(withPort(web, 81)) }, submitted: web, want: "web:81[a=30s]"},
		"with a check that has changed":  {given: func(w *world) { w.ours(slower) }, submitted: web, want: "unknown"},
		"with a check that hooks edit":   {given: func(w *world) { w.ours(slower) }, submitted: web, edited: &slower, want: "web:80[a=1h]"},
		"beside a foreign check":         {given: func(w *world) { addCheck(w.ours(web), "theirs") }, submitted: web, want: "web:80[a=30s]"},
		"of another source":              {given: func(w *world) { w.observe(web, "default", "old") }, submitted: web, want: "unknown"},
		"with a sidecar that the agent gave a port and a tag": {
			given: func(w *world) {
				w.ours(meshed())
				sidecar := &w.record(proxyID).In(consul).Observed.Service
				sidecar.Port, sidecar.Tags = 21000, []string{"added"}
			},
			submitted: meshed(), want: "web:80[] web-sidecar-proxy:0[]",
		},
	} {
		w := newWorld()
		c.given(w)
		d, got := w.allow(c.submitted), "unknown"
		if version := w.facts("web").Standing(d).Registered(model.Request{Service: c.submitted}, c.edited, false); version != nil {
			got = outline(version.Service)
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestTheRegisteredVersionIsOnItsNodeAsThatIsNow(t *testing.T) {
	w := newWorld()
	stating(model.Node{Address: "192.0.2.2"})(w)
	d := w.record(onN).Desired[0]
	req := model.Request{Service: d.Entry.Service, Environment: model.Environment{Node: d.Judgement.Node}}
	if node := w.facts(onN).Standing(d).Registered(req, nil, false).Environment.Node; node.Address != "192.0.2.1" {
		t.Errorf("the node is %+v", node)
	}
}

func TestADecisionThatRestsOnTheRegisteredVersionIsMadeAgainWhenThatChanges(t *testing.T) {
	web := service("web", "a")
	// after judges web as it is registered, and then lets something happen.
	after := func(change func(*world, *plan.Judgement)) func(*world) {
		return func(w *world) {
			w.ours(web)
			d := w.allow(web)
			j := d.Judgement
			j.Decision.UsesRegistered, j.Standing, j.Version = true, w.facts("web").Standing(d), &plan.Version{Registry: consul}
			change(w, j)
		}
	}
	table{
		"nothing": {given: after(func(*world, *plan.Judgement) {}), want: "synced"},
		"its health": {
			given: after(func(w *world, _ *plan.Judgement) { w.ours(web).Observed.Checks[0].Status = model.Passing }),
			want:  "synced",
		},
		"its own write": {given: after(func(w *world, j *plan.Judgement) { w.record("web").Attempt.Version = j.Version }), want: "synced"},
		"another write": {
			given: after(func(w *world, _ *plan.Judgement) { w.record("web").Attempt.Version = &plan.Version{Registry: consul} }),
			want:  "synced | judge",
		},
		"an outside edit":     {given: after(func(w *world, _ *plan.Judgement) { w.ours(withPort(web, 81)) }), want: writing + "judge"},
		"the loss of a check": {given: after(func(w *world, _ *plan.Judgement) { w.ours(service("web")) }), want: writing + "judge"},
		"its removal":         {given: after(func(w *world, _ *plan.Judgement) { w.ours(web).Observed = nil }), want: writing + "judge"},
	}.run(t)
}

// restarter makes an entry one whose checks are supervised.
type restarter struct{ model.Restarter }

func TestOnlyChecksThatAreRegisteredAreSupervised(t *testing.T) {
	one, both := service("web", "a"), service("web", "a", "b")
	proxied := one.WithSidecar(&model.Service{Checks: []model.Check{{ID: "p", TTL: "1m"}}}).WithDefaults()
	for name, c := range map[string]struct {
		given    func(*world) *plan.Desired
		id, want string
	}{
		"not registered":     {given: func(w *world) *plan.Desired { return w.allow(one) }},
		"in sync":            {given: func(w *world) *plan.Desired { w.ours(both); return w.allow(both) }, want: "a b"},
		"one is yet to come": {given: func(w *world) *plan.Desired { w.ours(one); return w.allow(both) }, want: "a"},
		"retained":           {given: func(w *world) *plan.Desired { w.ours(both); return w.desire(both) }, want: "a b"},
		"of a sidecar":       {given: func(w *world) *plan.Desired { w.ours(proxied); return w.allow(proxied) }, want: "a p"},
		"of another source":  {given: func(w *world) *plan.Desired { w.observe(one, "default", "old"); return w.allow(one) }},
		"no longer declared, and remembered": {
			given: func(w *world) *plan.Desired {
				w.ours(both)
				w.record("web").Attempt.Supervised = both.Checks
				return w.desire(one)
			},
			want: "a b",
		},
		"in a catalog": {
			given: func(w *world) *plan.Desired { w.registerOn("n", both); return w.declareOn(rack("1"), both) },
			id:    "n//", want: "a b",
		},
		"in a catalog, one is yet to come": {
			given: func(w *world) *plan.Desired { w.registerOn("n", one); return w.declareOn(rack("1"), both) },
			id:    "n//", want: "a",
		},
	} {
		w := newWorld()
		c.given(w).Entry.Restarter = restarter{}
		var got []string
		for _, check := range plan.Next(w.facts(c.id + "web")).Statuses[0].Registered {
			got = append(got, check.ID)
		}
		if !slices.Equal(got, strings.Fields(c.want)) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
