//go:build linux

package speed

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/baseline"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/hookset"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// inRatchet writes the usual configuration into a folder, with every policy in ratchet.
func inRatchet(b *testing.B, dir string) (path string) {
	var blocks string
	for line := range strings.Lines(string(testenv.ReadFile(b, configFile))) {
		if head, body, isBlock := strings.Cut(strings.TrimSuffix(line, "}\n"), "{"); isBlock {
			blocks += head + "{\nmode = \"ratchet\"\n" + body + "\n}\n"
		}
	}
	testenv.WriteFile(b, dir+"/registrar.hcl", blocks)
	return dir + "/registrar.hcl"
}

// The audit has the policies in force, as in the other benchmarks.
func BenchmarkBaselineOf100000BesideAnAudit(b *testing.B) {
	l, c := newLab(b), newCatalog(b, 100_000)
	path := inRatchet(b, l.dir)
	var cpu [2]float64
	ms := medians(3, func(int) float64 {
		spent, output := l.measure(0, l.program, "baseline", "--config", path, "--consul-addr", c.address)
		testenv.WantText(b, output, "10 added", "100000 services")
		testenv.Must(b, os.Remove(l.dir+"/"+baseline.FileName))
		cpu[0] += spent.cpu
		b.ReportMetric(spent.mb, "MB")
		return spent.ms
	}, func(int) float64 {
		spent := l.audit(l.program, c)
		cpu[1] += spent.cpu
		return spent.ms
	})
	b.ReportMetric(ms[0], "ms")
	b.ReportMetric(ms[0]/ms[1], "times-the-time")
	b.ReportMetric(cpu[0]/cpu[1], "times-the-cpu")
}

// A clean service is compared with no baseline at all. A violator is compared with a baseline that has only its own entry.
func BenchmarkDecisionWithABaselineOf10000(b *testing.B) {
	hooksKnowing := func(n int) *hookset.Set {
		dir := b.TempDir()
		var known baseline.File
		for i := range n {
			known.Add([]model.Violation{{Service: fmt.Sprint("shop-", i), Hook: "tags", Message: `tag "debug" is forbidden; remove it`}}, nil)
		}
		testenv.Must(b, known.Write(dir+"/"+baseline.FileName))
		c, err := config.Load(inRatchet(b, dir))
		testenv.Must(b, err)
		set, err := new(hookset.Loader).Load(b.Context(), c, hclog.NewNullLogger())
		testenv.Must(b, err)
		return set
	}
	decide := func(set *hookset.Set, tags ...string) func(int) float64 {
		req := request(0)
		req.Service.Tags = append(req.Service.Tags, tags...)
		return func(int) float64 {
			return timed(func() {
				if d := set.Admit(b.Context(), req); d.Verdict != model.Allow || len(d.Violations) != len(tags) {
					b.Fatalf("the decision is %+v", d)
				}
			})
		}
	}
	large := hooksKnowing(10_000)
	ms := medians(5000, decide(hooksKnowing(0)), decide(large), decide(hooksKnowing(1), "debug"), decide(large, "debug"))
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ms[1], "ms")
	b.ReportMetric(100*(ms[1]/ms[0]-1), "percent-more-if-clean")
	b.ReportMetric(100*(ms[3]/ms[2]-1), "percent-more-if-known")
}
