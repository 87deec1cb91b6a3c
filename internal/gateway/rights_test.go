package gateway

import (
	"net/http"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestNomadIsHeldWhenItsTokenCannotWriteTheNewName(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{ACLs: true})
	token := l.agent.Token(t, "task", `service "old" { policy = "write" } service "bad" { policy = "write" }`).SecretID
	const task = `{"ID":"_nomad-task-1","Name":"old"}`
	testenv.WantText(t, l.want(403, register, task, tokenHeader, token), `renames "old" to "new"`)
	l.want(200, register, task, tokenHeader, token)
	testenv.WantText(t, l.want(200, "GET "+exceptionsPath, "", tokenHeader, token), `"held":1`)

	for range 2 { // a hold needs the rights that Consul would ask for
		testenv.WantText(t, l.want(403, register, `{"ID":"_nomad-task-2","Name":"bad",`+withSidecar+`}`, tokenHeader, token), "Permission denied")
	}
}

func TestAConflictIsExplainedOnlyToWhoMayWriteTheHolder(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{ACLs: true})
	testenv.Must(t, l.engine.Publish(model.SourceInfo{Name: "files"}, providertest.Snapshot(model.Service{Name: "db", Checks: []model.Check{{ID: "c", TTL: "1h"}}})))
	testenv.Eventually(t, "the engine has settled", func() bool { return l.engine.Status("db")[0].State == model.StateSynced })
	for line, body := range map[string]string{register: `{"Name":"DB"}`, registerCheck: `{"Name":"c","TTL":"1h"}`} {
		if answer := l.want(403, line, body); answer != "Permission denied" {
			t.Errorf("without a token: %s", answer)
		}
		testenv.WantText(t, l.want(403, line, body, tokenHeader, testenv.RootToken), `source "files"`)
	}
}

func TestTheCallerDoesNotChooseWhereItsRightsAreAsked(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.want(403, register+"?dc=other", `{"Name":"bad"}`)
	if asked := l.proxy.Calls("POST"); len(asked) != 1 || strings.Contains(asked[0], "other") {
		t.Errorf("the agent got %q", asked)
	}
}

func TestAReadThatWaitedShowsTheLatestSubmission(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.want(200, register, `{"Name":"web","Tags":["v1"]}`)
	l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if r.URL.Query().Has("hash") {
			l.want(200, register, `{"Name":"web","Tags":["v2"]}`)
		}
		agent.ServeHTTP(w, r)
	})
	testenv.WantText(t, l.want(200, "GET /v1/agent/service/web?hash=1", ""), `"Tags":["v2"]`)
}

func TestIDsAreGuardedBeforeTheEngineHasListed(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{}, func(o *Options) { o.Provider = "never listed" })
	testenv.Must(t, l.provider.Register(t.Context(), model.Service{
		ID: "db", Name: "db", Meta: map[string]string{model.MetaOwner: "default", model.MetaSource: "files"},
		Checks: []model.Check{{ID: "beat", Name: "beat", Type: model.CheckTTL, TTL: "1h"}},
	}))
	for line, body := range map[string]string{
		"PUT /v1/agent/service/register":    `{"ID": "DB", "Name": "other"}`,
		"PUT /v1/agent/service/register?ck": `{"Name": "other", "Check": {"CheckID": "beat", "TTL": "1h"}}`,
		"PUT /v1/agent/check/register":      `{"ID": "beat", "Name": "beat", "TTL": "1h"}`,
		"PUT /v1/catalog/register":          `{"Node": "lab", "Address": "127.0.0.1", "Service": {"Service": "db"}}`,
	} {
		testenv.WantText(t, l.want(403, line, body), `belongs to source "files"`)
	}
	l.want(200, "PUT /v1/agent/service/register", `{"Name": "other"}`)
}
