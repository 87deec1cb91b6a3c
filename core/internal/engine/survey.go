package engine

import (
	"context"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
)

// The table of claims has all that an agent has, whoever registered it. A decision tells what a version claims if that
// is in sync. About any other the hooks are asked, which is a survey.

const (
	// With more than fewRecords, a listing for a new key is followed by none for catchUpShare times as long as it took.
	fewRecords, catchUpShare = 256, 10
	catchUpTime              = 2 * time.Second
)

// registeredVersion is what is known to be registered under a key, for the hooks of one epoch. It is zero for nothing.
type registeredVersion struct {
	epoch    int
	registry string
	// service and sidecar are set only without a version.
	version          *plan.Version
	service, sidecar *plan.Observed
}

func (e *Engine) registeredVersion(r *record) registeredVersion {
	if v := r.Attempt.Version; v != nil && v != r.claims.lapsed {
		return registeredVersion{epoch: e.setting.Epoch, registry: v.Registry, version: v}
	}
	for _, registry := range e.setting.Registries {
		o := r.In(registry.Name).Observed
		if o == nil || !e.countsAlone(r, registry.Name) {
			continue
		}
		found := registeredVersion{epoch: e.setting.Epoch, registry: registry.Name, service: o}
		if _, sidecar := e.relatives(r); sidecar != nil && isSidecar(sidecar.In(registry.Name).Observed) {
			found.sidecar = sidecar.In(registry.Name).Observed
		}
		return found
	}
	return registeredVersion{}
}

// isSidecar is for what has the ID of one.
func isSidecar(o *plan.Observed) bool { return o != nil && (o.Parent != "" || o.Service.Proxy != nil) }

// countsAlone reports whether the engine must enter the claims of what a registry has under r's key.
// A sidecar counts with its parent, and a running gateway enters its own services.
func (e *Engine) countsAlone(r *record, registry string) bool {
	o := r.In(registry).Observed
	if parent, _ := e.relatives(r); parent != nil && isSidecar(o) && parent.In(registry).Observed != nil {
		return false
	}
	return e.setting.Owns(o) || r.Key.Node == "" && !o.Marks.IsMember(o.Service.ID) && !e.claims.IsKnownToAnother(r.Key)
}

// staysAbsent reports whether a listing since r's last write lacks it, and no declaration will bring it back.
func (r *record) staysAbsent() bool {
	return len(r.Views) == 0 && !slices.ContainsFunc(r.Desired, func(d *plan.Desired) bool {
		return d.Judgement == nil || d.Judgement.Decision.Verdict == model.Allow || admit.CauseOf(*d.Judgement.Decision) == admit.HookFailed
	})
}

// enterClaims enters the claims of r's registered version if a decision has them, and else asks for a survey.
func (e *Engine) enterClaims(r *record, step *plan.Step, now time.Time) {
	if r.staysAbsent() {
		r.claims.lapsed = r.Attempt.Version
	}
	registered, c := e.registeredVersion(r), &r.claims
	_, canSurvey := e.opts.Admitter.(model.Claimer)
	delete(e.claims.surveys, r)
	switch v := registered.version; {
	case registered == registeredVersion{}:
		e.enterAbsence(r)
	case registered == c.entered:
	case v != nil && (v.Epoch == registered.epoch || !canSurvey):
		e.enter(r, registered, v.Claims)
	case !canSurvey:
		e.enter(r, registered, nil)
	case !now.Before(c.retry):
		e.claims.surveys[r] = true
		if len(step.Judge) == 0 { // or else its judgement may find it in sync
			e.judging.add(r, laneFor(c.failures > 0))
		}
	case step.Wake.IsZero() || c.retry.Before(step.Wake):
		step.Wake = c.retry
	}
}

func (e *Engine) enter(r *record, registered registeredVersion, held []model.Claim) {
	c := &r.claims
	switch {
	case registered.version != nil:
		c.source = registered.version.Submitted.Source.Name
		e.claims.Hold(r.Key, held)
	case e.setting.Owns(registered.service):
		c.source = registered.service.Marks.Source
		e.claims.Hold(r.Key, held)
	default:
		c.source = ""
		e.claims.Observe(r.Key, held)
	}
	c.entered, c.failures, c.retry = registered, 0, time.Time{}
}

// enterAbsence frees the keys of what a file has withdrawn. Whatever else has left may be restarting, and gets the grace.
func (e *Engine) enterAbsence(r *record) {
	c := &r.claims
	source := e.setting.Source(c.source)
	isMeant := source != nil && (source.Kind == "file" || source.Kind == "" || e.batch != nil) && len(r.Desired) == 0
	switch {
	case isMeant && (len(r.Views) == 0 || !r.Attempt.Unsure):
		e.claims.Withdraw(r.Key)
	case c.entered == registeredVersion{}:
	case r.isRegistered(): // it counts elsewhere now
		e.claims.Observe(r.Key, nil)
	default:
		e.claims.Leave(r.Key)
	}
	c.entered = registeredVersion{}
}

// survey asks the hooks what r's registered version claims. If they fail, it keeps what it holds.
func (e *Engine) survey(r *record) (commit func()) {
	var (
		registered registeredVersion
		req        model.Request
		claimer    model.Claimer
	)
	e.locked(func() {
		if registered = e.registeredVersion(r); e.claims.surveys[r] && registered != (registeredVersion{}) {
			req = e.requestFor(r, registered)
			claimer, _ = e.opts.Admitter.(model.Claimer)
		}
	})
	if claimer == nil {
		return nil
	}
	held, err := claimer.ClaimsOf(e.work, req)
	return func() {
		if err == nil || e.batch != nil { // Plan and Apply ask once
			e.enter(r, registered, held)
			return
		}
		r.claims.failures++
		r.claims.retry = time.Now().Add(retryBackoff.After(r.claims.failures))
		if r.claims.failures == 1 && e.work.Err() == nil {
			e.events.warn("cannot tell what a registered service claims; will keep trying", "id", req.Service.ScopedID().String(), "error", err)
		}
	}
}

// requestFor shows hooks a registered version. One that is only observed has no checks, whose definitions cannot be read.
func (e *Engine) requestFor(r *record, registered registeredVersion) model.Request {
	var env model.Environment
	if registry := e.registries[registered.registry]; registry != nil {
		env = registry.EnvironmentOf(r.Key)
	}
	if v := registered.version; v != nil {
		return model.Request{Service: v.Service, Source: v.Submitted.Source, Environment: env}
	}
	o := registered.service
	source, entry := admit.UnknownSource, model.Entry{}
	if s := e.setting.Source(o.Marks.Source); s != nil && o.Marks.Owner == e.setting.Owner {
		source = s.SourceInfo
	}
	if i := slices.IndexFunc(r.Desired, func(d *plan.Desired) bool { return d.Source.Name == source.Name }); i >= 0 {
		entry = *r.Desired[i].Entry
	}
	entry.Service = o.Service.AsSubmitted()
	if registered.sidecar != nil {
		entry.Service = entry.Service.WithSidecar(new(registered.sidecar.Service.AsSubmitted()))
	}
	req := admit.Request(source, entry, env)
	req.Unjudged = o.Marks.Owner == ""
	return req
}

// catchUp lists the agents and surveys what is new, so that a key does not go to a second holder just after a
// direct registration has taken it. What cannot be read in time waits for the next resync.
func (e *Engine) catchUp(ctx context.Context, since time.Time) {
	ctx, cancel := context.WithTimeout(ctx, catchUpTime)
	defer cancel()
	select {
	case e.claims.catchingUp <- struct{}{}:
		defer func() { <-e.claims.catchingUp }()
	case <-ctx.Done():
		return
	}
	started, adapters := time.Now(), map[*registry]Registry{}
	var isRunning bool
	e.locked(func() {
		isRunning = e.run != nil
		for _, r := range e.registries {
			if isRunning && started.After(e.claims.catchUpAfter) && !r.Environment.Agentless && r.Usable() && r.Listed.Before(since) {
				adapters[r] = r.adapter
			}
		}
	})
	for r, adapter := range adapters {
		_ = e.list(ctx, r, adapter) // the registry's status has the error
	}
	e.locked(func() {
		if len(adapters) > 0 && len(e.records) > fewRecords {
			e.claims.catchUpAfter = time.Now().Add(catchUpShare * time.Since(started))
		}
	})
	_ = e.Await(ctx, func() (isDone bool) {
		e.locked(func() { isDone = !isRunning || len(e.claims.surveys) == 0 })
		return isDone
	})
}
