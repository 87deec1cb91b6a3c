package core

import (
	"slices"
	"strings"
	"time"
)

// planUndeclared plans for an ID that no source declares. Removal needs
// evidence: our marks, and a complete snapshot of the source that they name.
func (w *world) planUndeclared(p *plan, k key, now time.Time) {
	for _, h := range w.providers {
		in := h.services[k]
		switch {
		case in == nil:
			w.planLeftover(p, h, k, now)
			continue
		case !h.ours(in):
			if p.write == nil && h.usable() && w.isLegacy(in) {
				p.write = w.removal(h, k)
				p.write.bestEffort = true
			}
			continue
		case in.marks.Sidecar:
			parent := key(strings.TrimSuffix(string(k), sidecarSuffix))
			if h.ours(h.services[parent]) || w.sidecarDeclared(k) {
				continue // it shares the fate of its parent
			}
		}

		status := Status{ID: in.service.ID, Source: in.marks.Source, Provider: h.Name, State: StateWithdrawn}
		if source := w.source(in.marks.Source); source == nil {
			status.State, status.Reason = StateOrphaned, "this process does not run its source"
		} else {
			counts, at := source.withdrawalCounts(k, now)
			p.wakeAt(at)
			switch {
			case !source.Complete || source.unknown[k]:
				status.Reason = "kept, since its source could not be read in full"
			case source.keep:
				status.Reason = "kept because pruning is off"
			default:
				status.Reason = "waiting to be removed"
				if counts && h.usable() && p.write == nil {
					p.write = w.removal(h, k)
				}
			}
		}
		p.statuses = append(p.statuses, status)
	}
}

// isLegacy reports whether in is a leftover of a predecessor. It waits for every
// source, since one of them may yet declare the ID.
func (w *world) isLegacy(in *instance) bool {
	return in.marks.Owner == "" &&
		slices.ContainsFunc(w.legacyPrefixes, func(prefix string) bool { return strings.HasPrefix(in.service.ID, prefix) }) &&
		len(w.sources) > 0 && !slices.ContainsFunc(w.sources, func(s *sourceState) bool { return !s.Complete })
}

func (w *world) removal(h *holdings, k key) *write {
	ref := h.services[k].service.Ref()
	ref.Token = w.progressOf(k).ref.Token
	return &write{
		Action: Action{Op: OpDeregister, ID: ref.ID, Provider: h.Name},
		reads:  []Ref{ref},
		calls:  []call{{verb: deregisterService, ref: ref}},
	}
}
