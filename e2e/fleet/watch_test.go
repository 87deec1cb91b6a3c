package fleet

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// listen returns a port of 127.0.0.1 that answers HTTP.
func listen(t *testing.T) int {
	web := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(web.Close)
	return web.Listener.Addr().(*net.TCPAddr).Port
}

func checked(name string, port int) string {
	return fmt.Sprintf(`service { name = %q, address = "127.0.0.1", port = %d
		check { http = "http://127.0.0.1:%[2]d/", interval = "1s", timeout = "5s" } }`+"\n", name, port)
}

func (d *datacenter) awaitPassing(service string, n int) {
	d.t.Helper()
	testenv.Eventually(d.t, service+" passes", func() bool {
		instances, _, _ := d.Client.Health().Service(service, "", true, nil)
		return len(instances) == n
	})
}

// configure restarts a member with more settings.
func (d *datacenter) configure(m *member, more string) {
	m.process.Stop(d.t)
	testenv.WriteFile(d.t, m.dir+"/member.hcl", string(testenv.ReadFile(d.t, m.dir+"/member.hcl"))+more+"\n")
	d.start(m)
	m.process.AwaitLog(d.t, " started: ", 1)
}

// addGateway returns a client of a new gateway of a member.
func (d *datacenter) addGateway(m *member) *api.Client {
	m.gateway = testenv.FreeAddress(d.t)
	d.configure(m, fmt.Sprintf("gateway { address = %q }", m.gateway))
	client, err := api.NewClient(&api.Config{Address: m.gateway, Token: testenv.RootToken})
	testenv.Must(d.t, err)
	return client
}

// beginWatch starts a roll-out, and returns once its stage is watched.
func (d *datacenter) beginWatch(dir string, more ...string) *testenv.Process {
	d.t.Helper()
	p := d.begin(append([]string{"fleet", "apply", dir, signed, "--yes", "--stages=100"}, more...)...)
	d.awaitOutput(p, "watching for")
	return p
}

func (d *datacenter) awaitOutput(p *testenv.Process, text string) {
	d.t.Helper()
	testenv.Eventually(d.t, "it says "+text, func() bool { return strings.Contains(p.Stdout(), text) || p.Exited() })
	testenv.WantText(d.t, p.Stdout()+p.Stderr(), text)
}

func TestEveryRewrittenServiceIsWatchedHoweverManyThereAre(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	m := d.add("shop", numbered(300, "a-service-that-fills-the-report-")+checked("web", listen(t)), "")
	d.configure(m, `limits { report_size = "4KiB" }`)
	d.awaitPassing("web", 1)
	d.awaitOnNode(m, "301 synced")
	d.release("tagged", "", `add_tags contains "new"`)
	d.derive("tagged", "broken", breaksWeb)
	testenv.WantText(t, d.run(1, "fleet", "apply", "broken", signed, "--yes", "--watch=4s"),
		"0 newly denied, 301 rewritten, 1 moved", `the service "web" has lost every healthy instance`)
}

func TestAHarmfulStageIsRolledBackThroughARestartOfTheServer(t *testing.T) {
	t.Parallel()
	d := newDatacenter(t, 1, 1)
	d.write("broken/registrar.hcl", breaksWeb)
	rollout := d.beginWatch("broken", "--watch=5s")
	d.Servers[0].Stop()
	d.awaitOutput(rollout, "waiting for Consul")
	testenv.Must(t, d.Servers[0].Start())
	testenv.WantText(t, d.finish(rollout, 1), "Consul answers again", `"web" has lost every healthy instance`)
	d.awaitHealthy()
}

func registerWeb(t *testing.T, agent *api.Agent, id string, port int) {
	t.Helper()
	testenv.Must(t, agent.ServiceRegister(&api.AgentServiceRegistration{
		ID: id, Name: "web", Address: "127.0.0.1", Port: port,
		Check: &api.AgentServiceCheck{HTTP: fmt.Sprintf("http://127.0.0.1:%d/", port), Interval: "1s", Timeout: "5s"},
	}))
}

func TestAMoveThatNoClientHasTriedNeedsAccept(t *testing.T) {
	t.Parallel()
	d, port := newSite(t), listen(t)
	agent := d.addGateway(d.add("shop", numbered(1, "s"), "")).Agent()
	register := func(id string) { registerWeb(t, agent, id, port) }
	register("web-1")
	register("web-2")
	d.awaitPassing("web", 2)

	t.Log("no check can notice a tag, so there is nothing to try")
	d.release("tagged", "", `add_tags contains "new"`)
	d.apply("tagged")

	d.derive("tagged", "broken", breaksWeb)
	testenv.WantText(t, d.run(1, "fleet", "apply", "broken", signed, "--yes", "--watch=0s", "--timeout=5s"),
		"is rolled back", "could not be tried on web-1 on lab, web-2 on lab", "--accept")

	t.Log("with --accept, an instance that stays as it was does not hide one that breaks")
	rollout := d.beginWatch("broken", "--watch=4s", "--accept")
	register("web-1")
	testenv.WantText(t, d.finish(rollout, 1), "has lost every healthy instance that the release rewrote: web-1 on lab")
	register("web-1")
	d.awaitPassing("web", 2)

	t.Log("a move that the clients try needs no flag")
	d.release("renamed", "", `set.name := "www" if input.service.name == "web"`)
	rollout = d.beginWatch("renamed", "--watch=0s")
	register("web-1")
	register("web-2")
	testenv.WantText(t, d.finish(rollout, 0), "yet to register with their changes: web-1 on lab", "is in force")
	testenv.WantText(t, d.apply("tagged", "--accept"), "not tried, and accepted: web-1 on lab")
}

func TestAnInstanceThatReturnsUnderANewIDIsWatched(t *testing.T) {
	t.Parallel()
	d, port := newSite(t), listen(t)
	agent := d.addGateway(d.add("shop", numbered(1, "s"), "")).Agent()
	replace := func(old, id string) {
		testenv.Must(t, agent.ServiceDeregister(old))
		registerWeb(t, agent, id, port)
	}
	registerWeb(t, agent, "web-1", port)
	d.awaitPassing("web", 1)
	d.write("broken/registrar.hcl", breaksWeb)
	rollout := d.beginWatch("broken", "--watch=2s")
	replace("web-1", "web-2")
	testenv.WantText(t, d.finish(rollout, 1), "has lost every healthy instance that the release rewrote: web-2 on lab")

	t.Log("one instance that is tried answers for those that have gone")
	replace("web-2", "web-3")
	registerWeb(t, agent, "web-4", port)
	d.awaitPassing("web", 2)
	d.release("renamed", "", `set.name := "www" if input.service.name == "web"`)
	rollout = d.beginWatch("renamed", "--watch=3s")
	testenv.Must(t, agent.ServiceDeregister("web-4"))
	replace("web-3", "web-5")
	d.finish(rollout, 0)

	t.Log("a removal alone is no trial")
	rollout = d.beginWatch("broken", "--watch=0s", "--timeout=5s")
	testenv.Must(t, agent.ServiceDeregister("web-5"))
	testenv.WantText(t, d.finish(rollout, 1), "could not be tried on web-5 on lab")
}

func TestAStageWaitsForTheWritesOfItsMembers(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	m, proxy := d.add("shop", numbered(1, "s"), ""), testenv.NewProxy(t, d.Client)
	m.process.Stop(t)
	d.start(m, "--consul-addr="+proxy.Address)
	d.awaitOnNode(m, "1 synced")
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		if bytes.Contains(body, []byte(`"Port":8181`)) {
			time.Sleep(7 * time.Second) // as behind thousands of other writes
		}
		agent.ServeHTTP(w, r)
	})
	d.release("moved", "", `set.port := 8181`)
	testenv.WantText(t, d.apply("moved", "--timeout=5s"), "yet to register with their changes: s0 on lab", "is in force")
}

func TestCatalogWritesAreWatchedUnlessTheyWereCriticalBefore(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	client := d.addGateway(d.add("shop", numbered(1, "s"), ""))
	write := func(service, status string) {
		body := fmt.Sprintf(`{"Node": "DB 1", "Address": "192.0.2.1", "Service": {"ID": %q, "Service": %[1]q, "Port": 5432, "Tags": [%[2]q]},
			"Check": {"CheckID": %[1]q, "Name": "alive", "ServiceID": %[1]q, "Status": %[2]q}}`, service, status)
		_, err := client.Raw().Write("/v1/catalog/register", json.RawMessage(body), nil, nil)
		testenv.Must(t, err)
	}
	write("db", api.HealthPassing)
	write("dead", api.HealthCritical)
	d.release("tagged", "", `add_tags contains "new"`)
	d.apply("tagged")

	d.release("moved", "", `set.port := 5433 if input.service.port == 5432`)
	rollout := d.beginWatch("moved", "--watch=1s")
	write("db", api.HealthCritical)
	testenv.WantText(t, d.finish(rollout, 1), `the service "db" has lost every healthy instance that the release rewrote: db on DB 1`)
}

func TestASidecarIsWatched(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	d.add("shop", `service { name = "web", port = 80
		connect { sidecar_service { port = 21000
			check { id = "proxy", ttl = "1h", status = "passing" } } } }`, "")
	d.awaitPassing("web-sidecar-proxy", 1)
	d.release("tagged", "", `add_tags contains "new"`)
	rollout := d.beginWatch("tagged", "--watch=3s")
	testenv.Eventually(t, "it is rewritten", func() bool { return d.tagged("web-sidecar-proxy", "new") == 1 })
	testenv.Must(t, d.Client.Agent().FailTTL("proxy", ""))
	testenv.WantText(t, d.finish(rollout, 1), `the service "web-sidecar-proxy" has lost every healthy instance`)
}

func TestMovesCountAcrossTheFleet(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	for _, owner := range []string{"a", "b", "c"} {
		d.awaitOnNode(d.add(owner, numbered(5, owner), ""), "5 synced")
	}
	d.release("renamed", "", `set.name := concat("-", ["old", input.service.id])`)
	testenv.WantText(t, d.run(2, "fleet", "apply", "renamed", signed, "--yes"), "15 of 15 running services", "nothing was changed", "--accept")
	if s := d.status(); s.Pointer.Release.Digest != "" {
		t.Fatalf("it is published: %+v", s)
	}
	d.release("few", "", `set.port := 81 if startswith(input.service.id, "a")`)
	testenv.WantText(t, d.apply("few"), "5 moved", "no check that could tell of harm: a0 on lab", "is in force")
	d.apply("renamed", "--accept")
	d.awaitPassing("old-c4", 1)
}

// conflicting fails on the services whose names start with "odd".
const conflicting = `set.port := 1 if startswith(input.service.name, "odd")
set.port := 2 if startswith(input.service.name, "odd")
`

func TestAnErrorThatWasThereBeforeStopsNoRelease(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	m := d.add("shop", numbered(1, "s"), "")
	agent := d.addGateway(m).Agent()
	d.release("first", "", conflicting)
	d.apply("first")
	d.declare(m, "odd", numbered(1, "odd")+`service { name = "invalid", port = 99999 }`)
	d.awaitOnNode(m, "fleet/first")
	client := &api.AgentServiceRegistration{Name: "odd-client"}
	testenv.WantError(t, agent.ServiceRegister(client), "fleet/first")

	d.release("second", "", "add_tags contains \"new\"\n"+conflicting)
	rollout := d.beginWatch("second", "--watch=2s")
	testenv.WantError(t, agent.ServiceRegister(client), "fleet/second")
	testenv.WantText(t, d.finish(rollout, 0), "not previewed", "is in force")

	d.release("third", "", conflicting)
	rollout = d.beginWatch("third", "--watch=1h")
	testenv.WantError(t, agent.ServiceRegister(&api.AgentServiceRegistration{Name: "odd-newcomer"}), "fleet/third")
	testenv.WantText(t, d.finish(rollout, 1), "a hook fails on lab/shop: fleet/third, on odd-newcomer")
}

func TestAMemberThatCannotStoreAReleaseStopsNoOther(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	d.add("sound", numbered(1, "a"), "")
	full := d.add("full", numbered(1, "b"), "")
	blocker := full.dir + "/data/fleet/v1/releases"
	testenv.WriteFile(t, blocker, "a file where the folder belongs")
	d.release("tagged", "", `add_tags contains "new"`)
	testenv.WantText(t, d.run(2, "fleet", "plan", "tagged", signed), "lab/full can take no release just now: it cannot store a release")
	d.await("its problem is listed", func(s status) bool { return s.troubled() == 1 })
	testenv.WantText(t, d.run(2, "fleet", "status"), "it cannot store a release")

	testenv.WantText(t, d.run(2, "fleet", "apply", "tagged", signed, "--yes", "--watch=0s"),
		"is in force on the other members", "has not reached lab/full")
	testenv.Eventually(t, "the other has it", func() bool { return d.tagged("a0", "new") == 1 })
	d.apply("tagged", "--skip-silent")
	testenv.Must(t, os.Remove(blocker))
	full.process.Signal(t, syscall.SIGHUP) // in place of its next try, which is up to 30 s away
	d.awaitAll()
}

func TestAMemberFollowsItsAgentToANewName(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	d.add("shop", numbered(1, "s"), "")
	testenv.Must(t, d.Client.RestartAs("renamed"))
	testenv.Eventually(t, "it is registered again", func() bool {
		own := d.Client.Service(t, "registrar:shop")
		return own != nil && own.Meta["node"] == "renamed"
	})
	d.await("it is listed", func(s status) bool { return len(s.Members) == 1 })
	d.release("tagged", "", `add_tags contains "new"`)
	testenv.WantText(t, d.apply("tagged"), "(renamed/shop)", "in force on 1")
}

func TestAPlanTellsOfALibraryPolicyThatMembersHaveInTwoVersions(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	d.add("new", numbered(1, "a"), "")
	d.add("other", numbered(1, "b"), "").process.Stop(t)
	// The registration is as a build with another `naming` would leave it.
	meta := d.Client.Service(t, "registrar:other").Meta
	meta["version"], meta["library"] = "0.9.0", strings.Replace(meta["library"], "naming:", "naming:0", 1)
	testenv.Must(t, d.Client.Agent().ServiceRegister(&api.AgentServiceRegistration{ID: "registrar:other", Name: "registrar", Meta: meta}))
	d.await("it is listed so", func(s status) bool { return s.Members[1].Version == "0.9.0" })

	d.write("named/registrar.hcl", `policy "naming" {}`)
	testenv.WantText(t, d.run(1, "fleet", "plan", "named"), `the library's "naming" is one rule for lab/new`, "another for lab/other (0.9.0)")
	d.write("alike/registrar.hcl", `policy "tags" {}`)
	d.run(0, "fleet", "plan", "alike")
}
