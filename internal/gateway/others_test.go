package gateway

import (
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestATokenCannotTakeTheCheckOfAServiceThatItMayNotWrite(t *testing.T) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{ACLs: true})
	shop := l.agent.Token(t, "shop", `service_prefix "shop" { policy = "write" }`).SecretID
	l.want(200, register, `{"Name":"pay","Check":{"CheckID":"health","TTL":"1h"},`+withSidecar+`}`, tokenHeader, testenv.RootToken)
	l.restart()
	for _, id := range []string{"health", "s"} {
		testenv.WantText(t, l.want(403, register, `{"Name":"shop","Check":{"CheckID":"`+id+`","TTL":"1h"}}`, tokenHeader, shop), "choose another")
		if check := l.agent.Check(t, id); check.ServiceID == "shop" {
			t.Errorf("the agent has %+v", check)
		}
	}
	for _, name := range []string{"shop", "shop-v2"} {
		l.want(200, register, `{"Name":"`+name+`","Check":{"CheckID":"own","TTL":"1h"}}`, tokenHeader, shop)
	}
}

func TestANodeIsNotMovedUnderServicesThatItsTokenCannotSee(t *testing.T) {
	l := newCatalogLab(t, testenv.AgentOptions{ACLs: true})
	_, err := l.agent.Catalog().Register(&api.CatalogRegistration{Node: "far", Address: "10.0.0.1", Service: &api.AgentService{Service: "secret"}}, nil)
	testenv.Must(t, err)
	token := l.agent.Token(t, "nodes", `node "far" { policy = "write" }`).SecretID
	for line, body := range map[string]string{
		putCatalog: `{"Node":"far","Address":"192.0.2.1"}`,
		putTxn:     `[{"Node":{"Verb":"set","Node":{"Node":"far","Address":"192.0.2.1"}}}]`,
	} {
		if answer := l.want(403, line, body, tokenHeader, token); answer != "Permission denied" {
			t.Errorf("a token that may not see the service is told %q", answer)
		}
	}
	l.want(200, putCatalog, `{"Node":"far","Address":"10.0.0.2"}`, tokenHeader, token)
}

// DNS answers with lan_ipv4 in place of the node's address.
func TestHooksSeeTheTaggedAddressesOfANodeInTheCatalog(t *testing.T) {
	l := newCatalogLab(t, testenv.AgentOptions{})
	l.setPolicy(`deny contains "outside" if startswith(input.node.tagged_addresses.lan_ipv4, "192.")`)
	const outside = `"Address":"10.0.0.1","taggedaddresses":{"lan_ipv4":"192.0.2.1"}`
	l.want(403, putCatalog, `{"Node":"a",`+outside+`,"Service":{"Service":"db"}}`)

	l.want(200, putCatalog, `{"Node":"a",`+outside+`}`)
	l.want(403, putCatalog, `{"Node":"a","SkipNodeUpdate":true,"Service":{"Service":"db"}}`)

	l.want(200, putCatalog, `{"Node":"b","Address":"10.0.0.1","Service":{"Service":"db"}}`)
	l.want(403, putCatalog, `{"Node":"b",`+outside+`}`)
	l.want(403, putTxn, `[{"Node":{"Verb":"set","Node":{"Node":"b",`+outside+`}}}]`)
	l.want(200, putCatalog, `{"Node":"b","Address":"10.0.0.1","TaggedAddresses":{"lan_ipv4":"10.0.0.2"}}`)
}

func TestCatalogWritesToANodeThatNoURLReachesAreJudged(t *testing.T) {
	l := newCatalogLab(t, testenv.AgentOptions{})
	l.setPolicy(`deny contains "outside" if startswith(input.node.address, "192.")`)
	l.want(200, putCatalog, `{"Node":"/a","Address":"10.0.0.1","Service":{"Service":"db"}}`)
	l.want(403, putCatalog, `{"Node":"/a","Address":"192.0.2.1"}`)
	l.want(200, putCatalog, `{"Node":"a","Address":"192.0.2.1"}`)
	l.want(200, putCatalog, `{"Node":"/a","SkipNodeUpdate":true,"Service":{"Service":"web"}}`)
}
