package e2e

import (
	"fmt"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// BenchmarkRestartGap measures how long the gateway's port is closed in a restart without socket
// activation, beside the time from the new process's launch to its open port.
func BenchmarkRestartGap(b *testing.B) {
	agent, dir, address := testenv.Consul(b, testenv.AgentOptions{}), b.TempDir(), testenv.FreeAddress(b)
	testenv.WriteFile(b, filepath.Join(dir, "r.hcl"), fmt.Sprintf("data_dir = \"data\"\ngateway { address = %q }\npolicy \"naming\" {}", address))
	start := func() *testenv.Process {
		return testenv.Start(b, dir, []string{"CONSUL_HTTP_ADDR=" + agent.Address}, binary, "run", "--config=r.hcl")
	}
	awaitPort := func(open bool) time.Time {
		for ; ; time.Sleep(time.Millisecond) {
			conn, err := net.Dial("tcp", address)
			if err == nil {
				_ = conn.Close()
			}
			if (err == nil) == open {
				return time.Now()
			}
		}
	}
	var gap, launch time.Duration
	daemon := start()
	for b.Loop() {
		daemon.AwaitLog(b, " started: ", 1)
		closed := make(chan time.Time, 1)
		go func() { closed <- awaitPort(false) }()
		daemon.Stop(b)
		closedAt, launchedAt := <-closed, time.Now()
		daemon = start()
		openAt := awaitPort(true)
		gap, launch = gap+openAt.Sub(closedAt), launch+openAt.Sub(launchedAt)
	}
	b.ReportMetric(gap.Seconds()*1000/float64(b.N), "closed-ms")
	b.ReportMetric(launch.Seconds()*1000/float64(b.N), "launch-ms")
	b.ReportMetric(float64(gap)/float64(launch), "closed/launch")
}
