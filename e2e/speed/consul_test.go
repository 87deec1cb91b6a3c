//go:build linux

package speed

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

const services = 1000

func BenchmarkApplyBesideConsulsCLI(b *testing.B) {
	l := newLab(b)
	file, writes := l.oneFile(services), 0
	apply := func(address string) []string {
		return []string{l.program, "apply", "--config", configFile, "--consul-addr", address, file}
	}
	register := func(address string) []string {
		return []string{testenv.Tool(b, "consul"), "services", "register", "-http-addr", address, file}
	}
	var again [2][]float64
	onNewAgent := func(i int, command func(address string) []string) func(int) float64 {
		return func(int) float64 {
			agent := testenv.Consul(b, testenv.AgentOptions{OnDisk: true})
			defer agent.Stop()
			first := l.run(command(agent.Address)...).ms
			second := l.run(command(agent.Address)...).ms
			if again[i] = append(again[i], second); agent.Service(b, fmt.Sprint("shop-", services-1)) == nil {
				b.Fatal("the last service is missing")
			}
			if i == 0 {
				proxy := testenv.NewProxy(b, agent)
				l.run(command(proxy.Address)...)
				writes += len(proxy.Calls("PUT"))
			}
			return first
		}
	}
	first := medians(3, onNewAgent(0, apply), onNewAgent(1, register))
	b.ReportMetric(first[0], "first-ms")
	b.ReportMetric(first[1]/first[0], "first-times-faster")
	b.ReportMetric(median(again[0]), "unchanged-ms")
	b.ReportMetric(median(again[1])/median(again[0]), "unchanged-times-faster")
	b.ReportMetric(float64(writes), "unchanged-writes")
}

// daemon is `run` on 1,000 files, synced, behind a proxy that counts its calls.
type daemon struct {
	*lab
	*testenv.Process
	agent *testenv.Agent
	proxy *testenv.Proxy
}

func startDaemon(b *testing.B, resync string) daemon {
	d := daemon{lab: newLab(b), agent: testenv.Consul(b, testenv.AgentOptions{OnDisk: true})}
	d.proxy = testenv.NewProxy(b, d.agent)
	d.Process = testenv.Start(b, d.dir, nil, d.program, "run", "--config", configFile, "--consul-addr", d.proxy.Address, "--resync", resync, d.files(services))
	d.AwaitLog(b, "registered", services)
	return d
}

// metric adds up the series of one name.
func (d daemon) metric(name string) (sum float64) {
	resp, err := http.Get("http://" + d.Logged(d, "admin") + "/metrics")
	testenv.Must(d, err)
	defer func() { _ = resp.Body.Close() }()
	text, _ := io.ReadAll(resp.Body)
	for _, match := range regexp.MustCompile(`\n`+name+`(?:\{.*\})? (\S+)`).FindAllSubmatch(text, -1) {
		value, _ := strconv.ParseFloat(string(match[1]), 64)
		sum += value
	}
	return sum
}

// Both sides are timed until the agent has answered the write; ours from the moment that a file is replaced.
func BenchmarkOneChangeBesideListingFirst(b *testing.B) {
	const changes = 41
	d := startDaemon(b, "1h")
	written := make(chan struct{}, 1)
	d.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if agent.ServeHTTP(w, r); r.Method == http.MethodPut {
			written <- struct{}{}
		}
	})
	direct, err := api.NewClient(&api.Config{Address: d.proxy.Address})
	testenv.Must(b, err)
	write := func(name string, port int) {
		testenv.Must(b, direct.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: name, Port: port, Check: &api.AgentServiceCheck{TTL: "1h"}}))
		<-written
	}
	judged, listings := d.metric("registrar_admissions_total"), 0
	ms := medians(changes, func(i int) float64 {
		d.proxy.Reset()
		file := fmt.Sprintf("%s/services-%d/%d.json", d.dir, services, i)
		testenv.Must(b, os.WriteFile(file+".new", []byte(`{"service": `+definition(i, 9000)+"}"), 0o644))
		ms := timed(func() { testenv.Must(b, os.Rename(file+".new", file)); <-written })
		d.AwaitLog(b, "updated", i+1)
		listings += len(d.proxy.Calls("GET services"))
		return ms
	}, func(i int) float64 {
		return timed(func() {
			_, err := direct.Agent().Services()
			testenv.Must(b, err)
			_, err = direct.Agent().Checks()
			testenv.Must(b, err)
			write("listed", i+1)
		})
	}, func(i int) float64 { return timed(func() { write("blind", i+1) }) })
	b.ReportMetric(ms[0], "ms")
	b.ReportMetric(ms[1]/ms[0], "times-faster")
	b.ReportMetric(ms[0]/ms[2], "times-the-write-alone")
	b.ReportMetric(float64(listings), "listings")
	b.ReportMetric(d.metric("registrar_admissions_total")-judged-changes, "others-judged-again")
}

// It covers 30 resyncs, so that the read of the catalog is in it.
func BenchmarkAtRest(b *testing.B) {
	d := startDaemon(b, "10s")
	d.proxy.AwaitResyncs(b, 2)
	d.proxy.Reset()
	cpu, judged, started := d.metric("process_cpu_seconds_total"), d.metric("registrar_admissions_total"), time.Now()
	var samples []float64
	for len(d.proxy.Calls("GET services")) < 31 {
		time.Sleep(50 * time.Millisecond) // between samples
		pages, _ := strconv.ParseFloat(strings.Fields(string(testenv.ReadFile(b, fmt.Sprintf("/proc/%d/statm", d.PID()))))[1], 64)
		samples = append(samples, pages*float64(os.Getpagesize())/1e6)
	}
	took := time.Since(started)
	b.ReportMetric(median(samples), "MB")
	b.ReportMetric(slices.Max(samples), "most-MB")
	b.ReportMetric(100*(d.metric("process_cpu_seconds_total")-cpu)/took.Seconds(), "%-of-a-core")
	b.ReportMetric(d.metric("registrar_admissions_total")-judged, "judged-again")
	b.ReportMetric(float64(len(d.proxy.Calls("PUT"))), "writes")
	b.ReportMetric(float64(len(d.proxy.Calls("GET /v1/")))/took.Minutes(), "server-reads/min")
	b.ReportMetric(float64(len(d.proxy.Calls("GET"))-len(d.proxy.Calls("GET /v1/")))/took.Minutes(), "agent-reads/min")
}
