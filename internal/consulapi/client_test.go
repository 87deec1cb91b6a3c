package consulapi_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

func connectThrough(t *testing.T, proxy *testenv.Proxy) consulapi.Client {
	provider, err := consul.New(consul.Options{Address: proxy.Address})
	testenv.Must(t, err)
	t.Cleanup(provider.Close)
	return consulapi.Client{Consul: provider}
}

func TestAReadHasTheConsistencyThatItStates(t *testing.T) {
	t.Parallel()
	proxy := testenv.NewProxy(t, testenv.Consul(t, testenv.AgentOptions{Config: `discovery_max_stale = "5s"`}))
	effective := make(chan string, 1)
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		agent.ServeHTTP(w, r)
		effective <- w.Header().Get("X-Consul-Effective-Consistency")
	})
	c := connectThrough(t, proxy)
	for _, how := range []consulapi.Consistency{consulapi.Stale, consulapi.Leader, consulapi.Consistent} {
		_, err := c.NodeNames(t.Context(), how)
		testenv.Must(t, err)
		if got := <-effective; got != string(how) {
			t.Errorf("a %s read was answered as %s", how, got)
		}
	}
}

func TestANameInAPathMeansItself(t *testing.T) {
	t.Parallel()
	c, ctx := connect(t, testenv.Consul(t, testenv.AgentOptions{}), ""), t.Context()
	const id = "abcdef12-0000-0000-0000-000000000000"
	testenv.Must(t, c.Put(ctx, "catalog/register", nil, map[string]string{"Node": "a", "ID": id, "Address": "192.0.2.1"}, nil))
	for _, name := range []string{"a?dc=other", "a#b", "%61", "a b", "a/b"} {
		testenv.Must(t, c.Put(ctx, "catalog/register", nil, map[string]any{
			"Node": name, "Address": "192.0.2.1", "Service": map[string]string{"Service": "web"}, "Check": map[string]string{"Name": "up"},
		}, nil))
		node, services, err := c.Node(ctx, consulapi.Leader, name, nil)
		if err != nil || node == nil || node.Name != name || len(services) != 1 {
			t.Errorf("%q is %v with %v: %v", name, node, services, err)
		}
		if checks, err := c.NodeChecks(ctx, consulapi.Leader, name, nil); err != nil || len(checks) != 1 {
			t.Errorf("%q has the checks %v: %v", name, checks, err)
		}
	}
	for name, exists := range map[string]bool{"A": true, id[:8]: false, "absent": false} {
		if node, _, err := c.Node(ctx, consulapi.Leader, name, nil); err != nil || (node != nil) != exists {
			t.Errorf("%q is %v: %v", name, node, err)
		}
	}
}

func TestTheRefusalOfAProxyGrantsNoRight(t *testing.T) {
	t.Parallel()
	proxy := testenv.NewProxy(t, testenv.Consul(t, testenv.AgentOptions{}))
	proxy.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		http.Error(w, "Authorization Required", http.StatusUnauthorized)
	})
	may, err := connectThrough(t, proxy).Permits(t.Context(), consulapi.Right{Resource: "node", Access: "read"})
	if may || consulapi.Status(err) != http.StatusUnauthorized {
		t.Errorf("got %t, %v", may, err)
	}
}

func TestANodeShowsTheServicesWhoseNamesTheTokenMayRead(t *testing.T) {
	t.Parallel()
	agent, ctx := testenv.Consul(t, testenv.AgentOptions{ACLs: true}), t.Context()
	testenv.Must(t, connect(t, agent, testenv.RootToken).Put(ctx, "catalog/register", nil, map[string]any{
		"Node": "n", "Address": "192.0.2.1", "Service": map[string]string{"ID": "first", "Service": "web"},
	}, nil))
	token := agent.Token(t, "reader", `node "n" { policy = "read" } service "web" { policy = "read" }`)
	node, services, err := connect(t, agent, token.SecretID).Node(ctx, consulapi.Leader, "n", nil)
	if err != nil || node == nil || len(services) != 1 || services[0].ID != "first" {
		t.Errorf("the node is %v with %v: %v", node, services, err)
	}
}

func TestANodeIsReadFromAnAgentWithoutTheNewerRoute(t *testing.T) {
	t.Parallel()
	proxy := testenv.NewProxy(t, testenv.Consul(t, testenv.AgentOptions{}))
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if strings.HasPrefix(r.URL.Path, "/v1/catalog/node-services/") {
			agent = http.NotFoundHandler()
		}
		agent.ServeHTTP(w, r)
	})
	c, ctx := connectThrough(t, proxy), t.Context()
	testenv.Must(t, c.Put(ctx, "catalog/register", nil, map[string]any{
		"Node": "n", "Address": "192.0.2.1", "Service": map[string]string{"ID": "first", "Service": "web"},
	}, nil))
	node, services, err := c.Node(ctx, consulapi.Leader, "n", nil)
	if err != nil || node == nil || len(services) != 1 || services[0].ID != "first" {
		t.Errorf("the node is %v with %v: %v", node, services, err)
	}
}
