//go:build linux

// Package primary follows the guide "Tag the primary" with real PostgreSQL, Redis, Nomad and Consul.
package primary

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestMain(m *testing.M) {
	os.Exit(testenv.Isolated(m, "consul", "nomad", "patroni", "redis-server", "dig"))
}

// awaitName waits until Consul's DNS has just these addresses for a name.
func (r *reader) awaitName(name string, want ...string) {
	r.Helper()
	var got []string
	if !testenv.Poll(func() bool {
		answer, err := dns.Exchange(new(dns.Msg).SetQuestion(name+".service.consul.", dns.TypeA), r.agent.DNSAddress)
		if err != nil {
			return false
		}
		got = nil
		for _, record := range answer.Answer {
			got = append(got, record.(*dns.A).A.String())
		}
		slices.Sort(got)
		return slices.Equal(got, want)
	}) {
		r.Fatalf("%s is %q; want %q", name, got, want)
	}
}

// usePostgreSQL takes the one that comes with Patroni.
func (r *reader) usePostgreSQL() {
	root := filepath.Join(testenv.CopyPatroni(r), "../../root")
	programs, _ := filepath.Glob(root + "/usr/lib/postgresql/*/bin")
	libraries, _ := filepath.Glob(root + "/usr/lib/*-linux-gnu*")
	moreLibraries, _ := filepath.Glob(root + "/lib/*-linux-gnu*")
	r.env = append(r.env, "LD_LIBRARY_PATH="+strings.Join(append(libraries, moreLibraries...), ":"))
	r.putOnPath(programs[0])
	r.countProbes(filepath.Join(programs[0], "psql"))
	r.Cleanup(func() {
		for _, server := range []string{"db1", "db2"} {
			_ = testenv.SignalFrom(filepath.Join(r.dir, server, "postmaster.pid"), syscall.SIGQUIT) // it may not have started
		}
	})
}

func TestPostgreSQLFromAFile(t *testing.T) {
	t.Parallel()
	r := newReader(t)
	r.usePostgreSQL()
	r.follow("Start a primary and a replica")
	testenv.Eventually(t, "the replica streams", func() bool {
		return r.run(`psql -h 127.0.0.11 -U postgres -XAtc "select state from pg_stat_replication"`) == "streaming\n"
	})
	r.follow("Ask them for their roles")
	changedChecks := r.watchChecks("db")
	r.wantNoWrites()

	r.follow("Promote the replica")
	testenv.Eventually(t, "the server that gives no answer has no tag", func() bool { return len(r.agent.Service(t, "db1").Tags) == 0 })
	r.awaitName("replica.db")
	r.follow("registrar elects no primary")

	r.registrar.Stop(t)
	r.run("pg_ctl -D db1 stop")
	r.awaitName("primary.db", "127.0.0.12")
	if tags := r.agent.Service(t, "db1").Tags; !slices.Equal(tags, []string{"primary"}) {
		t.Errorf("while registrar is down, the tags have become %q", tags)
	}
	if changed := changedChecks(); slices.Contains(changed, "db2") { // db1 was stopped
		t.Error("the check of the promoted server has changed its status")
	}
}

// otherJob has Nomad sync when it starts and when it stops. Each sync compares all of Nomad's services with the agent's.
const otherJob = `job "other" {
  group "g" {
    task "t" {
      driver = "raw_exec"
      config {
        command = "sleep"
        args    = ["600"]
      }
      service { name = "other" }
    }
  }
}`

// syncNomad returns when one whole sync is over, since the next has begun.
func (r *reader) syncNomad() {
	isListed := func() bool {
		found, err := r.agent.Agent().ServicesWithFilter(`Service == "other"`)
		testenv.Must(r, err)
		return len(found) > 0
	}
	testenv.WriteFile(r, filepath.Join(r.dir, "other.nomad"), otherJob)
	r.run("nomad job run -detach other.nomad")
	testenv.Eventually(r, "Nomad has registered another service", isListed)
	r.run("nomad job stop -detach other")
	testenv.Eventually(r, "Nomad has removed it", func() bool { return !isListed() })
}

func (r *reader) awaitReplica(address string) {
	testenv.Eventually(r, address+" has a replica", func() bool {
		return strings.Contains(r.run("redis-cli -h "+address+" info replication"), "state=online")
	})
}

func TestRedisAsANomadJob(t *testing.T) {
	t.Parallel()
	r := newReader(t, "nomad", "redis-server")
	r.countProbes(filepath.Join(filepath.Dir(testenv.Tool(t, "redis-server")), "redis-cli"))
	r.follow("Let the gateway move tags")
	r.registrar.AwaitLog(t, "listening", 1)
	gateway := testenv.NewProxy(t, &testenv.Agent{Address: r.gateway})
	nomad := testenv.StartNomad(t, testenv.NomadOptions{Tool: "nomad", Name: "lab", Consul: gateway.Address, Programs: []string{"redis-server"}})
	nomad.AwaitReady()
	r.env = append(r.env, "NOMAD_ADDR=http://"+nomad.Address())
	r.follow("Run the job")
	changedChecks := r.watchChecks("cache")
	r.awaitReplica("127.0.0.21")
	var nomadsWrites atomic.Int64
	gateway.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		if call, _ := httputil.DumpRequest(req, true); req.Method == http.MethodPut && strings.Contains(string(call), "-cache-") {
			nomadsWrites.Add(1)
		}
		next.ServeHTTP(w, req)
	})
	r.follow("Swap the roles")

	// Each of these comes just after a probe, which is the worst moment.
	var slowest time.Duration
	for primary, replica, i := "127.0.0.22", "127.0.0.21", 0; i < 4; primary, replica, i = replica, primary, i+1 {
		r.awaitReplica(primary)
		began := time.Now()
		testenv.WantText(t, r.run("redis-cli -h "+primary+" failover"), "OK")
		r.awaitName("primary.cache", replica)
		slowest = max(slowest, time.Since(began))
		r.awaitName("replica.cache", primary)
	}
	t.Logf("from the command to the new answer in DNS, the slowest of 4 failovers took %d ms, with an interval of 1 s", slowest.Milliseconds())

	r.wantNoWrites()
	r.syncNomad()
	if n := nomadsWrites.Load(); n > 0 {
		t.Errorf("Nomad has written to the job's services or checks %d times", n)
	}
	r.awaitName("primary.cache", "127.0.0.22")
	if changed := changedChecks(); len(changed) > 0 {
		t.Errorf("the checks of %q have changed their status", changed)
	}
	r.run("nomad job stop -detach cache")
	testenv.Eventually(t, "the count sees Nomad's removal of the job", func() bool { return nomadsWrites.Load() > 0 })
	r.awaitName("cache")
}

// The servers stand in for Patroni's API.
func TestTheProbeOverHTTP(t *testing.T) {
	t.Parallel()
	r := newReader(t)
	r.follow("Other probes")
	for address, code := range map[string]int{"127.0.0.31": http.StatusOK, "127.0.0.32": http.StatusServiceUnavailable} {
		listener, err := net.Listen("tcp", address+":8008")
		testenv.Must(t, err)
		routes := http.NewServeMux()
		routes.HandleFunc("GET /primary", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) })
		server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: routes}}
		server.Start()
		t.Cleanup(server.Close)
		testenv.WriteFile(t, fmt.Sprintf("%s/services/%d.json", r.dir, code),
			fmt.Sprintf(`{"service": {"id": "pg-%d", "name": "pg-shop", "address": %q, "port": 5432}}`, code, address))
	}
	r.run("registrar apply --config patroni.hcl services")
	r.awaitName("pg-shop", "127.0.0.31", "127.0.0.32")
	r.awaitName("primary.pg-shop", "127.0.0.31")
}
