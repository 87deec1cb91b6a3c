package fleet

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

const inCatalog = `provider = "catalog"`

// release writes one of a single policy, which is named after it.
func (d *datacenter) release(name, settings, rules string) {
	d.write(name+"/registrar.hcl", fmt.Sprintf("policy_paths = [\"p.rego\"]\npolicy %q { %s }\n", name, settings))
	d.write(name+"/p.rego", fmt.Sprintf("package registrar.%s\n\n%s\n", name, rules))
}

func numbered(n int, prefix string) (services string) {
	for i := range n {
		services += fmt.Sprintf("service { name = \"%s%d\", port = 80 }\n", prefix, i)
	}
	return services
}

func (d *datacenter) awaitOnNode(m *member, text string) {
	d.t.Helper()
	if !testenv.Poll(func() bool { return strings.Contains(d.onNode(m, "status"), text) }) {
		d.t.Fatalf("the status lacks %q:\n%s", text, d.onNode(m, "status"))
	}
}

func TestEveryPreviewSeesWhatOnlyTheCatalogKnowsOfANode(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	_, err := d.Client.Catalog().Register(&api.CatalogRegistration{Node: "DB-1", Address: "192.0.2.1", NodeMeta: map[string]string{"zone": "old"}}, nil)
	testenv.Must(t, err)
	m := d.add("externals", "node = \"db-1\"\n"+numbered(12, "s"), inCatalog)
	d.awaitOnNode(m, "12 synced")

	d.release("zones", "", `deny contains "the zone is closed" if input.node.meta.zone == "old"`)
	testenv.WantText(t, d.run(1, "fleet", "plan", "zones", signed), "the zone is closed", "12 instances on db-1", "12 newly denied")
	testenv.WantText(t, d.onNode(m, "explain", "s0", "--input"), `"zone": "old"`)
	testenv.WantText(t, d.onNode(m, "explain", "/Db-1/S0", "--policy", d.dir+"/zones/p.rego"), "the zone is closed")

	d.release("moves", "", `set.port := 81 if input.node.meta.zone == "old"`)
	testenv.WriteFile(t, m.dir+"/member.hcl", string(testenv.ReadFile(t, m.dir+"/member.hcl"))+`brake { max_moved = "50%" }`)
	m.process.AwaitLog(t, "reloaded", 1)
	testenv.WantText(t, d.run(2, "fleet", "apply", "moves", signed, "--yes"), "across the fleet", "12 of 12 running services")
	d.write("member.hcl", string(testenv.ReadFile(t, d.dir+"/member.hcl"))+"\nbrake { max_moved = \"100%\" }") // the node's own brake is left
	output := d.run(1, "fleet", "apply", "moves", signed, "--yes", "--watch=0s")
	testenv.WantText(t, output, "12 rewritten", "12 of 12 running services", "is rolled back")
}

func TestAPlanCallsTheLossOfALastCheckADenial(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	m := d.add("shop", `service { name = "web", check { id = "c", ttl = "1h" } }`, "")
	d.awaitOnNode(m, "1 synced")
	d.release("strict", "", `reject_checks contains {"id": c.id, "reason": "no TTL"} if some c in input.service.checks`)
	testenv.WantText(t, d.run(1, "fleet", "plan", "strict", signed), "it would lose its last check", "1 newly denied, 0 rewritten")
	d.apply("strict")
	d.awaitOnNode(m, "it would lose its last check")
}

func TestAReleaseThatBreaksAServiceIsRolledBackWhateverItsNodeIsCalled(t *testing.T) {
	t.Parallel()
	web := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(web.Close)
	service := fmt.Sprintf(`service { id = "Web-1", name = "Web", address = "127.0.0.1", port = %s
		check { http = %q, interval = "1s", timeout = "5s" } }`, web.URL[strings.LastIndex(web.URL, ":")+1:], web.URL)
	for name, isAgentless := range map[string]bool{"DB-1": true, "Db 1": true, "Rack 1/Node": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var d *datacenter
			if isAgentless {
				d = newSite(t)
				d.add("externals", fmt.Sprintf("node = %q\naddress = \"127.0.0.1\"\n%s", name, service), inCatalog)
			} else {
				d = newSiteOn(t, testenv.AgentOptions{Config: fmt.Sprintf("node_name = %q", name)})
				d.add("shop", service, "")
			}
			testenv.Eventually(t, "it is healthy", func() bool {
				instances, _, _ := d.Client.Health().Service("web", "", true, nil)
				return len(instances) == 1 && strings.Contains(d.onNode(d.members[0], "status", "--format=json"), `"health": "passing"`)
			})
			d.write("broken/registrar.hcl", breaksWeb)
			output := d.run(1, "fleet", "apply", "broken", signed, "--yes", "--watch=6s")
			testenv.WantText(t, output, "has lost every healthy instance that the release rewrote: Web-1 on "+name)
		})
	}
}

// hangs takes as long as its timeout allows for the services whose names start with "slow".
const hangs = `deny contains "never" if {
	startswith(input.service.name, "slow")
	some a in numbers.range(1, 30000)
	some b in numbers.range(1, 30000)
	a + b < 0
}`

func TestWhatAPlanHasNotJudgedInTimeIsNotSafe(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	d.awaitOnNode(d.add("shop", numbered(80, "slow"), ""), "80 synced")
	d.release("hangs", `timeout = "1m"`, hangs)
	output := d.run(2, "fleet", "apply", "hangs", signed, "--yes", "--timeout=9s", "--skip-silent")
	testenv.WantText(t, output, "80 services not judged in time", "nothing was changed")
}

func TestARollbackJudgesNothingFirst(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	m := d.add("shop", numbered(1, "quick"), "")
	d.release("hangs", `timeout = "2s"`, hangs)
	d.apply("hangs")
	d.declare(m, "slow", numbered(400, "slow")) // judging these takes minutes
	d.awaitOnNode(m, "slow0")
	d.rollBackTheFirst()
}

// rollBackTheFirst wants the release gone by the time that the command has ended.
func (d *datacenter) rollBackTheFirst() {
	d.t.Helper()
	testenv.WantText(d.t, d.run(0, "fleet", "rollback", signed, "--yes"), "is rolled back")
	if s := d.status(); s.running("") != len(d.members) {
		d.t.Errorf("the release is still in force: %+v", s)
	}
}

func TestARollbackDoesNotWaitBehindAPreview(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	m := d.add("shop", numbered(1, "slow"), "")
	d.awaitOnNode(m, "1 synced")
	d.release("first", "", `add_tags contains "first"`)
	d.apply("first")
	d.release("hangs", `timeout = "1m"`, hangs)
	d.begin("fleet", "plan", "hangs", signed, "--timeout=10m")
	testenv.Eventually(t, "the candidate is offered", func() bool {
		pair, _, _ := d.Client.KV().Get("registrar/v1/published/candidate", nil)
		return pair != nil
	})
	d.rollBackTheFirst()
}

func TestARollbackThatHasNotHappenedFails(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	m := d.add("shop", numbered(1, "s"), "")
	d.release("first", "", `add_tags contains "first"`)
	d.apply("first")
	first := d.awaitAll()
	d.release("second", "", `add_tags contains "second"`)
	d.apply("second")
	d.awaitAll()
	m.process.Stop(t)
	for range 2 { // the second time, it only waits again
		testenv.WantText(t, d.run(2, "fleet", "rollback", signed, "--yes", "--timeout=1s"), "the rollback is published", "is still in force on lab/shop")
		if s := d.status(); s.Pointer.Release.Digest != first {
			t.Fatalf("the pointer is not at the first release: %+v", s)
		}
	}
	d.start(m)
	d.await("it catches up", func(s status) bool { return s.running(first) == 1 })

	d.apply("second")
	d.awaitAll()
	m.process.Stop(t)
	d.run(2, "fleet", "rollback", signed, "--yes", "--timeout=1s")
	d.run(0, "fleet", "rollback", signed, "--yes", "--further")
	if s := d.status(); s.Pointer.Release.Digest != "" {
		t.Errorf("it has not gone further: %+v", s)
	}
}

func TestAPlanJudgesCatalogWritesOnTheirNodes(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	m := d.add("shop", numbered(1, "s"), "")
	m.process.Stop(t)
	m.gateway = testenv.FreeAddress(t)
	testenv.WriteFile(t, m.dir+"/member.hcl", fmt.Sprintf("%sgateway { address = %q }", testenv.ReadFile(t, m.dir+"/member.hcl"), m.gateway))
	d.start(m)
	d.awaitOnNode(m, "1 synced")
	node := &api.CatalogRegistration{Node: "DB 1", Address: "192.0.2.1", NodeMeta: map[string]string{"zone": "old"}}
	_, err := d.Client.Catalog().Register(node, nil)
	testenv.Must(t, err)
	client, err := api.NewClient(&api.Config{Address: m.gateway, Token: testenv.RootToken})
	testenv.Must(t, err)
	_, err = client.Catalog().Register(&api.CatalogRegistration{Node: "DB 1", SkipNodeUpdate: true, Service: &api.AgentService{Service: "db"}}, nil)
	testenv.Must(t, err)

	d.release("zones", "", `deny contains "the zone is closed" if input.node.meta.zone == "old"`)
	output := d.run(1, "fleet", "plan", "zones", signed)
	testenv.WantText(t, output, "db  (1 instance on DB 1)", "2 services on 1 of 1 member: 1 newly denied")
	if strings.Contains(output, "no member governs") {
		t.Errorf("it is counted twice:\n%s", output)
	}
}

func TestAServiceThatFailsAlreadyIsShownAndHoldsUpNoRelease(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	m := d.add("shop", numbered(1, "slow"), "")
	d.release("hangs", "", hangs)
	m.process.Stop(t)
	d.start(m, "--policy", d.dir+"/hangs/p.rego")
	d.awaitOnNode(m, "hangs: ")
	d.release("first", "", `add_tags contains "first"`)
	testenv.WantText(t, d.apply("first"), "slow0", "not previewed")
}
