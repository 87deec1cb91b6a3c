package gateway

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/listen"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

const (
	tellsCaller = `deny contains json.marshal(input.caller) if input.service.name == "who"`
	writesAll   = `service_prefix "" { policy = "write" }`
)

func resolving(o *Options) { o.ResolveTokens = true }

// ageToken makes the last answer about a token too old to use.
func (l *lab) ageToken(secret string) {
	if known, found := l.gateway.tokens.Peek(sha256.Sum256([]byte(secret))); found {
		known.asked.Store(&time.Time{})
	}
}

func TestHooksSeeWhoIsCallingOnEachListener(t *testing.T) {
	t.Parallel()
	files := testenv.NewCertificates(t)
	secure := Listener{Name: "secure", Settings: listen.Settings{Address: testenv.FreeAddress(t)}}
	secure.CertFile, secure.KeyFile, secure.ClientCAFile = files.Cert, files.Key, files.CA
	l := newLab(t, testenv.AgentOptions{}, resolving, func(o *Options) { o.Listeners = []Listener{secure} })
	l.setPolicy(tellsCaller)
	if got := l.want(http.StatusForbidden, register, `{"Name":"who"}`, tokenHeader, "of no use without ACLs"); runtime.GOOS == "linux" {
		testenv.WantText(t, got, fmt.Sprintf(`{"address":"","listener":"default","uid":%d}`, os.Getuid()))
	}
	to := consul.Options{Address: "https://" + secure.Address, CAFile: files.CA, CertFile: files.Cert, KeyFile: files.Key}
	_, got := request(t.Context(), to, register, `{"Name":"who"}`)
	testenv.WantText(t, got, `{"address":"127.0.0.1","certificate":{"dns_names":["localhost"],"name":"localhost","uris":[]},"listener":"secure"}`)
}

func TestTheCallersTokenIsResolved(t *testing.T) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{ACLs: true}, resolving)
	l.setPolicy(tellsCaller + "\n" + `set.meta.by := input.caller.token.policies[0]`)
	role, _, err := l.agent.ACL().RoleCreate(&api.ACLRole{Name: "team"}, nil)
	testenv.Must(t, err)
	token := l.agent.Token(t, "writer", writesAll)
	token.Description, token.Roles, token.ServiceIdentities = "chosen", []*api.ACLTokenRoleLink{{ID: role.ID}}, []*api.ACLServiceIdentity{{ServiceName: "web"}}
	_, _, err = l.agent.ACL().TokenUpdate(token, nil)
	testenv.Must(t, err)
	as := []string{tokenHeader, token.SecretID}

	want := `"token":{"accessor_id":"` + token.AccessorID + `","auth_method":"","node_identities":[],"policies":["writer"],"roles":["team"],"service_identities":["web"],"templated_policies":[]}`
	testenv.WantText(t, l.want(http.StatusForbidden, register, `{"Name":"who"}`, as...), want)
	l.want(http.StatusOK, register, `{"Name":"web"}`, as...)
	if lookups := l.proxy.Calls("GET /v1/acl/token/self"); len(lookups) != 1 {
		t.Errorf("it was looked up with %q", lookups)
	}

	l.restart()
	testenv.Eventually(t, "the stored caller gives the same answer", func() bool {
		statuses := l.gateway.Statuses()
		return len(statuses) == 1 && statuses[0].Decision != nil && statuses[0].State == model.StateSynced && statuses[0].Decision.Service.Meta["by"] == "writer"
	})
	if strings.Contains(string(testenv.ReadFile(t, l.opts.DataDir+"/gateway.db"))+l.logged(), token.SecretID) {
		t.Error("the secret is stored or logged")
	}
}

func TestAFailedLookupIsNeverTheLackOfAToken(t *testing.T) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{ACLs: true}, resolving)
	l.setPolicy(`deny contains "banned" if input.caller.token.policies[_] == "banned"`)
	good, banned, unseen := l.agent.Token(t, "good", writesAll).SecretID, l.agent.Token(t, "banned", writesAll).SecretID, l.agent.Token(t, "unseen", writesAll).SecretID
	try := func(status int, secret string) string {
		return l.want(status, register, `{"Name":"web"}`, tokenHeader, secret)
	}
	lookUpWith := func(answer http.HandlerFunc) {
		l.ageToken(good)
		l.ageToken(banned)
		l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
			if r.URL.Path == "/v1/acl/token/self" {
				agent = answer
			}
			agent.ServeHTTP(w, r)
		})
	}
	try(http.StatusOK, good)
	try(http.StatusForbidden, banned)

	lookUpWith(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "No cluster leader", http.StatusInternalServerError)
	})
	try(http.StatusOK, good)
	testenv.WantText(t, try(http.StatusForbidden, banned), "banned")
	testenv.WantText(t, try(http.StatusInternalServerError, unseen), "cannot be looked up: No cluster leader")
	lookUpWith(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "{}") })
	try(http.StatusInternalServerError, good)
	lookUpWith(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "ACL not found", http.StatusForbidden) })
	try(http.StatusForbidden, good)
	lookUpWith(func(http.ResponseWriter, *http.Request) { <-t.Context().Done() }) // as frozen servers do
	testenv.WantText(t, try(http.StatusForbidden, banned), "banned")
}

func TestOnlyValidationSeesThePreviousVersion(t *testing.T) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{})
	l.setPolicy(`add_tags contains "seen by mutate" if input.previous
		deny contains $"{input.service.id} was on {input.previous.port}" if input.previous.port > input.service.port`)
	const meshed = `{"Name":"web","Port":%d,"Connect":{"SidecarService":{"Port":%d}}}`
	testenv.Must(t, l.agent.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "web", Port: 5}))
	testenv.WantText(t, l.want(http.StatusForbidden, register, `{"Name":"web","Port":4}`), "web was on 5")
	l.want(http.StatusOK, register, fmt.Sprintf(meshed, 6, 9))
	testenv.WantText(t, l.want(http.StatusForbidden, register, fmt.Sprintf(meshed, 6, 8)), "web-sidecar-proxy was on 9")
	testenv.WantText(t, l.want(http.StatusForbidden, register, `{"Name":"WEB-sidecar-proxy","Port":8}`), "was on 9")
	if tags := l.agent.Service(t, "web").Tags; len(tags) > 0 {
		t.Errorf("it has the tags %q", tags)
	}

	const external = `{"Node":"ext","Address":"192.0.2.1","Service":{"Service":"db","Port":%d}}`
	l.want(http.StatusOK, "PUT /v1/catalog/register", fmt.Sprintf(external, 5))
	testenv.WantText(t, l.want(http.StatusForbidden, "PUT /v1/catalog/register", fmt.Sprintf(external, 4)), "db was on 5")
}

func TestAStrangerChangesNothingOfAnothersService(t *testing.T) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{ACLs: true}, resolving)
	l.setPolicy(`deny contains "taken" if input.previous.name != input.service.name`)
	shop := []string{tokenHeader, l.agent.Token(t, "shop", writesAll).SecretID}
	pay := []string{tokenHeader, l.agent.Token(t, "pay", writesAll).SecretID}
	l.want(http.StatusOK, register, `{"ID":"_nomad-1","Name":"shop","Check":{"CheckID":"ok","TTL":"1m"}}`, shop...)

	for range 2 { // Nomad's own second try would be held
		l.want(http.StatusForbidden, register, `{"ID":"_nomad-1","Name":"pay"}`, pay...)
	}
	testenv.WantText(t, l.want(http.StatusForbidden, register, `{"Name":"pay","Check":{"CheckID":"ok","TTL":"1m"}}`, pay...), `check id "ok" belongs to`)
	if statuses := l.gateway.Statuses(); len(statuses) != 1 || statuses[0].State != model.StateSynced || statuses[0].Reason != "" {
		t.Errorf("the statuses are %+v", statuses)
	}
	l.want(http.StatusOK, register, `{"Name":"shop-2","Check":{"CheckID":"ok","TTL":"1m"}}`, shop...)
}
