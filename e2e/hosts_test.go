package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// hostsConfig has the library's routes on, with a source of files and a gateway.
const hostsConfig = `data_dir = "data"
policy "routes" {}
source "file" "apps" { paths = ["services"] }
gateway { address = "127.0.0.1:0" }
`

// site is one node whose services compete for hosts.
type site struct {
	running
	agent *testenv.Agent
	proxy *testenv.Proxy
}

func newSite(t *testing.T, config string) *site {
	t.Parallel()
	s := &site{agent: testenv.Consul(t, testenv.AgentOptions{})}
	s.proxy = testenv.NewProxy(t, s.agent)
	s.project = newProject(t, s.proxy.Address, map[string]string{"registrar.hcl": config, "services/idle.hcl": `service { name = "idle" }`})
	s.launch()
	return s
}

// launch leaves the resync as it is by default, so that no test passes by a listing that a user would wait for.
func (s *site) launch() { s.running = s.daemon("--config=registrar.hcl", "--resync=10s") }

func (s *site) restart() {
	s.Stop(s.t)
	s.launch()
}

func routedTags(name, host string) []string {
	return []string{"traefik.enable=true", fmt.Sprintf("traefik.http.routers.%s.rule=Host(`%s`)", name, host)}
}

// routed is an instance of the service that is named by the start of its ID.
func routed(id, host string) *api.AgentServiceRegistration {
	name, _, _ := strings.Cut(id, "_")
	return &api.AgentServiceRegistration{ID: id, Name: name, Port: 80, Tags: routedTags(name, host)}
}

func routedFile(id, host, team string) string {
	r := routed(id, host)
	return fmt.Sprintf("service {\nid = %q\nname = %q\nport = 80\ntags = [%q, %q]\nmeta { team = %q }\n}", id, r.Name, r.Tags[0], r.Tags[1], team)
}

func (s *site) wantHeld(host, holder string, more ...string) {
	s.t.Helper()
	testenv.WantError(s.t, s.gateway().ServiceRegister(routed("rival", host)), append(more, "403", fmt.Sprintf("is held by %q", holder))...)
}

func TestADirectRegistrationHoldsItsHost(t *testing.T) {
	s := newSite(t, hostsConfig)
	s.await(map[string]string{"idle": "synced"})
	testenv.Must(t, s.agent.Agent().ServiceRegister(routed("shop_1", "shop.example.com")))
	s.wantHeld("shop.example.com", "shop")
	testenv.Must(t, s.gateway().ServiceRegister(routed("shop_1", "shop.example.com")))
	testenv.Must(t, s.gateway().ServiceRegister(routed("shop_1", "moved.example.com")))
	testenv.Must(t, s.gateway().ServiceRegister(routed("rival", "shop.example.com")))
}

func TestARestartGivesNoHostAway(t *testing.T) {
	s := newSite(t, hostsConfig)
	testenv.Must(t, s.gateway().ServiceRegister(routed("shop_1", "shop.example.com")))
	s.write("services/rival.hcl", routedFile("waiting", "shop.example.com", "blog"))
	s.await(map[string]string{"waiting": `denied held by "shop"`})
	testenv.Must(t, s.gateway().ServiceDeregister("shop_1"))
	s.await(map[string]string{"waiting": "denied it is free at"})
	s.restart()
	s.await(map[string]string{"waiting": "denied it is free at"})
	testenv.WantText(t, s.run(1, "plan", "--config=registrar.hcl"), "it is free at")
	testenv.Must(t, s.gateway().ServiceRegister(routed("shop_2", "shop.example.com")))

	testenv.Must(t, s.gateway().ServiceDeregister("shop_2"))
	testenv.Eventually(t, "the grace is listed", func() bool { return strings.Contains(s.run(0, "claims", "--config=registrar.hcl"), "it is free at") })
	testenv.WantText(t, s.run(0, "claims", "release", "host shop.example.com", "--config=registrar.hcl"), `was held by "shop"`)
	s.await(map[string]string{"waiting": "synced"})

	s.remove("services/rival.hcl")
	testenv.Eventually(t, "a withdrawal has freed it", func() bool { return s.gateway().ServiceRegister(routed("shop_3", "shop.example.com")) == nil })
}

func TestAGraceEnds(t *testing.T) {
	s := newSite(t, hostsConfig+`brake { claim_grace = "1s" }`)
	testenv.Must(t, s.gateway().ServiceRegister(routed("shop", "shop.example.com")))
	s.write("services/rival.hcl", routedFile("waiting", "shop.example.com", "blog"))
	s.await(map[string]string{"waiting": `denied held by "shop"`})
	testenv.Must(t, s.gateway().ServiceDeregister("shop"))
	s.await(map[string]string{"waiting": "synced"})
}

func TestACatalogWriteHoldsItsHost(t *testing.T) {
	s := newSite(t, hostsConfig)
	write := func(name string) error {
		client, err := api.NewClient(&api.Config{Address: s.Logged(t, "address")})
		testenv.Must(t, err)
		service := &api.AgentService{ID: name, Service: name, Port: 80, Tags: routedTags(name, name+".example.com")}
		_, err = client.Catalog().Register(&api.CatalogRegistration{Node: "external", Address: "192.0.2.1", Service: service}, nil)
		return err
	}
	testenv.Must(t, write("heard"))
	s.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if r.URL.Path == "/v1/catalog/register" {
			agent.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		agent.ServeHTTP(w, r)
	})
	if write("unheard") == nil {
		t.Fatal("its answer was not lost")
	}
	s.wantHeld("unheard.example.com", "unheard")
	s.Signal(t, syscall.SIGKILL)
	s.Wait()
	s.remove("data/claims")
	s.launch()
	s.wantHeld("heard.example.com", "heard")
	s.wantHeld("unheard.example.com", "unheard")
}

func TestHostsAreHeldWithoutTheDataDirectory(t *testing.T) {
	s := newSite(t, hostsConfig)
	testenv.Must(t, s.gateway().ServiceRegister(routed("shop", "shop.example.com")))
	s.Stop(t)
	s.remove("data")
	s.launch()
	s.wantHeld("shop.example.com", "shop")
	testenv.Must(t, s.gateway().ServiceRegister(routed("shop_2", "shop.example.com")))

	s.write("once.hcl", routedFile("once", "once.example.com", "blog"))
	s.run(0, "apply", "--config=registrar.hcl", "once.hcl")
	s.wantHeld("once.example.com", "blog")
}

func TestInstancesFollowTheirTeamsName(t *testing.T) {
	owned := func(team string) string {
		return hostsConfig + fmt.Sprintf(`policy "ownership" { params = { teams = { %s = { names = ["*"], sources = ["apps", "gateway"] } } } }`, team)
	}
	s := newSite(t, hostsConfig)
	for _, id := range []string{"shop_1", "shop_2"} {
		s.write("services/"+id+".hcl", routedFile(id, "files.example.com", "by-hand"))
		testenv.Must(t, s.gateway().ServiceRegister(routed("client"+id, "clients.example.com")))
	}
	testenv.Must(t, s.agent.Agent().ServiceRegister(routed("direct_1", "direct.example.com")))
	wantTeam := func(team string) {
		t.Helper()
		testenv.Eventually(t, "both files' services are "+team+"'s", func() bool {
			one, two := s.agent.Service(t, "shop_1"), s.agent.Service(t, "shop_2")
			return one != nil && two != nil && one.Meta["team"] == team && two.Meta["team"] == team
		})
	}
	wantTeam("by-hand")
	for _, id := range []string{"shop_1", "shop_2"} {
		s.write("services/"+id+".hcl", routedFile(id, "files.example.com", "edited"))
	}
	wantTeam("edited")
	for _, team := range []string{"stamped", "renamed"} {
		s.write("registrar.hcl", owned(team))
		wantTeam(team)
		testenv.Must(t, s.gateway().ServiceRegister(routed("clientshop_"+team, "clients.example.com")))
		testenv.Must(t, s.gateway().ServiceRegister(routed("direct_"+team, "direct.example.com")))
	}
}

func TestAServiceWithManyRoutersIsLetIn(t *testing.T) {
	s := newSite(t, strings.Replace(hostsConfig, `"routes" {}`, `"routes" { mode = "warn" }`, 1))
	withRouters := func(name string, n int) *api.AgentServiceRegistration {
		r := &api.AgentServiceRegistration{Name: name, Port: 80, Tags: []string{"traefik.enable=true"}}
		for i := range n {
			r.Tags = append(r.Tags, fmt.Sprintf("traefik.http.routers.%s%d.rule=Host(`a%[2]d.%[1]s.example`) || Host(`b%[2]d.%[1]s.example`)", name, i))
		}
		return r
	}
	testenv.Must(t, s.gateway().ServiceRegister(withRouters("ordinary", 11)))
	s.Stop(t)
	s.write("registrar.hcl", string(testenv.ReadFile(t, s.path("registrar.hcl")))+"limits { claims = 8 }")
	s.launch()
	testenv.Must(t, s.gateway().ServiceRegister(withRouters("over", 11)))
	s.AwaitLog(t, "its claims are left out", 1)
}
