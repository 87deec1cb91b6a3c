//go:build linux

// Package nomad tests the gateway of the built program with a real Nomad and a real Consul.
package nomad

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Isolated(m, "consul", "nomad", "nomad-1.11", "podman")) }

// release is a Nomad, and what sets it apart.
type release struct {
	tool string
	// consul is the version that the agent must have or play.
	consul string
	// serviceFields and checkFields are more for each job's service and its check.
	serviceFields, checkFields string
}

var releases = []release{
	{tool: "nomad"},
	{
		tool: "nomad-1.11", consul: "1.15.10",
		serviceFields: `weights { passing = 5 }
			tagged_addresses {
				public = "192.0.2.9"
				backup = "192.0.2.10:81"
			}`,
		checkFields: `notes = "not sent"
			failures_before_warning = 2
			failures_before_critical = 3`,
	},
}

const jobTemplate = `
job %[1]q {
  group "g" {
    network {
      port "http" {}
    }
    update {
      min_healthy_time  = "1s"
      healthy_deadline  = "30s"
      progress_deadline = "35s"
    }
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
        name = %[2]q
        port = "http"
        tags = ["live", "${NOMAD_JOB_NAME}", "node-${node.unique.name}"]
        %[3]s
        check {
          name     = "script"
          type     = "script"
          command  = "true"
          interval = "2s"
          timeout  = "2s"
          check_restart {
            limit = 2
            grace = "20s"
          }
        }
        check {
          name     = "dropped"
          type     = "tcp"
          interval = "2s"
          timeout  = "1s"
          %[4]s
        }
      }
    }
  }
}`

const policy = `package registrar.rewrite
set.address := "203.0.113.7"
set.name := $"shop-{input.service.name}"
add_tags contains %q
reject_checks contains {"id": c.id, "reason": "no tcp"} if {
	some c in input.service.checks
	c.type == "tcp"
}

# What the hook saw, so that a job's preview can be compared with its registration.
set.meta.seen := json.marshal([
	input.service.weights,
	input.service.tagged_addresses.backup,
	input.service.tagged_addresses.public.port == input.service.port,
	[object.filter(c, ["notes", "failures_before_warning", "failures_before_critical"]) | some c in input.service.checks; c.type == "tcp"],
])`

func TestNomad(t *testing.T) {
	testenv.NeedIsolation(t)
	for _, r := range releases {
		t.Run(r.tool, func(t *testing.T) {
			t.Parallel()
			r.deploy(t)
		})
	}
}

func (r release) deploy(t *testing.T) {
	address, dir := testenv.FreeAddress(t), t.TempDir()
	agent := testenv.Consul(t, testenv.AgentOptions{As: r.consul})
	proxy := testenv.NewProxy(t, agent)
	write := func(name, content string) { testenv.WriteFile(t, dir+"/"+name, content) }
	write("policy.d/rewrite.rego", fmt.Sprintf(policy, "v1"))
	write("registrar.hcl", fmt.Sprintf(`data_dir = "data"
		resync = "1h"
		policy_paths = ["policy.d"]
		consul { address = %q }
		gateway { address = %q }
		admin { address = "off" }
		policy "naming" {}`, proxy.Address, address))
	registrar := func(args ...string) *testenv.Process {
		return testenv.Start(t, dir, nil, append([]string{testenv.IsolatedProgram(), "--config=registrar.hcl"}, args...)...)
	}
	gateway := registrar("run")
	gateway.AwaitLog(t, "listening", 1)
	nomad := testenv.StartNomad(t, testenv.NomadOptions{Tool: r.tool, Name: "lab", Consul: address})
	nomad.AwaitReady()

	submit := func(job, service string) {
		write(job+".nomad", fmt.Sprintf(jobTemplate, job, service, r.serviceFields, r.checkFields))
		nomad.Run(dir, "job", "run", "-detach", job+".nomad")
	}
	outcome := func(job string) string {
		var deployment struct{ Status string }
		testenv.Eventually(t, job+" has deployed or failed", func() bool {
			return nomad.Get("job/"+job+"/deployment", &deployment) && slices.Contains([]string{"successful", "failed"}, deployment.Status)
		})
		return deployment.Status
	}
	published := func(name, tag string) bool {
		entries, _, err := agent.Health().Service(name, tag, true, nil)
		return err == nil && len(entries) == 1 && entries[0].Service.Address == "203.0.113.7" && len(entries[0].Checks) == 2
	}
	writes := func() []string {
		return slices.DeleteFunc(proxy.Calls("PUT"), func(call string) bool { return strings.HasPrefix(call, "PUT check/update/") })
	}

	submit("bad", "Bad-Name")
	innocent := []string{"a", "b", "c", "d", "e"}
	for _, job := range innocent {
		submit(job, job)
	}
	for _, job := range innocent {
		if status := outcome(job); status != "successful" || !published("shop-"+job, "v1") {
			t.Fatalf("job %s is %s, or not published as rewritten", job, status)
		}
	}
	gateway.Signal(t, syscall.SIGKILL)
	gateway.Wait()
	gateway = registrar("run")
	gateway.AwaitLog(t, "listening", 1)
	proxy.Reset()
	if status := outcome("bad"); status != "failed" || !strings.Contains(nomad.Stdout()+nomad.Stderr(), "shop-bad-name") {
		t.Fatalf("the denied job is %s, or its reason is not in Nomad's log", status)
	}

	// Nomad heartbeats each script every 2 s, which makes a clock: these are two of its 30 s sync periods.
	for beats := 1; beats <= 31; beats++ {
		testenv.Eventually(t, "Nomad heartbeats", func() bool { return len(proxy.Calls("PUT check/update/")) >= beats*len(innocent) })
	}
	if got := writes(); len(got) > 0 {
		t.Fatalf("after a restart of the gateway, at rest: %q", got)
	}
	if names, _, err := agent.Catalog().Services(nil); err != nil || len(names) != len(innocent)+3 || names["nomad"] == nil || names["nomad-client"] == nil {
		t.Errorf("the catalog has %v, %v", names, err)
	}

	// The next job's registration makes Nomad sync, and so resubmit what the new policy would change.
	write("policy.d/rewrite.rego", fmt.Sprintf(policy, "v2"))
	gateway.AwaitLog(t, "must register it again", len(innocent))
	submit("late", "late")
	if status := outcome("late"); status != "successful" {
		t.Errorf("the late job is %s", status)
	}
	testenv.Eventually(t, "the new policy is in Consul", func() bool { return published("shop-a", "v2") })

	for job, want := range map[string]int{"a": 0, "bad": 1} {
		write("job.json", nomad.Run(dir, "job", "run", "-output", job+".nomad"))
		check := registrar("check", "--nomad", "--strict=false", "job.json")
		if status := check.Wait(); status != want {
			t.Errorf("check --nomad of %s ended with %d", job, status)
		}
		testenv.WantText(t, check.Stdout(), "no tcp", `not known before placement: its ID, ${node.unique.name}, its address (judged as none), port "http"`)
	}
	if r.serviceFields != "" {
		write("job.json", nomad.Run(dir, "job", "run", "-output", "a.nomad"))
		check := registrar("check", "--nomad", "--format=json", "job.json")
		check.Wait()
		var preview struct {
			Decisions []struct {
				Service struct{ Meta map[string]string }
			}
		}
		testenv.Must(t, json.Unmarshal([]byte(check.Stdout()), &preview))
		entries, _, err := agent.Health().Service("shop-a", "", true, nil)
		testenv.Must(t, err)
		seen := entries[0].Service.Meta["seen"]
		testenv.WantText(t, seen, `"passing":5`, `"192.0.2.10"`, `"failures_before_warning":2`)
		if previewed := preview.Decisions[0].Service.Meta["seen"]; previewed != seen {
			t.Errorf("check --nomad showed the hook\n%s\nand Nomad\n%s", previewed, seen)
		}
	}
}
