//go:build linux

package nomad

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// playedLogin stands in for the JWT auth method that Consul 1.7.3 lacks. As on 1.16.4, its tokens name their auth method and
// have the roles of the rules that match, and a login that no rule matches gets a 403. It does not verify the signature.
type playedLogin struct {
	agent *testenv.Agent

	mu sync.Mutex
	// roles has a role's name for each namespace of Nomad, and methods an auth method's for each accessor.
	roles, methods map[string]string
}

// playLogin returns the address of an agent with that auth method.
func playLogin(t *testing.T, agent *testenv.Agent) string {
	p, proxy := &playedLogin{agent: agent, roles: map[string]string{}, methods: map[string]string{}}, testenv.NewProxy(t, agent)
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		play := map[string]func(*http.Request) (any, error){
			"/v1/acl/binding-rule": p.bind, "/v1/acl/login": p.logIn, "/v1/acl/logout": p.logOut,
		}[r.URL.Path]
		switch {
		case r.URL.Path == "/v1/acl/token/self":
			p.describe(w, r, agent)
		case play == nil:
			agent.ServeHTTP(w, r)
		default:
			if answer, err := play(r); err != nil {
				http.Error(w, err.Error(), http.StatusForbidden)
			} else {
				_ = json.NewEncoder(w).Encode(answer)
			}
		}
	})
	return proxy.Address
}

func (p *playedLogin) bind(r *http.Request) (any, error) {
	var rule api.ACLBindingRule
	err := json.NewDecoder(r.Body).Decode(&rule)
	selected := regexp.MustCompile(`^value\.nomad_namespace == "(\w+)"$`).FindStringSubmatch(rule.Selector)
	if err != nil || selected == nil || rule.BindType != api.BindingRuleBindTypeRole || strings.Contains(rule.BindName, "$") {
		return nil, fmt.Errorf("the rule %+v cannot be played", rule)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.roles[selected[1]] = rule.BindName
	return rule, nil
}

func (p *playedLogin) logIn(r *http.Request) (any, error) {
	var login api.ACLLoginParams
	var claims struct {
		Namespace string `json:"nomad_namespace"`
	}
	decodeErr := json.NewDecoder(r.Body).Decode(&login)
	_, rest, _ := strings.Cut(login.BearerToken, ".")
	encoded, _, _ := strings.Cut(rest, ".")
	payload, err := base64.RawURLEncoding.DecodeString(encoded)
	if err := cmp.Or(decodeErr, err, json.Unmarshal(payload, &claims)); err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.roles[claims.Namespace] == "" {
		return nil, errors.New("Permission denied")
	}
	token, _, err := p.agent.ACL().TokenCreate(&api.ACLToken{Local: true, Roles: []*api.ACLTokenRoleLink{{Name: p.roles[claims.Namespace]}}}, nil)
	if err == nil {
		p.methods[token.AccessorID], token.AuthMethod = login.AuthMethod, login.AuthMethod
	}
	return token, err
}

func (p *playedLogin) logOut(r *http.Request) (any, error) {
	token, _, err := p.agent.ACL().TokenReadSelf(&api.QueryOptions{Token: r.Header.Get("X-Consul-Token")})
	if err == nil {
		_, err = p.agent.ACL().TokenDelete(token.AccessorID, nil)
	}
	return true, err
}

// describe adds the auth method to what the agent says of a token.
func (p *playedLogin) describe(w http.ResponseWriter, r *http.Request, agent http.Handler) {
	r.Header.Del("Accept-Encoding")
	answer, token := httptest.NewRecorder(), map[string]any{}
	agent.ServeHTTP(answer, r)
	if answer.Code != http.StatusOK || json.Unmarshal(answer.Body.Bytes(), &token) != nil {
		http.Error(w, answer.Body.String(), answer.Code)
		return
	}
	p.mu.Lock()
	token["AuthMethod"] = p.methods[fmt.Sprint(token["AccessorID"])]
	p.mu.Unlock()
	maps.Copy(w.Header(), answer.Header())
	w.Header().Del("Content-Length")
	_ = json.NewEncoder(w).Encode(token)
}
