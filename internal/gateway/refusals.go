package gateway

import (
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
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
	if g.refusals.Len() >= maxRefusals && !g.refusals.Contains(id) {
		g.forgetRefusal(g.mostDispensableRefusal())
	}
	oldest, _, _ := g.refusals.GetOldest()
	if g.refusals.Add(id, refused{status, time.Now(), times}) { // another call has taken the room
		g.forgetRefusal(oldest)
	}
	g.notify(status)
}

func (g *Gateway) forgetRefusal(id model.ScopedID) {
	g.refusals.Remove(id)
	if g.records.Get(id) == nil {
		g.notifyGone(id)
	}
}

// mostDispensableRefusal is the oldest if that has expired. Otherwise it is the oldest of the name with the most, or if each
// name has one, of the team with the most. So a client that makes up IDs or names pushes out only its own refusals.
func (g *Gateway) mostDispensableRefusal() (chosen model.ScopedID) {
	ids := g.refusals.Keys() // the oldest first
	services := make([]*model.Service, len(ids))
	ofName, ofTeam := map[string]int{}, map[string]int{}
	for i, id := range ids {
		last := g.lastRefusal(id)
		if time.Since(last.at) >= refusalLife {
			return id
		}
		services[i] = &last.status.Entry.Service
		if d := last.status.Decision; d != nil && d.Service.Name != "" {
			services[i] = &d.Service
		}
		ofName[services[i].Name]++
		ofTeam[audit.TeamOf(*services[i])]++
	}
	var most [2]int
	for i, service := range services {
		if share := [2]int{ofName[service.Name], ofTeam[audit.TeamOf(*service)]}; slices.Compare(share[:], most[:]) > 0 {
			chosen, most = ids[i], share
		}
	}
	return chosen
}
