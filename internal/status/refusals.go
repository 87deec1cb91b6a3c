package status

import (
	"net/url"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/fleet"
)

// Refusals lists the services whose submission is not in force as it was given, with those that still wait.
func (s Status) Refusals() (refusals []fleet.Refusal) {
	for _, service := range s.Services {
		isWaiting := service.State == model.StatePending && !s.standsByFor(service)
		if !service.State.IsRefused() && !service.State.IsFailing() && !service.Outdated && !isWaiting {
			continue
		}
		refusal := fleet.Refusal{
			ID: service.ID, Namespace: service.Namespace, Node: service.Node, Name: service.Name,
			AdmittedName: service.AdmittedName, Team: audit.TeamOf(service.latest()), Source: service.Source,
			Origin: service.Origin, State: service.State, Outdated: service.Outdated, Since: service.Since,
			Reason: service.Reason,
		}
		if service.Source == model.GatewaySource {
			placeCatalogWrite(&refusal)
		}
		refusals = append(refusals, refusal)
	}
	return refusals
}

// standsByFor reports whether it is for another process to write a service.
func (s Status) standsByFor(service Service) bool {
	return slices.ContainsFunc(s.Elections, func(e Election) bool { return e.Source == service.Source && e.Leader != "" && !e.Leading })
}

// placeCatalogWrite takes apart the gateway's ID for a write to the catalog, "/NODE?SCOPE/ID", so that it matches the
// catalog's instance. Another datacenter or partition stays in the node's name.
func placeCatalogWrite(refusal *fleet.Refusal) {
	parts := strings.SplitN(refusal.ID, "/", 3)
	if len(parts) < 3 || parts[0] != "" {
		return
	}
	escaped, query, _ := strings.Cut(parts[1], "?")
	node, _ := url.PathUnescape(escaped) // the gateway has encoded both
	scope, _ := url.ParseQuery(query)
	refusal.Namespace = scope.Get("ns")
	scope.Del("ns")
	refusal.Node, refusal.ID = strings.TrimSuffix(node+"?"+scope.Encode(), "?"), parts[2]
}

// latest is the service after the hooks' edits, or as it was submitted if they have not judged it.
// A status that came as JSON has only the detail.
func (s Service) latest() model.Service {
	for _, decision := range []*model.Decision{s.decision, s.Decision} {
		if decision != nil && decision.Service.Name != "" {
			return decision.Service
		}
	}
	switch {
	case s.entry != nil:
		return s.entry.Service
	case s.Submitted != nil:
		return *s.Submitted
	}
	return model.Service{}
}

// Refusals is [Status.Refusals] without the cost of describing the services that are in force.
func (p Process) Refusals(report model.Report, elections []Election) []fleet.Refusal {
	report.Services = slices.DeleteFunc(slices.Clone(report.Services), p.isInForce)
	if p.Gateway != nil {
		p.Gateway = narrowedGateway{p.Gateway, p.isInForce}
	}
	s := Status{Elections: elections}
	s.Describe(report, p)
	return s.Refusals()
}

func (p Process) isInForce(s model.Status) bool {
	if s.State != model.StateSynced || s.Outdated {
		return false
	}
	observed, isObserved := p.Engine.ObservedIn(s.ScopedID())
	return !isObserved || observed.State == model.StateSynced
}

// narrowedGateway leaves some statuses out.
type narrowedGateway struct {
	Gateway
	isLeftOut func(model.Status) bool
}

func (g narrowedGateway) Statuses() []model.Status {
	return slices.DeleteFunc(g.Gateway.Statuses(), g.isLeftOut)
}
