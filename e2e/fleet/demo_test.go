package fleet

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

var isShown = flag.Bool("show", false, "print the demo's commands and their output")

// TestDemo is `make demo-fleet`.
func TestDemo(t *testing.T) {
	t.Parallel()
	d := newDatacenter(t, 1, 3)
	show := func(heading string, exit int, args ...string) string {
		t.Helper()
		output := d.run(exit, args...)
		if *isShown {
			fmt.Printf("\n# %s\n$ registrar %s\n%s", heading, strings.Join(args, " "), output)
		}
		return output
	}
	d.declare(d.members[1], "billing", `service { name = "Billing_API", port = 9000 }`)
	testenv.Must(t, d.members[2].Agent.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "old_cron"}))
	testenv.Eventually(t, "both are in the catalog", func() bool {
		names, _, _ := d.Client.Catalog().Services(nil)
		return names["Billing_API"] != nil && names["old_cron"] != nil
	})
	d.restartAs(d.members[1], program) // or its count of services would be up to a minute old
	d.await("each member has counted its services", func(s status) bool {
		return s.Members[0].Services+s.Members[1].Services+s.Members[2].Services == 4 && s.Coordinator != "" && s.troubled() == 0
	})

	show("Three nodes, each with a Consul agent and a registrar", 0, "fleet", "status")
	testenv.WantText(t, show("What would the first release do?", 1, "fleet", "plan", "v1", signed),
		"Billing_API  (1 instance on node2)", "+ tags: \"dc-dc1\"", "that no member governs", "old_cron", "2 newly denied, 3 rewritten")

	d.derive("v1", "v2", "")
	settings := string(testenv.ReadFile(t, d.dir+"/v2/registrar.hcl"))
	d.write("v2/registrar.hcl", strings.Replace(settings, `"naming" {}`, `"naming" { mode = "ratchet" }`, 1))
	testenv.WantText(t, show("Put the rule in ratchet, and roll out in stages", 0, "fleet", "apply", "v2", signed, "--yes", "--watch=1s", "--note=ratchet-naming"),
		"added to v2/baseline.hcl", "0 newly denied, 4 rewritten", "stage 1%: 1 of 3", "stage 100%: 3 of 3", "is in force")
	d.awaitHealthy()

	d.derive("v2", "v3", breaksWeb)
	testenv.WantText(t, show("A release that breaks a healthy service undoes itself", 1, "fleet", "apply", "v3", signed, "--yes", "--watch=5s"),
		"is rolled back: at the stage of 1%")
	d.awaitAll()
	d.awaitHealthy()
	testenv.WantText(t, show("What has been rolled out?", 0, "fleet", "history"), "rolled back", "ratchet-naming")
	testenv.WantText(t, show("The fleet is back where it was", 0, "fleet", "status"), "3 members\n", "has ended")
}
