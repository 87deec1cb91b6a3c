package consul

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
)

const defaultTimeout = 15 * time.Second

// Options say how to reach an agent. The zero value is plain HTTP on 127.0.0.1:8500.
type Options struct {
	// Address is host:port, or a URL with the scheme http, https or unix.
	Address string
	// HTTPS chooses TLS for an address without a scheme.
	HTTPS bool
	// TokenFile wins over Token.
	Token     model.Secret
	TokenFile string
	// BasicAuth is "user:password", for a proxy in front of the agent.
	BasicAuth model.Secret

	CAFile, CAPath     string
	CertFile, KeyFile  string
	TLSServerName      string
	InsecureSkipVerify bool

	// Namespace and Partition apply to services that name none. The defaults are the token's namespace and the agent's partition.
	Namespace, Partition string
	// Version states the agent's version, in place of the one that it reports.
	Version string
	// Timeout bounds one call. The default is 15 s.
	Timeout time.Duration
	// Relay is for calls on behalf of others: namespaces are sent as they are given, and no call is tried again.
	Relay bool
	// AllowGateway lets Address be that of a registrar gateway. It is for programs that register nothing:
	// the services of any other would be edited by hooks twice.
	AllowGateway bool
}

// WithEnvironment returns o with the CONSUL_* variables of Consul's own CLI laid over it.
func (o Options) WithEnvironment() (Options, error) {
	if token := os.Getenv(api.HTTPTokenEnvName); token != "" {
		o.Token, o.TokenFile = model.Secret(token), ""
	}
	o.BasicAuth = cmp.Or(model.Secret(os.Getenv(api.HTTPAuthEnvName)), o.BasicAuth)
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
