package gateway

import (
	"fmt"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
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
	chain, err := hooks.NewChain(hooks.Options{Hooks: loaded})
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
	l.want(403, register, member("db/3", "db", "replica"))

	testenv.Must(t, l.agent.Agent().ServiceDeregister("db/2")) // as if the agent had lost it
	l.want(200, register, member("db/2", "db", "primary"))

	l.want(200, register, `{"ID":"db/1","Name":"db","Meta":{"team":"shop"}}`)
	l.want(200, "PUT /v1/agent/service/deregister/db/1", "")
	l.want(403, register, member("db/1", "db", "replica"))
}

func TestWhatHasDepartedIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := departed{newLRU[model.ScopedID, departure](maxDeparted)}
		for i := range maxDeparted + 1 {
			d.add(&ledger.Record{Submitted: model.Service{ID: fmt.Sprint(i)}})
		}
		time.Sleep(waitLimit)
		if d.expire(); d.get(model.ScopedID{ID: "0"}) != nil || d.Len() != maxDeparted {
			t.Error("exactly those within the limit should be remembered")
		}
		time.Sleep(time.Second)
		if d.get(model.ScopedID{ID: "1"}) != nil {
			t.Error("it outlives its time")
		}
		if d.expire(); d.Len() > 0 {
			t.Errorf("%d are left", d.Len())
		}
	})
}
