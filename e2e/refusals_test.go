package e2e

import (
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestTheBrakeLeadsWithTheErrorOfAHookThatFails(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := withTwelveServices(t, agent, movesConfig)
	r := p.daemon("--config=r.hcl")
	r.awaitTwelveAt(agent, "10.0.0.1")
	p.write("shop.rego", shopHeader+movingTo("10.0.0.1")+"\n"+`deny contains "no" if to_number(input.service.name) > 1`)
	r.AwaitLog(t, "reload failed", 1)
	const cause = "in force: a hook fails on s0: shop: shop.rego:3: "
	testenv.WantText(t, p.run(2, "status", "--admin-addr", r.admin), cause, "to_number", "Mend that first")

	r.Stop(t)
	r = p.daemon("--config=r.hcl")
	r.AwaitLog(t, "the hooks are refused by the brake; starting with the last good ones", 1)
	r.awaitTwelveAt(agent, "10.0.0.1")
	testenv.WantText(t, p.run(2, "status", "--admin-addr", r.admin), "the configured hooks are refused by the brake", cause)
}

func TestAReloadMustNotTakeAFieldFromItsLastEntry(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{
		"r.hcl":            movesSource + `policy_paths = ["p"]`,
		"services/all.hcl": `service { name = "x10", port = 80 }`,
		"p/shop.rego":      shopHeader + `deny contains "port" if input.service.port > data.org.teams[input.service.name].max_port`,
		"p/org/data.yaml":  `teams: {x10: {max_port: 70}, x11: {owner: a}}`,
	})
	r := p.daemon("--config=r.hcl")
	r.await(map[string]string{"x10": "denied"})
	p.write("p/org/data.yaml", `teams: {x10: {limits: {max_port: 70}}, x11: {owner: a}}`)
	r.AwaitLog(t, "shop.rego:2: data.org.teams[_].max_port is in use and would be lost", 1)
	r.await(map[string]string{"x10": "denied"})
	p.write("p/org/data.yaml", `teams: {x11: {owner: somebody-with-a-name-that-makes-the-file-longer}}`)
	r.await(map[string]string{"x10": "synced"})
}

func TestASecretIsHiddenInAnotherCase(t *testing.T) {
	t.Parallel()
	p := newProject(t, "", map[string]string{
		"web.hcl": `service { name = "web", check { http = "http://127.0.0.1:1/", interval = "9s", method = "POST", body = "Hunter2-Xyz" } }`,
		"shop.rego": shopHeader + `warn contains $"down {lower(c.body)}" if some c in input.service.checks
			warn contains $"up {upper(c.body)}" if some c in input.service.checks`,
	})
	shown := p.run(0, "check", "--policy=shop.rego", "web.hcl")
	if testenv.WantText(t, shown, "down <redacted>", "up <redacted>"); strings.Contains(strings.ToLower(shown), "hunter2") {
		t.Error(shown)
	}
}
