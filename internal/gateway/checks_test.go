package gateway

import (
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/testenv"
)

const deregisterCheck = "PUT /v1/agent/check/deregister/"

func TestAClientCannotPassACheckOffAsAStandIn(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	check := `"TTL":"1h","Notes":"` + admit.UnknownDefinition + `"`
	l.want(400, register, `{"Name":"web","Tags":["needy"],"Check":{`+check+`}}`)
	l.want(200, register, `{"Name":"vault","Tags":["needy"]}`)
	l.want(400, registerCheck, `{"Name":"c","ServiceID":"vault",`+check+`}`)
	if writes := l.proxy.Calls("PUT"); len(writes) > 0 {
		t.Errorf("the agent got %q", writes)
	}
}

func TestHooksDoNotTouchACheckThatTheGatewayNeverSaw(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	testenv.Must(t, l.agent.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "web", Check: &api.AgentServiceCheck{CheckID: "c", TTL: "1h", Notes: "own"}}))
	l.setPolicy(`set.checks[c.id].notes := "edited" if some c in input.service.checks`)
	l.want(200, register, `{"Name":"web"}`)
	l.setPolicy(`reject_checks contains {"id": "c", "reason": "no"} if input.service.checks[_].id == "c"`)
	l.want(200, register, `{"Name":"web","Check":{"TTL":"1h"}}`)
	l.want(200, "PUT /v1/agent/check/pass/c", "")
	if c := l.agent.Check(t, "c"); c == nil || c.Notes != "own" || c.Status != "passing" {
		t.Errorf("the agent has %+v", c)
	}
}

func TestChecksAreReplacedOnlyAsJudged(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.want(200, register, `{"Name":"web","Tags":["needy"],"Check":{"CheckID":"c","TTL":"1h"}}`)
	l.want(200, register+"?a=1;replace-existing-checks", `{"Name":"web","Tags":["needy"]}`) // older agents split at a semicolon
	if l.agent.Check(t, "c") == nil {
		t.Fatal("the service was judged with a check, and written without")
	}
	l.setPolicy(rules + `set.meta.rev := "2"`) // so the next check brings the whole service
	l.want(200, registerCheck+"?replace-existing-checks", `{"Name":"d","ServiceID":"web","TTL":"1h"}`)
	if l.agent.Check(t, "c") == nil {
		t.Error("adding a check removed another")
	}
}

func TestWhatIsHeldDoesNotHideWhatTheAgentHas(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.want(200, register, `{"Name":"web","Check":{"CheckID":"c","TTL":"1h"}}`)
	l.want(200, registerCheck, `{"Name":"node","TTL":"1h"}`)
	const task = `{"ID":"_nomad-task-1","Name":"bad","Checks":[{"CheckID":"c","TTL":"1h"},{"CheckID":"node","TTL":"1h"}]}`
	l.want(403, register, task)
	l.want(200, register, task)
	for _, id := range []string{"c", "node"} {
		if l.want(200, "PUT /v1/agent/check/pass/"+id, ""); l.agent.Check(t, id).Status != "passing" {
			t.Errorf("the heartbeat of %s was swallowed", id)
		}
		if l.want(200, deregisterCheck+id, ""); l.agent.Check(t, id) != nil {
			t.Errorf("the removal of %s was swallowed", id)
		}
	}

	testenv.Must(t, l.agent.Agent().ServiceRegister(&api.AgentServiceRegistration{ID: "_nomad-task-1", Name: "direct"}))
	if l.want(200, "PUT /v1/agent/service/maintenance/_nomad-task-1?enable=true", ""); l.agent.Check(t, "_service_maintenance:_nomad-task-1") == nil {
		t.Error("maintenance was swallowed")
	}
	if l.want(200, "PUT /v1/agent/service/deregister/_nomad-task-1", ""); l.agent.Service(t, "_nomad-task-1") != nil {
		t.Error("the removal of the service was swallowed")
	}
}

// Nomad edits a check by removing it and adding another.
func TestAnEditOfTheOnlyCheckThatAHookRejectsDoesNotPass(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.want(200, register, `{"ID":"_nomad-task-1","Name":"web","Check":{"CheckID":"c","TTL":"1h"}}`)
	l.want(200, deregisterCheck+"c", "")
	const edited = `{"ID":"d","Name":"d","ServiceID":"_nomad-task-1","TTL":"9h"}`
	testenv.WantText(t, l.want(403, registerCheck, edited), "last check")
	l.want(200, registerCheck, edited)
	l.restart()
	l.want(200, registerCheck, edited)
	testenv.WantText(t, l.want(200, "GET /v1/agent/checks", ""), `"Status":"maintenance"`)

	l.want(200, deregisterCheck+"d", "")
	l.want(200, registerCheck, `{"ID":"c","Name":"c","ServiceID":"_nomad-task-1","TTL":"1h"}`)
	testenv.WantText(t, l.want(200, "GET "+exceptionsPath, ""), `"services":[]`)
}

func TestARetainedServiceShowsACheckThatWasRemovedAndSentAgain(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.want(200, register, `{"ID":"_nomad-task-1","Name":"web","Check":{"CheckID":"c","TTL":"1h"}}`)
	const denied = `{"ID":"_nomad-task-1","Name":"bad","Check":{"CheckID":"d","TTL":"1h"}}`
	l.want(403, register+"?replace-existing-checks", denied)
	l.want(200, register+"?replace-existing-checks", denied)
	l.want(200, deregisterCheck+"c", "")
	l.want(200, registerCheck, `{"ID":"c","Name":"c","ServiceID":"_nomad-task-1","TTL":"1h"}`)
	testenv.WantText(t, l.want(200, "GET /v1/agent/checks", ""), `"CheckID":"c"`)
	l.want(200, "PUT /v1/agent/check/pass/c", "")
}

func TestAServiceWhoseCheckIsTakenOverIsJudgedAgain(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.want(200, register, `{"Name":"web","Tags":["needy"],"Checks":[{"CheckID":"c","TTL":"1h"},{"CheckID":"d","TTL":"1h"}]}`)
	l.want(200, register, `{"Name":"other","Check":{"CheckID":"c","TTL":"1h"}}`)
	l.want(200, registerCheck, `{"Name":"d","TTL":"1h"}`)
	l.gateway.Rejudge()
	testenv.Eventually(t, "it is reported", func() bool {
		return strings.Contains(l.want(200, "GET "+exceptionsPath, ""), "a check is required")
	})
}

func TestACheckDoesNotRewriteAServiceWhoseRecordIsLost(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.setPolicy(`set.name := $"x-{input.service.name}"`)
	l.want(200, register, `{"Name":"web"}`)
	l.opts.DataDir = t.TempDir()
	l.restart()
	for _, id := range []string{"c", "d"} {
		l.want(200, registerCheck, `{"Name":"`+id+`","ServiceID":"web","TTL":"1h"}`)
		if s := l.agent.Service(t, "web"); s.Service != "x-web" || l.agent.Check(t, id) == nil {
			t.Errorf("the agent has %+v", s)
		}
	}
}
