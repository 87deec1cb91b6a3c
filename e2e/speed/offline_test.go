//go:build linux

package speed

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// check measures `check` on n services of [lab.files].
func (l *lab) check(program, path string, n int) cost {
	spent, output := l.measure(0, program, "check", "--config", configFile, "--consul-version", consulVersion, path)
	testenv.WantText(l, output, fmt.Sprintf("%d allowed (%[1]d rewritten)", n))
	return spent
}

// checkOfRouted prepares n services of an estate, and returns what measures a program's `check` of them under the whole library.
func (l *lab) checkOfRouted(e estate, n int) (files string, check func(program string) cost) {
	settings, files := writeConfig(l.B, e.library(l.B)), l.routedFiles(e, n)
	return files, func(program string) cost {
		spent, output := l.measure(1, program, "check", "--config", settings, "--consul-version", consulVersion, files)
		testenv.WantText(l, output, fmt.Sprintf("%d allowed (%[1]d rewritten), %d denied", n-n/deniedEvery, n/deniedEvery))
		if found := strings.Count(output, `tag "debug" is forbidden`); found != n/deniedEvery {
			l.Fatalf("%d services were denied for their tag", found)
		}
		return spent
	}
}

func BenchmarkCheckBesideTheFirstRelease(b *testing.B) {
	l := newLab(b)
	release, files := testenv.BuildCommit(b, firstRelease), l.files(5000)
	cpu := medians(3, func(int) float64 { return l.check(l.program, files, 5000).cpu }, func(int) float64 { return l.check(release, files, 5000).cpu })
	b.ReportMetric(cpu[0], "cpu-ms")
	b.ReportMetric(cpu[1]/cpu[0], "times-faster")
}

func BenchmarkCheckOfRoutedBesideTheLastRelease(b *testing.B) {
	l := newLab(b)
	release := testenv.BuildCommit(b, lastRelease)
	_, check := l.checkOfRouted(estate{teams: 50}, 1000)
	cpu := medians(3, func(int) float64 { return check(l.program).cpu }, func(int) float64 { return check(release).cpu })
	b.ReportMetric(cpu[0], "cpu-ms")
	b.ReportMetric(cpu[1]/cpu[0], "times-faster")
}

func BenchmarkCheckOf500TeamsBeside5(b *testing.B) {
	l := newLab(b)
	withTeams := func(teams int) func(int) float64 {
		_, check := l.checkOfRouted(estate{teams: teams}, 1000)
		return func(int) float64 { return check(l.program).cpu }
	}
	cpu := medians(3, withTeams(500), withTeams(5))
	b.ReportMetric(cpu[0], "cpu-ms")
	b.ReportMetric(cpu[0]/cpu[1], "times-the-cpu")
}

// conftestRules make a hook's input of a definition, and report all answers in one warning, so that each rule is evaluated once.
const conftestRules = `package main

warn contains json.marshal(answers) if {
	service := object.union(input.service, {"id": input.service.name, "kind": "",
		"checks": [object.union(c, {"id": "service", "type": "http"}) | some c in input.service.checks]})
	answers := data.all.answers with input as {"service": service, "source": {"kind": "file", "name": "files"}, "consul": {"version": "` + consulVersion + `"}}
}
`

func BenchmarkCheckBesideConftest(b *testing.B) {
	const n = 200
	l, e := newLab(b), estate{teams: 50}
	files, check := l.checkOfRouted(e, n)
	set := loadHooks(b, writeConfig(b, e.library(b)))
	conftest := func(commit, folder string) func(int) float64 {
		return func(int) float64 {
			spent, output := l.measure(0, testenv.Tool(b, "conftest"), "test", "--output", "json", "--policy", folder, "--data", folder+"/data.json", files)
			var results []struct {
				Filename string
				Warnings []struct{ Msg string }
			}
			if err := json.Unmarshal([]byte(output), &results); err != nil || len(results) != n {
				b.Fatalf("conftest printed %s", output)
			}
			for _, result := range results {
				i, _ := strconv.Atoi(strings.TrimSuffix(filepath.Base(result.Filename), ".json"))
				req := e.request(i)
				theirs := outcomeOfAnswers(b, []byte(result.Warnings[0].Msg), req.Service.Tags)
				outcomeOfDecision(set.Admit(b.Context(), req)).mustMatch(b, theirs, commit)
			}
			return spent.ms
		}
	}
	variants := []func(int) float64{func(int) float64 { return check(l.program).ms }}
	for _, commit := range []string{lastRelease, workingTree} {
		folder := sameRules(b, commit, set.Hooks())
		testenv.WriteFile(b, folder+"/main.rego", conftestRules)
		if output, err := exec.Command(testenv.Tool(b, "conftest"), "verify", "--policy", folder).CombinedOutput(); err != nil && commit == workingTree {
			b.Logf("conftest has an older OPA, which does not compile the present rules: %s", output)
		} else {
			variants = append(variants, conftest(commit, folder))
		}
	}
	ms := medians(5, variants...)
	b.ReportMetric(ms[0], "ms")
	b.ReportMetric(ms[1], "ms-in-conftest-with-old-rules")
	b.ReportMetric(slices.Min(ms[1:])/ms[0], "times-faster")
}

func BenchmarkCheckOf10000Beside1000(b *testing.B) {
	l := newLab(b)
	var mb [2][]float64
	size := func(i, n int) func(int) float64 {
		files := l.files(n)
		return func(int) float64 {
			spent := l.check(l.program, files, n)
			mb[i] = append(mb[i], spent.mb)
			return spent.ms
		}
	}
	ms := medians(5, size(0, 1000), size(1, 10_000))
	b.ReportMetric(ms[1], "ms")
	b.ReportMetric(median(mb[1]), "MB")
	b.ReportMetric(ms[1]/ms[0], "times-the-time")
	b.ReportMetric(median(mb[1])/median(mb[0]), "times-the-memory")
}
