package gateway

import (
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/gateway/view"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func (l *lab) status(id string) model.Status {
	statuses := l.gateway.Statuses()
	if i := slices.IndexFunc(statuses, func(s model.Status) bool { return s.ID == id }); i >= 0 {
		return statuses[i]
	}
	return model.Status{}
}

func withSidecarCheck(name, ttl string) string {
	return `{"Name":"` + name + `","Connect":{"SidecarService":{"Check":{"CheckID":"` + name + `-alive","TTL":"` + ttl + `"}}}}`
}

func TestASidecarKeepsItsLastCheck(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.want(200, register, withSidecarCheck("web", "1h"))
	testenv.Must(t, l.agent.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "early", Connect: &api.AgentServiceConnect{
		SidecarService: &api.AgentServiceRegistration{Check: &api.AgentServiceCheck{CheckID: "early-alive", TTL: "1h"}},
	}}))
	for _, name := range []string{"web", "early"} {
		testenv.WantText(t, l.want(403, register, withSidecarCheck(name, "9h")), "last check", "too slow")
		if l.agent.Check(t, name+"-alive") == nil || l.status(name).State != model.StateRetained {
			t.Errorf("%s lost the check, or is not retained: %+v", name, l.status(name))
		}
	}

	// A sidecar that never had a check loses none, with or without a record.
	l.want(200, register, withSidecarCheck("fresh", "9h"))
	l.want(200, register, withSidecarCheck("fresh", "9h"))
	l.opts.DataDir = t.TempDir()
	l.restart()
	l.want(200, register, withSidecarCheck("fresh", "9h"))
}

func TestAPolicyThatWouldTakeASidecarsLastCheckNudgesNobody(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.want(200, register, withSidecarCheck("web", "1h"))
	l.setPolicy(`reject_checks contains {"id": c.id, "reason": "no"} if some c in input.service.checks`)
	testenv.Eventually(t, "it is retained", func() bool { return l.status("web").State == model.StateRetained })
	if shown := l.want(200, "GET /v1/agent/services", ""); strings.Contains(shown, view.ResubmitKey) {
		t.Errorf("the view has %s", shown)
	}
}

func TestARetainedServiceSaysThatItsAddressMoved(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	const moved = "ADDRESS MOVED: traffic still goes to 192.0.2.1:80, not 192.0.2.2:80: "
	l.want(200, register, `{"ID":"a","Name":"web","Address":"192.0.2.1","Port":80,"Check":{"TTL":"1h"}}`)
	for fields, status := range map[string]int{`"Name":"bad"`: 403, `"Name":"trap"`: 503, `"Name":"web","Check":{"TTL":"9h"}`: 403} {
		testenv.WantText(t, l.want(status, register, `{"ID":"a","Address":"192.0.2.2","Port":80,`+fields+`}`), moved)
		if s := l.status("a"); s.State != model.StateRetained || !strings.HasPrefix(s.Reason, moved) {
			t.Errorf("with %s it is %s: %s", fields, s.State, s.Reason)
		}
	}
	testenv.WantText(t, l.want(403, register, `{"ID":"a","Name":"bad","Address":"192.0.2.1","Port":80}`), `service "bad" denied: `)
}

func TestNomadsOwnServicesAreNeitherEditedNorValidated(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	const fields = `"Name":"bad-nomad","Tags":["public"],"Meta":{"registrar-note":"x"},"Check":{"CheckID":"c","TTL":"9h"}}`
	l.want(403, register, `{"ID":"other",`+fields)
	l.want(400, register, `{"Name":"web","Meta":{"registrar-note":"x"}}`)
	for range 2 {
		l.want(200, register, `{"ID":"_nomad-client-1",`+fields)
	}
	if s := l.agent.Service(t, "_nomad-client-1"); s.Address != "" || !slices.Equal(s.Tags, []string{"public"}) || l.agent.Check(t, "c") == nil {
		t.Errorf("the agent has %+v", s)
	}
}

func TestARefusalDoesNotHideThatAServiceIsOutdated(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.want(200, register, `{"Name":"web"}`)
	l.setPolicy(`deny contains "no" if true`)
	testenv.Eventually(t, "it is outdated", func() bool { return l.status("web").Outdated })
	l.want(403, register, `{"Name":"web","Port":2}`)
	if s := l.status("web"); !s.Outdated || s.Entry.Service.Port != 2 {
		t.Errorf("got %+v", s)
	}
}
