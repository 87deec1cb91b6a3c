package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestOutdatedServicesAreShownAndToldOnce(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	const header = "package registrar.shop\n"
	p := newProject(t, agent.Address, map[string]string{
		"shop.rego": header + tagging("one"),
		"r.hcl": withGateway + `policy_paths = ["shop.rego"]
			watch "w" {
				events  = ["outdated"]
				command = ["sh", "-c", "cat >>events"]
			}`,
	})
	r := p.daemon("--config=r.hcl")
	register := func() error { return r.gateway().ServiceRegister(&api.AgentServiceRegistration{Name: "web"}) }
	events := func() string {
		content, _ := os.ReadFile(p.path("events"))
		return string(content)
	}
	changeTo := func(rule string, told int) {
		p.write("shop.rego", header+rule)
		testenv.Eventually(t, "the watch is told", func() bool { return strings.Count(events(), `"event":"outdated"`) >= told })
		r.wantMetric("services_outdated 1")
	}
	testenv.Must(t, register())
	r.wantMetric("services_outdated 0")

	changeTo(tagging("two"), 1)
	testenv.WantText(t, p.run(0, "status", "--admin-addr", r.admin), "outdated: the hooks would now admit it differently", "; 1 outdated")
	testenv.WantText(t, p.run(0, "status", "--admin-addr", r.admin, "--format=json"), `"outdated": true`)
	r.Signal(t, syscall.SIGHUP)
	r.AwaitLog(t, "reloaded", 2)
	testenv.Must(t, register())
	r.wantMetric("services_outdated 0")

	changeTo(tagging("three"), 2)
	changeTo(`deny contains "closed"`, 3)
	testenv.WantText(t, p.run(1, "status", "--admin-addr", r.admin, "web"), "retained", "outdated: ")
	testenv.WantError(t, register(), "403")
	r.Stop(t)
	if testenv.WantText(t, events(), `"id":"web"`, `"reason":"shop: closed"`); strings.Count(events(), `"event"`) != 3 {
		t.Errorf("the events are %s", events())
	}
}
