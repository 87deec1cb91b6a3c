package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/miekg/dns"

	"github.com/policy-registrar/registrar/internal/support/credential"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// activate runs the daemon on sockets that the test holds.
func (p *project) activate(sockets *testenv.Sockets) *testenv.Process {
	return sockets.Start(p.t, p.dir, append(p.env, "REGISTRAR_ADMIN_ADDR="), binary, "run", "--config=registrar.hcl")
}

func TestARestartOnAHeldSocketFailsNoCall(t *testing.T) {
	t.Parallel()
	agent, sockets := testenv.Consul(t, testenv.AgentOptions{}), &testenv.Sockets{}
	address := sockets.Hold(t, "tcp", "127.0.0.1:0")
	p := newProject(t, agent.Address, map[string]string{
		"registrar.hcl": fmt.Sprintf("data_dir = \"data\"\ngateway { address = %q }\nadmin { address = \"off\" }", address),
	})
	daemon := p.activate(sockets)

	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	var counts []*atomic.Int64
	keepCalling := func(what string, call func(*api.Client) error) {
		client, count := clientOf(t, address), &atomic.Int64{}
		counts = append(counts, count)
		clients.Go(func() {
			for ; ctx.Err() == nil; count.Add(1) {
				if err := call(client); err != nil && ctx.Err() == nil {
					t.Errorf("%s: %v", what, err)
				}
			}
		})
	}
	for i := range 2 {
		keepCalling("a write", func(c *api.Client) error {
			_, err := c.KV().Put(&api.KVPair{Key: fmt.Sprint("key", i)}, nil)
			return err
		})
	}
	keepCalling("a registration", func(c *api.Client) error {
		return c.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "web"})
	})
	busy := len(counts)
	_, err := agent.KV().Put(&api.KVPair{Key: "quiet"}, nil)
	testenv.Must(t, err)
	quiet, _, err := agent.KV().Get("quiet", nil)
	testenv.Must(t, err)
	keepCalling("a blocking query", func(c *api.Client) error {
		pair, _, err := c.KV().Get("quiet", (&api.QueryOptions{WaitIndex: quiet.ModifyIndex}).WithContext(ctx))
		if err == nil && pair == nil {
			return os.ErrNotExist
		}
		return err
	})

	awaitProgress := func() {
		for _, count := range counts[:busy] {
			before := count.Load()
			testenv.Eventually(t, "each client gets answers", func() bool { return count.Load() > before+5 })
		}
	}
	for range 4 {
		awaitProgress()
		if status := daemon.Stop(t); status != 0 {
			t.Fatalf("it stopped with %d", status)
		}
		daemon = p.activate(sockets)
	}
	awaitProgress()
	if counts[busy].Load() == 0 {
		t.Error("no stop has answered the blocking query")
	}
}

func TestEveryListenerTakesAHeldSocket(t *testing.T) {
	t.Parallel()
	p, sockets, certificates := newProject(t, "", nil), &testenv.Sockets{}, testenv.NewCertificates(t)
	nameServer := testenv.FreeAddress(t)
	sockets.Hold(t, "udp", nameServer)
	sockets.Hold(t, "tcp", nameServer)
	spare, catalog := sockets.Hold(t, "tcp", "127.0.0.1:0"), sockets.Hold(t, "tcp", "127.0.0.1:0")
	gateway, admin := sockets.Hold(t, "tcp", "127.0.0.1:0"), sockets.Hold(t, "unix", p.path("a"))
	p.write("web.hcl", `services = [{ name = "web", address = "10.0.0.5" }, { name = "bad" }]`)
	p.write("rules.rego", "package registrar.rules\n\ndeny contains \"no\" if input.service.name == \"bad\"\n")
	p.write("registrar.hcl", fmt.Sprintf(`policy_paths = ["rules.rego"]
		source "file" "apps" {
			paths    = ["web.hcl"]
			provider = "local"
		}
		local {
			http = %q
			dns  = %q
		}
		gateway {
			address   = %q
			provider  = "local"
			cert_file = %q
			key_file  = %q
		}
		admin { address = "unix://a" }
		watch "child" { command = ["sh", "-c", "(env; ls -l /proc/self/fd/; echo done) >seen.tmp; mv seen.tmp seen"] }`,
		strings.Replace(catalog, "127.0.0.1", "localhost", 1), nameServer, gateway, certificates.Cert, certificates.Key))
	roots, err := credential.Authorities(certificates.CA)
	testenv.Must(t, err)

	for range 2 {
		daemon := p.activate(sockets)
		for _, network := range []string{"udp", "tcp"} {
			daemon.AwaitLog(t, "registered", 1)
			if answer := resolve(t, nameServer, network, "web.service.consul.", dns.TypeA); len(answer.Answer) != 1 {
				t.Errorf("over %s: %v", network, answer)
			}
		}
		for _, url := range []string{"http://" + catalog, "https://" + gateway} {
			if status, body := call(&tls.Config{RootCAs: roots}, "GET", url+"/v1/catalog/services"); status != http.StatusOK || !strings.Contains(body, "web") {
				t.Errorf("%s: %d %s", url, status, body)
			}
		}
		daemon.AwaitLog(t, "service denied", 1)
		testenv.WantText(t, p.run(1, "status", "--admin-addr=unix://"+admin, "bad"), "rules: no")
		daemon.Stop(t)
		if log := daemon.Stderr(); strings.Count(log, "no listener's address") != 1 || !strings.Contains(log, "tcp "+spare) {
			t.Error("the spare socket, and it alone, must be reported")
		}
		if _, err := os.Stat(admin); err != nil {
			t.Fatalf("the socket's file was removed: %v", err)
		}
	}
	seen := string(testenv.ReadFile(t, p.path("seen")))
	if strings.Contains(seen, "LISTEN_") || strings.Contains(seen, "socket:") || runtime.GOOS == "linux" && !strings.Contains(seen, "seen.tmp") {
		t.Errorf("a child has:\n%s", seen)
	}
}

func TestTheSocketUnitIsValid(t *testing.T) {
	t.Parallel()
	p := newProject(t, "", nil)
	for _, name := range []string{"registrar.service", "registrar.socket"} {
		unit := string(testenv.ReadFile(t, filepath.Join(testenv.Root(), "packaging", name)))
		p.write(name, strings.NewReplacer("/usr/bin/registrar", binary, "/bin/kill", "/bin/sh").Replace(unit))
	}
	if output := testenv.Run(t, p.dir, nil, testenv.Tool(t, "systemd-analyze"), "verify", "--man=no", p.path("registrar.socket")); strings.Contains(output, "registrar.") {
		t.Error(output)
	}
}
