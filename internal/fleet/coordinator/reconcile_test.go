package coordinator_test

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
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

func use(node, id, service string) claims.Use {
	return claims.Use{Holder: service, Member: fleet.Name(node, "default"), ID: id, Service: service, Guarded: true}
}

func (l ledger) enter(key string, uses ...claims.Use) {
	e := claims.Entry{Key: claims.Key{Hook: "ports", Key: key}, Uses: uses}
	testenv.Must(l.t, shared.Storage{Fleet: l.Fleet}.Write(l.t.Context(), []claims.Entry{e}))
}

// ids are sorted. That of a use of the coordinator's own is followed by a star.
func (l ledger) ids() (ids []string) {
	entries, err := shared.Storage{Fleet: l.Fleet}.List(l.t.Context())
	testenv.Must(l.t, err)
	for _, e := range entries {
		for _, u := range e.Uses {
			if u.Member == claims.Catalog {
				u.ID += "*"
			}
			ids = append(ids, u.ID)
		}
	}
	slices.Sort(ids)
	return ids
}

// wantLeft waits until a use that is entered now has been freed, so that all before it have had their grace.
func (l ledger) wantLeft(ids ...string) {
	l.t.Helper()
	for range 2 {
		l.enter("the last", use("dead", "last", "last"))
		testenv.Eventually(l.t, "the last is freed", func() bool { return !slices.Contains(l.ids(), "last") })
	}
	if got := l.ids(); !slices.Equal(got, ids) {
		l.t.Errorf("%q are left, not %q", got, ids)
	}
}

func tagged(id, name string, keys ...string) api.AgentService {
	return api.AgentService{ID: id, Service: name, Tags: keys}
}

func (l ledger) addMember(node string) {
	meta := marks.Marks{Owner: "default", Source: marks.MemberSource}.Meta()
	meta["prefix"] = l.Prefix
	register(l.t, l.agent, node, api.AgentService{ID: marks.MemberID("default"), Service: l.Service, Meta: meta})
}

func TestOnlyTheClaimsOfWhatHasGoneAreFreed(t *testing.T) {
	l := newLedger(t, testenv.AgentOptions{})
	l.addMember("alive")
	register(t, l.agent, "Dead 1/2", tagged("Listed", "web", "a"))
	register(t, l.agent, "alive", tagged("untagged", "web"))
	register(t, l.agent, "other", tagged("gone", "web"))
	register(t, l.agent, "external", tagged("db", "db", "b"))
	register(t, l.agent, "dead", tagged("by-its-check", "web"))
	insisted := use("dead", "by-its-check", "web")
	insisted.Confirmed = claims.Deadline(-time.Hour)
	l.enter("a", use("dead", "gone", "web"), use("Dead 1/2", "listed", "web"), use("alive", "restored", "web"))
	l.enter("b", use("dead", "/external/db", "db"), use("dead", "/external/gone", "db"), use("dead", "/n?dc=dc2/db", "db"))
	unguarded := use("alive", "untagged", "earlier release")
	unguarded.Guarded = false
	l.enter("c", use("alive", "untagged", "web"), insisted)
	l.enter("d", unguarded)
	stand(t, testenv.NewProxy(t, l.agent), "a", "")
	l.wantLeft("/external/db", "/n?dc=dc2/db", "by-its-check", "listed", "untagged")
}

func TestWhatNoMemberHasIsEntered(t *testing.T) {
	l := newLedger(t, testenv.AgentOptions{})
	l.addMember("alive")
	for _, id := range []string{"web-1", "web-2"} {
		register(t, l.agent, "alive", tagged("member's "+id, "web", "a"))
		register(t, l.agent, "bare", tagged(id, "web", "a"))
	}
	withdrawn := tagged("withdrawn", "blog", "b")
	withdrawn.Meta = marks.Marks{Owner: "default", Source: "files"}.Meta()
	register(t, l.agent, "alive", withdrawn)
	byCaller := use("alive", "member's web-1", "web")
	byCaller.Holder = "a team that only its member knows"
	l.enter("a", byCaller)
	stand(t, testenv.NewProxy(t, l.agent), "a", "")
	l.wantLeft("member's web-1", "web-1*")
	deregister(t, l.agent, "bare", "web-1")
	l.wantLeft("member's web-1", "web-2*")
	register(t, l.agent, "bare", tagged("web-2", "web"))
	l.wantLeft("member's web-1")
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
	l.wantLeft("hidden-node", "hidden-service")
}

func TestNothingHasGoneWhileTheCatalogCannotBeRead(t *testing.T) {
	l := newLedger(t, testenv.AgentOptions{})
	l.enter("a", use("dead", "gone", "web"))
	proxy := testenv.NewProxy(t, l.agent)
	proxy.Intercept(failing("/v1/catalog/services"))
	stand(t, proxy, "a", "")
	testenv.Eventually(t, "it has tried for longer than the grace", func() bool { return len(proxy.Calls("GET /v1/catalog/services")) > 30 })
	if len(proxy.Calls("PUT /v1/txn")) > 0 {
		t.Error("it has written")
	}
	proxy.Intercept(nil)
	l.wantLeft()
}

func TestAWriteAfterTheTermIsRefused(t *testing.T) {
	l := newLedger(t, testenv.AgentOptions{})
	l.enter("a", use("dead", "gone", "web"))
	proxy, left := testenv.NewProxy(t, l.agent), make(chan []claims.Entry, 1)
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
		entries, _ := shared.Storage{Fleet: l.Fleet}.List(t.Context())
		left <- entries
	})
	stand(t, proxy, "a", "")
	if entries := <-left; len(entries) != 1 || entries[0].Uses[0].HasLeft() {
		t.Error("the write was made")
	}
	l.wantLeft()
}

func TestASidecarWithAnIDOfItsOwnHasNotGone(t *testing.T) {
	l := newLedger(t, testenv.AgentOptions{})
	register(t, l.agent, "dead", api.AgentService{
		Kind: api.ServiceKindConnectProxy, ID: "envoy", Service: "web-sidecar-proxy", Port: 21000, Tags: []string{"a"},
		Proxy: &api.AgentServiceConnectProxyConfig{DestinationServiceName: "web", DestinationServiceID: "web-1"},
	})
	l.enter("a", use("dead", "web-1", "web-sidecar-proxy"), use("dead", "web-2", "web-sidecar-proxy"))
	stand(t, testenv.NewProxy(t, l.agent), "a", "")
	l.wantLeft("web-1")
}
