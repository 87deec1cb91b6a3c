package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// answering starts a server, and returns a definition of a service at its address.
func answering(t *testing.T, name string, handler http.HandlerFunc) (definition string) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return fmt.Sprintf("service {\nname = %q\naddress = \"127.0.0.1\"\nport = %d\n}\n", name, server.Listener.Addr().(*net.TCPAddr).Port)
}

func TestCommandsShowResultsOfProbesWithoutTheirOutput(t *testing.T) {
	t.Parallel()
	var asked atomic.Int64
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{
		"db.hcl": answering(t, "db", func(w http.ResponseWriter, _ *http.Request) {
			asked.Add(1)
			_, _ = fmt.Fprint(w, "hunter2")
		}),
		"registrar.hcl": `source "file" "files" { paths = ["db.hcl"] }
			probe "role" {
				services = ["db"]
				http     = "http://{address}:{port}/"
			}
			probe "broken" {
				services = ["db"]
				command  = ["./missing"]
			}
			policy "tags" { params = { from_probe = { role = { "200" = "primary" } } } }`,
	})
	run := func(status int, command string) string {
		return p.run(status, append(strings.Fields(command), "--config", "registrar.hcl")...)
	}
	if got := run(0, "check --strict"); asked.Load() > 0 || strings.Contains(got, "primary") {
		t.Errorf("check has probed %d times:\n%s", asked.Load(), got)
	}

	const failure = "probe broken failed: cannot run "
	for _, tc := range []struct {
		status  int
		command string
		want    []string
	}{
		{0, "explain db", []string{"probe role: code 200", failure, "only the mutate phase sees results", `+ tags: "primary"`}},
		{0, "explain db --format json", []string{`"name": "role"`, `"code": 200`, `"error": "cannot run `}},
		{0, "explain db --input --hook tags --phase validate", []string{`"primary"`}},
		{0, "plan --format json", []string{`"code": 200`, `"error": "cannot run `}},
		{1, "plan --strict", []string{"tags primary", "warning: " + failure}},
		{0, "apply", []string{"1 registered", "warning: " + failure}},
	} {
		before := asked.Load()
		got := run(tc.status, tc.command)
		testenv.WantText(t, got, tc.want...)
		if times := asked.Load() - before; times != 1 || strings.Contains(got, "hunter2") {
			t.Errorf("%s has probed %d times, and says:\n%s", tc.command, times, got)
		}
	}
	for _, command := range []string{"explain db --input", "explain db --input --hook tags"} {
		testenv.WantText(t, run(0, command), `"output": "hunter2"`)
	}
}

func TestAProbeThatNoBlockDefinesIsAWarning(t *testing.T) {
	t.Parallel()
	const role = "probe \"role\" {\nservices = [\"db\"]\ncommand = [\"true\"]\n}\n"
	p := newProject(t, "", map[string]string{
		"db.hcl":        `service { name = "db" }`,
		"p/a.rego":      "package registrar.a\nadd_tags contains input.probes.lag.output",
		"p/a_test.rego": "package registrar.a_test\ntest_nothing_before_a_result if count(data.registrar.a.add_tags) == 0",
		"registrar.hcl": role + `policy "tags" { params = { from_probe = { roel = { "0" = "primary" } } } }`,
	})
	want := []string{
		`policy "tags" reads the probe "roel", which no probe block defines; did you mean "role"?`,
		`p/a.rego:2: policy "a" reads the probe "lag", which no probe block defines`,
	}
	testenv.WantText(t, p.run(1, "check", "--strict", "--config", "registrar.hcl", "--policy", "p", "db.hcl"), want...)
	testenv.WantText(t, strings.ReplaceAll(p.run(0, "test", "--config", "registrar.hcl", "p"), `\"`, `"`), want...)
	if got := p.run(0, "check", "--strict", "--policy", "p", "db.hcl") + p.run(0, "test", "p"); strings.Contains(got, "probe") {
		t.Errorf("without a configuration:\n%s", got)
	}
}

func TestPluginExampleTurnsLagIntoWeights(t *testing.T) {
	t.Parallel()
	var seconds, asked atomic.Int64
	example := func(name string) string {
		return string(testenv.ReadFile(t, filepath.Join(testenv.Root(), "examples", "plugins", "lag", name)))
	}
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{
		"lag.wasm":      string(testenv.ReadFile(t, testenv.ExamplePlugin(t, "lag"))),
		"lag_test.hcl":  example("lag_test.hcl"),
		"registrar.hcl": strings.Replace(example("registrar.hcl"), `"5s"`, `"100ms"`, 1),
		"services/replica.hcl": answering(t, "search-replica", func(w http.ResponseWriter, _ *http.Request) {
			_, _ = fmt.Fprintf(w, `{"lag_seconds": %d.%03d}`, seconds.Load(), asked.Add(1)%1000)
		}),
	})
	testenv.WantText(t, p.run(0, "test", "--config", "registrar.hcl"), "4 passed, 0 failed")

	p.start("run", "--config", "registrar.hcl", "services")
	awaitWeight := func(want int) (index uint64) {
		testenv.Eventually(t, fmt.Sprintf("the weight is %d", want), func() bool {
			listed, _, err := agent.Catalog().Service("search-replica", "", nil)
			if err != nil || len(listed) != 1 {
				return false
			}
			index = listed[0].ModifyIndex
			return listed[0].ServiceWeights.Passing == want
		})
		return index
	}
	written, before := awaitWeight(100), asked.Load()
	testenv.Eventually(t, "the lag has changed five times within its step", func() bool { return asked.Load() > before+5 })
	if now := awaitWeight(100); now != written {
		t.Errorf("the service was written again, at index %d after %d", now, written)
	}
	seconds.Store(30)
	awaitWeight(5)
	seconds.Store(-1)
	awaitWeight(1)
}
