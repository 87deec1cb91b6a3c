package promises

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestTheMarkOfTagsThatFollowProbes(t *testing.T) {
	const fixture = "testdata/probed-v1/registrations.json"
	if toRecord(fixture) {
		recordWrites(t, copyOf(t, "probed-v1"), fixture)
	}
	dir, agent := copyOf(t, "probed-v1"), testenv.Consul(t, testenv.AgentOptions{})
	var bodies []map[string]any
	testenv.Must(t, json.Unmarshal(testenv.ReadFile(t, fixture), &bodies))
	bodies[0]["Tags"] = []string{"outside", "primary"}
	_, err := agent.Raw().Write("/v1/agent/service/register", bodies[0], nil, nil)
	testenv.Must(t, err)

	flags := []string{"--config=registrar.hcl", "--consul-addr", agent.Address, "--format=json"}
	testenv.WantText(t, run(t, dir, 0, append([]string{"plan"}, flags...)...), `"actions": []`)
	testenv.WriteFile(t, dir+"/role", "slave")
	outputs := map[string]string{"apply": run(t, dir, 0, append([]string{"apply"}, flags...)...)}
	if got := agent.Service(t, "db").Tags; !slices.Equal(got, []string{"outside", "replica"}) {
		t.Errorf("the tags are %q", got)
	}

	outputs["explain"] = run(t, dir, 0, append([]string{"explain", "db"}, flags...)...)
	daemon := start(t, dir, "run", "--config=registrar.hcl", "--consul-addr", agent.Address, "--admin-addr=127.0.0.1:0")
	testenv.Eventually(t, "it has been probed", func() bool {
		status := start(t, dir, "status", "db", "--format=json", "--admin-addr", daemon.Logged(t, "admin"))
		status.Wait()
		outputs["status"] = status.Stdout()
		return strings.Contains(outputs["status"], `"state": "synced"`)
	})
	wantKept(t, "probes-json.txt", slices.DeleteFunc(shapesOf(t, outputs), func(fact string) bool { return !strings.Contains(fact, ".probes") }))
}
