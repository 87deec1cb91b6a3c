package status

import (
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/fleet"
)

// Refusals lists the services whose submission is not in force as it was given.
func (s Status) Refusals() (refusals []fleet.Refusal) {
	for _, service := range s.Services {
		if !service.State.IsRefused() && !service.State.IsFailing() && !service.Outdated {
			continue
		}
		refusals = append(refusals, fleet.Refusal{
			ID: service.ID, Namespace: service.Namespace, Node: service.Node, Name: service.Name,
			AdmittedName: service.AdmittedName, Team: audit.TeamOf(service.admitted()), Source: service.Source,
			Origin: service.Origin, State: service.State, Outdated: service.Outdated, Since: service.Since,
			Reason: service.Reason,
		})
	}
	return refusals
}

// admitted is the service after the hooks' edits, and zero if it has not been judged.
func (s Service) admitted() model.Service {
	switch {
	case s.decision != nil:
		return s.decision.Service
	case s.Decision != nil: // a status that came as JSON has only the detail
		return s.Decision.Service
	}
	return model.Service{}
}
