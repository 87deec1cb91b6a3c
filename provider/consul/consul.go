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
	"sync"

	"github.com/policy-registrar/registrar/core"
)

// Provider is a [core.Provider] and a [core.HealthProvider].
type Provider struct {
	opts      Options
	base      *url.URL
	transport *http.Transport
	token     core.Secret

	mu    sync.Mutex
	agent agent
}

var (
	_ core.Provider       = (*Provider)(nil)
	_ core.HealthProvider = (*Provider)(nil)
)

// New checks the options and reads the files that they name. It does not contact the agent.
func New(opts Options) (*Provider, error) {
	opts.Address, opts.Timeout = cmp.Or(opts.Address, defaultAddress), cmp.Or(opts.Timeout, defaultTimeout)
	p := &Provider{opts: opts, agent: unknownAgent()}
	var err error
	if opts.Version != "" {
		if p.agent.version = parseVersion(opts.Version); p.agent.version == nil {
			return nil, fmt.Errorf("the Consul version %q must be three numbers, such as 1.7.3", opts.Version)
		}
	}
	if p.token, err = opts.token(); err != nil {
		return nil, err
	}
	if p.base, p.transport, err = opts.Transport(); err != nil {
		return nil, err
	}
	return p, nil
}

// Close ends the provider's idle connections.
func (p *Provider) Close() { p.transport.CloseIdleConnections() }
