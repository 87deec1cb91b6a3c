package gateway

import (
	"context"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
)

// Submissions returns the clients' services for a trial of other hooks, each as if its client sent it again.
func (g *Gateway) Submissions() (all []model.Submission) {
	for _, r := range g.records.All() {
		if g.isNomadItself(r.Submitted) {
			continue
		}
		req := g.resubmission(r)
		req.Probes = g.probes.Results(r.ScopedID()).ForPreview()
		s := model.Submission{Status: statusOf(r), Recovered: r.Recovered}
		s.Probes = g.probes.Statuses(r.ScopedID())
		s.UpdatesLabels = g.UpdateServices
		s.OwesLabels = g.UpdateServices && (r.Review.NeedsUpdate || r.Updating != nil || r.Review.UpdateFailure != "")
		s.Judge = func(ctx context.Context, hooks model.Admitter) model.Decision { return admit.Judge(ctx, hooks, req) }
		if r.Catalog != nil { // its status has the whole place in its ID
			s.ID, s.Namespace, s.Node = r.Submitted.ID, r.ScopedID().Namespace, r.Catalog.Node.Name
		}
		if !r.IsHeld() {
			observed, found := g.Host.Engine().ObservedIn(s.ScopedID())
			s.Running, s.Healthy = &r.Admitted, found && observed.Health() != model.Critical
			s.Written = &r.Admitted
			if s.Decision != nil && s.Decision.Verdict == model.Allow { // if it is outdated, it counts as what it will become
				s.Running = &s.Decision.Service
			}
		}
		all = append(all, s)
	}
	return all
}
