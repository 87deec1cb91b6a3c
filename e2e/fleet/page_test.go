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

// look checks a page at a desktop's width and a phone's.
func look(b *testenv.Browser, name string) {
	if *screenshots == "" {
		b.Look("", 1240)
	} else {
		b.Look(filepath.Join(*screenshots, name), 1240)
	}
}

func TestTheFleetsPageFollowsARollout(t *testing.T) {
	t.Parallel()
	b, d := testenv.NewBrowser(t), newDatacenter(t, 1, 3)
	// The second candidate stays away until the first leads.
	d.members[1].process.Stop(t)
	d.hideOtherNodesFrom(d.members[2])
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
	b.AwaitText("#findings", "Old_Cron new violation fleet/naming", "Old_Cron on node2")
	b.AwaitText("#stale", "not known to be dead: critical postgres on retired-db")

	d.derive("v1", "v2", `policy "meta" {}`)
	rollout := d.begin("fleet", "apply", "v2", signed, "--yes", "--stages=50,100", "--watch=1h", "--note=<b>meta</b>")
	b.AwaitText("#rollout", "Note: <b>meta</b>", "is being rolled out", "50%", "2 running it", "1 in a later stage")
	b.AwaitText("#releases", "on 2 members (staged)", first+" on 1 member (the one before)")
	b.AwaitText("#coordinator", "This node is the coordinator")
	b.Await(`[...document.querySelectorAll(".bar rect")].map(r => Math.round(3 * r.getBoundingClientRect().width / r.ownerSVGElement.clientWidth))`, "2,0,1")
	look(b, "rollout")
	for link, want := range map[string]string{".legend li:last-child a": "1", "#releases a": "2"} {
		b.Click(link)
		b.Await(`location.search != "" && document.querySelectorAll("#members tbody tr").length`, want)
		b.Open(coordinator)
	}
	testenv.Must(t, d.members[1].Agent.Agent().ServiceRegister(&api.AgentServiceRegistration{ID: "<i id=injected>", Name: "Old_Cron"}))
	b.AwaitText("#findings", "<i id=injected> on node2")
	b.Await(`document.getElementById("injected")`, "null")
	b.Type("#filter", "node3")
	b.Await(`[...document.querySelectorAll("#members td:first-child")].map(e => e.innerText)`, "node3")

	t.Log("a plain member whose token reads only its own node says what that hides")
	if d.members[2].client(t).ServiceRegister(&api.AgentServiceRegistration{Name: "Bad_Name"}) == nil {
		t.Fatal("a bad name is admitted")
	}
	b.Open(plain)
	b.AwaitText("#unseen", "this is not the whole fleet", "only on the coordinator's page")
	b.AwaitText("#counts", "? registered", "? new violations", "1 refused")
	b.AwaitText("#services", "Bad_Name denied")
	b.AwaitText("#rollout", "50%", "How many others do cannot be seen")
	b.AwaitText("#coordinator", "may not read who the coordinator is")
	look(b, "member")
	b.Open(plain + "?is=critical")
	b.AwaitText("#report", "cannot be seen from here")

	t.Log("a rollback, and a member that stops")
	b.Open(coordinator)
	rollout.Signal(t, os.Interrupt)
	rollout.Wait()
	b.AwaitText("#rollout", "has halted at 50%")
	b.Await(`document.title.includes("the roll-out has halted")`, "true")
	d.run(0, "fleet", "rollback", signed, "--yes")
	d.members[1].process.Stop(t)
	testenv.Must(t, d.members[1].Agent.Agent().UpdateTTL("registrar:default", "", "fail")) // as its TTL would in 30 s
	b.AwaitText("#rollout", "2 running it")
	b.AwaitText("#members", "node2 down", "it is not running")
	b.AwaitText("#readiness", "1 member is down")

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
	b.AwaitText(".unread", "cannot be read", "403")
	b.Open(coordinator)
	d.Servers[0].Stop()
	b.AwaitText(".unread", "The members and refusals cannot be read, so this shows how things stood")
	b.AwaitText("#readiness", "the datacenter cannot be read")
	b.AwaitText("#members", "client", "node2", "node3")
	look(b, "away")
	if complaints := b.Complaints(); len(complaints) > 0 {
		t.Errorf("the console has %q", complaints)
	}
}
