package gateway

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

func TestTheCatalogKeepsTheTwinOfWhatIsRemoved(t *testing.T) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{As: "1.15.10"})
	wantInCatalog := func(name, want string) {
		t.Helper()
		var got []string
		if !testenv.Poll(func() bool {
			entries, _, err := l.agent.Health().Service(name, "", false, nil)
			testenv.Must(t, err)
			got = nil
			for _, entry := range entries {
				got = append(got, entry.Service.ID)
				for _, c := range entry.Checks {
					if c.ServiceID != "" {
						got = append(got, c.CheckID+"="+c.Status)
					}
				}
			}
			slices.Sort(got)
			return strings.Join(got, " ") == want
		}) {
			t.Errorf("the catalog has %q of %s, want %q", got, name, want)
		}
	}

	const sidecar = `"Connect":{"SidecarService":{"Check":{"TTL":"1h"}}}`
	l.want(http.StatusOK, register, `{"ID":"Web","Name":"web","Port":1,"Check":{"TTL":"1h"},`+sidecar+`}`)
	l.want(http.StatusOK, register, `{"ID":"web","Name":"web","Port":1,"Check":{"TTL":"1h","Status":"passing"},`+sidecar+`}`)
	l.restart()
	l.want(http.StatusOK, "PUT /v1/agent/service/deregister/Web", "")
	wantInCatalog("web", "service:web=passing web")
	wantInCatalog("web-sidecar-proxy", "service:web-sidecar-proxy=critical web-sidecar-proxy")
	l.want(http.StatusOK, "PUT /v1/agent/service/deregister/web", "")
	wantInCatalog("web", "")

	// Without its check, a service would count as healthy.
	l.want(http.StatusOK, register, `{"Name":"db","Check":{"CheckID":"Beat","TTL":"1h"}}`)
	l.want(http.StatusOK, register+"?replace-existing-checks=true", `{"Name":"db","Check":{"CheckID":"beat","TTL":"1h"}}`)
	wantInCatalog("db", "beat=critical db")
	for _, removal := range []string{"check/deregister/BEAT", "service/deregister/cache"} {
		l.want(http.StatusOK, register, `{"Name":"cache","Check":{"CheckID":"BEAT","TTL":"1h"}}`)
		l.want(http.StatusOK, "PUT /v1/agent/"+removal, "")
		wantInCatalog("db", "beat=critical db")
	}
}

func TestARemovalDoesNotWaitForServersToTakeItsTwin(t *testing.T) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{})
	l.restartWith(func() {
		var err error
		l.provider, err = consul.New(consul.Options{Address: l.proxy.Address})
		testenv.Must(t, err)
		_, err = l.provider.List(t.Context())
		testenv.Must(t, err)
	})
	for _, id := range []string{"Web", "web"} {
		l.want(http.StatusOK, register, `{"ID":"`+id+`","Name":"web"}`)
	}
	serversAreBack := make(chan struct{})
	l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if r.URL.Path == "/v1/catalog/register" {
			<-serversAreBack
		}
		agent.ServeHTTP(w, r)
	})
	l.want(http.StatusOK, "PUT /v1/agent/service/deregister/Web", "")
	if strings.Contains(l.logged(), "the catalog may lack") {
		t.Error("the removal has waited until the write to the catalog failed")
	}
	close(serversAreBack)
	testenv.Eventually(t, "the catalog has the twin", func() bool {
		entries, _, err := l.agent.Catalog().Service("web", "", nil)
		return err == nil && len(entries) == 1
	})
}
