// Package e2e tests the built program, as its users run it.
package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// binary is the program under test.
var binary string

func TestMain(m *testing.M) { os.Exit(testenv.WithProgram(m, &binary)) }

// project is a user's folder, with the agent that their commands talk to.
type project struct {
	t   *testing.T
	dir string
	env []string
}

// newProject writes files into a new folder. Without an agent's address, commands
// get a socket in that folder on which nothing listens.
func newProject(t *testing.T, agent string, files map[string]string) *project {
	p := &project{t: t, dir: t.TempDir()}
	if agent == "" {
		agent = "unix://no-agent.sock"
	}
	p.env = []string{"CONSUL_HTTP_ADDR=" + agent, "XDG_CACHE_HOME=" + filepath.Join(filepath.Dir(binary), "cache")}
	for name, content := range files {
		p.write(name, content)
	}
	return p
}

func (p *project) path(name string) string { return filepath.Join(p.dir, name) }

func (p *project) write(name, content string) { testenv.WriteFile(p.t, p.path(name), content) }

func (p *project) remove(name string) { testenv.Must(p.t, os.RemoveAll(p.path(name))) }

func (p *project) start(args ...string) *testenv.Process {
	return testenv.Start(p.t, p.dir, p.env, append([]string{binary}, args...)...)
}

// run runs a command that must end with status, and returns both of its outputs.
func (p *project) run(status int, args ...string) string {
	p.t.Helper()
	process := p.start(args...)
	if got := process.Wait(); got != status {
		p.t.Fatalf("registrar %v ended with %d, not %d", args, got, status)
	}
	return process.Stdout() + process.Stderr()
}
