package fleet

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// registerDirectly goes past the gateway, and waits for the catalog.
func (d *datacenter) registerDirectly(service *api.AgentServiceRegistration) {
	testenv.Must(d.t, d.Client.Agent().ServiceRegister(service))
	d.awaitInCatalog(service.Name)
}

func (d *datacenter) awaitInCatalog(name string) {
	testenv.Eventually(d.t, name+" is in the catalog", func() bool {
		instances, _, _ := d.Client.Catalog().Service(name, "", nil)
		return len(instances) > 0
	})
}

func (d *datacenter) setMode(dir, rule, mode string) {
	d.write(dir+"/registrar.hcl", fmt.Sprintf("policy %q { mode = %q }", rule, mode))
}

func TestApplyExtendsTheBaselineAsALockFile(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	d.add("shop", `service { name = "Billing_API" }`, "")
	d.awaitInCatalog("Billing_API")
	d.registerDirectly(&api.AgentServiceRegistration{Name: "old_cron"})
	path := d.dir + "/r/baseline.hcl"

	d.setMode("r", "naming", "warn")
	d.apply("r")
	d.setMode("r", "naming", "ratchet")
	testenv.WantText(t, d.run(1, "fleet", "plan", "r", signed),
		"2 newly denied", "would first add", "+ Billing_API: fleet/naming: ", "+ old_cron: fleet/naming: ")
	if _, err := os.Stat(path); err == nil {
		t.Fatal("a plan, or a rule that only warns, has written a baseline")
	}

	testenv.WantText(t, d.run(2, "fleet", "apply", "r", signed),
		"added to r/baseline.hcl", "0 newly denied", "nobody has answered", "baseline.hcl keeps what was added")
	testenv.WantText(t, string(testenv.ReadFile(t, path)), `service "Billing_API"`, `service "old_cron"`)
	if output := d.apply("r"); strings.Contains(output, "added to") {
		t.Errorf("they were added twice:\n%s", output)
	}

	const emptied = "baseline {\n  version = 1\n}\n"
	d.write("r/baseline.hcl", emptied)
	testenv.WantText(t, d.apply("r"), "2 newly denied")
	if got := string(testenv.ReadFile(t, path)); got != emptied {
		t.Errorf("what was deleted has returned:\n%s", got)
	}
	testenv.WantText(t, d.run(0, "fleet", "plan", "r", signed), "0 newly denied, 0 rewritten, 2 denied already")
	d.setMode("r", "naming", "enforce") // their own node has tolerated them until now
	testenv.WantText(t, d.run(1, "fleet", "plan", "r", signed), "2 newly denied")
}

func TestApplyStopsIfItCannotWriteTheBaseline(t *testing.T) {
	t.Parallel()
	if os.Geteuid() == 0 {
		t.Skip("root may write any folder")
	}
	d := newSite(t)
	d.add("shop", `service { name = "Billing_API" }`, "")
	d.awaitInCatalog("Billing_API")
	d.setMode("r", "naming", "ratchet")
	testenv.Must(t, os.Chmod(d.dir+"/r", 0o555))
	defer func() { _ = os.Chmod(d.dir+"/r", 0o755) }()
	testenv.WantText(t, d.run(2, "fleet", "apply", "r", signed, "--yes"), "cannot be extended", "nothing was rolled out")
	if digest := d.status().Pointer.Release.Digest; digest != "" {
		t.Errorf("release %s is published", digest)
	}
}

func TestAPlanNamesWhatItCannotForesee(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	d.add("shop", `service { name = "web", check { ttl = "1h" } }`, "")
	d.awaitInCatalog("web")
	d.registerDirectly(&api.AgentServiceRegistration{ID: "_nomad-client-abc", Name: "nomad-client"}) // no hook has a say
	d.setMode("r", "checks", "enforce")
	testenv.WantText(t, d.run(0, "fleet", "plan", "r", signed), "0 newly denied")

	d.registerDirectly(&api.AgentServiceRegistration{Name: "cron", Check: &api.AgentServiceCheck{TTL: "1h"}})
	for _, mode := range []string{"enforce", "ratchet"} {
		d.setMode("r", "checks", mode)
		testenv.WantText(t, d.run(1, "fleet", "plan", "r", signed), "cron  (1 instance", "some may be newly denied", "1 not foreseen")
	}
	testenv.WantText(t, d.apply("r"), "+ unseen, since what they submit is not known: cron\n", "0 newly denied")
}

func TestAPlanNeedsNoKeyForWhatTheCatalogTells(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	d.add("shop", `service { name = "Billing_API" }`, "")
	d.awaitInCatalog("Billing_API")
	d.write("r/registrar.hcl", `policy "meta" { params = { defaults = { tier = "3" }, required = ["tier"] } }`)
	d.apply("r")
	testenv.Eventually(t, "it is edited", func() bool {
		instances, _, _ := d.Client.Catalog().Service("Billing_API", "", nil)
		return len(instances) == 1 && instances[0].ServiceMeta["tier"] == "3"
	})
	use := func(name, rules string) {
		const reads = `node_prefix "" { policy = "read" } key_prefix "registrar/" { policy = "list" } `
		d.env = append(d.env, "CONSUL_HTTP_TOKEN="+d.Client.Token(t, name, reads+rules).SecretID)
	}
	use("reader", `service_prefix "" { policy = "read" }`)

	testenv.WantText(t, d.run(0, "fleet", "plan", "r"), "no member was asked", "1 instance from the catalog: 0 newly denied")
	d.derive("r", "named", "\n"+`policy "naming" {}`)
	testenv.WantText(t, d.run(1, "fleet", "plan", "named"), "Billing_API  (1 instance", "1 newly denied")
	d.write("member.hcl", "") // so that only the pointer tells that a key is needed
	d.write("bare/registrar.hcl", `policy "meta" { params = { required = ["tier"] } }`)
	testenv.WantText(t, d.run(1, "fleet", "plan", "bare"), "may have edited the instance", "1 not foreseen")

	use("narrow", `service "registrar" { policy = "read" }`)
	testenv.WantText(t, d.run(1, "fleet", "plan", "named"), "may not see every instance", "some may be newly denied")
}

func TestAPlanNeedsNoKeyBeforeTheFirstRelease(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	d.add("shop", `service { name = "web" }`, "")
	d.awaitInCatalog("web")
	d.write("member.hcl", "") // so that nothing but the member tells that a key is needed
	d.write("r/registrar.hcl", `policy "naming" {}`)
	testenv.WantText(t, d.run(0, "fleet", "plan", "r"), "no member was asked", "0 newly denied")
}

func TestAPlanTellsOfClaims(t *testing.T) {
	t.Parallel()
	d := newDatacenter(t, 1, 3)
	one, two := d.members[1].client(t), d.members[2].client(t)
	testenv.Must(t, one.ServiceRegister(routed("blue", "shared.example.com")))
	testenv.Must(t, two.ServiceRegister(routed("green", "shared.example.com")))
	d.awaitInCatalog("blue")
	d.awaitInCatalog("green")

	d.write("grab/p.rego", "package registrar.grab\n"+`add_tags contains "urlprefix-shared.example.com/" if input.service.name == "web"`)
	d.write("grab/registrar.hcl", "policy_paths = [\"p.rego\"]\npolicy \"routes\" {}")
	testenv.WantText(t, d.run(1, "fleet", "plan", "grab", signed), `so "shop" cannot have it`, "3 newly denied")

	d.setMode("r", "routes", "ratchet")
	testenv.WantText(t, d.apply("r"), `is held by both "blue" and "green"`, "0 newly denied")
	d.awaitHolder("shared.example.com", "blue and green")
	testenv.Must(t, one.ServiceDeregister("blue"))
	moved := routed("blue", "shared.example.com")
	moved.ID = "blue-2"
	testenv.Must(t, d.members[0].client(t).ServiceRegister(moved))
}
