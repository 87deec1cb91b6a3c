package outages

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/internal/testenv"
)

var (
	patroni = &client{
		name: "Patroni", tool: "patroni", start: startPatroni, leads: "primary", follows: "replica",
		key: func(contest string) string { return "service/" + contest + "/leader" },
	}
	vault = &client{
		name: "Vault", tool: "vault", start: startVault, leads: "active", follows: "standby",
		key: func(contest string) string { return "vault/" + contest + "/core/lock" },
	}
	consulLock = &client{
		name: "consul lock", tool: "consul", start: startLock,
		key: func(contest string) string { return "locks/" + contest + "/.lock" },
	}
)

type patroniMember struct {
	*testenv.Process
	t                     *testing.T
	dir, scope, name, api string
	// config is its file, which ends in the section for Consul.
	config string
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

func startPatroni(l *lab, h *host, s side, scope string) contender {
	t := l.t
	p := &patroniMember{t: t, dir: publicFolder(t), scope: scope, name: h.node, api: freeAddress(t)}
	token := l.token(h, scope, strings.ReplaceAll(recipe(t, "patroni-acl.hcl"), "SCOPE", scope))
	p.config = fmt.Sprintf(patroniConfig, scope, p.name, p.api, freeAddress(t), p.dir, h.address(s), token)
	testenv.WriteFile(t, filepath.Join(p.dir, "patroni.yml"), p.config)

	cmd := exec.Command(l.patroniProgram(), "patroni.yml")
	cmd.Dir = p.dir
	if os.Geteuid() == 0 { // which PostgreSQL refuses
		const nobody = 65534
		testenv.Must(t, os.Chown(p.dir, nobody, nobody))
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	p.Process = testenv.StartCommand(t, cmd, []string{"HOME=" + p.dir, "LC_ALL=C"})
	t.Cleanup(p.stop)
	return p
}

// patroniProgram is a copy, since the cache may be in a home that only root can enter.
func (l *lab) patroniProgram() string {
	if l.patroniCopy == "" {
		l.patroniCopy = publicFolder(l.t)
		testenv.Run(l.t, filepath.Dir(testenv.Tool(l.t, "patroni")), nil, "sh", "-c", `cp -a ../bin ../root "$0" && chmod -R a+rX "$0"`, l.patroniCopy)
		// Debian 12's library deregisters with GET, which every agent refuses. Later ones use PUT, and a switchover must survive that.
		testenv.Run(l.t, l.patroniCopy, nil, "sh", "-c", `sed -zi "s|http.get(\([^/]*/v1/agent/service/deregister/\)|http.put(\1|" "$0" && grep -B1 service/deregister/ "$0" | grep -q http.put`,
			"root/usr/lib/python3/dist-packages/consul/base.py")
	}
	return filepath.Join(l.patroniCopy, "bin", "patroni")
}

func (p *patroniMember) join() {
	// Each step gets the full patience, since initdb takes most of it on a very busy machine.
	testenv.Eventually(p.t, "Patroni has started", func() bool { return strings.Contains(p.Stderr(), "trying to bootstrap") })
	testenv.Eventually(p.t, "PostgreSQL has started", func() bool { return strings.Contains(p.Stderr(), "postmaster pid=") })
	testenv.Eventually(p.t, "Patroni has a role", func() bool { return p.cycles() > 0 })
}

// cycles counts the rounds in which it has reached Consul and found nothing to do.
func (p *patroniMember) cycles() int { return strings.Count(p.Stderr(), "no action. I am") }

// believes goes by PostgreSQL itself: it takes connections, and is no standby.
func (p *patroniMember) believes() bool {
	status, _ := os.ReadFile(filepath.Join(p.dir, "data", "postmaster.pid"))
	_, err := os.Stat(filepath.Join(p.dir, "data", "standby.signal"))
	return strings.Contains(string(status), "\nready") && os.IsNotExist(err)
}

func (p *patroniMember) losses() int      { return strings.Count(p.Stderr(), "Demoting self") }
func (p *patroniMember) instance() string { return p.scope + "/" + p.name }

// stop ends PostgreSQL too, which outlives Patroni and may be just starting.
func (p *patroniMember) stop() {
	p.Signal(p.t, os.Kill)
	testenv.Eventually(p.t, "PostgreSQL has stopped", func() bool {
		if p.Exited() {
			return true
		}
		_ = signalFrom(filepath.Join(p.dir, "data", "postmaster.pid"), syscall.SIGQUIT)
		return false
	})
}

type vaultMember struct {
	*testenv.Process
	t        *testing.T
	dir, api string
	// secrets are shared by the members of a contest.
	secrets *vaultSecrets
}

type vaultSecrets struct {
	Keys      []string `json:"keys"`
	RootToken string   `json:"root_token"`
}

const vaultConfig = `
	disable_mlock = true
	api_addr      = "http://%[1]s"
	cluster_addr  = "https://%[2]s"
	listener "tcp" {
		address         = %[1]q
		cluster_address = %[2]q
		tls_disable     = true
	}
	storage "consul" {
		address = %[3]q
		token   = %[4]q
		path    = "vault/%[5]s/"
	}
`

func startVault(l *lab, h *host, s side, contest string) contender {
	t, dir := l.t, l.t.TempDir()
	if l.vaultSecrets[contest] == nil {
		l.vaultSecrets[contest] = &vaultSecrets{}
	}
	v := &vaultMember{t: t, dir: dir, api: freeAddress(t), secrets: l.vaultSecrets[contest]}
	token := l.token(h, contest, recipe(t, "vault-acl.hcl"))
	testenv.WriteFile(t, filepath.Join(dir, "vault.hcl"), fmt.Sprintf(vaultConfig, v.api, freeAddress(t), h.address(s), token, contest))
	v.start()
	return v
}

func (v *vaultMember) start() {
	v.Process = testenv.Start(v.t, v.dir, []string{"HOME=" + v.dir, "CHECKPOINT_DISABLE=1"}, testenv.Tool(v.t, "vault"), "server", "-config", "vault.hcl")
}

func (v *vaultMember) restart() {
	v.Stop(v.t)
	v.start()
	v.join()
}

func (v *vaultMember) join() {
	testenv.Eventually(v.t, "Vault listens", func() bool { return v.health() != 0 })
	if len(v.secrets.Keys) == 0 {
		testenv.Must(v.t, json.Unmarshal(v.put("init", `{"secret_shares": 1, "secret_threshold": 1}`), v.secrets))
	}
	v.put("unseal", fmt.Sprintf(`{"key": %q}`, v.secrets.Keys[0]))
}

func (v *vaultMember) put(path, body string) []byte {
	status, answer := request(v.t.Context(), "PUT", v.api+"/v1/sys/"+path, body, "X-Vault-Token", v.secrets.RootToken)
	if status/100 != 2 {
		v.t.Fatalf("Vault answered %s with %d: %s", path, status, answer)
	}
	return answer
}

func (v *vaultMember) health() int {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	status, _ := request(ctx, "GET", v.api+"/v1/sys/health", "")
	return status
}

func (v *vaultMember) believes() bool   { return v.health() == http.StatusOK }
func (v *vaultMember) losses() int      { return strings.Count(v.Stderr(), "leadership lost") }
func (v *vaultMember) instance() string { return "vault:" + v.api }
func (v *vaultMember) stop()            { v.Signal(v.t, os.Kill) }

// locker is `consul lock`, which believes for as long as its child runs.
type locker struct {
	*testenv.Process
	t       *testing.T
	pidFile string
}

func startLock(l *lab, h *host, s side, contest string) contender {
	dir := l.t.TempDir()
	token := l.token(h, contest, `key_prefix "locks/" { policy = "write" }, session "NODE" { policy = "write" }, agent "NODE" { policy = "read" }`)
	c := &locker{t: l.t, pidFile: filepath.Join(dir, "pid")}
	c.Process = testenv.Start(l.t, dir, []string{"SHELL=/bin/sh", "CHECKPOINT_DISABLE=1"}, testenv.Tool(l.t, "consul"),
		"lock", "-verbose", "-http-addr", h.address(s), "-token", token, "locks/"+contest, "echo $$ >pid; exec sleep 3600")
	l.t.Cleanup(c.stop)
	return c
}

func (c *locker) join() {
	testenv.Eventually(c.t, "consul lock has begun", func() bool { return strings.Contains(c.Stdout(), "Attempting lock acquisition") })
}

func (c *locker) believes() bool   { return !c.Exited() && signalFrom(c.pidFile, 0) == nil }
func (c *locker) losses() int      { return strings.Count(c.Stderr(), "Lock lost") }
func (c *locker) instance() string { return "" }

func (c *locker) stop() {
	c.Signal(c.t, os.Kill)
	if c.believes() {
		_ = signalFrom(c.pidFile, syscall.SIGKILL)
	}
}

// signalFrom signals the process on the first line of a file.
func signalFrom(pidFile string, signal syscall.Signal) error {
	content, _ := os.ReadFile(pidFile)
	line, _, _ := strings.Cut(string(content), "\n")
	pid, err := strconv.Atoi(line)
	if err != nil || pid <= 0 {
		return fmt.Errorf("%s names no process", pidFile)
	}
	return syscall.Kill(pid, signal)
}

// publicFolder is a temporary folder that any user may enter.
func publicFolder(t *testing.T) string {
	dir, err := os.MkdirTemp("", "outages")
	testenv.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	testenv.Must(t, os.Chmod(dir, 0o755))
	return dir
}

// freeAddress is on loopback, but not on 127.0.0.1, which Patroni refuses.
func freeAddress(t *testing.T) string {
	return strings.Replace(testenv.FreeAddress(t), "127.0.0.1", "127.0.1.1", 1)
}

// request gives the status 0 and the error's text if there is no answer. header is a name and a value.
func request(ctx context.Context, method, target, body string, header ...string) (status int, answer []byte) {
	req, err := http.NewRequestWithContext(ctx, method, "http://"+target, strings.NewReader(body))
	if err != nil {
		return 0, []byte(err.Error())
	}
	if len(header) > 0 {
		req.Header.Set(header[0], header[1])
	}
	req.Close = true // an idle connection would prolong a gateway's stop
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0, []byte(err.Error())
	}
	defer func() { _ = resp.Body.Close() }()
	answer, _ = io.ReadAll(resp.Body)
	return resp.StatusCode, answer
}
