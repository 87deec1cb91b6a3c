//go:build linux

package docker

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

const checked = "--publish 80 --label SERVICE_CHECK_HTTP=/ --label SERVICE_CHECK_INTERVAL=1s"

// Only the resync period is not the default.
func TestEverydayFaults(t *testing.T) {
	l := newLab(t)
	client := l.agent.Agent()
	testenv.Must(t, client.ServiceRegister(&api.AgentServiceRegistration{ID: "host:foreign:80", Name: "foreign"}))
	l.startRegistrar("--docker")

	l.serve("web", checked)
	web := l.await("web")
	if !strings.Contains(l.docker("port web 80"), fmt.Sprint(":", web.Port)) || web.Service != "box" || strings.HasPrefix(web.Address, "127.") || web.Address == "0.0.0.0" {
		t.Errorf("web is %+v", web)
	}
	l.awaitCheck("service:web", "passing")
	l.wantRest()

	testenv.Must(t, client.ServiceRegister(&api.AgentServiceRegistration{ID: "web", Name: "edited", Meta: web.Meta}))
	testenv.Eventually(t, "the edit is undone", func() bool { return l.await("web").Service == "box" })
	testenv.Must(t, client.CheckDeregister("service:web"))
	l.awaitCheck("service:web", "passing")

	// A start and a stop while Consul cannot be reached.
	l.serve("stopped", checked)
	l.await("stopped")
	l.proxy.Intercept(refuse)
	l.daemon.AwaitLog(t, "cannot read the provider", 1)
	l.serve("late", checked)
	l.docker("stop --time 0 stopped")
	l.proxy.Intercept(nil)
	l.await("late")
	l.awaitGone("stopped")

	// A stop while registrar is dead.
	l.daemon.Signal(t, syscall.SIGKILL)
	l.daemon.Wait()
	l.docker("rm --force late")
	l.startRegistrar("--docker")
	l.awaitGone("late")
	l.wantRest()

	// A restart of the engine, which leaves its containers running.
	l.engine.Stop(t)
	l.daemon.AwaitLog(t, "cannot follow the Docker engine", 1)
	l.wantRest()
	l.startEngine()
	l.daemon.AwaitLog(t, "no more problems", 1)
	l.serve("after", checked)
	l.await("after")
	if removals := l.proxy.Calls("PUT service/deregister"); len(removals) > 0 || l.agent.Service(t, "host:foreign:80") == nil {
		t.Fatalf("removed %q, or the foreign service", removals)
	}

	l.agent.Stop()
	testenv.Must(t, l.agent.Start())
	l.await("web")
	l.await("after")

	testenv.Run(t, l.dir, l.env, "sh", "-c", `seq 50 | xargs -P 50 -I{} docker run --detach --publish 80 --name many{} box sleep 600`)
	host, _ := os.Hostname()
	for i := range 50 {
		l.await(fmt.Sprintf("%s:many%d:80", host, i+1))
	}
	l.wantRest()
}

// With no resync to fall back on, each of these comes from an event.
func TestRotationFollowsEvents(t *testing.T) {
	l := newLab(t)
	l.startRegistrar("--docker", "--resync=1h")
	l.serve("web", "--publish 80 --health-interval 100ms --health-retries 1 --health-cmd", "test ! -e /tmp/sick")
	l.awaitCheck("docker:web", "passing")
	l.docker("exec web touch /tmp/sick")
	l.awaitCheck("docker:web", "critical")
	l.docker("exec web rm /tmp/sick")
	l.awaitCheck("docker:web", "passing")

	l.docker("kill --signal HUP web")
	l.serve("bad", "--publish 80 --label SERVICE_CHECK_SCRIPT=true")
	l.daemon.AwaitLog(t, "container bad: port 80/tcp: SERVICE_CHECK_SCRIPT would run on the host", 1)
	l.serve("next", "--publish 80")
	if l.await("next"); len(l.proxy.Calls("PUT service/deregister")) > 0 || l.agent.Service(t, "bad") != nil {
		t.Error("SIGHUP removed a service, or a host script was registered")
	}

	l.docker("pause next")
	l.awaitGone("next")
	l.docker("unpause next")
	l.await("next")
	l.docker("kill --signal TERM next") // its server ignores this, as one that drains would for a while
	l.awaitGone("next")
	if running := l.docker("inspect --format {{.State.Running}} next"); running != "true" {
		t.Error("it was meant to leave rotation while still running")
	}
	l.docker("restart --time 0 next")
	l.await("next")
}

func TestNetworks(t *testing.T) {
	l := newLab(t)
	l.startRegistrar(l.configure(`advertise = "{{ GetInterfaceIP \"docker0\" }}"`))
	l.docker("network create --ipv6 --subnet 10.9.0.0/24 --subnet fd09::/64 back")
	hostIP := l.docker("network inspect bridge --format", "{{ (index .IPAM.Config 0).Subnet }}")
	hostIP = strings.TrimSuffix(hostIP, "0/16") + "1"

	l.serve("published", "--network back --publish 18080:80")
	l.serve("chosen", "--network back --ip 10.9.0.7 --ip6 fd09::7 --expose 80 --label SERVICE_NETWORK=back")
	l.serve("host", "--network host --expose 80 --label SERVICE_CHECK_HTTP=/ --label SERVICE_CHECK_INTERVAL=1s")
	l.docker("run --detach --publish 18053-18054:53-54/udp --env SERVICE_ID=udp box sleep 600")
	testenv.Run(t, l.dir, l.env, "sh", "-c", `tar -C image -c . | docker import --change 'EXPOSE 81' - exposing`)
	l.docker("run --detach --network container:chosen --env SERVICE_ID=shared exposing sleep 600")
	for id, want := range map[string]string{
		"published": hostIP + " 18080", "chosen": "10.9.0.7 80", "host": hostIP + " 80", "shared": "10.9.0.7 81", "udp": hostIP + " 18053", "udp:54:udp": hostIP + " 18054",
	} {
		if s := l.await(id); fmt.Sprint(s.Address, " ", s.Port) != want {
			t.Errorf("%s is at %s %d, not %s", id, s.Address, s.Port, want)
		}
	}
	l.awaitCheck("service:host", "passing")

	l.configure("ipv6 = true")
	testenv.Eventually(t, "IPv6 is preferred", func() bool { return l.await("chosen").Address == "fd09::7" })
}

func TestAdoptionAndAChangeOfHostName(t *testing.T) {
	l := newLab(t)
	l.docker("run --detach --name web --publish 127.0.0.1:18080:80 --env SERVICE_TAGS=a,b --env SERVICE_CHECK_TTL=1h box sleep 600")
	// What registrator would have written.
	testenv.Must(t, l.agent.Agent().ServiceRegister(&api.AgentServiceRegistration{
		ID: "old:web:80", Name: "box", Address: "127.0.0.1", Port: 18080, Tags: []string{"b", "a"}, Meta: map[string]string{"check_ttl": "1h"},
		Check: &api.AgentServiceCheck{TTL: "1h", Status: "passing"},
	}))
	l.startRegistrar("--adopt", l.configure(`hostname = "old"`))
	l.daemon.AwaitLog(t, "updated: id=old:web:80", 1)
	if s := l.await("old:web:80"); !slices.Equal(l.proxy.Calls("PUT"), []string{"PUT service/register"}) || !slices.Equal(s.Tags, []string{"b", "a"}) ||
		l.agent.Check(t, "service:old:web:80").Status != "passing" {
		t.Errorf("it took %q to reach %+v", l.proxy.Calls("PUT"), s)
	}
	l.configure(`hostname = "new"`)
	l.await("new:web:80")
	l.awaitGone("old:web:80")
}

func TestCommandsRestartsAndFailedContainers(t *testing.T) {
	l := newLab(t)
	config := l.configure("allow_restart = true\nderegister = \"on-success\"")
	l.startRegistrar(config)
	l.docker("run --detach --name cmd --publish 80 --env SERVICE_ID=cmd --stop-timeout 0 --label SERVICE_CHECK_INTERVAL=1s --label SERVICE_CHECK_RESTART_LIMIT=1 --label",
		"SERVICE_CHECK_OUTPUT_MAX_SIZE=99", "--label",
		"SERVICE_CHECK_CMD=echo $SERVICE_ID; test ! -e /tmp/sick || exit 2", "box", "sh", "-c", "rm -f /tmp/sick; sleep 600")
	l.awaitCheck("service:cmd", "passing")
	if output := l.agent.Check(t, "service:cmd").Output; output != "exit status 0\ncmd\n" {
		t.Errorf("the output is %q", output)
	}
	started := l.docker("inspect --format {{.State.StartedAt}} cmd")
	l.docker("exec cmd touch /tmp/sick")
	testenv.Eventually(t, "it is restarted", func() bool { return l.docker("inspect --format {{.State.StartedAt}} cmd") != started })
	l.awaitCheck("service:cmd", "passing")
	l.docker("rm --force cmd")

	for name, status := range map[string]string{"failed": "1", "done": "0"} {
		l.docker("run --detach --publish 80 --name "+name+" --env SERVICE_ID="+name+" box sh -c", "until test -e /tmp/go; do sleep 0.1; done; exit "+status)
		l.await(name)
		l.docker("exec --detach " + name + " touch /tmp/go")
		l.docker("wait " + name)
	}
	l.awaitGone("done")
	l.daemon.Stop(t)
	l.startRegistrar(config)
	if l.wantRest(); l.agent.Service(t, "failed") == nil {
		t.Fatal("the failed container's service is gone")
	}
	l.docker("rm failed")
	l.awaitGone("failed")
}

func TestAnEngineThatTakesItsContainersDown(t *testing.T) {
	l := newLab(t)
	l.engine.Stop(t)
	l.startEngine("--live-restore=false")
	l.startRegistrar("--docker")
	l.serve("returns", checked+" --stop-timeout 1 --restart always")
	l.serve("ends", checked+" --stop-timeout 1")
	l.awaitCheck("service:returns", "passing")
	l.await("ends")

	l.engine.Stop(t)
	l.daemon.AwaitLog(t, "cannot follow the Docker engine", 1)
	l.wantRest()
	l.startEngine("--live-restore=false")
	l.daemon.AwaitLog(t, "no more problems", 1)
	l.awaitGone("ends")
	testenv.Eventually(t, "it is registered with its new port", func() bool {
		return strings.Contains(l.docker("port returns 80"), fmt.Sprint(":", l.await("returns").Port))
	})
	l.awaitCheck("service:returns", "passing")
	l.wantRest()
}

func TestImageIDsPortRangesAndSkippedPorts(t *testing.T) {
	l := newLab(t)
	l.startRegistrar("--docker")
	l.docker("run --detach --name by-id --publish 80 --env SERVICE_ID=by-id --env SERVICE_PASSWORD=x", l.docker("inspect --format {{.Id}} box"), "sleep", "600")
	if s := l.await("by-id"); s.Service != "box" || s.Meta["password"] != "" {
		t.Errorf("it is named %q, with the meta %v", s.Service, s.Meta)
	}
	l.awaitStatus("by-id", "meta_from_env does not name them: SERVICE_PASSWORD")
	l.serve("hidden", "--expose 80 --label SERVICE_NAME=shop")
	l.awaitStatus("shop", "skipped container hidden: port 80/tcp: it is not published")

	// The command line would expand the range, where Compose sends it as one key.
	testenv.Run(t, l.dir, l.env, testenv.Tool(t, "curl"), "--fail", "--silent", "--unix-socket", l.dir+"/docker.sock", "--header", "Content-Type: application/json", "--data",
		`{"Image": "box", "Cmd": ["sleep", "600"], "Env": ["SERVICE_ID=ranged"], "ExposedPorts": {"80/tcp": {}, "33060-33061/tcp": {}}, "HostConfig": {"PortBindings": {"80/tcp": [{}]}}}`,
		"http://localhost/containers/create?name=ranged")
	l.docker("start ranged")
	testenv.WantText(t, l.docker("inspect ranged"), "33060-33061/tcp")
	l.await("ranged")
	l.docker("rm --force by-id")
	l.awaitGone("by-id")
}
