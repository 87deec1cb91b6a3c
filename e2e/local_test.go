package e2e

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/consul/api"
	"github.com/miekg/dns"

	"github.com/policy-registrar/registrar/internal/testenv"
)

const onFreePorts = `
gateway { address = "127.0.0.1:0" }
local {
  http = "127.0.0.1:0"
  dns  = "127.0.0.1:0"
}
`

// doors are where a catalog is reached.
type doors struct{ gateway, http, dns string }

func startDev(p *project, args ...string) (*testenv.Process, doors) {
	process := p.start(append([]string{"dev", "--config=registrar.hcl"}, args...)...)
	var found []string
	testenv.Eventually(p.t, "it prints its addresses", func() bool {
		found = regexp.MustCompile(`gateway +(\S+)\ncatalog +(\S+)\ndns +(\S+)\nstatus +http://\S+\nTry:\n`).FindStringSubmatch(process.Stdout())
		return found != nil
	})
	return process, doors{found[1], found[2], found[3]}
}

func clientOf(t *testing.T, address string) *api.Client {
	client, err := api.NewClient(&api.Config{Address: address})
	testenv.Must(t, err)
	return client
}

func resolve(t *testing.T, server, network, name string, kind uint16) *dns.Msg {
	reply, _, err := (&dns.Client{Net: network}).Exchange(new(dns.Msg).SetQuestion(name, kind), server)
	testenv.Must(t, err)
	return reply
}

// play runs one script through Consul's CLI, its Go client and DNS, and returns what it saw.
func play(t *testing.T, d doors) (seen []string) {
	writer, reader := clientOf(t, d.gateway), clientOf(t, d.http)
	cli := func(args ...string) {
		seen = append(seen, testenv.Run(t, ".", []string{"CONSUL_HTTP_ADDR=" + d.gateway, "CHECKPOINT_DISABLE=1"}, append([]string{testenv.Tool(t, "consul")}, args...)...))
	}
	look := func(step string) {
		entries, _, err := reader.Health().Service("web", "v1", true, nil)
		testenv.Must(t, err)
		for _, e := range entries {
			step += fmt.Sprint(" ", e.Service.ID, e.Service.Tags, e.Service.Port, e.Checks.AggregatedStatus())
		}
		for _, q := range []dns.Question{
			{Name: "web.service.consul.", Qtype: dns.TypeA}, {Name: "V1.Web.service.dc1.consul.", Qtype: dns.TypeAAAA},
			{Name: "_web._tcp.service.consul.", Qtype: dns.TypeSRV}, {Name: "_web._v2.consul.", Qtype: dns.TypeSRV}, {Name: "example.org.", Qtype: dns.TypeA},
		} {
			reply := resolve(t, d.dns, "tcp", q.Name, q.Qtype)
			var records []string
			for _, record := range reply.Answer {
				records = append(records, record.String())
			}
			slices.Sort(records)
			step += fmt.Sprint("\n", q.Name, reply.Rcode == dns.RcodeSuccess, records)
		}
		seen = append(seen, step)
	}

	testenv.Must(t, writer.Agent().ServiceRegister(&api.AgentServiceRegistration{
		ID: "web/1", Name: "web", Address: "192.0.2.1", Port: 80, Tags: []string{"v1"}, Weights: &api.AgentWeights{Passing: 5, Warning: 2},
		Check: &api.AgentServiceCheck{CheckID: "c", TTL: "1h", Status: "passing"},
	}))
	cli("services", "register", "-name=web", "-id=web-2", "-address=2001:db8::2", "-port=81", "-tag=v1", "-tag=v2")
	look("registered")
	testenv.Must(t, writer.Agent().WarnTTL("c", ""))
	look("warning")

	_, meta, err := reader.Health().Checks("web", nil)
	testenv.Must(t, err)
	woken := make(chan string)
	go func() {
		checks, _, err := reader.Health().Checks("web", &api.QueryOptions{WaitIndex: meta.LastIndex})
		woken <- fmt.Sprint("woken: ", checks.AggregatedStatus(), err)
	}()
	testenv.Must(t, reader.Agent().UpdateTTL("c", "broken", "critical"))
	seen = append(seen, <-woken)
	look("failed")

	cli("maint", "-enable", "-service=web-2", "-reason=why")
	cli("maint")
	look("in maintenance")
	cli("maint", "-disable", "-service=web-2")
	cli("maint", "-enable")
	look("the node in maintenance")
	cli("maint", "-disable")
	cli("services", "deregister", "-id=web/1")
	look("deregistered")

	// Replacing checks, with a sidecar and in maintenance.
	for _, id := range []string{"old", "new"} {
		testenv.Must(t, writer.Agent().ServiceRegisterOpts(&api.AgentServiceRegistration{
			Name: "db", Port: 82, Check: &api.AgentServiceCheck{CheckID: id, TTL: "1h"},
			Connect: &api.AgentServiceConnect{SidecarService: &api.AgentServiceRegistration{Check: &api.AgentServiceCheck{CheckID: id + "-proxy", TTL: "1h"}}},
		}, api.ServiceRegisterOpts{ReplaceExistingChecks: true}))
		checks, err := reader.Agent().Checks()
		testenv.Must(t, errors.Join(err, writer.Agent().EnableServiceMaintenance("db", "")))
		seen = append(seen, fmt.Sprint(slices.Sorted(maps.Keys(checks))))
	}
	instances, _, err := reader.Catalog().Service("web", "", nil)
	testenv.Must(t, err)
	return append(seen, fmt.Sprint(instances[0].ServiceID, instances[0].ServiceName, instances[0].ServiceAddress, instances[0].ServicePort, len(instances)))
}

func TestTheBuiltInCatalogAnswersAsConsulDoes(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{DNS: true})
	_, dev := startDev(newProject(t, "", map[string]string{"registrar.hcl": onFreePorts}))
	want := play(t, doors{agent.Address, agent.Address, agent.DNSAddress})
	testenv.WantText(t, strings.Join(want, "\n"), "192.0.2.1", "1 2 80", "woken: critical")
	if diff := cmp.Diff(want, play(t, dev)); diff != "" {
		t.Error(diff)
	}
}

func TestDev(t *testing.T) {
	var many strings.Builder
	for i := range 60 {
		fmt.Fprintf(&many, "service { name = \"many\", id = \"m%d\", address = \"192.0.2.%d\" }\n", i, i+1)
	}
	p := newProject(t, "", map[string]string{
		"registrar.hcl": onFreePorts + "data_dir = \"data\"\npolicy_paths = [\"policy.d\"]\n", "policy.d/p.rego": "package registrar.p\nadd_tags contains \"one\"",
		"services/web.hcl": ttlService("web", "v1"), "services/many.hcl": many.String(),
	})
	process, d := startDev(p, "services")
	reader := clientOf(t, d.http)
	tagged := func(tag string) func() bool {
		return func() bool { found, _, _ := reader.Catalog().Service("web", tag, nil); return len(found) == 1 }
	}
	testenv.Eventually(t, "web is registered", tagged("one"))
	p.write("policy.d/p.rego", "package registrar.p\nadd_tags contains \"two\"")
	testenv.Eventually(t, "the saved policy is in force", tagged("two"))
	testenv.WantText(t, process.Stdout(), "~ web: allowed, rewritten  (services/web.hcl)\n    + tags: \"two\"  (p)")
	testenv.WantError(t, reader.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "unjudged"}), "501", "gateway")
	testenv.Eventually(t, "TCP has every answer", func() bool { return len(resolve(t, d.dns, "tcp", "many.service.consul.", dns.TypeA).Answer) == 60 })
	if !resolve(t, d.dns, "udp", "many.service.consul.", dns.TypeA).Truncated {
		t.Error("60 answers fit in UDP")
	}

	wantDiscovery(p, d.http, `"__address__":"127.0.0.1:80"`, ",v1,two,")

	// What was acknowledged survives a kill.
	client := clientOf(t, d.gateway).Agent()
	testenv.Must(t, client.ServiceRegister(&api.AgentServiceRegistration{Name: "api"}))
	testenv.Must(t, client.EnableServiceMaintenance("api", "why"))
	testenv.Must(t, client.PassTTL("service:web", ""))
	process.Signal(t, syscall.SIGKILL)
	process.Wait()
	_, d = startDev(p, "services")
	if checks, err := clientOf(t, d.http).Agent().Checks(); err != nil || len(checks) != 2 || checks["service:web"].Status != "passing" || checks["_service_maintenance:api"].Notes != "why" {
		t.Errorf("after a kill: %+v, %v", checks, err)
	}
}

func TestTheCatalogNeedsATokenBeyondLoopback(t *testing.T) {
	p := newProject(t, "", map[string]string{"registrar.hcl": `local { http = "0.0.0.0:0" }`, "token": "secret\n"})
	testenv.WantText(t, p.run(2, "dev", "--config=registrar.hcl"), "local.token_file")
	p.write("registrar.hcl", strings.Replace(onFreePorts, "local {", "local {\n token_file = \"token\"", 1))
	_, d := startDev(p)
	for url, want := range map[string]int{d.http + "/v1/agent/self": 403, d.gateway + "/v1/agent/services": 403, d.gateway + "/v1/agent/services?token=secret": 200} {
		if status, body := httpGet(url); status != want {
			t.Errorf("%s: %d %s", url, status, body)
		}
	}
}

func TestASourceMovesBetweenProvidersWithNoGap(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	proxy := testenv.NewProxy(t, agent)
	config := func(provider string) string {
		return onFreePorts[strings.Index(onFreePorts, "local"):] + fmt.Sprintf("source \"file\" \"apps\" {\npaths = [\"web.hcl\"]\nprovider = %q\n}", provider)
	}
	p := newProject(t, proxy.Address, map[string]string{"web.hcl": ttlService("web", "v1"), "registrar.hcl": config("consul")})
	daemon := p.start("run", "--config=registrar.hcl")
	daemon.AwaitLog(t, "registered: id=web provider=consul", 1)
	catalog := clientOf(t, regexp.MustCompile(`http=(\S+)`).FindStringSubmatch(daemon.Stderr())[1])
	// At each write to Consul, before a removal and after a registration, the catalog must have it.
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request, upstream http.Handler) {
		if services, _ := catalog.Agent().Services(); r.Method == http.MethodPut && services["web"] == nil {
			t.Errorf("%s: it is in neither", r.URL.Path)
		}
		upstream.ServeHTTP(w, r)
	})
	p.write("registrar.hcl", config("local"))
	daemon.AwaitLog(t, "deregistered: id=web provider=consul", 1)
	p.write("registrar.hcl", config("consul"))
	daemon.AwaitLog(t, "deregistered: id=web provider=local", 1)
	if agent.Service(t, "web") == nil {
		t.Error("it is not back in Consul")
	}
}

// wantDiscovery has Prometheus find the service web. It drops each target, and so scrapes nothing.
func wantDiscovery(p *project, catalog string, labels ...string) {
	address := testenv.FreeAddress(p.t)
	p.write("prometheus.yml", fmt.Sprintf(`scrape_configs: [{job_name: consul, consul_sd_configs: [{server: %q, services: [web], tags: [v1]}], `+
		`relabel_configs: [{action: drop, source_labels: [__address__], regex: ".*"}]}]`, catalog))
	testenv.Start(p.t, p.dir, nil, testenv.Tool(p.t, "prometheus"), "--storage.tsdb.path=tsdb", "--web.listen-address="+address)
	var targets string
	testenv.Eventually(p.t, "Prometheus has a target", func() bool {
		_, targets = httpGet(address + "/api/v1/targets")
		return strings.Contains(targets, "__address__")
	})
	testenv.WantText(p.t, targets, labels...)
}

func httpGet(url string) (status int, body string) {
	resp, err := http.Get("http://" + url)
	if err != nil {
		return 0, err.Error()
	}
	defer func() { _ = resp.Body.Close() }()
	data, _ := io.ReadAll(resp.Body)
	return resp.StatusCode, string(data)
}
