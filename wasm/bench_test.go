package wasm

import (
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// sampleCaller returns a function that has a plugin mutate the 1 KB service.
func sampleCaller(b *testing.B, p *Plugin) func() hooks.Mutation {
	var doc struct {
		model.Request
		Node model.Node
	}
	testenv.Must(b, json.Unmarshal([]byte(testenv.PluginInput), &doc))
	doc.Environment.Node = doc.Node
	in, mutator := hooks.NewInput(doc.Request), p.Hook().Mutator
	return func() hooks.Mutation {
		edit, err := mutator.Mutate(b.Context(), in)
		testenv.Must(b, err)
		return edit
	}
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

// BenchmarkGoSDK times whole calls to one plugin on the SDK and on encoding/json,
// in turns. The aim: stdjson/sdk at least 2.
func BenchmarkGoSDK(b *testing.B) {
	var calls [2]func() hooks.Mutation
	for i, dir := range []string{"examples/quickstart/plugin", "wasm/testdata/stdjson"} {
		calls[i] = sampleCaller(b, load(b, Options{Path: testenv.GoPlugin(b, dir)}))
	}
	if diff := cmp.Diff(calls[0](), calls[1]()); diff != "" {
		b.Fatal(diff)
	}
	var times [2][]time.Duration
	for range 100 {
		for i, call := range calls {
			for range 50 {
				started := time.Now()
				call()
				times[i] = append(times[i], time.Since(started))
			}
		}
	}
	sdk, stdjson := median(times[0]).Seconds()*1e6, median(times[1]).Seconds()*1e6
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(sdk, "sdk-µs")
	b.ReportMetric(stdjson, "stdjson-µs")
	b.ReportMetric(stdjson/sdk, "stdjson/sdk")
}

// BenchmarkRunaways reports how long after its deadline each runaway's call
// returned, at worst, over deadlines from 5 to 50 ms. The aim: at most 50 ms.
func BenchmarkRunaways(b *testing.B) {
	measure := func(name, service string, p *Plugin) {
		b.Run(name, func(b *testing.B) {
			var worst time.Duration
			for timeout := deadline / 10; timeout <= deadline; timeout += deadline / 10 {
				_, _ = mutate(p, "good", deadline) // starts an instance, if it can
				p.breaker = breaker{}
				started := time.Now()
				if _, err := mutate(p, service, timeout); err == nil {
					b.Fatal("no error")
				}
				worst = max(worst, time.Since(started)-timeout)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(worst.Seconds()*1e3, "late-ms")
		})
	}
	for _, r := range runaways {
		measure(r.name, "bad", load(b, Options{Path: module(b, r.code, r.more)}))
	}
	measure("start-up loop", "good", load(b, Options{Path: module(b, "", `(func $start (loop (br 0))) (start $start)`)}))
	rogue := load(b, Options{Path: testenv.GoPlugin(b, "wasm/testdata/rogue")})
	for _, name := range []string{"loop", "fib", "recursion", "memory", "sleep", "flood"} {
		measure("go "+name, name, rogue)
	}
}

// BenchmarkMemory reports the process's resident memory after a tenth of the work
// and after all of it. The aim: no growth.
func BenchmarkMemory(b *testing.B) {
	opts := Options{Path: testenv.GoPlugin(b, "examples/quickstart/plugin"), CacheDir: b.TempDir()}
	repeat := func(b *testing.B, n int, work func()) {
		for i := range n {
			if work(); i == n/10 {
				b.ReportMetric(residentMiB(b), "early-MiB")
			}
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(residentMiB(b), "final-MiB")
	}
	b.Run("500000 calls", func(b *testing.B) {
		p := load(b, opts)
		call := sampleCaller(b, p)
		call()
		first := p.pool.idle[0]
		repeat(b, 500_000, func() { call() })
		if p.pool.idle[0] != first {
			b.Error("the instance grew until it was replaced")
		}
	})
	b.Run("100 reloads", func(b *testing.B) {
		repeat(b, 100, func() {
			p, err := Load(b.Context(), opts)
			testenv.Must(b, err)
			sampleCaller(b, p)()
			testenv.Must(b, p.Close())
		})
	})
}

func residentMiB(b *testing.B) float64 {
	runtime.GC() // wazero unmaps code in finalizers, which this starts
	debug.FreeOSMemory()
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		b.Skip(err)
	}
	_, rest, _ := strings.Cut(string(status), "VmRSS:")
	var kib float64
	_, err = fmt.Sscan(rest, &kib)
	testenv.Must(b, err)
	return kib / 1024
}
