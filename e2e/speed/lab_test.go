//go:build linux

// Package speed measures registrar beside the alternatives. docs/measurements.md has the results.
package speed

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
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

const consulVersion = "1.7.3"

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

// run returns the milliseconds and the most memory that a command took.
func (l *lab) run(command ...string) (ms, mb float64) {
	cmd := exec.Command(command[0], command[1:]...)
	var stderr strings.Builder
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = l.dir, []string{"HOME=" + l.dir, "PATH=" + os.Getenv("PATH")}, io.Discard, &stderr
	ms = timed(func() {
		if err := cmd.Run(); err != nil {
			l.Fatalf("%s: %v\n%s", command, err, &stderr)
		}
	})
	return ms, float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) * 1024 / 1e6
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
