package model

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/policy-registrar/registrar/internal/marks"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// Consul's limits on service meta.
const (
	maxMetaPairs      = 64
	maxMetaValueBytes = 512
)

var (
	metaKeyPattern  = regexp.MustCompile(`^[A-Za-z0-9_-]{1,128}$`)
	hostNamePattern = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_-]*(\.[A-Za-z0-9_][A-Za-z0-9_-]*)*\.?$`)
	serviceKinds    = []string{kindProxy, "mesh-gateway", "terminating-gateway", "ingress-gateway", "api-gateway"}
)

// Validate reports everything about s that Consul would refuse, or would accept
// and then mishandle. It expects the result of [Service.WithDefaults].
func (s Service) Validate() error {
	_, err := Request{}.ValidateAdmitted(s)
	return err
}

// ValidateAdmitted is [Service.Validate] for what hooks have made of r's service. At the gateway, a
// fault that the client submitted and that an agent accepts is only a warning: that client works with
// a bare agent, and must go on working. A fault that a hook has brought in is an error everywhere.
func (r Request) ValidateAdmitted(admitted Service) (warnings []Message, _ error) {
	found := faultsOf(admitted)
	var submitted []fault
	if len(found) > 0 && r.Source.Kind == GatewaySource {
		submitted = faultsOf(r.Service.WithDefaults())
	}
	var refusals []string
	for _, f := range found {
		if f.isTolerable && slices.Contains(submitted, f) {
			warnings = append(warnings, Message{Message: redact.Text(f.text)})
		} else {
			refusals = append(refusals, redact.Text(f.text))
		}
	}
	if len(refusals) > 0 {
		return nil, errors.New(strings.Join(refusals, "; "))
	}
	return warnings, nil
}

// fault is one thing that is wrong with a service.
type fault struct {
	text string
	// isTolerable is set if an agent accepts it, and registrar can still judge, mark and track the service.
	isTolerable bool
}

func faultsOf(s Service) (found []fault) {
	faults{found: &found}.service(Instance{Service: s})
	return found
}

// faults collects what is wrong, each fault prefixed with its place.
type faults struct {
	place       string
	isTolerable bool
	found       *[]fault
}

func (f faults) add(format string, args ...any) {
	*f.found = append(*f.found, fault{text: f.place + fmt.Sprintf(format, args...), isTolerable: f.isTolerable})
}

func (f faults) in(format string, args ...any) faults {
	f.place += fmt.Sprintf(format, args...) + ": "
	return f
}

// tolerable returns a collector of faults that are tolerable.
func (f faults) tolerable() faults { return f.tolerableIf(true) }

func (f faults) tolerableIf(condition bool) faults {
	f.isTolerable = f.isTolerable || condition
	return f
}

func (f faults) service(in Instance) {
	s, isSidecar := in.Service, in.Parent != ""
	if !printable(s.Name) {
		f.tolerable().add("name %q holds a character that cannot be printed", s.Name)
	}
	switch {
	case s.Name == "":
		f.add("name is required")
	case strings.EqualFold(s.ID, "consul"):
		f.add("id %q is reserved for Consul's servers", s.ID)
	default:
		f.id(s.ID)
	}
	if s.Kind != "" && !slices.Contains(serviceKinds, s.Kind) {
		f.tolerable().add("kind %q is not one of %s", s.Kind, strings.Join(serviceKinds, ", "))
	}
	f.endpoints(s)
	for _, tag := range s.Tags {
		if !utf8.ValidString(tag) {
			f.add("tag %q is not valid UTF-8", tag)
		}
		if marks.IsTag(tag) {
			f.add("tag %q is reserved for registrar's marks", tag)
		}
	}
	f.meta(in)
	if w := s.Weights; w != nil && (w.Passing < 1 || w.Passing > 65535 || w.Warning < 0 || w.Warning > 65535) {
		f.add("weights: passing must be 1 to 65535 and warning 0 to 65535, not %d and %d", w.Passing, w.Warning)
	}
	for _, c := range s.Checks {
		f.in("check %q", c.ID).check(c)
	}
	if !isSidecar {
		f.distinctCheckIDs(s)
	}
	f.mesh(s, isSidecar)
}

// id refuses IDs that the agent stores but cannot address in a URL.
func (f faults) id(id string) {
	segments := strings.Split(id, "/")
	switch {
	case id == "":
		f.add("id is required")
	case !printable(id):
		f.add("id %q holds a character that cannot be printed, so Consul could never deregister it", id)
	case strings.HasPrefix(id, "/") || strings.Contains(id, "//") ||
		slices.Contains(segments, ".") || slices.Contains(segments, ".."):
		f.add(`id %q has a leading "/", a "//", or a "." or ".." segment, so Consul could never deregister it`, id)
	}
}

func printable(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) })
}

func (f faults) endpoints(s Service) {
	f.address(s.Address)
	f.tolerable().port("port", s.Port)
	if s.SocketPath != "" && (s.Address != "" || s.Port != 0) {
		f.add("socket_path cannot be combined with address or port")
	}
	if len(s.Ports) > 0 && s.Port != 0 {
		f.add("ports cannot be combined with port")
	}
	for _, p := range s.Ports {
		f.in("ports %q", p.Name).port("port", p.Port)
	}
	for _, name := range slices.Sorted(maps.Keys(s.TaggedAddresses)) {
		in := f.in("tagged address %q", name).tolerable()
		in.address(s.TaggedAddresses[name].Address)
		in.port("port", s.TaggedAddresses[name].Port)
	}
}

func (f faults) address(address string) {
	if address == "" {
		return
	}
	ip, err := netip.ParseAddr(address)
	switch {
	case address == "[::]" || err == nil && ip.Unmap().IsUnspecified():
		isRecognised := slices.Contains([]string{"0.0.0.0", "::", "[::]"}, address) // an agent knows no other spelling
		f.tolerableIf(!isRecognised).add("address %q is a wildcard that nobody can dial; leave it out to use the node's address", address)
	case err == nil:
	case !hostNamePattern.MatchString(address) || strings.Trim(address, "0123456789.") == "":
		f.tolerable().add("address %q is neither an IP address nor a host name (write it without scheme, port or brackets)", redact.Target(address))
	}
}

func (f faults) port(field string, port int) {
	if port < 0 || port > 65535 {
		f.add("%s %d is outside 0 to 65535", field, port)
	}
}

func (f faults) meta(in Instance) {
	s := in.Service
	if room := maxMetaPairs - len(in.marks("", "").Meta()); len(s.Meta) > room {
		f.add("meta has %d pairs; Consul's limit of %d leaves %d beside registrar's marks", len(s.Meta), maxMetaPairs, room)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Meta)) {
		switch value := s.Meta[name]; {
		case !metaKeyPattern.MatchString(name):
			f.add("meta key %q must be 1 to 128 letters, digits, _ or -", name)
		case strings.HasPrefix(name, "consul-") && !isGatewayMeta(s, name):
			f.add("meta key %q is reserved for Consul", name)
		case marks.IsKey(strings.ToLower(name)):
			f.add("meta key %q is reserved for registrar's marks", name)
		case len(value) > maxMetaValueBytes:
			f.add("meta %q is %d bytes; Consul's limit is %d", name, len(value), maxMetaValueBytes)
		case !utf8.ValidString(value):
			f.add("meta %q is not valid UTF-8", name)
		}
	}
}

// isGatewayMeta names the one reserved key that Consul asks users to set.
func isGatewayMeta(s Service, name string) bool {
	return s.Kind == "mesh-gateway" && name == "consul-wan-federation"
}

func (f faults) distinctCheckIDs(s Service) {
	seen := map[string]bool{}
	for _, c := range s.AllChecks() {
		if seen[strings.ToLower(c.ID)] {
			f.add("two checks have the id %q (IDs are compared without case)", c.ID)
		}
		seen[strings.ToLower(c.ID)] = true
	}
}

func (f faults) mesh(s Service, isSidecar bool) {
	native := s.Connect != nil && s.Connect.Native
	switch {
	case s.Kind == "" && s.Proxy != nil:
		f.tolerable().add(`proxy needs a kind such as "connect-proxy"; Consul would drop it`)
	case s.Kind == kindProxy && (s.Proxy == nil || s.Proxy.DestinationServiceName == ""):
		f.add("a connect-proxy needs proxy.destination_service_name")
	case s.Kind == kindProxy && native:
		f.add("a connect-proxy cannot be connect.native")
	case (s.Kind == kindProxy || s.Kind == "mesh-gateway") && !isSidecar && s.Port == 0 && s.SocketPath == "":
		f.add("a %s needs a port", s.Kind)
	}
	if s.Proxy != nil {
		f.in("proxy").tolerableIf(s.Kind == "").proxy(*s.Proxy)
	}

	switch sidecar := s.Sidecar(); {
	case sidecar == nil:
	case isSidecar || s.Kind != "":
		f.add("a proxy or a gateway cannot have a sidecar_service")
	case sidecar.ID != SidecarID(s.ID):
		f.add("sidecar_service cannot set an id; Consul always uses %q", SidecarID(s.ID))
	default:
		if native {
			f.tolerable().add("a connect.native service cannot have a sidecar_service")
		}
		f.in("sidecar_service").service(Instance{Service: *sidecar, Parent: s.ID})
	}
}

func (f faults) proxy(p Proxy) {
	f.tolerable().port("local_service_port", p.LocalServicePort)
	f.oneOf("mode", p.Mode, "direct", "transparent")
	f.tolerable().oneOf("mesh_gateway.mode", p.MeshGateway.Mode, "none", "local", "remote")
	binds := map[string]bool{}
	for i, u := range p.Upstreams {
		in := f.in("upstream %d", i+1)
		in.tolerable().port("local_bind_port", u.LocalBindPort)
		in.oneOf("destination_type", u.DestinationType, "service", "prepared_query")
		in.tolerable().oneOf("mesh_gateway.mode", u.MeshGateway.Mode, "none", "local", "remote")
		bind := fmt.Sprint(u.LocalBindAddress, ":", u.LocalBindPort, u.LocalBindSocketPath)
		switch {
		case u.DestinationName == "":
			in.add("destination_name is required")
		case u.LocalBindPort == 0 && u.LocalBindSocketPath == "":
			in.add("local_bind_port or local_bind_socket_path is required")
		case binds[bind]:
			in.add("another upstream already listens on %s", bind)
		}
		binds[bind] = true
	}
	for _, path := range p.Expose.Paths {
		in := f.in("exposed path %q", path.Path)
		in.port("listener_port", path.ListenerPort)
		in.tolerable().port("local_path_port", path.LocalPathPort)
		in.oneOf("protocol", strings.ToLower(path.Protocol), "http", "http2")
	}
}

func (f faults) oneOf(field, value string, allowed ...string) {
	if value != "" && !slices.Contains(allowed, value) {
		f.add("%s %q is not one of %s", field, value, strings.Join(allowed, ", "))
	}
}
