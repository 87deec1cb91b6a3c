package cases

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/policy"
)

func TestTheLibraryBuildsTheInputOfProduction(t *testing.T) {
	var tests strings.Builder
	tests.WriteString("package input_test\nimport data.registrar.lib.testing\n")
	// Each member is written so that it is both HCL and Rego.
	givens := []map[string]string{
		{"service": `{"name": "web"}`},
		{"service": `{"name": "web", "id": "w", "tags": ["a"], "meta": {"k": ""}, "checks": [{"ttl": "1s"}]}`, "source": `{"kind": "docker"}`},
		{"service": `{"name": "web", "ports": [{"name": "a", "port": 1}, {"name": "b", "port": 2, "default": true}]}`},
		{"service": `{"name": "web", "checks": [{"http": "http://a"}, {"id": "own", "tcp": "a:1"}, {"udp": "a:1"}, {"grpc": "a:1"}, {"h2ping": "a:1"},
			{"args": ["a"]}, {"args": ["a"], "docker_container_id": "c"}, {"os_service": "s"}, {"alias_node": "n"}, {"alias_service": "s"}]}`},
		{"service": `{"name": "web", "port": 80, "address": "a", "tags": ["t"], "meta": {"a": "b"}, "namespace": "n", "connect": {"sidecar_service": {}}}`},
		{"service": `{"name": "web", "socket_path": "/s", "meta": {"a": "b"}, "connect": {"sidecar_service": {"meta": {"c": "d"}, "checks": [{"ttl": "1s"}]}}}`},
		{"service": `{"name": "web"}`, "previous": `{"name": "old", "checks": [{"ttl": "1s"}]}`},
		{"service": `{"name": "web"}`, "caller": `{"uid": 0, "certificate": {"name": "c"},
			"token": {"roles": ["b", "a"], "templated_policies": [{"template": "builtin/node", "name": "n"}]}}`},
	}
	for i, given := range givens {
		var attributes, members string
		for name, value := range given {
			attributes += fmt.Sprintf("%s = %s\n", name, value)
			members += fmt.Sprintf("%q: %s,", name, value)
		}
		_, loaded := loadText(t, "case \"a\" {\nverdict = \"allow\"\n"+attributes+"}\n")
		req := loaded[0].request()
		req.Source.Origin = ""
		want, err := hooks.NewInput(req).JSON([]byte(`{"max": 1}`))
		testenv.Must(t, err)
		fmt.Fprintf(&tests, "test_%d if {\ngot := testing.hook_input({\"max\": 1}, {%s})\ngot == %s\n}\n", i, members, want)
	}
	path := filepath.Join(t.TempDir(), "input_test.rego")
	testenv.WriteFile(t, path, tests.String())
	report, err := policy.Test(t.Context(), policy.TestOptions{Options: policy.Options{Paths: []string{path}}})
	testenv.Must(t, err)
	if len(report.Results) != len(givens) {
		t.Errorf("%d results", len(report.Results))
	}
	for _, r := range report.Results {
		if !r.Passed {
			t.Errorf("%s: %s", r.Name, r.Detail)
		}
	}
}
