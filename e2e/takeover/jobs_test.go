//go:build linux

package takeover

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// job is a web site that Nomad runs.
type job struct{ name, service, host string }

var (
	shopWeb = job{"shop", "shop-web", "www.example.com"}
	// billing breaks the rule naming.
	billing = job{"billing", "Billing-API", "billing.example.com"}
)

// pageVariable makes the test's own program a task: a web server that answers with the variable's value.
const pageVariable = "TAKEOVER_PAGE"

func runTask(page string) error {
	return http.ListenAndServe(os.Getenv("NOMAD_ADDR_http"), pageHandler(page))
}

const jobTemplate = `
job %[1]q {
  group "web" {
    count = %[2]d
    constraint { distinct_hosts = true }
    network {
      port "http" {}
    }
    update { min_healthy_time = "1s" }
    migrate { min_healthy_time = "1s" }
    task "web" {
      driver         = "raw_exec"
      shutdown_delay = "1s"
      config { command = %[3]q }
      env {
        %[4]s = %[5]q
        VERSION = %[6]q
      }
      logs { disabled = true }
      resources {
        cpu    = 20
        memory = 20
      }
      service {
        name = %[5]q
        port = "http"
        tags = %[7]s
        meta {
          env     = "prod"
          version = %[6]q
        }
        check {
          type     = "tcp"
          interval = "2s"
          timeout  = "10s"
        }
      }
    }
  }
}`

func (d *datacenter) nomad() *testenv.Nomad { return d.nodes[0].nomad }

func (d *datacenter) submit(j job, count int, version string) {
	testenv.WriteFile(d.t, filepath.Join(d.jobDir, j.name+".nomad"), fmt.Sprintf(jobTemplate,
		j.name, count, executable(d.t), pageVariable, j.service, version, list(route(j.name, j.host))))
	d.nomad().Run(d.jobDir, "job", "run", "-detach", j.name+".nomad")
}

// awaitJob waits until a job has deployed, and the catalog has exactly its healthy instances, off the given nodes.
func (d *datacenter) awaitJob(j job, count int, version string, notOn ...string) {
	d.t.Helper()
	testenv.Eventually(d.t, fmt.Sprintf("%s has %d healthy instances of %s", j.name, count, version), func() bool {
		entries, _, _ := d.server.Health().Service(j.service, "", false, nil)
		for _, e := range entries {
			isHealthy := len(e.Checks) == 2 && e.Checks.AggregatedStatus() == "passing" // with the node's check
			if !isHealthy || e.Service.Meta["version"] != version || slices.Contains(notOn, e.Node.Node) {
				return false
			}
		}
		var deployment struct{ Status string }
		return len(entries) == count && d.nomad().Get("job/"+j.name+"/deployment", &deployment) &&
			deployment.Status == "successful"
	})
}

// allocation has what a restart of a task would change.
type allocation struct {
	ID, ClientStatus string
	TaskStates       map[string]struct {
		StartedAt string
		Restarts  int
	}
}

func (d *datacenter) allocations() (all []allocation) {
	testenv.Eventually(d.t, "Nomad lists its allocations", func() bool { return d.nomad().Get("allocations", &all) })
	return all
}
