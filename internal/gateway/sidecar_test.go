package gateway

import (
	"bytes"
	"io"
	"net/http"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

const withSidecar = `"Connect":{"SidecarService":{"Port":2,"Checks":[{"CheckID":"s","TTL":"1h"},{"CheckID":"t","TTL":"2h"}]}}`

// Nomad wants to see a sidecar, and removes it before its parent.
func TestASidecarThatTheAgentLacksIsShownAndCanBeRemoved(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{ACLs: true})
	root := []string{tokenHeader, testenv.RootToken}
	l.want(200, register, `{"ID":"_nomad-task-retained","Name":"web"}`, root...)
	for _, id := range []string{"_nomad-task-held", "_nomad-task-retained"} {
		task, sidecar := `{"ID":"`+id+`","Name":"bad",`+withSidecar+`}`, id+"-sidecar-proxy"
		l.want(403, register, task, root...)
		l.want(200, register, task, root...)
		testenv.WantText(t, l.want(200, "GET /v1/agent/services", "", root...), sidecar)
		l.want(404, "GET /v1/agent/service/"+sidecar, "", root...) // a proxy would serve it
		l.want(403, "PUT /v1/agent/service/deregister/"+sidecar, "")
		l.want(200, "PUT /v1/agent/service/deregister/"+sidecar, "", root...)
		l.want(200, "PUT /v1/agent/service/deregister/"+id, "", root...)
	}
	if left := l.want(200, "GET /v1/agent/services", "", root...); left != "{}" {
		t.Errorf("the view has %s", left)
	}
}

func TestASidecarsCheckCanBeDroppedAndRemoved(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.want(200, register, `{"Name":"web",`+withSidecar+`}`)
	l.setPolicy(`reject_checks contains {"id": c.id, "reason": "no"} if { some c in input.service.checks; c.ttl == "2h" }`)
	if l.want(200, register, `{"Name":"web",`+withSidecar+`}`); l.agent.Check(t, "t") != nil {
		t.Error("the agent still runs the dropped check")
	}
	l.want(200, deregisterCheck+"t", "")
	if checks, err := l.client("").Agent().Checks(); err != nil || checks["t"] != nil || checks["s"] == nil {
		t.Errorf("the view has %+v, %v", checks, err)
	}
}

func TestASidecarsTokenIsNotUsedForALaterCaller(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.want(200, register, `{"Name":"web","Connect":{"SidecarService":{"Token":"first-caller","Check":{"TTL":"1h"}}}}`)
	l.setPolicy(`add_tags contains "v2"`) // so the next check brings the whole service
	l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		body, _ := io.ReadAll(r.Body)
		if r.Body = io.NopCloser(bytes.NewReader(body)); bytes.Contains(body, []byte("first-caller")) {
			t.Errorf("the agent got %s", body)
		}
		agent.ServeHTTP(w, r)
	})
	l.want(200, registerCheck, `{"Name":"c","ServiceID":"web","TTL":"1h"}`)
}

func TestACheckForASidecarIsJudgedWithItsParent(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.setPolicy(`set.name := $"x-{input.service.name}"`)
	l.want(200, register, `{"Name":"web",`+withSidecar+`}`)
	l.want(200, registerCheck, `{"Name":"u","ServiceID":"web-sidecar-proxy","TTL":"1h"}`)
	if s := l.agent.Service(t, "web-sidecar-proxy"); s.Service != "x-web-sidecar-proxy" || l.agent.Check(t, "u") == nil || l.agent.Check(t, "s") == nil {
		t.Errorf("the agent has %+v", s)
	}
	testenv.WantText(t, l.want(200, "GET /v1/agent/services", ""), `"Service":"web-sidecar-proxy"`)
}
