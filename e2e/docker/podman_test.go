//go:build linux

package docker

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// startPodman serves Podman's Docker API, with nothing kept outside the lab's folder.
// Its network is a plain bridge, which needs no iptables and forwards no published port.
func startPodman(l *lab) {
	podman := testenv.Tool(l, "podman")
	bin := filepath.Dir(podman)
	for name, content := range map[string]string{
		"config.json":                    "{}", // its command line needs one in DOCKER_CONFIG
		".config/containers/policy.json": `{"default": [{"type": "insecureAcceptAnything"}]}`,
		"net/podman.conflist": `{"cniVersion": "0.4.0", "name": "podman", "plugins": [{"type": "bridge", "bridge": "podman0", "isGateway": true,
			"ipam": {"type": "host-local", "ranges": [[{"subnet": "10.88.0.0/16"}]]}}]}`,
		"containers.conf": fmt.Sprintf(`[containers]
			default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
			[engine]
			cgroup_manager = "cgroupfs"
			events_logger = "file"
			runtime = "runc"
			conmon_path = ["%[1]s/conmon"]
			runtimes = { runc = ["%[1]s/runc"] }
			[network]
			network_backend = "cni"
			network_config_dir = "%[2]s/net"
			cni_plugin_dirs = ["%[1]s/../root/usr/lib/cni"]`, bin, l.dir),
	} {
		testenv.WriteFile(l, filepath.Join(l.dir, name), content)
	}
	env := []string{"PATH=" + bin + ":" + testenv.PathWith(l, "mount")[len("PATH="):], "HOME=" + l.dir, "CONTAINERS_CONF=" + l.dir + "/containers.conf"}
	l.engine = testenv.Start(l, l.dir, env, testenv.Tool(l, "unshare"), "--mount", "sh", "-ec", `mount -t tmpfs none /var/lib; mount -t tmpfs none /dev/shm; exec "$@"`, "sh",
		podman, "--storage-driver=vfs", "system", "service", "--time=0", "unix://"+l.dir+"/docker.sock")
	l.awaitEngine()
}

// podman is for what Docker's command line cannot ask for.
func (l *lab) podman(words string, more ...string) string {
	l.Helper()
	return strings.TrimSpace(testenv.Run(l, l.dir, l.env, slices.Concat(l.podmanCommand(), strings.Fields(words), more)...))
}

func (l *lab) podmanCommand() []string {
	return []string{testenv.Tool(l, "podman"), "--url=unix://" + l.dir + "/docker.sock"}
}

// awaitServices waits until the agent has just these services, each as "NAME:PORT".
func (l *lab) awaitServices(want ...string) {
	l.Helper()
	var got []string
	if !testenv.Poll(func() bool {
		services, err := l.agent.Agent().Services()
		testenv.Must(l, err)
		got = nil
		for _, s := range services {
			got = append(got, fmt.Sprint(s.Service, ":", s.Port))
		}
		slices.Sort(got)
		return slices.Equal(got, want)
	}) {
		l.Fatalf("the agent has %q, want %q", got, want)
	}
}

// With no resync to fall back on, each change comes from an event.
func TestPodman(t *testing.T) {
	l := newLabWith(t, startPodman)
	l.serve("early", "--publish 127.0.0.1:18080:80")
	l.startRegistrar("--docker", "--resync=1h")
	if s := l.await("early"); s.Service != "box" || s.Port != 18080 || l.agent.Check(t, "docker:early") != nil {
		t.Errorf("a container without a health check is %+v, with the check %+v", s, l.agent.Check(t, "docker:early"))
	}

	l.serve("own", "--expose 80 --label SERVICE_NETWORK=podman --label SERVICE_CHECK_HTTP=/ --label SERVICE_CHECK_INTERVAL=1s")
	l.awaitCheck("service:own", "passing")
	l.serve("command", "--publish 127.0.0.1:18081:80 --label SERVICE_CHECK_INTERVAL=1s --label", "SERVICE_CHECK_CMD=test -e /index.html")
	l.awaitCheck("service:command", "passing")
	l.serve("unpublished", "--expose 80")
	l.awaitStatus("unpublished", "it is not published")

	l.docker("stop --time 0 early")
	l.awaitGone("early")
	l.docker("start early")
	l.await("early")
	l.docker("rm --force own")
	l.awaitGone("own")
}

func TestAPortOfAPodIsOneService(t *testing.T) {
	l := newLabWith(t, startPodman)
	t.Cleanup(func() { l.podman("pod rm --force --time=0 --all") })
	l.podman("pod create --name=shop --publish=127.0.0.1:18080:80 --infra-image=box", "--infra-command=/bin/sleep 600")
	l.podman("run --detach --pod=shop --name=first box sleep 600")
	l.podman("run --detach --pod=shop --name=second box sleep 600")
	l.startRegistrar("--docker", "--resync=1h")
	l.awaitStatus("second", "shares the port with container first")
	l.awaitServices("box:18080")

	l.podman("run --detach --pod=shop --name=web --label=SERVICE_NAME=web box httpd -f -p 80")
	l.awaitServices("web:18080")

	// No other member serves the port when this one has stopped, whether or not registrar saw it stop.
	l.podman("stop --time=0 web")
	l.awaitServices()
	l.daemon.Stop(t)
	l.startRegistrar("--docker", "--resync=1h")
	l.awaitStatus("first", "shares the port with container web")
	l.awaitServices()
	l.podman("start web")
	l.awaitServices("web:18080")

	// Podman sends no event for a stop until the container has ended, and this one ignores the signal.
	testenv.Start(t, l.dir, l.env, append(l.podmanCommand(), "stop", "--time=600", "web")...)
	l.awaitServices()
	if state := l.podman("inspect --format={{.State.Status}} web"); state != "stopping" {
		t.Errorf("the service has gone when the container is %s", state)
	}
	l.podman("kill web")

	digest := l.podman("image inspect --format={{.Digest}} box")
	l.podman("run --detach --publish=127.0.0.1:18081:80 --stop-timeout=0 docker.io/library/box@" + digest + " sleep 600")
	l.awaitServices("box:18081")
}

// In neither pod is the oldest member the one that serves.
func TestAMemberOfAPodThatServesAPortKeepsItsService(t *testing.T) {
	l := newLabWith(t, startPodman)
	t.Cleanup(func() { l.podman("pod rm --force --time=0 --all") })
	testenv.Run(t, l.dir, l.env, "sh", "-ec", "tar -C image -c . | docker import --change EXPOSE=5432 - postgres")
	l.podman("pod create --name=shop --publish=127.0.0.1:15432:5432 --infra-image=box", "--infra-command=/bin/sleep 600")
	l.podman("run --detach --pod=shop --name=logs box sleep 600")
	l.podman("run --detach --pod=shop --name=db postgres sleep 600")
	l.podman("pod create --name=pay --publish=127.0.0.1:18080:80 --infra-image=box", "--infra-command=/bin/sleep 600")
	l.podman("create --pod=pay --name=blue --label=SERVICE_NAME=web box sleep 600")
	l.podman("run --detach --pod=pay --name=green --label=SERVICE_NAME=web box sleep 600")
	l.startRegistrar("--docker", "--resync=1h")
	l.awaitServices("postgres:15432", "web:18080")

	// A general name is about the ports of that member's image.
	testenv.Run(t, l.dir, l.env, "sh", "-ec", "tar -C image -c . | docker import --change EXPOSE=80 - nginx")
	l.podman("pod create --name=blog --publish=127.0.0.1:18081:80 --publish=127.0.0.1:15433:5432 --infra-image=box", "--infra-command=/bin/sleep 600")
	l.podman("run --detach --pod=blog --label=SERVICE_NAME=blog nginx sleep 600")
	l.podman("run --detach --pod=blog postgres sleep 600")
	l.awaitServices("blog-5432:15433", "blog-80:18081", "postgres-5432:15433", "postgres:15432", "web:18080")
}
