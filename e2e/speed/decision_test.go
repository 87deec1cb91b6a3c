//go:build linux

package speed

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func BenchmarkDecisionBesideOPA(b *testing.B) {
	e, six := estate{teams: 50}, string(testenv.ReadFile(b, configFile))
	b.Run("eight", func(b *testing.B) { decideBesideOPA(b, e.library(b), e.request, 1000/deniedEvery) })
	b.Run("six", func(b *testing.B) { decideBesideOPA(b, six, e.request, 1000/deniedEvery) })
	b.Run("six-without-routes", func(b *testing.B) { decideBesideOPA(b, six, request, 0) })
}

// decideBesideOPA judges 1,000 services, each once. One server has the present rules, and one those of the last release.
func decideBesideOPA(b *testing.B, settings string, request func(int) model.Request, wantDenied int) {
	set := loadHooks(b, writeConfig(b, settings))
	var ours outcome
	denied := 0
	onServer := func(commit string) func(int) float64 {
		server := startOPA(b, sameRules(b, commit, set.Hooks()))
		return func(i int) float64 {
			req := request(i)
			var answers []byte
			ms := timed(func() { answers = server.ask("all/answers", req) })
			ours.mustMatch(b, outcomeOfAnswers(b, answers, req.Service.Tags), commit)
			return ms
		}
	}
	ms := medians(1000, func(i int) float64 {
		req := request(i)
		var d model.Decision
		ms := timed(func() { d = set.Admit(b.Context(), req) })
		if d.Verdict != model.Allow {
			denied++
		}
		if !slices.Contains(d.Service.Tags, "team-"+req.Service.Meta["team"]) {
			b.Fatalf("the decision is %+v", d)
		}
		ours = outcomeOfDecision(d)
		return ms
	}, onServer(workingTree), onServer(lastRelease))
	if denied != wantDenied {
		b.Fatalf("%d services were denied, not %d", denied, wantDenied)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ms[0], "ms")
	b.ReportMetric(ms[1], "ms-in-opa")
	b.ReportMetric(ms[2], "ms-in-opa-with-old-rules")
	b.ReportMetric(min(ms[1], ms[2])/ms[0], "times-faster")
}

const inventoryRules = `package registrar.inventory

by_name := {entry.name: entry | some entry in data.inventory.services}

deny contains $"{input.service.name} is not in the inventory" if not by_name[input.service.name]

deny contains $"{input.service.name} is team {owner}'s" if {
	owner := by_name[input.service.name].team
	owner != input.service.meta.team
}
`

// writeInventory writes a user's policy, with data that lists the first n services of an estate but for every fourth.
func writeInventory(b *testing.B, e estate, n int) (folder string) {
	var entries []map[string]string
	for i := 0; len(entries) < n; i++ {
		if s := e.service(i); i%4 != 0 {
			entries = append(entries, map[string]string{"name": s.Name, "team": s.Meta["team"], "env": s.Meta["env"]})
		}
	}
	data, err := json.Marshal(map[string]any{"services": entries})
	testenv.Must(b, err)
	folder = b.TempDir()
	testenv.WriteFile(b, folder+"/inventory/data.json", string(data))
	testenv.WriteFile(b, folder+"/inventory.rego", inventoryRules)
	return folder
}

func BenchmarkIndexBesideOPA(b *testing.B) {
	e := estate{teams: 50}
	folder := writeInventory(b, e, 50_000)
	set, server := loadHooks(b, writeConfig(b, fmt.Sprintf("policy_paths = [%q]\n", folder))), startOPA(b, folder)
	var ours []string
	var first float64
	ms := medians(41, func(round int) float64 {
		req := e.request(round * 1201)
		var d model.Decision
		ms := timed(func() { d = set.Admit(b.Context(), req) })
		if isListed := round%4 != 0; isListed != (d.Verdict == model.Allow) || len(d.Errors) > 0 {
			b.Fatalf("the decision is %+v", d)
		}
		if round == 0 {
			first = ms
		}
		ours = nil
		for _, denial := range d.Denials {
			ours = append(ours, denial.Message)
		}
		return ms
	}, func(round int) float64 {
		req := e.request(round * 1201)
		var theirs []string
		ms := timed(func() { testenv.Must(b, json.Unmarshal(server.ask("registrar/inventory/deny", req), &theirs)) })
		if !slices.Equal(ours, theirs) {
			b.Fatalf("registrar says %q, and OPA %q", ours, theirs)
		}
		return ms
	})
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ms[0], "ms")
	b.ReportMetric(first, "first-ms")
	b.ReportMetric(ms[1], "ms-in-opa")
	b.ReportMetric(ms[1]/ms[0], "times-faster")
}
