package e2e

import (
	"flag"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

var screenshots = flag.String("screenshots", "", "write the status page into this `folder`; status-light.png is docs/status.png")

// shown is the rows of the page, and retype the keys that select all of an input.
const shown, retype = `[...document.querySelectorAll(".service .id")].map(e => e.textContent)`, "\uE009a\uE000"

func row(id string) string { return `[data-key$=" ` + id + `"]` }

// editsOf is who edited a field of the open row, and how.
func editsOf(field string) string {
	return `[...[...document.querySelectorAll("[open] tr")].find(r => r.cells[0].innerText == "` + field + `")?.querySelectorAll(".edits div") ?? []].map(e => e.innerText).join("; ")`
}

func look(b *testenv.Browser, name string) {
	if *screenshots == "" {
		b.Look("", 950)
	} else {
		b.Look(filepath.Join(*screenshots, name), 985)
	}
}

func TestThePageListsSearchesAndLinks(t *testing.T) {
	t.Parallel()
	b := testenv.NewBrowser(t)
	r, _ := everyState(t, nil)
	b.Open("http://" + r.admin)
	b.Await(shown, "cache,db,billing,_nomad-task-batch,search,orders,web")
	b.Type(row("web")+" summary", "\n")
	b.Await(editsOf("address"), `shop ~ "203.0.113.7"`)
	b.Await(editsOf("tags"), `shop + "team-shop"`)
	look(b, "status")
	b.Emulate(390, 800, "light")
	b.Await(`[...document.querySelectorAll("[open] .changed td")].every(cell => cell.offsetWidth > 300)`, "true")

	t.Log("an update keeps the focus and the open row, and counts what a state hides")
	r.write("services/page.hcl", `service { name = "access-denied-page", meta { team = "shop" } }`)
	r.write("services/more.hcl", `service { name = "mail" }`)
	b.AwaitText("form", "2 denied 1 retained 1 held 1 critical 3 synced")
	b.Await(`document.activeElement.parentElement.matches('`+row("web")+`[open]')`, "true")
	b.AwaitText(row("web"), "203.0.113.7:8080")
	b.Click("#count-denied")
	b.Await(shown, "db,mail")

	t.Log("a search is in the address, and the next looks at every service again")
	b.Type("#count-held", "/")
	b.Await(`document.activeElement.id`, "filter")
	b.Type("#filter", retype+"ORDERS gateway")
	b.Await(shown, "orders")
	b.Await(`location.search`, "?q=ORDERS+gateway")
	b.AwaitText(row("orders"), "caller listener default; address 127.0.0.1")
	b.Type("#filter", retype+"team-pay")
	b.Await(shown, "billing")
	r.write("services/pay.hcl", `service { name = "refunds", meta { team = "pay" } }`)
	b.Await(shown, "billing,refunds")
	b.Await(`[document.activeElement.id, document.activeElement.value]`, "filter,team-pay")
	b.Open(b.Eval(`document.querySelector('` + row("refunds") + ` .permalink').href`))
	b.Await(shown, "refunds")
	b.AwaitText("[open]", "services/pay.hcl:1")
	b.Type("#filter", "nonesuch")
	b.AwaitText("#nothing", "No service matches")

	t.Log("every value is escaped")
	const markup = `"'></script></style></td><img src=x id=injected>{{.}}`
	_ = r.gateway().ServiceRegister(&api.AgentServiceRegistration{ID: markup, Name: markup, Tags: []string{markup}, Meta: map[string]string{markup: markup}})
	r.write("services/<b id=injected>.hcl", markup)
	b.Type("#filter", retype+markup+"\n")
	b.Await(shown, markup)
	b.AwaitText("#problems", "<b id=injected>")
	b.Await(`document.getElementById("injected")`, "null")
	b.Open(b.Eval(`document.querySelector(".permalink").href`))
	b.Await(shown, markup)
	b.Await(`document.getElementById("injected")`, "null")
	b.Await(`performance.getEntriesByType("resource").every(r => r.initiatorType == "fetch" && r.name.startsWith(location.origin))`, "true")
	if complaints := b.Complaints(); len(complaints) > 0 {
		t.Errorf("the console has %q", complaints)
	}
}

func TestThePageNamesEachCause(t *testing.T) {
	t.Parallel()
	b, agent := testenv.NewBrowser(t), testenv.Consul(t, testenv.AgentOptions{})
	hook := func(name, rules string) string { return "package registrar." + name + "\n" + rules }
	p := newProject(t, agent.Address, map[string]string{
		"registrar.hcl":    "policy_paths = [\"policy.d\"]\nsource \"file\" \"apps\" { paths = [\"services\"] }",
		"policy.d/a.rego":  hook("a", `add_tags contains "one"`+"\n"+`set.tagged_addresses.lan := {"address": "10.0.0.1", "port": 1}`),
		"policy.d/b.rego":  hook("b", `add_tags contains "two"`+"\n"+`set.tagged_addresses.wan := {"address": "10.0.0.2", "port": 2}`),
		"policy.d/c.rego":  hook("c", `remove_tags contains "old"`+"\n"+`set.name := "shop-front" if input.service.name == "web"`),
		"policy.d/d.rego":  portClaims,
		"services/web.hcl": `service { name = "web", port = 80, tags = ["old"], check { ttl = "1h", status = "passing" } }`,
		"services/api.hcl": `service { name = "api", port = 81, connect { sidecar_service { check { id = "proxy", ttl = "1h", status = "passing" } } } }`,
	})
	r := p.daemon("--config=registrar.hcl")
	r.await(map[string]string{"web": "synced", "api": "synced"})
	ask := func(exit int, id string) string { return r.run(exit, "status", "--admin-addr", r.admin, id) }

	b.Emulate(1200, 900, "light")
	b.Open("http://" + r.admin + "/?id=shop-front")
	b.Await(editsOf("tags"), `a + "one"; b + "two"; c - "old"`)
	b.Await(editsOf("tagged_addresses.lan.address"), `a + "10.0.0.1"`)
	b.Await(editsOf("tagged_addresses.wan.address"), `b + "10.0.0.2"`)
	b.AwaitText(row("web"), `claims ports "port 80"`)
	testenv.WantText(t, ask(0, "shop-front"), "web: synced")
	testenv.WantText(t, ask(2, "two"), "it is a tag of api, web")

	b.Open("http://" + r.admin + "/?open=apps+web")
	testenv.Must(t, agent.Agent().UpdateTTL("service:web", "http://bob:hunter2@db/: connection refused", "fail"))
	testenv.Must(t, agent.Agent().UpdateTTL("proxy", "", "fail"))
	b.AwaitText(row("web"), `check "service:web" is critical`, "connection refused")
	b.AwaitText(row("api"), `critical apps critical`, `its sidecar's check "proxy" is critical`)
	testenv.WantText(t, ask(0, "web"), "connection refused")

	testenv.Must(t, agent.Agent().EnableServiceMaintenance("api", "draining"))
	b.AwaitText(row("api"), "in maintenance: draining")
	testenv.Must(t, agent.Agent().UpdateTTL("service:web", "", "pass"))
	testenv.Must(t, agent.Agent().EnableNodeMaintenance("new kernel"))
	b.AwaitText(row("web"), "maintenance apps critical", "its node is in maintenance: new kernel")
	testenv.WantText(t, r.run(0, "status", "--admin-addr", r.admin), "its node is in maintenance: new kernel", "2 synced; 2 maintenance")
	testenv.Must(t, agent.Agent().DisableNodeMaintenance())

	good := string(testenv.ReadFile(t, r.path("services/web.hcl")))
	r.write("services/web.hcl", `service { name = "web", port = 8080`)
	b.AwaitText(row("web"), "unread apps passing", "the edit is not in force: services/web.hcl:1", "As last read")
	if other := r.status().Select("api")[0]; other.Unread != "" {
		t.Errorf("a service of a sound file is unread: %s", other.Unread)
	}
	look(b, "causes")
	r.Stop(t)
	r = p.daemon("--config=registrar.hcl")
	b.Open("http://" + r.admin + "/?id=web")
	b.AwaitText(row("web"), "unread", "may be declared by an edit that is not in force: services/web.hcl:1", "registered in consul as shop-front at 127.0.0.1:80")
	r.write("services/web.hcl", good)
	b.AwaitText(row("web"), "synced apps passing")
}

func TestThePageShowsOutages(t *testing.T) {
	t.Parallel()
	b := testenv.NewBrowser(t)
	r, agent := everyState(t, nil)
	b.Open("http://" + r.admin)
	b.Await(`document.title`, "1 in conflict, 3 refused, 1 critical · registrar: default")
	b.AwaitText("#readiness.critical", "3 refused, 1 critical")

	agent.Signal(syscall.SIGSTOP)
	t.Cleanup(func() { agent.Signal(syscall.SIGCONT) })
	b.AwaitText("#notices", "provider consul has not answered")
	b.AwaitText(row("orders"), "unknown gateway unknown")
	b.AwaitText(row("web"), "unknown apps unknown")
	agent.Stop()
	b.AwaitText("#readiness", "not ready")
	b.AwaitText(row("orders"), "pending gateway unknown", "waiting for consul")
	b.AwaitText(row("web"), "pending apps unknown")
	testenv.WantText(t, r.run(1, "status", "--admin-addr", r.admin, "db"), "when consul last answered, ", "s ago: not registered")

	r.Stop(t)
	b.AwaitText("#contact", "Lost contact with registrar")
	b.AwaitText("#readiness", "unknown")
	b.Await(`document.title`, "unknown · registrar: default")
	look(b, "lost")
	r.daemon("--config=registrar.hcl", "--admin-addr="+r.admin)
	b.Await(`document.getElementById("contact").hidden`, "true")
	b.AwaitText("#readiness", "not ready")
	b.Open("http://" + r.admin + "/?id=web")
	b.AwaitText(row("web"), "consul has not been read, so whether it is registered is not known")
	testenv.WantText(t, r.run(0, "status", "--admin-addr", r.admin, "web"), "consul has not been read")
}

func TestThePageShowsBrakes(t *testing.T) {
	t.Parallel()
	b, agent := testenv.NewBrowser(t), testenv.Consul(t, testenv.AgentOptions{})
	p := withTwelveServices(t, agent, movesConfig+"brake {\nmax_moved = \"50%\"\nwithdrawal_delay = \"1h\"\n}")
	r := p.daemon("--config=r.hcl")
	r.awaitTwelveAt(agent, "10.0.0.1")
	b.Open("http://" + r.admin)
	p.write("shop.rego", shopHeader+movingTo("10.0.0.2"))
	b.AwaitText("#hooks", "brake holding")
	b.AwaitText("#problems", "12 of 12 running services", `accept = "`+r.status().Reload.Braked+`"`)

	r.Stop(t)
	r = p.daemon("--config=r.hcl")
	r.awaitTwelveAt(agent, "10.0.0.1")
	b.Open("http://" + r.admin)
	b.AwaitText("#hooks", "brake holding", "These are the last good hooks")
	p.write("services/all.hcl", `service { name = "s0" }`)
	b.AwaitText("#notices", "source apps has withdrawn over half of its services, and the brake holds their removal for 59m more")
}

func TestThePageStaysLightWithTenThousandServices(t *testing.T) {
	t.Parallel()
	b, files := testenv.NewBrowser(t), map[string]string{
		"registrar.hcl":  `source "file" "apps" { paths = ["services"] }` + "\n" + `admin { token_file = "token" }` + "\n" + `policy "compat" { mode = "off" }`,
		"token":          "sesame",
		"services/z.hcl": "service { id = \"zz\", name = \"app\" }\nservice { name = \"zy\", tags = [\"app\"] }",
	}
	for file := range 20 {
		var many strings.Builder
		for i := range 500 {
			fmt.Fprintf(&many, "service { name = \"bulk-%02d-%03d\" }\n", file, i)
		}
		files[fmt.Sprintf("services/%d.hcl", file)] = many.String()
	}
	r := newProject(t, "", files).daemon("--config=registrar.hcl", "--resync=1h")
	b.Open("http://:sesame@" + r.admin)
	b.Await(`document.URL`, "http://"+r.admin+"/")
	b.AwaitText("#more", "1 to 300 of 10002")
	b.Click("#next")
	b.Await(shown+"[0]", "bulk-00-300")
	b.Open("http://" + r.admin + "/?q=bulk-19&from=99999")
	b.AwaitText("#more", "301 to 500 of 500")
	b.Click("#previous")
	b.Await(shown+"[0]", "bulk-19-000")
	if code, update := call(nil, "GET", "http://"+r.admin+"/?live", "Authorization", "Bearer sesame"); code != 200 || len(update) > 250<<10 {
		t.Errorf("an update has the status %d and %d bytes", code, len(update))
	}
	b.Type("#filter", retype+"app")
	b.Await(shown+".slice(0, 3)", "zz,zy,bulk-00-000")
	b.Type("#filter", retype+"bulk-19-499")
	b.Await(shown, "bulk-19-499")

	t.Log("no link has the token, and a new token is asked for")
	b.Await(`[document.URL, ...[...document.links].map(a => a.href)].filter(url => url.includes("sesame"))`, "")
	r.write("token", "barley")
	b.AwaitText("#contact", "The admin token has changed", "Enter the token")
	b.Open("http://:barley@" + r.admin + "/?id=zz#services")
	b.Await(`document.URL`, "http://"+r.admin+"/?id=zz#services")
	b.Type("#filter", "bulk-00-001")
	b.Await(shown, "bulk-00-001")
}
