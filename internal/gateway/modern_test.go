package gateway

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestHooksAndClientsSeeTheDefaultPort(t *testing.T) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{As: "1.22.7"})
	l.setPolicy(`deny contains "privileged" if input.service.port < 1024
		set.ports := [{"name": "http", "port": 9090, "default": true}] if input.service.port == 8080`)
	const web = `{"Name":"web","Ports":[{"Name":"admin","Port":9000},{"Name":"http","Port":%d,"Default":true}]}`
	l.want(http.StatusForbidden, register, fmt.Sprintf(web, 80))
	l.want(http.StatusOK, register, fmt.Sprintf(web, 8080))
	testenv.WantText(t, l.want(http.StatusOK, "GET /v1/agent/service/web", ""), `"Port":8080,"Ports":[{"Name":"admin"`)
	if got := l.agent.Service(t, "web"); got.Port != 9090 || len(got.Ports) != 1 {
		t.Errorf("the agent has %+v", got)
	}
}

func TestWhatOnlyALaterAgentKnowsIsJudgedAndPassedOn(t *testing.T) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{As: "1.15.10"})
	received := make(chan string, 1)
	l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if r.Method != http.MethodPut {
			agent.ServeHTTP(w, r)
			return
		}
		body, _ := io.ReadAll(r.Body)
		received <- string(body)
	})
	const later = `{"Name":%q,"Kind":"inference-gateway","Novel":{"a":1},"Proxy":{"Mode":"ambient","Upstreams":[{"DestinationName":"m","DestinationType":"model"}]},
		"Check":{"QUIC":"localhost:1","Interval":"9s"}}`
	testenv.WantText(t, l.want(http.StatusForbidden, register, fmt.Sprintf(later, "bad")), "no bad names")
	l.want(http.StatusOK, register, fmt.Sprintf(later, "good"))
	if len(received) == 0 {
		t.Fatal("the agent got nothing")
	}
	testenv.WantText(t, <-received, `"Kind":"inference-gateway"`, `"Novel":{"a":1}`, `"Mode":"ambient"`, `"DestinationType":"model"`, `"QUIC":"localhost:1"`)
}

func TestAQueryThatOutlastsTheAgentsWriteTimeoutIsAnswered(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{As: "1.22.7"})
	if agent.Played == nil {
		t.Skip("only a played agent can be given a short timeout")
	}
	impatient := httptest.NewUnstartedServer(agent.Played)
	impatient.Config.WriteTimeout = 500 * time.Millisecond
	impatient.Start()
	t.Cleanup(impatient.Close)
	l := newLabOn(t, agent, func(o *Options) { o.Consul.Address = impatient.Listener.Addr().String() })
	l.want(http.StatusOK, "PUT /v1/kv/a", "1")
	testenv.WantText(t, l.want(http.StatusOK, "GET /v1/kv/a?index=99999&wait=700ms", ""), `"Key"`, `"a"`)
}

func TestTheAgentsRateLimitReachesTheClient(t *testing.T) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{})
	l.proxy.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		http.Error(w, "rate limit exceeded", http.StatusTooManyRequests)
	})
	testenv.WantText(t, l.want(http.StatusTooManyRequests, register, `{"Name":"web"}`), "rate limit exceeded")
	if calls := l.proxy.Calls(""); len(calls) != 1 {
		t.Errorf("the agent got %q", calls)
	}
}

// describedWith returns what hooks see of a token that has been given more links.
func describedWith(t *testing.T, version string, link func(*api.ACLToken)) string {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{As: version, ACLs: true}, resolving)
	l.setPolicy(tellsCaller)
	token := l.agent.Token(t, "writer", writesAll)
	link(token)
	_, _, err := l.agent.ACL().TokenUpdate(token, nil)
	testenv.Must(t, err)
	return l.want(http.StatusForbidden, register, `{"Name":"who"}`, tokenHeader, token.SecretID)
}

func TestHooksSeeNodeIdentities(t *testing.T) {
	described := describedWith(t, "1.15.10", func(token *api.ACLToken) {
		token.NodeIdentities = []*api.ACLNodeIdentity{{NodeName: "lab", Datacenter: "dc1"}}
	})
	testenv.WantText(t, described, `"node_identities":["lab"]`, `"templated_policies":[]`)
}

func TestHooksSeeTemplatedPoliciesAndTheIdentitiesThatTheyGrant(t *testing.T) {
	described := describedWith(t, "1.22.7", func(token *api.ACLToken) {
		token.ServiceIdentities = []*api.ACLServiceIdentity{{ServiceName: "web"}}
		token.TemplatedPolicies = []*api.ACLTemplatedPolicy{
			{TemplateName: "builtin/service", TemplateVariables: &api.ACLTemplatedPolicyVariables{Name: "api"}},
			{TemplateName: "builtin/node", TemplateVariables: &api.ACLTemplatedPolicyVariables{Name: "lab"}},
			{TemplateName: "builtin/dns"},
		}
	})
	testenv.WantText(t, described, `"node_identities":["lab"]`, `"service_identities":["api","web"]`,
		`"templated_policies":[{"name":"","template":"builtin/dns"},{"name":"lab","template":"builtin/node"},{"name":"api","template":"builtin/service"}]`)
}

func TestTheCommunityEditionsTransactionsAreJudgedWithoutTheirPlaces(t *testing.T) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{As: "1.15.10"})
	l.setPolicy(`deny contains "bad outside test" if { input.service.name == "bad"; object.get(input.service, "namespace", "") != "test" }`)
	node := operation("Node", "set", `{"Node":"n","Address":"10.0.0.1","Partition":"default"}`)
	l.want(http.StatusOK, putTxn+"?ns=a", txnOf(node, operation("Service", "set", `{"Service":"a","Namespace":"default","Partition":"default"}`)))
	testenv.WantText(t, l.want(http.StatusForbidden, putTxn, txnOf(operation("Service", "set", `{"Service":"bad","namespace":"test"}`))), "bad outside test")
}

func TestWhatARecentAgentTakesIsNotRefused(t *testing.T) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{As: "1.16.4"})
	l.want(http.StatusOK, register, `{"Name":"zoned","Locality":{"Zone":"z"},"Port":1,"SocketPath":"/a"}`)
}
