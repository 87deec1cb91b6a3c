package core

import (
	"errors"
	"slices"
)

// The engine logs only under Run. Plan and Apply return a report instead.

func (e *Engine) logStatus(s Status) {
	if e.loop == nil {
		return
	}
	args := []any{"id", s.ID, "source", s.Source, "reason", s.Reason}
	if s.Entry != nil {
		args = append(args, "origin", s.Entry.Place())
	}
	switch s.State {
	case StateDenied, StateRetained, StateConflict, StateOrphaned:
		e.log.Warn("service "+string(s.State), args...)
	case StateFailing:
		if s.Decision != nil && s.Decision.Verdict == Error || e.world.progressOf(keyOf(s.ID)).failures == 0 { // failed writes are logged as they happen
			e.log.Error("service failing", args...)
		}
	default:
		e.log.Debug("service "+string(s.State), args...)
	}
}

func (e *Engine) logProblems(source *sourceState, known []Problem) {
	for _, p := range source.Problems {
		switch {
		case slices.Contains(known, p):
		case p.Warning:
			e.log.Warn(p.String(), "source", source.Name)
		default:
			e.log.Error(p.String(), "source", source.Name)
		}
	}
	if len(known) > 0 && len(source.Problems) == 0 {
		e.log.Info("source has no more problems", "source", source.Name)
	}
}

func (e *Engine) logDecision(previous *judgement, d *Decision) {
	if e.loop == nil {
		return
	}
	var known Decision
	if previous != nil {
		known = *previous.decision
	}
	for _, m := range d.Warnings {
		if !slices.Contains(known.Warnings, m) {
			e.log.Warn("policy warning", "id", d.ID, "hook", m.Hook, "message", m.Message)
		}
	}
	for _, m := range d.DryRun {
		if !slices.Contains(known.DryRun, m) {
			e.log.Info("dry run", "id", d.ID, "hook", m.Hook, "message", m.Message)
		}
	}
	for _, r := range d.RejectedChecks {
		if !slices.Contains(known.RejectedChecks, r) {
			e.log.Warn("check rejected", "id", d.ID, "check", r.ID, "hook", r.Hook, "reason", r.Reason)
		}
	}
}

func (e *Engine) logCatalog(h *holdings, err error) {
	switch {
	case (err == nil) == (h.CatalogErr == nil):
	case err == nil:
		e.log.Info("the catalog can be read again", "provider", h.Name)
	case errors.Is(err, errors.ErrUnsupported):
		e.log.Info("a catalog that stops following the agent will go unnoticed", "provider", h.Name, "reason", err)
	default:
		e.log.Error("cannot read the catalog", "provider", h.Name, "error", err)
	}
}

// worthLogging picks the first of a run of failures, and then ever fewer: 10, 100, 1000.
func worthLogging(failures int) bool {
	for failures >= 10 && failures%10 == 0 {
		failures /= 10
	}
	return failures == 1
}
