package fleet

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

const shopRules = `service_prefix "shop-" { policy = "read" }
`
const everyNode = `node_prefix "" { policy = "read" }
`

// developer has a token and an address, and no configuration.
type developer struct {
	*datacenter
	address, token, admin string
}

func (d *datacenter) developer(name, rules, address string) developer {
	return developer{d, address, d.Client.Token(d.t, name, rules).SecretID, "off"}
}

// why asks until the answer has some words, since refusals and the catalog follow in a moment.
func (v developer) why(exit int, args string, words ...string) (output string) {
	v.t.Helper()
	env := []string{"CONSUL_HTTP_ADDR=" + v.address, "CONSUL_HTTP_TOKEN=" + v.token, "REGISTRAR_ADMIN_ADDR=" + v.admin, "XDG_CACHE_HOME=" + v.dir}
	var got int
	if !testenv.Poll(func() bool {
		p := testenv.Start(v.t, v.dir, env, append([]string{program, "why"}, strings.Fields(args)...)...)
		got, output = p.Wait(), p.Stdout()+p.Stderr()
		for _, word := range words {
			if !strings.Contains(output, word) {
				return false
			}
		}
		return got == exit
	}) {
		v.t.Fatalf("why %s ended with %d; want %d and %q:\n%s", args, got, exit, words, output)
	}
	v.t.Log(output)
	return output
}

func TestWhyFromAnotherNode(t *testing.T) {
	t.Parallel()
	d := newDatacenter(t, 1, 2)
	here, there := d.members[0], d.members[1]
	d.write("v1/policy.d/why.rego", `package registrar.why
		deny contains "port 23 is telnet; choose another" if input.service.port == 23
		set.name := "shop-new" if input.service.name == "shop-old"
		set.name := "pay-moved" if input.service.name == "shop-moved"`)
	d.apply("v1")
	d.awaitAll()
	service := func(name string, port int) string {
		return fmt.Sprintf("service {\nname = %q\nid = \"%[1]s-1\"\nport = %d\nmeta { team = \"shop\" }\n}\n", name, port)
	}
	d.declare(here, "shop", service("shop-web", 80))
	d.declare(there, "shop", service("shop-web", 23)+service("shop-old", 23)+service("shop-moved", 23)+service("pay-api", 23))
	inCatalog := func(node, name, id string) {
		body := fmt.Sprintf(`{"Node": %q, "Address": "192.0.2.1", "Service": {"Service": %q, "ID": %q},
			"Check": {"CheckID": "c-%[3]s", "Name": "alive", "ServiceID": %[3]q, "Status": "critical"}}`, node, name, id)
		if status, answer := testenv.Request(t.Context(), "PUT", here.Address+"/v1/catalog/register", body, "X-Consul-Token", testenv.RootToken); status != 200 {
			t.Fatal(answer)
		}
	}
	for i := range 30 {
		inCatalog(fmt.Sprint("vm", i), "shop-db", fmt.Sprint("shop-db-", i))
	}
	inCatalog("vm0", "shop-a//b?", "odd")

	shop := d.developer("shop", shopRules+everyNode, here.gateway)
	const refused = "denied on node2: shop-web-1"
	for _, name := range []string{"shop-web", "SHOP-Web", "shop-web-1", "shop-web-sidecar-proxy"} {
		shop.why(1, name, name+": 1 denied, 1 healthy\n", refused, "port 23 is telnet; choose another", "healthy on client")
	}
	shop.why(1, "shop-web --format=json", `"condition": "denied"`, `"unseen": []`)
	shop.why(1, "shop-old", "as the service shop-new", "telnet")
	shop.why(1, "shop-new", "telnet")
	shop.why(1, "shop-a//b?", "critical on vm0: odd")
	shop.why(2, "shop-wbe", "shop-wbe: never submitted", "near names: shop-web")
	if output := shop.why(1, "shop-db", "30 critical; 30 ungoverned", "30 instances, such as"); strings.Count(output, "\n") > 5 {
		t.Errorf("instances that say the same are not grouped:\n%s", output)
	}

	// Nothing of another team.
	existing, missing := shop.why(2, "pay-api", "may not read"), shop.why(2, "pay-xyz")
	if strings.ReplaceAll(existing, "pay-api", "pay-xyz") != missing {
		t.Errorf("%q differs from %q", existing, missing)
	}
	if output := shop.why(2, "shop-moved", "not found in what could be seen"); strings.Contains(output, "pay-") || strings.Contains(output, "telnet") {
		t.Errorf("a renamed service is shown:\n%s", output)
	}
	otherCase := d.developer("case", `service "PAY-API" { policy = "read" }`, here.gateway)
	route := here.gateway + "/v1/registrar/refusals?name="
	for _, c := range []struct {
		query  string
		header []string
		status int
		lists  int
	}{
		{"shop-web", []string{"X-Consul-Token", shop.token}, 200, 1},
		{"shop-web", []string{"Authorization", "Bearer " + shop.token}, 200, 1},
		{"shop-web&token=" + shop.token, nil, 200, 1},
		{"shop-web", nil, 403, 0},
		{"shop-web", []string{"X-Consul-Token", "6f1c0000-0000-0000-0000-000000000000"}, 403, 0},
		{"pay-api&token=" + shop.token, []string{"X-Consul-Token", testenv.RootToken}, 403, 0},
		{"PAY-API&token=" + otherCase.token, nil, 200, 0},
		{"&token=" + shop.token, nil, 400, 0},
	} {
		status, body := testenv.Request(t.Context(), "GET", route+c.query, "", c.header...)
		var answer struct{ Members []struct{} }
		_ = json.Unmarshal([]byte(body), &answer) // a refusal is text
		if status != c.status || len(answer.Members) != c.lists || strings.Contains(body, "origin") {
			t.Errorf("%+v: %d %s", c, status, body)
		}
	}

	// Other tokens and addresses.
	noNodes := d.developer("no-nodes", shopRules, here.gateway)
	noNodes.why(2, "shop-db", "not found in what could be seen", "the name is registered")
	noNodes.why(1, "shop-web", refused, "not seen: instances on nodes")

	plain := shop
	plain.address = here.Address
	plain.why(2, "shop-new", "not found in what could be seen", "set CONSUL_HTTP_ADDR to a registrar's gateway", `key_prefix "registrar/v1/refusals/"`)
	plain.admin = "unix://" + there.dir + "/admin.sock"
	plain.why(1, "shop-web", refused, "not seen: refusals on other nodes")
	plain.why(2, "pay-api", "may not read")

	const lists = `key_prefix "registrar/v1/refusals/" { policy = "list" }
			service "registrar" { policy = "read" }`
	direct := d.developer("direct", shopRules+everyNode+lists, here.Address)
	direct.why(1, "shop-web", refused)
	direct.why(2, "shop-none", "never submitted")
	direct.why(2, "pay-api", "may not read")

	// A gateway whose token has the policy of the last release says what it cannot see.
	env := there.env
	there.env = append(slices.Clone(env), "CONSUL_HTTP_TOKEN="+d.Client.Token(t, "earlier", strings.ReplaceAll(earlierMemberRules, "NODE", there.name)).SecretID)
	d.restartAs(there, program)
	narrow := shop
	narrow.address = there.gateway
	narrow.why(1, "shop-web", refused, "not seen: ")
	narrow.why(2, "shop-none", "not found in what could be seen", `key_prefix "registrar/v1/refusals/"`)
	there.env = env
	d.restartAs(there, program)

	// A member that is silent, and a node that has failed.
	d.declare(there, "cart", service("shop-cart", 80))
	shop.why(0, "shop-cart", "shop-cart: 1 healthy\n")
	there.process.Stop(t)
	there.Stop()
	shop.why(1, "shop-cart", "stale on node2", "agent has failed")
	shop.why(1, "shop-new", "last word of the registrar on node2")
	_, err := d.Client.KV().DeleteTree("registrar/v1/refusals/node2/", nil)
	testenv.Must(t, err)
	shop.why(2, "shop-new", "not found in what could be seen", "not every member has published")
}
