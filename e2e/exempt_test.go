package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// exempt returns a block that exempts a service from a hook.
func exempt(hook, service, more string) string {
	return fmt.Sprintf("\nexempt {\nhook = %q\nservices = [%q]\nreason = \"old\"\n%s\n}\n", hook, service, more)
}

// clientWith returns a gateway's client whose token may write every service, and has policies with these names.
func clientWith(t *testing.T, agent *testenv.Agent, gateway string, policies ...string) *api.Agent {
	var links []*api.ACLTokenPolicyLink
	for _, name := range policies {
		// A policy of that name may exist already. If it cannot be made, neither can the token.
		_, _, _ = agent.ACL().PolicyCreate(&api.ACLPolicy{Name: name, Rules: `service_prefix "" { policy = "write" }`}, nil)
		links = append(links, &api.ACLTokenPolicyLink{Name: name})
	}
	token, _, err := agent.ACL().TokenCreate(&api.ACLToken{Policies: links}, nil)
	testenv.Must(t, err)
	client, err := api.NewClient(&api.Config{Address: gateway, Token: token.SecretID})
	testenv.Must(t, err)
	return client.Agent()
}

func awaitCatalog(t *testing.T, agent *testenv.Agent, names ...string) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprint("the catalog has ", names), func() bool {
		services, _, err := agent.Catalog().Services(nil)
		return err == nil && !slices.ContainsFunc(names, func(name string) bool { return services[name] == nil })
	})
}

const threeTeams = `params = { teams = {
	data = { names = ["data-*"], policies = ["data"] }
	pay  = { names = ["pay-*"], policies = ["pay"] }
	shop = { names = ["shop-*"], policies = ["shop"] }
} }`

func TestAnExemptServiceTakesNothing(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{ACLs: true})
	p := newProject(t, agent.Address, nil)
	p.env = append(p.env, "CONSUL_HTTP_TOKEN="+testenv.RootToken)
	gateway := p.withGateway("resolve_tokens = true", `policy "ownership" { `+threeTeams+` }
		policy "routes" { params = { hosts = { shop = ["*.shop.test"], pay = ["*.pay.test"] } } }`+
		exempt("routes", "pay-typo", `messages = ["tag \"traefik.http.routers.*.entrypoint\" *"]`)+
		exempt("routes", "pay-whole", "")+exempt("ownership", "legacy", "")+exempt("ownership", "shop", ""))
	shop, pay := clientWith(t, agent, gateway, "shop"), clientWith(t, agent, gateway, "pay")
	several, nobody := clientWith(t, agent, gateway, "data", "pay", "shop"), clientWith(t, agent, gateway, "other")
	register := func(client *api.Agent, id, name, host string, tags ...string) error {
		return client.ServiceRegister(&api.AgentServiceRegistration{
			ID: id, Name: name, Port: 80, Meta: map[string]string{"team": "shop"}, Tags: append(tags, "urlprefix-"+host+"/"),
		})
	}
	testenv.Must(t, register(shop, "shop-1", "shop-web", "www.shop.test"))
	const typo, held, listed = "traefik.http.routers.r.entrypoint=web", `is held by "shop"`, "which belongs to team shop"

	testenv.Must(t, register(pay, "a", "pay-typo", "a.pay.test", typo))
	testenv.WantError(t, register(pay, "a", "pay-typo", "a.pay.test", "traefik.enable=yes"), "403", "no boolean")
	testenv.WantError(t, register(pay, "a", "pay-typo", "free.shop.test", typo), "403", listed)
	testenv.Must(t, register(pay, "b", "pay-whole", "b.pay.test", "traefik.enable=yes"))
	testenv.WantError(t, register(pay, "b", "pay-whole", "free.shop.test"), "403", listed)
	testenv.Must(t, register(shop, "shop-2", "shop-web", "www.shop.test", "urlprefix-:9000"))
	testenv.WantError(t, register(pay, "b", "pay-whole", "b.pay.test", "urlprefix-:9000"), "403", held)

	for team, client := range map[string]*api.Agent{"pay": pay, "": several} {
		testenv.WantError(t, register(client, "c", "legacy", "www.shop.test"), "403", listed)
		testenv.Must(t, client.ServiceRegister(&api.AgentServiceRegistration{ID: "of-" + team, Name: "legacy", Meta: map[string]string{"team": "shop"}}))
		if got := agent.Service(t, "of-"+team).Meta["team"]; got != team {
			t.Errorf("the exempt service is stamped %q, not %q", got, team)
		}
	}
	testenv.WantError(t, register(nobody, "d", "shop", "www.shop.test"), "403", listed)
	testenv.WantError(t, register(pay, "shop-1", "legacy", "c.pay.test"), "403", `id "shop-1" belongs to team shop`)
	testenv.WantError(t, register(shop, "of-pay", "legacy", "c.shop.test"), "403", `id "of-pay" belongs to team pay`)

	// A name that fits none of a submitter's teams blames none of them.
	err := register(several, "e", "ledger", "e.test")
	if testenv.WantError(t, err, "403", `name "ledger" is no team's`); strings.Contains(err.Error(), "data") {
		t.Errorf("the denial names a team: %v", err)
	}
}

func TestRatchetLetsAServiceKeepItsNameAndTakeNoID(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{ACLs: true})
	for id, name := range map[string]string{"legacy-1": "legacy", "pay-1": "pay-web"} {
		testenv.Must(t, agent.Agent().ServiceRegister(&api.AgentServiceRegistration{ID: id, Name: name, Meta: map[string]string{"team": "shop"}}))
	}
	awaitCatalog(t, agent, "legacy", "pay-web")
	p := newProject(t, agent.Address, nil)
	p.env = append(p.env, "CONSUL_HTTP_TOKEN="+testenv.RootToken)
	gateway := p.withGateway("resolve_tokens = true", "policy \"ownership\" {\nmode = \"ratchet\"\n"+threeTeams+"\n}")
	pay := clientWith(t, agent, gateway, "pay")
	register := func(id, name string) error {
		return pay.ServiceRegister(&api.AgentServiceRegistration{ID: id, Name: name, Meta: map[string]string{"team": "shop"}})
	}
	testenv.Must(t, register("legacy-2", "legacy"))
	testenv.Must(t, register("pay-1", "pay-web")) // which had named the wrong team
	for _, id := range []string{"legacy-2", "pay-1"} {
		if got := agent.Service(t, id).Meta["team"]; got != "pay" {
			t.Errorf("%s is stamped %q", id, got)
		}
	}
	testenv.WantError(t, register("legacy-1", "legacy"), "403", "belongs to team shop")
	testenv.WantError(t, register("new-1", "new"), "403", "is no team's")
}

func TestANomadJobIsTheTeamsThatHasItsName(t *testing.T) {
	t.Parallel()
	p := newProject(t, "", map[string]string{"r.hcl": `policy "ownership" { ` + threeTeams + ` }`})
	for _, meta := range []string{`{}`, `{"team": "data"}`} {
		p.write("job.json", `{"Job": {"ID": "j", "TaskGroups": [{"Name": "g", "Services": [{"Name": "pay-web", "Meta": `+meta+`}]}]}}`)
		testenv.WantText(t, p.run(0, "check", "--config=r.hcl", "--nomad", "job.json"), `"pay"  (ownership)`)
	}
}

func TestAuditJudgesAsTheGatewayDoes(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{"p/door.rego": `package registrar.door
		deny contains "use the default listener" if { input.service.name == "web"; not input.caller.listener == "default" }
		warn contains "it has no port" if { input.service.name == "web"; input.service.port == 0 }`})
	gateway := p.withGateway(`nomad_services = ["scheduler"]`, `policy_paths = ["p"]
		policy "naming" { params = { rewrite = true } }
		policy "meta" { params = { required = ["team"] } }`+exempt("meta", "Billing_*", ""))
	client, err := api.NewClient(&api.Config{Address: gateway})
	testenv.Must(t, err)
	for _, s := range []api.AgentServiceRegistration{
		{ID: "_nomad-server-a", Name: "scheduler"},
		{ID: "b", Name: "Billing_API"},
		{Name: "web", Meta: map[string]string{"team": "shop"}},
		{ID: "web-2", Name: "web", Meta: map[string]string{"team": "shop"}, Check: &api.AgentServiceCheck{TTL: "1h"}},
	} {
		testenv.Must(t, client.Agent().ServiceRegister(&s))
	}
	awaitCatalog(t, agent, "scheduler", "billing-api", "web")
	awaitCritical(t, agent, "", 1)
	want := []string{
		" scheduler exempt [{lab}] Nomad's own service",
		"door web possible [{lab} {lab}] use the default listener",
		"door web warning [{lab} {lab}] it has no port",
		`meta billing-api possible [{lab}] meta key "team" is requi`,
	}
	if diff := cmp.Diff(want, auditFindings(p, 0)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	testenv.WantText(t, p.run(0, "audit", "--config=r.hcl"), `hides, of billing-api: denied: meta key "team"`)
	output := p.run(0, "audit", "--config=r.hcl", "--mutate")
	if testenv.WantText(t, output, "Billing_API\n    exempt: old"); strings.Contains(output, "listener") {
		t.Errorf("the caller is known, and yet:\n%s", output)
	}

	// What has passed no hook has not been renamed either.
	testenv.Must(t, agent.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "billing-db"}))
	awaitCatalog(t, agent, "billing-db")
	testenv.WantText(t, p.run(1, "audit", "--config=r.hcl"), "1 denied")
}

func TestAuditShowsWhatExemptionsHide(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	for _, name := range []string{"Old_DB", "web", "vault"} {
		testenv.Must(t, agent.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: name, Check: &api.AgentServiceCheck{TTL: "1h"}}))
	}
	awaitCritical(t, agent, "", 3)
	p := newProject(t, agent.Address, map[string]string{"r.hcl": `
		policy "naming" { params = { max_length = 5 } }
		policy "tags" { params = { add = ["new"] } }
		policy "checks" { params = { max_interval = "1m" } }
		policy "meta" { mode = "off" }` +
		exempt("naming", "Old_*", "messages = [\"* does not match *\"]\nexpires = \"2099-06-01\"") +
		exempt("naming", "web", "") + exempt("naming", "gone", "") + exempt("tags", "vault", "") + exempt("checks", "web", "") +
		exempt("naming", "Old_DB", `expires = "2020-01-01"`) + exempt("meta", "web", "")})
	var result struct {
		Exemptions []struct {
			Hook, State, Expires string
			Instances            int
			Hides                []struct{ Service, Kind string }
		}
	}
	testenv.Must(t, json.Unmarshal([]byte(p.run(1, "audit", "--config=r.hcl", "--format=json")), &result))
	var got []string
	for _, e := range result.Exemptions {
		got = append(got, fmt.Sprintf("%s, %s, %d, %v, %.10s", e.Hook, e.State, e.Instances, e.Hides, e.Expires))
	}
	want := []string{
		"naming, in use, 1, [{Old_DB denied}], 2099-06-01",
		"naming, no longer needed, 1, [], ",
		"naming, no longer needed, 0, [], ",
		"tags, in use, 1, [{vault rewrite}], ",
		"checks, maybe no longer needed, 1, [], ",
		"naming, expired, 0, [], 2020-01-01",
		"meta, its hook is off, 0, [], ",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	testenv.WantText(t, p.run(1, "audit", "--config=r.hcl"), `denied: name "Old_DB" has 6 characters`,
		`hides, of Old_DB: denied: name "Old_DB" does not match`, "ends at 2099-06-01", "expired at 2020-01-01",
		"no longer needed: it hides nothing of 1 instance", "no longer needed: no instance has such a name")

	p.write("r.hcl", `policy "naming" {}`+exempt("naming", "web", "messages = []"))
	testenv.WantText(t, p.run(2, "audit", "--config=r.hcl"), "r.hcl:6: messages is empty")
}

func TestAPolicyHoldsForAnExemptService(t *testing.T) {
	t.Parallel()
	p := newProject(t, "", map[string]string{
		"r.hcl": `policy_paths = ["p"]` + exempt("firm", "web", "") + exempt("edits", "web", ""),
		"p/firm.rego": `package registrar.firm
			deny contains "soft"
			add_tags contains "skipped"
			registrar_firm_deny contains "firm" if input.service.port == 1
			registrar_unwaivable_deny contains {"msg": "unwaivable"} if input.service.port == 2`,
		"p/edits.rego": "package registrar.edits\nregistrar_edits_exempt := true\nadd_tags contains `made`",
		"p/exempt_test.hcl": `case "allowed" {
				service = { name = "web" }
				verdict = "allow"
				result = { tags = ["made"] }
			}`,
	})
	testenv.WantText(t, p.run(0, "test", "--config=r.hcl", "p"), "1 passed")
	for port, want := range map[int]string{1: "denied: firm: firm", 2: "denied: firm: unwaivable"} {
		p.write("web.hcl", fmt.Sprintf(`service { name = "web", port = %d }`, port))
		testenv.WantText(t, p.run(1, "check", "--config=r.hcl", "web.hcl"), want)
	}
}

func TestAuditSaysWhyRatchetTolerates(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	testenv.Must(t, agent.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "web"}))
	awaitCatalog(t, agent, "web")
	p := newProject(t, agent.Address, map[string]string{
		"r.hcl":       "policy_paths = [\"p\"]\npolicy \"rule\" { mode = \"ratchet\" }",
		"p/rule.rego": "package registrar.rule\ndeny contains `old`\ndeny contains `new`",
		"baseline.hcl": `baseline {
			version = 1
			service "web" {
				known "rule" { message = "old" }
			}
		}
		`,
	})
	for _, mutate := range []string{"--mutate=false", "--mutate"} {
		testenv.WantText(t, p.run(0, "audit", "--config=r.hcl", mutate),
			"warning: old (tolerated: the baseline knows it)", "warning: new (tolerated only because it runs")
		testenv.WantText(t, p.run(0, "audit", "--config=r.hcl", mutate, "--format=json"),
			`"known_from": "baseline"`, `"known_from": "precedent"`)
	}
}

func TestTheLibrarysMessagesOutlastAReschedule(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	task := func(allocation, address string, port int) *api.AgentServiceRegistration {
		id := allocation + "-0000-0000-0000-000000000000"
		return &api.AgentServiceRegistration{
			ID: "_nomad-task-" + id + "-web-web-http", Name: "web", Address: address, Port: port,
			Tags:  []string{"alloc=" + id, fmt.Sprint("port=", port), "traefik.http.routers.web-" + allocation + ".novel=1"},
			Meta:  map[string]string{"tier": allocation},
			Check: &api.AgentServiceCheck{CheckID: fmt.Sprintf("_nomad-check-%x", allocation), TCP: testenv.FreeAddress(t), Interval: "1000h"},
		}
	}
	testenv.Must(t, agent.Agent().ServiceRegister(task("aaaaaaaa", "172.26.64.2", 20001)))
	awaitCritical(t, agent, "", 1)
	gateway := newProject(t, agent.Address, nil).withGateway("", strings.ReplaceAll(`
		policy "addresses" { RATCHET { allowed_cidrs = ["10.0.0.0/8"] }
		}
		policy "checks" { RATCHET { own_address = true, max_interval = "1m" }
		}
		policy "meta" { RATCHET { allowed = { tier = ["1"] } }
		}
		policy "routes" { RATCHET {}
		}
		policy "tags" { RATCHET { allowed_patterns = ["^[a-z]+$"] }
		}`, " RATCHET", "\nmode = \"ratchet\"\nparams ="))
	client, err := api.NewClient(&api.Config{Address: gateway})
	testenv.Must(t, err)
	testenv.Must(t, client.Agent().ServiceRegister(task("bbbbbbbb", "172.26.64.9", 31234)))
	worse := task("cccccccc", "172.26.64.9", 31235)
	worse.Tags = append(worse.Tags, "New")
	testenv.WantError(t, client.Agent().ServiceRegister(worse), "403", `tag "New"`)
}
