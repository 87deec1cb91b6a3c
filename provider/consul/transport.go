package consul

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/internal/consulapi"
)

// Transport returns the agent's base URL and a new transport to it, for calls that the
// provider does not make. It adds no token, and its new connections follow [Provider.Rotate].
func (p *Provider) Transport() (*url.URL, *http.Transport) { return new(*p.base), p.newTransport() }

func (p *Provider) newTransport() *http.Transport {
	dialer := &net.Dialer{Timeout: p.opts.Timeout}
	return &http.Transport{
		MaxIdleConnsPerHost: 8, IdleConnTimeout: time.Minute, DisableCompression: true,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			if socket, ok := strings.CutPrefix(p.opts.Address, consulapi.SocketScheme); ok {
				network, address = "unix", socket
			}
			return dialer.DialContext(ctx, network, address)
		},
		DialTLSContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			return (&tls.Dialer{NetDialer: dialer, Config: p.credentials.Load().tls}).DialContext(ctx, network, address)
		},
	}
}
