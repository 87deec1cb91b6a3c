package gateway

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/internal/testenv/modern"
)

const (
	namespaceHeader = "X-Consul-Namespace"
	namespaceRules  = rules + `
		deny contains $"no beta in {input.service.namespace} of {input.service.partition}" if { input.service.namespace == "prod"; "beta" in input.service.tags }
		set.namespace := "test" if "wanders" in input.service.tags`
)

// newEnterpriseLab also returns a token of the namespace prod.
func newEnterpriseLab(t *testing.T) (_ *lab, prod string) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{As: modern.Enterprise, ACLs: true})
	l.agent.CreateNamespaces(t, "prod", "test")
	l.setPolicy(namespaceRules)
	return l, l.agent.TokenIn(t, "prod", "prod", `service_prefix "" { policy = "write" }`).SecretID
}

func (l *lab) wantStatuses(want ...string) {
	l.Helper()
	var got []string
	for _, s := range l.gateway.Statuses() {
		got = append(got, s.ScopedID().String()+" "+string(s.State))
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		l.Errorf("the statuses are %q, not %q", got, want)
	}
}

func TestHooksSeeTheNamespaceThatConsulWouldUse(t *testing.T) {
	l, prod := newEnterpriseLab(t)
	const root = testenv.RootToken
	for i, c := range []struct{ body, query, header, token, want string }{
		{"prod", "test", "test", root, "prod"}, {"test", "prod", "prod", root, "test"},
		{"", "prod", "test", root, "prod"}, {"", "test", "prod", root, "test"}, {"", "PROD", "", root, "prod"},
		{"", "", "prod", root, "prod"}, {"", "", "", prod, "prod"}, {"", "", "", root, "default"},
	} {
		id := fmt.Sprint("s", i)
		status := map[bool]int{true: http.StatusForbidden, false: http.StatusOK}[c.want == "prod"]
		header := []string{tokenHeader, c.token, namespaceHeader, c.header}
		answer := l.want(status, register+"?ns="+c.query, fmt.Sprintf(`{"Name":%q,"Namespace":%q,"Tags":["beta"]}`, id, c.body), header...)
		if c.want == "prod" {
			testenv.WantText(t, answer, "no beta in prod of default")
		}
		l.want(http.StatusOK, register+"?ns="+c.query, fmt.Sprintf(`{"Name":%q,"Namespace":%q}`, id, c.body), header...)
		if l.agent.ServiceIn(t, c.want, id) == nil {
			t.Errorf("%+v is not in its namespace", c)
		}
	}
	// A caller that names the default namespace is judged and guarded in it, whatever its token's.
	testenv.WantText(t, l.want(http.StatusForbidden, register+"?ns=default", `{"Name":"a","Tags":["beta"]}`, tokenHeader, prod), "Permission denied")
	testenv.WantText(t, l.want(http.StatusBadRequest, register, `{"Name":"a","Tags":["wanders"]}`, tokenHeader, root), "cannot change the namespace")
}

func TestACallWithoutATokenIsJudgedInTheNamespaceOfTheAgentsDefaultToken(t *testing.T) {
	l, prod := newEnterpriseLab(t)
	testenv.WantText(t, l.want(http.StatusForbidden, register, `{"Name":"a"}`), "Permission denied")
	_, err := l.agent.Agent().UpdateDefaultACLToken(prod, nil)
	testenv.Must(t, err)
	l.ageToken("")
	testenv.WantText(t, l.want(http.StatusForbidden, register, `{"Name":"a","Tags":["beta"]}`), "no beta in prod")
	l.want(http.StatusOK, register, `{"Name":"a"}`)
	if l.agent.ServiceIn(t, "prod", "a") == nil {
		t.Error("it is not in prod")
	}
}

func TestCatalogWritesAreJudgedInTheirNamespace(t *testing.T) {
	l, _ := newEnterpriseLab(t)
	prod := l.agent.TokenIn(t, "prod", "catalog", `service_prefix "" { policy = "write" } node_prefix "" { policy = "write" }`).SecretID
	const service, node = `"Service":{"Service":"a","Tags":["beta"]%s}`, `"Node":"n","Address":"10.0.0.1",`
	plain := fmt.Sprintf(service, "")
	for _, c := range []struct{ line, body, token string }{
		{putCatalog + "?ns=prod", "{" + node + plain + "}", testenv.RootToken},
		{putCatalog, `{"Namespace":"prod",` + node + plain + "}", testenv.RootToken},
		{putCatalog + "?ns=test", "{" + node + fmt.Sprintf(service, `,"Namespace":"Prod"`) + "}", testenv.RootToken},
		{putCatalog, "{" + node + plain + "}", prod},
		{putTxn, `[{"Service":{"Verb":"set","Node":"n",` + plain + "}}]", prod},
		{putTxn + "?ns=test", `[{"Service":{"Verb":"set","Node":"n",` + plain + "}}]", prod},
	} {
		testenv.WantText(t, l.want(http.StatusForbidden, c.line, c.body, tokenHeader, c.token), "no beta in prod")
	}
	l.want(http.StatusOK, putCatalog+"?ns=test", "{"+node+plain+"}", tokenHeader, testenv.RootToken)
	testenv.WantText(t, l.want(http.StatusOK, "GET /v1/health/service/a?ns=test", "", tokenHeader, testenv.RootToken), "judged")
	l.wantStatuses("/n?ns=prod/a denied", "/n?ns=test/a synced")
}

func TestOneIDInTwoNamespacesHasTwoRecords(t *testing.T) {
	l, prod := newEnterpriseLab(t)
	const root, web = testenv.RootToken, `{"Name":"web","Tags":[%q],"Checks":[{"CheckID":"c","TTL":"1h"},{"CheckID":"slow","TTL":%q}]}`
	l.want(http.StatusOK, register, fmt.Sprintf(web, "here", "1h"), tokenHeader, root)
	l.want(http.StatusOK, register, fmt.Sprintf(web, "there", "9h"), tokenHeader, prod)
	l.restart()
	l.wantStatuses("prod/web synced", "web synced")
	testenv.WantText(t, l.want(http.StatusOK, "GET /v1/agent/services", "", tokenHeader, root), `"Tags":["here"]`)
	testenv.WantText(t, l.want(http.StatusOK, "GET /v1/agent/service/web", "", tokenHeader, prod), `"Tags":["there"]`)
	testenv.WantText(t, l.want(http.StatusOK, "GET /v1/agent/checks", "", tokenHeader, prod), "dropped by registrar")
	l.want(http.StatusOK, "PUT /v1/agent/check/pass/slow", "", tokenHeader, prod)
	l.want(http.StatusNotFound, "PUT /v1/agent/check/pass/slow?ns=test", "", tokenHeader, root)
	if checks := l.want(http.StatusOK, "GET /v1/agent/checks", "", tokenHeader, root); strings.Contains(checks, "dropped") || strings.Contains(checks, "passing") {
		t.Errorf("the default namespace has %s", checks)
	}

	l.want(http.StatusOK, registerCheck, `{"Name":"more","ServiceID":"web","TTL":"1h"}`, tokenHeader, prod)
	l.want(http.StatusOK, "PUT /v1/agent/service/deregister/web", "", tokenHeader, root)
	l.wantStatuses("prod/web synced")
	if r := l.gateway.records.Get(model.NewScopedID("prod", "web")); len(r.Admitted.Checks) != 2 || l.agent.ServiceIn(t, "prod", "web") == nil {
		t.Errorf("prod has %+v", r)
	}
}

func TestANomadServiceOfAnotherNamespaceIsToldWhyAndHeld(t *testing.T) {
	l, prod := newEnterpriseLab(t)
	const task = `{"ID":"_nomad-task-1","Name":"bad","Check":{"CheckID":"c","TTL":"1h"}}`
	testenv.WantText(t, l.want(http.StatusForbidden, register, task, tokenHeader, prod), "no bad names")
	l.want(http.StatusOK, register, task, tokenHeader, prod)
	l.wantStatuses("prod/_nomad-task-1 held")
	testenv.WantText(t, l.want(http.StatusOK, "GET /v1/agent/services", "", tokenHeader, prod), `"Namespace":"prod"`, "_nomad-task-1")
	testenv.WantText(t, l.want(http.StatusOK, "GET "+exceptionsPath, "", tokenHeader, prod), `"namespace":"prod"`)

	stranger := l.agent.Token(t, "stranger", `service_prefix "" { policy = "write" }`).SecretID // of the default namespace
	for _, path := range []string{"/v1/agent/services", "/v1/agent/services?ns=prod", "/v1/agent/checks?ns=prod", exceptionsPath} {
		if answer := l.want(http.StatusOK, "GET "+path, "", tokenHeader, stranger); strings.Contains(answer, "_nomad-task-1") {
			t.Errorf("%s shows a stranger %s", path, answer)
		}
	}
	l.want(http.StatusForbidden, "PUT /v1/agent/service/deregister/_nomad-task-1?ns=prod", "", tokenHeader, stranger)
	l.want(http.StatusOK, "PUT /v1/agent/service/deregister/_nomad-task-1", "", tokenHeader, prod)
	l.wantStatuses()
}

func TestAnEnginesServiceIsGuardedInItsOwnNamespaceOnly(t *testing.T) {
	l, prod := newEnterpriseLab(t)
	testenv.Must(t, l.engine.Publish(model.SourceInfo{Kind: "file", Name: "files"}, providertest.Snapshot(model.Service{Name: "web", Namespace: "prod"})))
	testenv.Eventually(t, "the engine has it", func() bool { return l.engine.Status("web")[0].State == model.StateSynced })
	testenv.WantText(t, l.want(http.StatusForbidden, register, `{"Name":"WEB"}`, tokenHeader, prod), `belongs to source "files"`)
	l.want(http.StatusOK, register, `{"Name":"web"}`, tokenHeader, testenv.RootToken)
}

func TestHeartbeatsAndRemovalsPassWhileNoServerTellsATokensNamespace(t *testing.T) {
	l, prod := newEnterpriseLab(t)
	l.want(http.StatusOK, register, `{"Name":"web","Check":{"TTL":"1h"}}`, tokenHeader, prod)
	l.restart()
	l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if r.URL.Path == "/v1/acl/token/self" {
			http.Error(w, "No known Consul servers", http.StatusInternalServerError)
			return
		}
		agent.ServeHTTP(w, r)
	})
	l.want(http.StatusInternalServerError, register, `{"Name":"web","Tags":["beta"]}`, tokenHeader, prod)
	l.want(http.StatusOK, "PUT /v1/agent/check/pass/service:web", "", tokenHeader, prod)
	testenv.WantText(t, l.want(http.StatusOK, "GET /v1/agent/services", "", tokenHeader, prod), `"Tags":[]`)
	l.want(http.StatusOK, "PUT /v1/agent/service/deregister/web", "", tokenHeader, prod)
	l.engine.Resync()
	testenv.Eventually(t, "a sweep misses it", func() bool { return len(l.gateway.Statuses()) == 0 })
}
