package model

import (
	"slices"
	"strings"
)

// A service's labels are its tags, meta and weights. They are all that the result of a probe may change.

// WithLabelsOf returns s with the labels of another version. So it is with its sidecar, if both have one.
func (s Service) WithLabelsOf(other Service) Service {
	s.Tags, s.Meta, s.Weights = other.Tags, other.Meta, other.Weights
	if s.Sidecar() != nil && other.Sidecar() != nil {
		return s.WithSidecar(new(s.Sidecar().WithLabelsOf(*other.Sidecar())))
	}
	return s
}

// IsToLabels reports whether a change is to the labels of a service or of its sidecar.
func (c Change) IsToLabels() bool {
	field, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(c.Path, sidecarPath), "/"), "/")
	return slices.Contains([]string{"tags", "meta", "weights"}, field)
}

// IsSameEndpoint reports whether two versions have one name and lead to one place, so that what a probe has found of one holds for the other.
func (s Service) IsSameEndpoint(other Service) bool {
	return s.Name == other.Name && s.Endpoint() == other.Endpoint()
}
