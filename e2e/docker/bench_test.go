//go:build linux

package docker

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// BenchmarkStartToRegistration runs from the engine's own time of the start event
// until Consul has answered the write, beside a direct write through the same proxy.
func BenchmarkStartToRegistration(b *testing.B) {
	l := newLab(b)
	direct, err := api.NewClient(&api.Config{Address: l.proxy.Address})
	testenv.Must(b, err)
	written := make(chan time.Time, 1)
	l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if agent.ServeHTTP(w, r); r.URL.Path == "/v1/agent/service/register" {
			written <- time.Now()
		}
	})
	l.startRegistrar("--docker", "--resync=1h")

	var followed, plain []float64
	for i := range 21 {
		name := fmt.Sprintf("web%02d", i) // the filter below matches prefixes of names and IDs
		l.serve(name, "--publish 80 --label SERVICE_CHECK_TTL=1h")
		registered := <-written
		event, err := strconv.ParseInt(l.docker("events --since 1 --filter event=start --format {{.TimeNano}} --filter container="+name,
			"--until", registered.Format(time.RFC3339Nano)), 10, 64)
		testenv.Must(b, err)
		followed = append(followed, registered.Sub(time.Unix(0, event)).Seconds()*1e3)

		started := time.Now()
		testenv.Must(b, direct.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "direct-" + name, Check: &api.AgentServiceCheck{TTL: "1h"}}))
		plain = append(plain, (<-written).Sub(started).Seconds()*1e3)
	}
	slices.Sort(followed)
	slices.Sort(plain)
	b.ReportMetric(followed[10], "event-ms")
	b.ReportMetric(plain[10], "direct-ms")
	b.ReportMetric(followed[10]/plain[10], "ratio")
}
