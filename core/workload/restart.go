package workload

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

const pollInterval = time.Second

// watch follows one check that has a restart policy.
type watch struct {
	policy   model.RestartPolicy
	interval time.Duration
	// Failures count from trustFrom on. failingSince is zero while the check is healthy.
	trustFrom, failingSince time.Time
	// spent is set from a restart until the check is healthy or its workload is registered anew.
	spent bool
}

// arm starts the grace period. It lasts one probe at least, because a new check
// is critical before it has ever run.
func (w *watch) arm() {
	w.spent, w.failingSince = false, time.Time{}
	w.trustFrom = time.Now().Add(max(w.policy.Grace, w.interval+pollInterval))
}

// distrust forgets a failure that cannot be seen any more, or that an outage of
// the provider may have caused, and waits for a fresh probe.
func (w *watch) distrust() {
	w.failingSince = time.Time{}
	if fresh := time.Now().Add(w.interval + pollInterval); fresh.After(w.trustFrom) {
		w.trustFrom = fresh
	}
}

// observe reports whether the check has now failed for its limit.
func (w *watch) observe(status model.Health) bool {
	now := time.Now()
	switch {
	case status == "":
		w.distrust()
	case status == model.Passing || status == model.Warning && w.policy.IgnoreWarnings:
		w.spent, w.failingSince = false, time.Time{}
	case !w.spent && !now.Before(w.trustFrom):
		if w.failingSince.IsZero() {
			w.failingSince = now
		}
		return now.Sub(w.failingSince) >= time.Duration(w.policy.Limit-1)*w.interval
	}
	return false
}

func (m *Monitor) updateWatches(s *monitored, checks []model.Check, previous *model.Entry) {
	watches := map[string]*watch{}
	for _, c := range checks {
		policy := s.entry.RestartOn[c.ID]
		if policy.Limit <= 0 || s.entry.Restarter == nil {
			continue
		}
		w := s.watches[c.ID]
		if w == nil || w.policy != policy || w.interval != intervalOf(c) || w.spent && !sameRestarter(previous.Restarter, s.entry.Restarter) {
			w = &watch{policy: policy, interval: intervalOf(c)}
			w.arm()
		}
		watches[c.ID] = w
	}
	s.watches = watches
	if len(watches) > 0 && !m.polling[s.provider] {
		provider := s.provider
		m.polling[provider] = true
		m.workers.Go(func() { m.poll(provider) })
	}
}

func sameRestarter(a, b model.Restarter) bool { return !reflect.ValueOf(b).Comparable() || a == b }

// poll reads all of a provider's checks at once, for as long as any is watched.
func (m *Monitor) poll(provider string) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for watching := true; watching; {
		select {
		case <-m.active.Done():
			return
		case <-ticker.C:
		}
		statuses := map[model.ScopedID]model.Health{}
		if checks, err := m.health(provider).Checks(m.active); err == nil { // otherwise every status is unknown
			for _, c := range checks {
				statuses[model.NewScopedID(c.Namespace, c.ID)] = c.Status
			}
		}
		watching = m.judge(provider, statuses)
	}
}

func (m *Monitor) judge(provider string, statuses map[model.ScopedID]model.Health) (watching bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for key, s := range m.services {
		if s.provider != provider {
			continue
		}
		for _, id := range slices.Sorted(maps.Keys(s.watches)) {
			status := cmp.Or(statuses[key.id.With(id)], statuses[model.NewScopedID("", id)]) // not every provider names the namespace of a check
			if script := s.scripts[id]; script != nil && script.unheard.Load() {
				status = ""
			}
			watching = true
			failing := s.watches[id].observe(status)
			if failing && m.active.Err() == nil {
				m.restart(key.source, s.entry, fmt.Sprintf("check %q is %s", id, status))
			}
		}
	}
	m.polling[provider] = watching
	return watching
}

// restart spends every watch of the entry's origin, since its checks fail together.
func (m *Monitor) restart(source string, entry *model.Entry, reason string) {
	for key, s := range m.services {
		if key.source == source && s.entry.Origin == entry.Origin {
			for _, w := range s.watches {
				w.arm()
				w.spent = true
			}
		}
	}
	m.opts.Logger.Warn("restarting", "origin", entry.Origin, "reason", reason)
	m.workers.Go(func() {
		if err := entry.Restarter.Restart(m.life, reason); err != nil {
			m.opts.Logger.Error("restart failed", "origin", entry.Origin, "error", err)
		}
	})
}
