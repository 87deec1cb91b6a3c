package external

import (
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// lastReleasesPolicy is the token's policy from the manual of the last release.
const lastReleasesPolicy = `
node_prefix ""    { policy = "write" }
service_prefix "" { policy = "write" }
agent_prefix ""   { policy = "read" }
key_prefix "registrar/catalog/externals/" { policy = "write" }
session_prefix ""                         { policy = "write" }`

// TestOneHostsViewTakesNothingOut has a host that does not trust the endpoint stand for one that cannot reach it.
func TestOneHostsViewTakesNothingOut(t *testing.T) {
	t.Parallel()
	target := &endpoint{}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if target.isDown.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		target.probes.Add(1)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	agent := testenv.Consul(t, testenv.AgentOptions{ACLs: true})
	p := newProject(t, agent.Address, map[string]string{
		"external/db.hcl": checked("n", "127.0.0.1", "db", server.URL),
		"trusted.pem":     string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})),
	})
	p.token = agent.Token(t, "externals", lastReleasesPolicy).SecretID
	reaching := func() *daemon {
		env := []string{
			"CONSUL_HTTP_ADDR=" + p.agent, "CONSUL_HTTP_TOKEN=" + p.token,
			"XDG_CACHE_HOME=" + filepath.Join(p.dir, ".cache"), "SSL_CERT_FILE=" + filepath.Join(p.dir, "trusted.pem"),
		}
		process := testenv.Start(t, p.dir, env, binary, "--config", "registrar.hcl", "run")
		return &daemon{Process: process, t: t, admin: process.Logged(t, "admin")}
	}
	awaitStatus := func(status string) (revision uint64) {
		t.Helper()
		testenv.Eventually(t, "the check is "+status, func() bool {
			checks, _, err := agent.Health().Checks("db", nil)
			if err != nil || len(checks) != 1 || checks[0].Status != status {
				return false
			}
			revision = checks[0].ModifyIndex
			return true
		})
		return revision
	}

	first := reaching()
	before := awaitStatus("passing")
	cutOff := p.daemon("--resync", "200ms")
	cutOff.awaitStandby()
	testenv.Eventually(t, "the leader counts both", func() bool {
		pair, _, err := agent.KV().Get("registrar/catalog/externals/external/files", nil)
		return err == nil && pair != nil && strings.Contains(string(pair.Value), `"processes":2`)
	})

	// The only process that reaches the endpoint restarts, and comes back as a standby.
	first.Signal(t, syscall.SIGTERM)
	testenv.Eventually(t, "the other leads", cutOff.leads)
	second := reaching()
	overruled := regexp.MustCompile(`check "alive" on node "n" fails from this host and not from .*, whose result counts`)
	testenv.Eventually(t, "the leader says so", func() bool { return overruled.MatchString(cutOff.election().Error) })
	testenv.WantText(t, p.run(2, "status", "--admin-addr", cutOff.admin), "fails from this host")
	if now := awaitStatus("passing"); now != before {
		t.Error("a status was written")
	}

	target.isDown.Store(true)
	awaitStatus("critical")
	testenv.Eventually(t, "status shows the cause", func() bool {
		return strings.Contains(cutOff.get("/v1/status?detail"), "the certificate is signed by an unknown authority")
	})
	target.isDown.Store(false)
	awaitStatus("passing")

	// As a standby, the host that is cut off hides no outage and causes none.
	cutOff.Signal(t, syscall.SIGTERM)
	testenv.Eventually(t, "the second leads", second.leads)
	p.daemon().awaitStandby()
	target.isDown.Store(true)
	awaitStatus("critical")
	target.isDown.Store(false)
	awaitStatus("passing")
}
