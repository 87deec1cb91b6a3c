package model

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

func (f faults) mesh(s Service, isSidecar bool) {
	native, lacksPort := s.Connect != nil && s.Connect.Native, s.Port == 0 && s.SocketPath == ""
	switch {
	case s.Kind == "" && s.Proxy != nil:
		f.tolerable().add(`proxy needs a kind such as "connect-proxy"; Consul would drop it`)
	case s.Kind == kindProxy && (s.Proxy == nil || s.Proxy.DestinationServiceName == ""):
		f.add("a connect-proxy needs proxy.destination_service_name")
	case s.Kind == kindProxy && native:
		f.add("a connect-proxy cannot be connect.native")
	case (s.Kind == kindProxy || s.Kind == "mesh-gateway") && !isSidecar && lacksPort:
		f.add("a %s needs a port", s.Kind)
	case s.Kind == kindProxy && s.Proxy.DestinationServiceName == "*":
		f.ofNewerAgents().add(`proxy.destination_service_name cannot be "*"`)
	case s.Kind == "terminating-gateway" && lacksPort:
		f.tolerable().add("a %s needs a port", s.Kind)
	case native && lacksPort:
		f.ofNewerAgents().add("a connect.native service needs a port or a socket_path")
	}
	if s.Proxy != nil {
		f.in("proxy").tolerableIf(!slices.Contains(serviceKinds, s.Kind)).proxy(*s.Proxy, s.Kind)
	}

	switch sidecar := s.Sidecar(); {
	case sidecar == nil:
	case isSidecar || s.Kind != "":
		f.tolerableIf(!isSidecar && !slices.Contains(serviceKinds, s.Kind)).add("a proxy or a gateway cannot have a sidecar_service")
	case sidecar.ID != SidecarID(s.ID):
		f.add("sidecar_service cannot set an id; Consul always uses %q", SidecarID(s.ID))
	default:
		if native {
			f.tolerable().add("a connect.native service cannot have a sidecar_service")
		}
		f.in("sidecar_service").service(Instance{Service: *sidecar, Parent: s.ID})
	}
}

// proxy leaves it to the agent to refuse a word that a later one may know.
func (f faults) proxy(p Proxy, kind string) {
	f.tolerable().port("local_service_port", p.LocalServicePort)
	f.tolerable().oneOf("mode", p.Mode, "direct", "transparent")
	f.tolerable().oneOf("mesh_gateway.mode", p.MeshGateway.Mode, "none", "local", "remote")
	servesOne := p.DestinationServiceName+p.DestinationServiceID+p.LocalServiceAddress+p.LocalServiceSocketPath != "" || p.LocalServicePort != 0
	if strings.HasSuffix(kind, "-gateway") && slices.Contains(serviceKinds, kind) && (servesOne || len(p.Upstreams) > 0) {
		f.tolerable().add("a %s cannot have upstreams, a destination or a local service", kind)
	}
	f.upstreams(p.Upstreams)
	for _, path := range p.Expose.Paths {
		in := f.in("exposed path %q", path.Path)
		if path.Path == "" || path.ListenerPort == 0 {
			in.tolerable().add("path and listener_port are required")
		}
		in.port("listener_port", path.ListenerPort)
		in.tolerable().port("local_path_port", path.LocalPathPort)
		in.tolerable().oneOf("protocol", strings.ToLower(path.Protocol), "http", "http2")
	}
}

func (f faults) upstreams(upstreams []Upstream) {
	binds, destinations := map[string]bool{}, map[[7]string]bool{}
	for i, u := range upstreams {
		in := f.in("upstream %d", i+1)
		in.tolerable().port("local_bind_port", u.LocalBindPort)
		in.tolerable().oneOf("destination_type", u.DestinationType, "service", "prepared_query")
		in.tolerable().oneOf("mesh_gateway.mode", u.MeshGateway.Mode, "none", "local", "remote")
		bind := fmt.Sprint(u.LocalBindAddress, ":", u.LocalBindPort, u.LocalBindSocketPath)
		destination := [...]string{cmp.Or(u.DestinationType, "service"), u.DestinationName, u.DestinationPort, u.DestinationNamespace, u.DestinationPartition, u.DestinationPeer, u.Datacenter}
		switch {
		case u.DestinationName == "":
			in.add("destination_name is required")
		case u.LocalBindPort == 0 && u.LocalBindSocketPath == "":
			in.tolerable().add("local_bind_port or local_bind_socket_path is required") // but for one that is sent back as the agent added it
		case u.LocalBindPort != 0 && u.LocalBindSocketPath != "":
			in.tolerable().add("local_bind_port cannot be combined with local_bind_socket_path")
		case binds[bind]:
			in.add("another upstream already listens on %s", bind)
		case destinations[destination]:
			in.tolerable().add("another upstream already has the destination %q", u.DestinationName)
		case u.DestinationPeer != "" && u.Datacenter != "":
			in.tolerable().add("destination_peer cannot be combined with datacenter")
		case u.DestinationName == "*":
			in.ofNewerAgents().add(`destination_name cannot be "*"`)
		}
		binds[bind], destinations[destination] = true, true
	}
}
