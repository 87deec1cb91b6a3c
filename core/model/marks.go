package model

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/internal/marks"
)

// The meta keys that mark a service as registrar's. On agents without meta the
// same marks are tags of the form "key=value".
const (
	MetaOwner  = marks.OwnerKey
	MetaSource = marks.SourceKey
)

// GatewaySource is the source name of services that belong to the gateway's
// clients. No engine repairs, removes or adopts them.
const GatewaySource = "gateway"

// Owner returns the owner and the source that a registered service is marked
// with. Both are empty for a service that no registrar wrote.
func (s Service) Owner() (owner, source string) {
	m := marks.Read(s.Meta, s.Tags)
	return m.Owner, m.Source
}

// Marked returns the service with the marks that an engine gives it in its meta.
func (in Instance) Marked(owner, source string) Service {
	meta := in.marks(owner, source).Meta()
	maps.Copy(meta, in.Service.Meta)
	in.Service.Meta = meta
	return in.Service
}

func (in Instance) marks(owner, source string) marks.Marks {
	s, m := in.Service, marks.Marks{Owner: owner, Source: source, Sidecar: in.Parent != ""}
	if s.EnableTagOverride {
		m.Tags = marks.Digest(append([]string{}, s.Tags...))
	}
	if s.Proxy != nil || s.Locality != nil || s.AI != nil || s.Token != "" {
		m.Hidden = marks.Digest([]any{s.ID, s.Port, s.Proxy, s.Locality, s.AI, string(s.Token)})
	}
	return m
}

// AsSubmitted returns a service that was read from a provider without what the
// agent and registrar added to it: marks, default weights and automatic addresses.
func (s Service) AsSubmitted() Service {
	s = s.WithSidecar(nil)
	s.Checks, s.Token = nil, ""
	s.Tags, s.Meta = slices.DeleteFunc(append([]string{}, s.Tags...), marks.IsTag), maps.Clone(s.Meta)
	maps.DeleteFunc(s.Meta, func(name, _ string) bool { return marks.IsKey(name) })
	if len(s.Ports) == 0 {
		s.Ports = nil
	} else {
		s.Port = 0 // the agent copies the default port here
	}
	if s.Weights != nil && *s.Weights == (Weights{Passing: 1, Warning: 1}) {
		s.Weights = nil
	}
	s.TaggedAddresses = s.explicitAddresses()
	return s
}

// explicitAddresses are the tagged addresses that neither the agent nor the servers have added.
func (s Service) explicitAddresses() map[string]TaggedAddress {
	var family string
	if ip, err := netip.ParseAddr(s.Address); err == nil {
		family = "_ipv6"
		if ip.Unmap().Is4() {
			family = "_ipv4"
		}
	}
	var explicit map[string]TaggedAddress
	for name, tagged := range s.TaggedAddresses {
		automatic := family != "" && (name == "lan"+family || name == "wan"+family) &&
			tagged.Address == s.Address && (tagged.Port == s.Port || s.Ports != nil)
		if automatic || strings.HasPrefix(name, "consul-") {
			continue
		}
		if explicit == nil {
			explicit = map[string]TaggedAddress{}
		}
		explicit[name] = tagged
	}
	return explicit
}
