package probe_test

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/probe"
	"github.com/policy-registrar/registrar/internal/support/credential"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// serveMutualTLS answers as a healthy HTTP and gRPC server to clients with a certificate, and redirects to the parameter "to".
func serveMutualTLS(t *testing.T, c *testenv.Certificates) (address string) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if to := r.URL.Query().Get("to"); to != "" {
			http.Redirect(w, r, to, http.StatusFound)
			return
		}
		w.Header().Set("Grpc-Status", "0")
		_, _ = w.Write([]byte{0, 0, 0, 0, 2, 0x08, 1})
	}))
	files, err := credential.OpenServerTLS("test", credential.ServerFiles{CertFile: c.Cert, KeyFile: c.Key, ClientCAFile: c.CA})
	testenv.Must(t, err)
	server.TLS, server.EnableHTTP2, server.Config.ErrorLog = files.Get().Clone(), true, log.New(io.Discard, "", 0)
	server.TLS.MaxVersion = tls.VersionTLS12 // which refuses a client during the handshake, where a TCP check sees it
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestProbesTrustAndPresentWhatIsSetForTheirHost(t *testing.T) {
	c := testenv.NewCertificates(t)
	address := serveMutualTLS(t, c)
	byName := strings.Replace(address, "127.0.0.1", "localhost", 1)
	whole := func(hosts ...string) probe.TLS {
		return probe.TLS{Hosts: hosts, CAFile: c.CA, CertFile: c.Cert, KeyFile: c.Key}
	}
	run := func(k model.Check, settings ...probe.TLS) (model.Health, string) {
		credentials, err := probe.OpenTLS(settings)
		testenv.Must(t, err)
		return probe.Prober{TLS: credentials.For}.Run(t.Context(), k)
	}
	for _, k := range []model.Check{
		{Type: model.CheckHTTP, HTTP: "https://" + address},
		{Type: model.CheckHTTP, HTTP: "https://" + address + "/?to=/ready"},
		{Type: model.CheckTCP, TCP: address, TCPUseTLS: true, TLSServerName: "localhost"},
		{Type: model.CheckGRPC, GRPC: address, GRPCUseTLS: true},
	} {
		for name, test := range map[string]struct {
			settings []probe.TLS
			want     model.Health
		}{
			"a network":                {[]probe.TLS{whole("db.internal"), whole("127.0.0.0/8")}, model.Passing},
			"a pattern":                {[]probe.TLS{whole("*")}, model.Passing},
			"nothing":                  {nil, model.Critical},
			"only the server's name":   {[]probe.TLS{whole("localhost")}, model.Critical},
			"first only the authority": {[]probe.TLS{{Hosts: []string{"127.0.0.1"}, CAFile: c.CA}, whole("*")}, model.Critical},
		} {
			if got, output := run(k, test.settings...); got != test.want {
				t.Errorf("%s, %+v: %s: %s", name, k, got, output)
			}
		}
	}
	if got, output := run(model.Check{Type: model.CheckHTTP, HTTP: "https://" + byName}, whole("LOCAL*")); got != model.Passing {
		t.Errorf("by its name: %s", output)
	}
	if got, _ := run(model.Check{Type: model.CheckHTTP, HTTP: "https://" + address + "/?to=https://" + byName}, whole("*")); got != model.Critical {
		t.Error("a redirect has led the client certificate to another host")
	}
}

func TestFilesAreCheckedWhenTheyAreOpened(t *testing.T) {
	c, other := testenv.NewCertificates(t), testenv.NewCertificates(t)
	key := strings.Split(string(testenv.ReadFile(t, c.Key)), "\n")[1]
	for want, files := range map[string]probe.TLS{
		"absent.pem":                {CAFile: c.CA + "absent.pem"},
		"holds no certificate":      {CAFile: c.Key},
		"does not match public key": {CertFile: other.Cert, KeyFile: c.Key},
		"may have been switched":    {CertFile: c.Key, KeyFile: c.Cert},
	} {
		files.Name = "db"
		_, err := probe.OpenTLS([]probe.TLS{files})
		if testenv.WantError(t, err, "probe_tls.db: ", want); strings.Contains(err.Error(), key) {
			t.Errorf("%s shows the key", want)
		}
	}
}

func TestAProbeGoesWithoutOnlyTheFileThatIsUnusable(t *testing.T) {
	c := testenv.NewCertificates(t)
	absent := c.CA + ".absent"
	credentials, err := probe.OpenTLS([]probe.TLS{
		{Name: "a", Hosts: []string{"no-certificate"}, CAFile: c.CA, CertFile: absent, KeyFile: c.Key},
		{Name: "b", Hosts: []string{"no-authority"}, CAFile: absent, CertFile: c.Cert, KeyFile: c.Key},
		{Name: "c", Hosts: []string{"whole"}, CAFile: c.CA, CertFile: c.Cert, KeyFile: c.Key},
	})
	testenv.WantError(t, err, "probe_tls.a: ", "probe_tls.b: ")
	whole := credentials.For("whole")
	if got := credentials.For("no-certificate"); !got.RootCAs.Equal(whole.RootCAs) || len(got.Certificates) != 0 {
		t.Error("without its certificate, a probe does not just trust its authority")
	}
	if got := credentials.For("no-authority"); !got.RootCAs.Equal(x509.NewCertPool()) || len(got.Certificates) != 1 {
		t.Error("without its authority, a probe trusts another or has lost its certificate")
	}
}
