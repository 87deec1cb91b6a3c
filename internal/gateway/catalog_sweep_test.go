package gateway

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

func externalService(name string, port int, tag string) string {
	return fmt.Sprintf(`{"Node":"n","Address":"10.0.0.1","Service":{"ID":"%s-1","Service":%[1]q,"Port":%d,"Tags":[%q]}}`, name, port, tag)
}

// record returns that of a service on the node n, or nil.
func (l *catalogLab) record(id string) *ledger.Record {
	return l.gateway.records.Named(model.ScopedID{ID: "/n/" + id})
}

// sweep compares with the catalog, and waits until what has changed is reviewed.
func (l *catalogLab) sweep() {
	l.Helper()
	testenv.Must(l, l.gateway.sweepCatalog(l.Context()))
	l.gateway.reviewAll()
	l.awaitReview()
}

func (l *catalogLab) deleteDirectly(serviceID string) {
	_, err := l.agent.Catalog().Deregister(&api.CatalogDeregistration{Node: "n", ServiceID: serviceID}, nil)
	testenv.Must(l, err)
}

// readingWith gives registrar a token of its own, and has its reads pass the lab's proxy.
func readingWith(t *testing.T, rules string) func(*Options) {
	return func(o *Options) {
		if earlier, isProxied := o.Host.(proxiedHost); isProxied {
			o.Host = earlier.lab
		}
		l, opts := o.Host.(*lab), o.Consul
		if rules != "" {
			opts.Token = model.Secret(l.agent.Token(t, "registrar", `agent_prefix "" { policy = "read" } `+rules).SecretID)
		}
		provider, err := consul.New(opts)
		testenv.Must(t, err)
		o.Host = proxiedHost{l, provider}
	}
}

func TestACatalogWriteOutlivesARestartAndIsJudgedAgain(t *testing.T) {
	l := newCatalogLab(t, testenv.AgentOptions{})
	l.setPolicy(claimsTags)
	l.want(200, putCatalog, externalService("db", 1, "k"))
	l.want(200, register, `{"ID":"db-1","Name":"local"}`)
	l.restart()
	testenv.WantText(t, l.want(403, register, tagged("other", "k")), `held by "db"`)
	l.wantStates("/n/db-1 synced", "db-1 synced", "other denied")

	for rule, state := range map[string]model.State{
		`add_tags contains "new" if input.node.name == "n"`:                                          model.StatePending,
		`deny contains "no" if { input.node.address == "10.0.0.1"; input.node.datacenter == "dc1" }`: model.StateRetained,
	} {
		l.setPolicy(rule)
		l.awaitReview()
		if s := l.record("db-1").Status(); s.State != state || !s.Outdated || s.Decision.ID != "/n/db-1" {
			t.Errorf("under %s it is %+v", rule, s)
		}
	}
	l.setRatchet(`deny contains "no" if input.source.attributes.catalog_node == "n"`)
	l.restart()
	l.want(200, putCatalog, externalService("db", 2, "k"))
	l.want(403, putCatalog, externalService("new", 2, "k"))
}

func TestTheSweepFollowsTheCatalog(t *testing.T) {
	l := newCatalogLab(t, testenv.AgentOptions{}, readingWith(t, ""))
	l.setPolicy(claimsTags)
	for _, name := range []string{"same", "deleted", "changed", "checked"} {
		l.want(200, putCatalog, externalService(name, 1, name))
	}
	l.want(200, putCatalog, onNode(`"Check":`+checkOf("same-1", "c", `"Interval":"60s"`)))
	l.awaitReview()
	before := l.record("same-1")
	l.proxy.Reset()
	testenv.Must(t, l.gateway.sweepCatalog(t.Context()))
	if calls := l.proxy.Calls(""); len(calls) != 2 || l.record("same-1") != before {
		t.Errorf("at rest it asks %q, and makes %+v of a record", calls, l.record("same-1"))
	}

	l.deleteDirectly("deleted-1")
	l.directly(externalService("changed", 2, "moved"))
	l.directly(onNode(`"Check":` + checkOf("checked-1", "d", `"Interval":"5s"`)))
	l.directly(`{"Node":"n","Address":"10.0.0.2"}`)
	l.proxy.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { http.Error(w, "No cluster leader", 500) })
	testenv.WantError(t, l.gateway.sweepCatalog(t.Context()), "No cluster leader")
	l.wantStates("/n/changed-1 synced", "/n/checked-1 synced", "/n/deleted-1 synced", "/n/same-1 synced")

	l.proxy.Intercept(nil)
	l.sweep()
	l.wantStates("/n/changed-1 synced", "/n/checked-1 synced", "/n/same-1 synced")
	if r := l.record("changed-1"); !r.Recovered || r.Admitted.Port != 2 {
		t.Errorf("the changed one is %+v", r)
	}
	if r := l.record("checked-1"); r.Recovered || len(r.Submitted.Checks) != 1 || r.Catalog.Node.Address != "10.0.0.2" {
		t.Errorf("the one with a new check is %+v", r)
	}
	testenv.WantText(t, l.want(403, register, tagged("a", "deleted")), "it is free at")
	l.want(200, register, tagged("b", "changed"))
	l.want(403, register, tagged("c", "moved"))
}

func TestWhatACLsHideFromTheSweepIsNotGone(t *testing.T) {
	for name, c := range map[string]struct {
		rules string
		left  []string
	}{
		"no node": {`service_prefix "" { policy = "read" }`, []string{"/n/gone-1 synced", "/n/hidden-1 synced"}},
		"one service": {
			`node "n" { policy = "read" } service "gone" { policy = "read" }`, []string{"/n/hidden-1 synced"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := newCatalogLab(t, testenv.AgentOptions{ACLs: true}, readingWith(t, c.rules))
			l.want(200, putCatalog, externalService("hidden", 1, "a"), tokenHeader, testenv.RootToken)
			l.want(200, putCatalog, externalService("gone", 1, "a"), tokenHeader, testenv.RootToken)
			l.deleteDirectly("gone-1")
			testenv.WantError(t, l.gateway.sweepCatalog(t.Context()), "token lacks")
			l.wantStates(c.left...)
		})
	}
}

func TestACatalogWriteWhoseAnswerIsLostIsFound(t *testing.T) {
	l := newCatalogLab(t, testenv.AgentOptions{})
	l.setPolicy(claimsTags)
	l.want(200, putCatalog, externalService("kept", 1, "old"))
	l.onWrites("catalog", func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		agent.ServeHTTP(discarded{w}, r)
		panic(http.ErrAbortHandler)
	})
	l.want(0, putCatalog, externalService("landed", 1, "landed"))
	l.onWrites("catalog", func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { http.Error(w, "leadership lost", 500) })
	for _, name := range []string{"late", "lost", "kept"} {
		l.want(500, putCatalog, externalService(name, 2, name))
	}
	l.proxy.Intercept(nil)
	l.sweep()
	l.wantStates("/n/kept-1 pending", "/n/landed-1 synced", "/n/late-1 pending", "/n/lost-1 pending")
	for _, key := range []string{"landed", "late", "lost", "kept", "old"} {
		l.want(403, register, tagged("other", key))
	}

	l.directly(externalService("late", 2, "late"))
	l.opts.Sweep = 50 * time.Millisecond // and so the patience ends
	l.restart()
	testenv.Eventually(t, "every write is settled", func() bool {
		return !slices.ContainsFunc(l.gateway.Statuses(), func(s model.Status) bool { return s.State != model.StateSynced })
	})
	l.wantStates("/n/kept-1 synced", "/n/landed-1 synced", "/n/late-1 synced")
	if kept, late := l.record("kept-1"), l.record("late-1"); kept.Recovered || kept.Submitted.Port != 1 || late.Recovered {
		t.Errorf("a submission is lost: %+v, %+v", kept, late)
	}
}

func TestTheKeyOfACatalogWriteThatNeverLandedHasOnlyItsGrace(t *testing.T) {
	l := newCatalogLab(t, testenv.AgentOptions{}, func(o *Options) { o.Sweep = 50 * time.Millisecond })
	l.setPolicy(claimsTags)
	l.want(200, putCatalog, externalService("db", 1, "old"))
	l.onWrites("catalog", func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) })
	l.want(0, putCatalog, externalService("db", 1, "new"))
	testenv.WantText(t, l.want(403, register, tagged("other", "new")), "it is free at")
	l.want(403, register, tagged("other", "old"))
}

func TestAMalformedWriteWithoutRightsLeavesNoRecord(t *testing.T) {
	l := newCatalogLab(t, testenv.AgentOptions{ACLs: true})
	l.want(500, putCatalog, `{"Node":"n","Service":{"Service":"web"}}`)
	l.wantStates()
}

func TestCatalogHeartbeatsWriteNothingToDisk(t *testing.T) {
	l := newCatalogLab(t, testenv.AgentOptions{})
	check := checkOf("web", "c", `"Interval":"1s"`)
	whole := `{"Node":"n","Address":"10.0.0.1","Service":{"Service":"web"},"Check":` + check + `}`
	l.want(200, putCatalog, whole)
	l.want(200, putCatalog, whole) // only a new check has a status that it starts with
	l.sweep()
	before := testenv.ReadFile(t, l.opts.DataDir+"/gateway.db")
	for _, status := range []string{"warning", "passing"} {
		l.want(200, putCatalog, strings.Replace(whole, "passing", status, 1))
		l.want(200, putTxn, txnOf(operation("Check", "set", strings.NewReplacer("passing", status, "1s", "10s").Replace(check))))
		l.sweep()
	}
	if !bytes.Equal(before, testenv.ReadFile(t, l.opts.DataDir+"/gateway.db")) {
		t.Errorf("the store has changed, and has %+v", l.record("web"))
	}
}

func TestTheSweepReadsTheNamespaceOfARecord(t *testing.T) {
	enterprise, _ := newEnterpriseLab(t)
	l := &catalogLab{lab: enterprise}
	l.want(200, putCatalog+"?ns=prod", externalService("db", 1, "a"), tokenHeader, testenv.RootToken)
	l.sweep()
	l.wantStates("/n?ns=prod/db-1 synced")
	l.restart()
	_, err := l.agent.Catalog().Deregister(&api.CatalogDeregistration{Node: "n"}, nil)
	testenv.Must(t, err)
	testenv.Eventually(t, "it is gone", func() bool { return len(l.gateway.Statuses()) == 0 })
}

// proxiedHost is a lab whose own reads pass its proxy too.
type proxiedHost struct {
	*lab
	proxied *consul.Provider
}

func (h proxiedHost) Provider() *consul.Provider { return h.proxied }

// No agent with partitions is at hand, so the proxy plays one whose partition "other" has the real catalog.
func TestTheSweepReadsARecordInItsOwnPartition(t *testing.T) {
	l := newCatalogLab(t, testenv.AgentOptions{}, func(o *Options) { o.Consul.Partition = "own" }, readingWith(t, ""))
	l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		query := r.URL.Query()
		if strings.HasPrefix(r.URL.Path, "/v1/catalog/node") && query.Get("partition") != "other" {
			_, _ = io.WriteString(w, "null")
			return
		}
		body, _ := io.ReadAll(r.Body)
		body = regexp.MustCompile(`"Partition":"other",|,"Partition":"other"`).ReplaceAll(body, nil)
		query.Del("partition")
		r.URL.RawQuery, r.Body, r.ContentLength = query.Encode(), io.NopCloser(bytes.NewReader(body)), int64(len(body))
		agent.ServeHTTP(w, r)
	})
	for _, name := range []string{"kept", "deleted"} {
		l.want(200, putCatalog, `{"Partition":"other",`+externalService(name, 1, name)[1:])
	}
	l.deleteDirectly("deleted-1")
	l.sweep()
	l.wantStates("/n?partition=other/kept-1 synced")
}
