package cases

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// witness is a hook that keeps the results that it is shown.
type witness struct{ saw []byte }

func (w *witness) Mutate(_ context.Context, in *hooks.Input) (_ hooks.Mutation, err error) {
	w.saw, err = json.Marshal(in.Probes)
	return hooks.Mutation{}, err
}

func loadCase(t *testing.T, service, probes string) ([]Case, error) {
	path := filepath.Join(t.TempDir(), "a"+Suffix)
	testenv.WriteFile(t, path, fmt.Sprintf("case \"a\" {\nservice = %s\nprobes = %s\nverdict = \"allow\"\n}\n", service, probes))
	loaded, _, err := Load(path)
	return loaded, err
}

func TestMalformedResults(t *testing.T) {
	for probes, want := range map[string]string{
		`["role"]`:                               "probes must be an object",
		`{ role = "master" }`:                    `a_test.hcl:1: case "a": probes.role: it must be an object such as`,
		`{ role = {} }`:                          "probes.role: it must be an object such as",
		`{ role = null }`:                        "probes.role: it must be an object such as",
		`{ role = { code = "200" } }`:            "probes.role: code must be a whole number",
		`{ role = { code = 1.5 } }`:              "code must be a whole number",
		`{ role = { code = -1 } }`:               "code must be a whole number",
		`{ role = { output = 1 } }`:              "output must be text",
		`{ role = { output = "1", json = 2 } }`:  "give output or json",
		`{ role = { error = "" } }`:              "error must be text",
		`{ role = { error = "no", code = 0 } }`:  "a probe that fails has no code",
		`{ role = { ouptut = "master" } }`:       `no field "ouptut"; did you mean "output"?`,
		`{ role = { status = 200, code = 20 } }`: `no field "status"; there are code, output, json and error`,
	} {
		_, err := loadCase(t, `{ name = "db" }`, probes)
		testenv.WantError(t, err, want)
	}
}

func TestACaseShowsHooksOnlyWhatAProbeCould(t *testing.T) {
	hook := &witness{}
	chain, err := hooks.NewChain(hooks.Options{
		Hooks: []hooks.Hook{{Name: "witness", Kind: hooks.Policy, Mutator: hook}},
		Probes: []model.Probe{
			{Name: "role", Services: []string{"db*"}, HTTP: "http://{address}:{port}/"},
			{Name: "lag", Services: []string{"db*"}, Command: []string{"lag"}},
		},
	})
	testenv.Must(t, err)
	const db = `{ name = "db", port = 1 }`
	long := func(n int) string { return `{ lag = { output = "` + strings.Repeat("x", n) + `" } }` }
	for _, tc := range []struct{ service, probes, want string }{
		{db, `{ role = { output = "up" } }`, `{"role":{"code":200,"output":"up"}}`},
		{db, `{ lag = { output = "0.50\n" } }`, `{"lag":{"code":0,"output":"0.50\n","json":0.50}}`},
		{db, `{ role = { code = 503, json = [18446744073709551615] } }`, `{"role":{"code":503,"output":"[18446744073709551615]","json":[18446744073709551615]}}`},
		{db, `{ role = { error = "no" }, elsewhere = { code = 7 } }`, `{"elsewhere":{"code":7,"output":""},"role":{"error":"no"}}`},
		{db, long(5000), `{"lag":{"code":0,"output":"` + strings.Repeat("x", 4096) + `"}}`},
		{db, long(70_000), `{"lag":{"error":"the answer is longer than 64 KiB"}}`},
		{db, `{ role = { code = 0 } }`, "probes.role: that probe uses HTTP, and 0 is no HTTP status"},
		{db, `{ lag = { code = 503 } }`, "probes.lag: that probe runs a command, and 503 is no exit status"},
		{db, `{ roel = { code = 200 } }`, `probes.roel: no probe block has that name; did you mean "role"?`},
		{`{ name = "db" }`, `{ role = { code = 200 } }`, "probes.role: for this service that probe gives only an error: the service has no port"},
		{`{ name = "web" }`, `{ lag = { code = 0 } }`, `probes.lag: that probe does not cover the service "web", so hooks would never see its result`},
	} {
		loaded, err := loadCase(t, tc.service, tc.probes)
		testenv.Must(t, err)
		result := loaded[0].Run(t.Context(), chain)
		got := result.Detail
		if result.Passed {
			got = string(hook.saw)
		}
		if got != tc.want {
			t.Errorf("%.80s:\n got %.200s\nwant %.200s", tc.probes, got, tc.want)
		}
	}
}
