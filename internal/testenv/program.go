package testenv

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// Process is a program that a test has started.
type Process struct {
	cmd            *exec.Cmd
	stdout, stderr buffer
	exited         chan struct{}
}

type buffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}

// Start runs a command in dir until it ends or the test does. It inherits no
// CONSUL_ variable, so it can reach only the agent that env or its arguments name,
// and a registrar gets a free port for its admin listener.
func Start(t testing.TB, dir string, env []string, command ...string) *Process {
	t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir = dir
	return StartCommand(t, cmd, env)
}

// StartCommand is Start for a command that needs more, such as open files, another user or outputs of its own.
func StartCommand(t testing.TB, cmd *exec.Cmd, env []string) *Process {
	t.Helper()
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	p.cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "CONSUL_") })
	p.cmd.Env = append(p.cmd.Env, "REGISTRAR_ADMIN_ADDR=127.0.0.1:0", "REGISTRAR_ADMIN_TOKEN=", "NOTIFY_SOCKET=")
	p.cmd.Env = append(p.cmd.Env, env...)
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	Must(t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		_ = p.cmd.Process.Kill()
		<-p.exited
		if t.Failed() {
			t.Logf("%s wrote:\n%s%s", strings.Join(cmd.Args, " "), p.Stdout(), p.Stderr())
		}
	})
	return p
}

// Stdout returns the standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr returns the standard error so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// AwaitLog waits until text has appeared n times on standard error.
func (p *Process) AwaitLog(t testing.TB, text string, n int) {
	t.Helper()
	Eventually(t, "the log says "+text, func() bool { return strings.Count(p.Stderr(), text) >= n })
}

// Logged waits for a line with key=value on standard error, and returns the value.
func (p *Process) Logged(t testing.TB, key string) string {
	t.Helper()
	p.AwaitLog(t, " "+key+"=", 1)
	_, rest, _ := strings.Cut(p.Stderr(), " "+key+"=")
	return strings.Trim(strings.Fields(rest)[0], `"`)
}

// PID returns the process ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal.
func (p *Process) Signal(t testing.TB, signal os.Signal) {
	t.Helper()
	if err := p.cmd.Process.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		Must(t, err)
	}
}

// Exited reports whether the process has ended, and every other that shares its output.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Wait returns the exit status.
func (p *Process) Wait() int {
	<-p.exited
	return p.cmd.ProcessState.ExitCode()
}

// Stop sends SIGTERM and returns the exit status.
func (p *Process) Stop(t testing.TB) int {
	t.Helper()
	p.Signal(t, syscall.SIGTERM)
	return p.Wait()
}
