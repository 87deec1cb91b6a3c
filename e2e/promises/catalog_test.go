package promises

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestMarksOfServicesWithoutAnAgent(t *testing.T) {
	const fixture = "testdata/catalog-v1/transactions.json"
	if toRecord(fixture) {
		recordWrites(t, copyOf(t, "catalog-v1"), fixture)
	}
	dir, agent := copyOf(t, "catalog-v1"), testenv.Consul(t, testenv.AgentOptions{})
	var bodies []json.RawMessage
	testenv.Must(t, json.Unmarshal(testenv.ReadFile(t, fixture), &bodies))
	for _, body := range bodies {
		_, err := agent.Raw().Write("/v1/txn", body, nil, nil)
		testenv.Must(t, err)
	}
	flags := []string{"--config=registrar.hcl", "--consul-addr", agent.Address, "--format=json"}
	plan := run(t, dir, 0, append([]string{"plan", "--prune"}, flags...)...)
	if testenv.WantText(t, plan, `"actions": []`); strings.Count(plan, `"state": "synced"`) != 2 {
		t.Errorf("not all are synced:\n%s", plan)
	}
	run(t, dir, 0, append([]string{"apply", "--prune-source=external", "--provider=catalog", "--source=other", "--allow-empty", t.TempDir()}, flags...)...)
	if left, _, err := agent.Catalog().Services(nil); err != nil || len(left) != 1 {
		t.Errorf("these were not known as ours: %v, %v", left, err)
	}
}
