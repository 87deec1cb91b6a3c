package gateway

import (
	"strings"
	"sync"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestLeavePassesAndOtherRefusalsGiveTheirReason(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{Config: `performance { leave_drain_time = "1ms" }`}, direct)
	for path, reason := range map[string]string{
		"/v1/agent/token/agent": `changes the rights with which the agent acts for every client; add "/v1/agent/token"`,
		"/v1/agent/reload":      "the agent's own files",
		"/v1/new":               "does not know",
	} {
		testenv.WantText(t, l.want(403, "PUT "+path, ""), reason)
	}
	leave := testenv.Start(t, ".", []string{"CONSUL_HTTP_ADDR=" + l.opts.Address, "CHECKPOINT_DISABLE=1"}, testenv.Tool(t, "consul"), "leave")
	if status := leave.Wait(); status != 0 {
		t.Errorf("consul leave exits with %d: %s", status, leave.Stderr())
	}
}

func TestATokenForASidecarAloneAddsACheckToIt(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{ACLs: true})
	l.want(200, register, `{"Name":"web",`+withSidecar+`}`, tokenHeader, testenv.RootToken)
	token := l.agent.Token(t, "proxy", `service "web-sidecar-proxy" { policy = "write" }`).SecretID
	l.want(200, registerCheck, `{"Name":"u","ServiceID":"web-sidecar-proxy","TTL":"1h"}`, tokenHeader, token)
	l.want(200, registerCheck, `{"Name":"dropped","ServiceID":"web-sidecar-proxy","TTL":"9h"}`, tokenHeader, token)
	l.want(200, "PUT /v1/agent/check/pass/dropped", "", tokenHeader, token)
	if l.agent.Check(t, "u") == nil || l.agent.Check(t, "dropped") != nil {
		t.Error("exactly the check u should have been added")
	}
	l.want(403, registerCheck, `{"Name":"v","ServiceID":"web","TTL":"1h"}`, tokenHeader, token)
	l.want(403, registerCheck, `{"Name":"v","ServiceID":"web-sidecar-proxy","TTL":"9h"}`)
}

func TestAHeartbeatOfADroppedCheckListsNothing(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.want(200, register, `{"Name":"web","Checks":[{"CheckID":"c","TTL":"1h"},{"CheckID":"dropped","TTL":"9h"}]}`)
	l.proxy.Reset()
	l.want(200, "PUT /v1/agent/check/pass/dropped", "")
	if reads := l.proxy.Calls("GET"); len(reads) > 0 {
		t.Errorf("the agent got %q", reads)
	}
}

func TestARefusalThatIsRepeatedIsLoggedEverMoreRarely(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	for range 120 {
		l.want(403, register, `{"Name":"bad"}`)
	}
	if n := strings.Count(l.logged(), "no bad names"); n != 3 {
		t.Errorf("%d lines in the log:\n%s", n, l.logged())
	}
}

func TestTheViewShowsNoMarksWhileCallsRace(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	client := l.client("").Agent()
	var racers sync.WaitGroup
	for _, race := range []func(){
		func() { l.want(200, register, `{"Name":"web",`+withSidecar+`}`) },
		func() { _ = client.ServiceDeregister("web") }, // which fails while there is none
		func() { _ = client.ServiceDeregister("web-sidecar-proxy") },
		func() {
			if shown := l.want(200, "GET /v1/agent/services", ""); strings.Contains(shown, model.MetaOwner) {
				t.Errorf("the view has %s", shown)
			}
		},
	} {
		racers.Go(func() {
			for range 100 {
				race()
			}
		})
	}
	racers.Wait()
	if inAgent, inBook := l.agent.Service(t, "web") != nil, l.gateway.records.Get(model.ScopedID{ID: "web"}) != nil; inAgent != inBook {
		t.Errorf("the agent has it: %t; the ledger has it: %t", inAgent, inBook)
	}
}

func TestOddWritesOfKeysFareAsWithTheAgent(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{}, direct)
	l.want(200, "PUT /v1/kv/key", "first")
	for _, line := range []string{"PUT /v1/kv/key?cas=1;flags=2", "DELETE /v1/kv/key?cas=1%", "PUT /v1/kv/app//key"} {
		status, answer := request(t.Context(), l.opts.Consul, line, "second")
		if got := l.want(status, line, "second"); got != answer {
			t.Errorf("%s gives %q, and %q directly", line, got, answer)
		}
	}
	testenv.WantText(t, l.want(200, "GET /v1/kv/key?raw", ""), "first")
	l.want(400, "PUT /v1/kv/../agent/service/register", `{"Name":"bad"}`)
	l.want(200, "PUT /v1/catalog/register?x=1;dc=other", `{"Node":"n","Address":"192.0.2.1"}`)
}
