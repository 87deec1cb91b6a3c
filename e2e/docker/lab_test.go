//go:build linux

// Package docker tests the built program against a real Docker engine and a real Consul.
package docker

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Isolated(m, "consul", "dockerd", "podman", "curl")) }

// lab is an engine with one image, "box", and an agent behind a recording proxy.
type lab struct {
	testing.TB
	dir, tools string
	env        []string
	agent      *testenv.Agent
	proxy      *testenv.Proxy
	engine     *testenv.Process
	daemon     *testenv.Process
}

func newLab(t testing.TB) *lab {
	return newLabWith(t, func(l *lab) {
		testenv.WriteFile(t, l.dir+"/daemon.json", `{"deprecated-key-path": "`+l.dir+`/key.json"}`)
		l.startEngine()
	})
}

func newLabWith(t testing.TB, startEngine func(*lab)) *lab {
	testenv.NeedIsolation(t)
	dir, err := os.MkdirTemp("", "d") // short, for the sake of the sockets' paths
	testenv.Must(t, err)
	l := &lab{TB: t, dir: dir, tools: filepath.Dir(testenv.Tool(t, "dockerd")), agent: testenv.Consul(t, testenv.AgentOptions{})}
	l.proxy = testenv.NewProxy(t, l.agent)
	l.env = []string{
		"PATH=" + l.tools + ":" + os.Getenv("PATH"), "DOCKER_HOST=unix://" + dir + "/docker.sock", "DOCKER_CONFIG=" + dir,
		"CONSUL_HTTP_ADDR=" + l.proxy.Address, "XDG_CACHE_HOME=" + dir,
	}
	startEngine(l)
	testenv.Run(t, dir, l.env, "sh", "-ec", `mkdir -p image/bin image/tmp; cp -L "$0/busybox" image/bin/
		for name in sh httpd sleep test touch rm; do ln -s busybox image/bin/$name; done
		touch image/index.html; tar -C image -c . | docker import - box`, l.tools)
	return l
}

// startEngine takes flags that beat its own.
func (l *lab) startEngine(flags ...string) {
	l.engine = testenv.Start(l, l.dir, l.env, append([]string{l.tools + "/dockerd", "--host=unix://" + l.dir + "/docker.sock", "--config-file=" + l.dir + "/daemon.json",
		"--data-root=" + l.dir + "/data", "--exec-root=" + l.dir + "/exec", "--pidfile=" + l.dir + "/pid", "--iptables=false", "--ip-masq=false", "--live-restore", "--log-level=error"}, flags...)...)
	l.awaitEngine()
}

// awaitEngine also has the engine and its containers end with the test.
func (l *lab) awaitEngine() {
	started := l.engine
	l.Cleanup(func() {
		if l.engine != started {
			return
		}
		if ids := strings.Fields(l.docker("ps --all --quiet")); len(ids) > 0 {
			l.docker("rm --force", ids...)
		}
		started.Stop(l)
	})
	testenv.Eventually(l, "the engine answers", func() bool {
		probe := exec.Command(l.tools+"/docker", "version")
		probe.Env = l.env
		return probe.Run() == nil
	})
}

func (l *lab) docker(words string, more ...string) string {
	l.Helper()
	return strings.TrimSpace(testenv.Run(l, l.dir, l.env, append(append([]string{l.tools + "/docker"}, strings.Fields(words)...), more...)...))
}

// serve starts a container that answers HTTP on port 80. Its service has its name as ID.
func (l *lab) serve(name, flags string, more ...string) {
	l.Helper()
	l.docker("run --detach --name "+name+" --env SERVICE_ID="+name+" "+flags, append(more, "box", "httpd", "-f", "-p", "80")...)
}

func (l *lab) startRegistrar(args ...string) {
	l.daemon = testenv.Start(l, l.dir, l.env, append([]string{testenv.IsolatedProgram(), "run", "--resync=300ms"}, args...)...)
	l.proxy.AwaitResyncs(l, 1)
}

func (l *lab) configure(settings string) string {
	testenv.WriteFile(l, l.dir+"/registrar.hcl", "source \"docker\" \"docker\" {\n"+settings+"\n}\n")
	return "--config=registrar.hcl"
}

func (l *lab) await(id string) (s *api.AgentService) {
	l.Helper()
	testenv.Eventually(l, id+" is registered", func() bool { s = l.agent.Service(l, id); return s != nil })
	return s
}

func (l *lab) awaitGone(id string) {
	l.Helper()
	testenv.Eventually(l, id+" is gone", func() bool { return l.agent.Service(l, id) == nil })
}

func (l *lab) awaitCheck(id, status string) {
	l.Helper()
	testenv.Eventually(l, id+" is "+status, func() bool { c := l.agent.Check(l, id); return c != nil && c.Status == status })
}

// awaitStatus waits until `registrar status NAME` says something.
func (l *lab) awaitStatus(name, text string) {
	l.Helper()
	testenv.Eventually(l, "status says "+text, func() bool {
		status := testenv.Start(l, l.dir, l.env, testenv.IsolatedProgram(), "status", "--admin-addr="+l.daemon.Logged(l, "admin"), name)
		status.Wait()
		return strings.Contains(status.Stdout(), text)
	})
}

func (l *lab) wantRest() {
	l.Helper()
	l.proxy.AwaitResyncs(l, 2)
	l.proxy.Reset()
	l.proxy.AwaitResyncs(l, 3)
	if writes := l.proxy.Calls("PUT"); len(writes) > 0 {
		l.Fatalf("writes at rest: %q", writes)
	}
}

// refuse drops the connection, as an agent that is down would.
func refuse(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) }
