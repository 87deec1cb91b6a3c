package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// withGateway runs a gateway in front of the project's agent, with the hooks of a configuration that it
// writes to r.hcl. The project's later commands go through that gateway, whose address it returns.
func (p *project) withGateway(settings, hooks string) string {
	address := testenv.FreeAddress(p.t)
	p.write("r.hcl", fmt.Sprintf("data_dir = \"data\"\ngateway {\naddress = %q\n%s\n}\n%s\n", address, settings, hooks))
	p.start("run", "--config=r.hcl", "--admin-addr=unix://admin.sock").AwaitLog(p.t, "listening", 1)
	p.env = append(p.env, "CONSUL_HTTP_ADDR="+address, "REGISTRAR_ADMIN_ADDR=unix://admin.sock")
	return address
}

func TestStaleCommandsPassAGateway(t *testing.T) {
	t.Parallel()
	cluster := testenv.NewCluster(t, 1, testenv.AgentOptions{})
	server, doomed := cluster.Servers[0], cluster.Join(t, "doomed")
	p := newStaleProject(t, cluster.Client)
	p.env = append(p.env, "CONSUL_HTTP_TOKEN="+testenv.RootToken)
	p.withGateway("", `policy "naming" {}`)
	registerWithTTL(t, doomed, "", "web-1", api.HealthCritical)
	registerWithTTL(t, cluster.Client, "", "web-2", api.HealthCritical)
	registerWithTTL(t, cluster.Client, "", "a//b", api.HealthCritical)
	writeToCatalog(t, server, "rds", "db", api.HealthCritical)
	awaitCritical(t, server, "", 4)
	doomed.Stop()
	awaitCritical(t, server, "", 5)

	var output string
	testenv.Eventually(t, "the agent too knows that the node has failed", func() bool {
		output = p.run(1, "stale", "--critical-for", "0")
		return !strings.Contains(output, "disputed")
	})
	testenv.WantText(t, output, "node-failed (1)", "force-leave, which a gateway refuses", "no URL can carry this ID", "4 stale")
	p.paste(output)
	testenv.Eventually(t, "only what no gateway can remove is left", func() bool {
		return strings.Contains(p.run(1, "stale", "--critical-for", "0"), "2 instances: 1 stale")
	})
}

// A gateway lists what it holds back from the agent as if the agent had it.
func TestStaleSeesPastAHeldService(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newStaleProject(t, agent)
	client, err := api.NewClient(&api.Config{Address: p.withGateway("", `policy "naming" {}`)})
	testenv.Must(t, err)
	const id = "_nomad-task-1"
	testenv.Eventually(t, "the service is held", func() bool {
		return client.Agent().ServiceRegister(&api.AgentServiceRegistration{ID: id, Name: "Bad_Name"}) == nil
	})
	testenv.Eventually(t, "stale sees the ghost before the agent's own sync removes it", func() bool {
		writeToCatalog(t, agent, "lab", id, api.HealthPassing)
		stale := p.start("stale")
		return stale.Wait() == 1 && strings.Contains(stale.Stdout(), "lab: "+id)
	})
}
