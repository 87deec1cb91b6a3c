package fleet

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

var screenshots = flag.String("screenshots", "", "write the fleet's page into this `folder`; fleet-light.png is docs/fleet.png")

// withPage restarts a member with its admin listener on a port, and returns the address of the fleet's page.
func (d *datacenter) withPage(m *member) string {
	address := testenv.FreeAddress(d.t)
	m.process.Stop(d.t)
	d.start(m, "--admin-addr="+address)
	m.process.AwaitLog(d.t, " started: ", 1)
	return "http://" + address + "/fleet"
}

func TestTheFleetsPageFollowsARollout(t *testing.T) {
	t.Parallel()
	b, d := testenv.NewBrowser(t), newDatacenter(t, 1, 3)
	look := func(name string) {
		if *screenshots == "" {
			b.Look("", 1240)
		} else {
			b.Look(filepath.Join(*screenshots, name), 1240)
		}
	}
	// The second candidate stays away until the first leads.
	d.members[1].process.Stop(t)
	coordinator, plain := d.withPage(d.members[0]), d.withPage(d.members[2])
	d.members[0].process.AwaitLog(t, "now the coordinator", 1)
	d.start(d.members[1])
	d.await("every member is back", func(s status) bool { return len(s.Members) == 3 && s.troubled() == 0 })

	testenv.Must(t, d.members[1].Agent.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "Old_Cron"}))
	_, err := d.Client.Raw().Write("/v1/catalog/register", json.RawMessage(`{"Node": "retired-db", "Address": "192.0.2.1", "Service": {"Service": "postgres"},
		"Check": {"Name": "postgres", "ServiceID": "postgres", "Status": "critical"}}`), nil, nil)
	testenv.Must(t, err)
	d.apply("v1")
	first := d.awaitAll()[:12]
	testenv.Must(t, d.members[2].client(t).ServiceRegister(routed("shop", "shop.example.com")))

	b.Open(coordinator)
	b.AwaitText("#rollout", "Release "+first+" is in force", "3 running it")
	b.AwaitText("#ungoverned", "retired-db")
	b.AwaitText("#claims", "shop.example.com", "fleet/routes", "shop on node3")
	b.AwaitText("#findings", "fleet/naming Old_Cron denied", "Old_Cron on node2")
	b.AwaitText("#stale", "retired-db postgres not known to be dead, critical")

	d.derive("v1", "v2", `policy "meta" {}`)
	rollout := d.begin("fleet", "apply", "v2", signed, "--yes", "--stages=50,100", "--watch=1h")
	b.AwaitText("#rollout", "Rolling out", "stage 50%", "2 running it", "1 in a later stage")
	b.AwaitText("#releases", "on 2 being rolled out", first+" on 1 the one before", "This node is the coordinator")
	b.Await(`[...document.querySelectorAll(".bar rect")].map(r => Math.round(3 * r.getBoundingClientRect().width / r.parentNode.clientWidth))`, "2,0,1")
	look("fleet")
	testenv.Must(t, d.members[1].Agent.Agent().ServiceRegister(&api.AgentServiceRegistration{ID: "<i id=injected>", Name: "Old_Cron"}))
	b.AwaitText("#findings", "<i id=injected> on node2")
	b.Await(`document.getElementById("injected")`, "null")
	b.Type("#filter", "node3")
	b.Await(`[...document.querySelectorAll("#members td:first-child")].map(e => e.innerText)`, "node3")

	t.Log("a plain member says what its token hides")
	b.Open(plain)
	b.AwaitText("#partial", "This is not the whole fleet")
	b.AwaitText("#rollout", "stage 50%", "How many others do cannot be seen")
	b.AwaitText("#ungoverned", "cannot be seen")
	b.AwaitText("#coordinator", "may not read who the coordinator is")
	look("member")

	t.Log("a rollback, and a member that stops")
	b.Open(coordinator)
	rollout.Signal(t, os.Interrupt)
	rollout.Wait()
	d.run(0, "fleet", "rollback", signed, "--yes")
	d.members[1].process.Stop(t)
	testenv.Must(t, d.members[1].Agent.Agent().UpdateTTL("registrar:default", "", "fail")) // as its TTL would in 30 s
	b.AwaitText("#rollout", "is undone", "2 running it")
	b.AwaitText("#members", "1 with problems", "it is not running")

	t.Log("a token that is gone, and a catalog that is away")
	tokens, _, err := d.Client.ACL().TokenList(nil)
	testenv.Must(t, err)
	for _, token := range tokens {
		if len(token.Policies) > 0 && strings.HasPrefix(token.Policies[0].Name, "node3-member") {
			_, err = d.Client.ACL().TokenDelete(token.AccessorID, nil)
			testenv.Must(t, err)
		}
	}
	b.Open(plain)
	b.AwaitText("#unread", "The fleet cannot be read", "403")
	b.Open(coordinator)
	d.Servers[0].Stop()
	b.AwaitText("#unread", "The fleet cannot be read, so members and nodes are as they were")
	b.AwaitText("#members", "client", "node2", "node3")
	look("away")
	if complaints := b.Complaints(); len(complaints) > 0 {
		t.Errorf("the console has %q", complaints)
	}
}
