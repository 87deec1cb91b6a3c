package gateway

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/admit"
)

// A refusal leaves no record, so the latest are remembered for whoever asks why a service is missing.
const maxRefusals, refusalLife = 256, time.Hour

type refusals struct {
	mu   sync.Mutex
	byID map[string]refused
}

type refused struct {
	status core.Status
	at     time.Time
}

// add returns the IDs that had to make room.
func (rs *refusals) add(status core.Status) (forgotten []string) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if old, ok := rs.byID[status.ID]; ok && old.status.State == status.State {
		status.Since = old.status.Since
	}
	rs.byID[status.ID] = refused{status, time.Now()}
	if len(rs.byID) > maxRefusals {
		oldest := slices.MinFunc(slices.Collect(maps.Values(rs.byID)), func(a, b refused) int { return a.at.Compare(b.at) })
		forgotten = append(forgotten, oldest.status.ID)
		delete(rs.byID, oldest.status.ID)
	}
	return forgotten
}

func (rs *refusals) remove(id string) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	delete(rs.byID, id)
}

func (rs *refusals) recent() map[string]core.Status {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	statuses := map[string]core.Status{}
	for id, r := range rs.byID {
		if time.Since(r.at) < refusalLife {
			statuses[id] = r.status
		}
	}
	return statuses
}

// Statuses returns the clients' services, with those that were lately refused.
func (g *Gateway) Statuses() []core.Status {
	statuses := g.refusals.recent()
	for _, r := range g.records.all() {
		if _, refusedSince := statuses[r.Submitted.ID]; !refusedSince {
			statuses[r.Submitted.ID] = r.status()
		}
	}
	return slices.Collect(maps.Values(statuses))
}

// Registered returns what the agent was last given under an ID, or nil.
func (g *Gateway) Registered(id string) *core.Service {
	if r := g.records.get(id); r != nil && !r.isHeld() {
		return &r.Admitted
	}
	return nil
}

func (r *record) status() core.Status {
	s := core.Status{
		ID: r.Submitted.ID, Source: core.GatewaySource, State: core.StateSynced, Reason: strings.TrimPrefix(cmp.Or(r.Reason, r.outdated), answers[admit.Denied].label), Since: r.Since,
		Entry: &core.Entry{Service: r.Submitted.WithoutTokens(), Origin: origin(r.Attributes)}, Decision: r.decision,
	}
	switch {
	case r.isHeld():
		s.State = core.StateHeld
	case r.State == retained || r.outdated != "" && !r.nudge:
		s.State = core.StateRetained
	case r.nudge:
		s.State = core.StatePending
	}
	return s
}

// noteRefusal reports a submission that would have become the record r.
func (g *Gateway) noteRefusal(r *record) {
	status := r.status()
	if r.isHeld() {
		status.State = core.StateDenied // even if invalid or not judged: it is over, so nothing is failing
	}
	forgotten := g.refusals.add(status)
	for _, id := range forgotten {
		if g.records.get(id) == nil {
			g.notify(core.Status{ID: id, Source: core.GatewaySource, State: core.StateGone})
		}
	}
	g.notify(status)
}

func (g *Gateway) notify(status core.Status) {
	for _, o := range g.Observers {
		if o.Status != nil {
			o.Status(status)
		}
	}
}

func (g *Gateway) notifyDecision(d core.Decision) {
	for _, o := range g.Observers {
		if o.Decision != nil {
			o.Decision(sourceInfo, d)
		}
	}
}
