package gateway

import (
	"context"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/internal/probe"
)

func (g *Gateway) newFollower() *probe.Follower[model.ScopedID] {
	return &probe.Follower[model.ScopedID]{
		Prober: probe.Prober{TLS: g.ProbeTLS}, Edits: g.editsOf,
		Changed: func(id model.ScopedID) { g.review(g.lifetime, g.records.Get(id)) },
	}
}

// editsOf asks the hooks what they would make of other results.
func (g *Gateway) editsOf(ctx context.Context, id model.ScopedID, results model.ProbeResults) string {
	editor, canTell := g.Host.(model.Editor)
	r := g.records.Get(id)
	if !canTell || r == nil {
		return ""
	}
	req := g.request(r.Submitted, r.Caller, r.Catalog)
	req.Probes, req.Earlier = results, r.Review.Decision
	return editor.EditsOf(ctx, req)
}

// admitProbed judges a service with the last results under its ID. It waits for no probe.
func (g *Gateway) admitProbed(ctx context.Context, id model.ScopedID, req model.Request) model.Decision {
	req.Probes = g.probes.Results(id)
	d := g.admit(ctx, req)
	if d.Verdict != model.Allow && d.Probing != nil && req.Previous == nil { // no result keeps out what Consul has just lost
		req.Probes = nil
		return g.admit(ctx, req)
	}
	return g.records.Get(id).KeepProbedLabels(d)
}

// followProbes runs those of a record's decision while Consul has the service.
func (g *Gateway) followProbes(r *ledger.Record) {
	switch d := r.Review.Decision; {
	case r.IsHeld():
		g.probes.Follow(r.ScopedID(), nil)
	case d != nil:
		g.probes.Follow(r.ScopedID(), d.Probing)
	}
}

// isProbed reports whether a probe covers the services of a name.
func (g *Gateway) isProbed(name string) bool {
	hooks, hasProbes := g.Host.(interface {
		ProbesOf(model.Request) []model.Probe
	})
	return hasProbes && len(hooks.ProbesOf(model.Request{Service: model.Service{Name: name}})) > 0
}
