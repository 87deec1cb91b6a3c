package gateway

import (
	"context"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/gateway/catalog"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
)

// precedents returns where the mode ratchet looks: at the instance that would be replaced, in the memory, and then elsewhere.
func (g *Gateway) precedents(id model.ScopedID, own func() []model.Precedent) []model.PrecedentFinder {
	atHand := func(context.Context, string, []string) ([]model.Precedent, error) { return own(), nil }
	return append([]model.PrecedentFinder{atHand, g.Memory.FinderOf(model.NewKey(id.Node, id.Namespace, id.ID)), g.Memory.Find}, g.Precedents...)
}

// precedentsOf returns what Consul has by a record, which may be nil.
func (g *Gateway) precedentsOf(r *ledger.Record) []model.Precedent {
	if r == nil || r.IsHeld() {
		return nil
	}
	caller := r.RegisteredBy()
	switch {
	case !caller.IsKnown():
		node := g.request(r.Admitted, caller, r.Catalog).Environment.Node
		p := admit.Observed(r.Admitted, r.Admitted.Sidecar(), admit.ChecksOf(r.Admitted), node)
		p.Edited = true
		if r.Catalog != nil {
			p.Service.Checks = r.Admitted.Checks
		}
		return []model.Precedent{p}
	case r.State == model.StateSynced:
		return []model.Precedent{admit.Submitted(g.request(r.Submitted, caller, r.Catalog), r.Admitted)}
	}
	return []model.Precedent{{Request: g.request(r.Admitted, caller, r.Catalog), Edited: true}}
}

// precedentsOnAgent returns what the agent has, or has just lost, under a submission's ID.
func (c *call) precedentsOnAgent(s *submission) []model.Precedent {
	id := s.Service.ScopedID()
	if s.current == nil {
		return c.precedentsOf(c.records.Get(id))
	}
	if owner, _ := s.current.Owner(); owner != "" && s.previous != nil && !s.previous.IsHeld() {
		return c.precedentsOf(s.previous)
	}
	checks := s.checks
	var sidecar *model.Service
	if listed, found := c.Host.Engine().ObservedIn(id.With(model.SidecarID(id.ID))); found && listed.Service.Proxy != nil {
		sidecar, checks = &listed.Service, append(listed.Checks, checks...)
	}
	return []model.Precedent{admit.Observed(*s.current, sidecar, checks, c.Host.Environment().Node)}
}

// precedentsInCatalog returns what a catalog write would replace. Without a record nothing tells whether hooks have edited it.
func (c *call) precedentsInCatalog(s *catalog.Subject, last *ledger.Record) []model.Precedent {
	if s.Before == nil || last != nil && last.Describes(s.Before.Service) && last.RegisteredBy().IsKnown() {
		known := c.precedentsOf(last)
		for i := range known {
			if s.Before != nil {
				known[i].Environment = c.request(s.Before.Service, ledger.Caller{}, s.Location(*s.Before)).Environment
			}
		}
		return known
	}
	before := s.Before.Service
	req := admit.Listed(before, c.request(before, ledger.Caller{}, s.Location(*s.Before)).Environment.Node)
	return []model.Precedent{{Request: req, Listed: true, Checks: admit.ChecksOf(before)}, {Request: req, Edited: true}}
}

// remember tells the memory what a record has become.
func (g *Gateway) remember(r *ledger.Record) {
	switch known := g.precedentsOf(r); {
	case len(known) == 0:
		g.Memory.Left(r.Key())
	case r.State != model.StateSynced:
	case known[0].Listed && r.Catalog == nil:
		g.Memory.Listed(r.Key(), known[0])
	case r.Review.Decision != nil:
		g.Memory.Admitted(r.Key(), known[0], *r.Review.Decision)
	}
}
