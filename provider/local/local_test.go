package local_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"runtime"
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
	"github.com/policy-registrar/registrar/provider/consul"
	"github.com/policy-registrar/registrar/provider/local"
)

// The idle connections are those of the client with which testenv waits for an agent.
func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("net/http.(*persistConn).readLoop"), goleak.IgnoreAnyFunction("net/http.(*persistConn).writeLoop"))
}

func open(t testing.TB, opts local.Options) *local.Catalog {
	c, err := local.New(opts)
	testenv.Must(t, err)
	t.Cleanup(c.Close)
	return c
}

// statuses describes every check as "id=status".
func statuses(t *testing.T, c model.HealthProvider) string {
	checks, err := c.Checks(t.Context())
	testenv.Must(t, err)
	var words []string
	for _, k := range checks {
		words = append(words, k.ID+"="+string(k.Status))
	}
	slices.Sort(words)
	return strings.Join(words, " ")
}

func want(t *testing.T, c *local.Catalog, after time.Duration, text string) {
	t.Helper()
	time.Sleep(after) // virtual
	synctest.Wait()
	if got := statuses(t, c); got != text {
		t.Fatalf("got  %s\nwant %s", got, text)
	}
}

func TestConformance(t *testing.T) { providertest.Conformance(t, open(t, local.Options{})) }

func TestAnEngineRestsOnIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, local.Options{})
		web := model.Service{Name: "web", Checks: []model.Check{{TTL: "1h"}}}.WithSidecar(&model.Service{})
		for _, writes := range []int{1, 0} {
			if report := providertest.Apply(t, c, core.Options{}, web); len(report.Actions) != writes || report.Services[0].State != model.StateSynced {
				t.Fatalf("got %+v", report)
			}
		}
		providertest.Apply(t, c, core.Options{})
		want(t, c, 0, "")
	})
}

func TestTTLAliasMaintenanceAndRemoval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, ctx := open(t, local.Options{}), t.Context()
		testenv.Must(t, c.Register(ctx, model.Service{Name: "front", Checks: []model.Check{{ID: "alias", AliasService: "db"}}}))
		want(t, c, 0, "alias=critical")
		db := model.Service{Name: "db", Checks: []model.Check{{ID: "ttl", TTL: "10s", Status: model.Warning, DeregisterCriticalServiceAfter: "1s", OutputMaxSize: 3}}}
		testenv.Must(t, c.Register(ctx, db))
		want(t, c, 9*time.Second, "alias=warning ttl=warning")
		testenv.Must(t, c.Heartbeat(ctx, model.Ref{}, "ttl", model.Passing, "abcdef"))
		if output := c.Named("DB").Checks[0].Output; output != "abc" {
			t.Errorf("the output is %q", output)
		}
		testenv.Must(t, c.SetMaintenance("", true, "why"))
		want(t, c, 0, "_node_maintenance=critical alias=critical ttl=passing")
		testenv.Must(t, c.SetMaintenance("", false, ""))
		want(t, c, 9*time.Second, "alias=passing ttl=passing")
		want(t, c, time.Minute, "alias=critical ttl=critical")
		want(t, c, time.Second, "alias=critical")
	})
}

func TestWhatItCannotRunIsRefusedByName(t *testing.T) {
	c := open(t, local.Options{})
	for name, k := range map[string]model.Check{"udp check": {UDP: "a:1"}, "enable_script_checks": {Args: []string{"true"}}, "no other node": {AliasNode: "elsewhere"}} {
		err := c.Register(t.Context(), model.Service{Name: "web", Checks: []model.Check{k}})
		if testenv.WantError(t, err, name); !errors.Is(err, model.ErrRefused) || len(c.Named("web").Services) > 0 {
			t.Errorf("%v must be a refusal that changes nothing", err)
		}
	}
}

type memory map[string]json.RawMessage

func (m memory) Put(key string, record json.RawMessage) error { m[key] = record; return nil }
func (m memory) Delete(key string) error                      { delete(m, key); return nil }

func TestRestore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory{}
		c, ctx := open(t, local.Options{Store: store}), t.Context()
		testenv.Must(t, c.Register(ctx, model.Service{Name: "web", Token: "hunter2", Checks: []model.Check{
			{ID: "long", TTL: "1m"}, {ID: "short", TTL: "5s", Status: model.Passing}, {ID: "probe", TCP: "no port", Interval: "100000h", Status: model.Passing},
		}}))
		testenv.Must(t, errors.Join(c.Heartbeat(ctx, model.Ref{}, "long", model.Passing, ""), c.SetMaintenance("web", true, "why"),
			c.Register(ctx, model.Service{Name: "gone"}), c.Deregister(ctx, model.Ref{ID: "gone"})))
		c.Close()
		time.Sleep(30 * time.Second)

		again := open(t, local.Options{Stored: maps.Clone(store)})
		want(t, again, 29*time.Second, "_service_maintenance:web=critical long=passing probe=critical short=critical")
		want(t, again, time.Second, "_service_maintenance:web=critical long=critical probe=critical short=critical")
		if again.NodeID() != c.NodeID() || len(store) != 2 || bytes.Contains(store["service/web"], []byte("hunter2")) {
			t.Errorf("the store is %s", store)
		}
		_, err := local.New(local.Options{Stored: memory{"service/": []byte(`{"format":2}`)}})
		testenv.WantError(t, err, "format 2")
	})
}

// Both providers get the same checks, so the real agent vouches for the expected results.
func TestProbesAgreeWithConsul(t *testing.T) {
	var probed sync.Map
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch {
		case r.URL.Path == "/grpc.health.v1.Health/Check":
			w.Header().Set("Content-Type", "application/grpc")
			w.Header().Set("Trailer", "Grpc-Status")
			_, _ = w.Write([]byte{0, 0, 0, 0, 2, 8, map[bool]byte{true: 2, false: 1}[bytes.Contains(body, []byte("down"))]})
			w.Header().Set("Grpc-Status", "0")
		case strings.HasPrefix(r.URL.Path, "/first/"): // the first probe gets one status, and the others the opposite
			if _, again := probed.LoadOrStore(r.URL.Path+r.UserAgent(), true); again == strings.Contains(r.URL.Path, "up") {
				w.WriteHeader(http.StatusInternalServerError)
			}
		case r.URL.Path == "/busy":
			w.WriteHeader(http.StatusTooManyRequests)
		case r.URL.Path == "/hang":
			<-r.Context().Done()
		case r.Method+r.Host+r.Header.Get("A")+string(body) != "POSTwebbc":
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	plain, secure := httptest.NewUnstartedServer(handler), httptest.NewTLSServer(handler)
	plain.Config.Protocols = &http.Protocols{}
	plain.Config.Protocols.SetHTTP1(true)
	plain.Config.Protocols.SetUnencryptedHTTP2(true)
	plain.Start()
	t.Cleanup(plain.Close)
	t.Cleanup(secure.Close)
	host, header := plain.Listener.Addr().String(), map[string][]string{"A": {"b"}, "Host": {"web"}}
	web := model.Service{Name: "web", Checks: []model.Check{
		{ID: "a", HTTP: secure.URL, Method: "POST", Header: header, Body: "c", TLSSkipVerify: true},
		{ID: "b", HTTP: secure.URL, Method: "POST", Header: header, Body: "c", Status: model.Passing},
		{ID: "c", HTTP: plain.URL + "/busy"},
		{ID: "d", HTTP: plain.URL + "/hang", Timeout: "10ms", Status: model.Passing},
		{ID: "e", TCP: host},
		{ID: "f", GRPC: host},
		{ID: "g", GRPC: host + "/down", Status: model.Passing},
		{ID: "h", HTTP: plain.URL + "/first/up/h", FailuresBeforeCritical: 999},
		{ID: "i", HTTP: plain.URL + "/first/down", Status: model.Passing, SuccessBeforePassing: 999},
		{ID: "j", HTTP: plain.URL + "/first/up/j", Status: model.Passing, FailuresBeforeCritical: 2},
	}}
	for i := range web.Checks {
		web.Checks[i].Interval = "1ms"
	}
	const results = "a=passing b=critical c=warning d=critical e=passing f=passing g=critical h=passing i=critical j=critical"
	c, agent := open(t, local.Options{}), testenv.Consul(t, testenv.AgentOptions{})
	provider, err := consul.New(consul.Options{Address: agent.Address})
	testenv.Must(t, err)
	t.Cleanup(provider.Close)
	for _, p := range []providertest.Provider{c, provider} {
		testenv.Must(t, p.Register(t.Context(), web.WithDefaults()))
	}
	for _, p := range []providertest.Provider{c, provider} {
		testenv.Eventually(t, fmt.Sprintf("%T has %s", p, results), func() bool { return statuses(t, p) == results })
	}
}

// BenchmarkTenThousand registers services with a TTL check each, in memory.
func BenchmarkTenThousand(b *testing.B) {
	c := open(b, local.Options{})
	var times []float64
	for i := range 10000 {
		s := model.Service{ID: fmt.Sprint("s", i), Name: fmt.Sprint("n", i%500), Tags: []string{"a", "b"}, Checks: []model.Check{{TTL: "1h"}}}
		started := time.Now()
		testenv.Must(b, c.Register(b.Context(), s))
		times = append(times, time.Since(started).Seconds()*1e6)
	}
	median := func(part []float64) float64 { return slices.Sorted(slices.Values(part))[len(part)/2] }
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	b.ReportMetric(float64(memory.Sys)/1e6, "MB")
	b.ReportMetric(median(times[:1000]), "first-µs")
	b.ReportMetric(median(times[9000:])/median(times[:1000]), "last/first")
}
