package gateway

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/internal/gateway/proxy"
	"github.com/policy-registrar/registrar/internal/support/logs"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// Statuses returns the clients' services, with those that were lately refused.
func (g *Gateway) Statuses() []model.Status {
	statuses := map[model.ScopedID]model.Status{}
	for _, id := range g.refusals.Keys() {
		if last := g.lastRefusal(id); time.Since(last.at) < refusalLife {
			statuses[id] = last.status
		}
	}
	for _, r := range g.records.All() {
		status := statusOf(r)
		isRetained := status.State == model.StateRetained // a refusal alone leaves the record, whose labels still follow
		if refusal, refusedSince := statuses[r.ScopedID()]; refusedSince {
			refusal.Outdated = status.Outdated
			status = refusal
		}
		if isRetained {
			status.Reason += admit.LabelsStand(r.Review.Decision)
		}
		status.Probes = g.probes.Statuses(r.ScopedID())
		statuses[r.ScopedID()] = status
	}
	return slices.Collect(maps.Values(statuses))
}

// Registered returns what Consul was last given under the ID of a status, or nil.
func (g *Gateway) Registered(id model.ScopedID) *model.Service {
	if r := g.records.Named(id); r != nil && !r.IsHeld() {
		return &r.Admitted
	}
	return nil
}

// statusOf leaves out a label that the state says already.
func statusOf(r *ledger.Record) model.Status {
	s := r.Status()
	s.Reason = strings.TrimPrefix(s.Reason, answers[admit.Denied].label)
	return s
}

// apply moves the record of an ID on by an event. It needs the edit lock of that ID.
func (g *Gateway) apply(id model.ScopedID, event ledger.Event) {
	g.replace(id, g.records.Get(id), event)
}

// replace is apply on a record that may be truer than the ledger's. It logs and reports what has changed.
func (g *Gateway) replace(id model.ScopedID, before *ledger.Record, event ledger.Event) {
	after := ledger.Next(before, event, time.Now())
	recorded := g.records.Get(id)
	if after == recorded {
		return
	}
	if after == nil {
		g.forget(id)
		return
	}
	g.records.Put(id, after)
	g.remember(after)
	g.followProbes(after)
	if after.IsHeld() {
		g.claims.Leave(claimant(id))
	}
	if d := after.Review.Decision; d != nil {
		g.claims.Watch(claimant(id), d.Claims)
		if !slices.Equal(g.claims.look(id, d.Claims), d.Claims) { // a key changed hands before the watch began
			due := *after
			due.Review.Due = time.Now()
			g.records.Put(id, &due)
		}
	}
	if after.Review.NeedsUpdate && (recorded == nil || !recorded.Review.NeedsUpdate) {
		g.workers.Go(func() { g.update(g.lifetime, id) })
	}
	if before == nil {
		before = &ledger.Record{}
	}
	g.logChange(before, after)
	g.notify(statusOf(after))
}

func (g *Gateway) logChange(before, after *ledger.Record) {
	id := ledger.PublicID(after.ScopedID()).String()
	if after.State != model.StateSynced && (before.Label() != after.Label() || before.Reason != after.Reason) {
		g.Log.Warn("service "+after.Label(), "id", id, "name", after.Submitted.Name, "reason", after.Reason)
	}
	if outdated := after.Review.Outdated; outdated != "" && outdated != before.Review.Outdated {
		g.Log.Warn("service outdated, and left as it is", "id", id, "reason", outdated)
	}
	dropped := "check dropped; its client sees it as passing, so it gates no deployment and no restart"
	if after.Catalog != nil {
		dropped = "check rejected"
	}
	for _, check := range slices.Sorted(maps.Keys(after.Dropped)) {
		if before.Dropped[check] == "" {
			g.Log.Warn(dropped, "id", id, "check", check, "reason", after.Dropped[check])
		}
	}
	for _, m := range logs.Added(warningsOf(before), warningsOf(after)) {
		g.Log.Warn("policy warning", "id", id, "hook", m.Hook, "message", m.Message)
	}
}

func warningsOf(r *ledger.Record) []model.Message {
	if r.Review.Decision == nil {
		return nil
	}
	return slices.Concat(r.Review.Decision.Warnings, r.Review.Decision.DryRun)
}

func (g *Gateway) notify(status model.Status) {
	for _, o := range g.Observers {
		if o.Status != nil {
			o.Status(status)
		}
	}
}

func (g *Gateway) notifyGone(id model.ScopedID) {
	id = ledger.PublicID(id)
	g.notify(model.Status{ID: id.ID, Namespace: id.Namespace, Source: model.GatewaySource, State: model.StateGone})
}

// notifyDecision reports a decision once it is known what became of it.
func (g *Gateway) notifyDecision(d model.Decision, result model.Result) {
	d.Result = &result
	for _, o := range g.Observers {
		if o.Decision != nil {
			o.Decision(sourceInfo, d)
		}
	}
}

// resultOf is the result of an allowed write that ended with err.
func resultOf(err error) model.Result {
	switch {
	case err == nil:
		return model.Result{Outcome: model.Written}
	case errors.Is(err, proxy.ErrUnsent):
		return model.Result{Outcome: model.NotWritten, Reason: "it was not sent: the agent was away, or the call was dropped"}
	case errors.Is(err, proxy.ErrNoAnswer):
		return model.Result{Outcome: model.MaybeWritten, Reason: proxy.ErrNoAnswer.Error()}
	}
	return model.Result{Outcome: model.NotWritten, Reason: redact.Text(err.Error())}
}
