package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

const replayedPolicy = `package registrar.shop
deny contains sprintf("port 80 from %s", [input.caller.listener]) if input.service.port == 80
deny contains "the port has changed" if input.previous.port != input.service.port
deny contains "a check is forbidden" if input.service.checks[_].id == "forbidden"
warn contains sprintf("on %s with Consul %s", [input.node.name, input.consul.version]) if true
add_tags contains "judged"
`

// replayed is the JSON of explain for a recorded decision.
type replayed struct {
	Decision    struct{ Verdict string }
	Recorded    struct{ Verdict string }
	Agrees      bool
	SameHooks   bool `json:"same_hooks"`
	Notes       []string
	Differences []string
}

func (p *project) replay(status int, args ...string) (r replayed) {
	p.t.Helper()
	process := p.start(append([]string{"explain", "--config=r.hcl", "--format=json"}, args...)...)
	if got := process.Wait(); got != status {
		p.t.Fatalf("explain %v ended with %d, not %d", args, got, status)
	}
	testenv.Must(p.t, json.Unmarshal([]byte(process.Stdout()), &r))
	return r
}

// writeCase saves what --as-case prints.
func (p *project) writeCase(file string, args ...string) string {
	p.t.Helper()
	process := p.start(append([]string{"explain", "--config=r.hcl", "--as-case"}, args...)...)
	if got := process.Wait(); got != 0 {
		p.t.Fatalf("explain --as-case %v ended with %d", args, got)
	}
	p.write(file, process.Stdout())
	return process.Stdout()
}

func TestADecisionAtEachDoorIsJudgedAgain(t *testing.T) {
	t.Parallel()
	const secret = "hunter2hunter2"
	agent, roles := testenv.Consul(t, testenv.AgentOptions{}), newRoleServer(t, "primary\n"+secret)
	p := newProject(t, agent.Address, map[string]string{
		"r.hcl": roles.config("primary") + `data_dir = "data"
			decision_log = "log"
			policy_paths = ["policy.d"]
			admin { token_file = "token" }
			gateway {
				address         = "127.0.0.1:0"
				update_services = true
			}`,
		"token": "admin-token", "policy.d/shop.rego": replayedPolicy, "services/a.hcl": `service { name = "filed", port = 1, token = "` + secret + `" }`,
	})
	daemon := p.start("run", "--config=r.hcl")
	admin := "--admin-addr=" + daemon.Logged(t, "admin")
	client, err := api.NewClient(&api.Config{Address: daemon.Logged(t, "address"), Token: secret})
	testenv.Must(t, err)
	check := api.AgentServiceCheck{
		HTTP: "http://u:" + secret + "@" + strings.TrimPrefix(roles.url, "http://") + "/?key=" + secret, Interval: "1h",
		Header: map[string][]string{"Authorization": {secret}}, Body: secret,
	}
	register := func(id string, port int) error {
		return client.Agent().ServiceRegister(&api.AgentServiceRegistration{ID: id, Name: id + "-name", Port: port, Check: &check, Tags: []string{`"${a}%{b}`}})
	}
	testenv.Must(t, register("moved", 1))
	testenv.Must(t, register("checked", 1))
	testenv.Must(t, register("db", 1))
	_, inCatalog := client.Catalog().Register(&api.CatalogRegistration{Node: "far", Address: "127.0.0.1", Service: &api.AgentService{Service: "remote", Port: 80}}, nil)
	for _, err := range []error{
		register("refused", 80), register("moved", 2), inCatalog,
		client.Agent().CheckRegister(&api.AgentCheckRegistration{ID: "forbidden", Name: "f", ServiceID: "checked", AgentServiceCheck: api.AgentServiceCheck{TTL: "1h"}}),
	} {
		if err == nil {
			t.Fatal("a write was not refused")
		}
	}
	for range 3 {
		client.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "retried", Port: 1}) //nolint:errcheck // the log shows it
	}
	testenv.Eventually(t, "the update is logged", func() bool {
		return strings.Contains(string(testenv.ReadFile(t, p.path("log"))), `"probes":{"role":{"code":200}}`)
	})

	statuses := map[string]int{"refused-name": 1, "moved": 1, "checked": 1, "/far/remote": 1, "filed": 0, "db": 0}
	for id, status := range statuses {
		if r := p.replay(status, admin, "--running", id); !r.Agrees || !r.SameHooks || len(r.Notes) > 0 {
			t.Errorf("%s, as it runs: %+v", id, r)
		}
	}
	cases := p.writeCase("policy.d/moved_test.hcl", admin, "moved") + p.writeCase("policy.d/filed_test.hcl", "filed")
	testenv.WantText(t, p.writeCase("policy.d/db_test.hcl", admin, "db"), `output = "primary`)
	input := p.run(0, "explain", "--config=r.hcl", admin, "--input", "--hook=shop", "--phase=validate", "moved")
	testenv.WantText(t, input, `"previous": {`, `"listener": "default"`)
	testenv.WantText(t, p.run(2, "explain", admin, "moved"), "no definition has the ID", "401", "--from-log")
	testenv.WantText(t, p.run(2, "explain", "--config=r.hcl", admin, "nobody"), `has judged no service with the ID or the name "nobody"`)
	daemon.Stop(t)

	log := string(testenv.ReadFile(t, p.path("log")))
	if strings.Contains(log+cases+input, secret) || strings.Count(log, `"id":"retried","origin"`) != 1 {
		t.Errorf("a secret or a retry shows:\n%s", log+cases+input)
	}
	p.env = append(p.env, "CONSUL_HTTP_ADDR=unix://no-agent.sock")
	delete(statuses, "db")
	for id, status := range statuses {
		if r := p.replay(status, "--from-log=log", id); !r.Agrees || !r.SameHooks || len(r.Notes) > 0 {
			t.Errorf("%s, from the log: %+v", id, r)
		}
	}
	testenv.WantText(t, p.run(0, "explain", "--config=r.hcl", "--from-log=log", "db"),
		"the result differs from the record, and the hooks are the same", `- tags: "primary"`, "lacks the output of probe role")
	p.writeCase("policy.d/remote_test.hcl", "--from-log=log", "remote")
	p.run(0, "test", "--config=r.hcl")

	p.write("policy.d/shop.rego", strings.Replace(replayedPolicy, "== 80", "== 81", 1))
	testenv.WantText(t, p.run(0, "explain", "--config=r.hcl", "--from-log=log", "refused"),
		"recorded: deny: shop: port 80 from default", "the result differs from the record, and the hooks differ", "~ verdict: deny -> allow")
	testenv.WantText(t, p.run(1, "test", "--config=r.hcl"), "the verdict is allow, not deny")
	testenv.WantText(t, p.run(2, "explain", "--from-log=log", "--at=2001-02-03 04:05", "moved"), "by that time; the first is at")
	testenv.WantText(t, p.run(2, "explain", "--from-log=log", "--at=noon", "moved"), `--at "noon" is not a time`)
}
