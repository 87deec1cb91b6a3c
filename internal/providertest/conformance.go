package providertest

import (
	"context"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// Provider is what the suite needs.
type Provider interface {
	model.Provider
	model.HealthProvider
}

// Conformance checks the behaviour that the engine relies on. p must be empty.
func Conformance(t *testing.T, p Provider) {
	ctx := t.Context()
	ttl := func(id string) model.Check {
		return model.Check{ID: id, Name: id, Type: model.CheckTTL, TTL: "1h", Notes: "note"}
	}
	get := func(id string) model.Listing {
		t.Helper()
		listing, err := p.Get(ctx, model.Ref{ID: id})
		testenv.Must(t, err)
		return listing
	}
	wantChecks := func(step, id string, want ...string) {
		t.Helper()
		var got []string
		for _, c := range get(id).Checks {
			got = append(got, c.ID+" "+string(c.Status)+" "+c.Notes)
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Fatalf("%s: checks are %q, want %q", step, got, want)
		}
	}
	env, err := p.Environment(ctx)
	testenv.Must(t, err)

	web := model.Service{
		ID: "a/b c%2F?#:1", Name: "web", Address: "192.0.2.1", Port: 80, Tags: []string{"b", "a", "a", ""}, Meta: map[string]string{"k": "v"},
		Weights: &model.Weights{Passing: 3}, TaggedAddresses: map[string]model.TaggedAddress{"wan": {Address: "192.0.2.2", Port: 81}},
		Checks: []model.Check{ttl("one")},
	}
	testenv.Must(t, p.Register(ctx, web))
	got := get(web.ID).Services[0].AsSubmitted()
	if env.Partition == "" { // the token may not be able to read the agent's
		got.Partition = ""
	}
	if diff := cmp.Diff(web.AsSubmitted().WithScope(env.Namespace, env.Partition), got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("the service came back changed:\n%s", diff)
	}
	wantChecks("a new check is critical", web.ID, "one critical note")

	testenv.Must(t, p.Heartbeat(ctx, web.Ref(), "one", model.Passing, "fine"))
	testenv.Must(t, p.RegisterCheck(ctx, web.Ref(), ttl("two")))
	web.Port, web.Checks[0].Notes = 81, "edited"
	testenv.Must(t, p.Register(ctx, web))
	wantChecks("an update keeps status, and checks that it leaves out", web.ID, "one passing edited", "two critical note")

	for range 2 {
		testenv.Must(t, p.DeregisterCheck(ctx, web.Ref(), "two"))
	}
	wantChecks("a check is removed", web.ID, "one passing edited")
	if p.Heartbeat(ctx, web.Ref(), "two", model.Passing, "") == nil {
		t.Error("a heartbeat for a missing check succeeded")
	}
	if listing, err := p.List(ctx); err != nil || len(listing.Services) != 1 || len(listing.Checks) != 1 || listing.Checks[0].Output != "fine" {
		t.Errorf("List = %+v, %v", listing, err)
	}

	for range 2 {
		testenv.Must(t, p.Deregister(ctx, web.Ref()))
	}
	if checks, err := p.Checks(ctx); err != nil || len(checks)+len(get(web.ID).Services) != 0 {
		t.Errorf("after Deregister: checks %v, %v", checks, err)
	}
}

// Static is a source that declares the same services for ever.
type Static struct {
	Name     string
	Services []model.Service
}

// Info implements model.Source.
func (s Static) Info() model.SourceInfo { return model.SourceInfo{Kind: "file", Name: s.Name} }

// Run implements model.Source.
func (s Static) Run(_ context.Context, publish func(model.Snapshot)) error {
	publish(Snapshot(s.Services...))
	return nil
}

// Snapshot is a complete snapshot of services.
func Snapshot(services ...core.Service) (snapshot model.Snapshot) {
	for _, s := range services {
		snapshot.Entries = append(snapshot.Entries, model.Entry{Service: s, Origin: s.Name + ".hcl"})
	}
	return snapshot
}

// Apply converges p once on the services of a source named "files".
func Apply(t testing.TB, p model.Provider, opts core.Options, services ...core.Service) model.Report {
	t.Helper()
	opts.Providers = map[string]model.Provider{core.DefaultProvider: p}
	opts.Sources = append(opts.Sources, Static{Name: "files", Services: services})
	engine, err := core.NewEngine(opts)
	testenv.Must(t, err)
	report, err := engine.Apply(t.Context())
	testenv.Must(t, err)
	return report
}

// AdmitFunc is a function as a model.Admitter.
type AdmitFunc func(model.Request) model.Decision

// Admit implements model.Admitter.
func (f AdmitFunc) Admit(_ context.Context, req model.Request) model.Decision { return f(req) }
