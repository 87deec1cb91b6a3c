package workload_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/core/workload"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a client on a fake agent, in virtual time. It is also its workloads'
// executor and restarter.
type rig struct {
	*testing.T
	*workload.Client
	agent *providertest.Fake
	opts  workload.Options

	mu             sync.Mutex
	ran, restarted []string
	exit           int
}

func inVirtualTime(t *testing.T, test func(r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, agent: providertest.NewFake()}
		r.opts.Owner, r.opts.Providers = "default", map[string]model.Provider{core.DefaultProvider: r.agent}
		r.reopen()
		r.Restored()
		defer func() { _ = r.Shutdown(context.Background()) }()
		test(r)
	})
}

func (r *rig) reopen() {
	if r.Client != nil {
		testenv.Must(r, r.Shutdown(context.Background()))
	}
	client, err := workload.New(r.opts)
	testenv.Must(r, err)
	r.Client = client
}

func (r *rig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) Exec(ctx context.Context, args []string) ([]byte, int, error) {
	r.mu.Lock()
	r.ran = append(r.ran, args[0])
	exit := r.exit
	r.mu.Unlock()
	if args[0] == "hang" {
		<-ctx.Done()
	}
	return []byte(args[len(args)-1]), exit, nil
}

func (r *rig) Restart(_ context.Context, reason string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.restarted = append(r.restarted, reason)
	return nil
}

func (r *rig) setExit(exit int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.exit = exit
}

// want checks and forgets a record, such as &r.ran.
func (r *rig) want(record *[]string, want ...string) {
	r.Helper()
	r.mu.Lock()
	got := *record
	*record = nil
	r.mu.Unlock()
	if !slices.Equal(got, want) {
		r.Fatalf("got %q, want %q", got, want)
	}
}

func (r *rig) wantWrites(want ...string) {
	r.Helper()
	r.want(new(r.agent.Writes()), want...)
}

func (r *rig) wantIDs(want string) {
	r.Helper()
	r.want(&[]string{r.agent.IDs()}, want)
}

const webID = "task:a1:web:web:http"

func checkID(name string) string { return webID + ":check:" + name }

func (r *rig) web(checks ...workload.Check) workload.Workload {
	return workload.Workload{
		ID: workload.Task("a1", "web"), Executor: r, Restarter: r,
		Networks: []workload.Network{{IP: "192.0.2.1", Ports: map[string]int{"http": 20001, "admin": 20002}}},
		Services: []workload.Service{{Name: "web", Port: "http", Checks: checks}},
	}
}

// run registers a workload and lets the engine act.
func (r *rig) run(w workload.Workload) {
	r.Helper()
	_, err := r.Register(r.Context(), w)
	testenv.Must(r, err)
	r.pass(time.Millisecond)
}

func down(context.Context, string, func() error) error { return model.ErrUnavailable }

var denyAll = providertest.AdmitFunc(func(model.Request) model.Decision {
	return model.Decision{Verdict: model.Deny, Denials: []model.Message{{Hook: "test", Message: "no"}}}
})
