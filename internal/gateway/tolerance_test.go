package gateway

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

// Each of these is an error in a definition file. No check among them has a target that can be dialled.
func TestFaultyServicesAreAnsweredAsTheAgentAnswersThem(t *testing.T) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{})
	const (
		proxy   = `"Kind":"connect-proxy","Port":9,"Proxy":{"DestinationServiceName":"a",`
		sidecar = `"SidecarService":{"Check":{"TTL":"9s"}`
	)
	for status, all := range map[int][]string{
		http.StatusOK: {
			`"Address":"https://site.test/api"`, `"Address":"10.0.0.1:9100"`, `"Address":"[::1]"`, `"Address":"10.0.0.256"`, `"Address":"0::0"`,
			`"Port":70000`, `"Port":-1`, `"Kind":"proxy"`, `"Proxy":{"Upstreams":[{}]}`,
			`"TaggedAddresses":{"lan":{"Address":"0.0.0.0"},"x":{"Address":"a:1","Port":70000}}`,
			proxy + `"LocalServicePort":70000,"MeshGateway":{"Mode":"x"}}`,
			proxy + `"Upstreams":[{"DestinationName":"a","LocalBindPort":70000,"MeshGateway":{"Mode":"x"}}]}`,
			proxy + `"Expose":{"Paths":[{"Path":"/a","ListenerPort":1,"LocalPathPort":70000}]}}`,
			`"Port":9,"Connect":{"Native":true,` + sidecar + `}}`, `"Address":"a:1","Connect":{` + sidecar + `,"Port":70000}}`,
			`"Check":{"HTTP":"localhost/health","Interval":"9s"}`, `"Check":{"HTTP":"http://127.0.0.1:70000","Interval":"9s"}`,
			`"Check":{"TCP":"localhost","Interval":"9s"}`, `"Check":{"TCP":"127.0.0.1:70000","Interval":"9s"}`,
			`"Check":{"HTTP":"localhost/health","TCP":"localhost","Interval":"9s"}`, `"Check":{"TCP":"localhost","TTL":"0s","Interval":"9s"}`,
			`"Check":{"AliasService":"a","Interval":"9s"}`, `"Check":{"TTL":"9s","CheckID":"GET http://a"}`,
			`"Check":{"TTL":"9s","Interval":"-1s","Timeout":"-1s","DeregisterCriticalServiceAfter":"-1s"}`,
			`"Check":{"TTL":"9s","SuccessBeforePassing":-1}`,
		},
		http.StatusBadRequest: {
			`"Address":"0.0.0.0"`, `"Address":"::"`, `"Address":"[::]"`, `"Meta":{"a.b":""}`, `"Meta":{"consul-x":""}`, `"Weights":{}`,
			`"Kind":"connect-proxy","Port":9`, `"Kind":"mesh-gateway"`, proxy + `"Upstreams":[{"DestinationName":"a"}]}`,
			proxy + `"Upstreams":[{"DestinationName":"a","LocalBindPort":1,"DestinationType":"x"}]}`,
			proxy + `"Expose":{"Paths":[{"Path":"/a","ListenerPort":70000}]}}`, `"Connect":{` + sidecar + `,"ID":"x"}}`,
			`"Checks":[{}]`, `"Check":{"TTL":"-1s"}`, `"Check":{"TTL":"9s","Interval":"9s"}`, `"Check":{"TTL":"9s","Status":"ok"}`,
			`"Check":{"TTL":"9s","OutputMaxSize":-1}`, `"Check":{"TCP":"localhost"}`, `"Check":{"TCP":"localhost","Interval":"-1s"}`,
			`"Check":{"TCP":"localhost","TTL":"9s","Interval":"9s"}`, `"Check":{"AliasService":"a","TTL":"9s"}`,
		},
	} {
		for i, fields := range all {
			id := fmt.Sprint("s", status, "-", i)
			body := fmt.Sprintf(`{"Name":%q,%s}`, id, fields)
			l.want(status, register, body)
			if r := l.gateway.records.Get(model.ScopedID{ID: id}); status == http.StatusOK && (r == nil || r.State != model.StateSynced || len(r.Review.Decision.Warnings) == 0) {
				t.Errorf("%s is not registered with a warning: %+v", fields, r)
			}
			if direct, answer := request(t.Context(), consul.Options{Address: l.agent.Address}, register, body); direct != status {
				t.Errorf("%s: the agent itself answers %d %s", fields, direct, answer)
			}
		}
	}
}

func TestWhatWouldMisleadHooksOrIsTheirDoingStaysRefused(t *testing.T) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{})
	l.want(http.StatusBadRequest, register, `{"Name":"a","Check":{"DockerContainerID":"a","TCP":"localhost","Interval":"9s"}}`)
	l.want(http.StatusBadRequest, register, `{"Name":"a","Checks":[{"CheckID":"c","TTL":"9s"},{"CheckID":"c","TTL":"1s"}]}`)
	l.setPolicy(`set.address := "b:1" if input.service.name == "edited"
		add_tags contains "seen"`)
	l.want(http.StatusOK, register, `{"Name":"kept","Address":"a:1"}`)
	testenv.WantText(t, l.want(http.StatusBadRequest, register, `{"Name":"edited","Address":"a:1"}`), `"b:1"`, "after edits by")
}
