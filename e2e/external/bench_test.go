//go:build linux

package external

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

const nodes, perNode, interval = 500, 20, 10 * time.Second

// bodies are those of catalog/register, by node. Each check probes a path of its own.
func bodies(url string) (all [][]json.RawMessage) {
	for n := range nodes {
		var onNode []json.RawMessage
		for s := range perNode {
			onNode = append(onNode, fmt.Appendf(nil, `{"Node": "host-%[1]d", "Address": "10.1.%[2]d.%[3]d",
				"Service": {"ID": "db-%[4]d", "Service": "db-%[4]d", "Port": %[5]d, "Tags": ["primary", "v1"], "Meta": {"team": "data"}},
				"Checks": [{"CheckID": "alive-%[4]d", "Name": "alive", "ServiceID": "db-%[4]d", "Definition": {"HTTP": "%[6]s/%[7]d", "Interval": "%[8]s"}}]}`,
				n, n/250, n%250+1, s, 5000+s, url, n*perNode+s, interval))
		}
		all = append(all, onNode)
	}
	return all
}

// writeServices gives each node a file.
func (p *project) writeServices(all [][]json.RawMessage) {
	for n, onNode := range all {
		content, err := json.Marshal(onNode)
		testenv.Must(p, err)
		p.write(fmt.Sprintf("external/%d.json", n), string(content))
	}
}

// probeLog has the times at which each path was probed.
type probeLog struct {
	mu    sync.Mutex
	times map[string][]time.Time
}

func (l *probeLog) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.times[r.URL.Path] = append(l.times[r.URL.Path], time.Now())
}

// gaps returns the seconds between the probes of each path, in order, and how often the least probed one was.
func (l *probeLog) gaps() (seconds []float64, fewest int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	counts := make([]int, 0, nodes*perNode)
	for i := range nodes * perNode {
		times := l.times["/"+strconv.Itoa(i)]
		counts = append(counts, len(times))
		for j := 1; j < len(times); j++ {
			seconds = append(seconds, times[j].Sub(times[j-1]).Seconds())
		}
	}
	slices.Sort(seconds)
	return seconds, slices.Min(counts)
}

func seconds(work func()) float64 {
	began := time.Now()
	work()
	return time.Since(began).Seconds()
}

// BenchmarkTenThousand gives each side a new server with a data directory, in turns.
func BenchmarkTenThousand(b *testing.B) {
	const rounds, probesOfEach = 3, 9
	log := &probeLog{times: map[string][]time.Time{}}
	target := httptest.NewServer(log)
	defer target.Close()
	all, p := bodies(target.URL), newProject(b, "", nil)
	p.writeServices(all)

	var agent *testenv.Agent
	var direct, first []float64
	for round := range rounds {
		if round > 0 {
			agent.Stop()
		}
		agent = testenv.Consul(b, testenv.AgentOptions{OnDisk: true})
		direct = append(direct, seconds(func() {
			for _, body := range slices.Concat(all...) {
				_, err := agent.Raw().Write("/v1/catalog/register", body, nil, nil)
				testenv.Must(b, err)
			}
		}))
		agent.Stop()
		agent = testenv.Consul(b, testenv.AgentOptions{OnDisk: true})
		p.agent = agent.Address
		first = append(first, seconds(func() { testenv.WantText(b, p.run(0, "apply"), "10000 registered") }))
	}
	b.Logf("seconds by catalog/register: %.1f; by apply: %.1f", direct, first)
	slices.Sort(direct)
	slices.Sort(first)
	b.ReportMetric(direct[rounds/2], "s-register-each")
	b.ReportMetric(first[rounds/2], "s-first-apply")
	b.ReportMetric(direct[rounds/2]/first[rounds/2], "times-faster")

	proxy := testenv.NewProxy(b, agent)
	b.ReportMetric(seconds(func() { p.run(0, "apply", "--consul-addr", proxy.Address) }), "s-unchanged-apply")
	b.ReportMetric(float64(len(proxy.Calls("PUT"))), "writes-unchanged")

	d := p.daemon()
	percent, mb := atRest(b, d, agent, log, probesOfEach)
	gaps, _ := log.gaps()
	b.ReportMetric(gaps[len(gaps)/2], "s-median-gap")
	b.ReportMetric(gaps[len(gaps)-1], "s-longest-gap")
	b.ReportMetric(percent, "%-of-a-core")
	b.ReportMetric(mb, "MB-at-most")
	b.ReportMetric(0, "ns/op")
}

// BenchmarkChecksBesideTheRelease runs one program after the other, each on a new server. Together they would load the
// machine, and so share the cost of waking it. Each is measured for about a minute, which has one full read of the catalog.
func BenchmarkChecksBesideTheRelease(b *testing.B) {
	const release, probesOfEach = "164de47", 8
	measure := func(program string) (percent, mb float64) {
		log := &probeLog{times: map[string][]time.Time{}}
		target := httptest.NewServer(log)
		defer target.Close()
		agent := testenv.Consul(b, testenv.AgentOptions{OnDisk: true})
		defer agent.Stop()
		p := newProject(b, agent.Address, nil)
		p.program = program
		p.writeServices(bodies(target.URL))
		testenv.WantText(b, p.run(0, "apply"), "10000 registered")
		d := p.daemon()
		defer d.Stop(b)
		return atRest(b, d, agent, log, probesOfEach)
	}
	percentBefore, mbBefore := measure(testenv.BuildCommit(b, release))
	percent, mb := measure(binary)
	b.ReportMetric(percentBefore, "release-%-of-a-core")
	b.ReportMetric(percent, "%-of-a-core")
	b.ReportMetric(percent/percentBefore, "of-the-release")
	b.ReportMetric(mbBefore, "release-MB-at-most")
	b.ReportMetric(mb, "MB-at-most")
	b.ReportMetric(0, "ns/op")
}

// atRest returns the share of a core that d takes from when all checks pass until each has had
// a number of probes, and the most memory that it has had since its start.
func atRest(b *testing.B, d *daemon, agent *testenv.Agent, log *probeLog, probesOfEach int) (percent, mb float64) {
	testenv.Eventually(b, "all are passing", func() bool {
		time.Sleep(time.Second) // the question is a heavy one
		critical, _, err := agent.Health().State(api.HealthCritical, nil)
		return err == nil && len(critical) == 0
	})
	began, cpu := time.Now(), cpuSeconds(b, d.PID())
	for n := 3; n <= probesOfEach; n++ {
		testenv.Eventually(b, "all have been probed again", func() bool {
			time.Sleep(500 * time.Millisecond)
			_, fewest := log.gaps()
			return fewest >= n
		})
		if !strings.Contains(d.get("/metrics"), `state="synced"} 10000`) { // as Prometheus would ask
			b.Fatal("not all are synced")
		}
	}
	percent = 100 * (cpuSeconds(b, d.PID()) - cpu) / time.Since(began).Seconds()
	peak := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(testenv.ReadFile(b, fmt.Sprintf("/proc/%d/status", d.PID())))
	kib, _ := strconv.ParseFloat(string(peak[1]), 64)
	return percent, kib * 1024 / 1e6
}

func cpuSeconds(b *testing.B, pid int) (total float64) {
	const ticksPerSecond = 100
	for _, field := range strings.Fields(string(testenv.ReadFile(b, fmt.Sprintf("/proc/%d/stat", pid))))[13:15] {
		ticks, err := strconv.ParseFloat(field, 64)
		testenv.Must(b, err)
		total += ticks / ticksPerSecond
	}
	return total
}
