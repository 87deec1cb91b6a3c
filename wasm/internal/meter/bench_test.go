package meter

import (
	"context"
	"testing"
	"time"

	"github.com/tetratelabs/wazero"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// BenchmarkMetering times each example unmetered, metered, and under wazero's own
// WithCloseOnContextDone, in turns. The aims: metered/plain at most 1.5, context/metered at least 3.
func BenchmarkMetering(b *testing.B) {
	for _, name := range []string{"traefik", "owners", "zone"} {
		b.Run(name, func(b *testing.B) {
			module, config := testenv.ReadFile(b, testenv.ExamplePlugin(b, name)), wazero.NewRuntimeConfig()
			variants := []func(context.Context, string) string{
				caller(b, instantiate(b, module, config), "mutate"),
				caller(b, instantiate(b, metered(b, module), config), "mutate"),
				caller(b, instantiate(b, module, config.WithCloseOnContextDone(true)), "mutate"),
			}
			ctx, cancel := context.WithTimeout(b.Context(), time.Hour)
			defer cancel()
			times := make([][]float64, len(variants))
			for range 100 {
				for i, call := range variants {
					for range 50 {
						started := time.Now()
						call(ctx, testenv.PluginInput)
						times[i] = append(times[i], time.Since(started).Seconds()*1e6)
					}
				}
			}
			plain, metered, withContext := median(times[0]), median(times[1]), median(times[2])
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(plain, "plain-µs")
			b.ReportMetric(metered, "metered-µs")
			b.ReportMetric(withContext, "context-µs")
			b.ReportMetric(metered/plain, "metered/plain")
			b.ReportMetric(withContext/metered, "context/metered")
		})
	}
}
