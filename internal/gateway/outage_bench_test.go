//go:build unix

package gateway

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

// BenchmarkHeartbeatsWithFrozenServers alternates between a client agent and the gateway before it,
// while 600 blocking queries and 30 reads through the gateway wait for a server that is frozen.
func BenchmarkHeartbeatsWithFrozenServers(b *testing.B) {
	for _, limit := range []int{200, 5000} {
		b.Run(fmt.Sprint("limit=", limit), func(b *testing.B) {
			cluster := testenv.NewCluster(b, 1, testenv.AgentOptions{Config: fmt.Sprintf("limits { http_max_conns_per_client = %d }", limit)})
			l := newLabOn(b, cluster.Client, direct, func(o *Options) { o.Address, o.AgentConnections, o.Sweep = "127.0.0.1:0", limit, time.Hour })
			through, err := api.NewClient(&api.Config{Address: l.gateway.Listening, Token: testenv.RootToken})
			testenv.Must(b, err)
			testenv.Must(b, through.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "web", Check: &api.AgentServiceCheck{TTL: "1h"}}))

			ctx, hangUp := context.WithCancel(b.Context())
			var readers sync.WaitGroup
			defer readers.Wait()
			defer hangUp()
			keepReading := func(clients int, query string) {
				for range clients {
					readers.Go(func() {
						for ctx.Err() == nil {
							request(ctx, consul.Options{Address: l.gateway.Listening}, "GET /v1/kv/key"+query, "", tokenHeader, testenv.RootToken)
						}
					})
				}
			}
			keepReading(600, "?index=999999")
			// These also give the queries time to arrive.
			healthyDirect, healthyGateway := heartbeatPercentiles(b, l.agent.Client, through)
			cluster.Servers[0].Signal(syscall.SIGSTOP)
			defer cluster.Servers[0].Signal(syscall.SIGCONT)
			keepReading(30, "")
			frozenDirect, frozenGateway := heartbeatPercentiles(b, l.agent.Client, through)
			b.ReportMetric(healthyGateway-healthyDirect, "healthy-p99-added-ms")
			b.ReportMetric(frozenDirect, "frozen-p99-direct-ms")
			b.ReportMetric(frozenGateway-frozenDirect, "frozen-p99-added-ms")
		})
	}
}

// heartbeatPercentiles gives the 99th of each client, in milliseconds.
func heartbeatPercentiles(b *testing.B, direct, through *api.Client) (ofDirect, ofGateway float64) {
	const n = 5000
	var times [2][]float64
	for i := range 2 * n {
		started := time.Now()
		testenv.Must(b, []*api.Client{direct, through}[i%2].Agent().UpdateTTL("service:web", "", api.HealthPassing))
		times[i%2] = append(times[i%2], time.Since(started).Seconds()*1e3)
	}
	return slices.Sorted(slices.Values(times[0]))[n*99/100], slices.Sorted(slices.Values(times[1]))[n*99/100]
}

// BenchmarkRegistrationsAtOnce has 200 clients register under a policy that keeps a core busy for about 46 ms.
func BenchmarkRegistrationsAtOnce(b *testing.B) {
	l := newLab(b, testenv.AgentOptions{OnDisk: true}, direct, func(o *Options) { o.Sweep = time.Hour })
	spin := func(turns int) time.Duration {
		l.setPolicy(fmt.Sprintf(`deny contains "never" if { some i in numbers.range(1, %d); i + count(input.service.name) < 0 }`, turns))
		const calls = 10
		started := time.Now()
		for i := range calls { // each with a name of its own, so that no answer is remembered
			l.Admit(b.Context(), model.Request{Service: model.Service{Name: fmt.Sprint("web", i)}.WithDefaults()})
		}
		return time.Since(started) / calls
	}
	const trial = 20_000
	b.ReportMetric(spin(int(trial*46*time.Millisecond/spin(trial))).Seconds()*1e3, "policy-ms")

	var passed atomic.Int64
	var clients sync.WaitGroup
	started := time.Now()
	for i := range 200 {
		clients.Go(func() {
			if status, _ := request(b.Context(), consul.Options{Address: l.opts.Address}, register, fmt.Sprintf(`{"Name":"s%d"}`, i)); status == http.StatusOK {
				passed.Add(1)
			}
		})
	}
	clients.Wait()
	b.ReportMetric(float64(passed.Load()), "passed-of-200")
	b.ReportMetric(time.Since(started).Seconds(), "total-s")
}
