package engine

import (
	"cmp"
	"context"
	"time"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
)

// question is all that hooks are asked about one declaration. It can be asked without the lock.
type question struct {
	source     model.SourceInfo
	entry      *model.Entry
	env        model.Environment
	precedents []model.PrecedentFinder
	results    model.ProbeResults
}

func (e *Engine) question(r *record, d *plan.Desired) question {
	entry, env := *d.Entry, e.environment(r, d.Registry())
	if entry.Node != nil {
		entry.Node = new(d.StatedOf(env.Node))
	}
	return question{d.Source.SourceInfo, &entry, env, e.precedents(r, d), e.probes.Results(r)}
}

func (e *Engine) environment(r *record, provider string) (env model.Environment) {
	if registry := e.registries[provider]; registry != nil {
		env = registry.EnvironmentOf(r.Key)
	}
	return env
}

// request lacks the precedents.
func (q question) request() model.Request {
	req := admit.Request(q.source, *q.entry, q.env)
	req.Probes = q.results
	return req
}

func (q question) ask(ctx context.Context, admitter model.Admitter) model.Decision {
	req := q.request()
	req.Precedents = q.precedents
	return admit.Judge(ctx, admitter, req)
}

// judge asks the admitter about the first declaration of r that lacks a current judgement, or else about its registered version.
func (e *Engine) judge(r *record) (commit func()) {
	var (
		d        *plan.Desired
		q        question
		provider string
		admitter model.Admitter
		j        plan.Judgement
	)
	e.locked(func() {
		if len(r.unjudged) > 0 {
			d = r.unjudged[0]
			q, provider, admitter = e.question(r, d), d.Registry(), e.opts.Admitter
			j.Epoch, j.Results = e.setting.Epoch, r.Results
		}
	})
	if d == nil {
		return e.survey(r)
	}
	req, entry := q.request(), q.entry
	if r.Key.Node != "" && entry.Node != nil {
		j.Node = req.Environment.Node
	}
	j.Decision = new(q.ask(e.work, admitter))
	j.Decision.Request = &req
	shareChecks(&j.Decision.Service, entry.Service.Checks)
	if probing := j.Decision.Probing; probing != nil {
		shared := *probing
		shareChecks(&shared.Unprobed, j.Decision.Service.Checks)
		j.Decision.Probing = &shared
	}
	if j.Decision.Verdict == model.Allow {
		j.Targets = plan.Targets(*j.Decision, e.setting.Owner, q.source.Name, entry.Executor != nil)
		j.Version = &plan.Version{
			Registry: provider, Service: j.Decision.Service, Submitted: &req, Claims: j.Decision.Claims, Violations: j.Decision.Violations, Epoch: j.Epoch,
		}
	}
	if e.work.Err() != nil {
		return nil
	}

	return func() {
		before := cmp.Or(d.Judgement, &plan.Judgement{})
		switch {
		case e.batch != nil: // Plan and Apply judge once
			j.Precedents = q.precedents
		case admit.CauseOf(*j.Decision) == admit.HookFailed:
			j.Failures = before.Failures + 1
			j.Expires = time.Now().Add(retryBackoff.After(j.Failures))
		default:
			j.Expires = j.Decision.Expires
		}
		d.Judgement = &j
		if len(j.Decision.Claims) == 0 { // or else it is reported once they are settled
			e.report(d)
		}
		e.follow(r, d)
	}
}

// report tells of a declaration's decision, unless that has been done, or Apply is yet to probe for another.
func (e *Engine) report(d *plan.Desired) {
	if d.Judgement == nil || e.batch != nil && !e.batch.hasProbed && d.Judgement.Decision.Probing != nil {
		return
	}
	if d.Reported != d.Judgement.Decision {
		e.events.decision(d.Source.SourceInfo, cmp.Or(d.Reported, &model.Decision{}), d.Judgement.Decision)
		d.Reported = d.Judgement.Decision
	}
}
