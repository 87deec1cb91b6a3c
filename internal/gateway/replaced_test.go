package gateway

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

// Consul itself takes each of the refused writes. The token may not even read what they would replace.
func TestTheRightToOneServiceReachesNoOther(t *testing.T) {
	const txn, toCatalog = "PUT /v1/txn", "PUT /v1/catalog/register"
	l := newLab(t, testenv.AgentOptions{ACLs: true})
	token := l.agent.Token(t, "pay", `service "pay" { policy = "write" } node_prefix "" { policy = "read" }`).SecretID
	for _, name := range []string{"shop", "pay"} {
		l.want(200, toCatalog, strings.ReplaceAll(`{"Node": "far", "Address": "192.0.2.1", "Service": {"Service": "$"},
			"Checks": [{"CheckID": "$-up", "Name": "up", "ServiceID": "$"}, {"CheckID": "disk", "Name": "disk"}]}`, "$", name), tokenHeader, testenv.RootToken)
	}
	l.want(200, register, `{"Name": "shop", "Check": {"CheckID": "beat", "TTL": "1h"}}`, tokenHeader, testenv.RootToken)
	testenv.Must(t, l.agent.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "direct", Check: &api.AgentServiceCheck{CheckID: "older", TTL: "1h"}}))
	l.restart()
	testenv.Eventually(t, "the engine has listed the agent", func() bool {
		_, found := l.engine.ObservedCheckIn(model.NewScopedID("", "older"))
		return found
	})

	service := func(verb, id string) string {
		return `[{"Service": {"Verb": "` + verb + `", "Node": "far", "Service": {"Service": "pay", "ID": "` + id + `"}}}]`
	}
	check := func(verb, id string) string {
		return `[{"Check": {"Verb": "` + verb + `", "Check": {"Node": "far", "CheckID": "` + id + `", "Name": "up", "ServiceID": "pay", "ServiceName": "pay"}}}]`
	}
	for _, write := range [][2]string{
		{txn, service("set", "shop")}, {txn, service("delete", "shop")}, {txn, service("delete", "SHOP")},
		{txn, check("set", "shop-up")}, {txn, check("delete", "Shop-Up")}, {txn, check("delete", "disk")},
		{toCatalog, `{"Node": "far", "SkipNodeUpdate": true, "Service": {"Service": "pay", "ID": "SHOP"}}`},
		{toCatalog, `{"Node": "far", "SkipNodeUpdate": true, "Check": {"CheckID": "shop-up", "Name": "up", "ServiceID": "pay"}}`},
		{register, `{"Name": "pay", "ID": "SHOP"}`},
		{register, `{"Name": "pay", "Check": {"CheckID": "BEAT", "TTL": "1h"}}`},
		{register, `{"Name": "pay", "Check": {"CheckID": "older", "TTL": "1h"}}`},
	} {
		l.want(403, write[0], write[1], tokenHeader, token)
	}
	for _, own := range []string{check("set", "pay-up"), check("set", "new"), check("delete", "pay-up"), service("set", "pay"), service("delete", "pay")} {
		l.want(200, txn, own, tokenHeader, token)
	}
	l.want(200, txn, service("delete", "shop"), tokenHeader, testenv.RootToken)
}

func TestAnAgentThatCannotTellRightsTakesWhatItTookBefore(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if r.URL.Path == "/v1/internal/acl/authorize" { // as before Consul 1.7
			http.NotFound(w, r)
		} else {
			agent.ServeHTTP(w, r)
		}
	})
	l.want(200, "PUT /v1/catalog/register", `{"Node": "far", "Address": "192.0.2.1", "Service": {"Service": "db"}}`)
	l.want(200, "PUT /v1/txn", `[{"Service": {"Verb": "delete", "Node": "far", "Service": {"Service": "db", "ID": "db"}}}]`)
	for _, id := range []string{"web", "Web"} {
		l.want(200, register, `{"Name": "web", "ID": "`+id+`", "Check": {"TTL": "1h"}}`)
	}
}

// Registrar's token reads the node only for what the caller's does not show.
func TestAHeartbeatOfAWeakTokenNeedsNoReadByRegistrar(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{ACLs: true})
	token := l.agent.Token(t, "pay", `service "pay" { policy = "write" } node_prefix "" { policy = "read" }`).SecretID
	_, err := l.agent.Raw().Write("/v1/catalog/register", json.RawMessage(`{"Node": "far", "Address": "192.0.2.1",
		"Service": {"Service": "pay"}, "Check": {"CheckID": "up", "Name": "up", "ServiceID": "pay"}}`), nil, nil)
	testenv.Must(t, err)
	l.restartWith(func() {
		l.provider, err = consul.New(consul.Options{Address: l.proxy.Address, Token: testenv.RootToken})
		testenv.Must(t, err)
	})
	l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/far") && r.Header.Get(tokenHeader) != token {
			t.Errorf("registrar has read %s", r.URL.Path)
		}
		agent.ServeHTTP(w, r)
	})
	l.want(200, "PUT /v1/catalog/register",
		`{"Node": "far", "SkipNodeUpdate": true, "Check": {"CheckID": "up", "Name": "up", "ServiceID": "pay", "Status": "passing"}}`, tokenHeader, token)
}

func TestAnIDIsFreeOnceItsServiceIsRemoved(t *testing.T) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{ACLs: true})
	token := l.agent.Token(t, "pay", `service "pay" { policy = "write" }`).SecretID
	testenv.Must(t, l.agent.Agent().ServiceRegister(&api.AgentServiceRegistration{ID: "WEB", Name: "shop", Check: &api.AgentServiceCheck{CheckID: "beat", TTL: "1h"}}))
	testenv.Eventually(t, "the engine has listed the agent", func() bool {
		_, found := l.engine.ObservedCheckIn(model.NewScopedID("", "beat"))
		return found
	})
	l.want(200, "PUT /v1/agent/service/deregister/WEB", "", tokenHeader, testenv.RootToken)
	l.want(200, register, `{"Name": "pay", "Check": {"CheckID": "beat", "TTL": "1h"}}`, tokenHeader, token)
	l.want(200, register, `{"Name": "pay", "ID": "web"}`, tokenHeader, token)
}
