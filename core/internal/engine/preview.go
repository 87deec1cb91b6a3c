package engine

import (
	"context"
	"maps"
	"slices"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
)

// Submissions returns every declaration, and each service that a source may yet turn out to declare.
func (e *Engine) Submissions() (all []model.Submission) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, r := range slices.SortedFunc(maps.Values(e.records), compareRecords) {
		for _, status := range e.statusesOf(r) {
			if s := e.submission(r, status); s.Judge != nil {
				all = append(all, s)
			}
		}
	}
	return all
}

// submission has no Judge if no hook will be asked about the service.
func (e *Engine) submission(r *record, status model.Status) model.Submission {
	s := model.Submission{Status: status, NodeAddress: e.environment(r, status.Provider).Node.Address}
	if have := r.In(status.Provider).Observed; have != nil {
		s.Registered = &have.Service
		s.Running, s.Healthy = &have.Service, model.Observation{Checks: have.Checks}.Health() != model.Critical
	}
	if status.Decision != nil && status.Decision.Verdict == model.Allow {
		s.Running = &status.Decision.Service
	}
	if version := r.Attempt.Version; version != nil && !e.standsBy(version.Registry, status.Source) {
		s.Written = &version.Service
	}

	source := e.setting.Source(status.Source)
	if i := slices.IndexFunc(r.Desired, func(d *plan.Desired) bool { return d.Entry == status.Entry }); i >= 0 {
		q := e.question(r, r.Desired[i])
		if j := r.Desired[i].Judgement; j != nil && e.batch != nil && e.batch.dryRun { // its writes were only pretended
			q.precedents = j.Precedents
		}
		q.results = q.results.ForPreview()
		s.Judge = q.ask
	} else if source != nil && !source.Complete && s.Running != nil && s.Running.Proxy == nil { // not a sidecar
		env := e.environment(r, status.Provider)
		req := admit.Request(source.SourceInfo, model.Entry{Service: s.Running.AsSubmitted()}, env)
		req.Precedents = []model.PrecedentFinder{admit.Known(model.Precedent{Request: req, Edited: true})}
		s.Judge = func(ctx context.Context, hooks model.Admitter) model.Decision { return admit.Judge(ctx, hooks, req) }
	}
	return s
}

func (e *Engine) standsBy(provider, source string) bool {
	registry := e.registries[provider]
	return registry != nil && registry.StandsBy(source)
}
