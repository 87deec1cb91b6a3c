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

	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/hookset"
	"github.com/policy-registrar/registrar/internal/testenv"
)

const (
	consulVersion = "1.7.3"
	releaseCommit = "0f64128"
)

var configFile = filepath.Join(testenv.Root(), "e2e", "speed", "testdata", "registrar.hcl")

// definition is a service that every policy allows and tags rewrites. Its check probes nothing.
func definition(i, port int) string {
	return fmt.Sprintf(`{"name": "shop-%[1]d", "address": "10.1.%[2]d.%[3]d", "port": %[4]d, "tags": ["http", "v%[1]d", "public"],
		"meta": {"team": "t%[2]d", "env": "production"}, "checks": [{"name": "alive", "ttl": "1h"}]}`, i, i/250, i%250+1, port)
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

// release builds the first release from the repository's history.
func (l *lab) release() string { return testenv.BuildCommit(l, releaseCommit) }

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

func loadHooks(b *testing.B) *hookset.Set {
	c, err := config.Load(configFile)
	testenv.Must(b, err)
	set, err := new(hookset.Loader).Load(b.Context(), c, hclog.NewNullLogger())
	testenv.Must(b, err)
	return set
}

// sameRules gives another tool the library, with a package main that evaluates every rule of
// every hook on one input. Unlike the chain, it does not apply one hook's edits before the next.
func (l *lab) sameRules(input string) (folder string) {
	folder = filepath.Join(l.dir, "policy")
	testenv.Run(l, testenv.Root(), nil, "sh", "-ec", `mkdir "$0"; cp policies/*/*.rego "$0"; rm "$0"/*_test.rego`, folder)
	rules := "package main\n"
	for _, h := range loadHooks(l.B).Hooks() {
		for kind, names := range map[string][]string{"deny": {"deny", "reject_checks"}, "warn": {"set", "add_tags"}} {
			for _, name := range names {
				if strings.Contains(string(testenv.ReadFile(l, filepath.Join(folder, h.Name+".rego"))), "\n"+name) {
					rules += fmt.Sprintf("%s contains json.marshal(x) if { hook_input := %s; some x in data.registrar.%s.%s with input as hook_input }\n",
						kind, strings.Replace(input, "PARAMS", string(h.Params), 1), h.Name, name)
				}
			}
		}
	}
	testenv.WriteFile(l, filepath.Join(folder, "main.rego"), rules)
	return folder
}
