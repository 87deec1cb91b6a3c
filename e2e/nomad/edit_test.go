//go:build linux

package nomad

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// deadJob has a service with one check, which fails.
const deadJob = `
job %[1]q {
  group "g" {
    network {
      port "http" {}
    }
    update { max_parallel = 0 }
    task "t" {
      driver = "raw_exec"
      config {
        command = "sleep"
        args    = ["600"]
      }
      resources {
        cpu    = 20
        memory = 20
      }
      service {
        name = %[1]q
        port = "http"
        check {
          type     = "tcp"
          interval = %[2]q
          timeout  = "1s"
        }
      }
    }
  }
}`

func TestARefusedEditOfTheOnlyCheckLeavesTheOldOne(t *testing.T) {
	testenv.NeedIsolation(t)
	for _, r := range releases {
		t.Run(r.tool, func(t *testing.T) {
			t.Parallel()
			r.editOnlyCheck(t)
		})
	}
}

func (r release) editOnlyCheck(t *testing.T) {
	address, dir := testenv.FreeAddress(t), t.TempDir()
	agent := testenv.Consul(t, testenv.AgentOptions{As: r.consul})
	testenv.WriteFile(t, dir+"/policy.d/rare.rego", `package registrar.rare
		deny contains "too rare" if { some c in input.service.checks; startswith(c.interval, "9h") }`)
	testenv.WriteFile(t, dir+"/registrar.hcl", fmt.Sprintf(`data_dir = "data"
		policy_paths = ["policy.d"]
		consul { address = %q }
		gateway { address = %q }
		admin { address = "off" }`, agent.Address, address))
	gateway := testenv.Start(t, dir, nil, testenv.IsolatedProgram(), "--config=registrar.hcl", "run")
	gateway.AwaitLog(t, "listening", 1)
	nomad := testenv.StartNomad(t, testenv.NomadOptions{Tool: r.tool, Name: "lab", Consul: address})
	nomad.AwaitReady()

	submit := func(job, interval string) {
		testenv.WriteFile(t, dir+"/job.nomad", fmt.Sprintf(deadJob, job, interval))
		nomad.Run(dir, "job", "run", "-detach", "job.nomad")
	}
	awaitOnlyCheck := func(service, idStart string) {
		t.Helper()
		testenv.Eventually(t, service+" fails a check "+idStart, func() bool {
			checks, _, _ := agent.Health().Checks(service, nil)
			return len(checks) == 1 && strings.HasPrefix(checks[0].CheckID, idStart) && checks[0].Status == api.HealthCritical
		})
	}
	submit("web", "1s")
	awaitOnlyCheck("web", "_nomad-check-")
	submit("web", "9h")
	gateway.AwaitLog(t, "service retained", 1)
	submit("other", "1s") // which makes Nomad sync once more
	awaitOnlyCheck("other", "_nomad-check-")
	awaitOnlyCheck("web", "registrar-kept:")
	submit("web", "2s")
	awaitOnlyCheck("web", "_nomad-check-")
}
