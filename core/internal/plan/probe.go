package plan

import (
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/marks"
)

// Probed says whose probes run for a key.
type Probed struct {
	// Desired is nil for none. Its judgement is nil while it waits for a decision, and what runs then goes on.
	Desired *Desired
	// IsRegistered is set if our version of the service stands.
	IsRegistered bool
}

// probed returns the declaration that may write the key, unless another process probes for it.
func (p *planner) probed(winner *Desired) Probed {
	if winner == nil || p.SkipsProbes || !p.leads(winner) {
		return Probed{}
	}
	have := p.Record.In(winner.Registry()).Observed
	if have != nil && !p.Owns(have) && (!p.Adopt || have.Marks.Owner != "") {
		return Probed{}
	}
	return Probed{Desired: winner, IsRegistered: have != nil}
}

func (p *planner) leads(d *Desired) bool {
	registry := p.registry(d.Registry())
	return registry != nil && !registry.StandsBy(d.Source.Name)
}

// keepsLabels reports whether what is registered knows better than a judgement, which lacks a result.
// So a restart or a failover changes no tag before the service has been probed.
func (p *planner) keepsLabels(d *Desired, j *Judgement) bool {
	have := p.Record.In(d.Registry()).Observed
	return have != nil && j.Decision.Probing.AwaitsResults() && have.Service.IsSameEndpoint(j.Decision.Service)
}

// withLabelsOf returns the target with the labels that are registered, and the marks that are about those. have may be nil.
func (t Target) withLabelsOf(have *Observed) Target {
	if have == nil {
		return t
	}
	own, kept := marks.Read(t.Service.Meta, nil), have.Service.AsSubmitted()
	own.Tags, own.Probed = have.Marks.Tags, have.Marks.Probed
	t.Service, t.ProbedTags = t.Service.WithLabelsOf(kept), nil
	t.Service.Meta = withMarks(kept.Meta, own)
	return t
}

// withMarks returns meta with other marks.
func withMarks(meta map[string]string, m marks.Marks) map[string]string {
	marked := m.Meta()
	for name, value := range meta {
		if !marks.IsKey(name) {
			marked[name] = value
		}
	}
	return marked
}

// onlyRelabels reports whether a write changes nothing but the labels of what is registered, under the same marks of ownership and token.
func (w *Write) onlyRelabels() bool {
	for _, part := range w.Parts {
		if part.New || len(part.Changed) > 0 {
			return false
		}
		if have, want := w.Before(part).Marks, marks.Read(part.Service.Meta, nil); have.Owner != want.Owner || have.Source != want.Source || have.Hidden != want.Hidden {
			return false
		}
	}
	return len(w.Removals) == 0 && !slices.ContainsFunc(w.Changes, func(c model.Change) bool { return !c.IsToLabels() })
}

// Before returns a part as it is registered, or nil.
func (w *Write) Before(part Part) *Observed {
	return w.Covers[slices.IndexFunc(w.Covers, func(c Cover) bool { return c.Key == part.Key })].Observed
}

// ChangesSidecar reports whether the write changes anything of the service's sidecar.
func (w *Write) ChangesSidecar() bool {
	return slices.ContainsFunc(w.Changes, func(c model.Change) bool { return strings.HasPrefix(c.Path, sidecarPath) })
}
