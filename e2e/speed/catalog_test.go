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
	"github.com/policy-registrar/registrar/internal/support/jsontree"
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

func serveCatalog(b *testing.B, names []string, copies int) *catalog {
	c, listed := &catalog{copies: copies}, map[string][]string{}
	for _, name := range names {
		listed[name] = []string{}
	}
	c.answers.Store("/v1/catalog/services", string(jsontree.Raw(listed)))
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

// store prepares the instances of the service with a number. Their checks are of one type, and portOf gives each its port.
func (c *catalog) store(number int, s routed, checkType string, portOf func(instance int) int) {
	var entries []string
	tags, meta := jsontree.Raw(s.Tags), jsontree.Raw(s.Meta)
	for i := range c.copies {
		n := number*c.copies + i
		entries = append(entries, fmt.Sprintf(`{"Node":{"Node":"node-%[3]d","Address":"10.0.0.1","Datacenter":"dc1","Meta":{"consul-network-segment":""}},`+
			`"Service":{"ID":"%[1]s-%[2]d","Service":"%[1]s","Tags":%[9]s,"Address":"10.%[4]d.%[5]d.%[6]d","Meta":%[7]s,"Port":%[8]d,`+
			`"Weights":{"Passing":1,"Warning":1},"EnableTagOverride":false,"Proxy":{"MeshGateway":{},"Expose":{}},"Connect":{},"CreateIndex":9,"ModifyIndex":9},"Checks":[`+
			`{"Node":"node-%[3]d","CheckID":"serfHealth","Name":"Serf Health Status","Status":"passing","Notes":"","Output":"Agent alive and reachable",`+
			`"ServiceID":"","ServiceName":"","ServiceTags":[],"Type":"","Definition":{},"CreateIndex":5,"ModifyIndex":5},`+
			`{"Node":"node-%[3]d","CheckID":"service:%[1]s-%[2]d","Name":"alive","Status":"passing","Notes":"","Output":"","ServiceID":"%[1]s-%[2]d",`+
			`"ServiceName":"%[1]s","ServiceTags":%[9]s,"Type":"%[10]s","Definition":{},"CreateIndex":9,"ModifyIndex":9}]}`,
			s.Name, i, n%(c.copies*10), 1+n>>16, n>>8&255, n&255, meta, portOf(i), tags, checkType))
	}
	c.answers.Store("/v1/health/service/"+s.Name, "["+strings.Join(entries, ",")+"]")
}

func newCatalog(b *testing.B, instances int) *catalog {
	var names []string
	for service := range catalogServices {
		names = append(names, fmt.Sprint("shop-", service))
	}
	c := serveCatalog(b, names, instances/catalogServices)
	for service := range catalogServices {
		c.list(service, 8080)
	}
	return c
}

// list prepares the instances of one service, and gives the first a port. One service in 20 lacks its team, and is denied.
func (c *catalog) list(service, port int) {
	s := routed{Name: fmt.Sprint("shop-", service), Tags: []string{"http", fmt.Sprint("v", service), "public"}, Meta: map[string]string{"env": "production"}}
	if service%20 != 0 {
		s.Meta["team"] = fmt.Sprint("t", service/10)
	}
	c.store(service, s, "ttl", func(instance int) int {
		if instance == 0 {
			return port
		}
		return 8080
	})
}

// catalog has copies of an estate's first services. The instances of every third service have ports of their own, as a scheduler gives them.
func (e estate) catalog(b *testing.B, services, copies int) *catalog {
	var names []string
	for i := range services {
		names = append(names, e.service(i).Name)
	}
	c := serveCatalog(b, names, copies)
	for i := range services {
		s := e.service(i)
		c.store(i, s, "http", func(instance int) int {
			if i%3 == 0 {
				return 20_000 + (i*copies+instance)%12_000
			}
			return s.Port
		})
	}
	return c
}

func (l *lab) audit(program string, c *catalog) cost {
	instances := c.copies * catalogServices
	spent, output := l.measure(1, program, "audit", "--config", configFile, "--consul-addr", c.address)
	testenv.WantText(l, output, fmt.Sprintf("%d instances: %d denied\n", instances, instances/20))
	return spent
}

func BenchmarkAuditBesideTheFirstRelease(b *testing.B) {
	l, c := newLab(b), newCatalog(b, 10_000)
	release := testenv.BuildCommit(b, firstRelease)
	cpu := medians(3, func(int) float64 { return l.audit(l.program, c).cpu }, func(int) float64 { return l.audit(release, c).cpu })
	b.ReportMetric(cpu[0], "cpu-ms")
	b.ReportMetric(cpu[1]/cpu[0], "times-faster")
}

func BenchmarkAuditOfRoutedBesideTheLastRelease(b *testing.B) {
	l, e := newLab(b), estate{teams: 50}
	settings, c := writeConfig(b, e.library(b)), e.catalog(b, 100, 20)
	auditWith := func(program string) func(int) float64 {
		return func(int) float64 {
			spent, output := l.measure(1, program, "audit", "--config", settings, "--consul-addr", c.address)
			testenv.WantText(b, output, "2000 instances: 100 denied")
			if found := strings.Count(output, `tag "debug" is forbidden`); found != 100/deniedEvery {
				b.Fatalf("%d services were denied for their tag:\n%s", found, output)
			}
			return spent.cpu
		}
	}
	cpu := medians(3, auditWith(l.program), auditWith(testenv.BuildCommit(b, lastRelease)))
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
	c, set := newCatalog(b, 100_000), loadHooks(b, configFile)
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
			result, _ := memo.Run(b.Context(), groups, set, set.Digest())
			judged := audit.Judged{Catalog: slices.Concat(groups...), Result: result}
			if len(judged.Findings) != catalogServices/20 || len(judged.Catalog) != len(judged.Teams) {
				b.Fatalf("there are %d findings, on %d instances", len(judged.Findings), len(judged.Teams))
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
