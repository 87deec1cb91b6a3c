package consul_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// recent is an agent that passes nothing on to the catalog which is registered unchanged.
var recent = testenv.AgentOptions{As: "1.15.10"}

// wantEverywhere checks what the agent and the catalog have: each service as ID[tags], and each check as SERVICE/ID.
func (l *lab) wantEverywhere(want string) {
	l.Helper()
	_, err := l.provider.Environment(l.Context())
	testenv.Must(l, err)
	onAgent, err := l.provider.List(l.Context())
	testenv.Must(l, err)
	inCatalog, err := l.provider.Published(l.Context())
	testenv.Must(l, err)
	for place, listing := range map[string]model.Listing{"agent": onAgent, "catalog": inCatalog} {
		var got []string
		for _, s := range listing.Services {
			if s.ID != "consul" {
				got = append(got, fmt.Sprint(s.ID, s.Tags))
			}
		}
		for _, c := range listing.Checks {
			if c.ServiceID != "" {
				got = append(got, c.ServiceID+"/"+c.ID)
			}
		}
		if slices.Sort(got); strings.Join(got, " ") != want {
			l.Errorf("the %s has %q, want %q", place, got, want)
		}
	}
}

func TestAChangeOfCaseLeavesOneServiceInTheCatalog(t *testing.T) {
	t.Parallel()
	l := newLab(t, recent)
	sidecar := `,"connect":{"sidecar_service":{"port":` + l.target[strings.LastIndex(l.target, ":")+1:] + `}}`
	const meshed = "ID-sidecar-proxy/service:ID-sidecar-proxy:1 ID-sidecar-proxy/service:ID-sidecar-proxy:2 ID-sidecar-proxy[] ID[]"
	for _, step := range []struct{ fields, want string }{
		{`"id":"Web"`, "Web[]"},
		{`"id":"web"`, "web[]"},
		{`"id":"WEB","tags":["a"],"checks":[{"ttl":"1h"}]`, "WEB/service:WEB WEB[a]"},
		{`"id":"web","checks":[{"ttl":"1h"}]`, "web/service:web web[]"},
		{`"id":"web","checks":[{"id":"C","ttl":"1h"}]`, "web/C web[]"},
		{`"id":"web","checks":[{"id":"c","ttl":"1h"}]`, "web/c web[]"},
		{`"id":"Web","checks":[{"id":"c","ttl":"1h"}]`, "Web/c Web[]"},
		{`"id":"Web","name":"WEB","checks":[{"id":"c","ttl":"1h"}]`, "Web/c Web[]"},
		{`"id":"web","port":1` + sidecar, strings.ReplaceAll(meshed, "ID", "web")},
		{`"id":"Web","port":1` + sidecar, strings.ReplaceAll(meshed, "ID", "Web")},
		{`"id":"web"`, "web[]"},
	} {
		l.converge(l.service(step.fields))
		l.wantEverywhere(step.want)
	}
}

func TestAChangeOfCaseKeepsAServiceHealthy(t *testing.T) {
	t.Parallel()
	l := newLab(t, recent)
	l.converge(l.service(`"id":"Web","checks":[{"ttl":"1h"}]`))
	testenv.Must(t, l.agent.Agent().UpdateTTL("service:Web", "", "pass"))
	for _, fields := range []string{`"id":"web","checks":[{"ttl":"1h"}]`, `"id":"web","checks":[{"id":"SERVICE:web","ttl":"1h"}]`} {
		l.converge(l.service(fields))
		if passing, _, err := l.agent.Health().Service("web", "", true, nil); err != nil || len(passing) != 1 {
			t.Errorf("%s: passing are %+v, %v", fields, passing, err)
		}
	}
}

func TestAChangeOfCaseThatWasCutShortIsFinished(t *testing.T) {
	t.Parallel()
	l := newLab(t, recent)
	spelt := func(id string) []model.Service {
		if id == "" {
			return nil
		}
		return []model.Service{l.service(`"id":"` + id + `","port":1,"checks":[{"ttl":"1h"}],"connect":{"sidecar_service":{"checks":[{"id":"own","ttl":"1h"}]}}`)}
	}
	for _, ids := range [][3]string{{"Web", "web", "web"}, {"web", "Web", "Web"}, {"Web", "web", "Web"}, {"web", "Web", "web"}, {"Web", "web", "WEB"}, {"Web", "web", ""}} {
		t.Logf("from %q to %q, and then to %q", ids[0], ids[1], ids[2])
		providertest.Apply(t, l.provider, core.Options{}, spelt(ids[0])...)
		l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
			if strings.Contains(r.URL.Path, "/deregister/") {
				http.Error(w, "Permission denied", http.StatusForbidden)
			} else {
				agent.ServeHTTP(w, r)
			}
		})
		providertest.Apply(t, l.provider, core.Options{}, spelt(ids[1])...)
		if l.agent.Service(t, ids[0]) == nil || l.agent.Service(t, ids[1]) == nil {
			t.Fatal("the agent lacks a spelling")
		}
		l.proxy.Intercept(nil)
		l.converge(spelt(ids[2])...)
		if ids[2] == "" {
			l.wantEverywhere("")
		} else {
			l.wantEverywhere(strings.ReplaceAll("ID-sidecar-proxy/own ID-sidecar-proxy[] ID/service:ID ID[]", "ID", ids[2]))
		}
	}
}

func TestAnothersServiceInAnotherCaseIsNeitherOverwrittenNorRemoved(t *testing.T) {
	t.Parallel()
	l := newLab(t, recent)
	l.converge(l.service(`"id":"Web"`))
	theirs := &api.AgentServiceRegistration{ID: "web", Name: "web", Tags: []string{"theirs"}, Check: &api.AgentServiceCheck{TTL: "1h"}}
	testenv.Must(t, l.agent.Agent().ServiceRegister(theirs))
	if s := providertest.Apply(t, l.provider, core.Options{}, l.service(`"id":"web"`)).Services[0]; s.State != model.StateConflict {
		t.Errorf("with their spelling it is %s: %s", s.State, s.Reason)
	}
	l.converge()
	l.wantEverywhere("web/service:web web[theirs]")
}

func TestWhatTheCatalogHasLostIsRegisteredSoThatItReturns(t *testing.T) {
	t.Parallel()
	l := newLab(t, recent)
	web := l.service(`"port":1,"checks":[{"ttl":"1h"}],"connect":{"sidecar_service":{"checks":[{"id":"own","ttl":"1h"}]}}`)
	l.converge(web)
	for _, id := range []string{"web", "web-sidecar-proxy"} {
		testenv.Must(t, l.provider.Retract(t.Context(), model.Ref{ID: id}, ""))
	}
	l.run(nil, web)
	testenv.Eventually(t, "the catalog has both, as they are declared", func() bool {
		published, err := l.provider.Published(t.Context())
		return err == nil && len(published.Services) == 3 && !slices.ContainsFunc(published.Services, func(s model.Service) bool { return len(s.Tags) > 0 })
	})
	l.wantEverywhere("web-sidecar-proxy/own web-sidecar-proxy[] web/service:web web[]")
}
