package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/marks"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// scriptTTLBuffer is added to a script's interval to give the TTL that stands
// for it, so that a slow script or a short restart does not fail the check.
const scriptTTLBuffer = 31 * time.Second

// Target is an admitted service or sidecar as a registry should have it, marks included.
type Target struct {
	model.Instance
	// IsProbed is set if probes cover it. ProbedTags are then those that their results add or remove.
	IsProbed   bool
	ProbedTags []string
}

// Targets expands an allowed service. With runsScripts, its script checks become TTL checks.
func Targets(d model.Decision, owner, source string, runsScripts bool) (targets []Target) {
	for i, in := range d.Service.Instances() {
		t := Target{Instance: in, IsProbed: d.Probing != nil}
		if t.IsProbed && in.Service.EnableTagOverride { // the marks stand for the tags without results, so a result overwrites no outside tag
			unprobed := d.Probing.Unprobed.Instances()[i].Service.Tags
			if changed := admit.TagsInOne(unprobed, in.Service.Tags); len(changed) <= marks.MaxProbed {
				t.Service.Tags, t.ProbedTags = unprobed, changed
			}
		}
		t.Service = t.Marked(owner, source)
		t.Service.Tags, t.Service.Checks = in.Service.Tags, slices.Clone(in.Service.Checks)
		for i, c := range in.Service.Checks {
			t.Service.Checks[i] = markedCheck(c, in.Service.Name, runsScripts)
		}
		targets = append(targets, t)
	}
	return targets
}

func markedCheck(c model.Check, serviceName string, runsScripts bool) model.Check {
	marked := c
	marked.Name = cmp.Or(c.Name, fmt.Sprintf("Service '%s' check", serviceName))
	if c.Type == model.CheckScript && runsScripts {
		interval, _ := time.ParseDuration(c.Interval)
		marked = model.Check{
			ID: c.ID, Name: marked.Name, Status: c.Status,
			Type: model.CheckTTL, TTL: (interval + scriptTTLBuffer).String(),
			OutputMaxSize: c.OutputMaxSize, DeregisterCriticalServiceAfter: c.DeregisterCriticalServiceAfter,
		}
	}
	marked.Notes = strings.TrimLeft(c.Notes+" "+admit.Fingerprint(c, marked.Type), " ")
	return marked
}

func isOwnCheck(c model.CheckState) bool { return marks.CheckType(c.Notes) != "" }

func hasOwnCheck(o *Observed) bool { return o != nil && slices.ContainsFunc(o.Checks, isOwnCheck) }

func isAutomatic(of *Observed, got model.CheckState) bool {
	unchecked := model.Instance{Service: model.Service{ID: of.Service.ID}, Parent: of.Parent}
	return slices.ContainsFunc(admit.AutomaticChecks(unchecked), func(c model.Check) bool { return c.ID == got.ID && c.Name == got.Name })
}

func (t Target) path() string {
	if t.Parent != "" {
		return sidecarPath
	}
	return ""
}

func (t Target) checkPath(id string) string { return jsontree.Pointer(t.path()+"/checks", id) }

// over returns the instance to write in place of have, which may be nil. Under tag override, outside
// tags stay until our own tags change. A tag that has followed a probe is ours from then on, also while it is absent.
func (t Target) over(have *Observed) model.Instance {
	if !t.Service.EnableTagOverride {
		return t.Instance
	}
	own := marks.Read(t.Service.Meta, nil)
	var before string
	if have != nil {
		before = have.Marks.Probed
	}
	if have != nil && own.Tags == have.Marks.Tags {
		isOurs := func(tag string) bool {
			return slices.Contains(t.ProbedTags, tag) || before != "" && marks.HasProbed(before, tag)
		}
		t.Service.Tags = admit.Retag(slices.DeleteFunc(slices.Clone(have.Service.Tags), marks.IsTag), t.Service.Tags, isOurs)
	}
	if t.IsProbed {
		own.Probed = marks.AddProbed(before, t.ProbedTags)
		t.Service.Meta = withMarks(t.Service.Meta, own)
	}
	return t.Instance
}

// comparable returns what is desired and what is observed in forms that are equal
// unless a write is needed. Checks are compared elsewhere.
func (t Target) comparable(have *Observed) (want, got model.Service) {
	want, got = t.over(have).Service, have.Service
	if t.Parent != "" && want.Port == 0 {
		want.Port = got.Port // assigned by the agent
	}
	want, got = withoutAgentDefaults(want), withoutAgentDefaults(got)
	// The agent adds to these, so only what we set is compared. The hidden digest
	// in the marks shows when we stop setting something.
	want.Proxy = asListed(want.Proxy)
	if jsontree.Contains(got.Proxy, want.Proxy) {
		got.Proxy = want.Proxy
	}
	if jsontree.Contains(got.Locality, want.Locality) {
		got.Locality = want.Locality
	}
	if jsontree.Contains(got.AI, want.AI) {
		got.AI = want.AI
	}
	if sameScope(want, got) {
		got.Namespace, got.Partition = want.Namespace, want.Partition
	}
	return want, got
}

// asListed returns a proxy without what an agent takes and does not give back. p may be nil.
func asListed(p *model.Proxy) *model.Proxy {
	if p == nil {
		return nil
	}
	listed := *p
	listed.EnvoyExtensions, listed.LocalServicePorts, listed.Upstreams = nil, nil, slices.Clone(p.Upstreams)
	listed.Config = withoutEmpty(p.Config)
	for i, u := range listed.Upstreams {
		listed.Upstreams[i].Config = withoutEmpty(u.Config)
		delete(listed.Upstreams[i].Config, "mesh_gateway") // it goes when central defaults are merged in
	}
	return &listed
}

// withoutEmpty copies a proxy's config without values such as 0, false and "", which central defaults replace.
func withoutEmpty(config map[string]any) map[string]any {
	set := map[string]any{}
	for name, value := range config {
		if nested, ok := value.(map[string]any); ok {
			value = withoutEmpty(nested)
		}
		if !slices.Contains([]string{`0`, `false`, `""`, `null`, `[]`, `{}`}, string(jsontree.Raw(value))) {
			set[name] = value
		}
	}
	return set
}

// isAddition reports whether a change would only take away what the agent has added to a block.
func isAddition(c model.Change) bool {
	return string(c.To) == "null" && slices.ContainsFunc([]string{"/proxy/", "/locality/", "/ai/"}, func(block string) bool { return strings.HasPrefix(c.Path, block) })
}

// withoutAgentDefaults keeps the marks, which must be compared too.
func withoutAgentDefaults(s model.Service) model.Service {
	tags, meta := append([]string{}, s.Tags...), s.Meta
	s.Tags, s.Meta = nil, nil
	s = s.AsSubmitted()
	s.Tags, s.Meta = tags, meta
	return s
}

// sameScope reports whether got is in the namespace and partition that want asks for.
func sameScope(want, got model.Service) bool {
	same := func(want, got string) bool {
		return want == "" || strings.EqualFold(want, cmp.Or(got, model.DefaultScope))
	}
	return same(want.Namespace, got.Namespace) && same(want.Partition, got.Partition)
}
