package fleet

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// Neither of these may be shown anywhere.
const probeOutput, probeHeader = "lsn-4f7a9c21", "Bearer-k3y-81d2e0"

// database answers a probe with 200 while it is the primary, and else with 503.
type database struct {
	port              int
	isPrimary, isDown atomic.Bool
}

func newDatabase(t *testing.T, isPrimary bool) *database {
	db := &database{}
	db.isPrimary.Store(isPrimary)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if db.isDown.Load() {
			panic(http.ErrAbortHandler)
		} else if !db.isPrimary.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = io.WriteString(w, probeOutput)
	}))
	t.Cleanup(server.Close)
	db.port = server.Listener.Addr().(*net.TCPAddr).Port
	return db
}

func (db *database) definition(id string) string {
	return fmt.Sprintf("service { id = %q, name = \"pg\", address = \"127.0.0.1\", port = %d }\n", id, db.port)
}

const roleProbe = `probe "role" {
  services = ["pg"]
  http     = "http://{address}:{port}/"
  header   = { Authorization = "` + probeHeader + `" }
  interval = "100ms"
}
`

const tagsByRole = `policy "tags" {
  params = { from_probe = { role = { "200" = ["primary", "urlprefix-pg.example.com/"], "503" = "replica" } } }
}
`

// awaitTags waits until the agent has an instance with exactly these tags, but for its route.
func (d *datacenter) awaitTags(id, want string) {
	d.t.Helper()
	var got string
	if !testenv.Poll(func() bool {
		if s := d.Client.Service(d.t, id); s != nil {
			got = strings.TrimSpace(strings.ReplaceAll(strings.Join(s.Tags, " "), " urlprefix-pg.example.com/", ""))
			return got == want
		}
		return false
	}) {
		d.t.Fatalf("%s has the tags %q, not %q:\n%s", id, got, want, d.onNode(d.members[0], "status"))
	}
}

func wantNoText(t *testing.T, text string, unwanted ...string) {
	t.Helper()
	for _, one := range unwanted {
		if strings.Contains(text, one) {
			t.Fatalf("%q is in:\n%s", one, text)
		}
	}
}

// denyPrimary makes a release of probes and tags by role, with a rule against the tag of the primary.
func (d *datacenter) denyPrimary(name, mode string) {
	d.release(name, fmt.Sprintf("mode = %q", mode), `deny contains "no primary" if "primary" in input.service.tags`)
	d.write(name+"/registrar.hcl", string(testenv.ReadFile(d.t, d.dir+"/"+name+"/registrar.hcl"))+roleProbe+tagsByRole)
}

func TestAReleaseWithProbesIsPreviewedRolledOutAndRolledBack(t *testing.T) {
	t.Parallel()
	d, one, two := newSite(t), newDatabase(t, true), newDatabase(t, false)
	a, b := d.add("a", one.definition("pg-1"), ""), d.add("b", two.definition("pg-2"), "")
	d.awaitOnNode(b, "1 synced")
	d.release("static", "", `add_tags contains "primary" if input.service.id == "pg-1"`)
	d.apply("static")
	d.awaitTags("pg-1", "primary")

	t.Log("a probe that takes over a tag does not seem to remove it")
	d.write("probed/registrar.hcl", roleProbe+tagsByRole+`policy "routes" {}`+"\n")
	plan := d.run(0, "fleet", "plan", "probed", signed)
	testenv.WantText(t, plan, "adds the probe role", `possible: the new probe "role" may change its tags`, "0 newly denied, 0 rewritten")
	wantNoText(t, plan+d.apply("probed"), "- tags", probeHeader, probeOutput)
	if d.Client.Service(t, "pg-2").Tags[0] != "replica" {
		t.Fatal("the stage has not waited for the first result")
	}
	d.awaitHolder("pg.example.com", "pg")

	t.Log("a plan has the last results")
	d.write("renamed/registrar.hcl", strings.Replace(roleProbe, "100ms", "200ms", 1)+strings.Replace(tagsByRole, "replica", "standby", 1))
	testenv.WantText(t, d.run(0, "fleet", "plan", "renamed", signed), "changes the probe role", `"standby"`, "(1 instance on lab)", "1 rewritten")
	testenv.WantText(t, d.run(0, "fleet", "plan", "static", signed), "drops the probe role", `- tags: "replica"`)
	reports, _, err := d.Client.KV().List("registrar/v1/reports", nil)
	testenv.Must(t, err)
	for _, report := range reports {
		wantNoText(t, string(report.Value), probeHeader, probeOutput)
	}

	t.Log("a restart writes nothing, and the primary's route stays held")
	written := func() uint64 {
		instances, _, err := d.Client.Catalog().Service("pg", "primary", nil)
		testenv.Must(t, err)
		return instances[0].ModifyIndex
	}
	before := written()
	a.process.Stop(t)
	d.start(a)
	d.awaitOnNode(a, "1 synced")
	d.awaitHolder("pg.example.com", "pg")
	if written() != before {
		t.Fatal("the primary was written again")
	}

	t.Log("between a demotion and a promotion no rival gets the route, and a roll-out goes on")
	d.derive("probed", "next", `policy "naming" {}`)
	rollout := d.beginWatch("next", "--watch=1s")
	one.isPrimary.Store(false)
	d.awaitTags("pg-1", "replica")
	d.awaitHolder("pg.example.com", "pg in its grace")
	d.declare(b, "rival", `service { name = "rival", port = 80, tags = ["urlprefix-pg.example.com/"] }`)
	d.awaitOnNode(b, `is held by "pg"`)
	two.isPrimary.Store(true)
	d.awaitTags("pg-2", "primary")
	testenv.WantText(t, d.finish(rollout, 0), "is in force")

	for range 2 {
		d.run(0, "fleet", "rollback", signed, "--yes", "--further")
	}
	d.awaitTags("pg-1", "primary")
	d.awaitTags("pg-2", "")
}

func TestAStageJudgesWhatResultsLeadTo(t *testing.T) {
	t.Parallel()
	d, one, two := newSite(t), newDatabase(t, true), newDatabase(t, false)
	d.awaitOnNode(d.add("a", one.definition("pg-1"), ""), "1 synced")
	d.awaitOnNode(d.add("b", two.definition("pg-2"), ""), "1 synced")
	d.denyPrimary("strict", "enforce")
	testenv.WantText(t, d.run(1, "fleet", "apply", "strict", signed, "--yes", "--watch=0s"), "is rolled back", "lab/a has 1 new denials", "no primary")

	t.Log("a denial that the plan had may move with the primary")
	d.write("probed/registrar.hcl", roleProbe+tagsByRole)
	d.apply("probed")
	rollout := d.begin("fleet", "apply", "strict", signed, "--yes", "--stages=50,100", "--watch=2s")
	d.awaitOutput(rollout, "watching for")
	one.isPrimary.Store(false)
	two.isPrimary.Store(true)
	testenv.WantText(t, d.finish(rollout, 0), "1 newly denied", "is in force")
}

func TestAReleasesCommandRunsOnlyWhereTheNodeAllowsIt(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	m := d.add("a", `service { name = "pg", port = 5432 }`, "")
	d.awaitOnNode(m, "1 synced")
	d.write("command/registrar.hcl", `probe "role" {
  services = ["pg"]
  command  = ["echo", "master"]
  interval = "100ms"
}
policy "tags" { params = { from_probe = { role = { master = "primary" } } } }`)
	testenv.WantText(t, d.apply("command"), "a probe's command would not run on 1 of 1 member, for want of enable_script_checks: lab/a")
	const refusal = "probe role fails: a release's command runs only on a node that sets enable_script_checks"
	d.awaitOnNode(m, refusal)
	wantNoText(t, d.onNode(m, "plan"), "primary")

	config := string(testenv.ReadFile(t, m.dir+"/member.hcl"))
	testenv.WriteFile(t, m.dir+"/allowed.hcl", "enable_script_checks = true\n"+config)
	testenv.WantText(t, d.finish(testenv.Start(t, m.dir, m.env, program, "plan", "--config=allowed.hcl"), 0), "primary")
	testenv.Must(t, os.Rename(m.dir+"/allowed.hcl", m.dir+"/member.hcl"))
	m.process.Signal(t, syscall.SIGHUP)
	d.awaitTags("pg", "primary")
	wantNoText(t, d.run(0, "fleet", "plan", "command", signed), "would not run")

	testenv.WriteFile(t, m.dir+"/member.hcl", config)
	m.process.Signal(t, syscall.SIGHUP)
	d.awaitTags("pg", "")
	d.awaitOnNode(m, refusal)
}

func TestRatchetToleratesWhatAProbeHasGiven(t *testing.T) {
	t.Parallel()
	d, one, two := newSite(t), newDatabase(t, true), newDatabase(t, false)
	a, b := d.add("a", one.definition("pg-1"), ""), d.add("b", two.definition("pg-2"), "")
	own := roleProbe + tagsByRole
	d.configure(a, own)
	d.configure(b, own)
	d.awaitTags("pg-1", "primary")
	d.awaitTags("pg-2", "replica")

	const rule = `policy_paths = ["p.rego"]
policy "own" { mode = "ratchet" }`
	for _, m := range d.members {
		testenv.WriteFile(t, m.dir+"/p.rego", `package registrar.own
deny contains "no primary" if "primary" in input.service.tags`)
		d.configure(m, rule)
	}
	d.awaitOnNode(a, "1 synced")
	testenv.WantText(t, d.onNode(a, "status", "pg-1"), "no primary (tolerated")

	t.Log("an audit and a baseline know of the tag")
	audit := d.onNode(a, "audit", "--mutate")
	testenv.WantText(t, audit, "possible: no primary", "its probes may change")
	wantNoText(t, audit, "rewrite:", "denied:")
	testenv.WantText(t, d.onNode(a, "baseline"), "no primary")
	testenv.Must(t, os.Rename(a.dir+"/baseline.hcl", d.dir+"/baseline.hcl"))
	d.configure(a, "")

	t.Log("a primary whose probe fails gets its tag back, also after a restart")
	d.awaitOnNode(a, "1 synced")
	one.isDown.Store(true)
	d.awaitTags("pg-1", "")
	d.configure(a, "")
	d.awaitOnNode(a, "probe role fails")

	t.Log("meanwhile another gains no violation, and the first may not submit the tag")
	testenv.Eventually(t, "the catalog has no primary", func() bool { return d.tagged("pg", "primary") == 0 })
	d.configure(b, "") // it shares the agent, and has seen the tag there
	two.isPrimary.Store(true)
	d.awaitOnNode(b, "1 retained")
	d.declare(a, "all", strings.Replace(one.definition("pg-1"), "}", `, tags = ["primary"] }`, 1))
	d.awaitOnNode(a, "1 retained")
	d.declare(a, "all", one.definition("pg-1"))
	one.isDown.Store(false)
	d.awaitTags("pg-1", "primary")

	t.Log("a promotion is tolerated while the catalog has the tag")
	testenv.Eventually(t, "the catalog has the primary", func() bool { return d.tagged("pg", "primary") == 1 })
	d.configure(b, "")
	d.awaitTags("pg-2", "primary")
}

func TestABaselineLetsAnyInstanceBePromoted(t *testing.T) {
	t.Parallel()
	d, one, two := newSite(t), newDatabase(t, true), newDatabase(t, false)
	first := d.add("a", one.definition("pg-1"), "")
	d.awaitOnNode(first, "1 synced")
	d.awaitOnNode(d.add("b", two.definition("pg-2"), ""), "1 synced")
	d.write("probed/registrar.hcl", roleProbe+tagsByRole)
	d.apply("probed")
	d.denyPrimary("strict", "ratchet")
	testenv.Eventually(t, "the catalog has the primary", func() bool { return d.tagged("pg", "primary") == 1 })
	testenv.WantText(t, d.onNode(first, "explain", "--running", "pg-1"), "    release ", "agrees with the record, and the hooks are the same")
	testenv.WantText(t, d.run(1, "fleet", "plan", "strict"), "no member was asked", "+ pg: fleet/strict: no primary")
	testenv.WantText(t, d.apply("strict"), "+ pg: fleet/strict: no primary", "is in force")
	one.isPrimary.Store(false)
	testenv.Eventually(t, "the catalog has no primary", func() bool { return d.tagged("pg", "primary") == 0 })
	two.isPrimary.Store(true)
	d.awaitTags("pg-2", "primary")
}

func TestOperatorsSeeAProbesCodeAndNeverItsOutput(t *testing.T) {
	t.Parallel()
	d, one, two := newSite(t), newDatabase(t, true), newDatabase(t, false)
	two.isDown.Store(true)
	m := d.add("a", one.definition("pg-1")+two.definition("pg-2"), "")
	d.configure(m, `decision_log = "decisions.log"`+"\n"+roleProbe+tagsByRole)
	d.awaitOnNode(m, "2 synced; 1 probe-failing")
	testenv.WantText(t, d.onNode(m, "status", "pg-1"), "    probe role: code 200, ")
	shown := d.onNode(m, "status") + d.onNode(m, "status", "pg", "--format=json")
	testenv.WantText(t, shown, "probe role: code 200, ", "s ago", "probe role fails: ", `"code": 200`, `"condition": "probe-failing"`)

	admin := strings.TrimSuffix(d.withPage(m), "/fleet")
	get := func(path string) string {
		resp, err := http.Get(admin + path)
		testenv.Must(t, err)
		defer func() { _ = resp.Body.Close() }()
		body, err := io.ReadAll(resp.Body)
		testenv.Must(t, err)
		return string(body)
	}
	testenv.Eventually(t, "the metrics have both results", func() bool {
		metrics := get("/metrics")
		return strings.Contains(metrics, `registrar_probe_results{probe="role",result="answer"} 1`) &&
			strings.Contains(metrics, `registrar_probe_results{probe="role",result="error"} 1`)
	})
	failing := get("/?q=is:probe-failing")
	testenv.WantText(t, failing, "pg-2", "probe role fails: ")
	wantNoText(t, failing, "pg-1")
	testenv.WantText(t, get("/"), `probe role: code 200<span class="faint">, `)
	for _, path := range []string{"/?id=pg", "/fleet", "/v1/status?detail", "/metrics", "/readyz"} {
		shown += get(path)
	}
	m.process.Stop(t)
	wantNoText(t, shown+m.process.Stderr()+string(testenv.ReadFile(t, m.dir+"/decisions.log")), probeOutput, probeHeader)
}

func TestAStageTriesNewTagsOnClientsThatNeverRegisterAgain(t *testing.T) {
	t.Parallel()
	d, db := newSite(t), newDatabase(t, true)
	m, proxy := d.add("a", numbered(1, "s"), ""), testenv.NewProxy(t, d.Client)
	m.gateway, m.env = testenv.FreeAddress(t), append(slices.Clone(m.env), "CONSUL_HTTP_ADDR="+proxy.Address)
	d.configure(m, fmt.Sprintf("gateway {\n  address = %q\n  update_services = true\n}", m.gateway))
	client, err := api.NewClient(&api.Config{Address: m.gateway, Token: testenv.RootToken})
	testenv.Must(t, err)
	testenv.Must(t, client.Agent().ServiceRegister(&api.AgentServiceRegistration{ID: "pg-1", Name: "pg", Address: "127.0.0.1", Port: db.port}))
	d.awaitOnNode(m, "2 synced")
	wantTag := func(tag string) {
		t.Helper()
		if tags := d.Client.Service(t, "pg-1").Tags; !slices.Contains(tags, tag) {
			t.Fatalf("the roll-out is over, and the tags are %q", tags)
		}
	}
	d.release("tagged", "", `add_tags contains "new"`)
	d.apply("tagged")
	wantTag("new")
	d.write("probed/registrar.hcl", roleProbe+tagsByRole)
	d.apply("probed")
	wantTag("primary")

	t.Log("under ratchet, a client's service gets a tag back that it has lost")
	d.denyPrimary("strict", "ratchet")
	testenv.WriteFile(t, m.dir+"/p.rego", string(testenv.ReadFile(t, d.dir+"/strict/p.rego")))
	d.configure(m, "policy_paths = [\"p.rego\"]\npolicy \"strict\" { mode = \"ratchet\" }")
	d.awaitOnNode(m, "probe role: code 200")
	testenv.Eventually(t, "it is judged", func() bool { return strings.Contains(d.onNode(m, "status", "pg-1"), "no primary (tolerated") })
	db.isPrimary.Store(false)
	d.awaitTags("pg-1", "replica")
	d.configure(m, "")
	db.isPrimary.Store(true)
	d.awaitTags("pg-1", "primary")
	d.awaitOnNode(m, "2 synced")

	t.Log("a change that the gateway may not write is not tried")
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		if r.URL.Path == "/v1/agent/service/register" && bytes.Contains(body, []byte(`"pg-1"`)) {
			http.Error(w, "Permission denied", http.StatusForbidden)
			return
		}
		agent.ServeHTTP(w, r)
	})
	testenv.WantText(t, d.run(1, "fleet", "apply", "tagged", signed, "--yes", "--watch=0s", "--timeout=5s"),
		"could not be tried on pg-1 on lab: their members could not write", "is rolled back")
}

func TestTheBrakeAndTheCoordinatorTakeProbedServicesAsTheyRun(t *testing.T) {
	t.Parallel()
	d, db := newSite(t), newDatabase(t, true)
	var services string
	for i := range 12 {
		services += db.definition(fmt.Sprint("pg-", i))
	}
	m := d.add("a", services, "")
	base := strings.Replace(string(testenv.ReadFile(t, m.dir+"/member.hcl")), "fleet {", "fleet {\n  coordinator = true", 1) + roleProbe
	testenv.WriteFile(t, m.dir+"/member.hcl", base)
	d.configure(m, tagsByRole+`policy "routes" {}`)
	testenv.Eventually(t, "all are tagged", func() bool { return d.tagged("pg", "primary") == 12 })
	d.awaitOnNode(m, "this is the coordinator: 1 finding among 12 instances") // the route lacks a check
	d.awaitHolder("pg.example.com", "pg")
	testenv.WantText(t, d.onNode(m, "audit"), "12 instances: 0 denied")
	testenv.WantText(t, d.onNode(m, "stale"), " 0 stale")
	testenv.WantText(t, d.onNode(m, "init", "draft"), "routes: ")

	t.Log("hooks that move them are refused at a reload, at a start and in apply, and no tag is lost")
	const refusal = "name, address or port of 12 of 12 running services"
	testenv.WriteFile(t, m.dir+"/member.hcl", base+tagsByRole+breaksWeb)
	d.awaitOnNode(m, refusal)
	m.process.Stop(t)
	testenv.WantText(t, d.onNode(m, "apply"), refusal)
	d.start(m)
	d.awaitOnNode(m, "12 synced")
	testenv.WantText(t, d.onNode(m, "status"), "are refused by the brake", "probe role: code 200")
	wantNoText(t, m.process.Stderr(), "updated")

	t.Log("other tags are no move")
	testenv.WriteFile(t, m.dir+"/member.hcl", base+strings.Replace(tagsByRole, "primary", "leader", 1))
	testenv.Eventually(t, "all have the new tag", func() bool { return d.tagged("pg", "leader") == 12 })
}

func TestAnEarlierMemberTakesNoReleaseWithAProbe(t *testing.T) {
	if *earlier == "" {
		t.Skip("give -earlier, with a commit that has no probes")
	}
	d := newSite(t)
	m := d.add("old", newDatabase(t, true).definition("pg-1"), "")
	d.restartAs(m, testenv.BuildCommit(t, *earlier))
	d.release("static", "", `add_tags contains "primary"`)
	d.apply("static")
	d.write("probed/registrar.hcl", roleProbe+tagsByRole)
	refused := d.run(2, "fleet", "apply", "probed", signed, "--yes", "--watch=0s")
	testenv.WantText(t, refused, "error on lab/old", "probe")
	wantNoText(t, refused, probeHeader)
	d.awaitTags("pg-1", "primary")
}
