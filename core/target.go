package core

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"
)

// scriptTTLBuffer is added to a script's interval to give the TTL that stands
// for it, so that a slow script or a short restart does not fail the check.
const scriptTTLBuffer = 31 * time.Second

// target is an admitted service or sidecar as the provider should hold it.
type target struct {
	// service has its marks, and no nested sidecar.
	service Service
	marks   marks
}

func targetsFor(admitted Service, owner, source string, runScripts bool) []target {
	var targets []target
	for i, s := range admitted.instances() {
		if i > 0 && len(s.Tags) == 0 {
			s.Tags = admitted.Tags // Consul gives a sidecar without tags those of its parent.
		}
		if i > 0 {
			s.Address = cmp.Or(s.Address, admitted.Address)
		}
		m := marksFor(s, owner, source, i > 0)
		meta := m.meta()
		maps.Copy(meta, s.Meta)
		s.Meta = meta
		s.Checks = slices.Clone(s.Checks)
		for j, c := range s.Checks {
			s.Checks[j] = markedCheck(c, s.Name, runScripts)
		}
		targets = append(targets, target{service: s, marks: m})
	}
	return targets
}

func markedCheck(c Check, serviceName string, runScripts bool) Check {
	marked := c
	marked.Name = cmp.Or(c.Name, fmt.Sprintf("Service '%s' check", serviceName))
	if c.Type == CheckScript && runScripts {
		interval, _ := time.ParseDuration(c.Interval)
		marked = Check{
			ID: c.ID, Name: marked.Name, Status: c.Status,
			Type: CheckTTL, TTL: (interval + scriptTTLBuffer).String(),
			OutputMaxSize: c.OutputMaxSize, DeregisterCriticalServiceAfter: c.DeregisterCriticalServiceAfter,
		}
	}
	marked.Notes = strings.TrimLeft(c.Notes+" "+fingerprint(c, marked.Type), " ")
	return marked
}

// over returns the service to write when have is registered already: under tag
// override, outside tags stay until our own tags change.
func (t target) over(have *instance) Service {
	s := t.service
	if have != nil && t.marks.tags != "" && t.marks.tags == have.marks.tags {
		s.Tags = slices.DeleteFunc(slices.Clone(have.service.Tags), isMarkTag)
	}
	return s
}

// comparable returns what is wanted and what is held in forms that are equal
// unless a write is needed. Checks are compared elsewhere.
func (t target) comparable(held *instance) (want, have Service) {
	want, have = t.over(held), held.service
	if t.marks.sidecar && want.Port == 0 {
		want.Port = have.Port // assigned by the agent
	}
	want, have = withoutAgentDefaults(want), withoutAgentDefaults(have)
	// The agent adds to these, so only what we set is compared. The hidden digest
	// in the marks shows when we stop setting something.
	if contains(have.Proxy, want.Proxy) {
		have.Proxy = want.Proxy
	}
	if contains(have.Locality, want.Locality) {
		have.Locality = want.Locality
	}
	if contains(have.AI, want.AI) {
		have.AI = want.AI
	}
	if sameScope(want, have) {
		have.Namespace, have.Partition = want.Namespace, want.Partition
	}
	return want, have
}

// sameScope reports whether have is in the namespace and partition that want asks for.
func sameScope(want, have Service) bool {
	same := func(want, have string) bool { return want == "" || want == cmp.Or(have, "default") }
	return same(want.Namespace, have.Namespace) && same(want.Partition, have.Partition)
}

// AsSubmitted returns a service that was read from a provider without what the
// agent and registrar added to it: marks, default weights and automatic addresses.
func (s Service) AsSubmitted() Service {
	s = withoutAgentDefaults(s)
	s.Tags, s.Meta = slices.DeleteFunc(slices.Clone(s.Tags), isMarkTag), maps.Clone(s.Meta)
	maps.DeleteFunc(s.Meta, func(name, _ string) bool { return strings.HasPrefix(name, markPrefix) })
	return s
}

func withoutAgentDefaults(s Service) Service {
	s.Checks, s.Token = nil, ""
	s = s.WithSidecar(nil)
	if len(s.Tags) == 0 {
		s.Tags = []string{}
	}
	if len(s.Ports) == 0 {
		s.Ports = nil
	} else {
		s.Port = 0 // the agent copies the default port here
	}
	if s.Weights != nil && *s.Weights == (Weights{Passing: 1, Warning: 1}) {
		s.Weights = nil
	}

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
	s.TaggedAddresses = explicit
	return s
}

// contains reports whether whole has every field that part sets.
func contains[T any](whole, part *T) bool {
	return part == nil || whole != nil && containsJSON(jsonTree(whole), jsonTree(part))
}

func containsJSON(whole, part any) bool {
	switch part := part.(type) {
	case map[string]any:
		object, _ := whole.(map[string]any)
		for name, value := range part {
			if !containsJSON(object[name], value) {
				return false
			}
		}
		return true
	case []any:
		list, _ := whole.([]any)
		return slices.EqualFunc(list, part, containsJSON)
	default:
		return reflect.DeepEqual(whole, part)
	}
}
