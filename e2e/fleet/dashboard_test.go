package fleet

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// dashboard has the parts of Grafana's JSON that ask Prometheus.
type dashboard struct {
	Templating struct {
		List []struct{ Name, Type, Query string }
	}
	Panels []struct {
		Title      string
		Datasource struct{ UID string }
		Targets    []struct{ Expr, LegendFormat string }
	}
}

var (
	sampleLine = regexp.MustCompile(`(?m)^(registrar_\w+)(?:\{(.*)\})? (\S+)$`)
	selector   = regexp.MustCompile(`(registrar_\w+)(?:\{(.*?)\})?`)
	labelName  = regexp.MustCompile(`(?:^|, ?)(\w+)(?:=|!=|=~|!~)"`)
	// grouping finds the labels that a query groups or joins by, that a legend shows, or whose values a variable takes.
	grouping = regexp.MustCompile(`(?:by|on) \(([\w, ]+)\)|\{\{(\w+)\}\}|^label_values\(.*, (\w+)\)`)
)

func labelsIn(list string) (names []string) {
	for _, match := range labelName.FindAllStringSubmatch(list, -1) {
		names = append(names, match[1])
	}
	return names
}

// wantServed holds the names in a query to some metrics. Its first metric is the one that it groups.
func wantServed(t *testing.T, metrics, query string) {
	t.Helper()
	served := map[string][]string{}
	for _, sample := range sampleLine.FindAllStringSubmatch(metrics, -1) {
		served[sample[1]] = append(labelsIn(sample[2]), "job", "instance") // Prometheus adds these
	}
	for i, match := range selector.FindAllStringSubmatch(query, -1) {
		used := labelsIn(match[2])
		for _, group := range grouping.FindAllStringSubmatch(query, -1) {
			if i == 0 {
				used = append(used, strings.Split(group[1]+group[2]+group[3], ", ")...)
			}
		}
		if served[match[1]] == nil {
			t.Errorf("%s is not served: %s", match[1], query)
		}
		for _, label := range used {
			if !slices.Contains(served[match[1]], label) {
				t.Errorf("%s has no label %s: %s", match[1], label, query)
			}
		}
	}
}

// scraped returns metrics as the input of a test of promtool, with the time of the audit replaced.
func scraped(metrics, job, instance string, audited int) string {
	target := fmt.Sprintf(`job=%q,instance=%q`, job, instance)
	series := fmt.Sprintf("      - {series: %q, values: 1x10}\n", "up{"+target+"}")
	for _, sample := range sampleLine.FindAllStringSubmatch(metrics, -1) {
		value := sample[3]
		if sample[1] == "registrar_fleet_audit_timestamp_seconds" {
			value = fmt.Sprint(audited)
		}
		series += fmt.Sprintf("      - {series: %q, values: %q}\n", sample[1]+"{"+target+","+sample[2]+"}", strings.Repeat(value+" ", 11))
	}
	return series
}

// wantDashboardToWork runs each query on the metrics of a coordinator. In the job "twice", Prometheus still has
// those of the coordinator before it, which must change nothing that only a coordinator serves.
func wantDashboardToWork(t *testing.T, metrics string) {
	var board dashboard
	testenv.Must(t, json.Unmarshal(testenv.ReadFile(t, testenv.Root()+"/packaging/dashboard.json"), &board))
	for _, variable := range board.Templating.List {
		if variable.Type == "query" {
			wantServed(t, metrics, variable.Query)
		}
	}
	earlier := strings.NewReplacer(`team="shop"`, `team="gone"`, `state="ok"`, `state="down"`).Replace(metrics)
	test := "tests:\n  - interval: 1m\n    input_series:\n" + scraped(metrics, "once", "new", 590) +
		scraped(metrics, "twice", "new", 590) + scraped(earlier, "twice", "old", 500) + "    promql_expr_test:\n"
	wantTrue := func(condition string) {
		test += fmt.Sprintf("      - {expr: %q, eval_time: 10m, exp_samples: [{labels: '{}', value: 1}]}\n", condition)
	}
	for _, panel := range board.Panels {
		if panel.Datasource.UID != "${datasource}" || len(panel.Targets) == 0 {
			t.Errorf("%q does not ask the chosen data source", panel.Title)
		}
		for _, target := range panel.Targets {
			wantServed(t, metrics, target.Expr+" "+target.LegendFormat)
			of := func(job string) string {
				return strings.NewReplacer("$job", job, "$team", ".*", "$__rate_interval", "5m").Replace(target.Expr)
			}
			wantTrue("count(" + of("once") + ") > bool 0")
			if strings.Contains(target.Expr, "registrar_fleet_") {
				wantTrue("sum(" + of("once") + ") == bool sum(" + of("twice") + ")")
			}
		}
	}
	dir := t.TempDir()
	testenv.WriteFile(t, dir+"/test.yml", test)
	testenv.WantText(t, testenv.Run(t, dir, nil, testenv.Tool(t, "promtool"), "test", "rules", "test.yml"), "SUCCESS")
}
