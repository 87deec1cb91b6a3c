package e2e

import (
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

var whyFiles = map[string]string{
	"policy.d/ports.rego": `package registrar.ports
		deny contains "port 23 is telnet; choose another" if input.service.port == 23`,
	"services/all.hcl": `service { name = "web", port = 80 }
		service { name = "shell", port = 23 }
		service { name = "db", port = 5432, check { ttl = "1h" } }`,
}

// wantWhy waits for the services to be settled, and checks what is said of each.
func wantWhy(p *project, ofUnknown string, flags ...string) {
	p.t.Helper()
	why := func(name string) []string { return append([]string{"why", name}, flags...) }
	testenv.Eventually(p.t, "the first sync is over", func() bool {
		return p.start(why("web")...).Wait() == 0 && p.start(why("db")...).Wait() == 1 && p.start(why("shell")...).Wait() == 1
	})
	testenv.WantText(p.t, p.run(0, why("web")...), "web: 1 healthy\n")
	testenv.WantText(p.t, p.run(1, why("shell")...), "shell: 1 denied\n", "ports: port 23 is telnet; choose another")
	testenv.WantText(p.t, p.run(1, why("db")...), "db: 1 critical\n", `check "service:db" is critical`)
	testenv.Eventually(p.t, "an unknown name is "+ofUnknown, func() bool {
		asked := p.start(why("wen")...)
		return asked.Wait() == 2 && strings.Contains(asked.Stdout(), "wen: "+ofUnknown) && strings.Contains(asked.Stdout(), "near names: web\n")
	})
}

func TestWhyOnTheBuiltInCatalog(t *testing.T) {
	t.Parallel()
	p := newProject(t, "", whyFiles)
	p.write("registrar.hcl", onFreePorts)
	_, at := startDev(p, "services", "--policy=policy.d", "--admin-addr=127.0.0.1:0")
	wantWhy(p, "never submitted", "--consul-addr="+at.gateway, "--admin-addr=off")
}

func TestWhyWithoutAFleetOrACLs(t *testing.T) {
	t.Parallel()
	agent, gateway := testenv.Consul(t, testenv.AgentOptions{}), testenv.FreeAddress(t)
	p := newProject(t, agent.Address, whyFiles)
	p.write("registrar.hcl", `data_dir = "data"
		gateway { address = "`+gateway+`" }`)
	const admin = "--admin-addr=unix://admin.sock"
	p.start("run", "services", "--config=registrar.hcl", "--policy=policy.d", admin).AwaitLog(t, "started", 1)
	wantWhy(p, "not found in what could be seen", admin)
	wantWhy(p, "not found in what could be seen", "--consul-addr="+gateway, "--admin-addr=off")
}
