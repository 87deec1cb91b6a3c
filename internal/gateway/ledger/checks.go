package ledger

import (
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
)

// UndefinedCheck stands in for a check whose definition the gateway never saw.
func UndefinedCheck(id, name string) model.Check {
	return model.Check{ID: id, Name: name, Type: model.CheckTTL, TTL: "1m", Notes: admit.UnknownDefinition}
}

// IsUndefinedCheck goes by the submitted service, since hooks may edit the notes and clients cannot send them.
func IsUndefinedCheck(submitted model.Service, checkID string) bool {
	return slices.ContainsFunc(submitted.Checks, func(c model.Check) bool { return c.ID == checkID && c.Notes == admit.UnknownDefinition })
}

// FromAgent returns a service of which only the agent's listing is known.
func FromAgent(listed model.Service, checks []model.CheckState) model.Service {
	s := listed.AsSubmitted().WithDefaults()
	for _, c := range checks {
		s.Checks = append(s.Checks, UndefinedCheck(c.ID, c.Name))
	}
	return s
}

// HasCheck goes by the exact ID, as the agent does.
func HasCheck(checks []model.Check, id string) bool {
	return slices.ContainsFunc(checks, func(c model.Check) bool { return c.ID == id })
}

// WithoutCheck takes a check from a service or from its sidecar.
func WithoutCheck(s model.Service, id string) model.Service {
	s.Checks = slices.DeleteFunc(slices.Clone(s.Checks), func(c model.Check) bool { return c.ID == id })
	if sidecar := s.Sidecar(); sidecar != nil {
		return s.WithSidecar(new(WithoutCheck(*sidecar, id)))
	}
	return s
}
