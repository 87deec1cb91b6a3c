package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestNoticesToTheServiceManager(t *testing.T) {
	p := newProject(t, "", map[string]string{"services/web.hcl": ttlService("web", "v1"), "registrar.hcl": `pid_file = "pid"`})
	manager, err := net.ListenPacket("unixgram", p.path("n"))
	testenv.Must(t, err)
	defer func() { _ = manager.Close() }()
	await := func(prefix string) {
		t.Helper()
		testenv.Must(t, manager.SetReadDeadline(time.Now().Add(time.Minute)))
		for notice := make([]byte, 4096); ; {
			n, _, err := manager.ReadFrom(notice)
			if testenv.Must(t, err); strings.HasPrefix(string(notice[:n]), prefix) {
				return
			}
		}
	}

	p.env = append(p.env, "NOTIFY_SOCKET="+p.path("n"), "WATCHDOG_USEC=300000")
	daemon := p.start("run", "--config=registrar.hcl", "--log-json", "services")
	await("READY=1\nSTATUS=running") // although Consul is down
	if pid := string(testenv.ReadFile(t, p.path("pid"))); pid != fmt.Sprintln(daemon.PID()) {
		t.Errorf("the PID file has %q", pid)
	}
	await("WATCHDOG=1")
	daemon.Signal(t, syscall.SIGHUP)
	await("RELOADING=1\nMONOTONIC_USEC=")
	await("READY=1")
	p.write("registrar.hcl", "owner =")
	await("READY=1\nSTATUS=running; the last reload failed: registrar.hcl:1")
	daemon.Signal(t, syscall.SIGTERM)
	await("STOPPING=1")
	daemon.Wait()
	if _, err := os.Stat(p.path("pid")); err == nil {
		t.Error("the PID file is still there")
	}
	for line := range strings.Lines(daemon.Stderr()) {
		if !strings.HasPrefix(line, `{"@level":`) {
			t.Errorf("not JSON: %s", line)
		}
	}
}

// systemd stops units in the reverse order of their start.
func TestTheGatewaysClientsStopBeforeIt(t *testing.T) {
	packaged := func(name string) string {
		return string(testenv.ReadFile(t, filepath.Join(testenv.Root(), "packaging", name)))
	}
	const other = "[Service]\nExecStart=/bin/sh\n"
	p := newProject(t, "", map[string]string{
		"registrar.service":                 strings.NewReplacer("/usr/bin/registrar", binary, "/bin/kill", "/bin/sh").Replace(packaged("registrar.service")),
		"patroni@.service.d/registrar.conf": packaged("client.conf"),
		"consul.service":                    other, "nomad.service": other, "vault.service": other, "patroni.service": other, "patroni@.service": other,
		"host.target": "[Unit]\nWants=consul.service registrar.service nomad.service vault.service patroni.service patroni@15-main.service\n",
	})
	verify := testenv.Start(t, p.dir, []string{"SYSTEMD_LOG_LEVEL=debug", "SYSTEMD_UNIT_PATH=" + p.dir + ":"},
		testenv.Tool(t, "systemd-analyze"), "verify", "--man=no", "host.target", "registrar.service")
	if status := verify.Wait(); status != 0 || strings.Contains(verify.Stderr(), "ordering cycle") {
		t.Fatalf("it exits with %d: %s", status, verify.Stderr())
	}
	_, unit, _ := strings.Cut(verify.Stdout(), "Unit registrar.service:")
	testenv.WantText(t, unit, "After: consul.service",
		"Before: nomad.service", "Before: vault.service", "Before: patroni.service", "Before: patroni@15-main.service")
}

func TestTheUnitIsValidAndHardened(t *testing.T) {
	analyze := testenv.Tool(t, "systemd-analyze")
	unit := string(testenv.ReadFile(t, filepath.Join(testenv.Root(), "packaging", "registrar.service")))
	p := newProject(t, "", map[string]string{"registrar.service": strings.NewReplacer("/usr/bin/registrar", binary, "/bin/kill", "/bin/sh").Replace(unit)})
	if output := testenv.Run(t, p.dir, nil, analyze, "verify", "--man=no", p.path("registrar.service")); strings.Contains(output, "registrar.service") {
		t.Error(output)
	}
	testenv.Run(t, p.dir, nil, analyze, "security", "--offline=true", "--threshold=20", p.path("registrar.service"))
}
