package gateway

import (
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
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
