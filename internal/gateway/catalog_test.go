package gateway

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

const (
	putCatalog    = "PUT /v1/catalog/register"
	deleteCatalog = "PUT /v1/catalog/deregister"
	putTxn        = "PUT /v1/txn"
)

const catalogRules = rules + `
deny contains $"{input.node.address} is outside" if { input.service.address == ""; startswith(input.node.address, "192.") }
deny contains "not in production" if { input.node.meta.env == "prod"; "beta" in input.service.tags }
deny contains "verify TLS" if { some c in input.service.checks; c.tls_skip_verify }
deny contains json.marshal(input.node) if "tell" in input.service.tags
set.checks[c.id].interval := "10s" if { some c in input.service.checks; c.interval == "1s" }
set.checks["default"] := {"tcp": "10.0.0.1:80", "interval": "5s"} if { "default" in input.service.tags; count(input.service.checks) == 0 }
reject_checks contains {"id": c.id, "reason": "too rare"} if { some c in input.service.checks; c.interval == "9h" }
`

// catalogLab is a lab that keeps what its observers are told.
type catalogLab struct {
	*lab
	mu     sync.Mutex
	events []string
}

// newCatalogLab sweeps only when a test asks it to, or the hooks change.
func newCatalogLab(t *testing.T, agent testenv.AgentOptions, configure ...func(*Options)) *catalogLab {
	t.Parallel()
	l := &catalogLab{}
	var states sync.Map
	note := func(parts ...any) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.events = append(l.events, strings.TrimSpace(fmt.Sprintln(parts...)))
	}
	l.lab = newLab(t, agent, func(o *Options) {
		o.Observers = []model.Observer{{
			Decision: func(_ model.SourceInfo, d model.Decision) { note(d.ID, d.Verdict, d.Result.Outcome) },
			Status: func(s model.Status) {
				if last, _ := states.Swap(s.ID, s.State); last != s.State { // each review repeats it
					note(s.ID, s.State)
				}
			},
		}}
		o.Sweep = time.Hour
		for _, change := range configure {
			change(o)
		}
	})
	l.setPolicy(catalogRules)
	l.awaitReview()
	return l
}

// wantEvents takes the events since it was last called.
func (l *catalogLab) wantEvents(want ...string) {
	l.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Equal(l.events, want) {
		l.Errorf("observers got %q, want %q", l.events, want)
	}
	l.events = nil
}

func (l *catalogLab) wantStates(want ...string) {
	l.Helper()
	var got []string
	for _, s := range l.gateway.Statuses() {
		got = append(got, s.ID+" "+string(s.State))
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		l.Errorf("the statuses are %q, want %q", got, want)
	}
}

// directly writes to the catalog behind the gateway's back.
func (l *catalogLab) directly(body string) {
	l.Helper()
	if status, answer := request(l.Context(), consul.Options{Address: l.agent.Address}, putCatalog, body, tokenHeader, testenv.RootToken); status != http.StatusOK {
		l.Fatal(answer)
	}
}

func (l *catalogLab) checksOn(node string) api.HealthChecks {
	checks, _, err := l.agent.Health().Node(node, nil)
	testenv.Must(l, err)
	return checks
}

// wantChecks takes each check as its ID, interval and status.
func (l *catalogLab) wantChecks(node string, want ...string) {
	l.Helper()
	var got []string
	for _, c := range l.checksOn(node) {
		got = append(got, fmt.Sprint(c.CheckID, " ", c.Definition.IntervalDuration, " ", c.Status))
	}
	if !slices.Equal(got, want) {
		l.Errorf("the checks are %q, want %q", got, want)
	}
}

func checkOf(service, id, definition string) string {
	return fmt.Sprintf(`{"Node":"n","ServiceID":%q,"CheckID":%q,"Name":"a check","Status":"passing","Definition":{"HTTP":"https://10.0.0.1/",%s}}`, service, id, definition)
}

func onNode(members string) string { return `{"Node":"n","SkipNodeUpdate":true,` + members + `}` }

func operation(kind, verb, object string) string {
	if kind == "Service" {
		return fmt.Sprintf(`{"Service":{"Verb":%q,"Node":"n","Service":%s}}`, verb, object)
	}
	return fmt.Sprintf(`{%q:{"Verb":%q,%[1]q:%[3]s}}`, kind, verb, object)
}

// asGoClient is a body as Consul's Go client encodes it, less a field that is newer than the agent.
func asGoClient[T any](body T) string {
	return strings.ReplaceAll(string(jsontree.Raw(body)), `"ExposedPort":0,`, "")
}

func txnOf(operations ...string) string { return "[" + strings.Join(operations, ",") + "]" }

func TestCatalogWritesAreJudgedInFull(t *testing.T) {
	l := newCatalogLab(t, testenv.AgentOptions{})
	l.directly(`{"ID":"11111111-1111-1111-1111-111111111111","Node":"n","Address":"10.0.0.1","NodeMeta":{"rack":"7"},
		"Service":{"Service":"web","Tags":["beta"]},"Check":` + checkOf("web", "c", `"Interval":"5s"`) + `}`)
	l.directly(`{"Node":"far","Address":"192.0.2.1"}`)
	insecure := checkOf("WEB", "c", `"tlsſkipverify":true`)
	for _, c := range []struct {
		status           int
		line, body, text string
	}{
		{403, putCatalog, `{"Node":"new","Address":"192.0.2.1","Service":{"Service":"a"}}`, `service "a" on node "new" denied: test: 192.0.2.1 is outside`},
		{403, putCatalog, `{"Node":"new","Address":"192.0.2.1","SkipNodeUpdate":true,"Service":{"Service":"a"}}`, "is outside"},
		{403, putCatalog, `{"Node":"11111111","Address":"192.0.2.1","SkipNodeUpdate":true,"Service":{"Service":"a"}}`, "is outside"},
		{403, putCatalog + "?dc=ignored", `{"Node":"FAR","Address":"10.0.0.2","skipnodeupdate":true,"Service":{"Service":"a"}}`, "is outside"},
		{403, putCatalog, onNode(`"Service":{"Service":"a","Tags":["tell"]}`), `{"address":"10.0.0.1","datacenter":"dc1","meta":{"rack":"7"},"name":"n"}`},
		{403, putCatalog, `{"Node":"new","Address":"10.0.0.3","Service":{"Service":"a","Tags":["tell"]}}`, `{"address":"10.0.0.3","datacenter":"dc1","meta":{},"name":"new"}`},
		{500, putCatalog, onNode(`"Datacenter":"dc9","Service":{"Service":"a"}`), "No path to datacenter"},
		{403, putCatalog, onNode(`"check":` + insecure), "verify TLS"},
		{403, putCatalog, onNode(`"Checks":[` + insecure + `],"Service":{"Service":"web"}`), "verify TLS"},
		{403, putCatalog, `{"Node":"n","Address":"192.0.2.1"}`, `service "web" on node "n" denied: test: 192.0.2.1 is outside`},
		{403, putCatalog, `{"Node":"n","Address":"192.0.2.1","Service":{"Service":"a","Address":"10.0.0.9"}}`, `service "web"`},
		{403, putCatalog, `{"Node":"n","Address":"10.0.0.1","NodeMeta":{"env":"prod"}}`, "not in production"},
		{403, putCatalog, onNode(`"Check":` + checkOf("web", "c", `"Interval":"9h"`)), "would lose its last check: test: too rare"},
		{400, putCatalog, onNode(`"Service":{"Service":"a","Meta":{"registrar-owner":"default"}}`), "reserved for registrar's marks"},
		{400, putCatalog, onNode(`"Service":{"ID":"_nomad-server-1","Service":"bad-nomad","Meta":{"registrar-source":"files"}}`), "reserved for registrar's marks"},
		{400, putCatalog, onNode(`"Check":{"Name":"d","ServiceID":"web","Notes":"[registrar:v1:ttl:0]"}`), "reserved for registrar's marks"},
		{400, putCatalog, onNode(`"Check":` + checkOf("web", "d", `"Interval":true`)), "Interval must be a string"},
		{400, putCatalog, onNode(`"Checks":[null]`), "a check must be an object"},
		{400, putCatalog, onNode(`"Address":1`), "Address in the body has the wrong type"},
		{403, putTxn, txnOf(operation("Check", "set", insecure)), "verify TLS"},
		{403, putTxn, txnOf(operation("Check", "cas", insecure)), "verify TLS"},
		{403, putTxn, txnOf(operation("Check", "set", checkOf("web", "c", `"Interval":"5s","IntervalDuration":"9h"`))), "last check"},
		{403, putTxn, txnOf(operation("Check", "delete", `{"Node":"n","CheckID":"c"}`), operation("Check", "set", checkOf("web", "d", `"Interval":"9h"`))), "last check"},
		{403, putTxn, txnOf(operation("Check", "delete", `{"Node":"n","CheckID":"c"}`), operation("Service", "set", `{"Service":"web","Tags":["needy"]}`)), "a check is required"},
		{403, putTxn, txnOf(operation("Node", "cas", `{"Node":"n","Address":"192.0.2.1"}`)), "is outside"},
		{403, putTxn, txnOf(operation("Service", "set", `{"Service":"a"}`), operation("Node", "set", `{"Node":"N","Address":"192.0.2.1"}`)), `service "a"`},
		{400, putTxn, `[{"KV":{"Verb":"get","Key":"k"},"Node":{"Verb":"delete","Node":{"Node":"n"}}}]`, "operation 0: it has more than one kind"},
	} {
		testenv.WantText(t, l.want(c.status, c.line, c.body), c.text)
	}
	if writes := l.proxy.Calls("PUT"); len(writes) > 0 {
		t.Fatalf("the agent got %q", writes)
	}

	// A node may change under a service that has its own address, even one that breaks a rule.
	l.directly(`{"Node":"far","Address":"192.0.2.1","Service":{"Service":"bad","Address":"10.0.0.5"}}`)
	l.want(200, putCatalog, `{"Node":"far","Address":"192.0.2.2","NodeMeta":{"env":"prod"}}`)
	l.want(200, putCatalog, `{"Node":"n","Address":"10.0.0.2"}`)
	l.want(200, putTxn, txnOf(operation("Service", "delete", `{"ID":"web","Service":"web"}`), operation("Node", "set", `{"Node":"n","Address":"192.0.2.1"}`)))
}

func TestEditsAreCarriedIntoTheCatalog(t *testing.T) {
	l := newCatalogLab(t, testenv.AgentOptions{})
	l.directly(`{"Node":"n","Address":"10.0.0.1"}`)
	// This is how Terraform's consul_service writes.
	every := func(id string, interval time.Duration) *api.HealthCheck {
		return &api.HealthCheck{Node: "n", CheckID: id, Name: id, ServiceID: "a", Status: "passing", Definition: api.HealthCheckDefinition{
			HTTP: "http://10.0.0.1/", Method: "GET", Header: map[string][]string{"Key": {"v"}}, Interval: api.ReadableDuration(interval), Timeout: api.ReadableDuration(time.Second),
		}}
	}
	l.setPolicy(strings.Replace(catalogRules, `"9h" }`, `"9h0m0s" }`, 2))
	l.awaitReview()
	l.want(200, putCatalog+"?dc=dc1", asGoClient(&api.CatalogRegistration{
		Datacenter: "dc1", Node: "n", Address: "10.0.0.1", SkipNodeUpdate: true, Checks: api.HealthChecks{every("quick", time.Second), every("rare", 9*time.Hour)},
		Service: &api.AgentService{ID: "a", Service: "old", Port: 80, Meta: map[string]string{"external-source": "terraform"}},
	}))
	l.wantChecks("n", "quick 10s passing")
	testenv.WantText(t, l.want(200, "GET /v1/health/service/new?tag=judged", ""), `"external-source"`, `"Key"`)
	l.wantEvents("/n/a allow written", "/n/a synced")

	l.setPolicy(catalogRules)
	l.awaitReview()
	l.events = nil
	rare, quick := operation("Check", "set", checkOf("a", "rare", `"Interval":"9h"`)), operation("Check", "set", checkOf("a", "second", `"Interval":"1s"`))
	testenv.WantText(t, l.want(409, putTxn, txnOf(rare, quick, `{"KV":{"Verb":"get","Key":"absent"}}`)), `"OpIndex":2`)
	l.wantEvents("/n/a allow not written")
	l.want(200, putTxn, txnOf(rare, quick))
	l.want(200, putTxn, txnOf(rare))
	l.wantChecks("n", "quick 10s passing", "second 10s passing")

	answer := l.want(200, putTxn, txnOf(operation("Service", "set", `{"Service":"b","Tags":["default"]}`)))
	if strings.Contains(answer, "CheckID") {
		t.Errorf("the answer has a result that was not asked for: %s", answer)
	}
	l.want(200, putCatalog, onNode(`"Service":{"Service":"c","Tags":["default"]}`))
	l.wantChecks("n", "b:default 5s critical", "c:default 5s critical", "quick 10s passing", "second 10s passing")
	l.want(200, putCatalog, onNode(`"Service":{"Service":"d"}`))
	testenv.WantText(t, l.want(403, putCatalog, onNode(`"Service":{"Service":"d","Tags":["default"]}`)), "which nothing runs")
}

func TestCatalogHeartbeatsAndDeletionsNeedNoHooks(t *testing.T) {
	l := newCatalogLab(t, testenv.AgentOptions{})
	whole := `{"Node":"n","Address":"192.0.2.1","Service":{"Service":"bad"},"Check":` + checkOf("bad", "c", `"TLSSkipVerify":true,"Interval":"60s","OutputMaxSize":9`) + `}`
	l.directly(whole)
	l.opts.QueueWait = time.Millisecond
	l.restartWith(func() { l.hooksLoaded = make(chan struct{}) })

	// This is how consul-esm reports.
	report := func(check api.HealthCheck, status string) string {
		check.Status, check.Output = status, "HTTP GET: "+status
		return asGoClient(api.TxnOps{{Check: &api.CheckTxnOp{Verb: api.CheckCAS, Check: check}}})
	}
	read := *l.checksOn("n")[0]
	l.want(200, putTxn, report(read, "warning"))
	l.wantChecks("n", "c 1m0s warning")
	read.Definition.HTTP = "http://before" // a report on a version that has since been replaced
	l.want(409, putTxn, report(read, "critical"))
	l.want(200, putCatalog, whole)
	l.wantChecks("n", "c 1m0s passing")
	l.want(200, putCatalog, onNode(`"Check":{"CheckID":"c","ServiceID":"bad","Status":"critical"}`))
	l.want(200, putTxn, txnOf(operation("Check", "set", `{"Node":"n","CheckID":"externalNodeHealth","Name":"External Node Status"}`)))
	testenv.WantText(t, l.want(503, putCatalog, whole), "have not loaded")

	l.proxy.Reset()
	l.want(200, putTxn, `[{"KV":{"Verb":"set","Key":"vault/a"},"Node":null,"Service":null,"Check":null}]`)
	l.want(200, putTxn, txnOf(operation("Service", "get", `{"ID":"bad","Service":"bad"}`), operation("Check", "delete", `{"Node":"n","CheckID":"c"}`)))
	l.want(200, deleteCatalog, `{"Node":"n","ServiceID":"bad"}`)
	testenv.WantText(t, l.want(400, deleteCatalog, `{"Node":`), "Request decode failed")
	limit := consulwire.MaxOperations(l.agent.Release())
	for _, n := range []int{limit + 1, 5000} {
		tooMany := txnOf(slices.Repeat([]string{operation("Service", "set", `{"Service":"a"}`)}, n)...)
		testenv.WantText(t, l.want(413, putTxn, tooMany), fmt.Sprintf("registrar: Transaction contains too many operations (%d > %d)", n, limit))
	}
	if reads := l.proxy.Calls("GET"); len(reads) > 0 {
		t.Errorf("the gateway read %q", reads)
	}
	l.wantEvents()
}

func TestCatalogWritesAreRecorded(t *testing.T) {
	l := newCatalogLab(t, testenv.AgentOptions{})
	l.want(200, register, `{"ID":"n/web","Name":"web"}`)
	l.wantEvents("n/web allow written", "n/web synced")
	for _, node := range []string{"n", "m", "o"} {
		l.want(200, putCatalog, `{"Node":"`+node+`","Address":"10.0.0.1","Service":{"Service":"web"}}`)
		l.wantEvents("/"+node+"/web allow written", "/"+node+"/web synced")
	}
	l.want(403, putTxn, txnOf(operation("Service", "set", `{"Service":"a"}`), operation("Service", "set", `{"ID":"WEB","Service":"bad"}`)))
	l.wantEvents("/n/web deny not written", "/n/web retained", "/n/a allow not written")
	for range 50 {
		l.want(403, putCatalog, onNode(`"Service":{"Service":"bad"}`))
	}
	if lines := strings.Count(l.logged(), "refused: id=/n/bad"); lines == 0 || lines > 6 {
		t.Errorf("50 refusals took %d lines", lines)
	}
	l.wantStates("/m/web synced", "/n/bad denied", "/n/web retained", "/o/web synced", "n/web synced")

	l.want(409, putTxn, txnOf(operation("Node", "delete-cas", `{"Node":"n","ModifyIndex":1}`)))
	l.want(200, deleteCatalog, `{"Node":"m","CheckID":"web"}`)
	l.want(200, deleteCatalog, `{"Datacenter":"dc1","Node":"O","ServiceID":"web"}`)
	l.wantStates("/m/web synced", "/n/bad denied", "/n/web retained", "n/web synced")
	l.want(200, putTxn, txnOf(operation("Node", "delete", `{"Node":"n"}`)))
	l.events = nil
	l.want(200, deleteCatalog, `{"Node":"m"}`)
	l.wantEvents("/m/web gone")
	l.wantStates("n/web synced")

	// A write whose answer is lost is neither repeated nor answered.
	l.proxy.Reset()
	l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if r.Method == http.MethodPut {
			panic(http.ErrAbortHandler)
		}
		agent.ServeHTTP(w, r)
	})
	l.want(0, putCatalog, `{"Node":"n","Address":"10.0.0.1","Service":{"Service":"web"}}`)
	l.wantEvents("/n/web allow unknown", "/n/web pending")
	if writes := l.proxy.Calls("PUT"); len(writes) != 1 {
		t.Errorf("the agent got %q", writes)
	}
}

func TestTheRatchetInTheCatalog(t *testing.T) {
	l := newCatalogLab(t, testenv.AgentOptions{})
	at := func(address, id string, port int) string {
		return fmt.Sprintf(`{"Node":"n","Address":%q,"Service":{"ID":%q,"Service":"web","Port":%d}}`, address, id, port)
	}
	l.want(200, putCatalog, at("10.0.0.1", "ours", 1))
	l.directly(at("10.0.0.1", "theirs", 1))
	l.setRatchet(`deny contains $"not on {input.node.address}" if input.source.attributes.catalog_node == "n"`)

	l.want(200, putCatalog, at("10.0.0.1", "ours", 2))
	l.want(200, putCatalog, at("10.0.0.1", "ours", 3))
	testenv.WantText(t, l.want(403, putCatalog, at("10.0.0.2", "ours", 3)), "not on 10.0.0.2")
	l.want(403, putCatalog, at("10.0.0.1", "theirs", 2))
	l.want(403, putCatalog, at("10.0.0.1", "new", 1))
}

func TestCatalogWritesAndRights(t *testing.T) {
	l := newCatalogLab(t, testenv.AgentOptions{ACLs: true})
	l.directly(`{"Node":"n","Address":"10.0.0.1","Service":{"Service":"web"},"Check":` + checkOf("web", "c", `"Interval":"5s"`) + `}`)
	as := func(name, rules string) []string {
		return []string{tokenHeader, l.agent.Token(t, name, rules).SecretID}
	}
	owner := as("owner", `node "n" { policy = "read" } service "web" { policy = "write" }`)
	reader := as("reader", `node "n" { policy = "read" } service "web" { policy = "read" }`)
	blind := as("blind", `service "web" { policy = "write" }`)

	insecure, rare := onNode(`"Check":`+checkOf("web", "d", `"TLSSkipVerify":true`)), txnOf(operation("Check", "set", checkOf("web", "d", `"Interval":"9h"`)))
	for line, body := range map[string]string{putCatalog: insecure, putTxn: rare} {
		if answer := l.want(403, line, body, reader...); answer != "Permission denied" {
			t.Errorf("a reader was told %q", answer)
		}
	}
	l.want(403, putCatalog, onNode(`"Service":{"Service":"web"}`), reader...)
	l.wantStates()
	testenv.WantText(t, l.want(403, putCatalog, insecure, blind...), "needs node:read")
	testenv.WantText(t, l.want(403, putCatalog, onNode(`"Service":{"Service":"web"}`), blind...), "needs node:read")
	l.want(200, putCatalog, `{"Node":"n","Address":"10.0.0.1","Service":{"Service":"web"}}`, blind...)
	l.want(200, putCatalog, onNode(`"Check":{"CheckID":"c","ServiceID":"web","Status":"warning"}`), blind...)
	testenv.WantText(t, l.want(403, putCatalog, insecure, owner...), "verify TLS")
	l.want(403, deleteCatalog, `{"Node":"n","ServiceID":"web"}`, reader...)
	l.wantStates("/n/web retained")
	l.want(200, deleteCatalog, `{"Node":"n","ServiceID":"web"}`, owner...)
	l.wantStates()
}

func TestACatalogEntryCanBeSentBackWithItsMarks(t *testing.T) {
	l := newCatalogLab(t, testenv.AgentOptions{})
	l.want(200, register, `{"Name":"web","EnableTagOverride":true,"Check":{"TTL":"1h"}}`)
	var node *api.CatalogNode
	testenv.Eventually(t, "the catalog has it", func() bool {
		node, _, _ = l.agent.Catalog().Node("lab", nil)
		return node != nil && node.Services["web"] != nil
	})
	web := node.Services["web"]
	web.Tags = []string{"leader"}
	_, err := l.client("").Catalog().Register(&api.CatalogRegistration{Node: "lab", SkipNodeUpdate: true, Service: web}, nil)
	testenv.Must(t, err)
	testenv.WantText(t, l.want(200, "GET /v1/catalog/service/web?tag=leader", ""), `"registrar-source"`)

	web.Meta[model.MetaSource] = "files"
	_, err = l.client("").Catalog().Register(&api.CatalogRegistration{Node: "lab", SkipNodeUpdate: true, Service: web}, nil)
	testenv.WantError(t, err, "reserved for registrar's marks")
}

// BenchmarkKVTransaction sets one value by a transaction and by a plain write, in turn directly and through the gateway.
func BenchmarkKVTransaction(b *testing.B) {
	l := newLab(b, testenv.AgentOptions{}, func(o *Options) { o.Consul.Address = o.Host.(*lab).agent.Address })
	for _, size := range []int{1 << 10, 256 << 10} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			ops := api.TxnOps{{KV: &api.KVTxnOp{Verb: api.KVSet, Key: "k", Value: make([]byte, size)}}}
			clients := []*api.Client{l.agent.Client, l.client("")}
			var txn, put [2]time.Duration
			for i := range 400 {
				started := time.Now()
				_, _, _, err := clients[i%2].Txn().Txn(ops, nil)
				testenv.Must(b, err)
				between := time.Now()
				_, err = clients[i%2].KV().Put(&api.KVPair{Key: "k", Value: ops[0].KV.Value}, nil)
				testenv.Must(b, err)
				txn[i%2], put[i%2] = txn[i%2]+between.Sub(started), put[i%2]+time.Since(between)
			}
			b.ReportMetric(txn[1].Seconds()/txn[0].Seconds(), "txn-ratio")
			b.ReportMetric(put[1].Seconds()/put[0].Seconds(), "put-ratio")
		})
	}
}
