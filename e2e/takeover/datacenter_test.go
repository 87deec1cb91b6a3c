//go:build linux

package takeover

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// datacenter is a server and three nodes, with all that runs on them. It begins without registrar.
type datacenter struct {
	t *testing.T
	// server has no gateway. The test reads the catalog there.
	server *testenv.Agent
	nodes  []*node
	// tokens has each client's secret, by the name of its ACL policy.
	tokens  map[string]string
	traefik testenv.Traefik
	// primary and replica are the members of the Patroni cluster, in their present roles.
	primary, replica *testenv.Patroni
	switchedOver     atomic.Bool
	// scripts registered their services by hand, and can be run again.
	scripts []script
	// jobDir has Nomad's job files.
	jobDir string
}

// database is Patroni's scope. Patroni can send no meta, so it breaks the rule meta.
const database = "data-pg"

func newDatacenter(t *testing.T) *datacenter {
	d := &datacenter{t: t, tokens: map[string]string{}, jobDir: t.TempDir()}
	d.startConsul()
	patroni := testenv.CopyPatroni(t)
	d.primary = d.startPatroni(patroni, d.nodes[0])
	d.startNomad(d.nodes[0])
	d.startNomad(d.nodes[1])
	d.traefik = testenv.StartTraefik(t, "traefik", d.nodes[2].agent, "--providers.consulcatalog.exposedbydefault=false")
	d.primary.AwaitRole()
	d.replica = d.startPatroni(patroni, d.nodes[1])

	d.nodes[0].nomad.AwaitReady()
	d.nodes[1].nomad.AwaitReady()
	d.submit(shopWeb, 2, "v1")
	d.submit(billing, 2, "v1")
	d.writeScripts()
	d.runScripts()
	d.awaitJob(shopWeb, 2, "v1")
	d.awaitJob(billing, 2, "v1")

	// The third node comes after the jobs, so that a drain moves them to a node that never had them.
	d.startNomad(d.nodes[2])
	d.nodes[2].nomad.AwaitReady()
	d.replica.AwaitRole()
	d.awaitHealthy()
	return d
}

func (d *datacenter) startConsul() {
	t := d.t
	var cluster *testenv.Cluster
	for i := range 3 {
		n := newNode(t, fmt.Sprint("node", i+1))
		// Legacy_Exporter breaks the rule naming, and never passes a gateway.
		n.write("/etc/consul.d/exporter.hcl", fmt.Sprintf(`service {
			name  = "Legacy_Exporter"
			port  = 9100
			token = %q
		}`, testenv.RootToken))
		opts := testenv.AgentOptions{ConfigDir: n.path("/etc/consul.d"), Config: fmt.Sprintf("node_name = %q", n.name)}
		if cluster == nil {
			cluster = testenv.NewCluster(t, 1, opts)
			d.server, n.agent = cluster.Servers[0], cluster.Client
		} else {
			n.agent = cluster.JoinWith(t, n.name, opts)
		}
		d.nodes = append(d.nodes, n)
	}

	// ACLs let every client write any name, so each refusal in this test is registrar's.
	const anyService = `service_prefix "" { policy = "write" }` + "\n"
	const anyNode = `node_prefix "" { policy = "write" }` + "\n"
	for name, rules := range map[string]string{
		"team-shop": anyService,
		"team-pay":  anyService + anyNode,
		"team-data": anyService + `key_prefix "service/" { policy = "write" }, session_prefix "" { policy = "write" }`,
		"nomad":     anyService + anyNode + `agent_prefix "" { policy = "read" }`,
		"cron":      anyService,
	} {
		d.tokens[name] = d.server.Token(t, name, rules).SecretID
	}
}

// fleetToken makes a token with some of the manual's ACL policies for a fleet.
func (d *datacenter) fleetToken(n *node, policies ...string) string {
	var rules string
	for _, policy := range policies {
		rules += string(testenv.ReadFile(d.t, filepath.Join(testenv.Root(), "examples", "fleet", "acl", policy+".hcl")))
	}
	return d.server.Token(d.t, n.name+"-"+policies[0], strings.ReplaceAll(rules, "NODE", n.name)).SecretID
}

func (d *datacenter) startPatroni(program string, n *node) *testenv.Patroni {
	return testenv.StartPatroni(d.t, testenv.PatroniOptions{
		Program: program, Scope: database, Name: n.name, Consul: n.agent.Address, Token: d.tokens["team-data"],
	})
}

// startNomad gives Nomad one token for the jobs of all teams. The first node has Nomad's server.
func (d *datacenter) startNomad(n *node) {
	n.nomad = testenv.StartNomad(d.t, testenv.NomadOptions{
		Tool: "nomad", Name: n.name, Consul: n.agent.Address, Token: d.tokens["nomad"], Server: d.nodes[0].nomad,
	})
}

// script is a call with curl to a node's port for Consul.
type script struct {
	node              *node
	token, path, body string
}

func (d *datacenter) writeScripts() {
	byAgent := func(n *node, token, name, meta string, tags ...string) script {
		return script{n, token, "agent/service/register", definition(name, name, d.serve(name), meta, tags...)}
	}
	d.scripts = []script{
		// Two teams share a host.
		byAgent(d.nodes[0], "team-shop", "shop-promo", goodMeta, route("shop-promo", "promo.example.com")...),
		byAgent(d.nodes[2], "team-pay", "pay-promo", goodMeta, route("pay-promo", "promo.example.com")...),
		// These break tags, routes and ownership.
		byAgent(d.nodes[0], "team-shop", "shop-cart", goodMeta, "tmp-debug"),
		byAgent(d.nodes[1], "team-shop", "shop-admin", goodMeta, misspeltRoute("shop-admin")...),
		byAgent(d.nodes[0], "cron", "reports", goodMeta),
		// This one has no agent, and breaks meta.
		{d.nodes[0], "team-pay", "catalog/register", `{"Node": "ledger", "Address": "127.0.0.1",
			"NodeMeta": {"external-node": "true"}, "Service": {"Service": "pay-ledger", "Port": 443}}`},
	}
}

const goodMeta = `{"env": "prod"}`

func definition(id, name string, port int, meta string, tags ...string) string {
	return fmt.Sprintf(`{"ID": %q, "Name": %q, "Port": %d, "Meta": %s, "Tags": %s}`, id, name, port, meta, list(tags))
}

func route(router, host string) []string {
	return []string{"traefik.enable=true", fmt.Sprintf("traefik.http.routers.%s.rule=Host(`%s`)", router, host)}
}

func misspeltRoute(service string) []string {
	return []string{"traefik.enable=true", "traefik.http.services." + service + ".server.port=80"}
}

// list writes texts as both JSON and HCL do.
func list(texts []string) string {
	return strings.ReplaceAll(fmt.Sprintf("%q", texts), `" "`, `", "`)
}

// serve starts a web server that answers with a page, and returns its port.
func (d *datacenter) serve(page string) int {
	server := httptest.NewServer(pageHandler(page))
	d.t.Cleanup(server.Close)
	return server.Listener.Addr().(*net.TCPAddr).Port
}

func pageHandler(page string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, page) })
}

// runScripts sends the same bytes each time, and fails the test unless each script gets a 200.
func (d *datacenter) runScripts() {
	d.t.Helper()
	for _, s := range d.scripts {
		testenv.Run(d.t, "", []string{"no_proxy=*"}, testenv.Tool(d.t, "curl"), "-sS", "--fail-with-body", "-X", "PUT",
			"-H", "X-Consul-Token: "+d.tokens[s.token], "-d", s.body, "http://"+s.node.agent.Address+"/v1/"+s.path)
	}
}

// sites has the services that may answer for each host. Of two with one rule, Traefik picks either.
var sites = map[string][]string{
	shopWeb.host:        {shopWeb.service},
	billing.host:        {billing.service},
	"promo.example.com": {"shop-promo", "pay-promo"},
}

// awaitHealthy waits until every check passes, Consul lists the database's roles, and each site answers.
func (d *datacenter) awaitHealthy() {
	d.t.Helper()
	var failing api.HealthChecks
	if !testenv.Poll(func() bool {
		var err error
		failing, _, err = d.server.Health().State(api.HealthCritical, nil)
		return err == nil && len(failing) == 0 && d.lists(d.primary, "primary") && d.lists(d.replica, "replica")
	}) {
		for _, check := range failing {
			d.t.Errorf("%s on %s is critical: %s", check.ServiceID, check.Node, check.Output)
		}
		d.t.Fatal("gave up waiting until every check passes, and Consul lists the primary and the replica")
	}
	for host := range sites {
		testenv.Eventually(d.t, host+" answers", func() bool {
			status, _ := d.traefik.Get(d.t.Context(), host)
			return status == http.StatusOK
		})
	}
}

// lists reports whether DNS would give this member, and no other, for a role.
func (d *datacenter) lists(member *testenv.Patroni, role string) bool {
	entries, _, _ := d.server.Health().Service(database, role, true, nil)
	return len(entries) == 1 && entries[0].Service.ID == member.ServiceID()
}

func executable(t *testing.T) string {
	path, err := os.Executable()
	testenv.Must(t, err)
	return path
}
