package config

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/policy-registrar/registrar/internal/probe"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestProbeTLS(t *testing.T) {
	block := func(lines ...string) string { return "probe_tls \"db\" {\n" + strings.Join(lines, "\n") + "\n}\n" }
	const hosts, ca = `hosts = ["*.db", "10.0.0.0/8", "::1"]`, `ca_file = "ca"`
	got, err := load(t, "etc/c.hcl", block(hosts, ca, `cert_file = "cert"`, `key_file = "/key"`))
	testenv.Must(t, err)
	want := []probe.TLS{{Name: "db", Hosts: []string{"*.db", "10.0.0.0/8", "::1"}, CAFile: "etc/ca", CertFile: "etc/cert", KeyFile: "/key"}}
	if diff := cmp.Diff(want, got.ProbeTLS); diff != "" {
		t.Error(diff)
	}
	for content, want := range map[string]string{
		block(ca):                           "needs hosts",
		block(hosts):                        "needs a ca_file",
		block(hosts, `cert_file = "c"`):     "needs both cert_file and key_file",
		block(`hosts = ["db:5432"]`, ca):    "without scheme or port",
		block(`hosts = ["10.0.0/8"]`, ca):   "without scheme or port",
		block(hosts, ca) + block(hosts, ca): "already named",
		block(hosts, `cert_file = "c"`, `key_file = "-----BEGIN KEY-----\nSECRET"`): "not their content",
	} {
		_, err := load(t, "c.hcl", content)
		if testenv.WantError(t, err, want); strings.Contains(err.Error(), "SECRET") {
			t.Errorf("the error shows the key: %v", err)
		}
	}
}
