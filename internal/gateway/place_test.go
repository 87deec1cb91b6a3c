package gateway

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

func TestATransactionIsJudgedInTheDatacenterThatItGoesTo(t *testing.T) {
	t.Parallel()
	wan := freePort(t)
	far := testenv.Consul(t, testenv.AgentOptions{Config: "datacenter = \"dc2\"\nports { serf_wan = " + wan + " }"})
	l := newLab(t, testenv.AgentOptions{Config: "ports { serf_wan = " + freePort(t) + " }"})
	l.setPolicy(`deny contains $"not on {input.node.meta.env} in {input.node.datacenter}" if { input.node.meta.env == "prod"; "beta" in input.service.tags }`)
	testenv.Must(t, l.agent.Agent().Join("127.0.0.1:"+wan, true))
	for env, agent := range map[string]*testenv.Agent{"test": l.agent, "prod": far} {
		_, err := agent.Catalog().Register(&api.CatalogRegistration{Node: "n", Address: "10.0.0.1", NodeMeta: map[string]string{"env": env}}, nil)
		testenv.Must(t, err)
	}
	testenv.Eventually(t, "dc2 is reached", func() bool {
		_, _, err := l.agent.Catalog().Nodes(&api.QueryOptions{Datacenter: "dc2"})
		return err == nil
	})
	const set = `[{"Service":{"Verb":"set","Node":"n","Service":{"ID":%[1]q,"Service":%[1]q,"Tags":[%q]}}}]`
	for i, query := range []string{"?dc=dc2", "?datacenter=dc2", "?dc=dc1&datacenter=dc2", "?dc=dc2&datacenter="} {
		name := fmt.Sprint("s", i)
		testenv.WantText(t, l.want(403, putTxn+query, fmt.Sprintf(set, name, "beta")), "not on prod in dc2")
		l.want(200, putTxn+query, fmt.Sprintf(set, name, "stable"))
		if found, _, err := far.Catalog().Service(name, "", nil); err != nil || len(found) != 1 {
			t.Errorf("after %s, dc2 has %v: %v", query, found, err)
		}
	}
	l.want(200, putTxn+"?dc=dc2&datacenter=dc1", fmt.Sprintf(set, "local", "beta"))
	if found, _, err := far.Catalog().Service("local", "", nil); err != nil || len(found) > 0 {
		t.Errorf("dc2 has %v, which was judged for dc1: %v", found, err)
	}
}

func TestTheLongNameOfTheNamespaceParameterCounts(t *testing.T) {
	l, _ := newEnterpriseLab(t)
	root := []string{tokenHeader, testenv.RootToken}
	testenv.WantText(t, l.want(403, register+"?namespace=prod&ap=default", `{"Name":"web","Tags":["beta"]}`, root...), "no beta in prod of default")
	l.want(200, register+"?namespace=prod", `{"Name":"web"}`, root...)
	if l.agent.ServiceIn(t, "prod", "web") == nil {
		t.Error("it is not in its namespace")
	}
	l.want(200, "PUT /v1/agent/service/deregister/web?namespace=prod", "", root...)
	l.wantStatuses()
}

func TestAQueryIsSortedForItsClient(t *testing.T) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{Socket: true}, direct, func(o *Options) { o.Address = "127.0.0.1:0" })
	// Consul takes the first node that has the client's address, and "client" comes before the agent's own.
	addresses := map[string]string{"client": "127.0.0.1", "b": "10.0.0.2", "c": "10.0.0.3"}
	for node, address := range addresses {
		_, err := l.agent.Catalog().Register(&api.CatalogRegistration{Node: node, Address: address, Service: &api.AgentService{Service: "web"}}, nil)
		testenv.Must(t, err)
	}
	request(t.Context(), l.opts.Consul, "POST /v1/query", `{"Name":"web","Service":{"Service":"web"}}`)
	for forwarded, want := range map[string]string{"": "client", "unknown": "client", "10.0.0.2, 10.0.0.3": "b", "10.0.0.3": "c"} {
		for range 20 { // without an address the order is random
			_, answer := request(t.Context(), consul.Options{Address: l.listening()}, "GET /v1/query/web/execute?near=_ip&limit=1", "", "X-Forwarded-For", forwarded)
			if !strings.Contains(strings.ReplaceAll(answer, " ", ""), `"Node":"`+want+`"`) {
				t.Fatalf("for %q the nearest is not %s: %s", forwarded, want, answer)
			}
		}
	}
}
