//go:build linux

package docker

import (
	"path/filepath"
	"runtime"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestTheImageRunsWithItsDefaultCommand(t *testing.T) {
	l := newLab(t)
	context := filepath.Join(l.dir, "context")
	testenv.Run(t, testenv.Root(), nil, "sh", "-ec", `mkdir -p "$0/dist"; cp -R Dockerfile .dockerignore packaging "$0"; cp "$1" "$0/dist/$2"; scripts/notices >"$0/dist/NOTICES.txt"`,
		context, testenv.IsolatedProgram(), "registrar-linux-"+runtime.GOARCH)
	l.docker("build --quiet --tag registrar --build-arg TARGETARCH="+runtime.GOARCH, context)

	testenv.WriteFile(t, l.dir+"/etc/services/web.hcl", `service { name = "web" }`)
	testenv.WriteFile(t, l.dir+"/etc/registrar.hcl", `source "file" "apps" { paths = ["services"] }
		gateway { address = "127.0.0.1:0" }`)
	l.docker("run --detach --name registrar --network host --env CONSUL_HTTP_ADDR="+l.agent.Address, "--volume", l.dir+"/etc:/etc/registrar:ro", "registrar")
	l.await("web")
	testenv.WantText(t, l.docker("exec registrar /registrar status"), "1 service")
}
