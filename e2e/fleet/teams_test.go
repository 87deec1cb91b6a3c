package fleet

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/teamreport"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// The report through a gateway, the coordinator's metrics, its watch and the dashboard all go by a release's hooks.
func TestEveryViewOfTeamsAgrees(t *testing.T) {
	t.Parallel()
	d := newDatacenter(t, 1, 1)
	m := d.members[0]
	m.process.Stop(t)
	config := string(testenv.ReadFile(t, m.dir+"/member.hcl"))
	testenv.WriteFile(t, m.dir+"/member.hcl", config+"watch \"findings\" {\n  events = [\"finding\"]\n  command = [\"sh\", \"-c\", \"cat >> events\"]\n}\n")
	d.start(m)
	d.await("it is back", func(s status) bool { return s.Coordinator != "" && s.troubled() == 0 })
	d.write("teams/registrar.hcl", `policy "naming" { mode = "warn" }
		policy "ownership" {
			params = { teams = { shop = { names = ["web", "shop*"], sources = ["apps"] }, pay = { names = ["pay*"] } } }
		}`)
	d.write("teams/baseline.hcl", `baseline {
		version = 1
		service "stray" {
			known "ownership" { message = "name \"stray\" is no team's; use one of your team's names, or have it added to them" }
		}
	}`)
	d.apply("teams")
	for id, name := range map[string]string{"a": "Shop_Cart", "b": "Shop_Cart", "c": "pay-api", "d": "stray"} {
		testenv.Must(t, m.Agent.Agent().ServiceRegister(&api.AgentServiceRegistration{ID: id, Name: name, Meta: map[string]string{"team": "pay"}}))
	}

	var metrics string
	want := map[string]teamreport.Counts{
		"shop": {NewViolations: 1, Ungoverned: 2, Registered: 3}, "pay": {Ungoverned: 1, Registered: 1}, "": {KnownViolations: 1, Ungoverned: 1, Registered: 1},
	}
	lines := []string{`registrar_fleet_audit_findings{hook="fleet/naming",kind="warning",team="shop"} 2`}
	for team, label := range map[string]string{"shop": "shop", "pay": "pay", "": "(none)"} {
		for name, n := range map[string]int{
			"new_violations": want[team].NewViolations, "known_violations": want[team].KnownViolations, "ungoverned_instances": want[team].Ungoverned,
		} {
			lines = append(lines, fmt.Sprintf("registrar_fleet_team_%s{team=%q} %d\n", name, label, n))
		}
	}
	for _, line := range lines {
		testenv.Eventually(t, "the metrics have "+line, func() bool { metrics = m.metrics(t); return strings.Contains(metrics, line) })
	}
	wantDashboardToWork(t, metrics)
	manual := string(testenv.ReadFile(t, testenv.Root()+"/docs/monitoring.md"))
	for _, sample := range sampleLine.FindAllStringSubmatch(metrics, -1) {
		if name, isOfFleet := strings.CutPrefix(sample[1], "registrar_fleet_"); isOfFleet && !strings.Contains(manual, "`fleet_"+name+"`") {
			t.Errorf("the manual lacks %s", sample[1])
		}
	}
	testenv.Eventually(t, "an event names the true team", func() bool {
		events, _ := os.ReadFile(m.dir + "/events") // the first event makes it
		return strings.Contains(string(events), `"team":"shop","violation":true`)
	})

	d.env = append(d.env, "CONSUL_HTTP_ADDR="+m.gateway)
	audit := d.begin("audit", "--by=team", "--format=json")
	d.finish(audit, 1)
	var report teamreport.Report
	testenv.Must(t, json.Unmarshal([]byte(audit.Stdout()), &report))
	for _, team := range report.Teams {
		if team.Counts != want[team.Name] || len(report.Teams) != len(want) {
			t.Errorf("among %d teams, %q has %+v", len(report.Teams), team.Name, team.Counts)
		}
	}
	if len(report.Teams) == 0 || len(report.Gaps) != 1 || !strings.Contains(report.Gaps[0], "ACLs are on") {
		t.Errorf("%s", audit.Stdout())
	}
}
