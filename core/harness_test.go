package core_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is an engine on a fake agent, in virtual time.
type rig struct {
	*testing.T
	*core.Engine
	agent *providertest.Fake
	opts  core.Options
	stop  func()
}

func inVirtualTime(t *testing.T, test func(r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, agent: providertest.NewFake(), stop: func() {}}
		r.opts.Providers = map[string]model.Provider{core.DefaultProvider: r.agent}
		r.restart()
		defer func() { r.stop() }()
		test(r)
	})
}

// restart replaces the engine with one that remembers nothing.
func (r *rig) restart() {
	r.stop()
	engine, err := core.NewEngine(r.opts)
	testenv.Must(r, err)
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() { _ = engine.Run(ctx) })
	r.Engine, r.stop = engine, func() { cancel(); wg.Wait() }
	r.pass(time.Millisecond)
}

func (r *rig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) publish(source string, snapshot model.Snapshot) {
	testenv.Must(r, r.Publish(model.SourceInfo{Kind: "file", Name: source, RemovalDelay: 2 * time.Second}, snapshot))
	r.pass(time.Millisecond)
}

func (r *rig) declare(services ...core.Service) {
	r.publish("files", providertest.Snapshot(services...))
}

// given declares services, lets them settle, and forgets the calls that it took.
func (r *rig) given(services ...core.Service) {
	r.declare(services...)
	r.pass(3 * time.Second)
	r.agent.Calls()
}

func (r *rig) wantWrites(want ...string) {
	r.Helper()
	if got := r.agent.Writes(); !slices.Equal(got, want) {
		r.Fatalf("writes are %q, want %q", got, want)
	}
}

func (r *rig) wantIDs(want string) {
	r.Helper()
	if got := r.agent.IDs(); got != want {
		r.Fatalf("the agent holds %q, want %q", got, want)
	}
}

func (r *rig) wantState(id string, want model.State, reason string) {
	r.Helper()
	statuses := r.Status(id)
	if !slices.ContainsFunc(statuses, func(s model.Status) bool { return s.State == want && strings.Contains(s.Reason, reason) }) {
		r.Fatalf("%s is %+v, want %s with %q", id, statuses, want, reason)
	}
}

func (r *rig) held(id string) model.Service {
	s, _, _ := r.agent.Service(id)
	return s
}

func service(name string, checks ...string) model.Service {
	s := model.Service{ID: name, Name: name, Address: "192.0.2.1", Port: 80}
	for _, id := range checks {
		s.Checks = append(s.Checks, model.Check{ID: id, TTL: "30s"})
	}
	return s
}

func marked(s model.Service, owner, source string) model.Service {
	s.Meta = map[string]string{model.MetaOwner: owner, model.MetaSource: source}
	return s
}

func withTags(s model.Service, tags ...string) model.Service {
	s.Tags = tags
	return s
}

// byTag denies the tag "deny", fails on "error", and rejects all checks on "reject".
var byTag = providertest.AdmitFunc(func(req model.Request) model.Decision {
	d := model.Decision{Verdict: model.Allow, Service: req.Service}
	switch tags := req.Service.Tags; {
	case slices.Contains(tags, "deny"):
		d.Verdict, d.Denials = model.Deny, []model.Message{{Hook: "test", Message: "no"}}
	case slices.Contains(tags, "error"):
		d.Verdict, d.Errors = model.Error, []model.Message{{Hook: "test", Message: "trap"}}
	case slices.Contains(tags, "reject"):
		d.Service.Checks, d.RejectedChecks = nil, []model.RejectedCheck{{Hook: "test", ID: "c", Reason: "no"}}
	}
	return d
})
