package status_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/status"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/local"
)

// BenchmarkRefusalsAmong5000 is one look of a member at its services, beside a whole status.
func BenchmarkRefusalsAmong5000(b *testing.B) {
	for _, refused := range []int{5, 5000} {
		catalog, err := local.New(local.Options{})
		testenv.Must(b, err)
		b.Cleanup(catalog.Close)
		engine, err := core.NewEngine(core.Options{Providers: map[string]model.Provider{core.DefaultProvider: catalog}})
		testenv.Must(b, err)
		entries := make([]model.Entry, 5000)
		for i := range entries {
			entries[i].Service = model.Service{Name: fmt.Sprint("web-", i), Port: 80}
			if i < refused {
				entries[i].Service.Port = 70000
			}
		}
		testenv.Must(b, engine.Publish(model.SourceInfo{Kind: "file", Name: "files"}, model.Snapshot{Entries: entries}))
		_, err = engine.Apply(b.Context())
		testenv.Must(b, err)
		process := status.Process{Engine: engine, Resync: time.Hour}

		b.Run(fmt.Sprint(refused, " refused/look"), func(b *testing.B) {
			for b.Loop() {
				if got := len(process.Refusals(engine.Report(), nil)); got != refused {
					b.Fatalf("%d refusals", got)
				}
			}
		})
		b.Run(fmt.Sprint(refused, " refused/status"), func(b *testing.B) {
			for b.Loop() {
				new(status.Status).Describe(engine.Report(), process)
			}
		})
	}
}
