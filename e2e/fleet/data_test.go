package fleet

import (
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestAReleaseMustNotChangeOnlyTheShapeOfData(t *testing.T) {
	t.Parallel()
	const rules = "package registrar.shop\ndeny contains \"too many\" if count(input.service.tags) > count(data.org.tags)\n"
	d := newSite(t)
	d.add("shop", `service { name = "web" }`, "")
	d.write("r/registrar.hcl", `policy_paths = ["p"]`)
	d.write("r/p/shop.rego", rules)
	d.write("r/p/org/data.yaml", "tags:\n- first\n")
	d.apply("r")
	inForce := d.status().Pointer.Release.Digest

	d.write("r/p/org/data.yaml", "tags:\n  first\n")
	const refusal = "error: p/shop.rego:2: data.org.tags is in use and would be a string, where it was a list"
	testenv.WantText(t, d.run(2, "fleet", "plan", "r"), refusal)
	testenv.WantText(t, d.run(2, "fleet", "apply", "r", signed, "--yes"), refusal)
	d.write("r/p/org/data.yaml", "other: 1\n")
	testenv.WantText(t, d.run(2, "fleet", "apply", "r", signed, "--yes"), "shop.rego:2: data.org.tags does not exist")
	if d.status().Pointer.Release.Digest != inForce {
		t.Fatal("a refused release is published")
	}

	d.write("r/p/org/data.yaml", "tags:\n  first\n")
	d.write("r/p/shop.rego", rules+"# One tag for each letter.\n")
	testenv.WantText(t, d.apply("r"), "is in force")
}
