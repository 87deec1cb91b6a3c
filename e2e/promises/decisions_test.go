package promises

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// recordDecisions returns a log with a probed service of a file, and a denial at the gateway.
func recordDecisions(t *testing.T) string {
	dir, agent := copyOf(t, "decisions-v1"), testenv.Consul(t, testenv.AgentOptions{})
	daemon := start(t, dir, "run", "--config=registrar.hcl", "--consul-addr", agent.Address)
	client, err := api.NewClient(&api.Config{Address: daemon.Logged(t, "address")})
	testenv.Must(t, err)
	web := &api.AgentServiceRegistration{Name: "web", Port: 1, Check: &api.AgentServiceCheck{TTL: "1h", Notes: "see http://u:password@wiki/"}}
	testenv.Must(t, client.Agent().ServiceRegister(web))
	web.Port++
	if client.Agent().ServiceRegister(web) == nil {
		t.Fatal("the move was allowed")
	}
	testenv.Eventually(t, "the probe's tag is logged", func() bool {
		log, _ := os.ReadFile(dir + "/log")
		return strings.Contains(string(log), `"tags":["up"]`)
	})
	daemon.Stop(t)
	return string(testenv.ReadFile(t, dir+"/log"))
}

func TestLoggedDecisionsAreJudgedAgain(t *testing.T) {
	const fixture = "testdata/decisions-v1/decisions.jsonl"
	today := recordDecisions(t)
	if toRecord(fixture) {
		testenv.WriteFile(t, fixture, today)
	}
	dir, outputs := copyOf(t, "decisions-v1"), map[string]string{}
	for id, status := range map[string]int{"db": 0, "web": 1} {
		output := run(t, dir, status, "explain", "--config=registrar.hcl", "--from-log=decisions.jsonl", "--format=json", id)
		testenv.WantText(t, output, `"agrees": true`, `"notes": []`)
		outputs["explain --from-log "+id] = output
	}
	outputs["decision log"] = "[" + strings.ReplaceAll(strings.TrimSpace(today), "\n", ",") + "]"
	isOfOneAgent := func(fact string) bool { return strings.Contains(fact, ".node.meta.") }
	wantKept(t, "replay-json.txt", slices.DeleteFunc(shapesOf(t, outputs), isOfOneAgent))
}
