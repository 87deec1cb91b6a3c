//go:build unix

package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// Patroni is a member of a PostgreSQL cluster, which registers itself in Consul under its scope.
type Patroni struct {
	*Process
	Scope, Name string

	t        testing.TB
	dir, api string
	// config is its file, which ends in the section for Consul.
	config string
}

// PatroniOptions describe a member.
type PatroniOptions struct {
	// Program comes from CopyPatroni.
	Program     string
	Scope, Name string
	// Consul is the address of an agent or a gateway.
	Consul, Token string
}

// The timers are Patroni's defaults, but for a loop_wait that makes every outage cross a cycle. A shorter
// ttl would save time and be unsafe: a leader may use retry_timeout twice before it demotes itself.
const patroniConfig = `
scope: %[1]s
name: %[2]s
watchdog: {mode: "off"}
restapi: {listen: "%[3]s", connect_address: "%[3]s"}
bootstrap:
  dcs: {ttl: 30, retry_timeout: 10, loop_wait: 1}
  initdb: [no-sync, {locale: C}, {wal-segsize: "1"}]
postgresql:
  listen: "%[4]s"
  connect_address: "%[4]s"
  data_dir: %[5]s/data
  pgpass: %[5]s/pgpass
  authentication: {superuser: {username: postgres}, replication: {username: replicator}}
  pg_hba: [host all all 127.0.0.0/8 trust, host replication all 127.0.0.0/8 trust]
  parameters: {unix_socket_directories: "", fsync: "off", shared_buffers: 8MB}
  basebackup: [no-sync, {checkpoint: fast}]
consul:
  host: "%[6]s"
  token: %[7]s
  register_service: true
  service_check_interval: 1s
`

// CopyPatroni returns a copy of the program, since the cache may be in a home that only root can enter.
func CopyPatroni(t testing.TB) (program string) {
	t.Helper()
	dir := publicFolder(t)
	Run(t, filepath.Dir(Tool(t, "patroni")), nil, "sh", "-c", `cp -a ../bin ../root "$0" && chmod -R a+rX "$0"`, dir)
	// Debian 12's library deregisters with GET, which every agent refuses.
	// Later ones use PUT, and a switchover must survive that.
	const usePut = `sed -zi "s|http.get(\([^/]*/v1/agent/service/deregister/\)|http.put(\1|" "$0" &&
		grep -B1 service/deregister/ "$0" | grep -q http.put`
	Run(t, dir, nil, "sh", "-c", usePut, "root/usr/lib/python3/dist-packages/consul/base.py")
	return filepath.Join(dir, "bin", "patroni")
}

// StartPatroni starts a member for the length of a test, and does not wait for it.
func StartPatroni(t testing.TB, opts PatroniOptions) *Patroni {
	t.Helper()
	// Patroni refuses 127.0.0.1.
	address := func() string { return strings.Replace(FreeAddress(t), "127.0.0.1", "127.0.1.1", 1) }
	p := &Patroni{Scope: opts.Scope, Name: opts.Name, t: t, dir: publicFolder(t), api: address()}
	p.config = fmt.Sprintf(patroniConfig, p.Scope, p.Name, p.api, address(), p.dir, opts.Consul, opts.Token)
	WriteFile(t, filepath.Join(p.dir, "patroni.yml"), p.config)

	cmd := exec.Command(opts.Program, "patroni.yml")
	cmd.Dir = p.dir
	if os.Geteuid() == 0 { // which PostgreSQL refuses
		const nobody = 65534
		Must(t, os.Chown(p.dir, nobody, nobody))
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	p.Process = StartCommand(t, cmd, []string{"HOME=" + p.dir, "LC_ALL=C"})
	t.Cleanup(p.Kill)
	return p
}

// AwaitRole waits until the member is the primary or a replica.
func (p *Patroni) AwaitRole() {
	p.t.Helper()
	// Each step gets the full patience, since initdb takes most of it on a very busy machine.
	p.AwaitLog(p.t, "trying to bootstrap", 1)
	p.AwaitLog(p.t, "postmaster pid=", 1)
	Eventually(p.t, "Patroni has a role", func() bool { return p.Cycles() > 0 })
}

// Cycles counts the rounds in which the member has reached Consul and found nothing to do.
func (p *Patroni) Cycles() int { return strings.Count(p.Stderr(), "no action. I am") }

// IsPrimary goes by PostgreSQL itself: it takes connections, and is no standby.
func (p *Patroni) IsPrimary() bool {
	status, _ := os.ReadFile(p.pidFile())
	_, err := os.Stat(filepath.Join(p.dir, "data", "standby.signal"))
	return strings.Contains(string(status), "\nready") && os.IsNotExist(err)
}

// Demotions counts the times that the member has given up the lock, however briefly.
func (p *Patroni) Demotions() int { return strings.Count(p.Stderr(), "Demoting self") }

// ServiceID is the member's ID in Consul.
func (p *Patroni) ServiceID() string { return p.Scope + "/" + p.Name }

// Retag gives the member's service one more tag, and has Patroni read its file again.
func (p *Patroni) Retag(tag string) {
	WriteFile(p.t, filepath.Join(p.dir, "patroni.yml"), p.config+"  service_tags: ["+tag+"]\n")
	p.Signal(p.t, syscall.SIGHUP)
}

// SwitchOver asks the primary to give way to a replica.
func (p *Patroni) SwitchOver(to *Patroni) {
	var answer string
	body := fmt.Sprintf(`{"leader": %q, "candidate": %q}`, p.Name, to.Name)
	// Patroni refuses while the replica has not caught up.
	Poll(func() bool {
		var status int
		status, answer = Request(p.t.Context(), "POST", p.api+"/switchover", body)
		return status != 412
	})
	p.t.Logf("%s: %s", p.Scope, answer)
}

// Kill ends PostgreSQL too, which outlives Patroni and may be just starting.
func (p *Patroni) Kill() {
	p.Signal(p.t, os.Kill)
	Eventually(p.t, "PostgreSQL has stopped", func() bool {
		if p.Exited() {
			return true
		}
		_ = SignalFrom(p.pidFile(), syscall.SIGQUIT)
		return false
	})
}

func (p *Patroni) pidFile() string { return filepath.Join(p.dir, "data", "postmaster.pid") }

// SignalFrom signals the process on the first line of a file.
func SignalFrom(pidFile string, signal syscall.Signal) error {
	content, _ := os.ReadFile(pidFile)
	line, _, _ := strings.Cut(string(content), "\n")
	pid, err := strconv.Atoi(line)
	if err != nil || pid <= 0 {
		return fmt.Errorf("%s names no process", pidFile)
	}
	return syscall.Kill(pid, signal)
}

// publicFolder is a temporary folder that any user may enter.
func publicFolder(t testing.TB) string {
	dir, err := os.MkdirTemp("", "patroni")
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	Must(t, os.Chmod(dir, 0o755))
	return dir
}
