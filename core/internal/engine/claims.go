package engine

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/support/backoff"
)

// A record asks for the keys of its next version just before its write is queued. The planner
// knows nothing of this: a lost claim reaches it as a judgement that denies.

// lostBackoff spaces the writes of a record that loses its keys time after time, with no denial in between.
var lostBackoff = backoff.Policy{First: 50 * time.Millisecond, Limit: 5 * time.Second}

// claiming is the engine's part in a table of claims.
type claiming struct {
	*claims.Writer
	// counted is the epoch for which every registered version has been entered. endCount is set until that is the current one.
	counted  int
	endCount func()
	// newcomers want a key that their holder lacks. They ask in the order of their IDs, once all is judged.
	newcomers map[*record]bool
	// surveys has the records about which the hooks must be asked. catchingUp lets one caller list the agents for all.
	surveys      map[*record]bool
	catchingUp   chan struct{}
	catchUpAfter time.Time
}

func (e *Engine) joinClaims(table *claims.Table) {
	e.claims = claiming{newcomers: map[*record]bool{}, surveys: map[*record]bool{}, catchingUp: make(chan struct{}, 1)}
	e.claims.Writer = claims.Join(table, e.catchUp)
}

// recordClaims is what the table has of one record.
type recordClaims struct {
	// entered is the registered version whose claims it has.
	entered registeredVersion
	// lapsed is a version that is remembered but gone. Others may have taken its keys since.
	lapsed *plan.Version
	// source is the one that last had claims entered or asked for.
	source string
	// failures counts the surveys that have failed in a row, and retry is when the next is due.
	failures int
	retry    time.Time
	// write has the claims of the version next. losses counts the confirmations that were lost since the last verdict.
	write             *claims.Write
	next              *plan.Version
	losses            int
	isWatching, isDue bool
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
		decided, isFinal := e.claims.Look(r.Key, d.Judgement.Decision.Claims)
		if isFinal && !slices.Equal(decided, d.Judgement.Decision.Claims) {
			d.Judgement, changed = settled(d.Judgement, decided), true
			r.claims.losses = 0
		}
	}
	return changed
}

func settled(j *plan.Judgement, decided []model.Claim) *plan.Judgement {
	if j.Unsettled != nil {
		j = j.Unsettled
	}
	next := *j
	next.Unsettled, next.Decision = j, new(claims.Settle(*j.Decision, decided))
	if next.Decision.Verdict != model.Allow {
		next.Targets, next.Version = nil, nil
	}
	return &next
}

// beginClaims asks for the keys that a step's write needs, or else takes the write out of the step
// and reports that it waits. It first ends what was asked for an earlier write.
func (e *Engine) beginClaims(r *record, step *plan.Step) (waits bool) {
	c := &r.claims
	var next *plan.Version
	if w := step.Write; w != nil && w.Version != nil && w.Version != r.Attempt.Version && len(w.Version.Claims) > 0 {
		next = w.Version
	}
	if c.write != nil && c.next != next {
		e.endClaims(r)
	}
	switch {
	case next == nil || c.write != nil:
	case !c.isDue && e.claims.AnyIsNew(next.Claims):
		e.claims.newcomers[r] = true
	default:
		c.write, c.next, c.source = e.claims.Begin(r.Key, next.Claims), next, next.Submitted.Source.Name
	}
	if next == nil || c.write != nil {
		return false
	}
	step.Write = nil
	for i := range step.Statuses {
		if status := &step.Statuses[i]; status.State == model.StatePending {
			status.Reason = "waiting for its claims, which are settled once all that is registered has been read and judged"
		}
	}
	return true
}

func (e *Engine) endClaims(r *record) {
	outcome := model.NotWritten
	if r.claims.next == r.Attempt.Version {
		outcome = model.Written
	} else if r.Attempt.Unsure {
		outcome = model.MaybeWritten
	}
	r.claims.write.End(outcome)
	r.claims.write = nil
}

// unconfirmed is a storage's error. Nothing has been written, and the registry is not at fault.
type unconfirmed struct{ cause error }

func (u unconfirmed) Error() string        { return u.cause.Error() }
func (u unconfirmed) Is(target error) bool { return target == model.ErrRefused }

// confirmClaims comes before a write, without the lock. If the write must not be made, it returns what to change.
func (e *Engine) confirmClaims(r *record, w *plan.Write, asked *claims.Write, started time.Time) (commit func(), isConfirmed bool) {
	if asked == nil {
		return nil, true
	}
	err := asked.Confirm(e.work)
	if err == nil {
		return nil, true
	} else if !errors.Is(err, claims.ErrLost) {
		return e.failed(r, w, unconfirmed{err}, started), false
	}
	var losses int
	e.locked(func() { losses = r.claims.losses })
	if losses > 0 {
		backoff.Sleep(e.work, lostBackoff.After(losses))
	}
	return func() { // the next look says to whom
		r.claims.losses++
		if r.claims.write == asked {
			asked.End(model.NotWritten)
			r.claims.write = nil
		}
	}, false
}

// settle plans every changed record, and those whose claims have changed. Then it lets services take new keys, in ID order.
func (e *Engine) settle() {
	e.planWoken()
	c, isIdle, hasListed := &e.claims, e.judging.isIdle(), e.hasListedAll()
	if isIdle && hasListed {
		c.counted = e.setting.Epoch
	}
	switch isCounted := c.counted == e.setting.Epoch; {
	case isCounted && c.endCount != nil:
		c.endCount()
		c.endCount = nil
		e.planWoken()
	case isCounted || c.endCount != nil:
	case hasListed && c.counted > 0:
		c.endCount = c.Count()
	default:
		c.endCount = c.CountFirst()
	}
	for len(c.newcomers) > 0 && isIdle { // each then writes, is denied, or waits to be woken
		for _, r := range slices.SortedFunc(maps.Keys(c.newcomers), compareRecords) {
			r.claims.isDue = true
			e.plan(r)
			r.claims.isDue = false
		}
		e.planWoken()
	}
}

func (e *Engine) planWoken() {
	for again := true; again; again = len(e.dirty) > 0 {
		e.planDirty()
		for _, key := range e.claims.Woken() {
			e.markOnly(e.records[key])
		}
	}
}

// hasListedAll reports whether nothing can be registered that the engine has not seen.
func (e *Engine) hasListedAll() bool {
	return e.batch != nil || !slices.ContainsFunc(e.setting.Registries, func(r *plan.Registry) bool { return r.Listed.IsZero() })
}

// followClaims takes in what the gateway and the store do to the table.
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
