//go:build unix

package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestADecisionLogThatNobodyReads(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{"s/web.hcl": `service { name = "web" }`})
	testenv.Must(t, syscall.Mkfifo(p.path("fifo"), 0o600))
	daemon := p.start("run", "--decision-log", "fifo", "s")
	testenv.Eventually(t, "web is registered", func() bool { return agent.Service(t, "web") != nil })
	if status := daemon.Stop(t); status != 0 {
		t.Errorf("it ended with %d", status)
	}
	testenv.WantText(t, daemon.Stderr(), "the decision log is incomplete", "lost=1")
}

// fullPipe returns a pipe that takes no more until it is read.
func fullPipe(t *testing.T) (reader, writer *os.File) {
	reader, writer, err := os.Pipe()
	testenv.Must(t, err)
	t.Cleanup(func() { _, _ = reader.Close(), writer.Close() })
	fill(writer)
	return reader, writer
}

func fill(w interface {
	io.Writer
	SetWriteDeadline(time.Time) error
}) {
	_ = w.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
	for err := error(nil); err == nil; {
		_, err = w.Write([]byte(strings.Repeat("\n", 4096)))
	}
}

// deafManager returns the socket of a service manager that takes no more notices.
func deafManager(t *testing.T) string {
	address := &net.UnixAddr{Net: "unixgram", Name: filepath.Join(t.TempDir(), "n")}
	manager, err := net.ListenUnixgram(address.Net, address)
	testenv.Must(t, err)
	sender, err := net.DialUnix(address.Net, nil, address)
	testenv.Must(t, err)
	t.Cleanup(func() { _, _ = sender.Close(), manager.Close() })
	fill(sender)
	return address.Name
}

func TestReadersThatStallOrGoStopNothingElse(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	for _, command := range []string{"run", "dev"} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			gateway, admin := testenv.FreeAddress(t), testenv.FreeAddress(t)
			p := newProject(t, agent.Address, map[string]string{
				"p/shop.rego": "package registrar.shop\nwarn contains \"no team\" if not input.service.meta.team",
				"registrar.hcl": fmt.Sprintf(`policy_paths = ["p"]
					data_dir = "data"
					gateway { address = %q }
					local {
						http = "127.0.0.1:0"
						dns  = "127.0.0.1:0"
					}
					watch "hung" { command = ["sleep", "60"] }`, gateway),
			})
			reader, writer := fullPipe(t)
			cmd := exec.Command(binary, command, "--config=registrar.hcl", "--decision-log=-", "--admin-addr="+admin)
			cmd.Dir, cmd.Stdout, cmd.Stderr = p.dir, writer, writer
			daemon := testenv.StartCommand(t, cmd, append(p.env, "NOTIFY_SOCKET="+deafManager(t)))
			answers := func(name string, want int) {
				testenv.Eventually(t, fmt.Sprint(name, " gets ", want), func() bool {
					ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
					defer cancel()
					got, _ := testenv.Request(ctx, "PUT", gateway+"/v1/agent/service/register", `{"Name": "`+name+`"}`)
					return got == want
				})
			}
			answers("web", 200)
			p.write("p/shop.rego", "package registrar.shop\ndeny contains \"no team\" if not input.service.meta.team")
			daemon.Signal(t, syscall.SIGHUP)
			answers("db", 403)

			if command == "run" {
				testenv.Must(t, reader.Close())
				testenv.Eventually(t, "lost lines are counted", func() bool {
					_, metrics := call(nil, "GET", "http://"+admin+"/metrics")
					return regexp.MustCompile(`\nregistrar_log_lost_total [1-9]`).MatchString(metrics)
				})
				answers("cache", 403)
			}
			daemon.Signal(t, syscall.SIGTERM)
			testenv.Eventually(t, "it has ended", daemon.Exited)
			if status := daemon.Wait(); status != 0 {
				t.Errorf("it ended with %d", status)
			}
		})
	}
}

// The pattern takes minutes on the text, in one built-in and in little memory.
func TestABuiltInThatIgnoresItsTimeout(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{
		"s/web.hcl": `service { name = "web" }`,
		"p/slow.rego": fmt.Sprintf("package registrar.slow\ndeny contains \"no\" if regex.match(%q, %q)",
			strings.Repeat("[ab]{0,1000}", 20)+"[cd]", strings.Repeat("a", 1<<20)),
	})
	daemon := p.start("run", "--policy", "p", "s")
	daemon.AwaitLog(t, "runs on past its timeout", 1) // the brake has made the first call
	p.write("p/slow.rego", "package registrar.slow\ndeny contains \"no\" if input.service.port == 1")
	testenv.Eventually(t, "web is registered", func() bool { return agent.Service(t, "web") != nil })
	if status := daemon.Stop(t); status != 0 {
		t.Errorf("it ended with %d", status)
	}
}
