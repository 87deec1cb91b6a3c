package wasm

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// BenchmarkTableInParams times a plugin with 5 and with 5,000 entries in its parameters, in turns. The aim:
// large/small at most 1.2. A turn is long enough to include the guest's garbage collection.
func BenchmarkTableInParams(b *testing.B) {
	for language, build := range map[string]func(testing.TB) string{
		"go":             func(b testing.TB) string { return testenv.GoPlugin(b, "wasm/testdata/table") },
		"rust":           func(b testing.TB) string { return testenv.ExamplePlugin(b, "owners") },
		"assemblyscript": assemblyScriptTable,
	} {
		b.Run(language, func(b *testing.B) { compareTables(b, build(b)) })
	}
}

// assemblyScriptTable builds testdata/table's like on the glue of the zone example.
func assemblyScriptTable(b testing.TB) string {
	dir := b.TempDir()
	testenv.Must(b, os.CopyFS(dir, os.DirFS(filepath.Join(testenv.Root(), "examples", "plugins", "zone"))))
	testenv.WriteFile(b, filepath.Join(dir, "assembly", "plugin.ts"), `import { Json } from "./json";
		export function mutate(input: Json): Json {
			return Json.object().set("add_tags", [input.get("params").get("owners").get(input.get("service").get("name").text).text]);
		}
		export function validate(input: Json): Json { return Json.object(); }`)
	testenv.Run(b, dir, testenv.Toolchain(b, "assemblyscript"), "sh", "-c", "npm install && npm run build")
	return filepath.Join(dir, "zone.wasm")
}

func compareTables(b *testing.B, path string) {
	const turns, callsPerTurn = 21, 1000
	cache := b.TempDir()
	Rehearse(Options{Path: path, CacheDir: cache})
	var calls [2]func() hooks.Mutation
	for i, entries := range []int{5, 5000} {
		owners := map[string]any{"shop-web": "retail"}
		for n := 1; n < entries; n++ {
			owners[fmt.Sprint("service-", n)] = fmt.Sprint("team-", n)
		}
		started := time.Now()
		p := load(b, Options{Path: path, CacheDir: cache, Params: map[string]any{"owners": owners}})
		b.ReportMetric(time.Since(started).Seconds()*1e3, fmt.Sprintf("cached-load-%d-ms", entries))

		inst := &instance{answerLimit: p.opts.Limits.Bytes}
		started = time.Now()
		testenv.Must(b, p.pool.configure(b.Context(), inst))
		b.ReportMetric(time.Since(started).Seconds()*1e3, fmt.Sprintf("instance-%d-ms", entries))
		inst.close()
		calls[i] = sampleCaller(b, p)
	}
	if small, large := calls[0]().AddTags, calls[1]().AddTags; len(small) != 1 || !slices.Equal(small, large) {
		b.Fatalf("the tags are %q and %q", small, large)
	}
	var times [2][]time.Duration
	for range turns {
		for i, call := range calls {
			started := time.Now()
			for range callsPerTurn {
				call()
			}
			times[i] = append(times[i], time.Since(started)/callsPerTurn)
		}
	}
	small, large := median(times[0]).Seconds()*1e6, median(times[1]).Seconds()*1e6
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(small, "small-µs")
	b.ReportMetric(large, "large-µs")
	b.ReportMetric(large/small, "large/small")
}
