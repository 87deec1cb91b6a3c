//go:build linux

package soak

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

const (
	resync = 300 * time.Millisecond
	// callTimeout is the daemon's limit for a call to Consul.
	callTimeout = 2 * time.Second
	rules       = `service_prefix "" { policy = "write" }
		service_prefix "private" { policy = "deny" }
		agent "client" { policy = "read" }
		node "client" { policy = "read" }`
)

type tokens struct {
	// own is in the daemon's token file, and spare is the next.
	own, spare *api.ACLToken
	client     string
	// private has the token of each private service.
	private map[string]string
}

// pluginText tags a service. It traps on one with "!" in its JSON, and hangs on one with "~".
const pluginText = `(module (memory (export "memory") 1)
	(data (i32.const 8) "{\"add_tags\":[\"plugged\"]}")
	(func (export "registrar_v1_alloc") (param i32) (result i32) (i32.const 64))
	(func (export "registrar_v1_mutate") (param $at i32) (param $left i32) (result i64)
		FAULT
		(loop $scan
			(if (i32.eq (i32.load8_u (local.get $at)) (i32.const 33)) (then unreachable))
			(if (i32.eq (i32.load8_u (local.get $at)) (i32.const 126)) (then (loop $hang (br $hang))))
			(local.set $at (i32.add (local.get $at) (i32.const 1)))
			(br_if $scan (local.tee $left (i32.sub (local.get $left) (i32.const 1)))))
		(i64.const 0x800000018)))`

func (s *soak) setUp() {
	s.plugins = map[string]string{"garbage": "\x00asm garbage"}
	for name, fault := range map[string]string{"good": "", "trap": "unreachable", "hang": "(loop $ever (br $ever))", "nonsense": "(return (i64.const 0x800000005))"} {
		s.plugins[name] = string(testenv.ReadFile(s, testenv.WAT(s, strings.Replace(pluginText, "FAULT", fault, 1))))
	}
	// The agent's own file outlives a wipe, so these IDs are never free.
	s.write("agent.d/services.hcl", fmt.Sprintf(`services = [
		{ name = %[1]q, port = 1, token = %[2]q },
		{ name = "Twin", token = %[2]q, check { id = "foreign-beat", ttl = "1h" } }]`, contested, testenv.RootToken))
	s.cluster = testenv.NewCluster(s, 3, testenv.AgentOptions{ConfigDir: s.path("agent.d"), Config: `acl { token_ttl = "1s" }`})
	s.proxy = testenv.NewProxy(s, s.cluster.Client)
	s.proxy.Intercept(s.intercept)
	s.tokens = tokens{own: s.cluster.Client.Token(s, "registrar", rules), client: s.cluster.Client.Token(s, "clients", rules).SecretID}
	s.createPrivateTokens()

	testenv.Must(s, os.Mkdir(s.path("data"), 0o700))
	testenv.Must(s, syscall.Mount("none", s.path("data"), "tmpfs", 0, "size=4m"))
	s.Cleanup(func() { _ = syscall.Unmount(s.path("data"), syscall.MNT_DETACH) })
	s.output = s.newLogPipe("")
	s.write("rules/data.json", goodData)
	s.admin, s.gateway = s.path("admin"), s.path("gateway")
	s.write("token", s.tokens.own.SecretID)
	s.write("plugin.wasm", s.plugins["good"])
	s.setUpLocal()
	s.setUpDocker()
	s.saveConfig()
	s.populate()
	s.Cleanup(s.kill)
	s.settle()
}

// saveConfig writes another resync than the last time.
func (s *soak) saveConfig() {
	s.write("registrar.hcl", fmt.Sprintf(`
		data_dir     = "data"
		decision_log = "data/decisions"
		resync       = %q
		policy_paths = ["rules"]
		consul {
			address    = %q
			token_file = "token"
			timeout    = %q
		}
		source "file" "a" { paths = ["a"] }
		source "file" "b" { paths = ["b"] }
		source "file" "local" {
			paths    = ["local"]
			provider = "local"
		}
		local {
			http = %q
			dns  = %q
		}
		source "docker" "docker" {
			host      = "tcp://%s"
			advertise = "192.0.2.1"
		}
		plugin "tagger" {
			path    = "plugin.wasm"
			timeout = "200ms"
		}
		watch "all" { command = ["true"] }
		gateway { address = "unix://gateway" }
		admin {
			address = "unix://admin"
			pprof   = true
		}`, resync+time.Duration(s.reloads%2)*10*time.Millisecond, s.proxy.Address, callTimeout, s.local.http, s.local.dns, s.docker.Listener.Addr()))
}

// daemon is one life of the program.
type daemon struct {
	*exec.Cmd
	exited chan struct{}
	killed bool
}

// kill may be called from any goroutine.
func (s *soak) kill() {
	var d *daemon
	s.locked(func() {
		if d = s.daemon; d != nil {
			d.killed = true
		}
	})
	if d != nil {
		_ = d.Process.Kill()
		<-d.exited
	}
}

// supervise starts the daemon if it is not running, as a service manager would.
func (s *soak) supervise() {
	var old daemon
	s.locked(func() {
		if s.daemon != nil {
			old = *s.daemon
		}
	})
	if old.Cmd != nil {
		select {
		case <-old.exited:
		default:
			return
		}
		if !old.killed {
			s.violate(staysUp, "it ended by itself: %s", old.ProcessState)
		}
	}
	d := &daemon{Cmd: exec.Command(s.program, "run", "--config=registrar.hcl"), exited: make(chan struct{})}
	d.Dir, d.Env, d.Stdout, d.Stderr = s.dir, []string{"PATH=" + os.Getenv("PATH")}, s.output.input, s.output.input
	// It must refuse to start on hooks that do not load, as it will if they break before it has read them.
	d.killed = s.active["policy"].heal != nil || s.active["plugin"].heal != nil
	testenv.Must(s, d.Start())
	go func() {
		_ = d.Wait()
		close(d.exited)
	}()
	s.locked(func() { s.daemon = d })
	_ = s.await(func() error {
		select {
		case <-d.exited:
			return nil
		default:
			_, err := s.get("/healthz")
			s.locked(func() { d.killed = d.killed && (err != nil || s.wire == killInFlight) })
			return err
		}
	})
}

// over returns a client that gives up soon, since a call may hang on a fault.
func over(network, address string) *http.Client {
	return &http.Client{Timeout: 3 * callTimeout, Transport: &http.Transport{DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, address)
		},
	}}
}

func (s *harness) consulClient(network, address, token string) *api.Client {
	client, err := api.NewClient(&api.Config{Address: "localhost", Scheme: "http", Token: token, HttpClient: over(network, address)})
	testenv.Must(s, err)
	return client
}

func (s *soak) outsider() *api.Client {
	return s.consulClient("tcp", s.cluster.Client.Address, testenv.RootToken)
}

func (s *soak) throughGateway() *api.Agent {
	return s.consulClient("unix", s.gateway, s.tokens.client).Agent()
}

func hasStatus(err error, code int) bool {
	status, ok := errors.AsType[api.StatusError](err)
	return ok && status.Code == code
}
