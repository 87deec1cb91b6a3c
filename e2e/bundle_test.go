package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// bundler builds bundles with OPA's own tool.
type bundler struct {
	t     *testing.T
	opa   string
	certs *testenv.Certificates
}

func newBundler(t *testing.T) bundler {
	return bundler{t: t, opa: testenv.Tool(t, "opa"), certs: testenv.NewCertificates(t)}
}

// build makes a bundle whose one policy has the rule, and sees "from-data" as data.<name>.
func (b bundler) build(name, rule string, flags ...string) string {
	dir := b.t.TempDir()
	testenv.WriteFile(b.t, dir+"/src/"+name+".rego", "package registrar."+name+"\n"+rule+"\n")
	testenv.WriteFile(b.t, dir+"/src/data.json", fmt.Sprintf(`{%q: "from-data"}`, name))
	testenv.Run(b.t, dir+"/src", nil, append([]string{b.opa, "build", "--bundle", ".", "--output", "../b.tar.gz"}, flags...)...)
	return string(testenv.ReadFile(b.t, dir+"/b.tar.gz"))
}

func (b bundler) signed(rule string) string {
	return b.build("shop", rule, "--signing-alg", "ES256", "--signing-key", b.certs.Key)
}

// signedYAML keeps its data as YAML, which `opa build` would not.
func (b bundler) signedYAML(rule string) string {
	dir, files := b.t.TempDir(), map[string]string{"shop.rego": "package registrar.shop\n" + rule, "data.yaml": "shop: from-data\nn: [1.0, 0x10]"}
	for name, content := range files {
		testenv.WriteFile(b.t, dir+"/"+name, content)
	}
	testenv.Run(b.t, dir, nil, b.opa, "sign", "--bundle", ".", "--signing-alg", "ES256", "--signing-key", b.certs.Key)
	files[".signatures.json"] = string(testenv.ReadFile(b.t, dir+"/.signatures.json"))
	return archiveOf(b.t, files)
}

func (b bundler) publicKey() string {
	pair, err := tls.LoadX509KeyPair(b.certs.Cert, b.certs.Key)
	testenv.Must(b.t, err)
	der, err := x509.MarshalPKIXPublicKey(pair.Leaf.PublicKey)
	testenv.Must(b.t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}))
}

// tampered replaces text in the files of a bundle.
func (b bundler) tampered(bundle, from, to string) string {
	unzipped, err := gzip.NewReader(strings.NewReader(bundle))
	testenv.Must(b.t, err)
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	reader, writer := tar.NewReader(unzipped), tar.NewWriter(zipped)
	for header, err := reader.Next(); err == nil; header, err = reader.Next() {
		content, err := io.ReadAll(reader)
		testenv.Must(b.t, err)
		content = bytes.ReplaceAll(content, []byte(from), []byte(to))
		header.Size = int64(len(content))
		testenv.Must(b.t, writer.WriteHeader(header))
		_, err = writer.Write(content)
		testenv.Must(b.t, err)
	}
	testenv.Must(b.t, writer.Close())
	testenv.Must(b.t, zipped.Close())
	return out.String()
}

func (b bundler) serve(handler http.HandlerFunc) *httptest.Server {
	pair, err := tls.LoadX509KeyPair(b.certs.Cert, b.certs.Key)
	testenv.Must(b.t, err)
	server := httptest.NewUnstartedServer(handler)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	b.t.Cleanup(server.Close)
	return server
}

func TestBundleFiles(t *testing.T) {
	b := newBundler(t)
	const rule, verify = "deny contains data.shop", "bundles {\npublic_key_file = \"key.pem\"\nalgorithm = \"ES256\"\n}"
	plain, signed := b.build("shop", rule), b.signed(rule)
	for _, tc := range []struct {
		name, bundle, config string
		status               int
		want                 string
	}{
		{"plain", plain, "", 1, "shop: from-data"},
		{"given twice", plain, `policy_paths = ["b.tar.gz"]`, 1, "shop: from-data"},
		{"signed", signed, verify, 1, "shop: from-data"},
		{"signed YAML", b.signedYAML(rule), verify, 1, "shop: from-data"},
		{"tampered YAML", b.tampered(b.signedYAML(rule), "from-data", "other"), verify, 2, "digest mismatch"},
		{"signed, without a key", signed, "", 2, "set bundles.public_key_file"},
		{"unsigned", plain, verify, 2, "missing .signatures.json"},
		{"tampered policy", b.tampered(signed, "deny", "warn"), verify, 2, "digest mismatch"},
		{"tampered data", b.tampered(signed, "from-data", "other"), verify, 2, "digest mismatch"},
		{"another key", newBundler(t).signed(rule), verify, 2, "bundle b.tar.gz: "},
		{"cut off", plain[:len(plain)/2], "", 2, "bundle b.tar.gz: "},
		{"misspelt field", b.build("shop", "deny contains input.nmae"), "", 2, "b.tar.gz/shop.rego:3: undefined ref"},
		{"Rego v0, as its manifest says", b.build("shop", "deny[data.shop] { true }", "--v0-compatible"), "", 1, "shop: from-data"},
		{"Rego v0", b.tampered(plain, rule, "deny[m] { m := 1 }"), "", 2, "Rego v0"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			p := newProject(t, "", map[string]string{"b.tar.gz": tc.bundle, "key.pem": b.publicKey(), "r.hcl": tc.config, "web.hcl": beatingService("web")})
			testenv.WantText(t, p.run(tc.status, "check", "--config", "r.hcl", "--policy", "b.tar.gz", "web.hcl"), tc.want)
		})
	}
}

func TestBundleURLs(t *testing.T) {
	b := newBundler(t)
	bundles := map[string]string{"a": b.build("a", `deny contains "no"`), "b": b.build("b", `deny contains "no"`)}
	server := b.serve(func(w http.ResponseWriter, r *http.Request) {
		if bundle := bundles[r.URL.Query().Get("team")]; bundle != "" && r.Header.Get("Authorization") == "Bearer hunter2" {
			_, _ = io.WriteString(w, bundle)
		} else {
			http.NotFound(w, r)
		}
	})
	p := newProject(t, "", map[string]string{
		"web.hcl": beatingService("web"), "token": "hunter2\n",
		"r.hcl": fmt.Sprintf("data_dir = \"data\"\nbundles {\nca_file = %q\ntoken_file = \"token\"\n}", b.certs.CA),
	})
	check := func(status int, args ...string) string {
		return p.run(status, append([]string{"check", "web.hcl", "--config", "r.hcl"}, args...)...)
	}
	testenv.WantText(t, check(1, "--policy", server.URL+"/b?team=a", "--policy", server.URL+"/b?team=b"), "a: no", "b: no")
	if text := check(2, "--policy", server.URL+"/b?signature=hunter2"); strings.Contains(text, "hunter2") || !strings.Contains(text, "404") {
		t.Errorf("a failed fetch says %s", text)
	}
	testenv.WantText(t, check(2, "--policy", strings.Replace(server.URL, "https", "http", 1)), "must be an https:// URL")
	testenv.WantText(t, p.run(2, "check", "web.hcl", "--policy", server.URL+"/untrusted"), "certificate")
}

func TestBundleServer(t *testing.T) {
	b, agent := newBundler(t), testenv.Consul(t, testenv.AgentOptions{})
	var mu sync.Mutex
	var current string
	var revalidations atomic.Int32
	publish := func(bundle string) {
		mu.Lock()
		defer mu.Unlock()
		current = bundle
	}
	server := b.serve(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		etag := fmt.Sprintf(`"%x"`, sha256.Sum256([]byte(current)))
		if w.Header().Set("ETag", etag); r.Header.Get("If-None-Match") == etag {
			revalidations.Add(1)
		}
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(current))
	})
	config := fmt.Sprintf(`data_dir = "data"
		policy_paths = ["%s/b.tar.gz"]
		bundles {
			poll = "50ms"
			ca_file = %q
			public_key_file = "key.pem"
			algorithm = "ES256"
		}
		`, server.URL, b.certs.CA)
	p := newProject(t, agent.Address, map[string]string{"r.hcl": config, "key.pem": b.publicKey(), "s/web.hcl": beatingService("web")})
	// A new service shows which hooks are in force.
	awaitTags := func(id, want string) {
		t.Helper()
		p.write("s/"+id+".hcl", beatingService(id))
		testenv.Eventually(t, id+" has the tags "+want, func() bool {
			s := agent.Service(t, id)
			return s != nil && strings.Join(s.Tags, " ") == want
		})
	}

	publish(b.signed(`add_tags contains "one"`))
	daemon := p.start("run", "--config", "r.hcl", "s")
	awaitTags("web", "one")
	testenv.Eventually(t, "polls carry the ETag", func() bool { return revalidations.Load() >= 3 })
	if strings.Contains(daemon.Stderr(), "reloaded") {
		t.Error("an unchanged bundle was reloaded")
	}
	second := b.signed(`add_tags contains "two"`)
	publish(second)
	awaitTags("web", "two")

	publish(b.tampered(second, "two", "bad"))
	daemon.AwaitLog(t, "reload failed", 1)
	awaitTags("while-broken", "two")
	p.write("r.hcl", config+`policy "tags" { params = { add = ["x"] } }`)
	awaitTags("web", "two x")

	daemon.Stop(t)
	daemon = p.start("run", "--config", "r.hcl", "s")
	awaitTags("restarted-while-broken", "two x")

	daemon.Stop(t)
	server.Close()
	daemon = p.start("run", "--config", "r.hcl", "s")
	awaitTags("restarted-while-down", "two x")
	daemon.AwaitLog(t, "cannot fetch a bundle", 1)

	daemon.Stop(t)
	p.remove("data")
	testenv.WantText(t, p.run(2, "run", "--config", "r.hcl", "s"), "no copy is kept")
}
