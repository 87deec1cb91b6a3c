//go:build unix

package external

import (
	"fmt"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestSourcesThatDisagreeOnANodeDoNotTakeTurns(t *testing.T) {
	t.Parallel()
	p := newProject(t, testenv.Consul(t, testenv.AgentOptions{}).Address, map[string]string{
		"registrar.hcl": baseConfig + "source \"file\" \"other\" {\npaths = [\"other\"]\nprovider = \"catalog\"\n}",
	})
	state := func(source, address, zone string) {
		p.write(source+"/n.hcl", fmt.Sprintf("node = \"n\"\naddress = %q\nnode_meta { zone = %q }\nservice { name = %q, address = \"192.0.2.9\" }", address, zone, source))
	}
	state("external", "192.0.2.1", "a")
	state("other", "192.0.2.1", "a")
	p.run(0, "apply")
	state("other", "192.0.2.1", "b")
	testenv.WantText(t, p.run(2, "apply"), "/n/other: conflict", `another value for the meta zone in source "external"`, "nothing written")
	state("other", "192.0.2.2", "a")
	testenv.WantText(t, p.run(2, "apply"), "/n/other: conflict", `another address in source "external"`, "nothing written")
	state("external", "192.0.2.2", "a")
	p.run(0, "apply")
	testenv.WantText(t, p.run(0, "plan"), "2 unchanged")
}
