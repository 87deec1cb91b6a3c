package fleet

import (
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestNoPlanEndsAMember(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	m := d.add("shop", `service { name = "web" }`, "")
	d.awaitInCatalog("web")
	d.write("r/registrar.hcl", `policy_paths = ["p.rego"]
		policy "p" { timeout = "1m" }`)

	d.write("r/p.rego", `package registrar.p
		route[t].public if some t in input.service.tags
		route[t].shared if { some t in ["a"]; route[u].public; u != t }
		deny contains t if route[t].shared`)
	testenv.WantText(t, d.run(2, "fleet", "plan", "r", signed), "p.rego:3: rule route is recursive")

	d.write("r/p.rego", `package registrar.p
		twice(text) := concat("", [text, text])
		eight(text) := twice(twice(twice(twice(twice(twice(twice(twice(text))))))))
		deny contains eight(eight(eight(eight(eight(input.service.name)))))`)
	plan := d.begin("fleet", "plan", "r", signed)
	if plan.Wait() == 0 || m.process.Exited() {
		t.Error("the plan has passed, or the member has ended")
	}
	testenv.WantText(t, plan.Stdout(), "p.rego:2: it needs more memory than the limit of 256 MiB")
}
