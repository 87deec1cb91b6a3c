package fleet

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
)

// ProbeChanges are what a release does to probes. They go by name alone, since a URL, a header or an argument may be secret.
type ProbeChanges struct {
	Added   []string `json:"added,omitempty"`
	Changed []string `json:"changed,omitempty"`
	Dropped []string `json:"dropped,omitempty"`
	// CommandsRefusedOn are the members that would run no command of the release, for want of enable_script_checks.
	CommandsRefusedOn []string `json:"commands_refused_on,omitempty"`
}

func (c *ProbeChanges) compare(inForce, release []model.Probe) {
	before := map[string]model.Probe{}
	for _, p := range inForce {
		before[p.Name] = p
	}
	for _, p := range release {
		if earlier, exists := before[p.Name]; !exists {
			c.Added = append(c.Added, p.Name)
		} else if !reflect.DeepEqual(earlier, p) {
			c.Changed = append(c.Changed, p.Name)
		}
		delete(before, p.Name)
	}
	c.Dropped = slices.Sorted(maps.Keys(before))
}

// newProbes names the probes of a service that only the release has. No preview has a result of them.
func (c change) newProbes() (names []string) {
	if c.after.Probing == nil {
		return nil
	}
	for _, p := range c.after.Probing.Probes {
		isSame := func(earlier model.Probe) bool { return earlier.Name == p.Name }
		if c.before.Probing == nil || !slices.ContainsFunc(c.before.Probing.Probes, isSame) {
			names = append(names, p.Name)
		}
	}
	return names
}

// asksOtherwise reports whether the release allows a service, and probes it in a way that no member has tried.
func (c change) asksOtherwise() bool {
	before, after := c.before.Probing, c.after.Probing
	return c.after.Verdict == model.Allow && after != nil && (before == nil || !reflect.DeepEqual(before.Probes, after.Probes))
}

func unforeseenResult(probe string) audit.Finding {
	return audit.Finding{Kind: audit.Possible, Message: fmt.Sprintf("the new probe %q may change its tags, meta and weights", probe)}
}

// withoutRemovals gives a version the labels of an earlier one that it lacks. A result may well give them
// again, and the service keeps them until there is one.
func withoutRemovals(before, after model.Service) model.Service {
	isOld := func(tag string) bool { return slices.Contains(before.Tags, tag) }
	after.Tags = append(slices.Clone(before.Tags), slices.DeleteFunc(slices.Clone(after.Tags), isOld)...)
	meta := map[string]string{}
	maps.Copy(meta, before.Meta)
	maps.Copy(meta, after.Meta)
	if len(meta) > 0 {
		after.Meta = meta
	}
	if after.Weights == nil {
		after.Weights = before.Weights
	}
	if before.Sidecar() != nil && after.Sidecar() != nil {
		return after.WithSidecar(new(withoutRemovals(*before.Sidecar(), *after.Sidecar())))
	}
	return after
}

// isRefusedByResult reports whether hooks allow a service without the results of its probes, and not with them.
func isRefusedByResult(d model.Decision) bool { return d.Probing != nil && d.Verdict != model.Allow }

// noteRefusal counts what a result has done to a service after the release came, as its preview would have.
func (e *Effects) noteRefusal(w Watched, d model.Decision) {
	kind, messages := audit.Error, d.Errors
	if d.Verdict == model.Deny {
		kind, messages = audit.Denied, d.Denials
		e.Denied++
		e.DeniedByResult++
	}
	at := []audit.Instance{{Node: w.Node, ID: w.ID, Namespace: w.Namespace}}
	for _, m := range messages {
		e.Findings = append(e.Findings, audit.Finding{Hook: m.Hook, Service: w.Service, Kind: kind, Message: cut(m.Message, maxText), Instances: at})
	}
}

// plansDenialByResult reports whether any member's plan has a service that the release denies for a probe's result.
func (ro *rollout) plansDenialByResult() bool {
	return slices.ContainsFunc(ro.current.Members, func(m Listed) bool {
		planned := ro.in.get(m, planReport).Report
		return planned.Release == ro.current.Pointer.Release.Digest && planned.DeniedByResult > 0
	})
}
