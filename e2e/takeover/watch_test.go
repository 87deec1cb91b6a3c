//go:build linux

package takeover

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// watchTraffic fails the test if, from now on, Traefik loses a route or sends it to a stranger,
// or Consul lists no primary before the switchover.
func (d *datacenter) watchTraffic() {
	primary, reported := d.primary, map[string]bool{}
	report := func(problem string) {
		if !reported[problem] {
			reported[problem] = true
			d.t.Error(problem)
		}
	}
	d.t.Cleanup(testenv.Repeat(func(ctx context.Context) {
		for host, services := range sites {
			switch status, page := d.traefik.Get(ctx, host); {
			case ctx.Err() != nil:
			case status == http.StatusBadGateway: // on a busy machine, Nomad may end a task before Traefik looks again
			case status != http.StatusOK || !slices.Contains(services, page):
				report(fmt.Sprintf("%s has answered %d: %s", host, status, page))
			}
		}
		if !d.lists(primary, "primary") && !d.switchedOver.Load() {
			report("Consul has not listed the primary")
		}
	}))
}

// newcomerPrefix starts the ID of each service that the test wants refused.
const newcomerPrefix = "new-"

// wantNothingRefused reads every gateway's decisions so far, and returns the IDs that they have written.
func (d *datacenter) wantNothingRefused() (written []string) {
	d.t.Helper()
	for _, n := range d.nodes {
		for line := range bytes.Lines(testenv.ReadFile(d.t, n.decisionLog())) {
			var decision struct {
				ID, Verdict    string
				RejectedChecks []json.RawMessage `json:"rejected_checks"`
				Result         struct{ Outcome string }
			}
			if !bytes.HasSuffix(line, []byte("\n")) { // it is being written
				continue
			}
			testenv.Must(d.t, json.Unmarshal(line, &decision))
			switch {
			case strings.HasPrefix(decision.ID, newcomerPrefix):
			case decision.Verdict != "allow" || len(decision.RejectedChecks) > 0 || decision.Result.Outcome == "held":
				d.t.Fatalf("the gateway of %s has refused what ran:\n%s", n.name, line)
			default:
				written = append(written, decision.ID)
			}
		}
	}
	return written
}

// newcomer is a registration that must get a 403 from a hook.
type newcomer struct {
	token, name, meta string
	tags              []string
	// hook must refuse it, and name the cause.
	hook, cause string
}

var newcomers = []newcomer{
	// A new name breaks each rule, as some running service does.
	{"team-shop", "shop-New_API", goodMeta, nil, "naming", "shop-New_API"},
	{"team-shop", "shop-search", "{}", nil, "meta", "env"},
	{"team-shop", "shop-search", goodMeta, []string{"tmp-debug"}, "tags", "tmp-debug"},
	{"cron", "invoices", goodMeta, nil, "ownership", "no team"},
	{"team-shop", "pay-refunds", goodMeta, nil, "ownership", "pay-refunds"},
	{"team-shop", "shop-search", goodMeta, misspeltRoute("shop-search"), "routes", "server.port"},
	// A known violator gains a violation.
	{"nomad", billing.service, goodMeta, []string{"tmp-debug"}, "tags", "tmp-debug"},
	{"team-shop", "shop-cart", goodMeta, []string{"tmp-debug", "tmp-more"}, "tags", "tmp-more"},
	// A host is stolen: by a new name, by a known violator, from one, and from two teams that share it.
	{"team-pay", "pay-front", goodMeta, route("thief", shopWeb.host), "routes", shopWeb.host},
	{"nomad", billing.service, goodMeta, route("thief", shopWeb.host), "routes", shopWeb.host},
	{"team-shop", "shop-front", goodMeta, route("thief", billing.host), "routes", billing.host},
	{"team-data", "data-front", goodMeta, route("thief", "promo.example.com"), "routes", "promo.example.com"},
	// A team takes a host under the name of the service that has it.
	{"team-pay", shopWeb.service, goodMeta, route("thief", shopWeb.host), "routes", shopWeb.host},
	// A service of no team takes a host, and a team takes the name of a router, which only the claims guard.
	{"cron", "reports", goodMeta, route("thief", shopWeb.host), "routes", shopWeb.host},
	{"team-pay", "pay-front", goodMeta, route(shopWeb.name, billing.host), "routes", `is held by "shop-web"`},
}

// wantNewcomersRefused tries each newcomer at each gateway.
func (d *datacenter) wantNewcomersRefused() {
	d.t.Helper()
	for _, n := range d.nodes {
		for i, c := range newcomers {
			body := definition(fmt.Sprint(newcomerPrefix, i), c.name, 80, c.meta, c.tags...)
			status, answer := testenv.Request(d.t.Context(), "PUT", n.agent.Address+"/v1/agent/service/register", body,
				"X-Consul-Token", d.tokens[c.token])
			hasReason := strings.Contains(answer, "fleet/"+c.hook+": ") && strings.Contains(answer, c.cause)
			if status != http.StatusForbidden || !hasReason {
				d.t.Errorf("%s answered %d, and not a denial by %s for %q, to\n%s\n%s",
					n.name, status, c.hook, c.cause, body, answer)
			}
		}
	}
}
