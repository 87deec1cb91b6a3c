package consul_test

import (
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/internal/testenv/modern"
	"github.com/policy-registrar/registrar/provider/consul"
)

const writeAll = `service_prefix "" { policy = "write" }`

func newEnterpriseLab(t *testing.T, acls bool) *lab {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{As: modern.Enterprise, ACLs: acls})
	l.agent.CreateNamespaces(t, "prod", "test")
	return l
}

func (l *lab) wantPorts(id string, want map[string]int) {
	l.Helper()
	for _, namespace := range []string{"default", "prod", "test"} {
		if got := l.agent.ServiceIn(l, namespace, id); (got != nil) != (want[namespace] != 0) || got != nil && got.Port != want[namespace] {
			l.Errorf("%s has %+v, and should have the port %d", namespace, got, want[namespace])
		}
	}
}

func TestOneIDInSeveralNamespaces(t *testing.T) {
	l := newEnterpriseLab(t, false)
	const rest = `,"checks":[{"id":"c","ttl":"1h"}],"connect":{"sidecar_service":{"checks":[{"ttl":"1h"}]}}`
	plain, prod, test := l.service(`"port":1`+rest), l.service(`"port":2,"namespace":"Prod"`+rest), l.service(`"port":3,"namespace":"test"`+rest)
	l.converge(plain, prod, test)
	l.wantPorts("web", map[string]int{"default": 1, "prod": 2, "test": 3})

	l.provider = connect(t, consul.Options{Address: l.proxy.Address}) // which has to find them all again
	prod.Port = 4
	l.converge(plain, prod)
	l.wantPorts("web", map[string]int{"default": 1, "prod": 4})
	if l.agent.ServiceIn(t, "test", "web-sidecar-proxy") != nil || l.agent.ServiceIn(t, "prod", "web-sidecar-proxy") == nil {
		t.Error("exactly the sidecar in test should be gone")
	}

	engine := l.run(nil, plain, prod)
	awaitStates(t, engine, "web synced", "prod/web synced")
	l.wantRest()
	testenv.Eventually(t, "the catalog has both", func() bool {
		instances, err := l.provider.Catalog(t.Context())
		instances = slices.DeleteFunc(instances, func(i consul.Instance) bool { return i.Service.ID != "web" || len(i.Checks) != 1 })
		return err == nil && len(instances) == 2 && instances[1].Service.Namespace == "prod"
	})
}

func TestAServiceLeavesItsNamespaceOnlyOnceItIsInTheNext(t *testing.T) {
	l := newEnterpriseLab(t, false)
	engine := l.run(providertest.AdmitFunc(func(req model.Request) model.Decision {
		s, verdict := req.Service, model.Allow
		if len(s.Tags) > 0 {
			s = s.WithSidecar(nil)
			s.Namespace = s.Tags[0]
		}
		if s.Namespace == "test" {
			verdict = model.Deny
		}
		return model.Decision{Verdict: verdict, Service: s}
	}), l.service(`"port":1`))
	awaitStates(t, engine, "web synced")
	for _, denied := range []string{`"namespace":"test"`, `"tags":["test"]`} {
		declare(t, engine, l.service(`"port":2,`+denied))
		awaitStates(t, engine, "web withdrawn", "test/web denied")
		testenv.WantText(t, engine.Status("web")[0].Reason, "kept until test/web is registered")
		l.wantRest()
	}

	declare(t, engine, l.service(`"port":3,"tags":["prod"]`))
	awaitStates(t, engine, "prod/web synced")
	l.wantPorts("web", map[string]int{"prod": 3})
	writes := l.proxy.Calls("PUT")
	if !slices.Equal(writes, []string{"PUT service/register?ns=prod", "PUT service/deregister/web"}) {
		t.Errorf("the writes are %q", writes)
	}
	declare(t, engine, l.service(`"port":3,"tags":["prod"]`))
	l.wantRest()
}

func TestServicesGoToTheNamespaceOfTheToken(t *testing.T) {
	l := newEnterpriseLab(t, true)
	file := filepath.Join(t.TempDir(), "token")
	testenv.WriteFile(t, file, l.agent.TokenIn(t, "prod", "prod", writeAll).SecretID) // without agent:read
	l.provider = connect(t, consul.Options{Address: l.proxy.Address, TokenFile: file})
	onlyProd := providertest.AdmitFunc(func(req model.Request) model.Decision {
		return model.Decision{Verdict: map[bool]model.Verdict{true: model.Allow, false: model.Deny}[req.Service.Namespace == "prod"], Service: req.Service}
	})
	awaitStates(t, l.run(onlyProd, l.service(`"port":1`)), "prod/web synced")
	l.wantPorts("web", map[string]int{"prod": 1})
	l.wantRest()

	testenv.WriteFile(t, file, l.agent.Token(t, "all", `namespace_prefix "" { `+writeAll+` }`).SecretID)
	_, err := l.provider.Rotate(t.Context())
	testenv.WantError(t, err, `it is of the namespace "default", not "prod"`, "consul.namespace")
}

func TestAConfiguredNamespaceComesBeforeThatOfAnyToken(t *testing.T) {
	l := newEnterpriseLab(t, true)
	l.provider = connect(t, consul.Options{Address: l.proxy.Address, Namespace: "test", Token: testenv.RootToken})
	private := l.service(`"name":"db","port":2,"namespace":"prod"`)
	private.Token = model.Secret(l.agent.TokenIn(t, "prod", "prod", writeAll).SecretID)
	l.converge(l.service(`"port":1`), l.service(`"port":3,"namespace":"default"`), private)
	l.wantPorts("web", map[string]int{"test": 1, "default": 3})
	l.wantPorts("db", map[string]int{"prod": 2})
}

func TestNothingIsWrittenWhileTheTokensNamespaceIsUnknown(t *testing.T) {
	l := newEnterpriseLab(t, true)
	l.provider = connect(t, consul.Options{Address: l.proxy.Address, Token: model.Secret(l.agent.TokenIn(t, "prod", "prod", writeAll).SecretID)})
	l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if strings.HasPrefix(r.URL.Path, "/v1/acl/") {
			http.Error(w, "No known Consul servers", http.StatusInternalServerError)
			return
		}
		agent.ServeHTTP(w, r)
	})
	report := providertest.Apply(t, l.provider, core.Options{}, l.service(``))
	testenv.WantError(t, report.Providers[0].Err, "the namespace of the token is not known")
	if writes := l.proxy.Calls("PUT"); len(writes) > 0 {
		t.Errorf("it wrote %q", writes)
	}
}

func TestANamespaceThatTheServersLackIsReportedAndNotRewritten(t *testing.T) {
	l := newEnterpriseLab(t, false)
	engine := l.run(nil, l.service(`"namespace":"typo"`))
	awaitStates(t, engine, "typo/web failing")
	testenv.WantText(t, engine.Status("web")[0].Reason, "the catalog does not")
	testenv.Eventually(t, "its one rewrite, of two calls, is over", func() bool { return len(l.proxy.Calls("PUT")) == 3 })
	l.wantRest()
	declare(t, engine)
	awaitStates(t, engine)
	if services, err := l.agent.Agent().ServicesWithFilterOpts("", &api.QueryOptions{Namespace: "typo"}); err != nil || len(services) > 0 {
		t.Errorf("the agent has %v, %v", services, err)
	}
}

func TestWithoutATokenServicesGoToTheNamespaceOfTheAgentsDefaultToken(t *testing.T) {
	l := newEnterpriseLab(t, true)
	_, err := l.agent.Agent().UpdateDefaultACLToken(l.agent.TokenIn(t, "prod", "prod", writeAll).SecretID, nil)
	testenv.Must(t, err)
	l.converge(l.service(`"port":1`))
	l.wantPorts("web", map[string]int{"prod": 1})
}

// A fleet and an election are made of these calls. No provider here has been asked for its environment.
func TestProcessesShareKeysWhateverTheirNamespacesAndPartition(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{As: modern.Enterprise, ACLs: true})
	if agent.Played == nil {
		t.Skip("only a played server can be of another partition")
	}
	agent.Played.MoveTo("team")
	agent.CreateNamespaces(t, "prod", "test")
	const keys = `key_prefix "" { policy = "write" }`
	var clients []consulapi.Client
	for _, opts := range []consul.Options{
		{Token: testenv.RootToken},
		{Token: testenv.RootToken, Namespace: "test"},
		{Token: model.Secret(agent.TokenIn(t, "prod", "blind", keys).SecretID)},
		{Token: model.Secret(agent.TokenIn(t, "test", "seeing", keys+` agent_prefix "" { policy = "read" }`).SecretID)},
	} {
		opts.Address = agent.Address
		clients = append(clients, consulapi.Client{Consul: connect(t, opts)})
	}
	for i, client := range clients {
		read, err := client.Get(t.Context(), "shared")
		testenv.Must(t, err)
		if len(read.Value) != i {
			t.Fatalf("client %d reads %q", i, read.Value)
		}
		_, err = client.Do(t.Context(), consulapi.Replace("shared", read, append(read.Value, 'x')))
		testenv.Must(t, err)
		if may, err := client.Permits(t.Context(), consulapi.Right{Resource: "key", Segment: "shared", Access: "write"}); !may {
			t.Errorf("client %d may not write: %v", i, err)
		}
	}
}
