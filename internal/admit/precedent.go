package admit

import (
	"context"
	"strings"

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

// MaxShapes bounds the precedents of other instances, each of another shape, that one admission judges.
const MaxShapes = 64

// Shape is the same for precedents that differ only in what is no part of a violation: their IDs, their nodes,
// and the addresses and ports that Nomad gives.
func Shape(p model.Precedent) string {
	var parts []any
	isPlaced := strings.HasPrefix(p.Service.ID, "_nomad-task-")
	for _, in := range p.Service.Instances() {
		s := in.Service
		parts = append(parts, s.Name, s.Kind, s.Tags, s.Meta, s.Weights, s.EnableTagOverride, s.Address == "")
		if !isPlaced {
			parts = append(parts, s.Port, s.Ports, s.TaggedAddresses, s.Proxy)
			if s.Address != p.Environment.Node.Address {
				parts = append(parts, s.Address)
			}
		}
		for _, c := range s.Checks {
			if c.ID, c.Status = "", ""; isPlaced {
				c.HTTP, c.TCP, c.GRPC = "", "", ""
			}
			parts = append(parts, c)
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
	return model.Precedent{Request: req, Checks: ChecksOf(admitted), Labelled: []model.Service{admitted}}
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
