//go:build linux

package speed

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/internal/testenv"
)

const (
	probeInterval = 10 * time.Second
	// probeRounds is how many intervals are measured.
	probeRounds = 6
)

// probeLab has a server that answers every probe as a primary does, with a timestamp.
type probeLab struct {
	*lab
	// The answer is JSON for byCode, and a word and a timestamp for the others.
	byCode, byFirstLine, byCommand probing
	answers                        atomic.Int64
	// folders have the definitions, by their number.
	folders map[int]string
	// hooks are blocks beside the usual policies.
	hooks string
}

// probing is the line of a probe block that says how to ask, and the tags for its answers. The zero value is no probe.
type probing struct{ ask, tags string }

var unprobed probing

func newProbeLab(b *testing.B) *probeLab {
	l := &probeLab{lab: newLab(b), folders: map[int]string{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		l.answers.Add(1)
		format := `{"state": "running", "role": "primary", "lag": 0.2, "log": {"timeline": 1}, "time": "%s"}`
		if r.URL.Path == "/text" {
			format = "master\n%s\n"
		}
		_, _ = fmt.Fprintf(w, format, time.Now().Format(time.RFC3339Nano))
	}))
	b.Cleanup(server.Close)
	const byWord = `{ master = "primary", slave = "replica" }`
	l.byCode = probing{fmt.Sprintf(`http = "%s/json?host={address}"`, server.URL), `{ "200" = "primary", "503" = "replica" }`}
	l.byFirstLine = probing{fmt.Sprintf(`http = "%s/text?host={address}"`, server.URL), byWord}
	l.byCommand = probing{`command = ["date", "+master%n%FT%T.%N {address}"]`, byWord}
	return l
}

// start runs the usual policies with more settings.
func (l *probeLab) start(probe probing, settings string) daemon {
	config := string(testenv.ReadFile(l, configFile)) + settings + l.hooks
	if probe != unprobed {
		config = strings.Replace(config, "from_meta =", "from_probe = { role = "+probe.tags+" }, from_meta =", 1)
		config += fmt.Sprintf("probe \"role\" {\nservices = [\"shop-*\"]\ninterval = %q\n%s\n}\n", probeInterval, probe.ask)
	}
	file := filepath.Join(l.TempDir(), "registrar.hcl")
	testenv.WriteFile(l, file, config)
	return daemon{lab: l.lab, Process: testenv.Start(l, l.dir, nil, l.program, "run", "--config", file)}
}

// source is a block for n files.
func (l *probeLab) source(n int, provider string) string {
	if l.folders[n] == "" { // a daemon that runs would read new files again
		l.folders[n] = filepath.Join(l.dir, l.files(n))
	}
	return fmt.Sprintf("source \"file\" \"shop\" {\npaths = [%q]\nprovider = %q\n}\n", l.folders[n], provider)
}

// newAgent returns its address, and a block for it.
func (l *probeLab) newAgent() (address, block string) {
	agent := testenv.Consul(l, testenv.AgentOptions{})
	return agent.Address, fmt.Sprintf("consul { address = %q }\n", agent.Address)
}

func (l *probeLab) onAgent(probe probing) daemon {
	agent, block := l.newAgent()
	d := l.start(probe, block+l.source(services, "consul"))
	l.awaitServices(agent, services, probe)
	return d
}

func (l *probeLab) throughGateway(probe probing) daemon {
	agent, block := l.newAgent()
	address := testenv.FreeAddress(l)
	d := l.start(probe, block+fmt.Sprintf("data_dir = \"data\"\ngateway {\naddress = %q\nupdate_services = true\n}\n", address))
	d.AwaitLog(l, "listening", 1)
	for i := range services {
		if status, answer := testenv.Request(l.Context(), "PUT", address+"/v1/agent/service/register", definition(i, 8080)); status != http.StatusOK {
			l.Fatalf("the gateway answered %d: %s", status, answer)
		}
	}
	l.awaitServices(agent, services, probe)
	return d
}

func (l *probeLab) onBuiltInCatalog(n int, probe probing) daemon {
	address := testenv.FreeAddress(l)
	d := l.start(probe, fmt.Sprintf("local {\nhttp = %q\ndns = %q\n}\n", address, testenv.FreeAddress(l))+l.source(n, "local"))
	l.awaitServices(address, n, probe)
	return d
}

// awaitServices waits until a catalog has n services with their tags, for as long as their number grows.
func (l *probeLab) awaitServices(address string, n int, probe probing) {
	tag := `"primary"`
	if probe == unprobed {
		tag = `"public"`
	}
	for count := 0; count < n; {
		testenv.Eventually(l, "more services are registered", func() bool {
			time.Sleep(time.Second) // the question is a heavy one
			_, tags := testenv.Request(l.Context(), "GET", address+"/v1/catalog/services", "")
			before := count
			count = strings.Count(tags, tag)
			return count > before
		})
	}
}

// load is what a daemon takes at rest. The shares are percent of a core.
type load struct{ share, childrensShare, mb, mostMB float64 }

// usage returns the seconds that the daemon and its ended children have spent on the processor, and its memory now.
func (d daemon) usage() (own, children, mb float64) {
	const ticksPerSecond = 100
	fields := strings.Fields(string(testenv.ReadFile(d, fmt.Sprintf("/proc/%d/stat", d.PID()))))
	field := func(i int) float64 {
		value, err := strconv.ParseFloat(fields[i-1], 64) // proc(5) counts from 1
		testenv.Must(d, err)
		return value
	}
	return (field(14) + field(15)) / ticksPerSecond, (field(16) + field(17)) / ticksPerSecond, field(24) * float64(os.Getpagesize()) / 1e6
}

func (d daemon) updates() int { return strings.Count(d.Stderr(), " updated") }

// atRest watches daemons side by side, so that all meet the same noise. It reports how often they all updated a service, and the requests answered.
func (l *probeLab) atRest(daemons ...daemon) []load {
	time.Sleep(probeInterval) // the garbage of the start is no part of it
	loads, samples := make([]load, len(daemons)), make([][]float64, len(daemons))
	writes := 0
	for i, d := range daemons {
		writes -= d.updates()
		own, children, _ := d.usage()
		loads[i] = load{share: -own, childrensShare: -children}
	}
	started, answered := time.Now(), l.answers.Load()
	for time.Since(started) < probeRounds*probeInterval {
		time.Sleep(100 * time.Millisecond) // between samples
		for i, d := range daemons {
			_, _, mb := d.usage()
			samples[i] = append(samples[i], mb)
		}
	}
	seconds := time.Since(started).Seconds()
	for i, d := range daemons {
		own, children, _ := d.usage()
		loads[i] = load{100 * (loads[i].share + own) / seconds, 100 * (loads[i].childrensShare + children) / seconds, median(samples[i]), slices.Max(samples[i])}
		writes += d.updates()
	}
	l.ReportMetric(float64(l.answers.Load()-answered)/seconds, "requests/s")
	l.ReportMetric(float64(writes), "updates")
	return loads
}

// report gives the load with probes, and how much of it is theirs.
func (l *probeLab) report(suffix string, with, without load) {
	l.ReportMetric(with.share, "%-of-a-core"+suffix)
	l.ReportMetric(with.share-without.share, "%-more"+suffix)
	l.ReportMetric(with.mb, "MB"+suffix)
	l.ReportMetric(with.mb-without.mb, "MB-more"+suffix)
	l.ReportMetric(with.mostMB-without.mostMB, "most-MB-more"+suffix)
}

func BenchmarkProbesBesideNone(b *testing.B) {
	b.Run("files", func(b *testing.B) {
		l := newProbeLab(b)
		loads := l.atRest(l.onAgent(unprobed), l.onAgent(l.byCode), l.onAgent(l.byFirstLine), l.onAgent(l.byCommand))
		l.report("", loads[1], loads[0])
		l.report("-by-first-line", loads[2], loads[0])
		l.report("-by-command", loads[3], loads[0])
		b.ReportMetric(loads[3].childrensShare, "%-in-the-commands")
	})
	b.Run("plugin", func(b *testing.B) { // nothing tells what a plugin reads, so it is asked about every answer
		l := newProbeLab(b)
		l.hooks = fmt.Sprintf("plugin \"lag\" {\npath = %q\nparams = %s\n}\n", testenv.GoPlugin(b, "examples/plugins/lag"),
			`{ probe = "role", field = "lag", steps = [{ below = 1, weight = 100 }] }`)
		loads := l.atRest(l.onAgent(unprobed), l.onAgent(l.byCode))
		l.report("", loads[1], loads[0])
	})
	b.Run("gateway", func(b *testing.B) {
		l := newProbeLab(b)
		loads := l.atRest(l.throughGateway(unprobed), l.throughGateway(l.byCode))
		l.report("", loads[1], loads[0])
	})
}

// It takes the built-in catalog, since an agent needs many minutes to register 10,000 services.
func BenchmarkProbesOf10000Beside1000(b *testing.B) {
	l := newProbeLab(b)
	manyUnprobed, fewUnprobed := l.onBuiltInCatalog(10*services, unprobed), l.onBuiltInCatalog(services, unprobed)
	loads := l.atRest(l.onBuiltInCatalog(10*services, l.byCode), manyUnprobed, l.onBuiltInCatalog(services, l.byCode), fewUnprobed)
	many, manyWithout, few, fewWithout := loads[0], loads[1], loads[2], loads[3]
	l.report("-of-10000", many, manyWithout)
	l.report("-of-1000", few, fewWithout)
	b.ReportMetric((many.share-manyWithout.share)/(few.share-fewWithout.share), "times-the-added-cpu")
	b.ReportMetric((many.mb-manyWithout.mb)/(few.mb-fewWithout.mb), "times-the-added-memory")
}
