package plan_test

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
)

const consul, proxyID = model.DefaultProvider, "web-sidecar-proxy"

var now = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// world is the facts of one case: a source that has long been complete, and a registry that works.
type world struct {
	plan.Setting
	files   *plan.Source
	records map[model.Key]*plan.Record
	taken   map[plan.CheckKey]plan.CheckUser
}

func newWorld() *world {
	w := &world{records: map[model.Key]*plan.Record{}, taken: map[plan.CheckKey]plan.CheckUser{}}
	w.Owner, w.files = "default", w.addSource("files")
	w.addRegistry(consul)
	return w
}

func (w *world) addSource(name string) *plan.Source {
	s := &plan.Source{CompleteSince: now.Add(-time.Hour)}
	s.Name, s.RemovalDelay, s.Complete, s.Reported = name, 2*time.Second, true, now
	w.Sources = append(w.Sources, s)
	return s
}

func (w *world) addRegistry(name string) {
	w.Registries = append(w.Registries, &plan.Registry{ProviderStatus: model.ProviderStatus{Name: name, Listed: now}})
}

// key takes an ID, or "node/namespace/ID".
func key(name string) model.Key {
	if parts := strings.Split(name, "/"); len(parts) == 3 {
		return model.NewKey(parts[0], parts[1], parts[2])
	}
	return model.NewKey("", "", name)
}

func (w *world) record(name string) *plan.Record {
	k := key(name)
	if w.records[k] == nil {
		w.records[k] = &plan.Record{Key: k, Views: map[string]*plan.View{consul: {}}}
	}
	return w.records[k]
}

func service(id string, checks ...string) model.Service {
	s := model.Service{ID: id, Name: id, Address: "192.0.2.1", Port: 80}
	for _, check := range checks {
		s.Checks = append(s.Checks, model.Check{ID: check, TTL: "30s"})
	}
	return s.WithDefaults()
}

func meshed() model.Service { return service("web").WithSidecar(&model.Service{}).WithDefaults() }

// desire declares a service that is admitted as another, or denied if there is none.
func (w *world) desire(submitted model.Service, admitted ...model.Service) *plan.Desired {
	j := &plan.Judgement{Decision: &model.Decision{Verdict: model.Deny, Service: submitted, Denials: []model.Message{{Hook: "test", Message: "no"}}}}
	for _, s := range admitted {
		j = &plan.Judgement{Decision: &model.Decision{Verdict: model.Allow, Service: s}, Targets: plan.Targets(model.Decision{Service: s}, w.Owner, "files", false)}
	}
	d := &plan.Desired{Source: w.files, Entry: &model.Entry{Service: submitted, Origin: submitted.ID + ".hcl"}, Judgement: j}
	w.record(submitted.ID).Desired = append(w.record(submitted.ID).Desired, d)
	if sidecar := submitted.Sidecar(); sidecar != nil {
		w.record(sidecar.ID).AsSidecar = []*plan.Desired{d}
	}
	return d
}

func (w *world) allow(s model.Service) *plan.Desired { return w.desire(s, s) }

// observe has the registry hold s as an engine would have written it, and returns the service's view.
func (w *world) observe(s model.Service, owner, source string) *plan.View {
	for _, t := range plan.Targets(model.Decision{Service: s}, owner, source, false) {
		write := plan.Write{Register: true, Parts: []plan.Part{{Instance: t.Instance, Key: key(t.Service.ID)}}}
		w.record(t.Service.ID).Views[consul].Observed = write.Result(key(t.Service.ID), nil)
	}
	return w.record(s.ID).Views[consul]
}

func (w *world) ours(s model.Service) *plan.View { return w.observe(s, "default", "files") }

func (w *world) unmarked(s model.Service) {
	w.record(s.ID).Views[consul].Observed = plan.Observe(key(s.ID), s, nil)
}

func addCheck(v *plan.View, id string) {
	v.Observed = plan.Observe(v.Observed.Key, v.Observed.Service, append(slices.Clone(v.Observed.Checks), model.CheckState{ID: id}))
}

// facts are those that an engine gives the planner for a key.
func (w *world) facts(name string) plan.Facts {
	r := w.record(name)
	facts := plan.Facts{Setting: &w.Setting, Now: now, Record: r, Taken: w.taken}
	facts.Sidecar = w.records[r.Key.With(model.SidecarID(r.Key.ID))]
	if parent, ok := model.ParentID(r.Key.ID); ok {
		facts.Parent = w.records[r.Key.With(parent)]
	}
	address, meta := w.ChangesNode(r)
	for _, k := range slices.SortedFunc(maps.Keys(w.records), model.Key.Compare) {
		switch {
		case k == r.Key:
		case k.ID == r.Key.ID:
			facts.Namesakes = append(facts.Namesakes, w.records[k])
		case k.Node == r.Key.Node && (address || meta):
			facts.Neighbours = append(facts.Neighbours, w.records[k])
		}
	}
	return facts
}

// next describes the step for a key as "state: reason | write | wake".
func (w *world) next(name string) string {
	step := plan.Next(w.facts(name))
	var words []string
	for _, s := range step.Statuses {
		words = append(words, strings.TrimSuffix(string(s.State)+": "+s.Reason, ": "))
	}
	if len(step.Judge) > 0 {
		words = append(words, "judge")
	}
	if step.Write != nil {
		words = append(words, describe(step.Write)...)
	}
	if !step.Wake.IsZero() {
		words = append(words, "wake in "+step.Wake.Sub(now).String())
	}
	return strings.Join(words, " | ")
}

func describe(w *plan.Write) (words []string) {
	for _, part := range w.Parts {
		if w.Register {
			words = append(words, "send "+part.Service.ID)
			continue
		}
		for _, c := range part.Changed {
			words = append(words, "send check "+c.ID)
		}
	}
	for _, c := range w.Statuses {
		words = append(words, fmt.Sprint("set ", c.ID, " ", c.Status))
	}
	grounds := map[plan.Ground]string{plan.Withdrawn: "withdrawn", plan.Rejected: "rejected", plan.Replaced: "replaced", plan.Legacy: "legacy"}
	for _, r := range w.Removals {
		from := w.Provider
		if r.FromCatalog {
			from = "catalog"
		}
		words = append(words, fmt.Sprintf("remove %s %s from %s", grounds[r.Ground], cmp.Or(r.CheckID, r.Ref.ID), from))
	}
	return words
}

type table map[string]struct {
	given func(*world)
	// id names the key to plan for, and is "web" unless it is set.
	id, want string
}

func (cases table) run(t *testing.T) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			c.given(w)
			for range 2 { // planning changes nothing
				if got := w.next(cmp.Or(c.id, "web")); got != c.want {
					t.Fatalf("got  %s\nwant %s", got, c.want)
				}
			}
		})
	}
}

const writing = "pending: waiting for a write | "

func TestDeclaredServices(t *testing.T) {
	web, moved := service("web", "a"), service("web", "a")
	moved.Port = 81
	table{
		"new":                 {given: func(w *world) { w.allow(web) }, want: writing + "send web"},
		"with a sidecar":      {given: func(w *world) { w.allow(meshed()) }, want: writing + "send web | send " + proxyID},
		"equal":               {given: func(w *world) { w.allow(web); w.ours(web) }, want: "synced"},
		"changed":             {given: func(w *world) { w.allow(moved); w.ours(web) }, want: writing + "send web"},
		"a new check":         {given: func(w *world) { w.allow(service("web", "a", "b")); w.ours(web) }, want: writing + "send check b"},
		"not judged":          {given: func(w *world) { w.allow(web).Judgement = nil }, want: "pending: waiting for a decision | judge"},
		"judged by old hooks": {given: func(w *world) { w.allow(web); w.Epoch++ }, want: writing + "judge"},
		"expiring":            {given: func(w *world) { w.allow(web).Judgement.Expires = now.Add(time.Hour); w.ours(web) }, want: "synced | wake in 1h0m0s"},
		"denied":              {given: func(w *world) { w.desire(web) }, want: "denied: test: no"},
		"retained":            {given: func(w *world) { w.desire(web); w.ours(web) }, want: "retained: test: no"},
		"retained at an old address": {
			given: func(w *world) { w.desire(moved); w.ours(web) },
			want:  "retained: ADDRESS MOVED: traffic still goes to 192.0.2.1:80, not 192.0.2.1:81: test: no",
		},
		"its last check":   {given: func(w *world) { w.desire(web, service("web")); w.ours(web) }, want: "retained: it would lose its last check to a hook"},
		"registry down":    {given: func(w *world) { w.allow(web); w.Registries[0].Err = errors.New("down") }, want: "pending: waiting for consul"},
		"unknown provider": {given: func(w *world) { w.allow(web).Entry.Provider = "x" }, want: `failing: provider "x" is not configured`},
		"a known status": {
			given: func(w *world) { w.allow(web).Entry.Health = map[string]model.Health{"a": model.Passing}; w.ours(web) },
			want:  writing + "set a passing",
		},
		"a sidecar's mark on a short ID": {
			given: func(w *world) {
				w.allow(web)
				v := w.ours(web)
				v.Observed.Service.Meta["registrar-state"] = "v1,sidecar"
				v.Observed = plan.Observe(v.Observed.Key, v.Observed.Service, v.Observed.Checks)
			},
			want: writing + "send web",
		},
	}.run(t)
}

func TestAttempts(t *testing.T) {
	web := service("web")
	after := func(attempt plan.Attempt) func(*world) {
		return func(w *world) { w.allow(web); w.ours(web); w.record("web").Attempt = attempt }
	}
	table{
		"of unknown result": {given: after(plan.Attempt{Unsure: true}), want: writing + "send web"},
		"in backoff":        {given: after(plan.Attempt{Unsure: true, Failures: 1, LastError: "500", NotBefore: now.Add(time.Second)}), want: "failing: 500 | wake in 1s"},
		"given up":          {given: after(plan.Attempt{Unsure: true, Failures: 3, LastError: "500", GaveUp: true}), want: "failing: 500"},
		"asked for":         {given: after(plan.Attempt{MustRewrite: true}), want: writing + "send web"},
		"with an old token": {given: func(w *world) { after(plan.Attempt{})(w); w.Registries[0].Generation++ }, want: writing + "send web"},
		"beside another write": {
			given: func(w *world) { w.allow(meshed()); w.record(proxyID).ReservedBy = w.record(proxyID) },
			want:  "pending: waiting for a write",
		},
	}.run(t)
}

func TestConflicts(t *testing.T) {
	web, belongs := service("web", "a"), `conflict: id "web" belongs to `
	checkA := plan.CheckKey{Registry: consul, Key: key("a")}
	dbHasCheck := func(w *world) {
		w.allow(web)
		w.ours(service("db", "a"))
		w.taken[checkA] = plan.CheckUser{Name: `service "db"`, Record: w.record("db")}
	}
	table{
		"unmarked":            {given: func(w *world) { w.allow(web); w.unmarked(web) }, want: belongs + "a service that registrar did not register (--adopt takes it over)"},
		"adopted":             {given: func(w *world) { w.allow(web); w.unmarked(web); w.Adopt = true }, want: writing + "send web"},
		"another owner's":     {given: func(w *world) { w.allow(web); w.observe(web, "them", "files"); w.Adopt = true }, want: belongs + `owner "them"`},
		"a client's":          {given: func(w *world) { w.allow(web); w.observe(web, "default", "gateway") }, want: belongs + "a client of the gateway"},
		"of a retired source": {given: func(w *world) { w.allow(web); w.observe(web, "default", "old") }, want: writing + "send web"},
		"of a failed source": {
			given: func(w *world) { w.allow(web); w.observe(web, "default", "old"); w.addSource("old").Complete = false },
			want:  belongs + `source "old", which has failed and may still declare it`,
		},
		"unreadable": {given: func(w *world) { w.allow(web); w.record("web").Views[consul].Unread = errors.New("slow") }, want: `failing: cannot tell who holds id "web": slow`},
		"declared twice": {
			given: func(w *world) { w.allow(web); w.allow(web) },
			want:  `conflict: id "web" is also declared at web.hcl | conflict: id "web" is also declared at web.hcl`,
		},
		"a check in use":       {given: func(w *world) { dbHasCheck(w); w.allow(service("db", "a")) }, want: `conflict: check id "a" belongs to service "db"`},
		"a check given up":     {given: func(w *world) { dbHasCheck(w); w.allow(service("db", "b")) }, want: writing + "send web | remove replaced a from consul"},
		"another's last check": {given: func(w *world) { dbHasCheck(w); w.allow(service("db")) }, want: `conflict: check id "a" belongs to service "db"`},
	}.run(t)
}
