package core

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"
)

// reconcile plans for k, publishes its statuses and, under Run, queues its work.
func (e *Engine) reconcile(k key) plan {
	now := time.Now()
	p := e.world.plan(k, now)
	if p.synced != nil && !e.world.busy(k) {
		progress := e.track(k)
		progress.synced, progress.ref = p.synced, p.synced.decision.Service.Ref()
		progress.failures, progress.notBefore, progress.reaped = 0, time.Time{}, false
	}
	for _, status := range p.statuses {
		if len(status.Registered) > 0 {
			e.track(k).registered = status.Registered
		}
	}
	e.setStatuses(k, p.statuses, now)
	if progress := e.world.progressOf(k); len(p.statuses) == 0 && !progress.busy && p.write == nil && p.wake.IsZero() {
		delete(e.world.progress, k)
	}
	if e.loop != nil {
		e.loop.schedule(k, p, now)
	}
	return p
}

// reconcileAndUnblock also plans again for whatever waits on other services.
func (e *Engine) reconcileAndUnblock(keys ...key) {
	for _, k := range keys {
		e.reconcile(k)
		if parent, isSidecar := strings.CutSuffix(string(k), sidecarSuffix); isSidecar {
			e.reconcile(key(parent))
		} else {
			e.reconcile(k + sidecarSuffix)
		}
	}
	if e.loop != nil {
		for _, k := range slices.Sorted(maps.Keys(e.loop.blocked)) {
			e.reconcile(k)
		}
	}
	e.announce()
}

func (e *Engine) reconcileAll() {
	keys := slices.AppendSeq(e.world.keys(), maps.Keys(e.statuses))
	slices.Sort(keys)
	for _, k := range slices.Compact(keys) {
		e.reconcile(k)
	}
	e.announce()
}

func (e *Engine) setStatuses(k key, statuses []Status, now time.Time) {
	old := slices.Clone(e.statuses[k])
	for i := range statuses {
		status := &statuses[i]
		status.Since = now
		var before Status
		if j := slices.IndexFunc(old, func(s Status) bool { return s.Source == status.Source }); j >= 0 {
			before = old[j]
			old = slices.Delete(old, j, j+1)
		}
		if before.State == status.State {
			status.Since = before.Since
		}
		if before.State != status.State || before.Reason != status.Reason {
			e.logStatus(*status)
		} else if before.Entry == status.Entry && before.Decision == status.Decision && before.Provider == status.Provider &&
			before.RegisteredIn == status.RegisteredIn && reflect.DeepEqual(before.Registered, status.Registered) {
			continue
		}
		e.notifyStatus(*status)
	}
	for _, gone := range old {
		e.notifyStatus(Status{ID: gone.ID, Source: gone.Source, Provider: gone.Provider, State: StateGone, Since: now})
	}
	e.statuses[k] = statuses
	if len(statuses) == 0 {
		delete(e.statuses, k)
	}
}

func (e *Engine) notifyStatus(status Status) {
	for _, o := range e.opts.Observers {
		if o.Status != nil {
			o.Status(status)
		}
	}
}
