package e2e

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestMetrics(t *testing.T) {
	promtool := testenv.Tool(t, "promtool")
	r, agent := everyState(t, map[string]string{
		"registrar.hcl":       "enable_script_checks = true\n" + `watch "all" { command = ["true"] }`,
		"services/script.hcl": `service { name = "script", meta { team = "shop" }, check { args = ["false"], interval = "1h" } }`,
	})
	testenv.Must(t, agent.Agent().ServiceDeregister("web"))
	var metrics string
	for _, line := range []string{
		`drift_repaired_total{provider="consul"} 1`,
		`services{source="apps",state="synced"} 3`, `services{source="apps",state="denied"} 1`, `services{source="apps",state="failing"} 0`,
		`services{source="gateway",state="held"} 1`,
		`admissions_total{source="gateway",verdict="allow"} 1`,
		`writes_total{op="register",provider="consul",result="ok"} 5`, `script_runs_total{result="warning"} 1`,
		`source_up{source="apps"} 1`, `last_reload_successful 1`, `ready 1`,
	} {
		testenv.Eventually(t, "the metrics have "+line, func() bool {
			_, metrics = r.get("/metrics")
			return strings.Contains(metrics, "\nregistrar_"+line+"\n")
		})
	}
	testenv.WantText(t, metrics, `admissions_total{source="apps",verdict="deny"}`,
		`decisions_total{hook="shop",phase="validate",verdict="deny"}`, `decisions_total{hook="shop",phase="mutate",verdict="change"}`)
	if found := regexp.MustCompile(`"(web|db|billing|batch|orders)"`).FindString(metrics); found != "" {
		t.Errorf("%s is a label's value", found)
	}

	check := exec.Command(promtool, "check", "metrics")
	check.Stdin = strings.NewReader(metrics)
	if output, err := check.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
	packaging := filepath.Join(testenv.Root(), "packaging")
	testenv.Run(t, packaging, nil, promtool, "check", "rules", "alerts.yml")
	testenv.Run(t, packaging, nil, promtool, "test", "rules", "alerts_test.yml")

	manual := string(testenv.ReadFile(t, filepath.Join(testenv.Root(), "docs", "monitoring.md")))
	for _, match := range regexp.MustCompile(`# TYPE registrar_(\w+)`).FindAllStringSubmatch(metrics, -1) {
		if !strings.Contains(manual, "`"+match[1]+"`") {
			t.Errorf("the manual lacks %s", match[1])
		}
	}
	for _, name := range regexp.MustCompile(`registrar_\w+`).FindAllString(string(testenv.ReadFile(t, filepath.Join(packaging, "alerts.yml"))), -1) {
		if !strings.Contains(metrics, "# TYPE "+name+" ") && !regexp.MustCompile(`^registrar_(bundle|election|fleet)_`).MatchString(name) { // those need a bundle server, the provider catalog or a fleet
			t.Errorf("an alert uses %s, which is not served", name)
		}
	}
}
