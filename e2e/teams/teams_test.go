package teams

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

var example = filepath.Join(testenv.Root(), "examples", "teams")

// team has a web server that answers with its name, and a token that ACLs let write any service.
type team struct {
	name  string
	port  int
	agent *api.Agent
}

func newTeam(t *testing.T, agent *testenv.Agent, gateway, name string) team {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, name) }))
	t.Cleanup(server.Close)
	policy, _, err := agent.ACL().PolicyCreate(&api.ACLPolicy{Name: name, Rules: `service_prefix "" { policy = "write" }`}, nil)
	testenv.Must(t, err)
	role, _, err := agent.ACL().RoleCreate(&api.ACLRole{Name: "team-" + name, Policies: []*api.ACLRolePolicyLink{{ID: policy.ID}}}, nil)
	testenv.Must(t, err)
	token, _, err := agent.ACL().TokenCreate(&api.ACLToken{Roles: []*api.ACLTokenRoleLink{{ID: role.ID}}}, nil)
	testenv.Must(t, err)
	client, err := api.NewClient(&api.Config{Address: gateway, Token: token.SecretID})
	testenv.Must(t, err)
	return team{name, server.Listener.Addr().(*net.TCPAddr).Port, client.Agent()}
}

func (tm team) register(id, name, router, host string) error {
	return tm.agent.ServiceRegister(&api.AgentServiceRegistration{
		ID: id, Name: name, Address: "127.0.0.1", Port: tm.port, Meta: map[string]string{"team": "nobody"},
		Tags: []string{"traefik.enable=true", fmt.Sprintf("traefik.http.routers.%s.rule=Host(`%s`)", router, host)},
	})
}

func TestTwoTeamsBehindOneGateway(t *testing.T) {
	t.Parallel()
	agent, gateway, dir := testenv.Consul(t, testenv.AgentOptions{ACLs: true}), testenv.FreeAddress(t), t.TempDir()
	config := strings.NewReplacer("127.0.0.1:8500", agent.Address, "127.0.0.1:8501", gateway).Replace(string(testenv.ReadFile(t, example+"/registrar.hcl")))
	testenv.WriteFile(t, dir+"/registrar.hcl", config)
	env := []string{"CONSUL_HTTP_TOKEN=" + agent.Token(t, "registrar", `service_prefix "" { policy = "read" }`).SecretID}
	start := func() *testenv.Process {
		daemon := testenv.Start(t, dir, env, program, "run", "--config=registrar.hcl", "--admin-addr=unix://admin.sock", "--decision-log=decisions.jsonl")
		daemon.AwaitLog(t, "listening", 1) // and not for its hooks, nor for it to have judged what is registered
		return daemon
	}
	daemon, tr := start(), startTraefik(t, "traefik", agent, "--providers.consulcatalog.exposedbydefault=false")
	shop, pay := newTeam(t, agent, gateway, "shop"), newTeam(t, agent, gateway, "pay")
	serves := func(host string, tm team) {
		t.Helper()
		testenv.Eventually(t, tm.name+" serves "+host, func() bool {
			_, body := get("http://"+tr.web, host)
			return body == tm.name
		})
	}
	payTakesNothing := func(id string) {
		t.Helper()
		testenv.WantError(t, pay.register("pay-2", "pay-web", "pay-web", "WWW.test"), "403", `"host www.test" is held by "shop"`)
		testenv.WantError(t, pay.register("pay-2", "pay-web", "front", "pay.test"), "403", `"http router front" is held by "shop-web"`)
		testenv.WantError(t, pay.register("pay-2", "shop-web", "pay-web", "pay.test"), "403", "not one of team pay's")
		testenv.WantError(t, pay.register(id, "pay-web", "pay-web", "pay.test"), "403", "belongs to team shop")
		testenv.WantError(t, pay.register(strings.ToUpper(id), "pay-web", "pay-web", "pay.test"), "403", "belongs to team shop")
		serves("www.test", shop)
	}

	testenv.Must(t, shop.register("shop-1", "shop-web", "front", "www.test"))
	testenv.Must(t, pay.register("pay-1", "pay-web", "pay-web", "pay.test"))
	for id, want := range map[string]string{"shop-1": "shop", "pay-1": "pay"} {
		if got := agent.Service(t, id).Meta["team"]; got != want {
			t.Errorf("%s is stamped %q", id, got)
		}
	}
	payTakesNothing("shop-1")

	testenv.Must(t, shop.register("shop-2", "shop-web", "front", "www.test")) // a rolling update
	testenv.Must(t, shop.agent.ServiceDeregister("shop-1"))
	payTakesNothing("shop-2")

	daemon.Signal(t, syscall.SIGKILL)
	daemon.Wait()
	start()
	payTakesNothing("shop-2")
	testenv.Must(t, shop.register("shop-2", "shop-web", "front", "www.test"))
	status := testenv.Start(t, dir, nil, program, "status", "--admin-addr=unix://admin.sock", "shop-2")
	status.Wait()
	testenv.WantText(t, status.Stdout(), `claims: routes: "host www.test" for "shop"`)

	testenv.Must(t, shop.agent.ServiceDeregister("shop-2"))
	testenv.WantError(t, pay.register("pay-3", "pay-front", "front", "www.test"), "403", "it is free at")
	for _, key := range []string{"host www.test", "http router front"} {
		release := testenv.Start(t, dir, nil, program, "claims", "release", key, "--config=registrar.hcl")
		release.Wait()
		testenv.WantText(t, release.Stdout(), "freed")
	}
	testenv.Eventually(t, "pay gets the host", func() bool { return pay.register("pay-3", "pay-front", "front", "www.test") == nil })
	serves("www.test", pay)
	serves("pay.test", pay)
	testenv.WantError(t, shop.register("shop-3", "shop-web", "shop-web", "www.test"), "403", `is held by "pay"`)
	testenv.Eventually(t, "the decision log names the holder", func() bool {
		return regexp.MustCompile(`"key":"host www.test","holder":"shop",[^}]*"held_by":"pay","lost":true`).Match(testenv.ReadFile(t, dir+"/decisions.jsonl"))
	})
}

func TestTheExamplePassesItsCasesAndIsInTheGuide(t *testing.T) {
	testenv.WantText(t, testenv.Run(t, example, nil, program, "test", "--config=registrar.hcl", "cases"), "4 passed")
	guide := string(testenv.ReadFile(t, filepath.Join(testenv.Root(), "docs", "teams.md")))
	_, config, _ := strings.Cut(string(testenv.ReadFile(t, example+"/registrar.hcl")), "\n")
	if !strings.Contains(guide, config) {
		t.Error("the guide has another configuration than the example")
	}
}

// TestTheGuide runs its shell blocks against an agent with ACLs.
func TestTheGuide(t *testing.T) {
	t.Parallel()
	agent, gateway, dir := testenv.Consul(t, testenv.AgentOptions{ACLs: true}), testenv.FreeAddress(t), t.TempDir()
	local := strings.NewReplacer("127.0.0.1:8500", agent.Address, "127.0.0.1:8501", gateway)
	for _, name := range []string{"registrar.hcl", "shop.json", "pay.json", "cases/teams_test.hcl"} {
		testenv.WriteFile(t, filepath.Join(dir, name), local.Replace(string(testenv.ReadFile(t, filepath.Join(example, name)))))
	}
	env := []string{testenv.PathWith(t, "consul", "curl") + ":" + filepath.Dir(program), "CONSUL_HTTP_TOKEN=" + testenv.RootToken, "REGISTRAR_ADMIN_ADDR=unix://admin.sock"}
	script := "export CONSUL_HTTP_ADDR=" + agent.Address + "\n"
	guide := string(testenv.ReadFile(t, filepath.Join(testenv.Root(), "docs", "teams.md")))
	guide, _, _ = strings.Cut(guide, "## With Nomad")
	var shown []string
	for _, block := range regexp.MustCompile("(?ms)^```(sh|text)\n(.*?)^```$").FindAllStringSubmatch(guide, -1) {
		switch {
		case block[1] == "text":
			shown = append(shown, strings.TrimSpace(block[2]))
		case strings.HasPrefix(block[2], "registrar run"):
			testenv.Start(t, dir, env, program, "run", "--config=registrar.hcl").AwaitLog(t, "listening", 1)
		default:
			script += local.Replace(block[2])
		}
	}
	if testenv.WantText(t, testenv.Run(t, dir, env, "sh", "-ec", script), shown...); len(shown) == 0 {
		t.Error("the guide shows no output")
	}
	testenv.Eventually(t, "an audit judges each submission with its caller", func() bool {
		audit := testenv.Start(t, dir, env, program, "audit", "--mutate", "--config=registrar.hcl")
		audit.Wait()
		return strings.Contains(audit.Stdout(), "1 instance: 0 denied") && strings.Contains(audit.Stdout(), `/meta/team: "shop" -> "pay"`)
	})
}
