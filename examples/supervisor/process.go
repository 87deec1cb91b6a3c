//go:build unix

package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/workload"
)

// process is one supervised program.
type process struct {
	client                  *workload.Client
	name, command, stateDir string
	pid, port               int
}

func (p *process) stateFile() string { return filepath.Join(p.stateDir, p.name) }

// resume takes over the process of an earlier supervisor, or starts one.
func (p *process) resume(ctx context.Context) error {
	if saved, err := os.ReadFile(p.stateFile()); err == nil {
		// A process ID may have been reused, but hardly together with the port.
		if _, err := fmt.Sscan(string(saved), &p.pid, &p.port); err == nil && p.pid > 1 && syscall.Kill(p.pid, 0) == nil && p.listening() {
			return p.register(ctx)
		}
	}
	return p.start(ctx)
}

func (p *process) listening() bool {
	conn, err := net.DialTimeout("tcp", fmt.Sprint("127.0.0.1:", p.port), time.Second)
	return err == nil && conn.Close() == nil
}

func (p *process) start(ctx context.Context) error {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	p.port = free.Addr().(*net.TCPAddr).Port
	_ = free.Close()

	cmd := exec.Command(p.command)
	cmd.Env, cmd.SysProcAttr = []string{fmt.Sprint("PORT=", p.port)}, &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	p.pid = cmd.Process.Pid
	go func() { _ = cmd.Wait() }() // its check notices an exit

	if err := os.MkdirAll(p.stateDir, 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(p.stateFile(), fmt.Appendln(nil, p.pid, p.port), 0o600); err != nil {
		return err
	}
	return p.register(ctx)
}

func (p *process) register(ctx context.Context) error {
	_, err := p.client.Register(ctx, workload.Workload{
		ID:        workload.Task("local", p.name),
		Networks:  []workload.Network{{IP: "127.0.0.1", Ports: map[string]int{"http": p.port}}},
		Restarter: p,
		Services: []workload.Service{{
			Name: p.name, Port: "http",
			Checks: []workload.Check{{
				Type: core.CheckHTTP, Path: "/health", Interval: time.Second, Timeout: time.Second,
				Restart: core.RestartPolicy{Limit: 3, Grace: 3 * time.Second},
			}},
		}},
	})
	return err
}

// Restart implements core.Restarter.
func (p *process) Restart(ctx context.Context, _ string) error {
	_ = syscall.Kill(-p.pid, syscall.SIGKILL) // it may have exited by itself
	return p.start(ctx)
}
