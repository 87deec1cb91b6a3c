package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestAFileThatIsReplacedBySomethingElseRemovesAndRegistersNothing(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	proxy := testenv.NewProxy(t, agent)
	p := newProject(t, proxy.Address, map[string]string{"services/web.hcl": `service { name = "web" }`, "services/db.hcl": `service { name = "db" }`})
	p.run(0, "apply", "services")
	proxy.Reset()
	for content, want := range map[string]string{
		`{"error":"unauthorized"}`: "an error message",
		`job "db" {}`:              "--nomad",
		`Kind = "terminating-gateway", Name = "egress", Services = [{ Name = "billing" }]`: "config entry",
		"": "the file is empty",
	} {
		p.write("services/db.hcl", content)
		apply := p.start("apply", "--prune", "services")
		apply.Wait()
		testenv.WantText(t, apply.Stdout(), "services/db.hcl:1", want, "kept, since its source could not be read in full")
		testenv.WantText(t, p.run(2, "check", "services/db.hcl"), want)
	}
	if writes := proxy.Calls("PUT"); len(writes) > 0 {
		t.Errorf("the agent got %q", writes)
	}
	p.write("services/db.hcl", "")
	p.run(0, "apply", "--prune", "--allow-empty", "services")
	if agent.Service(t, "db") != nil {
		t.Error("a file that is empty on purpose withdraws nothing")
	}
}

func TestTheBrakeHoldsAMassWithdrawal(t *testing.T) {
	const config = `source "file" "apps" { paths = ["services"] }` + "\nbrake { withdrawal_delay = %q }"
	agent := testenv.Consul(t, testenv.AgentOptions{})
	var many strings.Builder
	for i := range 10 {
		fmt.Fprintf(&many, "service { name = \"s%d\" }\n", i)
	}
	p := newProject(t, agent.Address, map[string]string{"registrar.hcl": fmt.Sprintf(config, "1h"), "services/many.hcl": many.String()})
	r := p.daemon("--config=registrar.hcl")
	r.await(map[string]string{"s0": "synced", "s9": "synced"})
	testenv.Eventually(t, "all are registered", func() bool { return strings.Count(r.Stderr(), "registered: ") == 10 })
	p.write("services/many.hcl", "services = []")
	r.await(map[string]string{"s0": "withdrawn for 1h0m0s, since its source has withdrawn over half"})
	r.AwaitLog(t, "withdrawn=10 of=10", 1)

	p.write("registrar.hcl", fmt.Sprintf(config, "1s"))
	testenv.Eventually(t, "a shorter delay lets them go", func() bool { return agent.Service(t, "s0") == nil })
}

func TestCheckHoldsNoUnknownValueAgainstANomadJob(t *testing.T) {
	const job = `{"Job":{"ID":"shop","TaskGroups":[{"Name":"g","Tasks":[{"Name":"t","Env":{"APP":"${TASK}-web","ZONE":"${meta.zone}"},"Services":[{
		"Name":"${APP}","PortLabel":"http","Tags":["index-${NOMAD_ALLOC_INDEX}","${ZONE}"%s],"Meta":{"team":"${meta.team}","${meta.key}":"x"},
		"Checks":[{"Name":"up","Type":"http","Path":"/up","Interval":%d,"Timeout":1000000000}]}]}]}]}}`
	p := newProject(t, "", map[string]string{
		"registrar.hcl": `policy_paths = ["shop.rego"]
			policy "tags" { params = { allowed_patterns = ["^index-[0-9]+$", "^zone-"] } }`,
		"shop.rego": `package registrar.shop
			deny contains $"no team {input.service.meta.team}" if input.service.meta.team != "shop"
			deny contains "an address is required" if input.service.address == ""
			deny contains $"{c.http} is probed too often" if { some c in input.service.checks; c.interval == "1s" }`,
		"good.json": fmt.Sprintf(job, "", 5000000000), "bad.json": fmt.Sprintf(job, `,"Known"`, 1000000000),
	})
	testenv.WantText(t, p.run(0, "check", "--config=registrar.hcl", "--nomad", "good.json"), "t-web", "depends on its placement")
	var denials []string
	for line := range strings.Lines(p.run(1, "check", "--config=registrar.hcl", "--nomad", "bad.json")) {
		if strings.Contains(line, "denied: ") {
			denials = append(denials, line)
		}
	}
	if testenv.WantText(t, fmt.Sprint(denials), `tag "Known" must match`, "is probed too often"); len(denials) != 2 {
		t.Errorf("the denials are %q", denials)
	}
}
