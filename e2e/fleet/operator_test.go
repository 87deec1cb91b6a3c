package fleet

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestServicesWithoutAnAgentArePlannedAndWatched(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	defer func() { _ = listener.Close() }()
	d := newSite(t)
	d.add("external", fmt.Sprintf(`node = "saas"
address = "127.0.0.1"
service { name = "db", address = "127.0.0.1", port = 5432
  check { tcp = %q, interval = "1s" } }`, listener.Addr()), `provider = "catalog"`)
	testenv.Eventually(t, "db is healthy", func() bool {
		instances, _, _ := d.Client.Health().Service("db", "", true, nil)
		return len(instances) == 1
	})
	// The member's owner governs nothing on another node that has an agent.
	_, err = d.Client.Raw().Write("/v1/catalog/register", json.RawMessage(`{"Node": "other", "Address": "127.0.0.1",
		"Check": {"CheckID": "serfHealth", "Name": "Serf", "Status": "passing"},
		"Service": {"Service": "Old_Cron", "Meta": {"registrar-owner": "external", "registrar-source": "apps"}}}`), nil, nil)
	testenv.Must(t, err)
	testenv.WantText(t, d.run(0, "fleet", "plan", "v1", signed), "db  (1 instance on saas)", "among 1 instance that", "Old_Cron  (1 instance on other)")

	d.derive("v1", "breaks", breaksWeb)
	testenv.WantText(t, d.run(1, "fleet", "apply", "breaks", signed, "--yes", "--watch=8s"), `the service "db" has lost every healthy instance`, "db on saas")
}

func TestAnOperatorsChores(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	d.add("shop", `service { name = "web", port = 80, tags = ["urlprefix-shop.example/"] }`, "")
	d.apply("v1")
	d.awaitAll()

	t.Log("a token that may only list the prefix checks files")
	reader := *d
	reader.env = append(slices.Clone(d.env), "CONSUL_HTTP_TOKEN="+d.Client.Token(t, "ci", `key_prefix "registrar/" { policy = "list" }`).SecretID)
	testenv.Eventually(t, "the host is claimed", func() bool { return strings.Contains(reader.run(0, "claims"), "host shop.example") })
	d.write("rival.hcl", `service { name = "rival", port = 80, tags = ["urlprefix-shop.example/"] }`)
	testenv.WantText(t, reader.run(1, "check", "--fleet", "rival.hcl"), `"host shop.example" is held by "web"`)

	t.Log("a key is found by its last word")
	testenv.WantText(t, d.run(2, "claims", "release", "shop.example"), `did you mean "host shop.example"?`)
	testenv.WantText(t, d.run(2, "claims", "release", "host shop.example"), "is in use", "deregister that first")

	t.Log("a new key signs the release in force")
	testenv.WriteKeys(t, d.dir+"/next")
	next := string(testenv.ReadFile(t, d.dir+"/next.pem"))
	d.write("fleet.pem", string(testenv.ReadFile(t, d.dir+"/fleet.pem"))+next)
	d.apply("v1", "--signing-key=next.key")
	d.write("fleet.pem", next)
	d.run(0, "fleet", "status")
	testenv.WantText(t, d.apply("v1", "--signing-key=next.key"), "is in force already")
}

func TestAnArchiveIsNotWrittenIntoItsRelease(t *testing.T) {
	t.Parallel()
	d := &datacenter{t: t, dir: t.TempDir()}
	d.write("member.hcl", "fleet { allow_unsigned = true }")
	testenv.Must(t, os.CopyFS(d.dir+"/v1", os.DirFS(example+"/release")))
	for _, file := range []string{"v1/registrar.hcl", "v1/policy.d/release.tar.gz", d.dir + "/v1/policy.d/zone.rego"} {
		testenv.WantText(t, d.run(2, "fleet", "pack", "v1", file), "would be a part of the release itself")
	}
	d.run(0, "fleet", "pack", "v1", "v1/release.tar.gz")
}

func TestAReleaseIsFetchedWithTheReloadedSettings(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	m := d.add("shop", `service { name = "web", port = 80 }`, "")
	d.run(0, "fleet", "pack", "v1", "release.tar.gz")
	server := httptest.NewTLSServer(http.FileServer(http.Dir(d.dir)))
	defer server.Close()
	d.write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	trustServer := func(dir string) {
		testenv.WriteFile(t, dir+"/member.hcl", fmt.Sprintf("%s\nbundles { ca_file = %q }\n", testenv.ReadFile(t, dir+"/member.hcl"), d.dir+"/ca.pem"))
	}
	address := "--url=" + server.URL + "/release.tar.gz"

	trustServer(d.dir)
	testenv.WantText(t, d.run(2, "fleet", "plan", "v1", signed, address), "error on lab/shop", "unknown authority")
	trustServer(m.dir)
	m.process.Signal(t, syscall.SIGHUP)
	m.process.AwaitLog(t, "reloaded", 1)
	d.apply("v1", address)
	testenv.Eventually(t, "web is rewritten", func() bool { return d.tagged("web", "dc-dc1") == 1 })
}
