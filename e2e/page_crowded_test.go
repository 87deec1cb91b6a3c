package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// crowdedNode has 110 services with a warning, 3 that are denied, and 12 with the name redis.
func crowdedNode(t *testing.T) (running, *testenv.Agent) {
	var many strings.Builder
	for i := range 110 {
		fmt.Fprintf(&many, "service { name = \"app-%03d\", tags = [\"legacy\"] }\n", i)
	}
	for i := range 3 {
		fmt.Fprintf(&many, "service { name = \"zombie-%d\", port = 23 }\n", i)
	}
	for i := range 11 {
		fmt.Fprintf(&many, "service { name = \"redis\", id = \"cache-%d\" }\n", i)
	}
	agent := testenv.Consul(t, testenv.AgentOptions{})
	r := newProject(t, agent.Address, map[string]string{
		"registrar.hcl": `policy_paths = ["policy.d"]
			source "file" "apps" { paths = ["services"] }
			policy "tags" { mode = "warn" }`,
		"policy.d/tags.rego":  "package registrar.tags\n" + `deny contains "the tag legacy is going away" if "legacy" in input.service.tags`,
		"policy.d/ports.rego": "package registrar.ports\n" + `deny contains "no telnet" if input.service.port == 23`,
		"services/many.hcl":   many.String(),
		"services/redis.hcl":  `service { name = "redis", port = 6379, check { ttl = "1h", status = "passing" } }`,
		"services/shop.hcl": `service { name = "shop", address = "10.1.2.3", port = 8443
			connect { sidecar_service { port = 21007, check { ttl = "1h", status = "passing" } } } }`,
		"services/ledger.yaml":     "",
		"services/team/refund.hcl": `service { name = "refund" }`,
	}).daemon("--config=registrar.hcl")
	r.await(map[string]string{"redis": "synced", "shop": "synced", "app-109": "synced", "zombie-2": "denied"})
	return r, agent
}

func TestACrowdedPageShowsTheWorstAndFindsTheRest(t *testing.T) {
	t.Parallel()
	b := testenv.NewBrowser(t)
	r, agent := crowdedNode(t)
	ask := func(exit int, id ...string) string {
		return regexp.MustCompile(` +`).ReplaceAllString(r.run(exit, append([]string{"status", "--admin-addr", r.admin}, id...)...), " ")
	}
	const opened = `[...document.querySelectorAll(".service[open] .id")].map(e => e.textContent)`

	t.Log("warnings are shown and found, after the denials")
	b.Open("http://" + r.admin)
	b.Await(shown+".slice(0, 4)", "zombie-0,zombie-1,zombie-2,app-000")
	b.AwaitText(row("app-000"), "warning: tags: the tag legacy is going away")
	testenv.WantText(t, ask(1), "s warning: tags: the tag legacy is going away\n", "; 110 warned")
	b.Click("#count-warned")
	b.Await(shown+".length", "110")

	t.Log("a search finds a warning, a sidecar, an address, a port and a file that is not read")
	for _, search := range [][2]string{{"going 007", "app-007"}, {"shop-sidecar-proxy", "shop"}, {"127.0.0.1:6379", "redis"}, {"10.1.2.3", "shop"}, {"6379", "redis"}, {"21007", "shop"}} {
		b.Type("#filter", retype+search[0]+"\n")
		b.Await(shown, search[1])
	}
	testenv.WantText(t, ask(0, "shop-sidecar-proxy"), "shop: synced")
	b.Type("#filter", retype+"ledger\n")
	b.AwaitText("#causes", "services/ledger.yaml: only files that end in .hcl or .json are read")
	b.Type("#filter", retype+"refund\n")
	b.AwaitText("#causes", "services/team: a folder inside a folder is not read")
	b.Click(`[href*="is:skipped"]`)
	b.AwaitText("#causes", "services/ledger.yaml", "services/team")

	t.Log("an ID comes before the services that have it as their name")
	b.Open("http://" + r.admin + "/?id=redis")
	b.Await(`[`+shown+`[0], `+shown+`.length, `+opened+`]`, "redis,12,redis")
	if first, _, _ := strings.Cut(ask(0, "redis"), ":"); first != "redis" {
		t.Errorf("status begins with %s", first)
	}

	t.Log("the age is that of the condition")
	failed := time.Now()
	testenv.Must(t, agent.Agent().UpdateTTL("service:redis", "", "fail"))
	b.AwaitText(row("redis"), "critical apps critical")
	if s := r.status().Select("redis")[0]; s.ConditionSince.Before(failed) || s.Since.After(failed) {
		t.Errorf("it failed at %s, and is %s since %s and %s since %s", failed, s.State, s.Since, s.Condition, s.ConditionSince)
	} else {
		b.Await(`document.querySelector(".age").title`, "critical since "+s.ConditionSince.UTC().Format(time.DateTime)+" UTC")
	}

	t.Log("a copied file is a conflict, and its service stays registered")
	r.write("services/shop-copy.hcl", string(testenv.ReadFile(t, r.path("services/shop.hcl"))))
	r.await(map[string]string{"shop": "conflict also declared"})
	b.Open("http://" + r.admin + "/?id=shop")
	b.AwaitText(row("shop"), "conflict apps passing", "is also declared at", "registered in consul as shop at 10.1.2.3:8443, passing")
	testenv.WantText(t, ask(2, "shop"), "registered in consul as shop at 10.1.2.3:8443, passing")

	t.Log("a file with many errors leaves the worst services on a phone's first screen")
	var broken strings.Builder
	for i := range 120 {
		fmt.Fprintf(&broken, "service { name = \"mail-%d\", port = \"x\" }\n", i)
	}
	r.write("services/batch.hcl", broken.String())
	b.Emulate(390, 800, "light")
	b.Open("http://" + r.admin)
	b.AwaitText("#problems", "services/batch.hcl:1:", "98 more")
	b.Await(`document.querySelector(".service").getBoundingClientRect().bottom < innerHeight`, "true")
	look(b, "crowded")
	b.Click("#problems summary")
	b.AwaitText("#problems", "services/batch.hcl:100:")
	above, below, _ := strings.Cut(ask(2), "SERVICE")
	if testenv.WantText(t, below, "services/batch.hcl:100:"); strings.Count(above, "\n") != 4 {
		t.Errorf("above the table:\n%s", above)
	}
	b.Type("#filter", "mail-119\n")
	b.AwaitText("#causes", "Skipped services/batch.hcl: it has an error")
	look(b, "skipped")
}
