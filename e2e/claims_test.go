package e2e

import (
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

const portClaims = `package registrar.ports
registrar_claims contains {"key": $"port {input.service.port}", "holder": input.service.name}`

func TestAPluginsClaimsHoldAcrossSourcesAndListeners(t *testing.T) {
	agent, second := testenv.Consul(t, testenv.AgentOptions{}), testenv.FreeAddress(t)
	p := newProject(t, agent.Address, map[string]string{
		"claimer.wasm":     string(testenv.ReadFile(t, testenv.GoPlugin(t, "wasm/testdata/claimer"))),
		"services/web.hcl": `service { name = "web", port = 80 }`,
		"registrar.hcl": `data_dir = "data"
			source "file" "apps" { paths = ["services"] }
			brake { claim_grace = "1s" }
			plugin "claimer" { path = "claimer.wasm" }
			gateway {
				address = "127.0.0.1:0"
				listener "second" { address = "` + second + `" }
			}`,
	})
	r := p.daemon("--config=registrar.hcl")
	r.await(map[string]string{"web": "synced"})
	other, err := api.NewClient(&api.Config{Address: second})
	testenv.Must(t, err)
	testenv.WantError(t, other.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "db", Port: 80}), `"port 80" is held by "apps", so "second"`)
	testenv.Must(t, other.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "db", Port: 81}))
	testenv.WantError(t, other.Agent().ServiceRegister(&api.AgentServiceRegistration{ID: "db", Name: "renamed", Port: 81}), "it was db")

	p.write("services/api.hcl", `service { name = "api", port = 81 }`)
	r.await(map[string]string{"api": `denied held by "second"`})
	r.Stop(t)
	r = p.daemon("--config=registrar.hcl")
	testenv.WantError(t, r.gateway().ServiceRegister(&api.AgentServiceRegistration{Name: "late", Port: 80}), `held by "apps"`)
	r.await(map[string]string{"api": `denied held by "second"`})
	testenv.Must(t, r.gateway().ServiceDeregister("db"))
	r.await(map[string]string{"api": "synced"})
}

func TestEveryCommandShowsClaims(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{
		"registrar.hcl":       "policy_paths = [\"policy.d\"]\nsource \"file\" \"apps\" { paths = [\"services\"] }",
		"policy.d/ports.rego": portClaims,
		"services/z.hcl":      `service { name = "z", port = 80 }`,
	})
	const config = "--config=registrar.hcl"
	p.run(0, "apply", config)
	p.write("services/a.hcl", `service { name = "a", port = 80 }`)
	testenv.WantText(t, p.run(1, "check", config), "z: denied")
	for range 2 { // the second takes its decisions from the first
		testenv.WantText(t, p.run(1, "apply", config, "--decision-log=-"), "a: denied", `"held_by":"z","lost":true`)
	}
	testenv.WantText(t, p.run(1, "explain", config, "a"), `claim: "port 80" for "a"`, `verdict: deny: ports: "port 80" is held by "z"`)
	p.remove("services/z.hcl")
	testenv.WantText(t, p.run(1, "plan", config), `held by "z"`)
	testenv.WantText(t, p.run(0, "apply", config, "--prune"), "1 registered", "1 deregistered")

	testenv.Must(t, agent.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "foreign", Port: 80}))
	testenv.Eventually(t, "audit has the collision", func() bool { return strings.Count(p.run(0, "audit", config), `held by both "a" and "foreign"`) == 2 })
}

func TestBadClaimsAreErrors(t *testing.T) {
	for claim, want := range map[string]string{
		`"k"`: `an object with the strings "key" and "holder"`,
		`{"key": "k", "holder": "h", "implied_by": "j"}`:                       `implied by "j", which the hook does not claim`,
		`{"key": "k", "holder": ""}`:                                           "needs a key and a holder",
		`{"key": "k", "holder": 1}`:                                            `the strings "key" and "holder"`,
		`{"key": $"{input.service.meta.x}", "holder": "h"}`:                    "a value that does not exist",
		`{"key": $"{i}", "holder": "h"} if some i in numbers.range(1, 257)`:    "257 claims; the limit (limits.claims) is 256",
		`{"key": concat("", ["x" | numbers.range(1, 513)[_]]), "holder": "h"}`: "limits.claim_size",
	} {
		p := newProject(t, "", map[string]string{
			"p.rego": "package registrar.p\nregistrar_claims contains " + claim, "web.hcl": `service { name = "web" }`,
			"roomy.hcl": "limits {\nclaims = 257\nclaim_size = \"1KiB\"\n}",
		})
		testenv.WantText(t, p.run(2, "check", "--policy=p.rego", "web.hcl"), want)
		if strings.Contains(want, "limit") {
			p.run(0, "check", "--config=roomy.hcl", "--policy=p.rego", "web.hcl")
		}
	}
}

func TestAGatewayThatCannotShowTheTokenDoesNotLoadItsReaders(t *testing.T) {
	const gateway = "data_dir = \"data\"\ngateway { address = \"127.0.0.1:0\" }\n"
	for body, reads := range map[string]bool{
		`"ops" in input.caller.token.roles`:                      true,
		`{ c := input.caller; c.token }`:                         true,
		`object.get(input, ["caller", "token", "roles"], [])[0]`: true,
		"has(input.caller)\nhas(c) if c.token":                   true,
		`{ input.caller.uid == 0; input.service.meta.token }`:    false,
	} {
		p := newProject(t, "", map[string]string{"registrar.hcl": gateway, "p.rego": "package registrar.p\n\ndeny contains \"no\" if " + body, "web.hcl": `service { name = "web" }`})
		p.run(0, "check", "--policy=p.rego", "web.hcl")
		if reads {
			testenv.WantText(t, p.run(2, "run", "--config=registrar.hcl", "--policy=p.rego"), "p.rego:", "resolve_tokens = true")
		} else {
			p.run(0, "check", "--config=registrar.hcl", "--policy=p.rego", "web.hcl")
		}
	}
	for list, status := range map[string]int{`roles = ["a"]`: 2, "uids = [0]": 0} {
		p := newProject(t, "", map[string]string{
			"registrar.hcl": gateway + `policy "ownership" { params = { teams = { a = { names = ["*"], sources = ["files"], ` + list + ` } } } }`,
			"web.hcl":       `service { name = "web" }`,
		})
		p.run(status, "check", "--config=registrar.hcl", "web.hcl")
	}
}
