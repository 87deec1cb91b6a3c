package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/policy-registrar/registrar/internal/status"
	"github.com/policy-registrar/registrar/internal/testenv"
)

const blockingPolicy = "package registrar.shop\ndeny contains \"blocked\" if input.service.name in data.org.blocked\n"

func TestWarningsOfALoadFailOnlyStrictRuns(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	for want, files := range map[string]map[string]string{
		"p/other/data.json:1: the file holds no data": {"r.hcl": `policy_paths = ["p"]`, "p/shop.rego": warningPolicy, "p/other/data.json": ""},
		"r.hcl:1: the file is empty":                  {"r.hcl": "\n"},
	} {
		files["web.hcl"] = ttlService("web", "v1")
		p := newProject(t, agent.Address, files)
		testenv.WantText(t, p.run(0, "check", "--config=r.hcl", "web.hcl"), "warning: "+want)
		testenv.WantText(t, p.run(1, "check", "--config=r.hcl", "--strict", "--format=json", "web.hcl"), `"line": `)
		testenv.WantText(t, p.run(1, "audit", "--config=r.hcl", "--strict"), "warning: "+want)
	}
}

func TestAnEmptyConfigurationWritesNothing(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{"r.hcl": "\n", "web.hcl": ttlService("web", "v1")})
	for _, command := range []string{"run", "apply"} {
		testenv.WantText(t, p.run(2, command, "--config=r.hcl", "web.hcl"), "r.hcl:1: the file is empty")
	}
	if agent.Service(t, "web") != nil {
		t.Error("it is registered without the hooks that the file had")
	}
}

func TestARepeatedKeyIsAnErrorInEveryFile(t *testing.T) {
	t.Parallel()
	p := newProject(t, "", map[string]string{
		"web.hcl": ttlService("web", "v1"), "twice.hcl": "service {\nname = \"web\"\nmeta { a = \"1\" }\nmeta { a = \"2\" }\n}",
		"r/registrar.hcl": "policy \"tags\" {\nparams = { add = [\"a\"]\nadd = [] }\n}",
		"c/a_test.hcl":    "case \"a\" {\nservice = { name = \"web\" }\nverdict = \"allow\"\nresult = { name = \"db\", name = \"web\" }\n}",
	})
	testenv.WantText(t, p.run(2, "check", "--config=r/registrar.hcl", "web.hcl"), `registrar.hcl:3: the key "add" is repeated`)
	testenv.WantText(t, p.run(2, "test", "c"), `a_test.hcl:4: the key "name" is repeated`)
	testenv.WantText(t, p.run(2, "check", "twice.hcl"), "twice.hcl:4: service.meta.a is set twice")
}

func numbered(format string, n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, i, i+1)
	}
	return text.String()
}

func TestLargeDataUnderACapOnMemoryAndTime(t *testing.T) {
	const refused, allowed = "limits.policy_size", "1 allowed"
	for name, test := range map[string]struct{ content, want string }{
		"160,000 keys":          {numbered("k%d: %d\n", 160_000), allowed},
		"45 MiB of block maps":  {repeat("", "a:\n b: 1\n", "", 45<<20), refused},
		"a flow map":            {repeat("{", "a,", "}", 4<<20), refused},
		"dashes on their own":   {repeat("", "-\n", "", 8<<20), refused},
		"comments":              {repeat("a: 1\n", "#\n\n", "", 8<<20), refused},
		"small objects in JSON": {repeat("[", `{"a":1},`, "1]", 15<<20), refused},
		"aliases of aliases":    {"a: &a0 [x]\n" + numbered("a%[2]d: &a%[2]d [*a%[1]d, *a%[1]d]\n", 60), refused},
		"aliases of a text":     {repeat("a: &a ", "x", "\n", 1<<20) + repeat("b: [", "*a,", "]", 1<<20), refused},
		"nesting":               {repeat("", "- ", "", 1<<20), "max depth"},
	} {
		files := map[string]string{"p.rego": warningPolicy, "d/data.yaml": test.content}
		p := newProject(t, "", map[string]string{
			"web.hcl": `service { name = "web" }`, "p/p.rego": warningPolicy, "p/d/data.yaml": test.content, "p.tgz": archiveOf(t, files),
		})
		for _, path := range []string{"p", "p.tgz"} {
			process := p.capped("check", "--policy", path, "web.hcl")
			status, output := process.Wait(), fmt.Sprintf("%.600s", process.Stdout()+process.Stderr())
			if !strings.Contains(output, test.want) || (status == 0) != (test.want == allowed) {
				t.Errorf("%s in %s: status %d, without %q: %s", name, path, status, test.want, output)
			}
		}
	}
}

func TestAReloadMustNotLoseWhatIsInUse(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	const config = `policy_paths = ["p"]`
	p := newProject(t, agent.Address, map[string]string{
		"r.hcl": config, "p/shop.rego": blockingPolicy, "p/org/data.yaml": "blocked: [db]",
		"s/web.hcl": ttlService("web", "v1"), "s/db.hcl": ttlService("db", "v1"),
	})
	daemon := p.start("run", "--config=r.hcl", "s")
	testenv.Eventually(t, "web is registered", hasTag(t, agent, "web", "v1"))
	refused := func(why string) {
		t.Helper()
		before := strings.Count(daemon.Stderr(), why)
		daemon.Signal(t, syscall.SIGHUP)
		daemon.AwaitLog(t, why, before+1)
	}
	p.remove("p/org")
	refused("p/shop.rego:2: data.org.blocked does not exist")
	p.write("p/org/data.yaml", "blocked:")
	refused("data.org.blocked is null")
	p.write("p/org/data.yaml", "blocked: db")
	refused("data.org.blocked is a string")
	p.write("p/org/data.yaml", "blocked: {db: old}")
	refused("data.org.blocked is in use and would be an object, where it was a list")
	p.write("r.hcl", "")
	refused("r.hcl:1: the file is empty")
	p.remove("r.hcl")
	testenv.Must(t, syscall.Mkfifo(p.path("r.hcl"), 0o600))
	refused("r.hcl: not a regular file")
	p.write("r.hcl", config)
	testenv.Must(t, syscall.Mkfifo(p.path("p/data.json"), 0o600))
	refused("p/data.json: not a regular file")
	if agent.Service(t, "db") != nil {
		t.Fatal("a denied service is registered")
	}

	p.remove("p/data.json")
	p.write("p/org/data.yaml", "blocked: []")
	daemon.Signal(t, syscall.SIGHUP)
	testenv.Eventually(t, "an empty list counts", hasTag(t, agent, "db", "v1"))
	if exit := daemon.Stop(t); exit != 0 {
		t.Errorf("it stopped with %d", exit)
	}
}

func TestARestartDoesNotTakeInBadData(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{
		"r.hcl": "policy_paths = [\"p\"]\ndata_dir = \"data\"", "p/shop.rego": blockingPolicy, "p/org/data.yaml": "blocked: [db]",
		"s/db.hcl": ttlService("db", "v1"),
	})
	for i, step := range []struct{ data, logged string }{
		{"blocked: [db]", "blocked"},
		{"other: 1", "data.org.blocked does not exist"},
		{"blocked: db", "data.org.blocked is a string"},
		{"blocked: {db: old}", "data.org.blocked is in use and would be an object"},
	} {
		tag := fmt.Sprint("v", i)
		p.write("p/org/data.yaml", step.data)
		p.write("s/web.hcl", ttlService("web", tag))
		daemon := p.start("run", "--config=r.hcl", "s")
		daemon.AwaitLog(t, step.logged, 1)
		daemon.AwaitLog(t, "shop: blocked", 1)
		testenv.Eventually(t, "web is registered", hasTag(t, agent, "web", tag))
		daemon.Stop(t)
		if agent.Service(t, "db") != nil {
			t.Fatalf("a denied service is registered under %s", step.data)
		}
	}
}

func TestAStaleBundleShowsItsAgeAndRevision(t *testing.T) {
	t.Parallel()
	b, agent := newBundler(t), testenv.Consul(t, testenv.AgentOptions{})
	var served atomic.Value
	good := b.build("shop", "add_tags contains data.shop", "--revision", "r7")
	served.Store(good)
	server := b.serve(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, served.Load().(string)) })
	name := server.URL + "/b.tar.gz"
	p := newProject(t, agent.Address, map[string]string{
		"s/web.hcl": ttlService("web", "v1"),
		"r.hcl":     fmt.Sprintf("data_dir = \"data\"\npolicy_paths = [%q]\nbundles {\npoll = \"50ms\"\nca_file = %q\n}", name, b.certs.CA),
	})
	daemon := p.start("run", "--config=r.hcl", "s")
	get := func(path string) []byte {
		resp, err := http.Get("http://" + daemon.Logged(t, "admin") + path)
		testenv.Must(t, err)
		defer func() { _ = resp.Body.Close() }()
		body, err := io.ReadAll(resp.Body)
		testenv.Must(t, err)
		return body
	}
	await := func(what string, holds func(status.Bundle) bool) status.Bundle {
		t.Helper()
		var s status.Status
		testenv.Eventually(t, what, func() bool {
			s = status.Status{}
			testenv.Must(t, json.Unmarshal(get("/v1/status"), &s))
			return len(s.Bundles) == 1 && s.Bundles[0].Revision == "r7" && holds(s.Bundles[0])
		})
		return s.Bundles[0]
	}
	first := await("it is in force", func(b status.Bundle) bool { return b.Error == "" && !b.Answered.IsZero() })
	await("a poll makes it young", func(b status.Bundle) bool { return b.Answered.After(first.Answered) })
	testenv.WantText(t, string(get("/metrics")), fmt.Sprintf("registrar_bundle_up{bundle=%q} 1", name))

	served.Store(b.tampered(b.tampered(good, `"shop"`, `"other"`), "r7", "r8"))
	await("one that loses data is not in force", func(b status.Bundle) bool { return strings.Contains(b.Error, "not in force") })
	daemon.AwaitLog(t, "data.shop does not exist", 1)

	server.Close()
	isDown := func(b status.Bundle) bool { return strings.Contains(b.Error, "cannot be fetched") }
	last := await("the server is missed", isDown)
	for range 2 { // each start writes the kept copy again
		daemon.Stop(t)
		daemon = p.start("run", "--config=r.hcl", "s")
		if now := await("it starts on its copy", isDown); now.Answered.Unix() != last.Answered.Unix() || now.Answered.After(last.Answered) {
			t.Errorf("a restart moved the last answer from %s to %s", last.Answered, now.Answered)
		}
	}
	testenv.WantText(t, p.run(0, "status", "--admin-addr", daemon.Logged(t, "admin")), "bundle    "+name+": revision r7, last answer ", "stale: it cannot be fetched")
	testenv.WantText(t, string(get("/")), "revision r7")
	testenv.WantText(t, string(get("/metrics")), fmt.Sprintf("registrar_bundle_up{bundle=%q} 0", name),
		fmt.Sprintf(`registrar_bundle_last_answer_timestamp_seconds{bundle=%q,revision="r7"} 1.`, name))
}
