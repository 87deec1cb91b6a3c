//go:build linux

package docker

import (
	"slices"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestAContainersTagsFollowAProbe(t *testing.T) {
	l := newLab(t)
	testenv.WriteFile(t, l.dir+"/registrar.hcl", `source "docker" "docker" {}
		probe "role" {
			services = ["box"]
			http     = "http://{address}:{port}/tmp/primary"
			interval = "100ms"
		}
		policy "tags" { params = { from_probe = { role = { "200" = "primary", "404" = "replica" } } } }`)
	l.startRegistrar("--config=registrar.hcl")
	l.serve("db", "--publish 80")
	testenv.Eventually(t, "it is a replica", func() bool { return slices.Equal(l.await("db").Tags, []string{"replica"}) })
	l.docker("exec db touch /tmp/primary")
	testenv.Eventually(t, "it is the primary", func() bool { return slices.Equal(l.await("db").Tags, []string{"primary"}) })
	explain := testenv.Start(l, l.dir, l.env, testenv.IsolatedProgram(), "explain", "--config=registrar.hcl", "--admin-addr="+l.daemon.Logged(l, "admin"), "box")
	explain.Wait()
	testenv.WantText(t, explain.Stdout(), "(source docker)", "probe role: code 200", "agrees with the record, and the hooks are the same")
	l.docker("stop --time 0 db")
	l.awaitGone("db")
}
