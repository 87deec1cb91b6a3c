//go:build linux

package nomad

import (
	"fmt"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestARefusedJobIsExplainedFromAnotherNode(t *testing.T) {
	testenv.NeedIsolation(t)
	t.Parallel()
	cluster := testenv.NewCluster(t, 1, testenv.AgentOptions{})
	startMember := func(agent *testenv.Agent, node string) (gateway string) {
		dir, gateway := t.TempDir(), testenv.FreeAddress(t)
		rules := string(testenv.ReadFile(t, testenv.Root()+"/examples/fleet/acl/member.hcl"))
		token := cluster.Client.Token(t, node, strings.ReplaceAll(rules, "NODE", node))
		testenv.WriteKeys(t, dir+"/fleet")
		testenv.WriteFile(t, dir+"/registrar.hcl", fmt.Sprintf(`data_dir = "data"
			consul { address = %q }
			gateway { address = %q }
			admin { address = "off" }
			fleet {
				public_key_file = "fleet.pem"
				optional = true
			}
			policy "naming" {}`, agent.Address, gateway))
		env := []string{"CONSUL_HTTP_TOKEN=" + token.SecretID}
		testenv.Start(t, dir, env, testenv.IsolatedProgram(), "run", "--config=registrar.hcl").AwaitLog(t, "listening", 1)
		return gateway
	}
	jobsGateway, otherGateway := startMember(cluster.Client, "client"), startMember(cluster.Join(t, "node2"), "node2")
	nomad := testenv.StartNomad(t, testenv.NomadOptions{Tool: "nomad", Name: "lab", Consul: jobsGateway, Token: testenv.RootToken})
	nomad.AwaitReady()
	dir := t.TempDir()
	testenv.WriteFile(t, dir+"/job.nomad", fmt.Sprintf(jobTemplate, "shop", "shop-Web", "", ""))
	nomad.Run(dir, "job", "run", "-detach", "job.nomad")

	askAs := func(team string) func() (int, string) {
		token := cluster.Client.Token(t, team, fmt.Sprintf(`service_prefix "%s-" { policy = "write" }`, team))
		env := []string{"CONSUL_HTTP_ADDR=" + otherGateway, "CONSUL_HTTP_TOKEN=" + token.SecretID, "REGISTRAR_ADMIN_ADDR=off"}
		return func() (int, string) {
			p := testenv.Start(t, dir, env, testenv.IsolatedProgram(), "why", "shop-Web")
			return p.Wait(), p.Stdout() + p.Stderr()
		}
	}
	var answer string
	shop, pay := askAs("shop"), askAs("pay")
	testenv.Eventually(t, "the shop is told of the refusal", func() bool {
		var exit int
		exit, answer = shop()
		return exit == 1 && strings.Contains(answer, "held") // the first call is denied, and the next held
	})
	t.Log(answer)
	testenv.WantText(t, answer, "shop-Web: 1 held", "held on client: _nomad-task-", "naming: ", "Nomad was told that it is registered")
	if exit, answer := pay(); exit != 2 || !strings.Contains(answer, "may not read") || strings.Contains(answer, "naming") {
		t.Errorf("another team gets %d: %s", exit, answer)
	}
}
