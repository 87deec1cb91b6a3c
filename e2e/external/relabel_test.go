//go:build unix

package external

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func probedConfig(url, checks string) string {
	return baseConfig + fmt.Sprintf(`catalog { checks = %q }
		probe "role" {
			services = ["db"]
			http     = %q
			interval = "100ms"
		}
		policy "tags" { params = { from_probe = { role = { "200" = "primary", "503" = "replica" } } } }`, checks, url)
}

// awaitRole returns the one instance of db.
func awaitRole(t *testing.T, agent *testenv.Agent, role, status string) (instance *api.ServiceEntry) {
	t.Helper()
	testenv.Eventually(t, "it is a "+role+", and "+status, func() bool {
		found, _, err := agent.Health().Service("db", "", false, nil)
		if err != nil || len(found) != 1 {
			return false
		}
		instance = found[0]
		return slices.Equal(instance.Service.Tags, []string{role}) && instance.Checks.AggregatedStatus() == status
	})
	return instance
}

func TestOnlyTheLeaderProbesAndAFailoverChangesNoTag(t *testing.T) {
	t.Parallel()
	agent, health := testenv.Consul(t, testenv.AgentOptions{}), newEndpoint(t)
	start := func(role *endpoint) *daemon {
		return newProject(t, agent.Address, map[string]string{
			"registrar.hcl":   probedConfig(role.url, "registrar"),
			"external/db.hcl": strings.Replace(checked("db", "192.0.2.1", "db", health.url), "interval", "failures_before_critical = 2, interval", 1),
		}).daemon()
	}
	ofLeader, ofStandby := newEndpoint(t), newEndpoint(t)
	leader := start(ofLeader)
	awaitRole(t, agent, "primary", "passing")
	health.isDown.Store(true)
	testenv.Eventually(t, "the check reaches its threshold while the probe flaps", func() bool {
		ofLeader.isDown.Store(!ofLeader.isDown.Load())
		ofLeader.awaitProbes(t, 2)
		checks, _, err := agent.Health().Node("db", nil)
		return err == nil && checks.AggregatedStatus() == "critical"
	})
	health.isDown.Store(false)
	ofLeader.isDown.Store(false)
	ofLeader.awaitProbes(t, 2)
	before := awaitRole(t, agent, "primary", "passing")

	standby := start(ofStandby)
	standby.awaitStandby()
	ofLeader.awaitProbes(t, 3)
	testenv.Eventually(t, "the standby calls it synced", func() bool { return standby.status().Services[0].State == "synced" })
	if n := ofStandby.probes.Load(); n > 0 {
		t.Errorf("the standby has probed %d times", n)
	}

	leader.Stop(t)
	ofStandby.awaitProbes(t, 3)
	if after := awaitRole(t, agent, "primary", "passing"); after.Service.ModifyIndex != before.Service.ModifyIndex {
		t.Errorf("the failover has written %+v", after.Service)
	}
}

func TestNewLabelsKeepWhatConsulESMHasFound(t *testing.T) {
	t.Parallel()
	agent, role := testenv.Consul(t, testenv.AgentOptions{}), newEndpoint(t)
	newProject(t, agent.Address, map[string]string{
		"registrar.hcl": probedConfig(role.url, "esm"), "external/db.hcl": checked("db", "192.0.2.1", "db", role.url),
	}).daemon("--resync=100ms")
	check := awaitRole(t, agent, "primary", "critical").Checks[0]
	_, err := agent.Raw().Write("/v1/catalog/register", map[string]any{"Node": "db", "SkipNodeUpdate": true, "Check": map[string]any{
		"CheckID": check.CheckID, "Name": check.Name, "ServiceID": "db", "Type": check.Type, "Notes": check.Notes,
		"Definition": map[string]string{"HTTP": role.url, "Interval": "1s"}, "Status": "warning", "Output": "slow",
	}}, nil, nil)
	testenv.Must(t, err)
	role.isDown.Store(true)
	after := awaitRole(t, agent, "replica", "warning").Checks[0]
	if after.Output != "slow" || after.Definition.HTTP != role.url || !slices.Equal(after.ServiceTags, []string{"replica"}) {
		t.Errorf("the check is %+v", after)
	}
}
