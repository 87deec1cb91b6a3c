package gateway

import (
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestALoginCountsFromItsAnswerUntilItsLogout(t *testing.T) {
	const allocation = "0f0f0f0f-0f0f-0f0f-0f0f-0f0f0f0f0f0f"
	l := newLab(t, testenv.AgentOptions{ACLs: true}, func(o *Options) { o.ResolveTokens = true })
	l.setPolicy(`deny contains "not the shop" if not "shop" in input.caller.token.policies`)
	nomad := l.agent.Token(t, "nomad", `service_prefix "" { policy = "write" }`).SecretID
	issued := l.agent.Token(t, "shop", `service "shop" { policy = "write" }`)
	play := func(isTokenKnown bool) {
		l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
			switch {
			case r.URL.Path == loginPath:
				_ = json.NewEncoder(w).Encode(issued)
			case r.URL.Path == logoutPath && r.Method == http.MethodPost:
			case r.Header.Get(tokenHeader) == issued.SecretID && !isTokenKnown: // as where it has yet to be replicated
				http.Error(w, "ACL not found", http.StatusForbidden)
			default:
				agent.ServeHTTP(w, r)
			}
		})
	}
	registerAsNomad := func(status int, name string) {
		t.Helper()
		l.want(status, register, `{"Name": "shop", "ID": "_nomad-task-`+allocation+`-`+name+`"}`, tokenHeader, nomad)
	}

	play(false)
	claims := base64.RawURLEncoding.EncodeToString([]byte(`{"nomad_allocation_id": "` + allocation + `", "nomad_service": "shop"}`))
	l.want(200, "POST "+loginPath, `{"BearerToken": "head.`+claims+`.signature"}`, tokenHeader, nomad)
	l.restart()
	registerAsNomad(200, "first")
	if kept := string(testenv.ReadFile(t, l.opts.DataDir+"/logins.db")) + l.logged(); strings.Contains(kept, issued.SecretID) ||
		strings.Contains(kept, nomad) || strings.Contains(kept, claims) {
		t.Error("a secret is stored or logged")
	}

	play(true)
	l.want(200, "OPTIONS "+logoutPath, "", tokenHeader, issued.SecretID)
	registerAsNomad(200, "second")
	l.want(200, "POST "+logoutPath, "", tokenHeader, issued.SecretID)
	registerAsNomad(403, "third")
}
