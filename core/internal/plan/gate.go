package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// Ground is the reason for a removal. Each needs its own evidence.
type Ground int

// The grounds.
const (
	// Withdrawn: its source, read in full, has stopped declaring it.
	Withdrawn Ground = iota
	// Rejected: a check that is declared, and that the hooks have left out.
	Rejected
	// Replaced: it gives way to a successor under the same key, which the registry has accepted first.
	Replaced
	// Legacy: an unmarked service of a predecessor, which no source declares.
	Legacy
)

// Removal takes away a service with its sidecar, or one check. Only the gate puts one into a write.
type Removal struct {
	Ground Ground
	Of     *Observed
	// CheckID is empty for the whole service.
	CheckID string
	// FromCatalog is set if the registry has lost it already, and the catalog has missed that.
	FromCatalog bool

	// Ref finds the service, with its token. Sidecar is the one that goes with it, or nil, and SidecarRef finds that. The gate sets all three.
	Ref, SidecarRef model.Ref
	Sidecar         *Observed
}

// Why the gate refuses, where more than one rule says the same.
const (
	notOurs       = "kept, since registrar did not register it"
	waitsToRemove = "waiting to be removed"
	sharedSource  = "another program with the same owner and source may have registered it"
)

// mayBeAnothers reports whether a service that s does not declare may be one that another process does.
func (s *Source) mayBeAnothers(record *Record) bool { return s.Shared && record.Shrunk.IsZero() }

// remove is the removal gate: every removal of a service, a sidecar or a check passes here.
// It adds r, which is about record, to w, or says why not. by is the declaration whose
// write this is, or nil if the key is not declared.
func (p *planner) remove(w *Write, record *Record, r Removal, by *Desired) (refusal string) {
	if objection := p.leaderObjection(w.Provider, record, r); objection != "" {
		return objection
	}
	if objection := p.objection(w.Provider, record, r, by); objection != "" {
		return objection
	}
	if !p.registry(w.Provider).Usable() {
		return fmt.Sprintf("%s, until %s can be read", waitsToRemove, w.Provider)
	}
	w.Source = cmp.Or(w.Source, r.Of.Marks.Source)

	// An agent removes a sidecar with its parent, so the sidecar must pass too.
	sidecar := p.Sidecar.In(w.Provider).Observed
	if record == p.Record && r.CheckID == "" && !r.FromCatalog && sidecar != nil && sidecar.Parent == r.Of.Service.ID {
		along := Removal{Ground: Withdrawn, Of: sidecar}
		if r.Ground == Replaced && len(by.Judgement.Targets) > 1 {
			along.Ground = Replaced
		}
		if objection := p.objection(w.Provider, p.Sidecar, along, by); objection != "" {
			return fmt.Sprintf("its sidecar %q would go with it, and is %s", sidecar.Service.ID, objection)
		}
		r.Sidecar = sidecar
		r.SidecarRef = w.cover(p.Sidecar, withToken(sidecar.Service.Ref(), p.tokenToRemove(p.Sidecar, by)))
	}
	covered := w.cover(record, withToken(r.Of.Service.Ref(), p.tokenToRemove(record, by)))
	r.Ref = withToken(r.Of.Service.Ref(), covered.Token)
	w.Removals = append(w.Removals, r)
	return ""
}

// tokenToRemove picks the token for a removal. The one that registered the instance may since
// have been revoked, so every other try uses registrar's own, or for a sidecar its parent's.
func (p *planner) tokenToRemove(record *Record, by *Desired) model.Secret {
	var fallback model.Secret
	if record == p.Sidecar && by != nil {
		fallback = by.Entry.Service.Token
	}
	if p.Record.Attempt.Failures%2 == 1 {
		return fallback
	}
	return cmp.Or(record.Attempt.Ref.Token, fallback)
}

// objection says what evidence r lacks, or is empty.
func (p *planner) objection(registry string, record *Record, r Removal, by *Desired) string {
	adopted := by != nil && p.Adopt && r.Of.Marks.Owner == ""
	switch {
	case r.Ground == Legacy:
		return p.legacyObjection(record, r.Of)
	case !p.Owns(r.Of) && !adopted:
		return notOurs
	case r.Ground == Replaced:
		return ""
	case r.CheckID != "" && !mayRemoveCheck(r):
		return notOurs
	case r.Ground == Rejected:
		return ""
	case r.CheckID == "" && len(record.Desired) > 0:
		return "kept, since it is declared at " + record.Desired[0].Entry.Place()
	case r.CheckID == "" && len(record.AsSidecar) > 0 && by == nil:
		return "kept, since it is declared as a sidecar at " + record.AsSidecar[0].Entry.Place()
	}

	source := p.Source(r.Of.Marks.Source)
	if by != nil {
		source = by.Source
	}
	switch {
	case source == nil:
		return "kept, since this process does not run its source"
	case !source.isSureOf(record.Key):
		return "kept, since its source " + source.whyUnsure()
	case by == nil && source.mayBeAnothers(record):
		return "kept, since " + sharedSource
	case source.Keep && by == nil:
		return "kept because pruning is off"
	case r.CheckID != "": // a check cannot move without its service
		return p.delayObjection(record, source, "its source")
	}
	from := cmp.Or(p.Source(r.Of.Marks.Source), source)
	if objection := p.otherSourceObjection(record, from); objection != "" {
		return objection
	}
	if by == nil {
		if objection := p.successorObjection(registry, r.Of, source); objection != "" {
			return objection
		}
	}
	objection := p.delayObjection(record, source, "its source")
	for _, peer := range p.Sources {
		if objection == "" && peer.isPeerOf(from) {
			objection = p.delayObjection(record, peer, fmt.Sprintf("source %q", peer.Name))
		}
	}
	return objection
}

// delayObjection keeps a record until the silence of a source, which it calls by name, has lasted long enough.
func (p *planner) delayObjection(record *Record, source *Source, name string) string {
	due := source.withdrawsAt(record)
	p.wakeAt(due)
	switch {
	case !due.After(p.Now):
		return ""
	case due.Equal(source.BrakedUntil):
		return fmt.Sprintf("%s, for %s, since %s has withdrawn over half of its services",
			waitsToRemove, source.MassRemovalDelay, name)
	}
	return fmt.Sprintf("%s, until %s has been without it for %s", waitsToRemove, name, source.RemovalDelay)
}

// legacyObjection asks every source, since any of them may yet declare the ID.
func (p *planner) legacyObjection(record *Record, of *Observed) string {
	hasPrefix := slices.ContainsFunc(p.LegacyPrefixes, func(prefix string) bool { return strings.HasPrefix(of.Service.ID, prefix) })
	if of.Marks.Owner != "" || record.Key.Node != "" || !hasPrefix || len(record.Desired)+len(record.AsSidecar) > 0 || len(p.Sources) == 0 {
		return notOurs
	}
	if p.unplacedNamesake() != nil {
		return waitsToRemove
	}
	for _, source := range p.Sources {
		if due := source.withdrawsAt(record); !source.isSureOf(record.Key) || due.After(p.Now) {
			p.wakeAt(due)
			return waitsToRemove
		}
	}
	return ""
}

// withdrawsAt is when the silence of a source that is sure of a record has lasted long enough to count.
func (s *Source) withdrawsAt(record *Record) time.Time {
	return slices.MaxFunc([]time.Time{s.CompleteSince.Add(s.RemovalDelay), record.Shrunk.Add(s.RemovalDelay), s.BrakedUntil}, time.Time.Compare)
}

// isSureOf is false if the source knows nothing of the ID or of its parent, or was read in part and has not seen it go.
func (s *Source) isSureOf(key model.Key) bool {
	return (s.Complete || s.Withdrawn.has(key)) && !s.Unknown.has(key)
}

// whyUnsure completes a sentence about a source that is not sure of an ID.
func (s *Source) whyUnsure() string {
	switch {
	case s.Reported.IsZero():
		return "has not reported yet"
	case s.Complete:
		return "cannot tell whether it still has this ID"
	}
	return "could not be read in full"
}

// mayRemoveCheck is true of checks with our fingerprint, and of those that the agent gave our
// sidecar. Foreign checks and maintenance mode have neither.
func mayRemoveCheck(r Removal) bool {
	of := *r.Of
	// It may have been a sidecar before the agent lost it, or before a write that gave it checks of its own and was cut short.
	if parent, ok := model.ParentID(of.Service.ID); ok && (r.FromCatalog || slices.ContainsFunc(of.Checks, isOwnCheck)) {
		of.Parent = cmp.Or(of.Parent, parent)
	}
	state, _ := of.Check(r.CheckID)
	return isOwnCheck(state) || isAutomatic(&of, state)
}
