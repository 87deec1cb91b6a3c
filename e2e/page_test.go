package e2e

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

var screenshots = flag.String("screenshots", "", "write the status page into this `folder`; status-light.png is docs/status.png")

func TestTheStatusPageInChromium(t *testing.T) {
	b := testenv.NewBrowser(t)
	r, _ := everyState(t, nil)
	want := func(expression, value string) {
		t.Helper()
		if got := b.Eval(expression); got != value {
			t.Errorf("%s is %q, want %q", expression, got, value)
		}
	}
	const shown = `[...document.querySelectorAll(".service .id")].filter(e => e.checkVisibility()).map(e => e.textContent)`
	b.Open("http://" + r.admin)
	want(shown, "cache,db,billing,_nomad-task-batch,search,orders,web")
	b.Click(`[data-search^="web "] summary`)
	want(`[...document.querySelectorAll("[open] .changed")].map(row => [...row.cells].map(c => c.innerText.trim()).join(" | ")).join("\n")`,
		`address | "10.0.0.5" | "203.0.113.7" | shop`+"\n"+`tags | ["public"] | ["public","team-shop"] | shop`)

	backgrounds := map[string]bool{}
	for _, view := range []struct {
		name, scheme string
		width        int
	}{{"light", "light", 1200}, {"dark", "dark", 1200}, {"narrow", "light", 400}} {
		b.Emulate(view.width, 940, view.scheme)
		backgrounds[b.Eval(`getComputedStyle(document.body).backgroundColor`)] = true
		want(`document.documentElement.scrollWidth <= innerWidth`, "true")
		if *screenshots != "" {
			testenv.Must(t, os.WriteFile(filepath.Join(*screenshots, "status-"+view.name+".png"), b.Screenshot(), 0o644))
		}
	}
	if len(backgrounds) != 2 {
		t.Errorf("the backgrounds are %v", backgrounds)
	}
	b.Type("#filter", "TEAM apps")
	want(shown, "db,billing")
	b.Type("#filter", " nonesuch")
	want(`document.getElementById("nothing").checkVisibility()`, "true")
	b.Click("a.held")
	want(shown, "_nomad-task-batch")

	const attack = `"'></script></style></td><img src=x id=injected>{{.}}`
	_ = r.gateway().ServiceRegister(&api.AgentServiceRegistration{ID: attack, Name: attack, Tags: []string{attack}, Meta: map[string]string{attack: attack}})
	r.write("services/<b id=injected>.hcl", attack)
	r.AwaitLog(t, "<b id=injected>", 1)
	b.Open("http://" + r.admin)
	b.Type("#filter", attack+"\n")
	testenv.Eventually(t, "the server has filtered", func() bool { return b.Eval(`document.querySelectorAll(".service").length`) == "1" })
	want(shown, attack)
	want(`document.getElementById("injected")`, "null")
	want(`performance.getEntriesByType("resource").length`, "0")
	if complaints := b.Complaints(); len(complaints) > 0 {
		t.Errorf("the console has %q", complaints)
	}

	var many strings.Builder
	for i := range 400 {
		fmt.Fprintf(&many, "service { name = \"bulk-%03d\" }\n", i)
	}
	r.write("services/bulk.hcl", many.String())
	r.await(map[string]string{"bulk-399": "denied"})
	b.Open("http://" + r.admin)
	want(`document.getElementById("more").innerText.split(" ")[0]`, "108")
	b.Type("#filter", "bulk-399\n")
	testenv.Eventually(t, "the last one is found", func() bool { return b.Eval(shown) == "bulk-399" })
}
