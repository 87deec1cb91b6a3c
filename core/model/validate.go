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
	maxMetaKeyBytes   = 128
	maxMetaValueBytes = 512
)

var (
	metaKeyPattern  = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)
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
// fault that the client submitted and that an agent may accept is only a warning: that client works with
// a bare agent, and must go on working. A fault that a hook has brought in is an error everywhere.
// What only newer agents refuse is no fault for an older one, and a warning while the version is unknown.
func (r Request) ValidateAdmitted(admitted Service) (warnings []Message, _ error) {
	found := faultsOf(admitted)
	if r.Environment.Agentless {
		faults{found: &found}.agentless(r.Environment, admitted)
	}
	var submitted []fault
	if r.Source.Kind == GatewaySource && len(found) > 0 {
		submitted = faultsOf(r.Service.WithDefaults())
	}
	var refusals []string
	if r.Source.Kind == GatewaySource && admitted.ScopedID().Namespace != r.Service.ScopedID().Namespace {
		refusals = append(refusals, "a hook cannot change the namespace at the gateway, since the client could no longer reach its service")
	}
	for _, f := range found {
		switch version := r.Environment.ConsulVersion; {
		case f.isOfNewerAgents && isOlderAgent(version):
		case f.isOfNewerAgents && version == "", f.isTolerable && slices.Contains(submitted, f):
			warnings = append(warnings, Message{Message: redact.Text(f.text)})
		default:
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
	// isTolerable is set if some agent accepts it or may, and registrar can still judge, mark and track the service.
	isTolerable bool
	// isOfNewerAgents is set if only agents from 1.15 on are known to refuse it.
	isOfNewerAgents bool
}

func isOlderAgent(version string) bool {
	var major, minor int
	_, err := fmt.Sscanf(version, "%d.%d", &major, &minor)
	return err == nil && slices.Compare([]int{major, minor}, []int{1, 15}) < 0
}

func faultsOf(s Service) (found []fault) {
	faults{found: &found}.service(Instance{Service: s})
	return found
}

// faults collects what is wrong, each fault prefixed with its place.
type faults struct {
	place           string
	isTolerable     bool
	isOfNewerAgents bool
	found           *[]fault
}

func (f faults) add(format string, args ...any) {
	*f.found = append(*f.found, fault{text: f.place + fmt.Sprintf(format, args...), isTolerable: f.isTolerable, isOfNewerAgents: f.isOfNewerAgents})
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

// ofNewerAgents returns a collector of faults that older agents accept.
func (f faults) ofNewerAgents() faults {
	f.isOfNewerAgents = true
	return f.tolerable()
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
	switch {
	case id == "":
		f.add("id is required")
	case !printable(id):
		f.add("id %q holds a character that cannot be printed, so Consul could never deregister it", id)
	case !FitsPath(id):
		f.add(`id %q has a leading "/", a "//", or a "." or ".." segment, so Consul could never deregister it`, id)
	}
}

// isMetaKey counts the bytes itself, since a pattern that counts is slow to compile and to match.
func isMetaKey(key string) bool {
	return len(key) <= maxMetaKeyBytes && metaKeyPattern.MatchString(key)
}

func printable(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) })
}

func (f faults) endpoints(s Service) {
	f.address(s.Address)
	f.tolerable().port("port", s.Port)
	if s.SocketPath != "" && (s.Address != "" || s.Port != 0) {
		f.tolerable().add("socket_path cannot be combined with address or port")
	}
	if len(s.Ports) > 0 {
		f.namedPorts(s)
	}
	for _, name := range slices.Sorted(maps.Keys(s.TaggedAddresses)) {
		in := f.in("tagged address %q", name).tolerable()
		in.address(s.TaggedAddresses[name].Address)
		in.port("port", s.TaggedAddresses[name].Port)
	}
}

func (f faults) namedPorts(s Service) {
	if s.Port != 0 && s.Port != s.DefaultPort() {
		f.add("ports cannot be combined with port")
	}
	if s.Kind != "" {
		f.tolerable().add("a proxy or a gateway cannot have ports")
	}
	named, defaults := map[string]bool{}, 0
	for _, p := range s.Ports {
		switch in := f.in("ports %q", p.Name); {
		case p.Port < 1 || p.Port > 65535:
			in.add("port %d is outside 1 to 65535", p.Port)
		case p.Name == "":
			in.add("name is required")
		case named[p.Name]:
			in.add("another port has this name")
		}
		named[p.Name] = true
		if p.Default {
			defaults++
		}
	}
	if defaults != 1 {
		f.add("exactly one of the ports must have default = true, not %d", defaults)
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
		case !isMetaKey(name):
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

func (f faults) oneOf(field, value string, allowed ...string) {
	if value != "" && !slices.Contains(allowed, value) {
		f.add("%s %q is not one of %s", field, value, strings.Join(allowed, ", "))
	}
}
