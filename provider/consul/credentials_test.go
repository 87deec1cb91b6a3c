package consul_test

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

const writeServices = `service_prefix "" { policy = "write" }` + "\n"

func TestAnUnknownTokenIsNamedByWhereItCameFrom(t *testing.T) {
	const unknown = "99999999-2222-3333-4444-555555555555"
	agent := testenv.Consul(t, testenv.AgentOptions{ACLs: true})
	file := filepath.Join(t.TempDir(), "token")
	testenv.WriteFile(t, file, unknown)
	register := func(opts consul.Options, s model.Service) error {
		opts.Address = agent.Address
		s.ID, s.Name = "web", "web"
		return connect(t, opts).Register(t.Context(), s)
	}
	for _, tc := range []struct {
		opts                   consul.Options
		variable, fileVariable string
		want                   string
	}{
		{opts: consul.Options{Token: unknown}, want: "the setting consul.token"},
		{opts: consul.Options{Token: testenv.RootToken, TokenFile: file}, want: "the file " + file + " (consul.token_file)"},
		{opts: consul.Options{TokenFile: file}, variable: unknown, want: "the variable CONSUL_HTTP_TOKEN"},
		{variable: testenv.RootToken, fileVariable: file, want: "the file " + file + " (CONSUL_HTTP_TOKEN_FILE)"},
	} {
		t.Setenv("CONSUL_HTTP_TOKEN", tc.variable)
		t.Setenv("CONSUL_HTTP_TOKEN_FILE", tc.fileVariable)
		opts, err := tc.opts.WithEnvironment()
		testenv.Must(t, err)
		testenv.WantError(t, register(opts, model.Service{}), "ACL not found; registrar's token is from "+tc.want+": set that to")
	}
	err := register(consul.Options{Token: testenv.RootToken}, model.Service{Token: unknown})
	if testenv.WantError(t, err, "ACL not found"); strings.Contains(err.Error(), "registrar's token") {
		t.Errorf("a service's own token is taken for registrar's: %v", err)
	}
}

func TestATokenThatWouldNotDoIsNotTakenIn(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{ACLs: true})
	file := filepath.Join(t.TempDir(), "token")
	testenv.WriteFile(t, file, agent.Token(t, "old", writeServices).SecretID)
	p := connect(t, consul.Options{Address: agent.Address, TokenFile: file})
	providertest.Apply(t, p, core.Options{}, model.Service{Name: "web"})

	for content, want := range map[string]string{
		"":                                     "one token",
		"two words":                            "one token",
		"99999999-2222-3333-4444-555555555555": "ACL not found",
		agent.Token(t, "reader", `service_prefix "" { policy = "read" }`).SecretID: `cannot write service "web"`,
	} {
		testenv.WriteFile(t, file, content)
		rotation, err := p.Rotate(t.Context())
		testenv.WantError(t, err, want)
		if next, err := consul.New(consul.Options{Address: agent.Address, TokenFile: file}); err == nil {
			_, err = next.TakeOver(t.Context(), p)
			testenv.WantError(t, err, want)
			next.Close()
		}
		if rotation.Token || p.Register(t.Context(), model.Service{ID: "probe", Name: "probe"}) != nil {
			t.Errorf("after %q the old token is not in force", content)
		}
	}
	testenv.WriteFile(t, file, "\ufeff"+agent.Token(t, "new", `service "web" { policy = "write" }`).SecretID+"\r\n")
	for _, want := range []bool{true, false} {
		if rotation, err := p.Rotate(t.Context()); err != nil || rotation.Token != want {
			t.Errorf("got %+v, %v", rotation, err)
		}
	}
}

func TestATokenThatCannotSeeTheCatalogIsNotToldThatItIsEmpty(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{ACLs: true})
	const readAgent, readNode = `agent "lab" { policy = "read" }` + "\n", `node "lab" { policy = "read" }`
	for name, test := range map[string]struct{ rules, lacks string }{
		"a": {writeServices, "agent:read"}, "b": {writeServices + readAgent, "node:read"}, "c": {writeServices + readAgent + readNode, ""},
	} {
		p := connect(t, consul.Options{Address: agent.Address, Token: model.Secret(agent.Token(t, name, test.rules).SecretID)})
		testenv.Must(t, p.Register(t.Context(), model.Service{ID: "web", Name: "web"}))
		_, err := p.Environment(t.Context())
		testenv.Must(t, err)
		listing, err := p.Published(t.Context())
		if test.lacks != "" {
			testenv.WantError(t, err, test.lacks)
		}
		if errors.Is(err, errors.ErrUnsupported) != (test.lacks != "") || test.lacks == "" && len(listing.Services) != 2 {
			t.Errorf("%s: got %+v, %v", name, listing, err)
		}
	}
}

func TestAnAgentThatCannotResolveTheTokenIsNotTakenForEmpty(t *testing.T) {
	t.Parallel()
	cluster := testenv.NewCluster(t, 1, testenv.AgentOptions{Config: `service { name = "foreign" }`})
	token := cluster.Client.Token(t, "uncached", writeServices)
	cluster.Servers[0].Stop()
	cluster.Client.Stop()
	testenv.Must(t, cluster.Client.Launch())
	testenv.Eventually(t, "the agent answers", func() bool {
		_, err := cluster.Client.Agent().Services()
		return err == nil
	})
	_, err := connect(t, consul.Options{Address: cluster.Client.Address, Token: model.Secret(token.SecretID)}).List(t.Context())
	testenv.WantError(t, err, "may be hiding")
}
