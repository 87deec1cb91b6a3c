package ledger

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/consulwire"
)

// checkGrace lets a client replace a service's only check, which it removes first.
const checkGrace = 10 * time.Second

// An Event is something that has happened to one service.
type Event interface {
	next(before *Record, now time.Time) *Record
}

// Next is the ledger's state machine: it returns the record that follows an event, and changes
// nothing. Either record is nil for a service that the gateway does not know.
func Next(before *Record, event Event, now time.Time) *Record {
	after := event.next(before, now)
	if after == nil || after == before {
		return after
	}
	after.Since = now
	if before != nil && before.Label() == after.Label() {
		after.Since = before.Since
	}
	return after
}

// Submission is a service as a client wants it after one call, and what the hooks said of that.
type Submission struct {
	Service model.Service
	Extras  []consulwire.Extra
	Caller  Caller
	// Recovered is set if Service is from the agent's listing, and so was edited by hooks before.
	Recovered bool
	Decision  model.Decision
	// Catalog is set for a write to the catalog. Carried is then the service as that write
	// leaves it, which lacks the hooks' edits to whatever the write does not hold.
	Catalog *Location
	Carried model.Service
}

// Admitted is what the agent is to be given. The edits to a recovered service are not made twice.
func (s Submission) Admitted() model.Service {
	if s.Catalog != nil {
		return s.Carried
	}
	if !s.Recovered {
		return s.Decision.Service
	}
	s.Service.Checks = s.Decision.Service.Checks
	return withResults(s.Service, s.Decision)
}

// Dropped gives the reason for each check that hooks have left out.
func (s Submission) Dropped() map[string]string {
	dropped := map[string]string{}
	for _, c := range s.Service.AllChecks() {
		if !HasCheck(s.Decision.Service.AllChecks(), c.ID) && !IsUndefinedCheck(s.Service, c.ID) {
			dropped[c.ID] = "removed by a hook"
		}
	}
	for _, r := range s.Decision.RejectedChecks {
		if dropped[r.ID] != "" {
			dropped[r.ID] = r.Hook + ": " + r.Reason
		}
	}
	return dropped
}

// record leaves out every token, or a later caller's write would send one.
func (s Submission) record(state model.State) *Record {
	s.Decision.Service = s.Decision.Service.WithoutTokens()
	return &Record{
		State: state, Submitted: s.Service.WithoutTokens(), Caller: s.Caller, Recovered: s.Recovered, Catalog: s.Catalog,
		Extras: slices.DeleteFunc(slices.Clone(s.Extras), func(e consulwire.Extra) bool {
			return strings.Contains(strings.ToLower(e.Name+string(e.Value)), "token")
		}),
		Review: Review{Decision: &s.Decision, Due: s.Decision.Expires},
	}
}

// Written says that Consul has accepted a submission.
type Written struct{ Submission }

func (e Written) next(before *Record, now time.Time) *Record {
	r := e.record(model.StateSynced)
	r.Admitted, r.Dropped, r.RemovedChecks = e.Admitted().WithoutTokens(), e.Dropped(), before.removedChecksAt(now)
	r.noteProbing(r.Admitted, e.Decision, before)
	if before != nil { // a call that only adds a check leaves the service its token
		r.UpdatedWith = before.UpdatedWith
	}
	return r
}

// TurnedDown says that a submission was not written.
type TurnedDown struct {
	Submission
	Outcome admit.Outcome
	// Registered is what the agent has, and keeps, or nil.
	Registered *admit.Registered
	// AwaitsCheck is set if a check is all that it lacks, and its client is known to send that next.
	AwaitsCheck bool
}

func (e TurnedDown) next(before *Record, now time.Time) *Record {
	r := e.record(model.StateHeld)
	r.Reason, r.Review.Resubmit = e.Outcome.Reason, e.Outcome.Cause == admit.HookFailed
	if e.Registered == nil {
		r.AwaitsCheck = e.AwaitsCheck
		return r
	}
	r.State, r.Admitted, r.RetainedCaller = model.StateRetained, e.Registered.Service, before.RegisteredBy()
	if before != nil {
		r.Dropped, r.Unchecked, r.RemovedChecks = before.Dropped, before.Unchecked, before.removedChecksAt(now)
		r.Unprobed, r.ProbedTags = before.Unprobed, before.ProbedTags
	}
	return r
}

// Removed says that the service is gone.
type Removed struct{}

func (Removed) next(*Record, time.Time) *Record { return nil }

// SidecarRemoved says that the service's sidecar is gone.
type SidecarRemoved struct{}

func (SidecarRemoved) next(before *Record, now time.Time) *Record {
	if before == nil {
		return nil
	}
	r := *before
	r.Submitted, r.Admitted = r.Submitted.WithSidecar(nil), r.Admitted.WithSidecar(nil)
	if d := r.Review.Decision; d != nil && len(d.Claims) > 0 { // some may have been the sidecar's
		r.Review.Due = now
	}
	return &r
}

// CheckRemoved says that a check is gone, or that another service has taken its ID.
type CheckRemoved struct{ ID string }

func (e CheckRemoved) next(before *Record, now time.Time) *Record {
	if before == nil {
		return nil
	}
	r := *before
	r.Submitted, r.Admitted = WithoutCheck(r.Submitted, e.ID), WithoutCheck(r.Admitted, e.ID)
	r.Unchecked = r.Unchecked || len(before.Admitted.Checks) > 0 && len(r.Admitted.Checks) == 0
	r.RemovedChecks = before.removedChecksAfter(e.ID, now)
	r.Dropped, r.Review.Due = maps.Clone(r.Dropped), now.Add(checkGrace)
	delete(r.Dropped, e.ID)
	return &r
}

// Observed is a fresh read of the agent. The record differs from it after a crash between
// the agent's write and ours, a write of unknown result, or a write that went round the gateway.
type Observed struct {
	// Service is nil if the agent has none.
	Service *model.Service
	Checks  []model.CheckState
}

func (e Observed) next(before *Record, now time.Time) *Record {
	switch {
	case before == nil || before.IsHeld():
		return before
	case e.Service == nil:
		return nil
	case before.Describes(*e.Service):
		return before
	}
	if updated := before.asUpdated(*e.Service); updated != before {
		updated.Review.NeedsUpdate, updated.Review.Due = false, now
		return updated
	}
	// The agent's version is the true one, and the submission behind it is lost.
	r := &Record{State: model.StateSynced, Recovered: true, Caller: before.Caller, Admitted: FromAgent(*e.Service, e.Checks), Dropped: map[string]string{}}
	r.Submitted = r.Admitted
	if _, source := e.Service.Owner(); source == model.GatewaySource && before.Unprobed != nil { // a result's tag must be able to go
		r.Submitted = withEdits(r.Admitted, before.Admitted, before.AdmittedUnprobed())
		r.Unprobed, r.ProbedTags = LabelsOf(r.Submitted), before.ProbedTags
	}
	for _, c := range before.Submitted.Checks { // its client may still send their heartbeats
		if before.Dropped[c.ID] != "" && !HasCheck(r.Admitted.Checks, c.ID) {
			r.Submitted.Checks, r.Dropped[c.ID] = append(slices.Clip(r.Submitted.Checks), c), before.Dropped[c.ID]
		}
	}
	return r
}

// Describes reports whether Consul lists what it was last given, by the fields that every agent returns as sent.
func (r *Record) Describes(listed model.Service) bool {
	given, has := r.Admitted.AsSubmitted(), listed.AsSubmitted()
	mayBeRetagged := given.EnableTagOverride && r.Catalog == nil
	sameWeights := listed.Weights == nil || reflect.DeepEqual(given.Weights, has.Weights) // an old agent has none
	return sameWeights && given.Name == has.Name && given.Address == has.Address && given.Port == has.Port && maps.Equal(given.Meta, has.Meta) &&
		given.EnableTagOverride == has.EnableTagOverride && (mayBeRetagged || slices.Equal(given.Tags, has.Tags))
}

// Reviewed is the judgement of a record by the hooks now in force. A client is asked to submit
// again only if its service would be written differently: one that is now denied stays as it is.
type Reviewed struct {
	Decision model.Decision
	Outcome  admit.Outcome
	// Retry is how soon to judge it again after an error.
	Retry time.Duration
	// LacksClaims is set if hooks failed on the registered version, which is an error too.
	LacksClaims bool
	// NeedsUpdate is set if the gateway will write the labels itself.
	NeedsUpdate bool
}

func (e Reviewed) next(before *Record, now time.Time) *Record {
	if before == nil {
		return nil
	}
	r, allowed := *before, e.Outcome.Cause == admit.None
	if r.Catalog != nil {
		e.Decision.ID = PublicID(r.ScopedID()).ID
	}
	r.Review = Review{Decision: &e.Decision, Due: e.Decision.Expires}
	if e.LacksClaims {
		r.Review.Due = now.Add(e.Retry)
	}
	switch {
	case e.Decision.Verdict == model.Error:
		r.Review.Due, r.Review.Outdated = now.Add(e.Retry), e.Outcome.Reason
	case !allowed && r.State == model.StateSynced:
		r.Review.Outdated = e.Outcome.Reason
	case allowed && e.NeedsUpdate:
		r.Review.NeedsUpdate, r.Review.UpdateFailure = true, before.Review.UpdateFailure
		r.noteOutdated(r.Relabelled(e.Decision))
	case allowed:
		r.noteOutdated(r.Admitted)
	}
	return &r
}

// noteOutdated compares a decision that allows a record with what Consul has, or is about to be given.
func (r *Record) noteOutdated(registered model.Service) {
	switch review := &r.Review; {
	case review.UpdateFailure != "":
		review.Resubmit, review.Outdated = true, "the hooks would now label it differently, and the gateway cannot update it: "+review.UpdateFailure
	case r.State != model.StateSynced || len(model.Diff(registered, review.Decision.Service)) > 0:
		review.Resubmit, review.Outdated = true, "the hooks would now admit it differently; its client must register it again"
		if r.State == model.StateSynced && len(model.Diff(registered.WithLabelsOf(review.Decision.Service), review.Decision.Service)) == 0 {
			review.Outdated += ", unless the gateway has update_services"
		}
	default:
		review.Resubmit, review.Outdated = false, ""
	}
}
