package consul_test

import (
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestAnIDThatNoURLCarriesIsNotTakenForAnother(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	for _, id := range []string{"a//b", "a/b"} {
		testenv.Must(t, l.agent.Agent().ServiceRegister(&api.AgentServiceRegistration{ID: id, Name: "web"}))
	}
	odd := model.Ref{ID: "a//b"}
	if listing, err := l.provider.Get(t.Context(), odd); err != nil || len(listing.Services) != 1 || listing.Services[0].ID != odd.ID {
		t.Errorf("got %+v, %v", listing, err)
	}
	testenv.WantError(t, l.provider.Deregister(t.Context(), odd), "no URL can carry")
	if l.agent.Service(t, "a/b") == nil {
		t.Error("the other service is gone")
	}
}
