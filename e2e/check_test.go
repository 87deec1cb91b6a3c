package e2e

import (
	"encoding/json"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestCheckCommandLine(t *testing.T) {
	p := newProject(t, "", map[string]string{
		"ok.hcl":      `service { name = "web" token = "t" check { http = "https://localhost/" interval = "5s" tls_skip_verify = true } }`,
		"typo.hcl":    "service {\n  name = \"db\"\n  prot = 1\n}",
		"deny.rego":   "package registrar.no\n\ndeny contains input.node.name",
		"broken.rego": "package registrar.no\n\ndeny contains foo(",
		"etc/c.hcl":   "source \"file\" \"s\" { paths = [\"../ok.hcl\"] }\nconsul {\n version = \"0.7.1\"\n token_file = \"absent\"\n}",
		"etc/bad.hcl": "\nresync = 1",
	})
	for _, tc := range []struct {
		args   string
		status int
		want   string
	}{
		{"check ok.hcl", 0, "1 service: 1 allowed (0 rewritten)\n"},
		{"check -policy deny.rego -node -strict ok.hcl", 1, "! web: denied  (ok.hcl:1)\n    denied: no: -strict\n"},
		{"check ok.hcl typo.hcl", 2, "error: typo.hcl:3: service has the unknown key \"prot\"; did you mean \"port\"?\n1 service: 1 allowed"},
		{"check --config etc/c.hcl", 0, "1 rejected check"},
		{"check -config=etc/c.hcl -strict", 1, "1 rejected check"},
		{"check -config etc/c.hcl -strict -consul-version 0.7.2", 0, "1 allowed"},
		{"check --config etc/bad.hcl ok.hcl", 2, "error: etc/bad.hcl:2: resync must be"},
		{"check --format github --config etc/bad.hcl ok.hcl", 2, "::error file=etc/bad.hcl,line=2,"},
		{"check --format github --policy broken.rego ok.hcl", 2, "::error file=broken.rego,line=3,"},
		{"check", 2, "there are no definitions"},
		{"check -", 2, "<stdin>: the input is empty"},
		{"check --config= ok.hcl", 2, "--config is empty"},
		{"apply --config etc/c.hcl --source s", 2, "there is no PATH"},
		{"plan --format sarif ok.hcl", 2, "is not one of text, json\n"},
		{"plan ok.hcl", 2, "no-agent.sock is unavailable"},
		{"plan --consul-addr unix://other.sock ok.hcl", 2, "other.sock is unavailable"},
		{"-version", 0, "OPA v"},
		{"version --format json", 0, `"wazero": "v`},
	} {
		testenv.WantText(t, p.run(tc.status, strings.Fields(tc.args)...), tc.want)
	}

	piped := testenv.Start(t, p.dir, p.env, "sh", "-c", `cat ok.hcl | "$0" check --format json -`, binary)
	var result struct {
		Decisions []struct{ ID, Origin, Verdict string }
	}
	status := piped.Wait()
	testenv.Must(t, json.Unmarshal([]byte(piped.Stdout()), &result))
	if d := result.Decisions; status != 0 || len(d) != 1 || d[0].Origin != "<stdin>" || d[0].Verdict != "allow" {
		t.Errorf("status %d, %+v", status, result)
	}
}

func TestOutputIsStableAndHoldsNoSecret(t *testing.T) {
	service := func(name, secret string) string {
		return `service { name = "` + name + `" token = "SECRET-token"
			check { http = "http://u:` + secret + `-password@127.0.0.1:1/" interval = "1h" header { Authorization = ["` + secret + `-header"] } } }`
	}
	p := newProject(t, testenv.Consul(t, testenv.AgentOptions{}).Address, map[string]string{
		"d/a.hcl": service("c", "SECRET") + service("a", "SECRET") + service("b", "SECRET"),
		"p.rego": `package registrar.p
			set.checks[c.id].header.Added := ["SECRET-added"] if some c in input.service.checks
			warn contains sprintf("%v", [c]) if some c in input.service.checks`,
	})
	run := func(args string) string {
		output := p.run(0, strings.Fields(args+" --policy p.rego d")...)
		if strings.Contains(output, "SECRET") || strings.Contains(output, "\x1b") || !strings.Contains(output, "Authorization") {
			t.Errorf("%s:\n%s", args, output)
		}
		return output
	}
	for _, format := range []string{"text", "json", "github", "junit", "sarif"} {
		if diff := cmp.Diff(run("check --format "+format), run("check --format "+format)); diff != "" {
			t.Error(diff)
		}
	}
	run("apply --log-level trace --format json")
	p.write("d/a.hcl", service("a", "NEW-SECRET"))
	testenv.WantText(t, run("plan --prune"), "~ a: to update", "- b: to deregister\n- c: to deregister\n")
	run("apply --log-level trace --decision-log -")
}

func TestColourOnlyOnATerminal(t *testing.T) {
	if runtime.GOOS != "linux" {
		testenv.Unavailable(t, "needs the script command of util-linux")
	}
	p := newProject(t, "", map[string]string{"a.hcl": `service { name = "a" }`})
	for env, want := range map[string]string{"NO_COLOR=": "\x1b[1m1 service", "NO_COLOR=1": "1 service", "TERM=dumb": "1 service"} {
		process := testenv.Start(t, p.dir, append([]string{"TERM=xterm", "NO_COLOR=", env, "PROGRAM=" + binary}, p.env...),
			testenv.Tool(t, "script"), "-qec", `"$PROGRAM" check a.hcl`, "/dev/null")
		if status := process.Wait(); status != 0 || !strings.HasPrefix(process.Stdout(), want) {
			t.Errorf("%s: status %d, %q", env, status, process.Stdout())
		}
	}
}

func TestFlagsBeatVariablesWhichBeatTheFile(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	testenv.Must(t, agent.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "a"}))
	p := newProject(t, "", map[string]string{"a.hcl": `service { name = "a" }`, "c.hcl": "adopt = true\nconsul { address = \"" + agent.Address + "\" }"})
	testenv.WantText(t, p.run(2, "plan", "-config", "c.hcl", "a.hcl"), "no-agent.sock is unavailable")
	testenv.WantText(t, p.run(0, "plan", "-config", "c.hcl", "-consul-addr", agent.Address, "a.hcl"), "1 to update")
	testenv.WantText(t, p.run(2, "plan", "-config", "c.hcl", "-consul-addr", agent.Address, "-adopt=false", "a.hcl"), "1 in conflict")
}
