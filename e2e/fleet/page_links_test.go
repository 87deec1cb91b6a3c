package fleet

import (
	"encoding/json"
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// awkward means something in an address and in a page.
const awkward = `R&D #1 "é" <i>`

// ofTeam registers a service past the policies. An empty health is no check.
func ofTeam(t *testing.T, m *member, team, name, id, health string) {
	r := &api.AgentServiceRegistration{ID: id, Name: name, Port: 8080, Meta: map[string]string{"team": team}}
	if health != "" {
		r.Check = &api.AgentServiceCheck{TTL: "1h", Status: health}
	}
	testenv.Must(t, m.Agent.Agent().ServiceRegister(r))
}

// coordinatorsPage makes the first member the coordinator.
func (d *datacenter) coordinatorsPage() string {
	d.members[1].process.Stop(d.t)
	page := d.withPage(d.members[0])
	d.members[0].process.AwaitLog(d.t, "now the coordinator", 1)
	d.start(d.members[1])
	d.await("every member is back", func(s status) bool { return len(s.Members) == len(d.members) && s.troubled() == 0 })
	return page
}

// countListed goes through the pages of the open list, and adds up what its rows stand for.
func countListed(t *testing.T, b *testenv.Browser) (sum int) {
	for {
		var page struct {
			Sum  int
			Next string
		}
		testenv.Must(t, json.Unmarshal([]byte(b.Eval(`JSON.stringify({next: document.querySelector("[rel=next]")?.href,
			sum: [...document.querySelectorAll("#report tbody tr")].reduce((sum, row) => sum + Number(row.dataset.instances ?? 1), 0)})`)), &page))
		if sum += page.Sum; page.Next == "" {
			return sum
		}
		b.Open(page.Next)
	}
}

func TestEveryCountOnTheFleetsPageLeadsToWhatItCounts(t *testing.T) {
	t.Parallel()
	b, d := testenv.NewBrowser(t), newDatacenter(t, 1, 2)
	home := d.coordinatorsPage()
	old := func(team string, names ...string) {
		for i, name := range names {
			ofTeam(t, d.members[i%2], team, name, name, "")
		}
	}
	old("billing", "Billing_API", "Invoice_PDF", "Tax_Rates", "Ledger_Sync")
	old("search", "Search_V1", "Indexer_Old", "Crawler_EU", "Crawler_US", "Ranker_B")
	old("media", "Thumb_Nailer", "Video_In")
	old("", "Old_Cron")
	d.write("v1/registrar.hcl", strings.Replace(string(testenv.ReadFile(t, d.dir+"/v1/registrar.hcl")), `"naming" {}`, `"naming" { mode = "ratchet" }`, 1))
	testenv.Eventually(t, "the catalog has the old services", func() bool {
		names, _, _ := d.Client.Catalog().Services(nil)
		return len(names) == 15
	})
	d.apply("v1")
	d.awaitAll()
	old("billing", "Refund_Worker", "Dunning_Job", "Payout_V2")
	old("search", "Suggest_Beta")
	for i := range 60 {
		name := fmt.Sprint("shard-", i)
		testenv.Must(t, d.members[i%2].client(t).ServiceRegister(&api.AgentServiceRegistration{Name: name, Meta: map[string]string{"team": "storage"}}))
	}
	ofTeam(t, d.members[0], "media", "transcode", "transcode-1", api.HealthPassing)
	ofTeam(t, d.members[1], "media", "transcode", "transcode-2", api.HealthCritical)
	if d.members[1].client(t).ServiceRegister(&api.AgentServiceRegistration{Name: "Orders_API", Meta: map[string]string{"team": "shop"}}) == nil {
		t.Fatal("a bad name is admitted")
	}
	b.Open(home)
	b.AwaitText("#counts", "80 registered", "1 critical", "0 stale", "1 refused", "18 ungoverned", "12 known violations", "4 new violations")
	b.AwaitText("#teams li", "billing 3 new 4 known")
	b.AwaitText("#services tbody tr", "Orders_API denied")
	look(b, "fleet")

	ofTeam(t, d.members[0], awkward, awkward, awkward, "")
	b.AwaitText("#teams", awkward+" 1 new")
	var links map[string]int
	testenv.Must(t, json.Unmarshal([]byte(b.Eval(
		`JSON.stringify(Object.fromEntries([...document.querySelectorAll("a[data-count]")].map(a => [a.href, Number(a.dataset.count)])))`)), &links))
	kinds := map[string]bool{}
	for link, want := range links {
		b.Open(link)
		if got := countListed(t, b); got != want {
			t.Errorf("%s lists %d, and its link says %d", link, got, want)
		}
		parsed, err := url.Parse(link)
		testenv.Must(t, err)
		for name := range parsed.Query() {
			kinds[name] = true
		}
	}
	for _, kind := range []string{"is", "team", "member", "node", "hook", "release", "phase"} {
		if !kinds[kind] {
			t.Errorf("no count leads to a list by %s", kind)
		}
	}

	t.Log("a bar leads to its violations, and those to the answer of why")
	b.Open(home)
	b.Click("#teams li rect.known")
	b.AwaitText("#findings", "findings 4", "Billing_API known violation")
	b.Type("#filter", "tax")
	b.AwaitText("#findings", "findings 1", "Tax_Rates")
	b.Await("location.search", "?is=known_violations&team=billing&q=tax")
	b.Type("#findings td a", "\uE007") // Enter
	b.AwaitText("#why", "Tax_Rates 1 healthy", "bypasses the policies", ":8080")
	b.AwaitText("#findings", "tax-rates")
	b.Open(home)
	b.Click("#services td a")
	b.AwaitText("#why", "Orders_API 1 denied", "on node2", "orders-api")
	look(b, "why")
	b.Open(home + "?" + url.Values{"team": {awkward}}.Encode())
	b.AwaitText("#counts", "1 registered", "1 new violation")
	b.Click("#services td a")
	b.AwaitText("#why h2", awkward+" 1 healthy")
	b.Await(`document.querySelector("#live i")`, "null")
	b.Open(home + "?team=")
	b.AwaitText("#services", "Old_Cron healthy 1 no team")
	look(b, "team")
	b.Open(home)
	b.Click("#services .rest")
	b.AwaitText("#services .paging", "1 to 50 of 80")
	b.Open(home + "?q=no-such-thing")
	b.AwaitText("#report", "Nothing that can be seen from here matches")

	t.Log("a phone has the condition, the counts and the worst team on its first screen")
	b.Open(home)
	b.Emulate(390, 844, "light")
	b.AwaitText("#condition", "1 instance is refused", "5 new violations")
	b.Await(`document.querySelector("#teams li").getBoundingClientRect().bottom < innerHeight`, "true")
	if complaints := b.Complaints(); len(complaints) > 0 {
		t.Errorf("the console has %q", complaints)
	}
}

func TestTheRemovalCommandsOnTheFleetsPage(t *testing.T) {
	t.Parallel()
	b, d := testenv.NewBrowser(t), newDatacenter(t, 1, 2)
	home, own, other := d.coordinatorsPage(), d.members[0], d.members[1]
	// Each is dead on one node, and has a healthy namesake on the other.
	deadOn := map[string]*member{"cache": own, "mq@10.1.1.4:5672": other, `it's  "$(x)" \`: other}
	for id, dead := range deadOn {
		for _, m := range d.members {
			ofTeam(t, m, "shop", "queue", id, map[bool]string{true: api.HealthCritical, false: api.HealthPassing}[m == dead])
		}
	}
	_, err := d.Client.Raw().Write("/v1/catalog/register", json.RawMessage(`{"Node": "retired-db", "Address": "192.0.2.1",
		"Service": {"ID": "pg@192.0.2.1:5432", "Service": "queue"}, "Check": {"Name": "pg", "ServiceID": "pg@192.0.2.1:5432", "Status": "critical"}}`), nil, nil)
	testenv.Must(t, err)
	b.Open(home)
	b.AwaitText("#counts", "9 registered", "4 critical", "0 stale")

	t.Log("`registrar stale` stores what it saw, and hours pass")
	d.onNode(own, "stale")
	stored, err := filepath.Glob(own.dir + "/*/stale/v1/*.json")
	if err != nil || len(stored) != 1 {
		t.Fatal(stored, err)
	}
	aged := regexp.MustCompile(`"\d{4}-[^"]+Z"`).ReplaceAllString(string(testenv.ReadFile(t, stored[0])), `"2020-01-01T00:00:00Z"`)
	testenv.WriteFile(t, stored[0], aged)
	b.AwaitText("#counts", "4 stale")
	look(b, "stale")

	type shown struct{ Command, RunOn string }
	commandsAt := func(address string) (commands []shown) {
		b.Open(address)
		testenv.Must(t, json.Unmarshal([]byte(b.Eval(`JSON.stringify([...document.querySelectorAll(".command")].map(
			pre => ({command: pre.innerText, runOn: pre.previousElementSibling.querySelector("b").innerText})))`)), &commands))
		return commands
	}
	commands := commandsAt(home + "?why=queue")
	if listed := commandsAt(home + "?view=stale"); len(commands) != 4 || len(listed) != 4 {
		t.Fatalf("the commands are %q, and in the list %q", commands, listed)
	}
	// On each host, the same address is that host's own agent.
	runOn := func(m *member, command string) *testenv.Process {
		env := []string{testenv.PathWith(t, "consul", "curl"), "CHECKPOINT_DISABLE=1", "no_proxy=*", "CONSUL_HTTP_ADDR=" + m.Address, "CONSUL_HTTP_TOKEN=" + testenv.RootToken}
		return testenv.Start(t, d.dir, env, "sh", "-c", strings.ReplaceAll(command, own.Address, m.Address))
	}
	for _, c := range commands {
		right, wrong := own, other
		if c.RunOn == other.name {
			right, wrong = other, own
		}
		if strings.Contains(c.Command, "agent/checks") { // the catalog is the same on every host
			runOn(wrong, c.Command).Wait()
		}
		if p := runOn(right, c.Command); p.Wait() != 0 {
			t.Errorf("%s on %s: %s", c.Command, c.RunOn, p.Stderr())
		}
	}
	for id, dead := range deadOn {
		for _, m := range d.members {
			if isGone := m.Service(t, id) == nil; isGone != (m == dead) {
				t.Errorf("%s on %s: gone is %t", id, m.name, isGone)
			}
		}
	}
	b.Open(home)
	b.AwaitText("#counts", "5 registered", "5 healthy", "0 stale")
	b.Await(`document.querySelectorAll(".command").length`, "0")
}
