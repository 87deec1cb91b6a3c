package fleet

import (
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// Once every agent is behind a gateway, an operator has no other address.
func TestCommandsThroughAGateway(t *testing.T) {
	t.Parallel()
	d := newDatacenter(t, 1, 1)
	m := d.members[0]
	throughGateway := "CONSUL_HTTP_ADDR=" + m.gateway
	d.env = append(d.env, throughGateway)
	d.derive("v1", "v2", `policy "tags" {}`)
	d.write("rival.hcl", `service { name = "rival", port = 80, meta { team = "pay" }, tags = ["urlprefix-www.test/"] }`)
	d.declare(m, "front", `service { name = "front", port = 80, meta { team = "shop" }, tags = ["urlprefix-www.test/"] }`)
	testenv.Eventually(t, "front is registered", func() bool { return d.tagged("front", "urlprefix-www.test/") == 1 })

	testenv.WantText(t, d.run(0, "fleet", "plan", "v1", signed), "dc-dc1")
	d.apply("v1")
	d.apply("v2")
	d.awaitAll()
	testenv.WantText(t, d.run(0, "fleet", "status"), "client")
	d.await("front's key is stored", func(status) bool { return d.begin("check", "--fleet", "rival.hcl").Wait() == 1 })
	testenv.WantText(t, d.run(1, "check", "--fleet", "rival.hcl"), `"host www.test" is held by "shop"`)
	testenv.WantText(t, d.run(0, "claims"), "host www.test")
	testenv.WantText(t, d.run(2, "claims", "release", "host www.test"), "is in use: front on client")
	testenv.WantText(t, d.run(0, "audit"), "2 instances: 0 denied")
	testenv.WantText(t, d.run(0, "stale", "--data-dir=data"), "0 stale")
	d.run(0, "fleet", "rollback", signed, "--yes")

	d.env = slices.Concat(m.env, []string{throughGateway})
	for _, command := range [][]string{{"plan", "rival.hcl"}, {"apply", "rival.hcl"}, {"explain", "rival", "rival.hcl"}} {
		testenv.WantText(t, d.run(2, command...), "is a registrar gateway")
	}
	d.begin("run", "rival.hcl", "--admin-addr=off", "--data-dir=data").AwaitLog(t, "is a registrar gateway", 1)
	if m.Service(t, "rival") != nil {
		t.Error("a command has registered through the gateway")
	}
}

func TestARunningMemberIsNotRemovedThroughAGateway(t *testing.T) {
	t.Parallel()
	d := newDatacenter(t, 1, 2)
	first, second := d.members[0], d.members[1]
	const id = "registrar:default"
	put := func(through *member, token, route, body string) (int, string) {
		return testenv.Request(t.Context(), "PUT", through.gateway+"/v1/"+route, body, "X-Consul-Token", token)
	}
	wantRefused := func(through *member, token, route, body, reason string) {
		t.Helper()
		if status, answer := put(through, token, route, body); status != 403 || !strings.Contains(answer, reason) {
			t.Errorf("%s %s through %s: %d %s", route, body, through.name, status, answer)
		}
	}
	const running = `"registrar:default" on node "node2" is a running member`
	wantRefused(second, testenv.RootToken, "agent/service/deregister/"+id, "", running)
	wantRefused(second, testenv.RootToken, "agent/check/deregister/"+id, "", running)
	wantRefused(second, testenv.RootToken, "agent/check/fail/"+id, "", "only registrar reports on it")
	for _, through := range d.members {
		for _, removal := range [][2]string{
			{"catalog/deregister", `{"Node":"node2","ServiceID":"REGISTRAR:default"}`},
			{"catalog/deregister", `{"Node":"node2","CheckID":"registrar:default"}`},
			{"catalog/deregister", `{"Node":"node2"}`},
			{"txn", `[{"Service":{"Verb":"delete","Node":"node2","Service":{"ID":"registrar:default"}}}]`},
			{"txn", `[{"Node":{"Verb":"delete","Node":{"Node":"node2"}}}]`},
			{"catalog/register", `{"Node":"node2","SkipNodeUpdate":true,"Service":{"ID":"Registrar:default","Service":"other"}}`},
			{"txn", `[{"Service":{"Verb":"set","Node":"node2","Service":{"ID":"registrar:default","Service":"other"}}}]`},
			{"txn", `[{"Check":{"Verb":"set","Check":{"Node":"node2","CheckID":"registrar:default","Status":"critical"}}}]`},
		} {
			wantRefused(through, testenv.RootToken, removal[0], removal[1], running)
			wantRefused(through, "", removal[0], removal[1], "Permission denied")
		}
	}
	if s := d.status(); len(s.Members) != 2 {
		t.Fatalf("the fleet has %+v", s.Members)
	}

	second.process.Stop(t)
	testenv.Must(t, second.Agent.Agent().UpdateTTL(id, "", "fail")) // as its TTL would in 30 s
	testenv.Eventually(t, "a stopped member can be removed", func() bool {
		status, _ := put(first, testenv.RootToken, "catalog/deregister", `{"Node":"node2","ServiceID":"registrar:default"}`)
		return status == 200
	})
}

func TestAMemberIsGuardedBeforeTheEngineHasListedIt(t *testing.T) {
	t.Parallel()
	d := newSite(t)
	m := d.add("shop", numbered(1, "s"), "")
	agent := d.addGateway(m).Agent()
	m.process.Stop(t)
	d.start(m, "--resync=1h")
	d.awaitOnNode(m, "1 synced")
	d.add("late", numbered(1, "l"), "")

	const reason = "cannot be written through the gateway"
	check := api.AgentServiceCheck{CheckID: "registrar:late", TTL: "1h"}
	testenv.WantError(t, agent.ServiceRegister(&api.AgentServiceRegistration{ID: "REGISTRAR:late", Name: "web"}), reason)
	testenv.WantError(t, agent.ServiceRegister(&api.AgentServiceRegistration{Name: "web", Check: &check}), reason)
	testenv.WantError(t, agent.CheckRegister(&api.AgentCheckRegistration{Name: "alive", AgentServiceCheck: check}), reason)
	testenv.Must(t, agent.ServiceRegister(&api.AgentServiceRegistration{ID: "registrar:nginx:80", Name: "web"}))
}
