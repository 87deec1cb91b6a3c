package core

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/internal/marks"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// scriptTTLBuffer is added to a script's interval to give the TTL that stands
// for it, so that a slow script or a short restart does not fail the check.
const scriptTTLBuffer = 31 * time.Second

// target is an admitted service or sidecar as the provider should hold it.
type target struct {
	// service has its marks, and no nested sidecar.
	service Service
	marks   marks.Marks
}

func targetsFor(admitted Service, owner, source string, runScripts bool) []target {
	var targets []target
	for _, in := range admitted.Instances() {
		s := in.Marked(owner, source)
		m := readMarks(s)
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
	c.Status = ""
	marked.Notes = strings.TrimLeft(c.Notes+" "+marks.Fingerprint(string(marked.Type), marks.Digest([]any{c, marked.Type})), " ")
	return marked
}

// over returns the service to write when have is registered already: under tag
// override, outside tags stay until our own tags change.
func (t target) over(have *instance) Service {
	s := t.service
	if have != nil && t.marks.Tags != "" && t.marks.Tags == have.marks.Tags {
		s.Tags = slices.DeleteFunc(slices.Clone(have.service.Tags), marks.IsTag)
	}
	return s
}

// comparable returns what is wanted and what is held in forms that are equal
// unless a write is needed. Checks are compared elsewhere.
func (t target) comparable(held *instance) (want, have Service) {
	want, have = t.over(held), held.service
	if t.marks.Sidecar && want.Port == 0 {
		want.Port = have.Port // assigned by the agent
	}
	want, have = withoutAgentDefaults(want), withoutAgentDefaults(have)
	// The agent adds to these, so only what we set is compared. The hidden digest
	// in the marks shows when we stop setting something.
	if jsontree.Contains(have.Proxy, want.Proxy) {
		have.Proxy = want.Proxy
	}
	if jsontree.Contains(have.Locality, want.Locality) {
		have.Locality = want.Locality
	}
	if jsontree.Contains(have.AI, want.AI) {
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

func withoutAgentDefaults(s Service) Service {
	bare := s.AsSubmitted()
	bare.Tags, bare.Meta = append([]string{}, s.Tags...), s.Meta
	return bare
}

const sidecarSuffix = "-sidecar-proxy"

func readMarks(s Service) marks.Marks { return marks.Read(s.Meta, s.Tags) }

func markedType(notes string) (CheckType, bool) {
	typ := marks.CheckType(notes)
	return CheckType(typ), typ != ""
}

func instances(s Service) (services []Service) {
	for _, in := range s.Instances() {
		services = append(services, in.Service)
	}
	return services
}

// admitAll is the admitter of an engine without hooks.
type admitAll struct{}

func (admitAll) Admit(_ context.Context, req Request) Decision {
	return Decision{Verdict: Allow, Service: req.Service}
}
