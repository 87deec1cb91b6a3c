package coordinator_test

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/fleet/shared"
	"github.com/policy-registrar/registrar/internal/marks"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// ledger is a test's own way to the claims.
type ledger struct {
	fleet.Fleet
	t     *testing.T
	agent *testenv.Agent
}

func newLedger(t *testing.T, opts testenv.AgentOptions) ledger {
	t.Parallel()
	agent := testenv.Consul(t, opts)
	f, _ := fleetAt(t, agent.Address, testenv.RootToken)
	return ledger{f, t, agent}
}

func use(node, id, service string) shared.Use {
	return shared.Use{Holder: service, Member: fleet.Name(node, "default"), ID: id, Service: service}
}

func (l ledger) enter(key string, uses ...shared.Use) {
	_, err := l.KV.Do(l.t.Context(), shared.Entry{Key: claims.Key{Hook: "hosts", Key: key}}.Replace(l.Fleet, uses))
	testenv.Must(l.t, err)
}

func (l ledger) ids() (ids []string) {
	entries, err := shared.List(l.t.Context(), l.Fleet)
	testenv.Must(l.t, err)
	for _, e := range entries {
		for _, u := range e.Uses {
			ids = append(ids, u.ID)
		}
	}
	return ids
}

// wantLeft waits until a use that is entered now has been freed, so that all before it have had their grace.
func (l ledger) wantLeft(ids ...string) {
	l.t.Helper()
	l.enter("the last", use("dead", "last", "last"))
	testenv.Eventually(l.t, "the last is freed", func() bool { return !slices.Contains(l.ids(), "last") })
	if got := l.ids(); !slices.Equal(got, ids) {
		l.t.Errorf("%q are left, not %q", got, ids)
	}
}

func TestOnlyTheClaimsOfWhatHasGoneAreFreed(t *testing.T) {
	l := newLedger(t, testenv.AgentOptions{})
	meta := marks.Marks{Owner: "default", Source: marks.MemberSource}.Meta()
	meta["prefix"] = l.Prefix
	register(t, l.agent, "alive", api.AgentService{ID: marks.MemberID("default"), Service: l.Service, Meta: meta})
	register(t, l.agent, "Dead", api.AgentService{ID: "Listed", Service: "web"})
	register(t, l.agent, "other", api.AgentService{ID: "gone", Service: "web"})
	register(t, l.agent, "external", api.AgentService{ID: "db", Service: "db"})
	l.enter("a", use("dead", "gone", "web"), use("dead", "listed", "web"), use("alive", "its-own-to-free", "web"))
	l.enter("b", use("dead", "/external/db", "db"), use("dead", "/external/gone", "db"))
	stand(t, testenv.NewProxy(t, l.agent), "a", "")
	l.wantLeft("listed", "its-own-to-free", "/external/db")
}

func TestWhatTheTokenCannotSeeHasNotGone(t *testing.T) {
	l := newLedger(t, testenv.AgentOptions{ACLs: true})
	register(t, l.agent, "dead", api.AgentService{ID: "hidden-service", Service: "secret"})
	register(t, l.agent, "secret", api.AgentService{ID: "hidden-node", Service: "web"})
	l.enter("a", use("dead", "hidden-service", "secret"), use("secret", "hidden-node", "web"))
	stand(t, testenv.NewProxy(t, l.agent), "a", l.agent.Token(t, "coordinator", `key_prefix "registrar/" { policy = "write" }
		session_prefix "" { policy = "write" }
		node_prefix "" { policy = "read" }
		service_prefix "" { policy = "read" }
		node "secret" { policy = "deny" }
		service "secret" { policy = "deny" }`).SecretID)
	l.wantLeft("hidden-service", "hidden-node")
}

func TestAFailedReadStartsTheGraceAnew(t *testing.T) {
	l := newLedger(t, testenv.AgentOptions{})
	l.enter("a", use("dead", "gone", "web"))
	proxy := testenv.NewProxy(t, l.agent)
	var looks atomic.Int32
	var lastFailure atomic.Pointer[time.Time]
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if r.URL.Path == "/v1/catalog/service/web" {
			if !r.URL.Query().Has("consistent") {
				t.Errorf("any server may answer %s", r.URL)
			}
			if n := looks.Add(1); n%2 == 0 && n <= 30 {
				lastFailure.Store(new(time.Now()))
				failing("/")(w, r, agent)
				return
			}
		}
		agent.ServeHTTP(w, r)
	})
	stand(t, proxy, "a", "")
	testenv.Eventually(t, "it is freed", func() bool { return len(l.ids()) == 0 })
	if looks.Load() <= 30 || time.Since(*lastFailure.Load()) < grace {
		t.Errorf("it was freed after %d looks", looks.Load())
	}
}

func TestAWriteAfterTheTermIsRefused(t *testing.T) {
	l := newLedger(t, testenv.AgentOptions{})
	l.enter("a", use("dead", "gone", "web"))
	proxy, left := testenv.NewProxy(t, l.agent), make(chan []string, 1)
	var first sync.Once
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		isFirst := false
		if r.URL.Path == "/v1/txn" {
			first.Do(func() { isFirst = true })
		}
		if !isFirst {
			agent.ServeHTTP(w, r)
			return
		}
		body, _ := io.ReadAll(r.Body)
		if lock, _, err := l.agent.KV().Get(l.Key(fleet.CoordinatorKey), nil); err == nil {
			_, _ = l.agent.Session().Destroy(lock.Session, nil)
		}
		// The write arrives even if its sender has given up.
		agent.ServeHTTP(w, httptest.NewRequest(r.Method, r.URL.String(), bytes.NewReader(body)))
		left <- l.ids()
	})
	stand(t, proxy, "a", "")
	if ids := <-left; len(ids) != 1 {
		t.Error("the write was made")
	}
	l.wantLeft()
}

func TestASidecarWithAnIDOfItsOwnHasNotGone(t *testing.T) {
	l := newLedger(t, testenv.AgentOptions{})
	register(t, l.agent, "dead", api.AgentService{
		Kind: api.ServiceKindConnectProxy, ID: "envoy", Service: "web-sidecar-proxy", Port: 21000,
		Proxy: &api.AgentServiceConnectProxyConfig{DestinationServiceName: "web", DestinationServiceID: "web-1"},
	})
	l.enter("a", use("dead", "web-1", "web-sidecar-proxy"), use("dead", "web-2", "web-sidecar-proxy"))
	stand(t, testenv.NewProxy(t, l.agent), "a", "")
	l.wantLeft("web-1")
}
