package plan_test

import (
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

// restarter makes an entry one whose checks are supervised.
type restarter struct{ model.Restarter }
