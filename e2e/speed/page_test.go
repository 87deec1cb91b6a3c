//go:build linux

package speed

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// The coordinator's page of a real daemon, asked as by a page that stays open. Each team has one violation.
func BenchmarkFleetsPageOf100000(b *testing.B) {
	l := newLab(b)
	agent := testenv.Consul(b, testenv.AgentOptions{ACLs: true})
	fillDatacenter(b, agent)
	testenv.WriteKeys(b, l.dir+"/fleet")
	testenv.WriteFile(b, l.dir+"/page/ports.rego", "package registrar.plain\n\n"+`deny contains "serve TLS" if input.service.port == 80`)
	testenv.WriteFile(b, l.dir+"/member.hcl", fmt.Sprintf(`data_dir = "data"
		policy_paths = ["page"]
		consul { address = %q }
		fleet {
			public_key_file = "fleet.pem"
			optional        = true
			coordinator     = true
		}`, agent.Address))
	env := []string{"CONSUL_HTTP_TOKEN=" + testenv.RootToken}
	admin := testenv.Start(b, l.dir, env, l.program, "run", "--config=member.hcl", "--resync=5s", "--admin-addr=127.0.0.1:0").Logged(b, "admin")
	get := func(query string) string {
		_, page := testenv.Request(b.Context(), "GET", admin+"/fleet?"+query, "")
		return page
	}
	for deadline := time.Now().Add(5 * time.Minute); !strings.Contains(get("format=json"), `"stale":0`); time.Sleep(time.Second) {
		if time.Now().After(deadline) {
			b.Fatalf("the page says %.1000s", get("format=json"))
		}
	}

	b.ReportMetric(0, "ns/op")
	for _, c := range []struct{ metric, query, want string }{
		{"home-ms", "", "<b>100,000</b> <span>registered"},
		{"json-ms", "format=json", `"new_violations":500`},
		{"trait-ms", "is=registered&page=3", "101 to 150 of 500"},
		{"team-ms", "team=team0", "<b>20</b> <span>critical"},
		{"node-ms", "node=node-7", "<b>100</b> <span>registered"},
		{"member-ms", "member=node-7", "5, with 5 instances"},
		{"hook-ms", "hook=plain", "1 to 50 of 500"},
		{"members-ms", "view=members", "1 to 50 of 1,001"},
		{"stale-ms", "view=stale", "not known to be dead"},
		{"why-ms", "why=team0-web", "200 denied, 20 critical, 180 healthy"},
		{"search-ms", "q=web+node-99", "node-99"},
		{"search-for-nothing-ms", "q=No+such+thing", "Nothing that can be seen"},
	} {
		b.ReportMetric(medians(9, func(int) float64 {
			var page string
			ms := timed(func() { page = get(c.query) })
			if !strings.Contains(page, c.want) {
				b.Fatalf("?%s lacks %q after %.0f ms", c.query, c.want, ms)
			}
			return ms
		})[0], c.metric)
	}
}
