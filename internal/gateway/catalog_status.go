package gateway

import (
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/gateway/catalog"
	"github.com/policy-registrar/registrar/internal/support/logs"
)

func (d *catalogDecision) status(state core.State) core.Status {
	return core.Status{
		ID: d.decision.ID, Source: core.GatewaySource, State: state, Since: time.Now(),
		Reason: strings.TrimPrefix(d.outcome.Reason, answers[admit.Denied].label),
		Entry:  &core.Entry{Service: d.subject.Service, Origin: d.caller.Origin()}, Decision: new(d.decision),
	}
}

// noteCatalogWrite reports a service that Consul has taken, and logs what is new about it.
func (g *Gateway) noteCatalogWrite(d *catalogDecision) {
	g.endWrite(d.id(), d.decision.Claims, model.Written)
	status := d.status(core.StateSynced)
	previous, forgotten := g.journal.Wrote(catalog.Written{Status: status, Service: d.written, Caller: d.caller})
	var before core.Decision
	if previous != nil {
		before = *previous.Status.Decision
	}
	for _, m := range append(logs.Added(before.Warnings, d.decision.Warnings), logs.Added(before.DryRun, d.decision.DryRun)...) {
		g.Log.Warn("policy warning", "id", status.ID, "hook", m.Hook, "message", m.Message)
	}
	for _, r := range logs.Added(before.RejectedChecks, d.decision.RejectedChecks) {
		g.Log.Warn("check rejected", "id", status.ID, "check", r.ID, "hook", r.Hook, "reason", r.Reason)
	}
	g.notifyDecision(d.decision, resultOf(nil))
	g.notify(status)
	g.notifyAllGone(forgotten)
}

// noteCatalogRefusal reports a service that is refused. A client that keeps trying is logged ever more rarely.
func (g *Gateway) noteCatalogRefusal(d *catalogDecision) {
	status := d.status(core.StateDenied) // even if invalid or not judged: it is over, so nothing is failing
	if d.outcome.Retained {
		status.State = core.StateRetained
	}
	times, forgotten := g.journal.Refused(status)
	if logs.Worthwhile(times) {
		g.Log.Warn("catalog registration refused", "id", status.ID, "name", d.subject.Service.Name, "caller", status.Entry.Origin, "reason", d.outcome.Reason, "times", times)
	}
	g.notify(status)
	g.notifyAllGone(forgotten)
}

// noteUnwritten reports services that hooks admitted, in a write that ended with err.
func (g *Gateway) noteUnwritten(admitted []*catalogDecision, err error) {
	for _, d := range admitted {
		g.claims.GiveBack(claimant(d.id()))
		g.notifyDecision(d.decision, resultOf(err))
	}
}

// noteDeleted ends the entries of what the steps of a successful write have deleted.
func (g *Gateway) noteDeleted(steps ...*consulwire.Step) {
	for _, step := range steps {
		g.notifyAllGone(g.journal.Deleted(step))
	}
}

func (g *Gateway) notifyAllGone(ids []string) {
	for _, id := range ids {
		g.claims.Forget(claimant(model.ScopedID{ID: id}))
		g.notifyGone(model.ScopedID{ID: id})
	}
}
