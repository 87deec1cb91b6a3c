//go:build linux

package speed

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/baseline"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// The survey times each feature at two sizes, to find what grows faster than its input. Its figures are CPU time.

var company, runningCompany = estate{teams: 50}, estate{teams: 50, isRegistered: true}

// survey runs one row. prepare returns what measures the work once.
func survey(b *testing.B, name string, small, large int, prepare func(b *testing.B, size int) func(round int) float64) {
	b.Run(fmt.Sprintf("%s/%d-and-%d", name, small, large), func(b *testing.B) {
		cpu := medians(3, prepare(b, small), prepare(b, large))
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(cpu[0], "small-cpu-ms")
		b.ReportMetric(cpu[1], "large-cpu-ms")
		b.ReportMetric(cpu[1]/cpu[0], "times-the-cpu")
	})
}

// repeated formats each number below n.
func repeated(n int, format string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func withParams(policy, params string) string {
	return fmt.Sprintf("policy %q {\nparams = { %s }\n}\n", policy, params)
}

// exemptions name the first services of the company, and each has a pattern that matches none.
func exemptions(n int) (blocks string) {
	for i := range n {
		blocks += fmt.Sprintf("exempt {\nhook = %q\nservices = [%q, \"old%d-*\"]\nreason = \"until it is rewritten\"\n}\n",
			[]string{"naming", "meta", "checks"}[i%3], company.service(i).Name, i)
	}
	return blocks
}

// Each row is one decision on a routed service, under one policy and compat.
func BenchmarkSurveyOfDecisions(b *testing.B) {
	row := func(name string, small, large int, settings func(b *testing.B, size int) string) {
		survey(b, name, small, large, func(b *testing.B, size int) func(int) float64 {
			set, e := loadHooks(b, writeConfig(b, settings(b, size))), company
			if name == "teams" || name == "teams-hosts" {
				e.teams = size
			}
			return func(round int) float64 {
				var requests []model.Request
				for i := range 100 {
					requests = append(requests, e.request(100*round+i))
				}
				return cpuOf(b, func() {
					for _, req := range requests {
						if d := set.Admit(b.Context(), req); d.Verdict != model.Allow {
							b.Fatalf("the decision is %+v", d)
						}
					}
				}) / 100
			}
		})
	}
	list := func(name, policy, params, item string) {
		row(name, 5, 500, func(_ *testing.B, n int) string { return withParams(policy, fmt.Sprintf(params, repeated(n, item))) })
	}
	list("reserved-names", "naming", "reserved = [%s]", `"core%d",`)
	list("forbidden-tags", "tags", "forbidden = [%s]", `"tmp%d-*",`)
	list("allowed-tags", "tags", `allowed_patterns = [%s "^v", "^debug"]`, `"^zone%d-[a-z]+$",`)
	list("allowed-meta", "meta", `allowed = { env = [%s "production", "staging"] }`, `"preview%d",`)
	list("networks", "addresses", `allowed_cidrs = [%s "10.0.0.0/8"]`, `"fd00:%x::/32",`)
	list("rewrites", "addresses", `rewrite = { %s }`, `"fd00:%[1]x::/32" = "fd01:%[1]x::/32",`)
	row("shared-routes", 5, 500, func(_ *testing.B, n int) string {
		return withParams("routes", "shared = ["+repeated(n, `"host www%d.example.com*",`)+"]")
	})
	row("teams", 5, 500, func(_ *testing.B, n int) string { return estate{teams: n}.ownership() })
	row("teams-hosts", 5, 500, func(_ *testing.B, n int) string {
		var hosts string
		for team := range n {
			hosts += fmt.Sprintf("%s = [\"%s.*\"],", teamName(team), strings.Join(patternsOf(team), `.*", "`))
		}
		return withParams("routes", "hosts = {"+hosts+"}")
	})
	row("exemptions", 10, 1000, func(b *testing.B, n int) string {
		return "policy \"naming\" {}\npolicy \"meta\" {}\npolicy \"checks\" {}\n" + exemptions(n)
	})
	row("plugins", 1, 10, func(b *testing.B, n int) string {
		return repeated(n, fmt.Sprintf("plugin \"p%%d\" {\npath = %q\nparams = { domain = \"example.com\" }\n}\n", testenv.GoPlugin(b, "examples/plugins/traefik")))
	})
}

// Each row is a whole process, under the whole library.
func BenchmarkSurveyOfCommands(b *testing.B) {
	program := newLab(b).program
	// command returns the settings beside the library's, the arguments, and a text that the output must have.
	row := func(name string, small, large, status int, command func(l *lab, size int) (settings, args, want string)) {
		survey(b, name, small, large, func(b *testing.B, size int) func(int) float64 {
			l := &lab{B: b, dir: b.TempDir(), program: program}
			settings, args, want := command(l, size)
			testenv.WriteFile(b, l.dir+"/registrar.hcl", company.library(b)+settings)
			return func(int) float64 {
				spent, output := l.measure(status, strings.Fields(program+" --config registrar.hcl --consul-version "+consulVersion+" "+args)...)
				testenv.WantText(b, output, want)
				return spent.cpu
			}
		})
	}
	checkOne := func(l *lab, settings string) (_, args, want string) {
		return settings, "check " + l.routedFiles(company, 1), "1 denied"
	}
	row("check-files", 1, 100, 1, func(l *lab, n int) (_, _, _ string) {
		return "", "check " + l.routedFiles(company, n), fmt.Sprint(n, " service")
	})
	row("check-data", 5000, 50_000, 1, func(l *lab, n int) (_, _, _ string) {
		return checkOne(l, fmt.Sprintf("policy_paths = [%q]\n", writeInventory(l.B, company, n)))
	})
	row("check-policies", 10, 100, 1, func(l *lab, n int) (_, _, _ string) {
		for i := range n {
			testenv.WriteFile(l, fmt.Sprintf("%s/own/%d.rego", l.dir, i), fmt.Sprintf("package registrar.own%d\n", i)+
				repeated(10, "deny contains $\"{input.service.name} has a retired port\" if input.service.port == 10%d\n"))
		}
		return checkOne(l, `policy_paths = ["own"]`)
	})
	row("check-exemptions", 200, 2000, 1, func(l *lab, n int) (_, _, _ string) { return checkOne(l, exemptions(n)) })
	row("check-baseline", 1000, 10_000, 1, func(l *lab, n int) (_, _, _ string) {
		var known baseline.File
		for i := range n {
			known.Add([]model.Violation{{Service: fmt.Sprint("shop-", i), Hook: "tags", Message: `tag "debug" is forbidden; remove it`}}, nil)
		}
		testenv.Must(l, known.Write(l.dir+"/"+baseline.FileName))
		return checkOne(l, "")
	})
	row("check-plugins", 1, 10, 1, func(l *lab, n int) (_, _, _ string) {
		return checkOne(l, repeated(n, fmt.Sprintf("plugin \"p%%d\" {\npath = %q\nparams = { domain = \"example.com\" }\n}\n", testenv.GoPlugin(l, "examples/plugins/traefik"))))
	})
	row("explain-among-files", 100, 1000, 0, func(l *lab, n int) (_, _, _ string) {
		return "", "explain " + company.service(1).Name + " " + l.routedFiles(company, n), "ownership"
	})
	row("test-cases", 10, 100, 0, func(l *lab, n int) (_, _, _ string) {
		var cases string
		for i := range n {
			verdict := model.Allow
			if i%deniedEvery == 0 {
				verdict = model.Deny
			}
			cases += fmt.Sprintf("case \"%[1]d\" {\nfile = \"../%[2]s/%[1]d.json\"\nverdict = %[3]q\n}\n", i, fmt.Sprintf("routed-%d-%d", company.teams, n), verdict)
		}
		l.routedFiles(company, n)
		testenv.WriteFile(l, l.dir+"/tests/all_test.hcl", cases)
		return "", "test tests", fmt.Sprint(n, " passed")
	})
	row("test-rego", 50, 500, 0, func(l *lab, n int) (_, _, _ string) {
		testenv.WriteFile(l, l.dir+"/own/own.rego", "package registrar.own\ndeny contains \"too low\" if input.service.port < 1000\n")
		testenv.WriteFile(l, l.dir+"/own/own_test.rego", "package registrar.own_test\n"+
			repeated(n, "test_%[1]d if count(data.registrar.own.deny) == 1 with input as {\"service\": {\"port\": %[1]d}}\n"))
		return `policy_paths = ["own"]`, "test", fmt.Sprint(n, " passed")
	})
	for name, args := range map[string]string{"audit": "audit", "audit-mutate": "audit --mutate", "audit-by-team": "audit --by team"} {
		row(name, 20, 200, 1, func(l *lab, n int) (_, _, _ string) {
			return "", args + " --consul-addr " + company.catalog(l.B, n, 2).address, company.service(0).Meta["team"]
		})
	}
	row("audit-exemptions", 50, 500, 1, func(l *lab, n int) (_, _, _ string) {
		return exemptions(n), "audit --consul-addr " + company.catalog(l.B, 20, 10).address, "200 instances: 10 denied"
	})
}

// cpuOfProcess includes the children that it has waited for. The kernel counts in hundredths of a second.
func cpuOfProcess(b *testing.B, p *testenv.Process) (ms float64) {
	for _, field := range strings.Fields(string(testenv.ReadFile(b, fmt.Sprintf("/proc/%d/stat", p.PID()))))[13:17] {
		ticks, err := strconv.Atoi(field)
		testenv.Must(b, err)
		ms += 10 * float64(ticks)
	}
	return ms
}

// Each row is `run` with the whole library and a user's policy with data, on files and the built-in catalog.
func BenchmarkSurveyOfRun(b *testing.B) {
	program := newLab(b).program
	// setUp returns what changes the data, and what starts a daemon and waits for its services.
	setUp := func(b *testing.B, n int) (edit func(round int), start func() *testenv.Process) {
		l := &lab{B: b, dir: b.TempDir(), program: program}
		testenv.WriteFile(b, l.dir+"/own/own.rego", "package registrar.own\ndeny contains \"its port is retired\" if input.service.port in data.ports.retired\n")
		testenv.WriteFile(b, l.dir+"/registrar.hcl", company.library(b)+fmt.Sprintf("data_dir = \"data\"\npolicy_paths = [\"own\"]\n"+
			"local {\nhttp = %q\ndns = %q\n}\nsource \"file\" \"files\" {\npaths = [%q]\nprovider = \"local\"\n}\n",
			testenv.FreeAddress(b), testenv.FreeAddress(b), l.routedFiles(runningCompany, n)))
		edit = func(round int) {
			testenv.WriteFile(b, l.dir+"/next.json", fmt.Sprintf(`{"retired": [%d]}`, 100+round))
			testenv.Must(b, os.MkdirAll(l.dir+"/own/ports", 0o755))
			testenv.Must(b, os.Rename(l.dir+"/next.json", l.dir+"/own/ports/data.json"))
		}
		edit(-1)
		return edit, func() *testenv.Process {
			p := testenv.Start(b, l.dir, []string{"HOME=" + l.dir}, program, "run", "--config", "registrar.hcl")
			p.AwaitLog(b, "started", 1)
			d := daemon{lab: l, Process: p}
			testenv.Eventually(b, "all are judged", func() bool { return d.metric("registrar_admissions_total") >= float64(n) })
			return p
		}
	}
	for name, isChanged := range map[string]bool{"start": false, "start-with-new-data": true} {
		survey(b, name, 20, 200, func(b *testing.B, n int) func(int) float64 {
			edit, start := setUp(b, n)
			start().Stop(b)
			return func(round int) float64 {
				if isChanged {
					edit(round)
				}
				p := start()
				defer p.Stop(b)
				return cpuOfProcess(b, p)
			}
		})
	}
	survey(b, "reload", 20, 200, func(b *testing.B, n int) func(int) float64 {
		edit, start := setUp(b, n)
		d := daemon{lab: &lab{B: b}, Process: start()}
		return func(round int) float64 {
			cpu, judged := cpuOfProcess(b, d.Process), d.metric("registrar_admissions_total")
			edit(round)
			testenv.Eventually(b, "all are judged again", func() bool { return d.metric("registrar_admissions_total") >= judged+float64(n) })
			return cpuOfProcess(b, d.Process) - cpu
		}
	})
}

// The figure is that of the command and of the one member, which previews the whole library on its files.
func BenchmarkSurveyOfFleetPlan(b *testing.B) {
	program := newLab(b).program
	survey(b, "services", 20, 200, func(b *testing.B, n int) func(int) float64 {
		l, agent := &lab{B: b, dir: b.TempDir(), program: program}, testenv.Consul(b, testenv.AgentOptions{})
		testenv.WriteKeys(b, l.dir+"/fleet")
		testenv.WriteFile(b, l.dir+"/member.hcl", "data_dir = \"data\"\nfleet {\npublic_key_file = \"fleet.pem\"\noptional = true\n}\n")
		member := testenv.Start(b, l.dir, nil, program, "run", "--config", "member.hcl", "--consul-addr", agent.Address, l.routedFiles(runningCompany, n))
		member.AwaitLog(b, "registered", n)
		testenv.Eventually(b, "the member has joined", func() bool { return agent.Service(b, "registrar:default") != nil })
		testenv.WriteFile(b, l.dir+"/release/registrar.hcl", company.library(b))
		return func(int) float64 {
			before := cpuOfProcess(b, member)
			spent, output := l.measure(1, program, "fleet", "plan", "release", "--signing-key", "fleet.key", "--consul-addr", agent.Address)
			testenv.WantText(b, output, `tag "debug" is forbidden`)
			return spent.cpu + cpuOfProcess(b, member) - before
		}
	})
}
