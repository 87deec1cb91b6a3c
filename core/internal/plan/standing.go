package plan

import (
	"reflect"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/marks"
)

// Version is a service as it was admitted for one registry.
type Version struct {
	Registry string
	Service  model.Service
	Source   model.RequestSource
	// Node is the one that it was admitted on. It is zero for an agent's service.
	Node model.Node
	// Claims are those that the hooks of Epoch made for it.
	Claims []model.Claim
	Epoch  int
}

// Standing is the evidence of what is registered under a declaration's ID. It is zero if there is
// none. What it points to never changes, so it can be used without the engine's lock.
type Standing struct {
	// remembered is what this engine has written or found in sync. It stands even if the
	// registry has lost it, so that a restart of the agent does not make a service new.
	remembered *Version
	// service and sidecar are what the registry has from the declaration's own source.
	// They are set only if nothing is remembered.
	service, sidecar *Observed
}

// Standing returns the evidence for one of the record's declarations.
func (f Facts) Standing(d *Desired) (s Standing) {
	if v := f.Record.Attempt.Version; v != nil && v.Registry == d.Registry() {
		return Standing{remembered: v}
	}
	service := f.Record.In(d.Registry()).Observed
	if !f.Owns(service) || service.Marks.Source != d.Source.Name || service.Parent != "" {
		return s
	}
	s.service = service
	if f.Sidecar != nil {
		if sidecar := f.Sidecar.In(d.Registry()).Observed; f.Owns(sidecar) && sidecar.Parent != "" {
			s.sidecar = sidecar
		}
	}
	return s
}

// standsAsJudged reports whether the registered version that d's judgement rests on, if it rests on
// one, is still the same. A judgement's own write does not outdate it.
func (p *planner) standsAsJudged(d *Desired) bool {
	j := d.Judgement
	if !j.Decision.UsesRegistered {
		return true
	}
	now, then := p.Standing(d), j.Standing
	if now.remembered != nil {
		return now.remembered == then.remembered || now.remembered == j.Version
	}
	return then.remembered == nil && sameButForHealth(now.service, then.service) && sameButForHealth(now.sidecar, then.sidecar)
}

func sameButForHealth(a, b *Observed) bool {
	if a == nil || b == nil {
		return a == b
	}
	return reflect.DeepEqual(a.Service, b.Service) && slices.Equal(a.fingerprints(), b.fingerprints())
}

// fingerprints returns the notes of the checks that are ours.
func (o *Observed) fingerprints() (notes []string) {
	for _, c := range o.Checks {
		if isOwnCheck(c) {
			notes = append(notes, c.Notes)
		}
	}
	return notes
}

// Registered returns the registered version for a request, or nil if it cannot be established.
//
// A registry returns neither the definitions of checks nor who submitted a service. So each of our
// checks must have the fingerprint of one in the request or in edited, which may be nil, and the
// request's origin is taken to be that of the registered version too.
func (s Standing) Registered(req model.Request, edited *model.Service, runsScripts bool) *model.Request {
	if v := s.remembered; v != nil {
		return &model.Request{Service: v.Service, Source: v.Source, Environment: onNode(req.Environment, &v.Node)}
	}
	if s.service == nil {
		return nil
	}
	candidates := req.Service.Instances()
	if edited != nil {
		candidates = append(edited.Instances(), candidates...)
	}
	service, known := s.service.asAdmitted(candidates, runsScripts)
	if known && s.sidecar != nil {
		var sidecar model.Service
		sidecar, known = s.sidecar.asAdmitted(candidates, runsScripts)
		service = service.WithSidecar(&sidecar)
	}
	if !known {
		return nil
	}
	return &model.Request{Service: service, Source: req.Source, Environment: onNode(req.Environment, s.service.Node)}
}

// onNode puts a registered version on its node as that was, since a request has the node as it will be. node may be nil or zero.
func onNode(env model.Environment, node *model.Node) model.Environment {
	if node != nil && node.Name != "" {
		env.Node.Address, env.Node.Meta = node.Address, node.Meta
	}
	return env
}

// asAdmitted returns o with the definitions of its checks, if the candidates have them all.
func (o *Observed) asAdmitted(candidates []model.Instance, runsScripts bool) (_ model.Service, known bool) {
	service := o.withoutAdditions(candidates)
	service.Checks = []model.Check{}
	unknown := o.fingerprints()
	for _, in := range candidates {
		for _, c := range in.Service.Checks {
			if notes := markedCheck(c, "", runsScripts).Notes; slices.Contains(unknown, notes) {
				service.Checks = append(service.Checks, c)
				unknown = slices.DeleteFunc(unknown, func(other string) bool { return other == notes })
			}
		}
	}
	return service, len(unknown) == 0
}

// withoutAdditions takes from the candidates what o's marks or its fields show to be the same,
// since the agent adds defaults to a service and assigns a sidecar its port. Checks are left aside.
func (o *Observed) withoutAdditions(candidates []model.Instance) model.Service {
	service := o.Service.AsSubmitted()
	for _, in := range candidates {
		s, target := in.Service, Target{in}
		target.Service = in.Marked(o.Marks.Owner, o.Marks.Source)
		if want, got := target.comparable(o); reflect.DeepEqual(want, got) {
			return s
		}
		if o.Marks.Hidden != "" && o.Marks.Hidden == marks.Read(target.Service.Meta, nil).Hidden {
			service.Port, service.Proxy, service.Locality, service.AI = s.Port, s.Proxy, s.Locality, s.AI
		}
	}
	return service
}
