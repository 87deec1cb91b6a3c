package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// loggedDecision is a line of the decision log.
type loggedDecision struct {
	ID, Verdict, Hooks   string
	Warnings, Exemptions []any
	DryRun               []any `json:"dry_run"`
}

func (d loggedDecision) String() string {
	text := d.Verdict
	for i, list := range [][]any{d.DryRun, d.Exemptions, d.Warnings} {
		if len(list) > 0 {
			text += []string{"+dryrun", "+exempt", "+warning"}[i]
		}
	}
	return text
}

// decisionsOn returns what a daemon with `--decision-log -` has logged of one service.
func decisionsOn(t *testing.T, daemon *testenv.Process, id string) (decisions []loggedDecision) {
	for line := range strings.Lines(daemon.Stdout()) {
		var d loggedDecision
		if strings.HasSuffix(line, "\n") {
			testenv.Must(t, json.Unmarshal([]byte(line), &d))
		}
		if d.ID == id {
			decisions = append(decisions, d)
		}
	}
	return decisions
}

func awaitDecision(t *testing.T, daemon *testenv.Process, id, want string) {
	t.Helper()
	testenv.Eventually(t, id+" is judged "+want, func() bool {
		decisions := decisionsOn(t, daemon, id)
		return len(decisions) > 0 && decisions[len(decisions)-1].String() == want
	})
}

func beatingService(name string) string {
	return fmt.Sprintf(`service { name = %q, port = 80, check { ttl = "1h", status = "passing" } }`, name)
}

func TestRollOut(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	proxy := testenv.NewProxy(t, agent)
	const base = "resync = \"100ms\"\npolicy_paths = [\"policy.d\"]\nsource \"file\" \"apps\" { paths = [\"services\"] }\n"
	const ports = "package registrar.ports\ndeny contains \"no telnet\" if input.service.port == 23\n"
	naming := func(mode string) string { return base + fmt.Sprintf("policy \"naming\" { mode = %q }\n", mode) }
	p := newProject(t, proxy.Address, map[string]string{
		"r.hcl": base, "trial.hcl": naming("enforce"), "policy.d/ports.rego": ports,
		"services/web.hcl": beatingService("web"), "services/bad.hcl": beatingService("Bad_Name"), "services/legacy.hcl": beatingService("legacy_db"),
	})
	testenv.Must(t, agent.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "Foreign_One"}))
	daemon := p.start("run", "--config", "r.hcl", "--decision-log", "-")
	running := []string{"web", "Bad_Name", "legacy_db", "Foreign_One"}
	healthy := func() (indexes []uint64) {
		for _, name := range running {
			entries, _, err := agent.Health().Service(name, "", true, nil)
			testenv.Must(t, err)
			for _, entry := range entries {
				indexes = append(indexes, entry.Service.ModifyIndex)
			}
		}
		return indexes
	}
	testenv.Eventually(t, "all are in the catalog", func() bool { return len(healthy()) == len(running) })
	proxy.AwaitResyncs(t, 2)
	before := healthy()
	proxy.Reset()

	testenv.WantText(t, p.run(1, "audit", "--config", "trial.hcl"), "Bad_Name on lab", "legacy_db on lab", "Foreign_One on lab", "4 instances: 3 denied")

	p.write("r.hcl", naming("dryrun"))
	awaitDecision(t, daemon, "Bad_Name", "allow+dryrun")
	awaitDecision(t, daemon, "legacy_db", "allow+dryrun")

	p.write("r.hcl", naming("warn"))
	awaitDecision(t, daemon, "Bad_Name", "allow+warning")
	awaitDecision(t, daemon, "legacy_db", "allow+warning")

	p.write("r.hcl", naming("enforce")+fmt.Sprintf("exempt {\nhook = \"naming\"\nservices = [\"legacy_*\"]\nreason = \"being renamed\"\nexpires = %q\n}\n",
		time.Now().Add(4*time.Second).Format(time.RFC3339Nano)))
	awaitDecision(t, daemon, "Bad_Name", "deny")
	daemon.AwaitLog(t, "retained", 1)
	p.write("services/new.hcl", beatingService("New_One"))
	awaitDecision(t, daemon, "New_One", "deny")

	awaitDecision(t, daemon, "legacy_db", "deny") // by the clock alone

	p.write("policy.d/ports.rego", strings.Replace(ports, "service.port", "service.prot", 1))
	daemon.AwaitLog(t, "policy.d/ports.rego:2: undefined ref", 1)
	p.write("services/telnet.hcl", `service { name = "telnet", port = 23 }`)
	awaitDecision(t, daemon, "telnet", "deny")

	proxy.AwaitResyncs(t, 2)
	if status := daemon.Stop(t); status != 0 {
		t.Errorf("run ended with %d", status)
	}
	if writes := proxy.Calls("PUT"); len(writes) > 0 {
		t.Errorf("the roll-out wrote %v", writes)
	}
	if diff := cmp.Diff(before, healthy()); diff != "" {
		t.Errorf("the healthy services changed in the catalog:\n%s", diff)
	}
	for id, want := range map[string]string{
		"web":       "[allow]",
		"Bad_Name":  "[allow allow+dryrun allow+warning deny]",
		"legacy_db": "[allow allow+dryrun allow+warning allow+exempt+warning deny]",
	} {
		if got := fmt.Sprint(decisionsOn(t, daemon, id)); got != want {
			t.Errorf("the decisions on %s are %s, not %s", id, got, want)
		}
	}
	digests := map[string]bool{}
	for _, d := range decisionsOn(t, daemon, "legacy_db") {
		digests[d.Hooks] = true
	}
	if len(digests) != 4 {
		t.Errorf("four sets of hooks were logged as %v", digests)
	}
}

func TestHooksReloadAllOrNothing(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	tagger := func(name, tag string) string {
		return fmt.Sprintf("package registrar.%s\nadd_tags contains %s\n", name, tag)
	}
	p := newProject(t, agent.Address, map[string]string{
		"r.hcl": "policy_paths = [\"p\"]\n", "s/web.hcl": beatingService("web"),
		"p/a.rego": tagger("a", "data.tag"), "p/data.json": `{"tag": "a1"}`, "p/deep/b.rego": tagger("b", `"b1"`),
	})
	daemon := p.start("run", "--config", "r.hcl", "--resync", "1h", "--decision-log", "decisions.log", "s")
	awaitTags := func(id, want string) {
		t.Helper()
		testenv.Eventually(t, id+" has the tags "+want, func() bool {
			s := agent.Service(t, id)
			return s != nil && strings.Join(s.Tags, " ") == want
		})
	}
	awaitTags("web", "a1 b1")
	p.write("p/data.json", `{"tag": "a2"}`)
	awaitTags("web", "a2 b1")

	p.write("p/deep/b.rego", tagger("b", "{"))
	daemon.AwaitLog(t, "reload failed", 1)
	p.write("p/data.json", `{"tag": "a3"}`)
	daemon.AwaitLog(t, "reload failed", 2)
	daemon.Signal(t, syscall.SIGHUP)
	daemon.AwaitLog(t, "cause=signal", 1)
	p.remove("decisions.log") // as if rotated
	p.write("s/db.hcl", fmt.Sprintf(`service { name = "db", token = "hunter2-token"
		check { http = "http://%s/v1/status/leader", interval = "1h", header { X-Key = ["hunter2"] } } }`, agent.Address))
	awaitTags("db", "a2 b1")
	if log := string(testenv.ReadFile(t, p.path("decisions.log"))); strings.Contains(log, "hunter2") || !strings.Contains(log, `"X-Key":["<redacted>"]`) {
		t.Errorf("the decision log holds %s", log)
	}

	p.remove("p/deep")
	awaitTags("web", "a3")
	p.write("p/new/c.rego", tagger("c", `"c1"`))
	awaitTags("web", "a3 c1")
	p.write("p/new/c.rego", tagger("c", `"c2"`))
	awaitTags("web", "a3 c2")

	p.write("q/d.rego", tagger("d", `"d1"`))
	p.write("r.hcl", "policy_paths = [\"q\"]\n")
	awaitTags("web", "d1")
	p.write("q/d.rego", tagger("d", `"d2"`))
	awaitTags("web", "d2")

	plugin := func(tag string) string {
		answer := fmt.Sprintf(`{"add_tags": [%q]}`, tag)
		return string(testenv.ReadFile(t, testenv.WAT(t, fmt.Sprintf(`(module (memory (export "memory") 1) (data (i32.const 0) %q)
			(func (export "registrar_v1_alloc") (param i32) (result i32) i32.const 1024)
			(func (export "registrar_v1_mutate") (param i32 i32) (result i64) i64.const %d))`, answer, len(answer)))))
	}
	link := func(target string) {
		testenv.Must(t, os.Symlink(target, p.path("next")))
		testenv.Must(t, os.Rename(p.path("next"), p.path("current")))
	}
	link("q")
	p.write("w.wasm", plugin("w1"))
	p.write("r.hcl", "policy_paths = [\"current\"]\nplugin \"w\" { path = \"w.wasm\" }\n")
	awaitTags("web", "w1 d2")
	p.write("w.wasm", plugin("w2"))
	awaitTags("web", "w2 d2")
	link("p")
	awaitTags("web", "w2 a3 c2")
}
