//go:build unix

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestADecisionLogThatNobodyReads(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{"s/web.hcl": `service { name = "web" }`})
	testenv.Must(t, syscall.Mkfifo(p.path("fifo"), 0o600))
	daemon := p.start("run", "--decision-log", "fifo", "s")
	testenv.Eventually(t, "web is registered", func() bool { return agent.Service(t, "web") != nil })
	if status := daemon.Stop(t); status != 0 {
		t.Errorf("it ended with %d", status)
	}
	testenv.WantText(t, daemon.Stderr(), "the decision log is incomplete", "lost=1")
}

// The pattern takes minutes on the text, in one built-in and in little memory.
func TestABuiltInThatIgnoresItsTimeout(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{
		"s/web.hcl": `service { name = "web" }`,
		"p/slow.rego": fmt.Sprintf("package registrar.slow\ndeny contains \"no\" if regex.match(%q, %q)",
			strings.Repeat("[ab]{0,1000}", 20)+"[cd]", strings.Repeat("a", 1<<20)),
	})
	daemon := p.start("run", "--policy", "p", "s")
	daemon.AwaitLog(t, "did not finish within its timeout", 1)
	daemon.AwaitLog(t, "runs on past its timeout", 1)
	p.write("p/slow.rego", "package registrar.slow\ndeny contains \"no\" if input.service.port == 1")
	testenv.Eventually(t, "web is registered", func() bool { return agent.Service(t, "web") != nil })
	if status := daemon.Stop(t); status != 0 {
		t.Errorf("it ended with %d", status)
	}
}
