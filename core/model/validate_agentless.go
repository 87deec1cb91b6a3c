package model

import (
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"
)

// agentless finds what is wrong with a node of a [Catalog], and what of a service needs an agent.
func (f faults) agentless(env Environment, s Service) {
	node := env.Node
	if node.Name == "" {
		f.add("a service without an agent needs a node")
	} else if !FitsPath(node.Name) {
		f.add(`node %q has an unprintable character, a leading "/", a "//", or a "." or ".." segment, so Consul's clients could not read it`, node.Name)
	}
	in := f.in("node %q", node.Name)
	in.address(node.Address)
	if len(node.Meta) > maxMetaPairs {
		in.add("meta has %d pairs; Consul's limit is %d", len(node.Meta), maxMetaPairs)
	}
	for _, name := range slices.Sorted(maps.Keys(node.Meta)) {
		if !isMetaKey(name) || len(node.Meta[name]) > maxMetaValueBytes {
			in.add("meta %q must have a key of 1 to 128 letters, digits, _ or -, and a value of up to %d bytes", name, maxMetaValueBytes)
		}
	}

	if s.Sidecar() != nil {
		f.add(`only an agent expands a sidecar_service; declare the proxy as a service of the kind "connect-proxy"`)
	}
	if s.Token != "" {
		f.add("a service without an agent cannot have a token of its own")
	}
	for _, c := range s.Checks {
		switch in := f.in("check %q", c.ID); {
		case c.Type == "": // which is a fault anywhere
		case !slices.Contains([]CheckType{CheckHTTP, CheckTCP, CheckGRPC, CheckAlias}, c.Type):
			in.add("a %s check needs an agent; without one, the types are http, tcp, grpc and alias", c.Type)
		case env.ESM:
			in.forESM(node, c)
		case c.AliasNode != "" && !strings.EqualFold(c.AliasNode, node.Name):
			in.add("without an agent, an alias can follow only its own node")
		}
		f.in("check %q", c.ID).remoteTarget(c)
	}
}

// remoteTarget finds a target that names no host. An agent takes that for its own, which is the service's too.
func (f faults) remoteTarget(c Check) {
	var target string
	switch c.Type {
	case CheckTCP:
		target = c.TCP
	case CheckHTTP:
		if u, err := url.Parse(c.HTTP); err == nil {
			target = u.Host
		}
	case CheckGRPC:
		if strings.Contains(c.GRPC, "://") {
			f.add("grpc must be host:port or host:port/service, with no scheme; for TLS, set grpc_use_tls")
			return
		}
		target, _, _ = strings.Cut(c.GRPC, "/")
	}
	if host, _, err := net.SplitHostPort(target); err == nil && host == "" || c.Type == CheckGRPC && target == "" {
		f.add("%s names no host; without an agent, give the service's address", c.Type)
	}
}
