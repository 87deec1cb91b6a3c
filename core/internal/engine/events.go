package engine

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/logs"
	"github.com/policy-registrar/registrar/internal/support/outbox"
)

const (
	// lastWords is how long a stalled log or observer may delay the engine's end.
	lastWords = 5 * time.Second
	// An observer counts as stalled after stallTime in one call. Each further event then counts as eventBytes.
	stallTime, eventBytes = 10 * time.Second, 1 << 10
)

// events tells observers and the log what has happened. Its methods are called under
// the engine's lock, and only post to the outboxes.
type events struct {
	observers []model.Observer
	// logger is nil except under Run: Plan and Apply return a report instead.
	logger             hclog.Logger
	observing, logging outbox.Outbox
	// isDropping is set while stalled observers miss events.
	isDropping bool
}

func newEvents(observers []model.Observer) *events {
	v := &events{observers: observers}
	v.logging.Resumed = func(refused int) {
		v.logger.Error("the log is being read again, and has a gap", "dropped", refused)
	}
	return v
}

// close waits for what has been posted. It is called without the lock.
func (v *events) close() {
	ctx, cancel := context.WithTimeout(context.Background(), lastWords)
	defer cancel()
	_ = errors.Join(v.observing.Flush(ctx), v.logging.Flush(ctx)) // there is nobody left to tell
}

func (v *events) tell(call func(model.Observer)) {
	if len(v.observers) == 0 {
		return
	}
	tellAll := func() {
		for _, o := range v.observers {
			call(o)
		}
	}
	// Observers that keep working miss nothing, however large a burst is.
	if spent, isBusy := v.observing.Busy(); !isBusy || spent < stallTime {
		v.observing.Post(tellAll)
		v.isDropping = false
		return
	}
	isQueued := v.observing.Offer(eventBytes, tellAll)
	if !isQueued && !v.isDropping {
		v.error("an observer has stalled; events are dropped until it returns")
	}
	v.isDropping = !isQueued
}

func (v *events) log(level hclog.Level, message string, args ...any) {
	if logger := v.logger; logger != nil {
		v.logging.Offer(len(message)+len(fmt.Sprint(args...)), func() { logger.Log(level, message, args...) })
	}
}

func (v *events) info(message string, args ...any)  { v.log(hclog.Info, message, args...) }
func (v *events) warn(message string, args ...any)  { v.log(hclog.Warn, message, args...) }
func (v *events) error(message string, args ...any) { v.log(hclog.Error, message, args...) }

// status reports a change, if there is one. Failed writes have been logged as they happened.
func (v *events) status(before, now model.Status, writeFailed bool) {
	restated := before.State != now.State || before.Reason != now.Reason
	if restated && now.State != model.StateGone && v.logger != nil {
		args := []any{"id", now.ScopedID().String(), "source", now.Source, "reason", now.Reason}
		if now.Entry != nil {
			args = append(args, "origin", now.Entry.Place())
		}
		level := hclog.Debug
		switch now.State {
		case model.StateDenied, model.StateRetained, model.StateConflict, model.StateOrphaned:
			level = hclog.Warn
		case model.StateFailing:
			if !writeFailed || now.Decision != nil && now.Decision.Verdict == model.Error {
				level = hclog.Error
			}
		}
		v.log(level, "service "+string(now.State), args...)
	}
	if restated || before.Entry != now.Entry || before.Decision != now.Decision || before.Provider != now.Provider || before.Unconfirmed != now.Unconfirmed ||
		before.RegisteredIn != now.RegisteredIn || !reflect.DeepEqual(before.Registered, now.Registered) {
		v.tell(func(o model.Observer) {
			if o.Status != nil {
				o.Status(now)
			}
		})
	}
}

func (v *events) decision(source model.SourceInfo, before, d *model.Decision) {
	for _, m := range logs.Added(before.Warnings, d.Warnings) {
		v.warn("policy warning", "id", d.ScopedID().String(), "hook", m.Hook, "message", m.Message)
	}
	for _, m := range logs.Added(before.DryRun, d.DryRun) {
		v.info("dry run", "id", d.ScopedID().String(), "hook", m.Hook, "message", m.Message)
	}
	for _, r := range logs.Added(before.RejectedChecks, d.RejectedChecks) {
		v.warn("check rejected", "id", d.ScopedID().String(), "check", r.ID, "hook", r.Hook, "reason", r.Reason)
	}
	v.tell(func(o model.Observer) {
		if o.Decision != nil {
			o.Decision(source, *d)
		}
	})
}

func (v *events) problems(source string, before, now []model.Problem) {
	for _, p := range logs.Added(before, now) {
		if p.Warning {
			v.warn(p.String(), "source", source)
		} else {
			v.error(p.String(), "source", source)
		}
	}
	if len(before) > 0 && len(now) == 0 {
		v.info("source has no more problems", "source", source)
	}
}

var pastTense = map[model.Op]string{model.OpRegister: "registered", model.OpUpdate: "updated", model.OpDeregister: "deregistered"}

func (v *events) wrote(w *plan.Write, took time.Duration) {
	message := pastTense[w.Op]
	if w.Drift {
		message = "repaired"
	} else if w.FromCatalog() {
		message = "removed from the catalog what the agent had removed in vain"
	}
	v.info(message, "id", w.ScopedID().String(), "provider", w.Provider)
	v.write(w.Action, took)
}

func (v *events) writeFailed(w *plan.Write, err error, failures int, took time.Duration) {
	switch {
	case errors.Is(err, model.ErrUnavailable): // the listing reports an outage
	case w.Has(plan.Legacy):
		v.log(hclog.Debug, "could not remove a legacy service", "id", w.ScopedID().String(), "error", err)
	case logs.Worthwhile(failures):
		v.error("write failed", "op", w.Op, "id", w.ScopedID().String(), "attempts", failures, "error", err)
	}
	action := w.Action
	action.Error, action.Unsure = err.Error(), !hadNoEffect(err)
	v.write(action, took)
}

func (v *events) write(action model.Action, took time.Duration) {
	v.tell(func(o model.Observer) {
		if o.Write != nil {
			o.Write(action, took)
		}
	})
}

func (v *events) applied(action model.Action, took time.Duration, done, total int) {
	v.write(action, took)
	v.tell(func(o model.Observer) {
		if o.Progress != nil {
			o.Progress(done, total)
		}
	})
}

func (v *events) synced(status model.ProviderStatus, took time.Duration) {
	v.tell(func(o model.Observer) {
		if o.Sync != nil {
			o.Sync(status, took)
		}
	})
}

func (v *events) health(now model.Observation, before model.Health) {
	v.tell(func(o model.Observer) {
		if o.Health != nil {
			o.Health(now, before)
		}
	})
}

func (v *events) catalog(registry string, before, now error) {
	switch {
	case (now == nil) == (before == nil):
	case now == nil:
		v.info("the catalog can be read again", "provider", registry)
	case errors.Is(now, errors.ErrUnsupported):
		v.info("a catalog that stops following the agent will go unnoticed", "provider", registry, "reason", now)
	default:
		v.error("cannot read the catalog", "provider", registry, "error", now)
	}
}
