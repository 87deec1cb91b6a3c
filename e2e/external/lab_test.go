//go:build unix

// Package external tests and measures services without an agent, through the built program.
package external

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/policy-registrar/registrar/internal/status"
	"github.com/policy-registrar/registrar/internal/testenv"
)

var binary string

func TestMain(m *testing.M) { os.Exit(testenv.WithProgram(m, &binary)) }

const baseConfig = `owner = "externals"
source "file" "external" {
  paths    = ["external"]
  provider = "catalog"
}
`

// project is a user's folder, with the agent that their commands talk to.
type project struct {
	testing.TB
	program, dir, agent, token string
}

func newProject(t testing.TB, agent string, files map[string]string) *project {
	p := &project{TB: t, program: binary, dir: t.TempDir(), agent: agent, token: testenv.RootToken}
	p.write("registrar.hcl", baseConfig)
	for name, content := range files {
		p.write(name, content)
	}
	return p
}

// write replaces a file in one step.
func (p *project) write(name, content string) {
	testenv.WriteFile(p, filepath.Join(p.dir, filepath.Dir(name), ".new"), content)
	testenv.Must(p, os.Rename(filepath.Join(p.dir, filepath.Dir(name), ".new"), filepath.Join(p.dir, name)))
}

func (p *project) start(args ...string) *testenv.Process {
	env := []string{"CONSUL_HTTP_ADDR=" + p.agent, "CONSUL_HTTP_TOKEN=" + p.token, "XDG_CACHE_HOME=" + filepath.Join(p.dir, ".cache")}
	return testenv.Start(p, p.dir, env, append([]string{p.program, "--config", "registrar.hcl"}, args...)...)
}

// run runs a command that must end with an exit status, and returns both of its outputs.
func (p *project) run(exit int, args ...string) string {
	p.Helper()
	process := p.start(args...)
	if got := process.Wait(); got != exit {
		p.Fatalf("registrar %v ended with %d, not %d", args, got, exit)
	}
	return process.Stdout() + process.Stderr()
}

// daemon is `registrar run`.
type daemon struct {
	*testenv.Process
	t     testing.TB
	admin string
}

func (p *project) daemon(args ...string) *daemon {
	process := p.start(append([]string{"run"}, args...)...)
	return &daemon{Process: process, t: p, admin: process.Logged(p, "admin")}
}

func (d *daemon) get(path string) string {
	resp, err := http.Get("http://" + d.admin + path)
	testenv.Must(d.t, err)
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	testenv.Must(d.t, err)
	return string(body)
}

func (d *daemon) status() (s status.Status) {
	testenv.Must(d.t, json.Unmarshal([]byte(d.get("/v1/status")), &s))
	return s
}

func (d *daemon) election() status.Election {
	return append(d.status().Elections, status.Election{})[0]
}

func (d *daemon) leads() bool { return d.election().Leading }

// awaitStandby waits until d is ready, and knows that another leads.
func (d *daemon) awaitStandby() {
	d.t.Helper()
	testenv.Eventually(d.t, "it stands by", func() bool {
		e := d.election()
		return e.Leader != "" && !e.Leading && len(d.status().Unready) == 0
	})
}

// checked is a service on a node of its own, whose check probes a URL each second.
func checked(node, address, name, url string) string {
	return fmt.Sprintf("node = %q\naddress = %q\nservice {\nname = %q\nport = 80\ncheck { id = \"alive\", http = %q, interval = \"1s\" }\n}\n", node, address, name, url)
}
