package e2e

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestAProxyStaysWhileTheEditThatMakesItASidecarIsDenied(t *testing.T) {
	const (
		standalone = `service { name = "web", port = 80, meta { team = "shop" } }
			service { name = "web-sidecar-proxy", kind = "connect-proxy", port = 21000, meta { team = "shop" }
				proxy { destination_service_name = "web" } }`
		nested = `service { name = "web", port = 80, meta { %s = "shop" }, connect { sidecar_service { port = 21001 } } }`
	)
	agent := testenv.Consul(t, testenv.AgentOptions{})
	proxy := testenv.NewProxy(t, agent)
	p := newProject(t, proxy.Address, map[string]string{"policy.d/shop.rego": shopPolicy, "services/web.hcl": standalone})
	r := p.daemon("--policy=policy.d", "services")
	r.await(map[string]string{"web": "synced", "web-sidecar-proxy": "synced"})

	proxy.Reset()
	p.write("services/web.hcl", fmt.Sprintf(nested, "crew"))
	r.await(map[string]string{"web": "retained a team is required"})
	proxy.AwaitResyncs(t, 30) // longer than a withdrawal must hold
	r.Stop(t)
	p.run(1, "apply", "--prune", "--policy=policy.d", "services")
	if writes := proxy.Calls("PUT"); len(writes) > 0 {
		t.Fatalf("a denied edit wrote %q", writes)
	}

	p.write("services/web.hcl", fmt.Sprintf(nested, "team"))
	p.run(0, "apply", "--prune", "--policy=policy.d", "services")
	if s := agent.Service(t, "web-sidecar-proxy"); s == nil || s.Port != 21001 {
		t.Errorf("after an allowed edit, the proxy is %+v", s)
	}
	if removals := proxy.Calls("PUT service/deregister"); len(removals) > 0 {
		t.Errorf("the proxy did not become a sidecar in place: %q", removals)
	}
}

func TestAServiceThatOnlyItsOwnTokenSeesIsRemovedAcrossAReload(t *testing.T) {
	const config = "resync = %q\n" + `source "file" "apps" { paths = ["services"] }`
	agent := testenv.Consul(t, testenv.AgentOptions{ACLs: true})
	registrars := agent.Token(t, "registrar", `service "web" { policy = "write" }
		node_prefix "" { policy = "read" }
		agent_prefix "" { policy = "read" }`)
	own := agent.Token(t, "ledger", `service "ledger" { policy = "write" }`)
	p := newProject(t, agent.Address, map[string]string{
		"registrar.hcl":       fmt.Sprintf(config, "1h"),
		"services/web.hcl":    `service { name = "web" }`,
		"services/ledger.hcl": fmt.Sprintf(`service { name = "ledger", token = %q }`, own.SecretID),
	})
	p.env = append(p.env, "CONSUL_HTTP_TOKEN="+registrars.SecretID)
	daemon := p.start("run", "--config=registrar.hcl") // a flag for the resync would beat the file
	r := running{p, daemon, daemon.Logged(t, "admin")}
	r.await(map[string]string{"web": "synced", "ledger": "synced"})

	p.remove("services/ledger.hcl")
	p.write("registrar.hcl", fmt.Sprintf(config, "100ms"))
	r.Signal(t, syscall.SIGHUP)
	r.AwaitLog(t, "reloaded", 1)
	testenv.Eventually(t, "ledger leaves the status", func() bool { return len(r.status().Select("ledger")) == 0 })
	if agent.Service(t, "ledger") != nil || agent.Service(t, "web") == nil {
		t.Error("exactly ledger should be gone")
	}
}

func TestAFileThatHasMovedToAnUnreadableSourceKeepsItsService(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{
		"registrar.hcl": `source "file" "old" { paths = ["old"] }` + "\n" + `source "file" "new" { paths = ["new"] }`,
		"old/none.hcl":  `services = []`,
		"old/web.hcl":   `service { name = "web" }`,
		"new/web.hcl":   `services = []`,
	})
	apply := []string{"apply", "--prune", "--config=registrar.hcl"}
	p.run(0, apply...)
	p.remove("old/web.hcl")
	p.write("new/web.hcl", `service { name = "web"`)
	p.run(2, apply...)
	if agent.Service(t, "web") == nil {
		t.Fatal("it was removed")
	}
	p.write("new/web.hcl", `services = []`)
	if p.run(0, apply...); agent.Service(t, "web") != nil {
		t.Error("it stays although no source declares it")
	}
}

func TestAFileThatMovesUnderRunToASourceThatCannotReadItKeepsItsService(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	proxy := testenv.NewProxy(t, agent)
	p := newProject(t, proxy.Address, map[string]string{
		"registrar.hcl": `source "file" "old" { paths = ["old"] }` + "\n" + `source "file" "new" { paths = ["new"] }`,
		"old/none.hcl":  `services = []`,
		"old/web.hcl":   `service { name = "web" }`,
		"new/web.hcl":   `services = []`,
	})
	daemon := p.start("run", "--config=registrar.hcl")
	r := running{p, daemon, daemon.Logged(t, "admin")}
	r.await(map[string]string{"web": "synced"})

	p.write("new/web.hcl", `service { name = "web"`)
	p.remove("old/web.hcl")
	r.await(map[string]string{"web": `withdrawn may have moved to source "new"`})

	p.write("new/web.hcl", `service { name = "web" }`)
	r.await(map[string]string{"web": "synced"})
	if removals := proxy.Calls("PUT service/deregister"); len(removals) > 0 || agent.Service(t, "web").Meta["registrar-source"] != "new" {
		t.Errorf("it did not move in place: %q", removals)
	}
}

func TestTwoRegistrarsWithOneOwnerAndSourceNameTheCauseAndBackOff(t *testing.T) {
	const cause = `another registrar on this agent may have the owner "default" and the source "files"`
	agent := testenv.Consul(t, testenv.AgentOptions{})
	proxy := testenv.NewProxy(t, agent)
	start := func(name string) running {
		return newProject(t, proxy.Address, map[string]string{"services/a.hcl": ttlService(name, "v1")}).daemon("services")
	}
	web, db := start("web"), start("db")
	web.await(map[string]string{"db": "conflict " + cause})
	db.await(map[string]string{"web": "conflict " + cause})
	for _, r := range []running{web, db} {
		r.AwaitLog(t, "another registrar on this agent", 1)
	}

	proxy.AwaitResyncs(t, 120) // of the two together: three times as long as a withdrawal must hold
	if removals := proxy.Calls("PUT service/deregister"); len(removals) > 4 {
		t.Errorf("they go on removing each other's service: %q", removals)
	}
	web.await(map[string]string{"web": "synced"})
	db.await(map[string]string{"db": "synced"})
}
