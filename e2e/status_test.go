package e2e

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/status"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// running is a daemon whose admin listener is open.
type running struct {
	*project
	*testenv.Process
	admin string
}

func (p *project) daemon(args ...string) running {
	process := p.start(append([]string{"run", "--resync=100ms"}, args...)...)
	process.AwaitLog(p.t, " started: ", 1) // the listener opens earlier
	return running{p, process, process.Logged(p.t, "admin")}
}

// call makes a request, and returns its status, or 0 and the error. header is names and values.
func call(config *tls.Config, method, url string, header ...string) (int, string) {
	req, err := http.NewRequest(method, url, nil)
	if err != nil {
		return 0, err.Error()
	}
	for i := 0; i < len(header); i += 2 {
		if req.Header.Set(header[i], header[i+1]); header[i] == "Host" {
			req.Host = header[i+1]
		}
	}
	resp, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return 0, err.Error()
	}
	defer func() { _ = resp.Body.Close() }()
	body, _ := io.ReadAll(resp.Body)
	return resp.StatusCode, string(body)
}

func (r running) get(path string) (int, string) { return call(nil, "GET", "http://"+r.admin+path) }

func (r running) status() (s status.Status) {
	_, body := r.get("/v1/status")
	testenv.Must(r.t, json.Unmarshal([]byte(body), &s))
	return s
}

// await waits until services are in the given states, each with a reason that holds the rest of the text.
func (r running) await(want map[string]string) {
	r.t.Helper()
	testenv.Eventually(r.t, fmt.Sprint("the states are ", want), func() bool {
		missing := maps.Clone(want)
		for _, s := range r.status().Services {
			if state, reason, _ := strings.Cut(want[s.ID], " "); s.State == model.State(state) && strings.Contains(s.Reason, reason) {
				delete(missing, s.ID)
			}
		}
		return len(missing) == 0
	})
}

func (r running) gateway() *api.Agent {
	client, err := api.NewClient(&api.Config{Address: r.Logged(r.t, "address")})
	testenv.Must(r.t, err)
	return client.Agent()
}

const shopPolicy = `package registrar.shop

deny contains "a team is required" if not input.service.meta.team

set.address := "203.0.113.7" if "public" in input.service.tags

add_tags contains $"team-{input.service.meta.team}" if input.service.meta.team
`

// everyState runs a daemon that has a service in each state that lasts.
func everyState(t *testing.T, more map[string]string) (running, *testenv.Agent) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	testenv.Must(t, agent.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "cache"}))
	files := map[string]string{
		"policy.d/shop.rego": shopPolicy,
		"services/web.hcl": `service { name = "web", address = "10.0.0.5", port = 8080, tags = ["public"], meta { team = "shop" }
			check { ttl = "1h", status = "passing" } }`,
		"services/search.hcl":  `service { name = "search", port = 9200, meta { team = "shop" }, check { ttl = "1h" } }`,
		"services/billing.hcl": `service { name = "billing", port = 7000, meta { team = "pay" } }`,
		"services/cache.hcl":   `service { name = "cache", port = 6379, meta { team = "shop" } }`,
		"services/db.hcl":      `service { name = "db", port = 5432 }`,
		"registrar.hcl": `policy_paths = ["policy.d"]
			data_dir = "data"
			source "file" "apps" { paths = ["services"] }
			policy "naming" {}
			gateway { address = "127.0.0.1:0" }
			` + more["registrar.hcl"],
	}
	delete(more, "registrar.hcl")
	maps.Copy(files, more)
	r := newProject(t, agent.Address, files).daemon("--config=registrar.hcl")
	r.await(map[string]string{"billing": "synced"})
	r.write("services/billing.hcl", `service { name = "billing", port = 7000 }`)
	testenv.Must(t, r.gateway().ServiceRegister(&api.AgentServiceRegistration{Name: "orders", Meta: map[string]string{"team": "shop"}}))
	batch := &api.AgentServiceRegistration{ID: "_nomad-task-batch", Name: "batch"}
	testenv.WantError(t, r.gateway().ServiceRegister(batch), "403")
	testenv.Must(t, r.gateway().ServiceRegister(batch))
	r.await(map[string]string{
		"web": "synced", "search": "synced", "orders": "synced", "db": "denied a team is required", "cache": "conflict did not register",
		"billing": "retained a team is required", "_nomad-task-batch": "held a team is required",
	})
	testenv.Eventually(t, "the health of orders is known", func() bool { return r.status().Select("orders")[0].Health != "" })
	return r, agent
}

func TestStatusSaysWhyAServiceIsNotInConsul(t *testing.T) {
	r, agent := everyState(t, map[string]string{"services/secret.hcl": `service {
		name = "secret", token = "hunter2", meta { team = "shop" }
		check { http = "http://me:hunter2@127.0.0.1:0/", interval = "1h", header { Authorization = ["hunter2"] } } }`})
	testenv.WantError(t, r.gateway().ServiceRegister(&api.AgentServiceRegistration{Name: "script"}), "403")
	r.await(map[string]string{"script": "denied a team is required", "secret": "synced"})
	ask := func(exit int, args ...string) string {
		return regexp.MustCompile(` +`).ReplaceAllString(r.run(exit, append([]string{"status", "--admin-addr", r.admin}, args...)...), " ")
	}

	testenv.WantText(t, ask(2, "cache"), "its ID is registered without registrar (as cache, passing)")
	all := ask(2)
	if !regexp.MustCompile(`(?s)^SERVICE.*\ncache conflict.*\ndb denied apps - \d+s shop: a team is required\n.*billing retained.*batch held.*search synced.*web synced`).MatchString(all) {
		t.Errorf("problems are not first:\n%s", all)
	}
	testenv.WantText(t, all, `check "service:search" is critical`, "9 services: 1 conflict, 2 denied, 1 retained, 1 held, 4 synced",
		"source apps (file): ok, 6 services", "consul "+agent.Release()+" on node lab", "compat (enforce), naming (enforce), shop (enforce)", "(start): ok", ", ready")
	testenv.WantText(t, ask(0, "WEB"), "services/web.hcl:1", `~ address: "10.0.0.5" -> "203.0.113.7" (shop)`, "as web at 203.0.113.7:8080, passing")
	testenv.WantText(t, ask(1, "batch"), "_nomad-task-batch: held", "denied: shop: a team is required", "not registered")

	_, page := r.get("/")
	_, metrics := r.get("/metrics")
	detail := ask(0, "secret", "--format=json")
	if testenv.WantText(t, detail, `"submitted"`, "<redacted>"); strings.Contains(detail+page+metrics+all, "hunter2") {
		t.Error("a secret is shown")
	}

	r.write("services/late.hcl", `service { name = "late"`)
	r.write("policy.d/shop.rego", "package registrar.shop\ndeny contains")
	r.AwaitLog(t, "reload failed", 1)
	r.AwaitLog(t, "late.hcl", 1)
	testenv.WantText(t, ask(2, "late"), "source apps: services/late.hcl:1", "the last reload failed", "shop.rego:2", "skipped services/late.hcl: it has an error")
	testenv.WantText(t, ask(2, "nonesuch"), `no source declares a service with the ID or name "nonesuch"`)

	r.write("broken.hcl", "admin {")
	testenv.WantText(t, ask(0, "web", "--config=broken.hcl"), "going on without the configuration", "web: synced")
	r.env = append(r.env, "REGISTRAR_ADMIN_ADDR=")
	testenv.WantText(t, r.run(2, "status", "--config=broken.hcl"), "broken.hcl:1", "give --admin-addr")
	r.write("typo.hcl", `admin { address = "`+r.admin+`" }`+"\nprobe_tls \"db\" { host = 1 }")
	testenv.WantText(t, r.run(0, "status", "web", "--config=typo.hcl"), "typo.hcl:2", "web: synced")
	if n := strings.Count(r.Stderr(), "service denied: id=db"); n != 1 {
		t.Errorf("a denial that stands was logged %d times", n)
	}

	r.write("policy.d/shop.rego", shopPolicy)
	r.write("registrar.hcl", string(testenv.ReadFile(t, r.path("registrar.hcl")))+`owner = "other"`)
	r.AwaitLog(t, "only with a restart", 1)
	testenv.Eventually(t, "status says so too", func() bool { return len(r.status().Reload.NeedsRestart) > 0 })
	testenv.WantText(t, ask(2), "owner has changed, and takes effect only after a restart")
	r.Stop(t)
	testenv.WantText(t, ask(2), "no registrar answers at "+r.admin)
}

func TestACatalogThatRefusesIsNoticed(t *testing.T) {
	cluster := testenv.NewCluster(t, 1, testenv.AgentOptions{As: "1.15.10"})
	agent := cluster.Client
	old, current := agent.Token(t, "old", minimalRules(t, "client")), agent.Token(t, "current", minimalRules(t, "client"))
	p := newProject(t, agent.Address, map[string]string{"services/web.hcl": ttlService("web", "v1"), "services/old.hcl": ttlService("old", "v1"), "token": old.SecretID})
	p.env = append(p.env, "CONSUL_HTTP_TOKEN_FILE=token")
	r := p.daemon("services")
	r.await(map[string]string{"web": "synced", "old": "synced"})
	r.Stop(t)

	// The token changes while registrar is stopped, and a new data directory knows nothing of that. So the agent goes on with one that is gone.
	p.write("token", current.SecretID)
	_, err := agent.ACL().TokenDelete(old.AccessorID, nil)
	testenv.Must(t, err)
	p.write("registrar.hcl", `gateway { address = "127.0.0.1:0" }`)
	r = p.daemon("--config=registrar.hcl", "--data-dir=data", "services")
	testenv.Must(t, agent.Agent().UpdateTTL("service:web", "", "pass"))
	testenv.Eventually(t, "the catalog follows again", func() bool { return isPassingInCatalog(t, agent, "web") })
	p.remove("services/old.hcl")
	testenv.Eventually(t, "old has left the catalog, which before 1.15 the agent cannot bring about", func() bool {
		instances, _, err := agent.Catalog().Service("old", "", nil)
		return err == nil && len(instances) == 0
	})

	// Nothing can mend a client's service whose token is gone.
	theirs := agent.Token(t, "theirs", minimalRules(t, "client"))
	testenv.Must(t, r.gateway().ServiceRegisterOpts(&api.AgentServiceRegistration{Name: "client", Check: &api.AgentServiceCheck{TTL: "1h"}},
		api.ServiceRegisterOpts{Token: theirs.SecretID}))
	_, err = agent.ACL().TokenDelete(theirs.AccessorID, nil)
	testenv.Must(t, err)
	testenv.Must(t, agent.Agent().UpdateTTL("service:client", "", "pass"))
	r.await(map[string]string{"web": "synced", "client": "failing the catalog does not follow the status of its checks"})

	cluster.Servers[0].Stop()
	p.write("services/db.hcl", ttlService("db", "v1"))
	r.await(map[string]string{"web": "synced", "db": "pending the agent has it, but the catalog cannot be read"})
	testenv.WantText(t, p.run(2, "status", "--admin-addr", r.admin), "provider consul: the catalog cannot be read", "the catalog could not be read ")
}

func isPassingInCatalog(t *testing.T, agent *testenv.Agent, name string) bool {
	instances, _, err := agent.Health().Service(name, "", true, nil)
	testenv.Must(t, err)
	return len(instances) == 1
}

// minimalRules is the manual's ACL policy.
func minimalRules(t *testing.T, node string) string {
	manual := testenv.ReadFile(t, filepath.Join(testenv.Root(), "docs", "operations.md"))
	rules := regexp.MustCompile("(?s)```hcl\n(service_prefix .*?)```").FindSubmatch(manual)
	if rules == nil {
		t.Fatal("the manual has no ACL policy")
	}
	return strings.ReplaceAll(string(rules[1]), "NODE", node)
}

func TestReadiness(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	agent.Stop()
	r := newProject(t, agent.Address, nil).daemon("services")
	awaitReadiness := func(code int, text string) {
		testenv.Eventually(t, "/readyz says "+text, func() bool { got, body := r.get("/readyz"); return got == code && body == text })
		if got, _ := r.get("/healthz"); got != 200 {
			t.Errorf("/healthz answers %d", got)
		}
	}
	awaitReadiness(503, "source files has not been read\nprovider consul is not synced\n")
	r.write("services/web.hcl", ttlService("web", "v1"))
	r.write("services/bad.hcl", "service {")
	awaitReadiness(503, "provider consul is not synced\n")
	testenv.Must(t, agent.Start())
	if awaitReadiness(200, "ready\n"); agent.Service(t, "web") == nil {
		t.Error("it was ready before web was registered")
	}
	agent.Stop()
	awaitReadiness(503, "provider consul is not synced\n")
}

func TestTheAdminListenerIsGuarded(t *testing.T) {
	p := newProject(t, "", map[string]string{"services/web.hcl": ttlService("web", "v1"), "token": "sesame\n"})
	testenv.WantText(t, p.run(2, "run", "--admin-addr=0.0.0.0:0", "services"), "admin.token_file or admin.client_ca_file must be set")

	testenv.WantText(t, p.run(2, "run", "--admin-addr=127.0.0.1", "services"), "is not host:port")

	open := p.daemon("services")
	testenv.WantText(t, p.run(2, "run", "--admin-addr", open.admin, "services"), "the admin listener", "in use")
	p.write("registrar.hcl", `admin {
		token_file = "token"
		hosts = ["ops.example"]
		pprof = true
	}`)
	locked := p.daemon("--config=registrar.hcl", "services")
	const bearer, basic = "Bearer sesame", "Basic OnNlc2FtZQ=="
	for _, test := range []struct {
		to                 running
		line, host, secret string
		want               int
	}{
		{open, "GET /v1/status", "localhost:1", "", 200},
		{open, "GET /", "[::1]", "", 200},
		{open, "GET /", "rebound.example", "", 421},
		{open, "GET /healthz", "localhost.example", "", 421},
		{open, "GET /metrics", "192.0.2.1", "", 421},
		{open, "POST /v1/status", "", "", 405},
		{open, "DELETE /", "", "", 405},
		{open, "GET /debug/pprof/heap", "", "", 404},
		{locked, "GET /healthz", "", "", 401},
		{locked, "GET /metrics", "", "Bearer sesam", 401},
		{locked, "GET /metrics", "", bearer, 200},
		{locked, "GET /", "OPS.example:80", basic, 200},
		{locked, "GET /", "rebound.example", bearer, 421},
		{locked, "GET /debug/pprof/heap", "", bearer, 200},
	} {
		method, path, _ := strings.Cut(test.line, " ")
		if got, body := call(nil, method, "http://"+test.to.admin+path, "Host", test.host, "Authorization", test.secret); got != test.want {
			t.Errorf("%s for %q with %q: %d %.100s", test.line, test.host, test.secret, got, body)
		}
	}
	testenv.WantText(t, p.run(2, "status", "--admin-addr", locked.admin), "401")
	testenv.WantText(t, p.run(2, "status", "--admin-addr", locked.admin, "--config=registrar.hcl"), "1 service: 1 pending")

	socket := p.start("run", "--admin-addr=unix://admin.sock", "services")
	socket.AwaitLog(t, "started", 1)
	testenv.WantText(t, p.run(2, "status", "--admin-addr=unix://admin.sock"), "provider consul")
}
