package catalog_test

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// A follower that lags shows a node without its agent, or without the service that has a check's ID.
func TestTheLeaderAnswersAlthoughTheAgentAllowsStaleReads(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{Config: `discovery_max_stale = "5s"`})
	var routes sync.Map
	l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		agent.ServeHTTP(w, r)
		route := strings.Split(r.URL.Path, "/")[2:]
		if r.Method != http.MethodGet || route[0] != "catalog" && route[0] != "health" {
			return
		}
		routes.Store(route[0]+"/"+route[1], true)
		if got := w.Header().Get("X-Consul-Effective-Consistency"); got != "leader" {
			t.Errorf("Consul has answered %s as a %q read", r.URL, got)
		}
	})
	tagged := entry("db1", "db", idle("alive")) // a transaction would lose this, so its node is read again
	tagged.Service.TaggedAddresses = map[string]model.TaggedAddress{"wan": {Address: "192.0.2.2"}}
	l.converge("register /db1/db", tagged)
	l.proxy.Drain()
	for _, route := range []string{"catalog/services", "catalog/nodes", "catalog/node-services", "health/state", "health/node"} {
		if _, wasRead := routes.Load(route); !wasRead {
			t.Errorf("%s was not read", route)
		}
	}
}
