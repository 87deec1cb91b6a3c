package gateway

import (
	"bytes"
	"encoding/json"
	"net/http"
	"path/filepath"

	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/internal/gateway/logins"
	"github.com/policy-registrar/registrar/internal/gateway/proxy"
	"github.com/policy-registrar/registrar/internal/source/nomad"
)

const loginPath, logoutPath = "/v1/acl/login", "/v1/acl/logout"

// openLogins makes no file unless hooks see tokens.
func (g *Gateway) openLogins() (*logins.Logins, error) {
	if !g.ResolveTokens {
		return logins.New(g.Log), nil
	}
	return logins.Open(filepath.Join(g.DataDir, "logins.db"), g.Log)
}

// callerFor is whom hooks see as the caller for a service. Where Nomad's agent stands in for an allocation, they see the allocation's token.
func (c *call) callerFor(serviceID string) (ledger.Caller, error) {
	caller, err := c.caller()
	if err != nil {
		return caller, err
	}
	if issued := c.logins.IssuedTo(nomad.AllocationOf(serviceID), *caller.Identity); issued != nil {
		caller.Identity.Token = issued
	}
	return caller, nil
}

// logIn forwards a login as it is. If Consul accepts the workload identity of a service, and has thus verified it, the login is noted.
func (c *call) logIn() error {
	body, err := c.rawBody(c.Limits.Bytes)
	if err != nil {
		return err
	}
	proxy.SetBody(c.r, body)
	var request struct{ BearerToken string }
	_ = json.NewDecoder(bytes.NewReader(body)).Decode(&request) // Consul refuses what cannot be read
	allocation := nomad.AllocationOfIdentity(request.BearerToken)
	if allocation == "" {
		return c.pass(nil)
	}
	return c.pass(func(resp *http.Response) error {
		answer, err := takeBody(resp)
		setBody(resp, answer)
		if err == nil && resp.StatusCode == http.StatusOK {
			if err := c.noteLogin(allocation, answer); err != nil {
				c.Log.Warn("cannot note the login of an allocation; what Nomad registers for it with its own token is judged as Nomad's", "allocation", allocation, "error", err)
			}
		}
		return err
	})
}

// noteLogin takes the token from the answer. A lookup could fail, since a new token takes time to reach every server.
func (c *call) noteLogin(allocation string, answer []byte) error {
	var issued consulapi.Token
	if json.Unmarshal(answer, &issued) != nil || issued.AccessorID == "" {
		return consulapi.ErrUnlikeConsul
	}
	by, err := c.caller()
	if err == nil {
		c.logins.Add(allocation, *by.Identity, describeToken(issued))
	}
	return err
}

// logOut forgets a login, which Nomad ends when the allocation has stopped.
func (c *call) logOut() error {
	token, err := c.lookUpToken(anyAge)
	if err != nil || token.description == nil {
		return c.pass(nil)
	}
	return c.pass(func(resp *http.Response) error {
		if resp.StatusCode == http.StatusOK {
			c.logins.Remove(token.description.AccessorID)
		}
		return nil
	})
}
