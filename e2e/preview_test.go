package e2e

import (
	"syscall"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestTheBrakeDoesNotTakeAnAgentThatHangsForNoMoves(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := withTwelveServices(t, agent, movesConfig)
	r := p.daemon("--config=r.hcl")
	r.awaitTwelveAt(agent, "10.0.0.1")
	r.Stop(t)

	p.write("shop.rego", shopHeader+movingTo("10.0.0.1")+"\n"+tagging("harmless"))
	agent.Signal(syscall.SIGSTOP)
	r = p.daemon("--config=r.hcl")
	r.AwaitLog(t, "were not read in time", 1)
	agent.Signal(syscall.SIGCONT)
	r.awaitTwelveAt(agent, "10.0.0.1")
	if tags := agent.Service(t, "s0").Tags; len(tags) > 0 {
		t.Fatalf("hooks that were never tried have added %q", tags)
	}

	r.Signal(t, syscall.SIGHUP)
	testenv.Eventually(t, "a reload takes them in", func() bool { return len(agent.Service(t, "s0").Tags) == 1 })
}
