package promises

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// versions are the folders of testdata. A new stored format needs a new one, and the old ones stay.
var versions = []string{"v1"}

// toRecord reports whether a fixture should be made now.
func toRecord(path string) bool {
	_, err := os.Stat(path)
	return *record && err != nil
}

func TestMarksInConsul(t *testing.T) {
	for _, version := range versions {
		fixture := filepath.Join("testdata", version, "registrations.json")
		if toRecord(fixture) {
			recordWrites(t, copyOf(t, version), fixture)
		}
		dir, agent := copyOf(t, version), testenv.Consul(t, testenv.AgentOptions{})
		var bodies []json.RawMessage
		testenv.Must(t, json.Unmarshal(testenv.ReadFile(t, fixture), &bodies))
		for _, body := range bodies {
			_, err := agent.Raw().Write("/v1/agent/service/register", body, nil, nil)
			testenv.Must(t, err)
		}

		flags := []string{"--config=registrar.hcl", "--consul-addr", agent.Address, "--format=json"}
		plan := run(t, dir, 0, append([]string{"plan", "--prune"}, flags...)...)
		if testenv.WantText(t, plan, `"actions": []`); strings.Count(plan, `"state": "synced"`) != len(bodies) {
			t.Errorf("%s: not all are synced:\n%s", version, plan)
		}
		testenv.WriteFile(t, dir+"/services/all.hcl", "# nothing")
		run(t, dir, 0, append([]string{"apply", "--prune"}, flags...)...)
		if left, err := agent.Agent().Services(); err != nil || len(left) > 0 {
			t.Errorf("%s: these were not known as ours: %v, %v", version, left, err)
		}
	}
}

// recordWrites keeps the bodies that `apply` sends.
func recordWrites(t *testing.T, dir, fixture string) {
	proxy, bodies := testenv.NewProxy(t, testenv.Consul(t, testenv.AgentOptions{})), make(chan json.RawMessage, 100)
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		body, _ := io.ReadAll(r.Body)
		if r.Body = io.NopCloser(bytes.NewReader(body)); r.Method == http.MethodPut {
			bodies <- body
		}
		agent.ServeHTTP(w, r)
	})
	run(t, dir, 0, "apply", "--config=registrar.hcl", "--consul-addr", proxy.Address)
	var all []json.RawMessage
	for len(bodies) > 0 {
		all = append(all, <-bodies)
	}
	writeJSON(t, fixture, all)
}

func writeJSON[T any](t *testing.T, path string, value T) {
	content, err := json.MarshalIndent(value, "", "  ")
	testenv.Must(t, err)
	testenv.WriteFile(t, path, string(content)+"\n")
}

// standalone is `dev` on a data directory, which has both stores.
type standalone struct {
	*testenv.Process
	gateway, catalog *api.Client
}

func startStandalone(t *testing.T, dir string, args ...string) standalone {
	process := start(t, dir, append([]string{"dev", "--config=standalone.hcl"}, args...)...)
	client := func(key string) *api.Client {
		c, err := api.NewClient(&api.Config{Address: process.Logged(t, key)})
		testenv.Must(t, err)
		return c
	}
	return standalone{process, client("address"), client("http")}
}

func TestADataDirectory(t *testing.T) {
	for _, version := range versions {
		if fixture := filepath.Join("testdata", version, "data.tar.gz"); toRecord(fixture) {
			recordDataDirectory(t, copyOf(t, version), fixture)
		}
		dir := copyOf(t, version)
		testenv.Run(t, dir, nil, "tar", "-xzf", "data.tar.gz")
		s := startStandalone(t, dir)
		submitted, err := s.gateway.Agent().Services()
		testenv.Must(t, err)
		admitted, err := s.catalog.Agent().Services()
		testenv.Must(t, err)
		checks, err := s.catalog.Agent().Checks()
		testenv.Must(t, err)
		if strings.Contains(s.Stderr(), "ERROR") || submitted["client"] == nil || admitted["client"] == nil || checks["beat"] == nil {
			t.Fatalf("%s: it has %v and %v", version, submitted, admitted)
		}
		for what, holds := range map[string]bool{
			"what a client submitted": slices.Equal(submitted["client"].Tags, []string{"mine"}),
			"what was admitted":       slices.Equal(admitted["client"].Tags, []string{"mine", "team-shop"}),
			"a held service":          submitted["_nomad-task-held"] != nil && admitted["_nomad-task-held"] == nil,
			"a TTL check's status":    checks["beat"].Status == "warning" && checks["beat"].Output == "slow",
			"maintenance":             checks["_service_maintenance:client"] != nil,
		} {
			if !holds {
				t.Errorf("%s: %s was lost", version, what)
			}
		}
		s.Stop(t)

		// The bundle's server cannot be reached, so only the kept copy can deny this.
		testenv.WantText(t, run(t, dir, 1, "check", "--data-dir=data", "--policy=https://127.0.0.1:0/bundle.tar.gz", "services"), "from the kept bundle")
	}
}

func recordDataDirectory(t *testing.T, dir, fixture string) {
	s := startStandalone(t, dir)
	agent := s.gateway.Agent()
	testenv.Must(t, agent.ServiceRegister(&api.AgentServiceRegistration{
		Name: "client", Tags: []string{"mine"}, Meta: map[string]string{"team": "shop"}, Check: &api.AgentServiceCheck{CheckID: "beat", TTL: "876000h"},
	}))
	testenv.Must(t, agent.UpdateTTL("beat", "slow", "warn"))
	testenv.Must(t, agent.EnableServiceMaintenance("client", "upgrade"))
	held := &api.AgentServiceRegistration{ID: "_nomad-task-held", Name: "held"}
	testenv.WantError(t, agent.ServiceRegister(held), "403")
	testenv.Must(t, agent.ServiceRegister(held))
	s.Stop(t)
	testenv.WriteFile(t, dir+"/kept.rego", "package registrar.kept\n\ndeny contains \"from the kept bundle\"\n")
	testenv.Run(t, dir, nil, "sh", "-ec", `mkdir -p data/bundles/v1; pack() { tar --owner=0 --group=0 -czf "$@"; }
		pack data/bundles/v1/$(printf https://127.0.0.1:0/bundle.tar.gz | sha256sum | cut -c1-32).tar.gz kept.rego; pack data.tar.gz data`)
	testenv.WriteFile(t, fixture, string(testenv.ReadFile(t, dir+"/data.tar.gz")))
}
