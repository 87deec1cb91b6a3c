package admit

import (
	"context"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/marks"
)

// Listed returns the request for a service of which only Consul's listing is known.
func Listed(s model.Service, node model.Node) model.Request {
	req := Request(UnknownSource, model.Entry{Service: s, Origin: node.Name + "/" + s.ID}, model.Environment{Node: node})
	req.Service.Checks = s.Checks
	return req
}

// Observed returns the precedent of a service that Consul lists. sidecar may be nil. checks are those of both.
func Observed(s model.Service, sidecar *model.Service, checks []model.CheckState, node model.Node) model.Precedent {
	owner, _ := s.Owner()
	listed := s.AsSubmitted()
	if sidecar != nil {
		listed = listed.WithSidecar(new(sidecar.AsSubmitted()))
	}
	return model.Precedent{Request: Listed(listed, node), Listed: true, Edited: owner != "", Checks: append([]model.CheckState{}, checks...)}
}

// Elsewhere judges as a node would that knows of no precedent.
func Elsewhere(admitter model.Admitter) model.Admitter {
	return Func(func(ctx context.Context, req model.Request) model.Decision {
		req.Precedents, req.Registered = nil, nil
		return admitter.Admit(ctx, req)
	})
}

// Shape is the same for precedents that differ only as the instances of one deployment do: in IDs, addresses and ports.
func Shape(p model.Precedent) string {
	var parts []any
	for _, in := range p.Service.Instances() {
		s := in.Service
		parts = append(parts, s.Name, s.Kind, s.Tags, s.Meta, s.Weights, s.EnableTagOverride, s.Address == "", s.Port < 1024)
		for _, c := range s.Checks {
			parts = append(parts, c.Type, c.Name, c.Args, c.Interval, c.Timeout, c.TTL, c.TLSSkipVerify, c.DeregisterCriticalServiceAfter)
		}
	}
	for _, c := range p.Checks {
		parts = append(parts, c.Type)
	}
	return marks.Digest(append(parts, p.Listed, p.Edited, p.Source.Name, p.Caller))
}

// Submitted returns the precedent of a request that was registered as admitted.
func Submitted(req model.Request, admitted model.Service) model.Precedent {
	req.Registered, req.Precedents = nil, nil
	return model.Precedent{Request: req, Checks: ChecksOf(admitted)}
}

// ChecksOf returns the checks of a service and its sidecar as Consul would list them. It is never nil.
func ChecksOf(s model.Service) []model.CheckState {
	checks := []model.CheckState{}
	for _, in := range s.Instances() {
		for _, c := range in.Service.Checks {
			state := model.CheckState{ID: c.ID, Name: c.Name, Type: c.Type, ServiceID: in.Service.ID}
			if c.Notes == UnknownDefinition {
				state.Type = ""
			}
			checks = append(checks, state)
		}
	}
	return checks
}

// Known is a finder of precedents that are at hand.
func Known(precedents ...model.Precedent) model.PrecedentFinder {
	return func(context.Context, string, []string) ([]model.Precedent, error) { return precedents, nil }
}
