package gateway

import (
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/internal/support/logs"
)

// A refusal leaves no record, so the latest are remembered for whoever asks why a service is missing.
const maxRefusals, refusalLife = 512, time.Hour

// refused is the last call for a service, if it was refused. It is zero otherwise.
type refused struct {
	status model.Status
	at     time.Time
	// times counts the refusals in a row with this reason.
	times int
}

func (g *Gateway) lastRefusal(id model.ScopedID) refused {
	last, _ := g.refusals.Peek(id)
	return last
}

// isForAnError reports whether the call could not be judged.
func (r refused) isForAnError() bool {
	return r.status.Decision != nil && r.status.Decision.Verdict == model.Error
}

// noteRefusal reports a submission that would have become the record r.
// A client that keeps trying is logged ever more rarely.
func (g *Gateway) noteRefusal(r *ledger.Record) {
	id, status := r.ScopedID(), statusOf(r)
	if r.IsHeld() {
		status.State = model.StateDenied // even if invalid or not judged: it is over, so nothing is failing
	}
	if registered := g.records.Get(id); registered != nil {
		status.Outdated = registered.Status().Outdated
	}
	last, times := g.lastRefusal(id), 1
	if last.status.State == status.State {
		status.Since = last.status.Since
	}
	if last.status.Reason == status.Reason {
		times += last.times
	}
	if logs.Worthwhile(times) {
		g.Log.Warn("registration refused", "id", status.ScopedID().String(), "name", r.Submitted.Name,
			"caller", status.Entry.Origin, "reason", r.Reason, "times", times)
	}
	oldest, _, _ := g.refusals.GetOldest()
	isFull := g.refusals.Add(id, refused{status, time.Now(), times})
	if isFull && g.records.Get(oldest) == nil {
		g.notifyGone(oldest)
	}
	g.notify(status)
}
