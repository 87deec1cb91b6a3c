package e2e

import (
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// OPA's compiler accepts both policies. The first only looks recursive, and the second is.
func TestNoPolicyOverflowsTheStack(t *testing.T) {
	t.Parallel()
	p := newProject(t, "", map[string]string{
		"web.hcl": `service { name = "web" }`,
		"named.rego": `package registrar.p
			deny contains n if { some n in ["a", "b"]; data.registrar.p[n] }
			a if input.service.name == "web"`,
		"routes.rego": `package registrar.p
			route[t].public if some t in input.service.tags
			route[t].shared if { some t in ["a"]; route[u].public; u != t }
			deny contains t if route[t].shared`,
	})
	testenv.WantText(t, p.run(1, "check", "--policy=named.rego", "web.hcl"), "denied: p: a")
	testenv.WantText(t, p.run(2, "check", "--policy=routes.rego", "web.hcl"), "routes.rego:3: rule route is recursive")
}
