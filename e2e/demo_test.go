package e2e

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestDemo(t *testing.T) {
	testenv.Tool(t, "consul")
	output := testenv.Run(t, testenv.Root(), nil, "make", "demo")
	testenv.WantText(t, output, "tls_skip_verify needs Consul 0.7.2", "Billing_API: denied", "203.0.113.7:8080 [v1 public team-shop]", "nothing written")
	testenv.WantText(t, testenv.Run(t, testenv.Root(), nil, binary, "test", "--config=examples/quickstart/registrar.hcl"), "5 passed, 0 failed")
}

func TestConsulArchiveIsVerified(t *testing.T) {
	var archive bytes.Buffer
	writer := zip.NewWriter(&archive)
	_, err := writer.Create("consul")
	testenv.Must(t, err)
	testenv.Must(t, writer.Close())

	// A PATH with neither consul nor micromamba.
	path := t.TempDir()
	for _, name := range []string{"bash", "dirname", "mkdir", "rm", "touch", "uname", "grep", "sha256sum"} {
		program, err := exec.LookPath(name)
		if err != nil {
			testenv.Unavailable(t, err.Error())
		}
		testenv.Must(t, os.Symlink(program, filepath.Join(path, name)))
	}
	for _, name := range []string{"curl", "unzip"} {
		testenv.Must(t, os.Symlink(testenv.Tool(t, name), filepath.Join(path, name)))
	}
	for served, wantInstalled := range map[string]bool{archive.String(): true, archive.String() + "tampered": false} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, ".zip") {
				_, _ = fmt.Fprint(w, served)
				return
			}
			for _, platform := range []string{"linux_amd64", "linux_arm64", "darwin_amd64"} {
				_, _ = fmt.Fprintf(w, "%x  consul_1.7.3_%s.zip\n", sha256.Sum256(archive.Bytes()), platform)
			}
		}))
		defer server.Close()
		tools := t.TempDir()
		env := []string{"PATH=" + path, "REGISTRAR_TOOLS=" + tools, "REGISTRAR_TOOLS_OFFLINE=", "CONSUL_RELEASES=" + server.URL, "no_proxy=*"}
		script := testenv.Start(t, testenv.Root(), env, "./scripts/tool", "consul")
		status := script.Wait()
		if _, err := os.Stat(filepath.Join(tools, "consul-1.7.3", "bin", "consul")); (err == nil) != wantInstalled || (status == 0) != wantInstalled {
			t.Errorf("status %d, %v; want installed: %t", status, err, wantInstalled)
		}
	}
}
