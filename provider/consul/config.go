package consul

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core"
)

const (
	defaultAddress = "127.0.0.1:8500"
	defaultTimeout = 15 * time.Second
)

// Options say how to reach an agent. The zero value is plain HTTP on 127.0.0.1:8500.
type Options struct {
	// Address is host:port, or a URL with the scheme http, https or unix.
	Address string
	// HTTPS chooses TLS for an address without a scheme.
	HTTPS bool
	// TokenFile wins over Token.
	Token     core.Secret
	TokenFile string
	// BasicAuth is "user:password", for a proxy in front of the agent.
	BasicAuth core.Secret

	CAFile, CAPath     string
	CertFile, KeyFile  string
	TLSServerName      string
	InsecureSkipVerify bool

	// Namespace and Partition apply to services that name none.
	Namespace, Partition string
	// Version states the agent's version, in place of the one that it reports.
	Version string
	// Timeout bounds one call. The default is 15 s.
	Timeout time.Duration
}

// WithEnvironment returns o with the CONSUL_* variables of Consul's own CLI laid over it.
func (o Options) WithEnvironment() (Options, error) {
	if token := os.Getenv(api.HTTPTokenEnvName); token != "" {
		o.Token, o.TokenFile = core.Secret(token), ""
	}
	o.BasicAuth = cmp.Or(core.Secret(os.Getenv(api.HTTPAuthEnvName)), o.BasicAuth)
	for name, field := range map[string]*string{
		api.HTTPAddrEnvName: &o.Address, api.HTTPTokenFileEnvName: &o.TokenFile,
		api.HTTPCAFile: &o.CAFile, api.HTTPCAPath: &o.CAPath, api.HTTPClientCert: &o.CertFile, api.HTTPClientKey: &o.KeyFile,
		api.HTTPTLSServerName: &o.TLSServerName, api.HTTPNamespaceEnvName: &o.Namespace, api.HTTPPartitionEnvName: &o.Partition,
	} {
		*field = cmp.Or(os.Getenv(name), *field)
	}

	var errs []error
	flag := func(name string, otherwise bool) bool {
		value, err := strconv.ParseBool(cmp.Or(os.Getenv(name), strconv.FormatBool(otherwise)))
		if err != nil {
			errs = append(errs, fmt.Errorf("%s is %q, not true or false", name, os.Getenv(name)))
		}
		return value
	}
	o.HTTPS = flag(api.HTTPSSLEnvName, o.HTTPS)
	o.InsecureSkipVerify = !flag(api.HTTPSSLVerifyEnvName, !o.InsecureSkipVerify)
	return o, errors.Join(errs...)
}

func (o Options) token() (core.Secret, error) {
	if o.TokenFile == "" {
		return o.Token, nil
	}
	content, err := os.ReadFile(o.TokenFile)
	if err != nil {
		return "", fmt.Errorf("the Consul token: %w", err)
	}
	token := strings.TrimSpace(strings.TrimPrefix(string(content), "\ufeff"))
	if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' }) {
		return "", fmt.Errorf("the Consul token: %s must hold one token and nothing else", o.TokenFile)
	}
	return core.Secret(token), nil
}

// Transport returns the agent's base URL and a transport to it, which adds no credentials
// other than the client certificate.
func (o Options) Transport() (*url.URL, *http.Transport, error) {
	tlsConfig, err := api.SetupTLSConfig(&api.TLSConfig{
		Address: o.TLSServerName, CAFile: o.CAFile, CAPath: o.CAPath, CertFile: o.CertFile, KeyFile: o.KeyFile,
		InsecureSkipVerify: o.InsecureSkipVerify,
	})
	if err != nil {
		return nil, nil, fmt.Errorf("the TLS settings for Consul: %w", err)
	}
	dialer := &net.Dialer{Timeout: cmp.Or(o.Timeout, defaultTimeout)}
	transport := &http.Transport{
		DialContext: dialer.DialContext, TLSClientConfig: tlsConfig, TLSHandshakeTimeout: dialer.Timeout,
		MaxIdleConnsPerHost: 8, IdleConnTimeout: time.Minute, DisableCompression: true,
	}

	address := cmp.Or(o.Address, defaultAddress)
	if socket, ok := strings.CutPrefix(address, "unix://"); ok {
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, "unix", socket)
		}
		return &url.URL{Scheme: "http", Host: "localhost"}, transport, nil
	}
	if !strings.Contains(address, "://") {
		address = map[bool]string{false: "http://", true: "https://"}[o.HTTPS] + address
	}
	base, err := url.Parse(strings.TrimSuffix(address, "/"))
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Host == "" || base.RawQuery != "" || base.User != nil {
		return nil, nil, errors.New("the Consul address must be host:port, http://host:port, https://host:port or unix://path")
	}
	return base, transport, nil
}
