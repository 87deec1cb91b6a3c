package consul

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const socketScheme = "unix://"

func (o Options) baseURL() (*url.URL, error) {
	address := o.Address
	if strings.HasPrefix(address, socketScheme) {
		return &url.URL{Scheme: "http", Host: "localhost"}, nil
	}
	if !strings.Contains(address, "://") {
		address = map[bool]string{false: "http://", true: "https://"}[o.HTTPS] + address
	}
	base, err := url.Parse(strings.TrimSuffix(address, "/"))
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Host == "" || base.RawQuery != "" || base.User != nil {
		return nil, errors.New("the Consul address must be host:port, http://host:port, https://host:port or unix://path")
	}
	return base, nil
}

// Transport returns the agent's base URL and a new transport to it, for calls that the
// provider does not make. It adds no token, and its new connections follow [Provider.Rotate].
func (p *Provider) Transport() (*url.URL, *http.Transport) { return new(*p.base), p.newTransport() }

func (p *Provider) newTransport() *http.Transport {
	dialer := &net.Dialer{Timeout: p.opts.Timeout}
	return &http.Transport{
		MaxIdleConnsPerHost: 8, IdleConnTimeout: time.Minute, DisableCompression: true,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			if socket, ok := strings.CutPrefix(p.opts.Address, socketScheme); ok {
				network, address = "unix", socket
			}
			return dialer.DialContext(ctx, network, address)
		},
		DialTLSContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			return (&tls.Dialer{NetDialer: dialer, Config: p.credentials.Load().tls}).DialContext(ctx, network, address)
		},
	}
}
