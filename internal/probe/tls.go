package probe

import (
	"crypto/tls"
	"errors"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/internal/support/credential"
)

// TLS is what probes of some hosts trust and present. It is the platform's to set: no check can name a file.
type TLS struct {
	Name string
	// Hosts are patterns for [path.Match], or networks such as 10.0.0.0/8. They are compared with the host
	// that is dialled, and never with a check's tls_server_name.
	Hosts []string
	// CAFile takes the place of the system's authorities. CertFile and KeyFile are a client certificate.
	CAFile, CertFile, KeyFile string
}

func (t TLS) covers(host string) bool {
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	address, _ := netip.ParseAddr(host) // no network contains the zero address
	return slices.ContainsFunc(t.Hosts, func(pattern string) bool {
		if network, err := netip.ParsePrefix(pattern); err == nil {
			return network.Contains(address.Unmap())
		}
		matches, _ := path.Match(strings.ToLower(strings.TrimSuffix(pattern, ".")), host)
		return matches
	})
}

// Credentials are the files of some [TLS] settings, as they were last good.
type Credentials struct {
	settings []TLS
	files    []*credential.TLS
}

// OpenTLS reads the files of all settings. The result serves despite an error, which is that of each setting with
// an unusable file: its probes go without that file until a rotation takes it in.
func OpenTLS(settings []TLS) (*Credentials, error) {
	c := &Credentials{settings: settings}
	var errs []error
	for _, t := range settings {
		files, err := credential.OpenClientTLSInPart("probe_tls."+t.Name, credential.ClientFiles{CAFile: t.CAFile, CertFile: t.CertFile, KeyFile: t.KeyFile})
		c.files, errs = append(c.files, files), append(errs, err)
	}
	return c, errors.Join(errs...)
}

// For returns the configuration of the first setting that covers a host, or nil.
func (c *Credentials) For(host string) *tls.Config {
	if i := slices.IndexFunc(c.settings, func(t TLS) bool { return t.covers(host) }); i >= 0 {
		return c.files[i].Get()
	}
	return nil
}

// Rotators take in the files when they change.
func (c *Credentials) Rotators() (rotators []credential.Rotator) {
	for _, files := range c.files {
		rotators = append(rotators, files)
	}
	return rotators
}
