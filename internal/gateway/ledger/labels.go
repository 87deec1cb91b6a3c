package ledger

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/marks"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// Labels are the tags, meta and weights of a service and of its sidecar.
type Labels struct {
	Tags    []string          `json:"tags"`
	Meta    map[string]string `json:"meta"`
	Weights *model.Weights    `json:"weights,omitempty"`
	Sidecar *Labels           `json:"sidecar,omitempty"`
}

// LabelsOf never returns nil.
func LabelsOf(s model.Service) *Labels {
	labels := &Labels{Tags: s.Tags, Meta: s.Meta, Weights: s.Weights}
	if sidecar := s.Sidecar(); sidecar != nil {
		labels.Sidecar = LabelsOf(*sidecar)
	}
	return labels
}

// On returns a service with these labels. nil changes none.
func (l *Labels) On(s model.Service) model.Service {
	if l == nil {
		return s
	}
	s.Tags, s.Meta, s.Weights = l.Tags, l.Meta, l.Weights
	if sidecar := s.Sidecar(); sidecar != nil {
		return s.WithSidecar(new(l.Sidecar.On(*sidecar)))
	}
	return s
}

// withEdits changes the labels of s in the ways in which those of to differ from those of from.
func withEdits(s, from, to model.Service) model.Service {
	if edited := admit.TagsInOne(from.Tags, to.Tags); slices.Equal(s.Tags, from.Tags) {
		s.Tags = to.Tags // in their order
	} else {
		s.Tags = admit.Retag(s.Tags, to.Tags, func(tag string) bool { return slices.Contains(edited, tag) })
	}
	meta := map[string]string{}
	maps.Copy(meta, s.Meta)
	for name := range from.Meta {
		if _, stays := to.Meta[name]; !stays {
			delete(meta, name)
		}
	}
	for name, value := range to.Meta {
		if old, had := from.Meta[name]; !had || old != value {
			meta[name] = value
		}
	}
	s.Meta = meta
	if !reflect.DeepEqual(from.Weights, to.Weights) {
		s.Weights = to.Weights
	}
	if s.Sidecar() != nil && from.Sidecar() != nil && to.Sidecar() != nil {
		return s.WithSidecar(new(withEdits(*s.Sidecar(), *from.Sidecar(), *to.Sidecar())))
	}
	return s
}

// KeepProbedLabels gives a decision that lacks a result what results have made of the registered version.
// So a restart changes no tag before the service has been probed. r may be nil.
func (r *Record) KeepProbedLabels(d model.Decision) model.Decision {
	if r != nil && r.Unprobed != nil && d.Verdict == model.Allow && d.Probing.AwaitsResults() && r.Admitted.IsSameEndpoint(d.Service) {
		d.Service = withEdits(d.Probing.Unprobed, r.AdmittedUnprobed(), r.Admitted)
	}
	return d
}

// Relabelled returns the registered version with the labels of a decision that allows it.
func (r *Record) Relabelled(d model.Decision) model.Service {
	if r.Recovered && r.Catalog == nil { // in the catalog, Submitted is a guess at the service before any edit
		return r.Admitted.WithLabelsOf(withResults(r.Submitted, d))
	}
	return r.Admitted.WithLabelsOf(d.Service)
}

// withResults gives a recovered service only the edits that follow from results, since it has had the others.
func withResults(recovered model.Service, d model.Decision) model.Service {
	if d.Probing == nil {
		return recovered
	}
	return withEdits(recovered, d.Probing.Unprobed, d.Service)
}

// AdmittedUnprobed returns the registered version as it would be without the results of probes.
func (r *Record) AdmittedUnprobed() model.Service { return r.Unprobed.On(r.Admitted) }

// noteProbing remembers which of the labels of a service follow from results.
func (r *Record) noteProbing(labelled model.Service, d model.Decision, before *Record) {
	r.Unprobed, r.ProbedTags = nil, nil
	if d.Probing == nil {
		return
	}
	if unprobed := LabelsOf(d.Probing.Unprobed); !jsontree.Equal(unprobed, LabelsOf(labelled)) {
		r.Unprobed = unprobed
	}
	if !labelled.EnableTagOverride {
		return
	}
	current := admit.TagsInOne(d.Probing.Unprobed.Tags, d.Service.Tags)
	var earlier []string
	if before != nil {
		earlier = slices.DeleteFunc(slices.Clone(before.ProbedTags), func(tag string) bool { return slices.Contains(current, tag) })
	}
	r.ProbedTags = slices.Concat(earlier[max(0, len(earlier)-marks.MaxProbed):], current)
}

// Over returns the tags to write for a version of the service, given those that Consul has. Under tag override, outside tags stay.
func (r *Record) Over(listed []string, admitted, wanted model.Service) []string {
	if !wanted.EnableTagOverride || r.Catalog != nil {
		return wanted.Tags
	}
	ours := slices.Concat(r.ProbedTags, admit.TagsInOne(admitted.Tags, wanted.Tags))
	return admit.Retag(listed, wanted.Tags, func(tag string) bool { return slices.Contains(ours, tag) })
}

// Updating says that the gateway is about to write other labels. It is stored first, so that a crash does not lose the submission.
type Updating struct{ Wanted model.Service }

func (e Updating) next(before *Record, _ time.Time) *Record {
	r := *before
	r.Updating, r.Review.NeedsUpdate = LabelsOf(e.Wanted), false
	r.noteProbing(e.Wanted, *r.Review.Decision, before)
	return &r
}

// Updated says that Consul has the labels of an update.
type Updated struct {
	Wanted model.Service
	// Token is a digest of the one that wrote them, or empty if Consul had them already.
	Token string
}

func (e Updated) next(before *Record, now time.Time) *Record {
	r := *before
	r.Admitted, r.Updating, r.Review.NeedsUpdate = e.Wanted, nil, false
	r.noteProbing(e.Wanted, *r.Review.Decision, before)
	if e.Token != "" {
		r.UpdatedWith = e.Token
	}
	r.Review.UpdateFailure = ""
	if r.noteOutdated(r.Admitted); r.Review.Outdated != "" && !jsontree.Equal(before.Admitted, r.Admitted) {
		r.Review.Due = now // its claims may not be those of the decision
	}
	return &r
}

// NotUpdated says that an update has failed, or may have. The next sweep tries again, and its client is asked to submit it.
type NotUpdated struct{ Reason string }

func (e NotUpdated) next(before *Record, now time.Time) *Record {
	r := *before
	r.Review.NeedsUpdate, r.Review.UpdateFailure, r.Review.Due = false, e.Reason, now
	r.noteOutdated(r.Admitted)
	return &r
}

// asUpdated returns the record with the labels of an update whose result is not known, if Consul lists those. Otherwise it is r.
func (r *Record) asUpdated(listed model.Service) *Record {
	if r.Updating == nil || r.Describes(listed) {
		return r
	}
	updated := *r
	if updated.Admitted = r.Updating.On(r.Admitted); !updated.Describes(listed) {
		return r
	}
	return &updated
}
