package gateway

import (
	"cmp"
	"crypto/x509"
	"net"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/internal/gateway/proxy"
)

// caller is what hooks learn of the client.
func (c *call) caller() (ledger.Caller, error) {
	address, _, _ := net.SplitHostPort(c.r.RemoteAddr) // empty on a unix socket
	identity := &model.Caller{Listener: c.listener, Address: address, UID: proxy.PeerUID(c.r)}
	caller := ledger.Caller{Attributes: map[string]any{"address": address}, Identity: identity}
	if tls := c.r.TLS; tls != nil && len(tls.VerifiedChains) > 0 {
		identity.Certificate = describeCertificate(tls.VerifiedChains[0][0])
		caller.Attributes["certificate"] = identity.Certificate.Name
	}
	if !c.ResolveTokens || c.token() == "" { // the agent's default token says nothing of who is calling
		return caller, nil
	}
	token, err := c.lookUpToken(tokenAge)
	if err == nil {
		identity.Token = token.description
	}
	return caller, err
}

func describeCertificate(certificate *x509.Certificate) *model.CallerCertificate {
	described := &model.CallerCertificate{Name: certificate.Subject.CommonName, DNSNames: append([]string{}, certificate.DNSNames...), URIs: []string{}}
	if described.Name == "" && len(certificate.DNSNames) > 0 {
		described.Name = certificate.DNSNames[0]
	}
	for _, uri := range certificate.URIs {
		described.URIs = append(described.URIs, uri.String())
	}
	return described
}

// token is the caller's, by Consul's order of precedence.
func (c *call) token() model.Secret {
	var bearer string
	if scheme, value, _ := strings.Cut(c.r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "bearer") {
		bearer = strings.TrimSpace(value)
	}
	return model.Secret(cmp.Or(c.r.URL.Query().Get("token"), c.r.Header.Get(tokenHeader), bearer))
}
