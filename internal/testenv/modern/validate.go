package modern

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// faultOf says why a recent agent refuses a service that the real one would take, or is not shown. s may be nil.
func (c *call) faultOf(s object, kind string, isSidecar bool) string {
	lacksPort := number(s, "Port") == 0 && text(s, "SocketPath") == "" && isEmpty(get(s, "Ports"))
	proxy, locality := child(s, "Proxy"), child(s, "Locality")
	switch {
	case s == nil:
		return ""
	case kind == "terminating-gateway" && lacksPort:
		return "Port must be non-zero for a terminating-gateway"
	case get(child(s, "Connect"), "Native") == true && lacksPort && !isSidecar:
		return "Port or SocketPath must be set for a Connect native service."
	case strings.HasSuffix(kind, "-gateway") && !isEmpty(take(clone(proxy), "Upstreams", "DestinationServiceName", "DestinationServiceID", "LocalServiceAddress", "LocalServicePort")):
		return "The Proxy configuration is invalid for gateways"
	case text(locality, "Zone") != "" && text(locality, "Region") == "":
		return "zone cannot be set without region"
	}
	for _, check := range append(children(s, "Checks"), child(s, "Check")) {
		if warning := number(check, "FailuresBeforeWarning"); warning != 0 && warning > number(check, "FailuresBeforeCritical") {
			return "Invalid check: FailuresBeforeWarning can't be higher than FailuresBeforeCritical"
		}
	}
	if kind != "connect-proxy" {
		return c.faultOfPorts(s, kind)
	}
	return cmp.Or(c.faultOfPorts(s, kind), faultOfUpstreams(children(proxy, "Upstreams")))
}

func (c *call) faultOfPorts(s object, kind string) string {
	ports := children(s, "Ports")
	switch {
	case len(ports) == 0 || !c.since("1.22"):
		return ""
	case number(s, "Port") != 0:
		return "cannot specify both Port and Ports"
	case kind != "":
		return "MultiPort cannot be used with a proxy or a gateway"
	case child(child(s, "Connect"), "SidecarService") != nil && !c.isEnterprise():
		return "MultiPort cannot be used with Consul Connect"
	}
	names, defaults := map[string]bool{"": true}, 0
	for _, port := range ports {
		if names[text(port, "Name")] || number(port, "Port") < 1 {
			return "Ports need names of their own, and numbers above 0"
		}
		names[text(port, "Name")] = true
		if get(port, "Default") == true {
			defaults++
		}
	}
	if defaults != 1 {
		return "exactly one of the Ports must be the default"
	}
	return ""
}

func faultOfUpstreams(upstreams []object) string {
	destinations := map[string]bool{}
	for _, u := range upstreams {
		destination := fmt.Sprint(cmp.Or(text(u, "DestinationType"), "service"),
			take(clone(u), "DestinationName", "DestinationNamespace", "DestinationPartition", "DestinationPeer", "DestinationPort", "Datacenter"))
		hasPort, hasSocket := number(u, "LocalBindPort") != 0, text(u, "LocalBindSocketPath") != ""
		switch {
		case get(u, "CentrallyConfigured") == true:
		case text(u, "DestinationName") == "" || text(u, "DestinationName") == "*":
			return "upstream destination name cannot be empty or a wildcard"
		case !slices.Contains([]string{"", "service", "prepared_query"}, text(u, "DestinationType")):
			return "unknown upstream destination type"
		case hasPort == hasSocket:
			return "upstream must have one of a local bind port and a local socket path"
		case text(u, "DestinationPeer") != "" && text(u, "Datacenter") != "":
			return "upstream cannot specify both destination peer and datacenter"
		case destinations[destination]:
			return "upstreams cannot contain duplicates of " + text(u, "DestinationName")
		}
		destinations[destination] = true
	}
	return ""
}
