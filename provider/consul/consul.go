// Package consul is the provider for a Consul agent.
//
// It works with old agents too: before 0.8.4 checks are registered by calls of
// their own, and before 1.0.7 registrar's marks are kept as tags.
package consul

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"sync"
	"sync/atomic"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
)

// Provider is a [model.Provider], a [model.HealthProvider] and a [model.CatalogProvider].
type Provider struct {
	opts      Options
	base      *url.URL
	transport *http.Transport

	credentials atomic.Pointer[credentials]
	listed      atomic.Pointer[decodedServices]
	rotating    sync.Mutex
	// isKnownEmpty is set while listings are empty, if the first was with a token that the agent could resolve.
	isKnownEmpty atomic.Bool
	// hasACLs is as of the last listing that may have hidden something.
	hasACLs atomic.Bool
	// hadChecks is set if the last listing had any.
	hadChecks atomic.Bool
	isGateway atomic.Bool

	namespaces namespaces

	mu    sync.Mutex
	agent agent
}

var (
	_ model.Provider        = (*Provider)(nil)
	_ model.HealthProvider  = (*Provider)(nil)
	_ model.CatalogProvider = (*Provider)(nil)
)

// New checks the options and reads the files that they name. It does not contact the agent.
func New(opts Options) (*Provider, error) {
	opts.Address, opts.Timeout = cmp.Or(opts.Address, consulapi.DefaultAddress), cmp.Or(opts.Timeout, defaultTimeout)
	host, _ := os.Hostname() // the node's name until the agent has told its own
	p := &Provider{opts: opts, agent: agent{node: model.Node{Name: host}}}
	var err error
	if opts.Version != "" {
		p.agent.version = parseVersion(opts.Version)
		p.agent.enterprise = isEnterprise(opts.Version)
		if p.agent.version == nil {
			return nil, fmt.Errorf("the Consul version %q must be three numbers, such as 1.7.3", opts.Version)
		}
	}
	first := credentials{tlsFiles: opts.tlsDigest()}
	if first.token, err = opts.token(); err != nil {
		return nil, err
	}
	if first.tls, err = opts.tlsConfig(); err != nil {
		return nil, err
	}
	if p.base, err = consulapi.BaseURL(opts.Address, opts.HTTPS); err != nil {
		return nil, err
	}
	p.credentials.Store(&first)
	p.transport = p.newTransport()
	return p, nil
}

// IsGateway reports whether a registrar gateway has answered, which takes [Options.AllowGateway].
func (p *Provider) IsGateway() bool { return p.isGateway.Load() }

// Close ends the provider's idle connections.
func (p *Provider) Close() { p.transport.CloseIdleConnections() }
