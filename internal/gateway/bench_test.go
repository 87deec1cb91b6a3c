package gateway

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// BenchmarkBesideDirectCalls alternates between the agent and the gateway, with 100
// services. Every registration differs from the last, so each writes the store.
func BenchmarkBesideDirectCalls(b *testing.B) {
	l := newLab(b, testenv.AgentOptions{OnDisk: true}, func(o *Options) {
		o.Address, o.Sweep = "127.0.0.1:0", time.Hour
		o.Consul.Address = o.Host.(*lab).agent.Address
	})
	through, err := api.NewClient(&api.Config{Address: l.listening()})
	testenv.Must(b, err)
	medians := func(n int, call func(client *api.Client, name string, i int) error) (direct, gateway float64) {
		var times [2][]float64
		for i := range 2 * n {
			started := time.Now()
			testenv.Must(b, call([]*api.Client{l.agent.Client, through}[i%2], fmt.Sprint("s", i%100), i))
			times[i%2] = append(times[i%2], time.Since(started).Seconds()*1e3)
		}
		return slices.Sorted(slices.Values(times[0]))[n/2], slices.Sorted(slices.Values(times[1]))[n/2]
	}

	direct, gateway := medians(500, func(client *api.Client, name string, i int) error {
		return client.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: name, Port: i, Check: &api.AgentServiceCheck{TTL: "1h"}})
	})
	b.ReportMetric(direct, "direct-register-ms")
	b.ReportMetric(gateway/direct, "register-ratio")
	direct, gateway = medians(2000, func(client *api.Client, _ string, _ int) error {
		_, err := client.Status().Leader()
		return err
	})
	b.ReportMetric(gateway-direct, "pass-added-ms")
}
