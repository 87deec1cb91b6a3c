package e2e

import (
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestApplyRefusesHooksThatNoLongerRewrite(t *testing.T) {
	t.Parallel()
	for _, first := range []string{"apply", "run"} {
		agent := testenv.Consul(t, testenv.AgentOptions{})
		p := withTwelveServices(t, agent, movesConfig)
		if first == "apply" {
			p.run(0, "apply", "--config=r.hcl")
		} else {
			r := p.daemon("--config=r.hcl")
			r.awaitTwelveAt(agent, "10.0.0.1")
			r.Stop(t)
		}
		p.write("shop.rego", shopHeader+movingTo("10.0.0.1")+` if "typo" in input.service.tags`)
		testenv.WantText(t, p.run(2, "apply", "--config=r.hcl"), "12 of 12 running services")

		p.write("shop.rego", shopHeader+movingTo("10.0.0.1")+"\n"+tagging("harmless"))
		p.write("services/all.hcl", strings.ReplaceAll(string(testenv.ReadFile(t, p.path("services/all.hcl"))), " }", ", port = 81 }"))
		testenv.WantText(t, p.run(0, "apply", "--config=r.hcl"), "12 updated")
	}
}
