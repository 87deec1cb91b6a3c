//go:build unix

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// OPA's compiler accepts both policies. The first only looks recursive, and the second is.
const (
	namedRules = `package registrar.p
		deny contains n if { some n in ["a", "b"]; data.registrar.p[n] }
		a if input.service.name == "web"`
	recursiveRoutes = `package registrar.p
		route[t].public if some t in input.service.tags
		route[t].shared if { some t in ["a"]; route[u].public; u != t }
		deny contains t if route[t].shared`
)

func TestNoPolicyOverflowsTheStack(t *testing.T) {
	t.Parallel()
	p := newProject(t, "", map[string]string{"web.hcl": `service { name = "web" }`, "named.rego": namedRules, "routes.rego": recursiveRoutes})
	testenv.WantText(t, p.run(1, "check", "--policy=named.rego", "web.hcl"), "denied: p: a")
	testenv.WantText(t, p.run(2, "check", "--policy=routes.rego", "web.hcl"), "routes.rego:3: rule route is recursive")
}

func TestNoReloadEndsTheDaemon(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{
		"p/p.rego": namedRules, "s/web.hcl": `service { name = "web" }`,
		"registrar.hcl": `data_dir = "data"
			policy_paths = ["p"]
			limits { hook_timeout = "1m" }
			source "file" "apps" { paths = ["s"] }`,
	})
	daemon := p.capped("run", "--config=registrar.hcl")
	daemon.AwaitLog(t, "p: a", 1)
	p.write("p/p.rego", recursiveRoutes)
	daemon.AwaitLog(t, "p.rego:3: rule route is recursive", 1)
	p.write("p/table.rego", "package table\nnames := ["+strings.Repeat(`"a",`, 4_000_000)+"]")
	daemon.AwaitLog(t, "compiling takes more than 1024 MiB of memory", 1)

	p.write("p/table.rego", "package table\nnames := []")
	p.write("p/p.rego", `package registrar.p
		deny contains "x" if count(numbers.range(1, input.service.port * 1000000)) == 0`)
	daemon.Signal(t, syscall.SIGHUP) // or it waits to see whether the shorter files are whole
	testenv.Eventually(t, "the new policy allows web", func() bool { return agent.Service(t, "web") != nil })
	var services strings.Builder
	for i := range 3 {
		fmt.Fprintf(&services, "service { name = \"hog%d\", port = %d }\n", i, 1000+i)
	}
	p.write("s/more.hcl", services.String()+`service { name = "modest" }`)
	daemon.AwaitLog(t, "more memory than the limit of 256 MiB", 3)
	testenv.Eventually(t, "the service beside them is registered", func() bool { return agent.Service(t, "modest") != nil })
	if status := daemon.Stop(t); status != 0 {
		t.Errorf("it ended with %d", status)
	}
}

func TestARegoTestThatEatsMemoryIsStopped(t *testing.T) {
	p := newProject(t, "", map[string]string{
		"p.rego": namedRules, "p_test.rego": "package registrar.p_test\ntest_it if count(numbers.range(1, 1000000000)) == 0",
	})
	test := p.capped("test", ".")
	if status := test.Wait(); status != 2 {
		t.Errorf("it ended with %d", status)
	}
	testenv.WantText(t, test.Stderr(), "a test was stopped: it needs more memory than the limit of 256 MiB")
}
