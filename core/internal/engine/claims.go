package engine

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/claims"
)

// A record holds the claims of its registered version, and takes those of the next just before its write
// is queued. The planner knows nothing of this: a lost claim reaches it as a judgement that denies.

// claiming is the engine's part in a book of claims.
type claiming struct {
	*claims.Desk
	// resume is set while the book is paused because some registered version has not been entered for the epoch.
	resume  func()
	entered int
	// newcomers want a key that their holder lacks. They take it in the order of their IDs, once all is judged.
	newcomers map[*record]bool
}

// recordClaims is how one record stands in the book.
type recordClaims struct {
	// entered is the registered version whose claims are held.
	entered registeredVersion
	// lapsed is a version that is remembered but gone. Others may have taken its keys since.
	lapsed *plan.Version
	// needsSurvey is set while the hooks must be asked for them. After an error that waits for retry.
	needsSurvey bool
	failures    int
	retry       time.Time
	// taken is the version whose claims are taken for a write. keys has those, and those of earlier writes that may have landed.
	taken             *plan.Version
	keys              []model.Claim
	isWatching, isDue bool
}

// registeredVersion is what is known to stand under a key, for the hooks of one epoch. It is zero for nothing.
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
		// A running gateway enters its own services. Plan and Apply have none beside them.
		o := r.In(registry.Name).Observed
		if isOurs := e.setting.Owns(o) || e.batch != nil && o != nil && o.Marks.Owner == e.setting.Owner && o.Marks.Source == model.GatewaySource; !isOurs || o.Parent != "" {
			continue
		}
		found := registeredVersion{epoch: e.setting.Epoch, registry: registry.Name, service: o}
		if _, sidecar := e.relatives(r); sidecar != nil && sidecar.In(registry.Name).Observed != nil && sidecar.In(registry.Name).Observed.Parent != "" {
			found.sidecar = sidecar.In(registry.Name).Observed
		}
		return found
	}
	return registeredVersion{}
}

// staysAbsent reports whether a listing since r's last write lacks it, and no declaration will bring it back.
func (r *record) staysAbsent() bool {
	return len(r.Views) == 0 && !slices.ContainsFunc(r.Desired, func(d *plan.Desired) bool {
		return d.Judgement == nil || d.Judgement.Decision.Verdict == model.Allow || admit.CauseOf(*d.Judgement.Decision) == admit.HookFailed
	})
}

// enterClaims holds the claims of r's registered version if a decision has them, and else asks for a survey.
func (e *Engine) enterClaims(r *record, step *plan.Step, now time.Time) {
	if r.staysAbsent() {
		r.claims.lapsed = r.Attempt.Version
	}
	registered, c := e.registeredVersion(r), &r.claims
	_, canSurvey := e.opts.Admitter.(model.Claimer)
	c.needsSurvey = false
	switch v := registered.version; {
	case registered == c.entered:
	case v != nil && (v.Epoch == registered.epoch || !canSurvey):
		e.hold(r, registered, v.Claims)
	case registered == registeredVersion{} || !canSurvey:
		e.hold(r, registered, nil)
	case !now.Before(c.retry):
		c.needsSurvey = true
		if len(step.Judge) == 0 { // or else its judgement may find it in sync
			e.judging.add(r, laneFor(c.failures > 0))
		}
	case step.Wake.IsZero() || c.retry.Before(step.Wake):
		step.Wake = c.retry
	}
}

func (e *Engine) hold(r *record, registered registeredVersion, held []model.Claim) {
	e.claims.Hold(r.Key, held)
	r.claims.entered, r.claims.failures, r.claims.retry = registered, 0, time.Time{}
}

// survey asks the hooks what r's registered version claims. If they fail, it keeps what it holds.
func (e *Engine) survey(r *record) (commit func()) {
	var (
		registered registeredVersion
		req        model.Request
		claimer    model.Claimer
	)
	e.locked(func() {
		if r.claims.needsSurvey {
			registered = e.registeredVersion(r)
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
			e.hold(r, registered, held)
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
		return model.Request{Service: v.Service, Source: v.Source, Environment: env}
	}
	name := registered.service.Marks.Source
	source, entry := model.SourceInfo{Name: name}, model.Entry{}
	if s := e.setting.Source(name); s != nil {
		source = s.SourceInfo
	} else if name == model.GatewaySource {
		source.Kind = name
	}
	if i := slices.IndexFunc(r.Desired, func(d *plan.Desired) bool { return d.Source.Name == name }); i >= 0 {
		entry = *r.Desired[i].Entry
	}
	entry.Service = registered.service.Service.AsSubmitted()
	if registered.sidecar != nil {
		entry.Service = entry.Service.WithSidecar(new(registered.sidecar.Service.AsSubmitted()))
	}
	return admit.Request(source, entry, env)
}

// lookAtClaims brings r's judgements up to date with who holds their keys, and reports whether one has changed.
func (e *Engine) lookAtClaims(r *record) (changed bool) {
	var wanted []model.Claim
	for _, d := range r.Desired {
		if d.Judgement != nil {
			wanted = append(wanted, d.Judgement.Decision.Claims...)
		}
	}
	if len(wanted) == 0 && !r.claims.isWatching {
		return false
	}
	e.claims.Watch(r.Key, wanted)
	r.claims.isWatching = len(wanted) > 0
	for _, d := range r.Desired {
		if d.Judgement == nil {
			continue
		}
		if looked := e.claims.Look(r.Key, d.Judgement.Decision.Claims); !slices.Equal(looked, d.Judgement.Decision.Claims) {
			d.Judgement, changed = settled(d.Judgement, looked), true
		}
	}
	return changed
}

func settled(j *plan.Judgement, looked []model.Claim) *plan.Judgement {
	if j.Unsettled != nil {
		j = j.Unsettled
	}
	next := *j
	next.Unsettled, next.Decision = j, new(claims.Settle(*j.Decision, looked))
	if next.Decision.Verdict != model.Allow {
		next.Targets, next.Version = nil, nil
	}
	return &next
}

// takeClaims takes the keys that a step's write needs, or else takes the write out of the step and
// reports that it waits. Keys that no write needs go back, unless an earlier one may have landed.
func (e *Engine) takeClaims(r *record, step *plan.Step) (waits bool) {
	c := &r.claims
	var next *plan.Version
	if w := step.Write; w != nil && w.Version != nil && w.Version != r.Attempt.Version && len(w.Version.Claims) > 0 {
		next = w.Version
	}
	if next != nil && next != c.taken && (c.isDue || !e.claims.AnyIsNew(next.Claims)) {
		wanted := next.Claims
		if r.Attempt.Unsure {
			wanted = claims.Beside(wanted, c.keys)
		}
		if _, isTaken := e.claims.Take(r.Key, wanted); isTaken {
			c.taken, c.keys = next, wanted
		}
	}
	if c.taken != nil && c.taken != next && (!r.Attempt.Unsure || r.staysAbsent()) {
		e.claims.GiveBack(r.Key)
		c.taken, c.keys = nil, nil
	}
	if next == nil || next == c.taken {
		return false
	}
	step.Write, e.claims.newcomers[r] = nil, true
	for i := range step.Statuses {
		if status := &step.Statuses[i]; status.State == model.StatePending {
			status.Reason = "waiting for its claims, which are settled once all that is registered has been read and judged"
		}
	}
	return true
}

// unsettled is a store's error. Nothing has been written, and the registry is not at fault.
type unsettled struct{ cause error }

func (u unsettled) Error() string        { return u.cause.Error() }
func (u unsettled) Is(target error) bool { return target == model.ErrRefused }

// confirmClaims has the book's store settle what r has taken for a write. If that fails, it returns what to change.
func (e *Engine) confirmClaims(r *record, w *plan.Write, taken *plan.Version, started time.Time) (commit func(), isSettled bool) {
	if taken == nil || w.Version != taken {
		return nil, true
	}
	switch err := e.claims.Confirm(e.work, r.Key); {
	case err == nil:
		return nil, true
	case errors.Is(err, claims.ErrLost): // the next look says to whom
		return func() {
			e.claims.GiveBack(r.Key)
			r.claims.taken, r.claims.keys = nil, nil
		}, false
	default:
		return e.failed(r, w, unsettled{err}, started), false
	}
}

// settle plans the marked records and those that the book has stirred, and then gives newcomers their turns.
func (e *Engine) settle() {
	e.planStirred()
	c, isIdle := &e.claims, e.judging.isIdle()
	if isIdle && e.hasListedAll() {
		c.entered = e.setting.Epoch
	}
	if c.entered != e.setting.Epoch && c.resume == nil {
		c.resume = c.Pause()
	} else if c.entered == e.setting.Epoch && c.resume != nil {
		c.resume()
		c.resume = nil
	}
	for len(c.newcomers) > 0 && isIdle && c.Paused() == nil { // each turn ends in a write or a denial
		for _, r := range slices.SortedFunc(maps.Keys(c.newcomers), compareRecords) {
			r.claims.isDue = true
			e.plan(r)
			r.claims.isDue = false
		}
		e.planStirred()
	}
}

func (e *Engine) planStirred() {
	for again := true; again; again = len(e.dirty) > 0 {
		e.planDirty()
		for _, key := range e.claims.Stirred() {
			e.markOnly(e.records[key])
		}
	}
}

// hasListedAll reports whether nothing of the engine's can be registered that it has not seen.
func (e *Engine) hasListedAll() bool {
	return e.batch != nil || len(e.setting.Sources) == 0 ||
		!slices.ContainsFunc(e.setting.Registries, func(r *plan.Registry) bool { return r.Listed.IsZero() })
}

// followClaims takes in what other doors do to the book.
func (e *Engine) followClaims(ctx context.Context) {
	for {
		select {
		case <-e.claims.Changed():
			e.update(func() {})
		case <-ctx.Done():
			return
		}
	}
}
