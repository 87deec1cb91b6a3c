package gateway

import (
	"context"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/internal/why"
)

func TestRefusalsAreToldOnlyInTheCallersNamespace(t *testing.T) {
	t.Parallel()
	listing := why.Listing{Lists: []why.List{{Node: "a", Services: []fleet.Refusal{
		{ID: "web", Name: "web", Namespace: "shop", Reason: "of shop"},
		{ID: "web", Name: "web", Namespace: "pay", Reason: "of pay"},
		{ID: "web", Name: "web", Reason: "of default"},
	}}}}
	l := newLab(t, testenv.AgentOptions{As: "2.0.0+ent", ACLs: true}, func(o *Options) {
		o.AllRefusals = &why.Shared{Read: func(context.Context) why.Listing { return listing }}
	})
	l.agent.CreateNamespaces(t, "shop", "pay")
	token := l.agent.TokenIn(t, "shop", "reader", `service "web" { policy = "read" }`).SecretID

	const ask = "GET /v1/registrar/refusals?name=web"
	if answer := l.want(200, ask, "", tokenHeader, token); !strings.Contains(answer, "of shop") || strings.Count(answer, "reason") != 1 {
		t.Errorf("the token's own namespace: %s", answer)
	}
	l.want(403, ask+"&ns=pay", "", tokenHeader, token)
	l.want(403, ask+"&namespace=default", "", tokenHeader, token)
	l.want(403, ask, "", tokenHeader, token, "X-Consul-Namespace", "pay")
	l.want(403, ask, "") // registrar's own token is not lent
}

func TestACallerWithoutATokenIsToldWhatTheAgentsDefaultTokenMayRead(t *testing.T) {
	t.Parallel()
	listing := why.Listing{Lists: []why.List{{Node: "a", Services: []fleet.Refusal{
		{ID: "web", Name: "web", Reason: "of web"}, {ID: "web", Name: "pay", Reason: "of pay"},
	}}}}
	l := newLab(t, testenv.AgentOptions{ACLs: true}, func(o *Options) {
		o.AllRefusals = &why.Shared{Read: func(context.Context) why.Listing { return listing }}
	})
	const ask = "GET /v1/registrar/refusals?name="
	l.want(403, ask+"web", "")

	_, err := l.agent.Agent().UpdateDefaultACLToken(l.agent.Token(t, "default", `service "web" { policy = "read" }`).SecretID, nil)
	testenv.Must(t, err)
	if answer := l.want(200, ask+"web", ""); !strings.Contains(answer, "of web") || strings.Contains(answer, "pay") {
		t.Errorf("got %s", answer)
	}
	l.want(403, ask+"pay", "")
}
