//go:build unix

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestSupervisor(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	proxy, dir := testenv.NewProxy(t, agent), t.TempDir()
	testenv.Run(t, ".", testenv.BuildEnv, "go", "build", "-ldflags=-s -w", "-o", dir, ".", "./worker")
	pidOf := func(name string) (pid int) {
		saved, _ := os.ReadFile(filepath.Join(dir, "state", name))
		_, _ = fmt.Sscan(string(saved), &pid)
		return pid
	}
	t.Cleanup(func() {
		for _, name := range []string{"web", "api"} {
			if pid := pidOf(name); pid > 0 {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
	})
	supervise := func() *testenv.Process {
		worker := filepath.Join(dir, "worker")
		p := testenv.Start(t, ".", []string{"CONSUL_HTTP_ADDR=" + proxy.Address},
			filepath.Join(dir, "supervisor"), "-state", filepath.Join(dir, "state"), "web="+worker, "api="+worker)
		p.AwaitLog(t, "supervising", 1)
		return p
	}
	healthy := func(name string) bool {
		entries, _, err := agent.Health().Service(name, "", true, nil)
		return err == nil && len(entries) == 1 && slices.Equal(entries[0].Service.Tags, []string{"task=" + name})
	}

	first := supervise()
	testenv.Eventually(t, "both are healthy, with the policy's tags", func() bool { return healthy("web") && healthy("api") })
	hung, api := pidOf("web"), pidOf("api")
	testenv.Must(t, syscall.Kill(hung, syscall.SIGSTOP))
	testenv.Eventually(t, "web is restarted", func() bool { return pidOf("web") != hung && pidOf("web") != 0 && healthy("web") })
	if status := first.Stop(t); status != 0 || len(proxy.Calls("PUT service/deregister")) > 0 {
		t.Fatalf("status %d, calls %q", status, proxy.Calls("PUT"))
	}

	proxy.Reset()
	supervise().Stop(t)
	if writes := proxy.Calls("PUT"); len(writes) > 0 || pidOf("api") != api || !healthy("web") || !healthy("api") {
		t.Errorf("the supervisor's restart showed: writes %q", writes)
	}
}
