package claims

import (
	"fmt"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// BenchmarkLookup takes a newcomer through its claims, beside services that each have a key of their own and share another.
func BenchmarkLookup(b *testing.B) {
	claimsOf := func(i int) []model.Claim {
		return []model.Claim{{Hook: "h", Key: fmt.Sprint("own ", i), Holder: fmt.Sprint(i)}, {Hook: "h", Key: "shared", Holder: "team"}}
	}
	const rounds = 200_000
	cost := func(services int) time.Duration {
		writer := Join(&Table{}, nil)
		for i := range services {
			writer.Hold(model.Key{ID: fmt.Sprint(i)}, claimsOf(i))
			writer.Watch(model.Key{ID: fmt.Sprint(i)}, claimsOf(i))
		}
		id, wanted, started := model.Key{ID: "new"}, claimsOf(-1), time.Now()
		for range rounds {
			writer.Look(id, wanted)
			write := writer.Begin(id, wanted)
			if write == nil {
				b.Fatal("it is not taken")
			}
			write.End(model.NotWritten)
		}
		return time.Since(started) / rounds
	}
	few, many := cost(100), cost(10_000)
	b.ReportMetric(float64(few), "ns-among-100")
	b.ReportMetric(float64(many)/float64(few), "times-among-10000")
}
