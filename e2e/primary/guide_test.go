//go:build linux

package primary

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

var (
	fencedBlock = regexp.MustCompile("(?ms)^```(\\w+)\n(.*?)^```$")
	fileHeading = regexp.MustCompile(`^# ([\w./-]+\.\w+)\n`)
	// ofPostgreSQL matches a script for programs that refuse to run as root.
	ofPostgreSQL = regexp.MustCompile(`^(initdb|pg_)`)
)

const nobody = 65534

// reader follows docs/probes.md in one folder, with one agent. Only the ports of Consul and the gateway differ from the page's.
type reader struct {
	*testing.T
	dir, page string
	env       []string
	agent     *testenv.Agent
	// consul is between registrar and the agent.
	consul *testenv.Proxy
	// gateway is the address that the gateway takes, if there is one.
	gateway string

	registrar        *testenv.Process
	registrarCommand string
}

func newReader(t *testing.T, tools ...string) *reader {
	testenv.NeedIsolation(t)
	r := &reader{T: t, agent: testenv.Consul(t, testenv.AgentOptions{DNS: true}), gateway: testenv.FreeAddress(t)}
	r.consul = testenv.NewProxy(t, r.agent)
	var err error
	r.dir, err = os.MkdirTemp("", "guide") // only root may enter t.TempDir
	testenv.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(r.dir) })
	testenv.Must(t, os.Chown(r.dir, nobody, nobody))
	_, dnsPort, _ := strings.Cut(r.agent.DNSAddress, ":")
	local := strings.NewReplacer("127.0.0.1:8500", r.gateway, "127.0.0.1:8501", r.consul.Address, "-p 8600", "-p "+dnsPort)
	r.page = local.Replace(testenv.Page(t, "probes.md"))
	r.env = []string{"CONSUL_HTTP_ADDR=" + r.consul.Address, "HOME=" + r.dir, "LC_ALL=C", "CHECKPOINT_DISABLE=1", testenv.PathWith(t, append(tools, "dig")...)}
	r.putOnPath(filepath.Dir(testenv.IsolatedProgram()))
	return r
}

func (r *reader) putOnPath(folder string) {
	i := slices.IndexFunc(r.env, func(variable string) bool { return strings.HasPrefix(variable, "PATH=") })
	r.env[i] = "PATH=" + folder + ":" + strings.TrimPrefix(r.env[i], "PATH=")
}

// follow goes through the blocks under a heading. One that starts with "# NAME" is saved as that file, and the others are run.
func (r *reader) follow(heading string) {
	r.Helper()
	_, section, _ := strings.Cut(r.page, "# "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n##")
	blocks := fencedBlock.FindAllStringSubmatch(section, -1)
	if len(blocks) == 0 {
		r.Fatalf("the guide has no blocks under %q", heading)
	}
	for _, block := range blocks {
		language, text := block[1], block[2]
		switch file := fileHeading.FindStringSubmatch(text); {
		case language == "console":
			r.replay(text)
		case language == "sh" && strings.HasPrefix(text, "registrar run"):
			r.registrarCommand = strings.TrimSuffix(text, " &\n")
			r.startRegistrar()
		case language == "sh":
			r.run(text)
		case file != nil:
			testenv.WriteFile(r, filepath.Join(r.dir, file[1]), text)
		default:
			r.Fatalf("this block names no file, so nothing runs it:\n%s", text)
		}
	}
}

// run returns the output of a script that must succeed.
func (r *reader) run(script string) string {
	r.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = r.dir, r.env
	if ofPostgreSQL.MatchString(script) {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	output, err := cmd.CombinedOutput()
	if err != nil {
		r.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

// replay wants each command of a console block to print what the page shows. It asks DNS again until it does, as a reader would.
func (r *reader) replay(session string) {
	r.Helper()
	for _, step := range strings.Split("\n"+strings.TrimSpace(session), "\n$ ")[1:] {
		command, shown, _ := strings.Cut(step, "\n")
		var output string
		testenv.Poll(func() bool {
			output = strings.TrimSpace(r.run(command))
			return output == shown || !strings.HasPrefix(command, "dig ")
		})
		if output != shown {
			r.Fatalf("%s prints\n%s\nand the page shows\n%s", command, output, shown)
		}
	}
}

func (r *reader) startRegistrar() {
	env := slices.Clone(r.env)
	r.registrar = testenv.Start(r, r.dir, append(env, "PROBE_LOG="+r.probeLog()), "sh", "-c", "exec "+r.registrarCommand)
}

func (r *reader) probeLog() string { return filepath.Join(r.dir, "probes.log") }

// countProbes has the program of a probe log a line each time that registrar runs it.
func (r *reader) countProbes(program string) {
	wrapper := filepath.Join(r.dir, "bin", filepath.Base(program))
	testenv.WriteFile(r, wrapper, fmt.Sprintf("#!/bin/sh\necho >>\"${PROBE_LOG:-/dev/null}\"\nexec %q \"$@\"\n", program))
	testenv.Must(r, os.Chmod(wrapper, 0o755))
	testenv.WriteFile(r, r.probeLog(), "")
	r.putOnPath(filepath.Dir(wrapper))
}

// awaitProbes waits for about three more probes of each of the two servers.
func (r *reader) awaitProbes() {
	r.Helper()
	want := len(testenv.ReadFile(r, r.probeLog())) + 6
	testenv.Eventually(r, "the servers have been probed again", func() bool { return len(testenv.ReadFile(r, r.probeLog())) >= want })
}

// wantNoWrites lets registrar rest, and then restarts it.
func (r *reader) wantNoWrites() {
	r.Helper()
	r.consul.Reset()
	r.awaitProbes()
	if writes := r.consul.Calls("PUT"); len(writes) > 0 {
		r.Fatalf("at rest: %q", writes)
	}
	r.registrar.Stop(r)
	r.startRegistrar()
	r.awaitProbes()
	if writes := r.consul.Calls("PUT"); len(writes) > 0 {
		r.Fatalf("at a restart: %q", writes)
	}
}

// watchChecks waits until a service has two checks that pass. From then on it reads their statuses often, and after every
// write, which would otherwise be too quick to see. stop returns the IDs of the instances whose check has not passed throughout.
func (r *reader) watchChecks(service string) (stop func() []string) {
	passing := func() map[string]bool {
		checks, err := r.agent.Agent().ChecksWithFilter(fmt.Sprintf("ServiceName == %q and Status == %q", service, api.HealthPassing))
		if err != nil {
			r.Error(err)
		}
		instances := map[string]bool{}
		for _, check := range checks {
			instances[check.ServiceID] = true
		}
		return instances
	}
	var instances map[string]bool
	testenv.Eventually(r, "both checks pass", func() bool {
		instances = passing()
		return len(instances) == 2
	})
	var mu sync.Mutex
	changed := map[string]bool{}
	look := func(context.Context) {
		mu.Lock()
		defer mu.Unlock()
		now := passing()
		for id := range instances {
			if !now[id] {
				changed[id] = true
			}
		}
	}
	r.consul.Intercept(func(w http.ResponseWriter, req *http.Request, agent http.Handler) {
		if agent.ServeHTTP(w, req); req.Method == http.MethodPut {
			look(req.Context())
		}
	})
	stopLooking := testenv.Repeat(look)
	r.Cleanup(stopLooking)
	return func() []string {
		stopLooking()
		r.consul.Intercept(nil)
		mu.Lock()
		defer mu.Unlock()
		return slices.Sorted(maps.Keys(changed))
	}
}
