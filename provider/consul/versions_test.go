package consul_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// pose makes the real agent report a version, and drops what such an agent ignored.
func (l *lab) pose(version string, ignored ...string) {
	l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		switch {
		case r.URL.Path == "/v1/agent/self":
			_, _ = fmt.Fprintf(w, `{"Config": {"Version": %q}}`, version)
			return
		case strings.HasPrefix(r.URL.Path, "/v1/agent/health/"):
			http.NotFound(w, r)
			return
		case r.URL.Path == "/v1/agent/service/register":
			var body map[string]any
			_ = json.NewDecoder(r.Body).Decode(&body)
			checks, _ := body["Checks"].([]any)
			for _, object := range append(checks, body) {
				for _, name := range ignored {
					delete(object.(map[string]any), name)
				}
			}
			data, _ := json.Marshal(body)
			r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(data)), int64(len(data))
		}
		agent.ServeHTTP(w, r)
	})
}

func TestOldAgents(t *testing.T) {
	for version, ignored := range map[string][]string{"0.6.3": {"Meta", "CheckID"}, "0.7.1": {"Meta", "CheckID"}, "1.0.6": {"Meta"}} {
		t.Run(version, func(t *testing.T) {
			l := newLab(t, testenv.AgentOptions{})
			l.pose(version, ignored...)
			web := l.service(`"tags":["a"],"checks":[{"id":"c","ttl":"1h"}]`)
			l.converge(web, l.service(`"name":"db"`))
			l.converge(web)
			testenv.Must(t, l.provider.Heartbeat(t.Context(), model.Ref{ID: "web"}, "c", model.Warning, "hm"))
			listing, err := l.provider.Get(t.Context(), model.Ref{ID: "web"})
			if err != nil || len(listing.Checks) != 1 || listing.Checks[0].Output != "hm" || l.agent.Service(t, "db") != nil {
				t.Errorf("got %+v, %v", listing, err)
			}
			if tags := l.agent.Service(t, "web").Tags; !slices.Equal(tags, []string{"a", "registrar-owner=default", "registrar-source=files"}) {
				t.Errorf("tags are %q", tags)
			}

			l.proxy.Intercept(nil) // the agent is upgraded
			l.converge(web)
			if s := l.agent.Service(t, "web"); len(s.Tags) != 1 || s.Meta[model.MetaOwner] != "default" || l.agent.Check(t, "c").Status != "warning" {
				t.Errorf("after the upgrade: %+v", s)
			}
		})
	}
}

func TestVersionsAreReadLeniently(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	for _, c := range [][2]string{{"v1.9.5+ent-dev", "1.9.5"}, {"2.0.1+ent.fips1402", "2.0.1"}, {"1.16.0-rc2", "1.16.0"}, {"unknown", "1.16.0"}} {
		l.pose(c[0])
		if env, err := l.provider.Environment(t.Context()); err != nil || env.ConsulVersion != c[1] {
			t.Errorf("%s: got %q, %v", c[0], env.ConsulVersion, err)
		}
	}
}

// No agent that has all these was run or played, so this pins the request against the API's documented names.
func TestFieldsOfNewerAgents(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	var got, want map[string]any
	l.proxy.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { _ = json.NewDecoder(r.Body).Decode(&got) })
	testenv.Must(t, l.provider.Register(t.Context(), l.service(`"namespace":"n","partition":"p","socket_path":"/s","locality":{"zone":"z"},
		"ports":[{"name":"a","port":1,"default":true}],"ai":{"mcp_server":{"protocol_version":"1"}},
		"proxy":{"mode":"transparent","transparent_proxy":{"dialed_directly":true},"access_logs":{"json_format":"j"}},
		"checks":[{"id":"c","type":"h2ping","h2ping":"a:1","h2ping_use_tls":false,"udp":"u","os_service":"o","disable_redirects":true,"tcp_use_tls":true,"tls_server_name":"t"}]`)))
	testenv.Must(t, json.Unmarshal([]byte(`{"Name":"web","Namespace":"n","Partition":"p","SocketPath":"/s","Locality":{"Zone":"z"},
		"Ports":[{"Name":"a","Port":1,"Default":true}],"AI":{"MCPServer":{"ProtocolVersion":"1"}},
		"Proxy":{"Mode":"transparent","TransparentProxy":{"DialedDirectly":true},"AccessLogs":{"JSONFormat":"j"}},
		"Checks":[{"CheckID":"c","H2PING":"a:1","H2PingUseTLS":false,"UDP":"u","OSService":"o","DisableRedirects":true,"TCPUseTLS":true,"TLSServerName":"t"}]}`), &want))
	if diff := cmp.Diff(want, got); diff != "" || len(l.proxy.Calls("PUT service/register?ns=n&partition=p")) != 1 {
		t.Errorf("%q\n%s", l.proxy.Calls(""), diff)
	}
}
