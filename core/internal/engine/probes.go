package engine

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/probe"
)

// probesAtOnce is how many services Plan and Apply probe together.
const probesAtOnce = 512

func (e *Engine) newFollower(prober probe.Prober) *probe.Follower[*record] {
	return &probe.Follower[*record]{Prober: prober, Edits: e.editsOf, Changed: func(r *record) {
		e.update(func() { e.outdateResults(r) })
	}}
}

// outdateResults has a record judged again, and written without a wait.
func (e *Engine) outdateResults(r *record) {
	r.Results++
	e.retryNow(r)
}

// editsOf asks the hooks what they would make of other results.
func (e *Engine) editsOf(ctx context.Context, r *record, results model.ProbeResults) string {
	var q question
	var editor model.Editor
	var earlier *model.Decision
	e.locked(func() {
		if r.probed != nil {
			q, earlier = e.question(r, r.probed), r.probed.Judgement.Decision
			editor, _ = e.opts.Admitter.(model.Editor)
		}
	})
	if editor == nil {
		return ""
	}
	req := q.request()
	req.Probes, req.Earlier = results, earlier
	return editor.EditsOf(ctx, req)
}

// followProbes starts and stops the probes of a record. They start once it is registered, so that no result can keep it out.
func (e *Engine) followProbes(r *record, probed plan.Probed) {
	d := probed.Desired
	switch {
	case e.batch != nil:
		r.probed = d
	case d != nil && d.Judgement == nil:
	case d != nil && d.Judgement.Decision.Probing != nil && (probed.IsRegistered || r.probed != nil && d.Judgement.Decision.Verdict == model.Allow):
		r.probed = d
		e.probes.Follow(r, d.Judgement.Decision.Probing)
	case r.probed != nil:
		r.probed = nil
		e.probes.Follow(r, nil)
		if d == nil || d.Judgement.Decision.Probing != nil { // a judgement may rest on results that are gone
			e.outdateResults(r)
		}
	}
}

// probeOnce is the one round of Plan and Apply. It reports whether any service must be judged again.
func (e *Engine) probeOnce(ctx context.Context) bool {
	probings := map[*record]*model.Probing{}
	e.locked(func() {
		for _, r := range e.records {
			if r.probed != nil && r.probed.Judgement != nil && r.probed.Judgement.Decision.Probing != nil {
				probings[r] = r.probed.Judgement.Decision.Probing
			}
		}
	})
	var asking errgroup.Group
	asking.SetLimit(probesAtOnce)
	for r, probing := range probings {
		asking.Go(func() error { e.probes.Once(ctx, r, probing); return nil })
	}
	_ = asking.Wait() // none fails
	e.locked(func() {
		e.batch.hasProbed = true
		for r := range probings {
			r.Results++
		}
	})
	return len(probings) > 0
}

// statusesOf returns the statuses of a record, with the results of its probes as they are now.
func (e *Engine) statusesOf(r *record) []model.Status {
	if r.probed == nil {
		return r.statuses
	}
	statuses := append([]model.Status{}, r.statuses...)
	for i, status := range statuses {
		if status.Source == r.probed.Source.Name {
			statuses[i].Probes = e.probes.Statuses(r)
		}
	}
	return statuses
}
