//go:build linux

package speed

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

const catalogServices = 200

// catalog answers the reads of an audit as Consul 1.7.3 would, from prepared text. So it takes
// no time to fill, and little of the machine. Each instance has its own ID, address and check.
type catalog struct {
	address string
	answers sync.Map // by path
	// copies is the number of instances of each service.
	copies int
}

func newCatalog(b *testing.B, instances int) *catalog {
	c := &catalog{copies: instances / catalogServices}
	var names []string
	for service := range catalogServices {
		names = append(names, fmt.Sprintf(`"shop-%d": []`, service))
		c.list(service, 8080)
	}
	c.answers.Store("/v1/catalog/services", "{"+strings.Join(names, ",")+"}")
	c.answers.Store("/v1/agent/self", `{"Config": {"NodeName": "here", "Datacenter": "dc1", "Version": "`+consulVersion+`"}}`)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if answer, found := c.answers.Load(r.URL.Path); found {
			_, _ = fmt.Fprint(w, answer)
		} else {
			http.Error(w, "ACL support disabled", http.StatusUnauthorized)
		}
	}))
	b.Cleanup(server.Close)
	c.address = server.Listener.Addr().String()
	return c
}

// list prepares the instances of one service, and gives the first a port. One service in 20 lacks its team, and is denied.
func (c *catalog) list(service, port int) {
	meta := fmt.Sprintf(`"env":"production","team":"t%d"`, service/10)
	if service%20 == 0 {
		meta = `"env":"production"`
	}
	var entries []string
	for i := range c.copies {
		n := service*c.copies + i
		entries = append(entries, fmt.Sprintf(`{"Node":{"Node":"node-%[3]d","Address":"10.0.0.1","Datacenter":"dc1","Meta":{"consul-network-segment":""}},`+
			`"Service":{"ID":"shop-%[1]d-%[2]d","Service":"shop-%[1]d","Tags":["http","v%[1]d","public"],"Address":"10.%[4]d.%[5]d.%[6]d","Meta":{%[7]s},"Port":%[8]d,`+
			`"Weights":{"Passing":1,"Warning":1},"EnableTagOverride":false,"Proxy":{"MeshGateway":{},"Expose":{}},"Connect":{},"CreateIndex":9,"ModifyIndex":9},"Checks":[`+
			`{"Node":"node-%[3]d","CheckID":"serfHealth","Name":"Serf Health Status","Status":"passing","Notes":"","Output":"Agent alive and reachable",`+
			`"ServiceID":"","ServiceName":"","ServiceTags":[],"Type":"","Definition":{},"CreateIndex":5,"ModifyIndex":5},`+
			`{"Node":"node-%[3]d","CheckID":"service:shop-%[1]d-%[2]d","Name":"alive","Status":"passing","Notes":"","Output":"","ServiceID":"shop-%[1]d-%[2]d",`+
			`"ServiceName":"shop-%[1]d","ServiceTags":["http","v%[1]d","public"],"Type":"ttl","Definition":{},"CreateIndex":9,"ModifyIndex":9}]}`,
			service, i, n%(c.copies*10), 1+n>>16, n>>8&255, n&255, meta, port))
		port = 8080
	}
	c.answers.Store(fmt.Sprint("/v1/health/service/shop-", service), "["+strings.Join(entries, ",")+"]")
}

func (l *lab) audit(program string, c *catalog) cost {
	instances := c.copies * catalogServices
	spent, output := l.measure(1, program, "audit", "--config", configFile, "--consul-addr", c.address)
	testenv.WantText(l, output, fmt.Sprintf("%d instances: %d denied\n", instances, instances/20))
	return spent
}

func BenchmarkAuditBesideTheRelease(b *testing.B) {
	l, c := newLab(b), newCatalog(b, 10_000)
	release := l.release()
	cpu := medians(3, func(int) float64 { return l.audit(l.program, c).cpu }, func(int) float64 { return l.audit(release, c).cpu })
	b.ReportMetric(cpu[0], "cpu-ms")
	b.ReportMetric(cpu[1]/cpu[0], "times-faster")
}

func BenchmarkAuditOf100000Beside10000(b *testing.B) {
	l, small := newLab(b), newCatalog(b, 10_000)
	before := l.audit(l.program, small)
	large := l.audit(l.program, newCatalog(b, 100_000))
	after := l.audit(l.program, small)
	b.ReportMetric(large.cpu, "cpu-ms")
	b.ReportMetric(large.mb, "MB")
	b.ReportMetric(2*large.ms/(before.ms+after.ms), "times-the-time")
	b.ReportMetric(2*large.cpu/(before.cpu+after.cpu), "times-the-cpu")
}

// It reads and judges as the coordinator does, but leaves out the reads of indexes that tell which service has changed.
func BenchmarkOneInstanceOf100000Changes(b *testing.B) {
	c, set := newCatalog(b, 100_000), loadHooks(b)
	agent, err := consul.New(consul.Options{Address: c.address})
	testenv.Must(b, err)
	defer agent.Close()
	var memo audit.Memo
	groups := make([][]consul.Instance, catalogServices)
	auditAfterReading := func(from, to int) float64 {
		return cpuOf(b, func() {
			for service := from; service < to; service++ {
				groups[service], err = agent.InstancesIn(b.Context(), "", fmt.Sprint("shop-", service))
				testenv.Must(b, err)
			}
			result, _ := memo.Run(b.Context(), slices.Concat(groups...), set, set.Digest())
			if findings := result.Findings; len(findings) != catalogServices/20 {
				b.Fatalf("there are %d findings", len(findings))
			}
		})
	}
	whole := auditAfterReading(0, catalogServices)
	one := medians(21, func(service int) float64 {
		c.list(service, 9000)
		return auditAfterReading(service, service+1)
	})[0]
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(one, "cpu-ms")
	b.ReportMetric(whole/one, "times-cheaper")
}
