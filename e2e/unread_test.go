package e2e

import (
	"fmt"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// noDatabaseInDMZ reads the node for some services only.
const noDatabaseInDMZ = `package registrar.zones
deny contains "no database in the DMZ" if { startswith(input.service.name, "db"); input.node.meta.zone == "dmz" }`

func TestANodeThatCannotBeReadNeverAllows(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{ACLs: true, Config: `node_meta { zone = "dmz" }`})
	own, client := agent.Token(t, "own", minimalRules(t, "lab")), agent.Token(t, "client", `service_prefix "" { policy = "write" }`)
	const config = withGateway + "policy_paths = [\"zones.rego\"]\nconsul { token_file = \"token\" }\n"
	p := newProject(t, agent.Address, map[string]string{
		"token": own.SecretID, "zones.rego": noDatabaseInDMZ, "r.hcl": config,
		"s/db.hcl": `service { name = "db-file" }`, "s/web.hcl": `service { name = "web-file" }`,
	})
	register := func(r running, name string) error {
		gateway, err := api.NewClient(&api.Config{Address: r.Logged(t, "address"), Token: client.SecretID})
		testenv.Must(t, err)
		return gateway.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: name})
	}
	r := p.daemon("--config=r.hcl")
	testenv.WantError(t, register(r, "db"), "no database in the DMZ")
	_, err := agent.ACL().TokenDelete(own.AccessorID, nil)
	testenv.Must(t, err)
	testenv.WantError(t, register(r, "db"), "no database in the DMZ") // what was read stands
	r.Stop(t)

	r = p.daemon("--config=r.hcl")
	testenv.WantText(t, fmt.Sprint(register(r, "db")), "503", "zones.rego:2", "input.node is not known: Consul does not know registrar's token")
	testenv.Must(t, register(r, "web"))
	r.Stop(t)

	p.write("token", client.SecretID)
	for _, command := range []string{"plan", "apply"} {
		testenv.WantText(t, p.run(2, command, "--config=r.hcl", "s"), "input.node is not known: registrar's token lacks agent:read")
	}
	r = p.daemon("--config=r.hcl", "s")
	r.await(map[string]string{"web-file": "synced", "db-file": "failing input.node is not known", "web": "synced"})
	p.write("token", agent.Token(t, "next", minimalRules(t, "lab")).SecretID)
	r.await(map[string]string{"web-file": "synced", "db-file": "denied no database"})
	if agent.Service(t, "db") != nil || agent.Service(t, "db-file") != nil {
		t.Error("a database is registered in the DMZ")
	}
}

func TestAPluginIsTakenToReadTheNode(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{ACLs: true})
	plugin := fmt.Sprintf("plugin \"traefik\" {\npath = %q\nparams = { domain = \"example.com\" }\n", testenv.ExamplePlugin(t, "traefik"))
	p := newProject(t, agent.Address, map[string]string{"web.hcl": `service { name = "web" }`, "r.hcl": plugin + "}"})
	p.env = append(p.env, "CONSUL_HTTP_TOKEN="+agent.Token(t, "own", `service_prefix "" { policy = "write" }`).SecretID)
	testenv.WantText(t, p.run(2, "apply", "--config=r.hcl", "web.hcl"), "input.node is not known", "runs_without_node")
	p.write("r.hcl", plugin+"runs_without_node = true\n}")
	p.run(0, "apply", "--config=r.hcl", "web.hcl")
}
