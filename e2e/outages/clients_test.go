package outages

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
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

type patroniMember struct{ *testenv.Patroni }

func startPatroni(l *lab, h *host, s side, scope string) contender {
	if l.patroniCopy == "" {
		l.patroniCopy = testenv.CopyPatroni(l.t)
	}
	token := l.token(h, scope, strings.ReplaceAll(recipe(l.t, "patroni-acl.hcl"), "SCOPE", scope))
	return &patroniMember{testenv.StartPatroni(l.t, testenv.PatroniOptions{
		Program: l.patroniCopy, Scope: scope, Name: h.node, Consul: h.address(s), Token: token,
	})}
}

func (p *patroniMember) join()            { p.AwaitRole() }
func (p *patroniMember) believes() bool   { return p.IsPrimary() }
func (p *patroniMember) losses() int      { return p.Demotions() }
func (p *patroniMember) instance() string { return p.ServiceID() }
func (p *patroniMember) stop()            { p.Kill() }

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
	v := &vaultMember{t: t, dir: dir, api: testenv.FreeAddress(t), secrets: l.vaultSecrets[contest]}
	token := l.token(h, contest, recipe(t, "vault-acl.hcl"))
	testenv.WriteFile(t, filepath.Join(dir, "vault.hcl"), fmt.Sprintf(vaultConfig, v.api, testenv.FreeAddress(t), h.address(s), token, contest))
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
	status, answer := testenv.Request(v.t.Context(), "PUT", v.api+"/v1/sys/"+path, body, "X-Vault-Token", v.secrets.RootToken)
	if status/100 != 2 {
		v.t.Fatalf("Vault answered %s with %d: %s", path, status, answer)
	}
	return []byte(answer)
}

func (v *vaultMember) health() int {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	status, _ := testenv.Request(ctx, "GET", v.api+"/v1/sys/health", "")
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

func (c *locker) believes() bool   { return !c.Exited() && testenv.SignalFrom(c.pidFile, 0) == nil }
func (c *locker) losses() int      { return strings.Count(c.Stderr(), "Lock lost") }
func (c *locker) instance() string { return "" }

func (c *locker) stop() {
	c.Signal(c.t, os.Kill)
	if c.believes() {
		_ = testenv.SignalFrom(c.pidFile, syscall.SIGKILL)
	}
}
