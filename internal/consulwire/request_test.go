package consulwire

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// withDefaults completes a service as the gateway does, which takes no token from a body.
func withDefaults(s model.Service) model.Service {
	s.Token = ""
	return s.WithDefaults()
}

func reencode(body []byte) ([]byte, error) {
	value, err := ParseBody(body, 64)
	if err != nil {
		return nil, err
	}
	s, extras, err := DecodeService(value)
	if err != nil {
		return nil, err
	}
	s = withDefaults(s)
	if err := s.Validate(); err != nil {
		return nil, err
	}
	return json.Marshal(ServiceBody(s, extras...))
}

const future = `{"Checks":[{"CheckID":"service:web","Future":1,"TTL":"1h"}],"Connect":{"SidecarService":{"Future":[2],"Kind":"connect-proxy","Name":"web-sidecar-proxy",` +
	`"Proxy":{"DestinationServiceID":"web","DestinationServiceName":"web","Upstreams":[{"DestinationName":"db","LocalBindPort":1,"MeshGateway":{"Future":3}}]}}},` +
	`"Future":{"n":12345678901234567890},"ID":"web","Name":"web"}`

func TestNewerFieldsPassThrough(t *testing.T) {
	if got, err := reencode([]byte(future)); string(got) != future {
		t.Errorf("got %s, %v", got, err)
	}
}

// What is forwarded must read back as the service that was judged.
func FuzzDecode(f *testing.F) {
	f.Add([]byte(future))
	f.Add([]byte(`{"name":"a","Tagſ":["x"],"check":{"ttl":1e9,"x":null},"checks":[{"tcp":"a:1","interval":"1s"}],"tagged_addresses":{"wan":{"port":1,"y":2}}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		once, err := reencode(body)
		if err != nil {
			return
		}
		var judged [2]any
		for i, data := range [][]byte{body, once} {
			value, err := ParseBody(data, 99)
			if err != nil {
				t.Fatalf("%s: %v", data, err)
			}
			s, _, err := DecodeService(value)
			if err != nil {
				t.Fatalf("%s: %v", data, err)
			}
			judged[i] = ServiceBody(withDefaults(s))
		}
		if !jsontree.Equal(judged[0], judged[1]) {
			t.Errorf("%s was forwarded as %s", body, once)
		}
	})
}

func TestTheAgentReadsBodiesAsTheGatewayDoes(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	random := rand.New(rand.NewPCG(1, 1))
	spell := func(key string) string {
		return []string{key, strings.ToLower(key), strings.ToUpper(key), strings.ReplaceAll(key, "s", "ſ")}[random.IntN(4)]
	}
	var generate func(fields map[string][]string, order ...string) string
	check := func() string {
		return generate(map[string][]string{
			"TTL": {`"1h"`, `3600000000000`, `"1h"`, `"2h"`}, "Notes": {`"n"`, `null`}, "Status": {`"passing"`, `""`}, "Name": {`"c"`},
			"deregister_critical_service_after": {`"2h"`},
		}, "TTL", "Notes", "Status", "Name", "deregister_critical_service_after")
	}
	generate = func(fields map[string][]string, order ...string) string {
		var members []string
		for i, key := range order {
			if values := fields[key]; i == 0 || random.IntN(2) == 0 {
				members = append(members, fmt.Sprintf("%q:%s", spell(key), values[random.IntN(len(values))]))
			}
		}
		return "{" + strings.Join(members, ",") + "}"
	}
	// result registers a body directly, and returns what the agent made of it.
	result := func(body string) string {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPut, "http://"+strings.TrimPrefix(agent.Address, "http://")+"/v1/agent/service/register", strings.NewReader(body))
		testenv.Must(t, err)
		resp, err := http.DefaultClient.Do(req)
		testenv.Must(t, err)
		testenv.Must(t, resp.Body.Close())
		services, err := agent.Agent().Services()
		testenv.Must(t, err)
		checks, err := agent.Agent().Checks()
		testenv.Must(t, err)
		for id := range services {
			if _, isSidecar := model.ParentID(id); !isSidecar { // which goes with its parent
				testenv.Must(t, agent.Agent().ServiceDeregister(id))
			}
		}
		data, _ := json.Marshal([]any{resp.StatusCode, services, checks})
		return string(data)
	}

	accepted := 0
	for range 200 {
		body := generate(map[string][]string{
			"Name": {`"web"`}, "ID": {`"w/1"`, `""`}, "Tags": {`["a","a"]`, `null`, `[null]`}, "Port": {`80`, `80`, `null`, `"80"`, `8e1`}, "Address": {`"192.0.2.1"`},
			"Meta": {`{"K":"v","k":null}`}, "enable_tag_override": {`true`, `false`}, "Weights": {`{"passing":2}`, `null`},
			"tagged_addresses": {`{"wan":{"address":"a","PORT":1}}`}, "Check": {`{}`, `null`, check()}, "Checks": {`[]`, "[" + check() + "]", "[" + check() + "," + check() + "]"},
			"Connect": {`{"native":true}`, `{}`, `{"sidecar_service":{"port":2,"check":{"ttl":"1h"}}}`},
		}, "Name", "ID", "Tags", "Port", "Address", "Meta", "enable_tag_override", "Weights", "tagged_addresses", "Checks", "Check", "Connect")
		direct := result(body)
		forwarded, err := reencode([]byte(body))
		if err != nil {
			if strings.HasPrefix(direct, "[200") {
				t.Fatalf("only the agent accepts %s: %v", body, err)
			}
			continue
		}
		accepted++
		if diff := cmp.Diff(direct, result(string(forwarded))); diff != "" {
			t.Fatalf("%s was forwarded as %s\n%s", body, forwarded, diff)
		}
	}
	if accepted < 100 {
		t.Errorf("only %d bodies were compared", accepted)
	}
}

// The gateway stores extras, so their JSON must not change.
func TestTheStoredFormOfExtras(t *testing.T) {
	body, err := ParseBody([]byte(`{"Name":"a","check":{"ttl":"1h","Type":"http"},"tagged_addresses":{"wan":{"Y":{"b":1.0,"a":null}}},"Z":1}`), 64)
	testenv.Must(t, err)
	_, extras, err := DecodeService(body)
	testenv.Must(t, err)
	const want = `[{"path":["Checks","service:a"],"name":"Type","value":"http"},` +
		`{"path":["TaggedAddresses","wan"],"name":"Y","value":{"a":null,"b":1.0}},{"path":null,"name":"Z","value":1}]`
	if got := string(jsontree.Raw(extras)); got != want {
		t.Errorf("got %s", got)
	}
}
