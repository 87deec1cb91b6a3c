package fleet

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// denyLate makes a release that denies each service whose name starts with "late".
func (d *datacenter) denyLate(dir string) {
	d.write(dir+"/registrar.hcl", `policy_paths = ["late.rego"]`)
	d.write(dir+"/late.rego", "package registrar.late\ndeny contains \"too late\" if startswith(input.service.name, \"late\")")
}

// siteWithAbsentee has a member that was away while the release "v2" was rolled out, and that has a service which this denies.
func siteWithAbsentee(t *testing.T) (*datacenter, *member) {
	d := newSite(t)
	d.add("present", `service { name = "web" }`, "")
	away := d.add("away", `service { name = "db" }`, "")
	d.write("v0/registrar.hcl", `policy "naming" {}`)
	d.apply("v0")
	d.awaitAll()
	away.process.Stop(t)
	testenv.Must(t, d.Client.Agent().FailTTL("registrar:away", ""))
	testenv.Eventually(t, "it is down", func() bool { return strings.Contains(d.onNode(d.members[0], "fleet", "status"), "down") })
	d.denyLate("v2")
	d.apply("v2", "--skip-silent")
	d.declare(away, "late", `service { name = "late" }`)
	return d, away
}

func (d *datacenter) wantUnregistered(id string) {
	d.t.Helper()
	if d.Client.Service(d.t, id) != nil {
		d.t.Fatalf("%s is registered", id)
	}
}

func TestAMemberThatStartsLateJudgesByTheReleaseOfTheFleet(t *testing.T) {
	t.Parallel()
	d, away := siteWithAbsentee(t)
	d.start(away)
	d.awaitOnNode(away, "too late")
	d.wantUnregistered("late")

	newcomer := d.add("new", `service { name = "later" }`, "")
	d.awaitOnNode(newcomer, "too late")
	d.wantUnregistered("later")
}

func TestAMemberThatStartsBeforeItsAgentWaitsForThePointer(t *testing.T) {
	t.Parallel()
	d, away := siteWithAbsentee(t)
	socket := "agent.sock"
	d.start(away, "--consul-addr=unix://"+socket)
	d.awaitOnNode(away, "agent.sock")
	serveOn(t, away.dir+"/"+socket, d.Client.Address)
	d.awaitOnNode(away, "too late")
	d.wantUnregistered("late")
}

func TestTheBuiltInCatalogOfAMemberDoesNotWaitForAnAgent(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	m := d.add("shop", numbered(1, "s"), "")
	m.process.Stop(t)
	testenv.WriteFile(t, m.dir+"/own/all.hcl", `service { name = "cache" }`)
	testenv.WriteFile(t, m.dir+"/member.hcl", string(testenv.ReadFile(t, m.dir+"/member.hcl"))+fmt.Sprintf(`
		local {
			http = %q
			dns  = %q
		}
		source "file" "own" {
			paths    = ["own"]
			provider = "local"
		}`, testenv.FreeAddress(t), testenv.FreeAddress(t)))
	d.start(m, "--consul-addr=unix://agent.sock")
	m.process.AwaitLog(t, "registered: id=cache provider=local", 1)
}

func TestAMemberThatCannotGetTheReleaseTakesOnlyWhatRuns(t *testing.T) {
	t.Parallel()
	d, away := siteWithAbsentee(t)
	d.declare(away, "all", `service { name = "db", port = 5432 }`)
	d.declare(away, "new", `service { name = "cache" }`)
	proxy := testenv.NewProxy(t, d.Client)
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if strings.Contains(r.URL.Path, "/releases/") {
			http.Error(w, "No cluster leader", http.StatusInternalServerError)
		} else {
			agent.ServeHTTP(w, r)
		}
	})
	d.start(away, "--consul-addr="+proxy.Address)
	d.awaitOnNode(away, "is not in force on this node yet")
	testenv.Eventually(t, "db has its new port", func() bool { return d.Client.Service(t, "db").Port == 5432 })
	d.wantUnregistered("late")
	d.wantUnregistered("cache")

	proxy.Intercept(nil)
	d.awaitOnNode(away, "too late")
	testenv.Eventually(t, "cache is registered", func() bool { return d.Client.Service(t, "cache") != nil })
	d.wantUnregistered("late")
}

func TestApplyingAgainMendsALostPrefixAfterAClockThatWasAhead(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	m := d.add("one", `service { name = "web" }`, "")
	d.denyLate("v2")
	d.apply("v2")
	d.awaitAll()
	m.process.Stop(t)
	state := m.dir + "/data/fleet/v1/state.json"
	tomorrow := fmt.Sprintf(`"serial":%d`, time.Now().Add(24*time.Hour).UnixMilli())
	testenv.WriteFile(t, state, regexp.MustCompile(`"serial": *\d+`).ReplaceAllString(string(testenv.ReadFile(t, state)), tomorrow))

	// First the pointer is older than the member's, as after a restore, and then it is gone.
	for _, isLost := range []bool{false, true} {
		if isLost {
			m.process.Stop(t)
			_, err := d.Client.KV().DeleteTree("registrar/", nil)
			testenv.Must(t, err)
		}
		d.start(m)
		d.await("the member follows no pointer", func(s status) bool { return s.troubled() == 1 })
		d.apply("v2")
		d.awaitAll()
	}
}

func TestAFleetWorksWithLongerSessions(t *testing.T) {
	t.Parallel()
	d := newSiteOn(t, testenv.AgentOptions{ACLs: true, Config: `session_ttl_min = "15s"`})
	m := d.add("one", `service { name = "web" }`, "")
	m.process.Stop(t)
	config := string(testenv.ReadFile(t, m.dir+"/member.hcl"))
	testenv.WriteFile(t, m.dir+"/member.hcl", strings.Replace(config, "fleet {", "fleet {\ncoordinator = true", 1))
	d.start(m)
	d.await("it is the coordinator", func(s status) bool { return s.Coordinator != "" })
	d.denyLate("v2")
	d.apply("v2")
	d.awaitAll()
}

// serveOn passes the calls at a unix socket on to an address.
func serveOn(t *testing.T, socket, address string) {
	listener, err := net.Listen("unix", socket)
	testenv.Must(t, err)
	server := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: address}))
	testenv.Must(t, server.Listener.Close())
	server.Listener = listener
	server.Start()
	t.Cleanup(func() {
		server.CloseClientConnections()
		testenv.Must(t, listener.Close())
	})
}
