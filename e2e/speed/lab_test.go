//go:build linux

// Package speed measures registrar beside the alternatives. docs/measurements.md has the results.
package speed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/hookset"
	definitions "github.com/policy-registrar/registrar/internal/source/definition"
	"github.com/policy-registrar/registrar/internal/testenv"
)

const (
	consulVersion = "1.7.3"
	firstRelease  = "0f64128"
	lastRelease   = "164de47"
)

var configFile = filepath.Join(testenv.Root(), "e2e", "speed", "testdata", "registrar.hcl")

// definition is a service that every policy allows and tags rewrites. Its check probes nothing.
func definition(i, port int) string {
	return fmt.Sprintf(`{"name": "shop-%[1]d", "address": "10.1.%[2]d.%[3]d", "port": %[4]d, "tags": ["http", "v%[1]d", "public"],
		"meta": {"team": "t%[2]d", "env": "production"}, "checks": [{"name": "alive", "ttl": "1h"}]}`, i, i/250, i%250+1, port)
}

func request(i int) model.Request { return requestFor(definition(i, 8080)) }

func requestFor(definition string) model.Request {
	file := definitions.Parse("web.json", []byte(`{"service": `+definition+"}"), definitions.Limits{}.WithDefaults())
	return model.Request{Service: definitions.Join(file).Entries[0].Service, Environment: model.Environment{ConsulVersion: consulVersion}}
}

type lab struct {
	*testing.B
	dir, program string
}

func newLab(b *testing.B) *lab {
	l := &lab{B: b, dir: b.TempDir()}
	l.program = filepath.Join(l.dir, "registrar")
	testenv.Must(b, testenv.Build(l.program))
	b.Cleanup(func() { b.ReportMetric(0, "ns/op") })
	return l
}

// files writes n services, one to a file, and returns their folder.
func (l *lab) files(n int) string {
	folder := fmt.Sprint("services-", n)
	for i := range n {
		testenv.WriteFile(l, fmt.Sprintf("%s/%s/%d.json", l.dir, folder, i), `{"service": `+definition(i, 8080)+"}")
	}
	return folder
}

// oneFile writes the same services into one file, and returns its name.
func (l *lab) oneFile(n int) string {
	var all []string
	for i := range n {
		all = append(all, definition(i, 8080))
	}
	testenv.WriteFile(l, l.dir+"/all.json", `{"services": [`+strings.Join(all, ",")+"]}")
	return "all.json"
}

// cost is the milliseconds that a command took on the clock and on the processor, and its most memory.
type cost struct{ ms, cpu, mb float64 }

// measure runs a command that must end with an exit status.
func (l *lab) measure(status int, command ...string) (_ cost, output string) {
	// Linux counts this process's most memory as the least of a child's, so that mark is lowered first.
	debug.FreeOSMemory()
	testenv.Must(l, os.WriteFile("/proc/self/clear_refs", []byte("5"), 0))
	cmd := exec.Command(command[0], command[1:]...)
	var stdout, stderr strings.Builder
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = l.dir, []string{"HOME=" + l.dir, "PATH=" + os.Getenv("PATH")}, &stdout, &stderr
	ms := timed(func() {
		if err := cmd.Run(); cmd.ProcessState.ExitCode() != status {
			l.Fatalf("%s: %v\n%s", command, err, &stderr)
		}
	})
	usage := cmd.ProcessState.SysUsage().(*syscall.Rusage)
	return cost{ms: ms, cpu: cpuIn(usage), mb: float64(usage.Maxrss) * 1024 / 1e6}, stdout.String()
}

// run measures a command that must succeed.
func (l *lab) run(command ...string) cost {
	spent, _ := l.measure(0, command...)
	return spent
}

func cpuIn(usage *syscall.Rusage) (ms float64) {
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e6
}

// cpuOf returns the processor time that this process spends during work.
func cpuOf(b *testing.B, work func()) (ms float64) {
	var before, after syscall.Rusage
	testenv.Must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &before))
	work()
	testenv.Must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &after))
	return cpuIn(&after) - cpuIn(&before)
}

func timed(work func()) (ms float64) {
	started := time.Now()
	work()
	return time.Since(started).Seconds() * 1e3
}

// medians runs the variants in turn, so that all meet the same noise.
func medians(rounds int, variants ...func(round int) float64) []float64 {
	samples := make([][]float64, len(variants))
	for round := range rounds {
		for i, variant := range variants {
			samples[i] = append(samples[i], variant(round))
		}
	}
	var middle []float64
	for _, s := range samples {
		middle = append(middle, median(s))
	}
	return middle
}

func median(samples []float64) float64 { return slices.Sorted(slices.Values(samples))[len(samples)/2] }

func writeConfig(b *testing.B, settings string) (path string) {
	path = b.TempDir() + "/registrar.hcl"
	testenv.WriteFile(b, path, settings)
	return path
}

func loadHooks(b *testing.B, path string) *hookset.Set {
	c, err := config.Load(path)
	testenv.Must(b, err)
	set, err := new(hookset.Loader).Load(b.Context(), c, hclog.NewNullLogger())
	testenv.Must(b, err)
	return set
}
