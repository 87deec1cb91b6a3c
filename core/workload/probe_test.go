package workload_test

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/workload"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

type tagByRole struct{}

func (tagByRole) Mutate(_ context.Context, in *hooks.Input) (m hooks.Mutation, _ error) {
	if result, hasAnswered := in.Probes["role"]; hasAnswered {
		m.AddTags = []string{result.Output + result.Error}
	}
	return m, nil
}

func TestWaitEndsOnceAWorkloadHasTheTagsOfItsProbe(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "primary") }))
	defer server.Close()
	chain, err := hooks.NewChain(hooks.Options{
		Hooks:  []hooks.Hook{{Name: "roles", Mutator: tagByRole{}}},
		Probes: []core.Probe{{Name: "role", Services: []string{"db"}, HTTP: "https://{address}:{port}/"}},
	})
	testenv.Must(t, err)
	provider, err := consul.New(consul.Options{Address: agent.Address})
	testenv.Must(t, err)
	client, err := workload.New(workload.Options{
		Providers: map[string]core.Provider{core.DefaultProvider: provider}, Admitter: chain,
		ProbeTLS: func(string) *tls.Config { return server.Client().Transport.(*http.Transport).TLSClientConfig },
	})
	testenv.Must(t, err)
	defer func() { _ = client.Shutdown(context.Background()) }()

	decisions, err := client.Register(t.Context(), workload.Workload{
		ID: workload.Group("g"), Services: []workload.Service{{Name: "db", Port: "api"}},
		Networks: []workload.Network{{IP: "127.0.0.1", Ports: map[string]int{"api": server.Listener.Addr().(*net.TCPAddr).Port}}},
	})
	testenv.Must(t, err)
	testenv.Must(t, client.Wait(t.Context()))
	if got := agent.Service(t, decisions[0].ID).Tags; !slices.Equal(got, []string{"primary"}) {
		t.Errorf("the tags are %q", got)
	}
}
