package gateway

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

const prefixing = `
set.name := $"eu-{input.service.name}"
set.meta.zone := $"{input.service.meta.zone}.eu"
set.checks[c.id].name := $"eu {c.name}" if some c in input.service.checks
remove_tags contains tag if some tag in input.service.tags
add_tags contains $"eu-{tag}" if some tag in input.service.tags
`

// writeBack reads the service db of the node n through the gateway, changes it, and writes it with its checks.
func (l *catalogLab) writeBack(change func(*api.AgentService)) {
	l.Helper()
	node, _, err := l.client("").Catalog().Node("n", nil)
	testenv.Must(l, err)
	change(node.Services["db"])
	l.want(200, putCatalog, asGoClient(&api.CatalogRegistration{Node: "n", SkipNodeUpdate: true, Service: node.Services["db"], Checks: l.checksOn("n")}))
}

func (l *catalogLab) wantStored(want string) {
	l.Helper()
	node, _, err := l.agent.Catalog().Node("n", nil)
	testenv.Must(l, err)
	s := node.Services["db"]
	if got := fmt.Sprint(s.Service, " ", s.Port, " ", s.Tags, " ", s.Meta["zone"], " ", l.checksOn("n")[0].Name); got != want {
		l.Errorf("the catalog has %q, want %q", got, want)
	}
}

func TestAnEntryThatIsWrittenBackIsNotEditedTwice(t *testing.T) {
	l := newCatalogLab(t, testenv.AgentOptions{})
	l.setPolicy(prefixing)
	first := `{"Node":"n","Address":"10.0.0.1","Service":{"Service":"db","Port":1,"Tags":["a"],"Meta":{"zone":"z"}},"Check":` + checkOf("db", "c", `"Interval":"5s"`) + `}`
	l.want(200, putCatalog, first)
	l.writeBack(func(*api.AgentService) {})
	l.writeBack(func(s *api.AgentService) { s.Port, s.Tags = 2, append(s.Tags, "b") })
	l.wantStored("eu-db 2 [eu-a eu-b] z.eu eu a check")

	// Another member's gateway has no record of it.
	testenv.Must(t, os.Remove(l.opts.DataDir+"/gateway.db"))
	l.restart()
	l.writeBack(func(s *api.AgentService) { s.Port = 3 })
	l.wantStored("eu-db 3 [eu-a eu-b] z.eu eu a check")

	// Neither a write of a check alone, nor a change that the sweep finds, makes it look outdated.
	l.want(200, putCatalog, onNode(`"Check":`+checkOf("db", "d", `"Interval":"5s"`)))
	l.sweep()
	l.wantStates("/n/db synced")
	l.directly(onNode(`"Service":{"ID":"db","Service":"eu-pg","Port":4,"Tags":["eu-c"],"Meta":{"zone":"y.eu"}}`))
	l.sweep()
	l.wantStates("/n/db synced")

	// An edit that no text shows is known from the record.
	l.setPolicy(`set.port := input.service.port + 1000`)
	l.writeBack(func(*api.AgentService) {})
	l.writeBack(func(*api.AgentService) {})
	l.wantStored("eu-pg 1004 [eu-c] y.eu eu a check")

	// What a client sends stands once the hooks no longer make it.
	l.setPolicy(`deny contains "never" if input.service.port == 0`)
	l.writeBack(func(*api.AgentService) {})
	l.wantStored("eu-pg 1004 [eu-c] y.eu eu a check")
}

func TestANewRuleEditsAnEntryThatIsWrittenAgain(t *testing.T) {
	l := newCatalogLab(t, testenv.AgentOptions{})
	l.directly(`{"Node":"n","Address":"10.0.0.1","Service":{"Service":"db","Port":1,"Tags":["a"],"Meta":{"zone":"z"}},"Check":` + checkOf("db", "c", `"Interval":"5s"`) + `}`)
	l.setPolicy(prefixing)
	l.writeBack(func(*api.AgentService) {})
	l.wantStored("eu-db 1 [eu-a] z.eu eu a check")
}

func TestNoWriteIsJudgedAgainstAStaleRead(t *testing.T) {
	l := newCatalogLab(t, testenv.AgentOptions{Config: `discovery_max_stale = "5s"`})
	var reads atomic.Int32
	l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if r.Method == http.MethodGet && !strings.HasPrefix(r.URL.Path, "/v1/agent/") && r.URL.Path != "/v1/acl/token/self" {
			answer := httptest.NewRecorder()
			agent.ServeHTTP(answer, r.Clone(r.Context()))
			reads.Add(1)
			if how := answer.Header().Get("X-Consul-Effective-Consistency"); how != "consistent" {
				t.Errorf("Consul served %s as %q", r.URL, how)
			}
		}
		agent.ServeHTTP(w, r)
	})
	l.want(200, putCatalog, `{"Node":"n","Address":"192.0.2.1"}`)
	l.want(403, putCatalog+"?stale", `{"Node":"n","Address":"10.0.0.1","SkipNodeUpdate":true,"Service":{"Service":"a"}}`)
	l.want(403, putTxn+"?max_stale=1h", txnOf(operation("Service", "set", `{"Service":"a"}`)))
	if reads.Load() == 0 {
		t.Error("nothing was read")
	}
}

func TestACheckIsJudgedWithAServiceWhoseIDTheTokenHasNoRuleFor(t *testing.T) {
	l := newCatalogLab(t, testenv.AgentOptions{ACLs: true})
	l.directly(externalService("web", 1, "a"))
	owner := l.agent.Token(t, "owner", `node "n" { policy = "read" } service "web" { policy = "write" }`).SecretID
	insecure := onNode(`"Check":` + checkOf("web-1", "c", `"TLSSkipVerify":true`))
	testenv.WantText(t, l.want(403, putCatalog, insecure, tokenHeader, owner), "verify TLS")
}

func TestAWriteThatAnAgentWillUndoGetsAWarningAndThenGoes(t *testing.T) {
	l := newCatalogLab(t, testenv.AgentOptions{OnDisk: true})
	testenv.Eventually(t, "the agent's node has its check", func() bool { return len(l.checksOn("lab")) > 0 })
	l.want(200, putCatalog, externalService("db", 1, "a"))
	if strings.Contains(l.logged(), "has an agent") {
		t.Error("a node without an agent gets the warning")
	}
	l.want(200, putCatalog, `{"Node":"lab","SkipNodeUpdate":true,"Service":{"Service":"web"}}`)
	testenv.WantText(t, l.logged(), "policy warning: id=/lab/web", "has an agent, which will undo")

	l.agent.Stop() // it syncs in full at its start, and otherwise only after a minute or more
	testenv.Must(t, l.agent.Start())
	testenv.Eventually(t, "it has left the statuses", func() bool {
		l.sweep()
		statuses := l.gateway.Statuses()
		return len(statuses) == 1 && statuses[0].ID == "/n/db-1" && statuses[0].State == model.StateSynced
	})
}
