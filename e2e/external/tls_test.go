//go:build unix

package external

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"

	"github.com/policy-registrar/registrar/internal/support/credential"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestAProbeHasAClientCertificateThatRotates(t *testing.T) {
	t.Parallel()
	agent, right, wrong := testenv.Consul(t, testenv.AgentOptions{}), testenv.NewCertificates(t), testenv.NewCertificates(t)
	files, err := credential.OpenServerTLS("endpoint", credential.ServerFiles{CertFile: right.Cert, KeyFile: right.Key, ClientCAFile: right.CA})
	testenv.Must(t, err)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.TLS, server.Config.ErrorLog = files.Get(), log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)

	config := func(hosts string) string {
		return baseConfig + "probe_tls \"db\" {\nhosts = [\"" + hosts + "\"]\nca_file = \"ca.pem\"\ncert_file = \"probe.pem\"\nkey_file = \"probe.pem\"\n}"
	}
	pair := func(c *testenv.Certificates) string {
		return string(testenv.ReadFile(t, c.Cert)) + string(testenv.ReadFile(t, c.Key))
	}
	p := newProject(t, agent.Address, map[string]string{
		"registrar.hcl": config("127.0.0.0/8"), "ca.pem": string(testenv.ReadFile(t, right.CA)),
		// Consul 1.7 has no tls_server_name, which must not matter to a check that registrar runs.
		"external/db.hcl": strings.Replace(checked("db", "192.0.2.1", "db", server.URL), "interval", `tls_server_name = "localhost", interval`, 1),
	})
	await := func(status string) {
		t.Helper()
		testenv.Eventually(t, "the check is "+status, func() bool {
			checks, _, err := agent.Health().Node("db", nil)
			return err == nil && len(checks) == 1 && checks[0].Status == status
		})
	}
	testenv.WantText(t, p.run(0, "check", "--strict"), "probe_tls.db: ", "probe.pem", "only probes need it")
	p.write("probe.pem", string(testenv.ReadFile(t, right.Key)))
	testenv.WantText(t, p.run(0, "check"), "warning: ", "probe_tls.db: cert_file and key_file: ")

	d := p.daemon()
	awaitUnusable := func() {
		t.Helper()
		testenv.Eventually(t, "status names the file that is not taken in", func() bool {
			credentials := d.status().Credentials
			return len(credentials) == 1 && credentials[0].Name == "probe_tls.db" && credentials[0].Error != ""
		})
	}
	awaitUnusable()
	await("critical")
	p.write("probe.pem", pair(right))
	await("passing")
	p.write("probe.pem", pair(wrong))
	await("critical")
	p.write("probe.pem", pair(right))
	await("passing")

	p.write("probe.pem", string(testenv.ReadFile(t, right.Key)))
	awaitUnusable()
	shown := d.get("/v1/status")
	p.write("probe.pem", pair(right))
	p.write("registrar.hcl", config("db.internal"))
	d.Signal(t, syscall.SIGHUP)
	await("critical")
	if key := strings.Split(string(testenv.ReadFile(t, right.Key)), "\n")[1]; strings.Contains(shown+d.Stdout()+d.Stderr(), key) {
		t.Error("the key is shown")
	}
}
