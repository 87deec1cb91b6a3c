package consul_test

import (
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

func TestChecksThatVanishWithTheServersAreNotGone(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	testenv.Must(t, agent.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "web", Check: &api.AgentServiceCheck{TTL: "1h"}}))
	proxy := testenv.NewProxy(t, agent)
	provider, err := consul.New(consul.Options{Address: proxy.Address})
	testenv.Must(t, err)
	t.Cleanup(provider.Close)
	_, err = provider.List(t.Context())
	testenv.Must(t, err)

	proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		switch r.URL.Path {
		case "/v1/agent/checks":
			_, _ = io.WriteString(w, "{}")
		case "/v1/acl/token/self":
			http.Error(w, "No known Consul servers", http.StatusInternalServerError)
		default:
			agent.ServeHTTP(w, r)
		}
	})
	_, err = provider.List(t.Context())
	testenv.WantError(t, err, "may be hiding")

	proxy.Intercept(nil)
	testenv.Must(t, agent.Agent().CheckDeregister("service:web"))
	if listing, err := provider.List(t.Context()); err != nil || len(listing.Services) != 1 || len(listing.Checks) != 0 {
		t.Errorf("without its check, the listing is %+v: %v", listing, err)
	}
}

func TestAnEmptyListingUnderARevokedTokenDoesNotCount(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{ACLs: true})
	token := agent.Token(t, "reader", `service_prefix "" { policy = "read" }`)
	proxy := testenv.NewProxy(t, agent)
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) { // as one that has no leader yet
		if r.URL.Path == "/v1/agent/services" || r.URL.Path == "/v1/agent/checks" {
			_, _ = io.WriteString(w, "{}")
		} else {
			agent.ServeHTTP(w, r)
		}
	})
	list := func(secret string) error {
		_, err := connect(t, consul.Options{Address: proxy.Address, Token: model.Secret(secret)}).List(t.Context())
		return err
	}
	testenv.Must(t, list(token.SecretID))
	testenv.Must(t, list(""))
	_, err := agent.ACL().TokenDelete(token.AccessorID, nil)
	testenv.Must(t, err)
	testenv.WantError(t, list(token.SecretID), "may be hiding")
}

func TestNothingIsRegisteredOnTheStrengthOfAListingThatHidEverything(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{ACLs: true})
	testenv.Must(t, agent.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "Twin"}))
	proxy := testenv.NewProxy(t, agent)
	provider := connect(t, consul.Options{Address: proxy.Address, Token: model.Secret(agent.Token(t, "writer", writeServices).SecretID)})
	for _, recoversAt := range []string{"/v1/agent/service/register", "/v1/internal/acl/authorize"} {
		var sees atomic.Bool
		proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) { // as if it had cached that the token may do nothing
			if r.URL.Path == recoversAt {
				sees.Store(true)
			}
			if !sees.Load() && r.URL.Path != "/v1/acl/token/self" {
				r.Header.Del("X-Consul-Token")
			}
			agent.ServeHTTP(w, r)
		})
		providertest.Apply(t, provider, core.Options{}, model.Service{Name: "twin"})
		if writes := proxy.Calls("PUT"); len(writes) > 0 {
			t.Fatalf("an agent that recovers at %s got %q", recoversAt, writes)
		}
	}
}

func TestARateLimitDoesNotVouchForAnEmptyListing(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{ACLs: true})
	proxy := testenv.NewProxy(t, agent)
	provider := connect(t, consul.Options{Address: proxy.Address, Token: testenv.RootToken, Timeout: 3 * time.Second})
	answer := func(path string, status int) {
		proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
			if r.URL.Path == path {
				w.WriteHeader(status)
			} else {
				agent.ServeHTTP(w, r)
			}
		})
	}
	answer("/v1/acl/token/self", http.StatusTooManyRequests)
	if _, err := provider.List(t.Context()); err == nil {
		t.Error("the listing counts")
	}
	for status, passes := range map[int]bool{http.StatusTooManyRequests: false, http.StatusBadRequest: false, http.StatusNotFound: true} {
		answer("/v1/internal/acl/authorize", status)
		if err := provider.ConfirmToken(t.Context(), model.Service{Name: "web"}); (err == nil) != passes {
			t.Errorf("after a %d the error is %v", status, err)
		}
	}
}
