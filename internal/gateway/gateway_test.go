package gateway

import (
	"context"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/gateway/view"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

func TestNothingSlipsBy(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{}, func(o *Options) { o.AllowWrites = []string{"/v1/agent/reload", "/v1/agent/service"} })
	const bad, catalog, txn = `{"Name":"bad"}`, "PUT /v1/catalog/register", "PUT /v1/txn"
	for _, c := range []struct {
		status     int
		line, body string
	}{
		{403, register, bad},
		{403, register, `{"nAME":"bad"}`},
		{403, "PUT /v1/agent/service/%72egister", bad},
		{403, "PUT /v1/agent/service%2Fregister", bad},
		{403, register, `{"Name":"web","connect":{"ſidecar_service":{"name":"bad"}}}`},
		{400, register, `{"Name":"web","Name":"bad"}`},
		{400, register, `{"Name":"web","name":"bad"}`},
		{400, register, `{"Name":"web"}{"Name":"bad"}`},
		{400, register, `{"Name":"web","Port":"80"}`},
		{400, register, `{"Name":"web","Address":"0.0.0.0"}`},
		{400, register, `{"Name":"web","ID":"a//b"}`},
		{400, register, `{"Name":"web","Meta":{"registrar-source":"files"}}`},
		{400, register, `{"Name":"web","Check":{"TTL":"1h","proxy_http":"http://elsewhere"}}`},
		{400, register, `{"Name":"web","X":` + strings.Repeat("[", 99)},
		{413, register, `{"Name":"` + strings.Repeat("x", 512<<10) + `"}`},
		{503, register, `{"Name":"trap"}`},
		{404, registerCheck, `{"Name":"c","ServiceID":"absent","TTL":"1h"}`},
		{400, "PUT //v1/agent/service/register", bad},
		{400, "PUT /v1/kv/../agent/service/register", bad},
		{405, "POST /v1/agent/service/register", bad},
		{405, "GET /v1/agent/service/deregister/x", ""},
		{403, "PUT /v1/snapshot", ""},
		{403, "PUT /v1/agent/token/default", ""},
		{403, "DELETE /v2/future", ""},
		{403, catalog, `{"Node":"n","Address":"192.0.2.1","service":{"ſervice":"bad"}}`},
		{400, catalog, `{"Node":"n","Address":"192.0.2.1","Service":{"Service":"web"},"SERVICE":{"Service":"bad"}}`},
		{403, catalog, `{"Node":"n","Address":"192.0.2.1","Service":{"Service":"web","Tags":["needy"]}}`},
		{403, txn, `[{"KV":{"Verb":"set","Key":"k"}},{"service":{"verb":"cas","node":"lab","service":{"Service":"bad"}}}]`},
		{400, txn, `[{"Future":{}}]`},
	} {
		l.want(c.status, c.line, c.body)
	}
	if writes := l.proxy.Calls("PUT"); len(writes) > 0 {
		t.Fatalf("the agent got %q", writes)
	}

	l.want(200, "PUT /v1/agent/reload", "")
	l.want(200, "PUT /v1/kv/k", "v")
	l.want(200, registerCheck, `{"Name":"of the node","TTL":"1h"}`)
	testenv.WantText(t, l.want(400, register, `{"Name":"web","Checks":[{"TTL":"1h","Future":1}]}`), `unknown field "Future"`) // in the agent's words
	client := l.client("")
	l.want(200, catalog, `{"Node":"n","Address":"192.0.2.1","Service":{"ID":"a","Service":"old","Tags":["needy"]},"Check":{"CheckID":"c","Name":"c","ServiceID":"a"}}`)
	ok, result, _, err := client.Txn().Txn(api.TxnOps{
		{Service: &api.ServiceTxnOp{Verb: api.ServiceSet, Node: "n", Service: api.AgentService{ID: "a", Service: "old", Port: 2, Tags: []string{"needy"}}}},
		{KV: &api.KVTxnOp{Verb: api.KVGet, Key: "k"}},
	}, nil)
	if found, _, _ := client.Catalog().Service("new", "judged", nil); !ok || err != nil || len(found) != 1 || found[0].ServicePort != 2 {
		t.Errorf("got %+v after %+v, %v", found, result, err)
	}
}

func TestClientsSeeWhatTheySubmitted(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	client := l.client("").Agent()
	testenv.Must(t, client.ServiceRegister(&api.AgentServiceRegistration{
		ID: "a/1", Name: "old", Address: "192.0.2.1", Tags: []string{"public"}, Checks: api.AgentServiceChecks{{TTL: "9h"}, {TTL: "1h"}},
		Connect: &api.AgentServiceConnect{SidecarService: &api.AgentServiceRegistration{Check: &api.AgentServiceCheck{TTL: "1h"}}},
	}))
	testenv.Must(t, client.PassTTL("service:a/1:1", "answered by the gateway"))
	testenv.Must(t, client.PassTTL("service:a/1:2", "its number has not moved"))
	l.restart()

	truth := l.agent.Service(t, "a/1")
	if truth.Service != "new" || truth.Address != "203.0.113.7" || truth.Meta[model.MetaSource] != "gateway" || l.agent.Check(t, "service:a/1:1") != nil ||
		l.agent.Service(t, "a/1-sidecar-proxy").Proxy.DestinationServiceName != "new" {
		t.Errorf("the agent has %+v", truth)
	}
	services, err := client.Services()
	testenv.Must(t, err)
	single, _, err := client.Service("a/1", nil)
	testenv.Must(t, err)
	for _, s := range []*api.AgentService{services["a/1"], single} {
		if s.Service != "old" || s.Address != "192.0.2.1" || !slices.Equal(s.Tags, []string{"public"}) || len(s.Meta)+len(s.TaggedAddresses) > 0 {
			t.Errorf("the view has %+v", s)
		}
	}
	checks, err := client.Checks()
	if dropped := checks["service:a/1:1"]; err != nil || dropped.Status != "passing" || !strings.Contains(dropped.Output, "too slow") || checks["service:a/1:2"].ServiceName != "old" {
		t.Errorf("the view has %+v, %v", checks, err)
	}
	if sidecar := services["a/1-sidecar-proxy"]; sidecar.Address != "192.0.2.1" || sidecar.Port == 0 || sidecar.Proxy.DestinationServiceName != "old" {
		t.Errorf("the sidecar's view is %+v", sidecar)
	}
	testenv.WantText(t, l.want(200, "GET /v1/health/service/new", ""), "203.0.113.7")
	testenv.WantText(t, l.want(200, "GET "+exceptionsPath, ""), `"dropped_checks":1`, "too slow")

	testenv.Must(t, l.agent.Agent().ServiceDeregister("a/1"))
	l.engine.Resync()
	testenv.Eventually(t, "the record is gone", func() bool { return len(l.gateway.records.All()) == 0 })
}

func TestAServiceIsJudgedWithAllItsChecks(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	const web, vault = `{"Name":"web","Tags":["needy"],"Check":{}}`, `{"Name":"vault","Tags":["needy"]}`
	l.want(403, register, web)
	l.want(200, register, `{"Name":"web","Tags":["needy"],"Check":{"TTL":"1h"}}`)
	l.want(200, register, web) // its check is still there
	l.want(403, register+"?replace-existing-checks", web)
	testenv.WantText(t, l.want(403, register, `{"Name":"web","Check":{"TTL":"9h"}}`), "last check")
	l.proxy.Reset()
	l.want(200, registerCheck, `{"name":"second","service_id":"web","ttl":3600000000000}`)
	l.want(200, registerCheck, `{"Name":"second","ServiceID":"web","TTL":"9h"}`)
	l.want(200, "PUT /v1/agent/check/deregister/service:web", "")
	if writes := l.proxy.Calls("PUT"); !slices.Equal(writes, []string{"PUT check/register", "PUT check/deregister/second", "PUT check/deregister/service:web"}) {
		t.Errorf("writes are %q", writes)
	}

	l.want(200, register, vault)
	if l.agent.Service(t, "vault") != nil {
		t.Error("it was published without a check")
	}
	l.want(200, registerCheck, `{"ID":"v","Name":"sealed","ServiceID":"vault","TTL":"1h"}`)
	if l.agent.Service(t, "vault") == nil || l.agent.Check(t, "v") == nil {
		t.Error("the check did not complete it")
	}

	// A service from before the gateway keeps the checks that it has.
	testenv.Must(t, l.agent.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "early", Check: &api.AgentServiceCheck{TTL: "1h", Notes: "own"}}))
	l.want(200, register, `{"Name":"early","Tags":["needy"]}`)
	if notes := l.agent.Check(t, "service:early").Notes; notes != "own" {
		t.Errorf("its check was rewritten: %q", notes)
	}
}

func TestNomadIsRefusedOnceAndThenHeld(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	client := l.client("").Agent()
	const task = `{"ID":"_nomad-task-1","Name":"bad","Checks":[{"CheckID":"c","Name":"alive","TTL":"1h"}]}`
	l.want(403, register, task)
	l.want(200, register, task)
	l.restart()
	l.want(200, register, task)
	l.want(200, "PUT /v1/agent/check/update/c", `{"Status":"passing"}`)
	l.want(200, "PUT /v1/agent/service/maintenance/_nomad-task-1?enable=true", "")
	l.want(200, registerCheck, `{"ID":"d","Name":"d","ServiceID":"_nomad-task-1","TTL":"1h"}`)
	checks, err := client.Checks()
	if err != nil || len(l.proxy.Calls("PUT service/register")) > 0 || len(checks) != 2 || checks["c"].Status != "maintenance" || checks["c"].Name == "alive" {
		t.Fatalf("got %+v, %v, and writes %q", checks, err, l.proxy.Calls("PUT service/register"))
	}
	testenv.WantText(t, l.want(200, "GET "+exceptionsPath, ""), `"held":1`, "no bad names")
	l.want(200, register, `{"ID":"_nomad-server-1","Name":"bad-nomad"}`)
	l.want(403, register, `{"ID":"_nomad-server-2","Name":"bad"}`)

	nudged := func(id string) func() bool {
		return func() bool {
			services, err := client.Services()
			return err == nil && services[id].Meta[view.ResubmitKey] != ""
		}
	}
	l.setPolicy(`add_tags contains "v2"`)
	testenv.Eventually(t, "the held service is nudged", nudged("_nomad-task-1"))
	l.want(200, register, task)
	if nudged("_nomad-task-1")() || nudged("_nomad-server-1")() || l.agent.Check(t, "d") == nil {
		t.Error("it should now be registered, with both checks, and nothing nudged")
	}

	l.setPolicy(rules)
	testenv.Eventually(t, "it is reported", func() bool {
		return strings.Contains(l.logged(), "outdated, and left as it is: id=_nomad-task-1 reason=\"denied")
	})
	l.want(403, register, task)
	l.want(200, register, task)
	if nudged("_nomad-task-1")() || l.agent.Service(t, "_nomad-task-1") == nil {
		t.Error("a running service that is now denied must stay")
	}
	l.want(200, "PUT /v1/agent/service/deregister/_nomad-task-1", "")
	testenv.WantText(t, l.want(200, "GET "+exceptionsPath, ""), `"services":[]`)
}

func TestOnlyTheCallersTokenCounts(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{ACLs: true})
	token := l.agent.Token(t, "team", `service_prefix "bad" { policy = "write" } service_prefix "web" { policy = "write" } service "old" { policy = "write" }`).SecretID
	stranger := l.agent.Token(t, "stranger", `service_prefix "other" { policy = "write" } service "bad2" { policy = "write" }`).SecretID
	const task = `{"ID":"_nomad-task-1","Name":"bad","Check":{"CheckID":"c","TTL":"1h"}}`
	l.want(403, register, `{"Name":"web","Token":"`+token+`"}`)
	l.want(200, register+"?token="+token, `{"Name":"web","Connect":{"SidecarService":{"Token":"`+token+`","Check":{"TTL":"1h"}}}}`)
	l.want(200, register, `{"Name":"web2"}`, "Authorization", "Bearer "+token)
	testenv.WantText(t, l.want(403, register, `{"Name":"old"}`, tokenHeader, token), `renames "old" to "new"`)
	for range 2 {
		testenv.WantText(t, l.want(403, register, task), "Permission denied")
	}
	l.want(403, register, task, tokenHeader, token)
	l.want(200, register, task, tokenHeader, token)

	for line, body := range map[string]string{
		register: `{"ID":"_nomad-task-1","Name":"other"}`, register + "?": `{"ID":"_nomad-task-1","Name":"bad2"}`,
		"PUT /v1/agent/service/deregister/_nomad-task-1": "", "PUT /v1/agent/check/pass/c": "", "PUT /v1/agent/check/deregister/c": "",
	} {
		l.want(403, line, body, tokenHeader, stranger)
		l.want(403, line, body, tokenHeader, "unknown")
	}
	for _, path := range []string{"/v1/agent/services", "/v1/agent/checks", exceptionsPath} {
		if strings.Contains(l.want(200, "GET "+path, "", tokenHeader, stranger), "_nomad-task-1") || !strings.Contains(l.want(200, "GET "+path, "", tokenHeader, token), "_nomad-task-1") {
			t.Errorf("%s must show the held service to its own token alone", path)
		}
	}
	if kept := string(testenv.ReadFile(t, l.opts.DataDir+"/gateway.db")) + l.logged(); strings.Contains(kept, token) || strings.Contains(kept, testenv.RootToken) {
		t.Error("a token is in the store or the log")
	}
}

func TestTheEngineAndClientsKeepToTheirOwn(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.want(200, register, `{"Name":"client"}`)
	testenv.Must(t, l.engine.Publish(model.SourceInfo{Name: "files"}, providertest.Snapshot(model.Service{Name: "db", Checks: []model.Check{{ID: "c", TTL: "1h"}}}, model.Service{Name: "client"})))
	testenv.Eventually(t, "the engine has settled", func() bool {
		return l.engine.Status("db")[0].State == model.StateSynced && l.engine.Status("client")[0].State == model.StateConflict
	})
	for _, body := range []string{`{"Name":"db"}`, `{"Name":"DB"}`, `{"Name":"x","Check":{"CheckID":"C","TTL":"1h"}}`} {
		testenv.WantText(t, l.want(403, register, body), `source "files"`)
	}
	l.want(403, registerCheck, `{"Name":"c","TTL":"1h"}`)
	l.want(403, registerCheck, `{"Name":"d","ServiceID":"db","TTL":"1h"}`)

	twice, err := consul.New(consul.Options{Address: l.opts.Address})
	testenv.Must(t, err)
	defer twice.Close()
	_, err = twice.List(t.Context())
	testenv.WantError(t, err, "is a registrar gateway")
}

func TestBlockingQueriesPassAndLeaveRoomForWrites(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{}, func(o *Options) { o.AgentConnections = 8 }) // which makes three slots
	testenv.Eventually(t, "the limit is reported", func() bool { return strings.Contains(l.logged(), "http_max_conns_per_client") })
	client := l.client("")
	_, meta, err := client.Health().Service("web", "", false, nil)
	testenv.Must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var wg sync.WaitGroup
	wg.Go(func() {
		if entries, _, err := client.Health().Service("web", "", false, &api.QueryOptions{WaitIndex: meta.LastIndex}); err != nil || len(entries) != 1 {
			t.Errorf("the blocking query gave %v, %v", entries, err)
		}
	})
	logs, err := client.Agent().Monitor("debug", ctx.Done(), (&api.QueryOptions{}).WithContext(ctx))
	testenv.Must(t, err)
	second, hangUp := context.WithCancel(ctx)
	_, err = client.Agent().Monitor("debug", second.Done(), (&api.QueryOptions{}).WithContext(second))
	testenv.Must(t, err)
	testenv.Eventually(t, "the query waits", func() bool { return len(l.proxy.Calls("GET /v1/health/service/web?index")) > 0 })
	l.want(http.StatusTooManyRequests, "GET /v1/agent/monitor", "")
	l.want(http.StatusNotFound, "GET /v1/kv/k?index=99999&wait=10m", "") // the current value
	hangUp()
	testenv.Eventually(t, "a stream that has ended frees its slot", func() bool {
		l.want(http.StatusNotFound, "GET /v1/kv/free?index=99999&wait=1ms", "")
		return len(l.proxy.Calls("GET /v1/kv/free?index")) > 0
	})
	l.want(200, register, `{"Name":"web"}`)
	wg.Wait()
	if line := <-logs; line == "" {
		t.Error("the stream is empty")
	}
}

func TestConsulsCommands(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	run := func(args ...string) *testenv.Process {
		p := testenv.Start(t, ".", []string{"CONSUL_HTTP_ADDR=" + l.opts.Address, "CHECKPOINT_DISABLE=1"}, append([]string{testenv.Tool(t, "consul")}, args...)...)
		p.Wait()
		return p
	}
	file := t.TempDir() + "/web.hcl"
	testenv.WriteFile(t, file, `service { name = "web", check { ttl = "1h" }, connect { sidecar_service { check { ttl = "1h" } } } }`)
	run("services", "register", file)
	run("maint", "-enable", "-service=web")
	if s := l.agent.Service(t, "web"); s == nil || !slices.Equal(s.Tags, []string{"judged"}) || l.agent.Check(t, "_service_maintenance:web") == nil {
		t.Fatalf("the agent has %+v", s)
	}
	testenv.WantText(t, run("services", "register", "-name=bad").Stderr(), "no bad names")
	if run("services", "deregister", "-id=web"); l.agent.Service(t, "web") != nil {
		t.Error("it is still registered")
	}
}

func TestMutualTLS(t *testing.T) {
	certificates := testenv.NewCertificates(t)
	l := newLab(t, testenv.AgentOptions{}, func(o *Options) {
		o.Address, o.CertFile, o.KeyFile, o.ClientCAFile = "127.0.0.1:0", certificates.Cert, certificates.Key, certificates.CA
	})
	caller := consul.Options{Address: "https://" + l.listening(), CAFile: certificates.CA}
	if status, _ := request(t.Context(), caller, register, `{"Name":"who"}`); status != 0 {
		t.Errorf("without a certificate: %d", status)
	}
	caller.CertFile, caller.KeyFile = certificates.Cert, certificates.Key
	_, answer := request(t.Context(), caller, register, `{"Name":"who"}`)
	testenv.WantText(t, answer, `"address": "127.0.0.1"`, `"certificate": "localhost"`)

	lending := l.opts
	lending.Consul, lending.ClientCAFile, lending.DataDir = caller, "", t.TempDir()
	_, err := Start(t.Context(), lending)
	testenv.WantError(t, err, "client_ca_file")
	if info, err := os.Stat(l.opts.DataDir + "/gateway.db"); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the store: %v, %v", info, err)
	}
}
