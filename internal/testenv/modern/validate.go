package modern

import (
	"cmp"
	"fmt"
	"strings"
)

// faultOf says why a recent agent refuses a service that the real one would take, or is not shown. s may be nil.
func faultOf(s object, kind string, isSidecar bool) string {
	lacksPort := number(s, "Port") == 0 && text(s, "SocketPath") == "" && isEmpty(get(s, "Ports"))
	proxy := child(s, "Proxy")
	switch {
	case s == nil:
		return ""
	case kind == "terminating-gateway" && lacksPort:
		return "Port must be non-zero for a terminating-gateway"
	case get(child(s, "Connect"), "Native") == true && lacksPort && !isSidecar:
		return "Port or SocketPath must be set for a Connect native service."
	case kind == "connect-proxy" && text(proxy, "DestinationServiceName") == "*":
		return "Proxy.DestinationServiceName must not be a wildcard for Connect proxy services"
	case kind == "connect-proxy":
		return faultOfUpstreams(children(proxy, "Upstreams"))
	}
	for _, name := range []string{"DestinationServiceName", "DestinationServiceID", "LocalServiceAddress", "LocalServicePort", "LocalServiceSocketPath", "Upstreams"} {
		if strings.HasSuffix(kind, "-gateway") && !isEmpty(get(proxy, name)) {
			return fmt.Sprintf("The Proxy.%s configuration is invalid for a %s", name, kind)
		}
	}
	return ""
}

func faultOfChecks(checks ...object) string {
	for _, check := range checks {
		if warning := number(check, "FailuresBeforeWarning"); warning != 0 && warning > number(check, "FailuresBeforeCritical") {
			return "FailuresBeforeWarning can't be higher than FailuresBeforeCritical"
		}
		if text(check, "UDP")+text(check, "H2PING") != "" && isEmpty(get(check, "Interval")) {
			return "Interval must be > 0 for Script, HTTP, H2PING, TCP, UDP or OSService checks"
		}
	}
	return ""
}

func faultOfUpstreams(upstreams []object) string {
	destinations, binds := map[string]bool{}, map[string]bool{}
	for _, u := range upstreams {
		name, kind := text(u, "DestinationName"), cmp.Or(text(u, "DestinationType"), "service")
		destination := fmt.Sprint(kind, take(clone(u), "DestinationName", "DestinationNamespace", "DestinationPartition", "DestinationPeer", "DestinationPort", "Datacenter"))
		port, socket := number(u, "LocalBindPort"), text(u, "LocalBindSocketPath")
		bind := cmp.Or(socket, fmt.Sprint(cmp.Or(text(u, "LocalBindAddress"), "127.0.0.1"), ":", port))
		switch {
		case get(u, "CentrallyConfigured") == true:
		case name == "":
			return "upstream destination name cannot be empty"
		case name == "*":
			return "upstream destination name cannot be a wildcard"
		case kind != "service" && kind != "prepared_query":
			return fmt.Sprintf("unknown upstream destination type: %q", kind)
		case port == 0 && socket == "":
			return "upstream local bind port or local socket path must be defined and nonzero"
		case port != 0 && socket != "":
			return "only one of upstream local bind port or local socket path can be defined and nonzero"
		case text(u, "DestinationPeer") != "" && text(u, "Datacenter") != "":
			return "upstream cannot specify both destination peer and datacenter"
		case destinations[destination]:
			return fmt.Sprintf("upstreams cannot contain duplicates of [type=%q, name=%q]", kind, name)
		case binds[bind]:
			return fmt.Sprintf("upstreams cannot contain duplicates by local bind address and port or unix path; %q is specified twice", bind)
		}
		destinations[destination], binds[bind] = true, true
	}
	return ""
}

// unknownInUpstreams returns a field that no agent knows. The real one is not shown the upstreams.
func unknownInUpstreams(s object) string {
	for _, u := range children(clone(child(s, "Proxy")), "Upstreams") {
		take(u, "DestinationType", "DestinationName", "DestinationNamespace", "DestinationPartition", "DestinationPeer", "DestinationPort", "Datacenter",
			"LocalBindAddress", "LocalBindPort", "LocalBindSocketPath", "LocalBindSocketMode", "Config", "MeshGateway", "CentrallyConfigured")
		for name := range u {
			return name
		}
	}
	return ""
}
