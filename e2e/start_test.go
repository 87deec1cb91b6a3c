package e2e

import (
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

const withGateway = "data_dir = \"data\"\ngateway { address = \"127.0.0.1:0\" }\n"

func tagging(tag string) string { return fmt.Sprintf("add_tags contains %q", tag) }

// wantTagged registers a service through the gateway, which shows what hooks are in force.
func (r running) wantTagged(agent *testenv.Agent, tags ...string) {
	r.t.Helper()
	testenv.Must(r.t, r.gateway().ServiceRegister(&api.AgentServiceRegistration{Name: "probe"}))
	if got := agent.Service(r.t, "probe").Tags; !slices.Equal(got, tags) {
		r.t.Errorf("the tags are %q, not %q", got, tags)
	}
	testenv.Must(r.t, r.gateway().ServiceDeregister("probe"))
}

func (r running) wantMetric(line string) {
	r.t.Helper()
	_, metrics := r.get("/metrics")
	testenv.WantText(r.t, metrics, "\nregistrar_"+line+"\n")
}

func TestTheGatewayServesWhileHooksLoad(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{"r.hcl": withGateway + `plugin "slow" { path = "slow.wasm" }`})
	testenv.Must(t, syscall.Mkfifo(p.path("slow.wasm"), 0o600)) // so that the load waits for the test
	startLoading := func() running {
		process := p.start("run", "--config=r.hcl")
		return running{p, process, process.Logged(t, "admin")}
	}
	if status := startLoading().Stop(t); status != 0 {
		t.Errorf("a stop during the load ended with %d", status)
	}

	r := startLoading()
	gateway, registered := r.gateway(), make(chan error)
	go func() { registered <- gateway.ServiceRegister(&api.AgentServiceRegistration{Name: "web"}) }()
	_, err := clientOf(t, r.Logged(t, "address")).KV().Put(&api.KVPair{Key: "lock"}, nil)
	testenv.Must(t, err)
	for path, want := range map[string]int{"/healthz": 200, "/readyz": 503, "/metrics": 200, "/": 200} {
		if status, body := r.get(path); status != want {
			t.Errorf("%s: %d %s", path, status, body)
		}
	}
	testenv.WantText(t, p.run(0, "status", "--admin-addr", r.admin), "not ready: the hooks are loading")

	plugin := testenv.ReadFile(t, testenv.WAT(t, `(module (memory (export "memory") 16) (data (i32.const 0) "{\"add_tags\":[\"ok\"]}")
		(func (export "registrar_v1_alloc") (param i32) (result i32) (i32.const 64))
		(func (export "registrar_v1_mutate") (param i32 i32) (result i64) (i64.const 19)))`))
	testenv.Must(t, os.WriteFile(p.path("slow.wasm"), plugin, 0o600))
	testenv.Must(t, <-registered)
	if tags := agent.Service(t, "web").Tags; !slices.Equal(tags, []string{"ok"}) {
		t.Errorf("the registration that waited has the tags %q", tags)
	}
}

func TestTheLastGoodHooksStandIn(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	const header, config = "package registrar.shop\n", withGateway + `policy_paths = ["shop.rego"]`
	p := newProject(t, agent.Address, map[string]string{"r.hcl": config, "shop.rego": header + "typo {", "s/web.hcl": beatingService("web")})
	testenv.WantText(t, p.run(2, "run", "--config=r.hcl"), "shop.rego:2")

	p.write("shop.rego", header+tagging("one"))
	r := p.daemon("--config=r.hcl")
	p.write("shop.rego", header+tagging("two"))
	r.AwaitLog(t, "reloaded", 1)
	r.wantMetric("last_good_hooks_in_force 0")
	r.Stop(t)

	p.write("shop.rego", header+"typo {")
	p.write("plain.hcl", "data_dir = \"data\"\npolicy_paths = [\"shop.rego\"]")
	p.write("dev.hcl", config+"\nlocal {\nhttp = \"127.0.0.1:0\"\ndns = \"127.0.0.1:0\"\n}")
	p.write("unparsed.hcl", config+"\nowner =")
	withoutGateway := p.daemon("--config=plain.hcl", "s")
	testenv.Eventually(t, "they stand in without a gateway too", hasTag(t, agent, "web", "two"))
	withoutGateway.Stop(t)
	p.run(2, "run", "--config=plain.hcl", "--owner=another", "s")
	p.run(2, "dev", "--config=dev.hcl")
	p.run(2, "run", "--config=unparsed.hcl")

	r = p.daemon("--config=r.hcl", "s")
	r.wantTagged(agent, "two")
	testenv.Eventually(t, "the sources have the same hooks", hasTag(t, agent, "web", "two"))
	r.Signal(t, syscall.SIGHUP)
	r.AwaitLog(t, "reload failed", 1)
	r.wantMetric("last_good_hooks_in_force 1")
	testenv.WantText(t, p.run(2, "status", "--admin-addr", r.admin), "the configured hooks do not load, and the last good ones", "shop.rego:2")
	testenv.WantText(t, p.run(2, "status", "--admin-addr", r.admin, "--format=json"), `"last_good_hooks": {`, `"in_force": true`, `"kept": "`)
	testenv.Eventually(t, "it is ready", func() bool { status, _ := r.get("/readyz"); return status == http.StatusOK })

	p.write("shop.rego", header+tagging("three"))
	r.AwaitLog(t, "reloaded", 1)
	r.wantTagged(agent, "three")
	r.wantMetric("last_good_hooks_in_force 0")
	p.run(0, "status", "--admin-addr", r.admin)
}

func TestHooksThatCannotBeKeptAreTriedAgain(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{"r.hcl": withGateway + `bundles { poll = "50ms" }`, "data/hooks": "in the way"})
	r := p.daemon("--config=r.hcl")
	r.wantTagged(agent)
	testenv.WantText(t, p.run(0, "status", "--admin-addr", r.admin), "they are not kept")
	p.remove("data/hooks")
	testenv.Eventually(t, "they are kept", func() bool { kept := r.status().LastGoodHooks; return kept.Error == "" && !kept.Kept.IsZero() })
	if n := strings.Count(r.Stderr(), "cannot keep the hooks"); n != 1 {
		t.Errorf("it warned %d times", n)
	}
}

func TestAStartDoesNotWaitForBundleServers(t *testing.T) {
	t.Parallel()
	b, agent := newBundler(t), testenv.Consul(t, testenv.AgentOptions{})
	var served atomic.Pointer[chan string] // a request waits until it has a bundle
	publish := func(bundle string) {
		current := *served.Load()
		current <- bundle
	}
	hang := func() { served.Store(new(make(chan string, 1))) }
	server := b.serve(func(w http.ResponseWriter, r *http.Request) {
		current := *served.Load()
		select {
		case bundle := <-current:
			current <- bundle
			_, _ = io.WriteString(w, bundle)
		case <-r.Context().Done():
		}
	})
	p := newProject(t, agent.Address, map[string]string{"key.pem": b.publicKey(), "token": "hunter2", "s/web.hcl": beatingService("web")})
	configure := func(path string) {
		p.write("r.hcl", withGateway+fmt.Sprintf(`policy_paths = ["%s%s?signature=hunter2"]
			bundles {
				ca_file         = %q
				token_file      = "token"
				public_key_file = "key.pem"
				algorithm       = "ES256"
			}`, server.URL, path, b.certs.CA))
	}
	configure("/first")
	hang()
	publish(b.signed(tagging("one")))
	p.daemon("--config=r.hcl").Stop(t)

	hang()
	r := p.daemon("--config=r.hcl", "s")
	r.wantTagged(agent, "one")
	testenv.Eventually(t, "the sources do not wait for ever", hasTag(t, agent, "web", "one"))
	if strings.Contains(r.Stderr(), "cannot fetch") || r.status().OnLastGoodHooks() {
		t.Error("it has waited for the server")
	}
	publish(b.signed(tagging("two")))
	r.AwaitLog(t, "reloaded", 1)
	r.wantTagged(agent, "two")
	r.Stop(t)

	configure("/never-fetched")
	hang()
	r = p.daemon("--config=r.hcl")
	r.wantTagged(agent, "two")
	testenv.WantText(t, p.run(2, "status", "--admin-addr", r.admin), "the last good ones", "/never-fetched")
	publish(b.signed(tagging("three")))
	r.AwaitLog(t, "reloaded", 1)
	r.wantTagged(agent, "three")
	r.Stop(t)

	p.write("key.pem", newBundler(t).publicKey())
	testenv.WantText(t, p.run(2, "run", "--config=r.hcl"), "the last good hooks cannot stand in")
	testenv.Must(t, filepath.WalkDir(p.path("data/hooks"), func(path string, entry fs.DirEntry, err error) error {
		testenv.Must(t, err)
		info, err := entry.Info()
		if err == nil && (info.Mode().Perm()&0o077 != 0 || !entry.IsDir() && strings.Contains(string(testenv.ReadFile(t, path)), "hunter2")) {
			t.Errorf("%s is open to others, or holds a secret", path)
		}
		return err
	}))
}

func TestTheGatewayServesWhileAStopWaitsForAWatch(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{
		"shop.rego": shopPolicy,
		"r.hcl": withGateway + `policy_paths = ["shop.rego"]
			watch "slow" { command = ["sh", "-c", "cat gate >/dev/null; touch delivered"] }`,
	})
	testenv.Must(t, syscall.Mkfifo(p.path("gate"), 0o600))
	r := p.daemon("--config=r.hcl")
	url := "http://" + r.Logged(t, "address") + "/v1/status/leader"
	testenv.WantError(t, r.gateway().ServiceRegister(&api.AgentServiceRegistration{Name: "web"}), "403")
	gate, err := os.OpenFile(p.path("gate"), os.O_WRONLY, 0)
	testenv.Must(t, err)

	r.Signal(t, syscall.SIGTERM)
	testenv.Eventually(t, "the admin listener has closed", func() bool { status, _ := r.get("/healthz"); return status == 0 })
	if status, body := call(nil, "GET", url); status != http.StatusOK {
		t.Errorf("the gateway has closed first: %s", body)
	}
	testenv.Must(t, gate.Close())
	r.Wait()
	testenv.ReadFile(t, p.path("delivered"))
}
