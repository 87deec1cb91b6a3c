package config

import (
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"

	"github.com/policy-registrar/registrar/internal/probe"
)

type probeTLSSyntax struct {
	Name     string         `hcl:"name,label"`
	At       hcl.Range      `hcl:",def_range"`
	Hosts    *hcl.Attribute `hcl:"hosts,optional"`
	CAFile   string         `hcl:"ca_file,optional"`
	CertFile string         `hcl:"cert_file,optional"`
	KeyFile  string         `hcl:"key_file,optional"`
}

func (l *loader) probeTLS(blocks []probeTLSSyntax) (settings []probe.TLS) {
	for _, b := range blocks {
		t := probe.TLS{Name: b.Name, Hosts: l.patterns(b.Hosts), CAFile: l.path(b.CAFile), CertFile: l.path(b.CertFile), KeyFile: l.path(b.KeyFile)}
		switch paths := b.CAFile + b.CertFile + b.KeyFile; {
		case slices.ContainsFunc(settings, func(other probe.TLS) bool { return other.Name == b.Name }):
			l.fail(b.At, "another probe_tls is already named %q", b.Name)
		case len(t.Hosts) == 0:
			l.fail(b.At, `probe_tls %q needs hosts, such as ["*.db.internal", "10.0.0.0/8"]`, b.Name)
		case paths == "":
			l.fail(b.At, "probe_tls %q needs a ca_file, or a cert_file and a key_file", b.Name)
		case (b.CertFile == "") != (b.KeyFile == ""):
			l.fail(b.At, "probe_tls %q needs both cert_file and key_file, or neither", b.Name)
		case strings.Contains(paths, "-----BEGIN") || strings.Contains(paths, "\n"): // any later error would quote it
			l.fail(b.At, "probe_tls %q takes the paths of files, not their content", b.Name)
		}
		for _, host := range t.Hosts {
			_, notNetwork := netip.ParsePrefix(host)
			_, _, noPort := net.SplitHostPort(host)
			if notNetwork != nil && (noPort == nil || strings.Contains(host, "/")) {
				l.fail(b.Hosts.Range, "hosts: %q must be a host's name or address, a pattern or a network, without scheme or port", host)
			}
		}
		settings = append(settings, t)
	}
	return settings
}
