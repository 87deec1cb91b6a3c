//go:build linux

package takeover

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// node is a host. Its files are below root, and it has its own port in place of 8500.
type node struct {
	t          *testing.T
	name, root string
	agent      *testenv.Agent
	nomad      *testenv.Nomad
	sockets    testenv.Sockets
	registrar  *testenv.Process
}

const dataDir = "/var/lib/registrar"

func newNode(t *testing.T, name string) *node {
	root, err := os.MkdirTemp("", name) // short, for the sake of the socket's path
	testenv.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	n := &node{t: t, name: name, root: root}
	testenv.Must(t, os.MkdirAll(n.path("/run/consul"), 0o755))
	return n
}

func (n *node) path(path string) string { return filepath.Join(n.root, path) }

func (n *node) write(path, content string) { testenv.WriteFile(n.t, n.path(path), content) }

// localize puts the node's own paths and port into a file of the guide.
func (n *node) localize(text string) string {
	return strings.NewReplacer("/run/", n.root+"/run/", "/var/", n.root+"/var/", "127.0.0.1:8500", n.agent.Address).
		Replace(text)
}

// shell runs a script on the node. Its systemctl asks the test, which does as systemd would with the packaged units.
func (n *node) shell(script string) {
	n.t.Helper()
	requests, done := make(chan []string), make(chan struct{})
	systemd := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		select {
		case requests <- strings.Fields(r.FormValue("args")):
		case <-r.Context().Done():
		}
		select {
		case <-done:
		case <-r.Context().Done():
		}
	}))
	n.t.Cleanup(systemd.Close)
	systemctl := fmt.Sprintf("systemctl() { curl -sS --noproxy '*' --data-urlencode \"args=$*\" %s; }\n", systemd.URL)
	sh := testenv.Start(n.t, n.root, []string{testenv.PathWith(n.t, "curl")}, "sh", "-ec", systemctl+n.localize(script))
	exit := make(chan int, 1)
	go func() { exit <- sh.Wait() }()
	for {
		select {
		case args := <-requests:
			n.systemctl(args)
			done <- struct{}{}
		case status := <-exit:
			if status != 0 {
				n.t.Fatalf("on %s, this ended with %d:\n%s", n.name, status, script)
			}
			return
		}
	}
}

func (n *node) systemctl(args []string) {
	switch {
	case args[0] == "enable": // for the next boot
	case strings.Join(args, " ") == "kill --signal=KILL consul":
		n.agent.Stop()
	case args[0] == "start":
		for _, unit := range args[1:] {
			n.start(unit)
		}
	default:
		n.t.Fatalf("the test cannot play systemctl %q", args)
	}
}

func (n *node) start(unit string) {
	switch unit {
	case "registrar.socket":
		n.sockets.Hold(n.t, "tcp", n.agent.Address)
	case "consul":
		testenv.Must(n.t, n.agent.Launch())
	case "registrar":
		n.registrar = n.sockets.Start(n.t, n.root, nil, testenv.IsolatedProgram(), "run",
			"--config", n.path("/etc/registrar/registrar.hcl"), "--data-dir", n.path(dataDir),
			"--decision-log", n.decisionLog())
	default:
		n.t.Fatalf("there is no unit %s", unit)
	}
}

func (n *node) decisionLog() string { return n.path("decisions.jsonl") }
