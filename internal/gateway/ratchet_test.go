package gateway

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/policy"
)

func (l *lab) setRatchet(rules string) {
	path := filepath.Join(l.TempDir(), "new.rego")
	testenv.WriteFile(l, path, "package registrar.new\n"+rules)
	loaded, err := policy.Load(l.Context(), policy.Options{Paths: []string{path}})
	testenv.Must(l, err)
	for i := range loaded {
		loaded[i].Mode = hooks.Ratchet
	}
	chain, err := hooks.NewChain(hooks.Options{Hooks: loaded, Probes: l.probes})
	testenv.Must(l, err)
	l.chain.Store(chain)
}

func TestUnderRatchetAViolatorSwitchesOverAndReturns(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	member := func(id, name, role string) string {
		return fmt.Sprintf(`{"ID":%q,"Name":%q,"Tags":[%q],"EnableTagOverride":true,"Check":{"TTL":"1h"}}`, id, name, role)
	}
	l.want(200, register, member("db/1", "db", "primary"))
	l.want(200, register, member("db/2", "db", "replica"))
	l.setRatchet(`deny contains "a team is required" if not input.service.meta.team`)
	l.restart()
	foreign := &api.AgentCheckRegistration{Name: "foreign", ServiceID: "db/2", AgentServiceCheck: api.AgentServiceCheck{TTL: "1h"}}
	testenv.Must(t, l.agent.Agent().CheckRegister(foreign))
	l.want(200, register, member("db/2", "db", "candidate"))

	l.want(200, "PUT /v1/agent/service/deregister/db/1", "")
	l.want(200, register, member("db/2", "db", "primary"))
	l.want(403, register, member("db/1", "other", "replica"))
	l.want(200, register, member("db/1", "db", "replica"))
	l.want(200, register, member("db/3", "db", "replica"))
	l.want(200, "PUT /v1/agent/service/deregister/db/3", "")

	testenv.Must(t, l.agent.Agent().ServiceDeregister("db/2")) // as if the agent had lost it
	l.want(200, register, member("db/2", "db", "primary"))
}

func TestUnderRatchetWhatIsMendedStaysMended(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	const violator, mended = `{"Name":"db"}`, `{"Name":"db","Meta":{"team":"shop"}}`
	l.want(200, register, violator)
	l.setRatchet(`deny contains "a team is required" if not input.service.meta.team`)
	l.want(200, register, violator)
	l.want(200, register, mended)
	l.want(403, register, violator)
	l.want(200, "PUT /v1/agent/service/deregister/db", "")
	l.want(403, register, violator)
}

func TestUnderRatchetAServiceFromBeforeTheGatewaySendsTheSameBytes(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.setRatchet(`deny contains sprintf("%s has a slow check %s", [input.service.id, c.id]) if { some c in input.service.checks; c.ttl == "1h" }
deny contains "a team is required" if not input.service.meta.team
deny contains sprintf("tag %s", [tag]) if some tag in input.service.tags`)
	before := &api.AgentServiceRegistration{ID: "old-1", Name: "old", Check: &api.AgentServiceCheck{TTL: "1h"}}
	testenv.Must(t, l.agent.Agent().ServiceRegister(before))

	l.want(403, register, `{"ID":"old-1","Name":"old","Check":{"TTL":"1h"},"Tags":["new"]}`)
	l.want(200, register, `{"ID":"old-1","Name":"old","Check":{"TTL":"1h"}}`)
	l.want(200, register, `{"ID":"old-2","Name":"old","Check":{"TTL":"1h"}}`)
	l.want(403, register, `{"ID":"new-1","Name":"new","Check":{"TTL":"1h"}}`)
}

func TestUnderRatchetAServiceMayComeBeforeItsCheck(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.setRatchet(`deny contains sprintf("%s is slow", [c.id]) if { some c in input.service.checks; c.ttl == "9h" }`)
	const service, addCheck = `{"Name":"old"}`, "PUT /v1/agent/check/register"
	const check = `{"ID":"c","Name":"c","ServiceID":"old","TTL":"9h"}`
	before := &api.AgentServiceRegistration{Name: "old", Check: &api.AgentServiceCheck{CheckID: "c", TTL: "9h"}}
	testenv.Must(t, l.agent.Agent().ServiceRegister(before))
	for range 2 {
		l.want(200, register, service)
		l.want(200, addCheck, check)
		l.want(200, "PUT /v1/agent/service/deregister/old", "")
	}
	l.want(200, register, `{"Name":"new"}`)
	l.want(403, addCheck, `{"ID":"d","Name":"d","ServiceID":"new","TTL":"9h"}`)
}

func TestUnderRatchetEachInstanceReturnsWithItsOwnAddress(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	at := func(n int) string { return fmt.Sprintf(`{"ID":"w%d","Name":"w","Address":"192.0.2.%[1]d"}`, n) }
	l.setRatchet(`deny contains "not yet" if false`)
	l.want(200, register, at(1))
	l.want(200, register, at(2))
	l.setRatchet(`deny contains sprintf("address %s", [input.service.address]) if true`)
	l.want(200, "PUT /v1/agent/service/deregister/w1", "")
	l.want(200, "PUT /v1/agent/service/deregister/w2", "")
	l.want(200, register, at(1))
	l.want(200, register, at(2))
	l.want(403, register, at(3))
}
