package gateway

import (
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

func freePort(t *testing.T) string {
	_, port, _ := net.SplitHostPort(testenv.FreeAddress(t))
	return port
}

func isServed(port string) bool {
	conn, err := net.Dial("tcp", "127.0.0.1:"+port)
	return err == nil && conn.Close() == nil
}

func TestAProxyIsConfiguredAsItWasAdmitted(t *testing.T) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{Config: "enable_central_service_config = true\nconnect { enabled = true }"}, direct)
	l.setPolicy(`add_tags contains "judged"
		set.proxy := object.union(input.service.proxy, {"upstreams": allowed, "config": {"envoy_stats_flush_interval": "7s"}}) if input.service.kind != ""
		allowed := [u | some u in input.service.proxy.upstreams; u.destination_name != "payments"]`)
	l.want(200, "PUT /v1/config", `{"Kind":"proxy-defaults","Name":"global","Config":{"envoy_stats_tags":["central=yes"]}}`)
	removed, kept := freePort(t), freePort(t)
	l.want(200, register, fmt.Sprintf(`{"Name":"web","Port":1,"Connect":{"SidecarService":{"Port":%s,"Tags":["own"],"Check":{"TTL":"1h"},"Proxy":{
		"Config":{"envoy_stats_flush_interval":"1s"},
		"Upstreams":[{"DestinationName":"payments","LocalBindPort":%s},{"DestinationName":"db","LocalBindPort":%s}]}}}}`, freePort(t), removed, kept))

	for _, when := range []string{"at first", "after a restart"} {
		env := []string{"CONSUL_HTTP_ADDR=" + l.opts.Address, "CHECKPOINT_DISABLE=1"}
		bootstrap := testenv.Run(t, ".", env, testenv.Tool(t, "consul"),
			"connect", "envoy", "-bootstrap", "-sidecar-for=web", "-grpc-addr="+testenv.FreeAddress(t))
		testenv.WantText(t, bootstrap, `"stats_flush_interval": "7s"`, `"tag_name": "central"`)

		proxy := testenv.Start(t, ".", env, testenv.Tool(t, "consul"), "connect", "proxy", "-sidecar-for=web")
		testenv.Eventually(t, "the proxy serves db", func() bool { return isServed(kept) })
		if isServed(removed) || strings.Contains(proxy.Stdout()+proxy.Stderr(), "payments") {
			t.Errorf("%s the proxy serves an upstream that a hook has removed", when)
		}
		proxy.Stop(t)

		// Nomad compares with the listing.
		testenv.WantText(t, l.want(200, "GET /v1/agent/services", ""), `"payments"`, `"envoy_stats_flush_interval":"1s"`)
		testenv.WantText(t, l.want(200, "GET /v1/agent/service/web-sidecar-proxy", ""), `"Tags":["own"]`, `"Meta":{}`)
		l.restart()
	}
}

// A second agent has what was submitted, and so gives the right answers.
func TestAFilterAppliesToWhatClientsSee(t *testing.T) {
	t.Parallel()
	l, plain := newLab(t, testenv.AgentOptions{}), consul.Options{Address: testenv.Consul(t, testenv.AgentOptions{}).Address}
	const held, foreign = `{"ID":"_nomad-task-1","Name":"bad","Check":{"CheckID":"held","TTL":"1h"}}`, `{"Name":"foreign","Tags":["judged"]}`
	l.want(403, register, held)
	l.want(200, register, held)
	if answer := l.want(200, "GET /v1/agent/services?filter=Proxy.LocalServicePort+==+1", ""); answer != "{}" {
		t.Errorf("a service that is no proxy is listed: %s", answer)
	}
	request(t.Context(), l.opts.Consul, register, foreign)
	request(t.Context(), plain, register, foreign)
	for _, body := range []string{
		held, `{"Name":"old","Meta":{"team":"a"},"Tags":["public"],"Address":"10.0.0.1","Checks":[{"CheckID":"c","TTL":"1h"},{"CheckID":"dropped","TTL":"9h"}]}`,
		`{"Name":"web","Port":1,` + withSidecar + `}`,
	} {
		l.want(200, register, body)
		request(t.Context(), plain, register, body)
	}
	ids := func(answer string) []string {
		var listing map[string]json.RawMessage
		testenv.Must(t, json.Unmarshal([]byte(answer), &listing))
		return slices.Sorted(maps.Keys(listing))
	}
	for route, expressions := range map[string][]string{
		"services": {
			`Service == "old"`, `Service == "new"`, `Service != "web"`, `"judged" in Tags`, `Tags is empty`, `Address == "10.0.0.1"`,
			`Meta.team == "a"`, `Meta is empty`, `Port == 1 or ID matches "^_nomad"`,
			`Kind == "connect-proxy" and Proxy.DestinationServiceName == "web"`,
		},
		"checks": {`ServiceName == "old"`, `ServiceName == "new"`, `ServiceID == "_nomad-task-1"`, `"judged" in ServiceTags`, `CheckID != "c"`},
	} {
		for _, expression := range expressions {
			line := "GET /v1/agent/" + route + "?filter=" + url.QueryEscape(expression)
			_, answer := request(t.Context(), plain, line, "")
			if got, want := ids(l.want(200, line, "")), ids(answer); !slices.Equal(got, want) {
				t.Errorf("%s with %s are %q, not %q", route, expression, got, want)
			}
		}
	}
	const faulty = "GET /v1/agent/services?filter=Nonesuch+is+empty"
	status, answer := request(t.Context(), plain, faulty, "")
	testenv.WantText(t, l.want(status, faulty, ""), answer)
}
