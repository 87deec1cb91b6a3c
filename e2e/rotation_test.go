package e2e

import (
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestRotationDropsNoService(t *testing.T) {
	first, second := testenv.NewCertificates(t), testenv.NewCertificates(t)
	p := newProject(t, "", map[string]string{"policy.d/shop.rego": shopPolicy, "admin-token": "one"})
	install := func(folder string, c *testenv.Certificates, trusted ...*testenv.Certificates) {
		var authorities []byte
		for _, authority := range trusted {
			authorities = append(authorities, testenv.ReadFile(t, authority.CA)...)
		}
		p.write(folder+"/ca.pem", string(authorities))
		p.write(folder+"/cert.pem", string(testenv.ReadFile(t, c.Cert)))
		p.write(folder+"/key.pem", string(testenv.ReadFile(t, c.Key)))
	}
	install("agent", first, first, second)
	install("own", first, first)
	agent := testenv.Consul(t, testenv.AgentOptions{ACLs: true, OnDisk: true, MutualTLS: true,
		TLS: &testenv.Certificates{CA: p.path("agent/ca.pem"), Cert: p.path("agent/cert.pem"), Key: p.path("agent/key.pem")}})
	oldToken, newToken := agent.Token(t, "old", minimalRules(t, "lab")), agent.Token(t, "new", minimalRules(t, "lab"))
	p.write("token", oldToken.SecretID)
	names := []string{"a", "b", "kept"}
	declare := func(name, meta string) {
		p.write("services/"+name+".hcl", fmt.Sprintf(`service { name = %q, meta { %s = "shop" }, check { ttl = "1h", status = "passing" } }`, name, meta))
	}
	for _, name := range names {
		declare(name, "team")
	}
	const files = "cert_file = \"own/cert.pem\"\nkey_file = \"own/key.pem\"\n"
	p.write("registrar.hcl", fmt.Sprintf(`data_dir = "data"
		policy_paths = ["policy.d"]
		consul {
			token_file = "token"
			ca_file = "own/ca.pem"
			%[1]s}
		gateway {
			address = "127.0.0.1:0"
			client_ca_file = "own/ca.pem"
			%[1]s}
		admin {
			token_file = "admin-token"
			client_ca_file = "own/ca.pem"
			%[1]s}`, files))
	r := p.daemon("--config=registrar.hcl", "--consul-addr", agent.TLSAddress, "services")

	as := func(c *testenv.Certificates) *tls.Config {
		config, err := api.SetupTLSConfig(&api.TLSConfig{CAFile: c.CA, CertFile: c.Cert, KeyFile: c.Key})
		testenv.Must(t, err)
		return config
	}
	awaitStatus := func(c *testenv.Certificates, token, what string, holds func(string) bool) {
		t.Helper()
		testenv.Eventually(t, what, func() bool {
			code, body := call(as(c), "GET", "https://"+r.admin+"/v1/status", "Authorization", "Bearer "+token)
			return code == 200 && holds(body)
		})
	}
	settled := func(body string) bool {
		return strings.Count(body, `"state":"synced"`) == 2 && strings.Contains(body, `"retained"`) && !strings.Contains(body, `error"`)
	}
	allPassing := func() bool {
		return !slices.ContainsFunc(names, func(name string) bool { return !isPassingInCatalog(t, agent, name) })
	}
	testenv.Eventually(t, "all are in the catalog", allPassing)
	awaitStatus(first, "one", "all are synced", func(body string) bool { return strings.Count(body, `"state":"synced"`) == 3 })
	declare("kept", "no-team")
	awaitStatus(first, "one", "kept is retained", settled)
	stopWatching := watchForDropouts(t, agent, len(names))

	// Bad files change nothing.
	p.write("token", "99999999-2222-3333-4444-555555555555")
	p.write("own/ca.pem", "cut off")
	p.write("admin-token", "")
	awaitStatus(first, "one", "all four are refused", func(body string) bool {
		return strings.Count(body, `"error":`) == 4 && strings.Contains(body, "ACL not found")
	})

	// Trust both authorities, then change the certificates and both tokens.
	install("own", second, first, second)
	p.write("token", newToken.SecretID)
	p.write("admin-token", "two")
	r.AwaitLog(t, "registering every service again", 1)
	r.AwaitLog(t, "updated: id=kept", 1)
	awaitStatus(second, "two", "everything is rotated", settled)
	_, err := agent.ACL().TokenDelete(oldToken.AccessorID, nil)
	testenv.Must(t, err)
	install("agent", second, second)
	testenv.Must(t, agent.Agent().Reload())
	install("own", second, second)
	testenv.Eventually(t, "the first authority is out", func() bool {
		client := as(second)
		client.Certificates = as(first).Certificates
		code, _ := call(client, "GET", "https://"+r.admin+"/healthz", "Authorization", "Bearer two")
		return code == 0
	})
	awaitStatus(second, "two", "everything has settled", settled)
	if code, body := call(as(second), "GET", "https://"+r.Logged(t, "address")+"/v1/agent/services", "X-Consul-Token", newToken.SecretID); code != 200 {
		t.Errorf("the gateway answers %d %s", code, body)
	}
	testenv.WantText(t, p.run(0, "status", "a", "--config=registrar.hcl", "--admin-addr", r.admin, "--admin-cert-file", second.Cert, "--admin-key-file", second.Key), "a: synced")
	stopWatching()

	// With registrar stopped, only the tokens that the agent holds can carry a change to the catalog.
	r.Stop(t)
	for _, name := range names {
		testenv.Must(t, agent.Agent().UpdateTTL("service:"+name, "", "fail"))
		testenv.Eventually(t, "the catalog follows "+name, func() bool { return !isPassingInCatalog(t, agent, name) })
	}
	// An agent that reloads lists no service for a moment.
	if strings.Count(r.Stderr(), "cannot read") > strings.Count(r.Stderr(), "it lists no service") || strings.Contains(r.Stderr(), newToken.SecretID) {
		t.Error("Consul was out of reach, or a token was logged")
	}
}

// watchForDropouts follows the catalog's every change, and fails the test if fewer than n checks of services pass.
func watchForDropouts(t *testing.T, agent *testenv.Agent, n int) (stop func()) {
	done := make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		for query := (&api.QueryOptions{WaitTime: 100 * time.Millisecond}); ; {
			checks, meta, err := agent.Health().State(api.HealthPassing, query)
			if checks = slices.DeleteFunc(checks, func(c *api.HealthCheck) bool { return c.ServiceID == "" }); err != nil || len(checks) != n {
				t.Errorf("%d of %d services are passing: %v", len(checks), n, err)
				return
			}
			select {
			case <-done:
				return
			default:
				query.WaitIndex = meta.LastIndex
			}
		}
	})
	stop = sync.OnceFunc(func() { close(done); wg.Wait() })
	t.Cleanup(stop)
	return stop
}
