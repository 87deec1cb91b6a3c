package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// A service that seems withdrawn may have moved: to another source, namespace or node.

// firstReportWait bounds the wait for a source that is no peer, so that one which hangs stops no other's removals.
const firstReportWait = 10 * time.Second

// isEdited is false for containers and workloads, which are withdrawn when their processes end.
// No mistake in a file may keep those registered.
func (s *Source) isEdited() bool { return s.Kind != "docker" && s.Kind != "workload" }

// isPeerOf reports whether people edit both sources, and so may move a declaration from one to the other.
func (s *Source) isPeerOf(other *Source) bool { return s.isEdited() && other.isEdited() }

// otherSourceObjection keeps what a source has withdrawn until each of its peers is sure not to declare it.
// Any other source counts only if it is known to have the ID, or is about to make its first report.
func (p *planner) otherSourceObjection(record *Record, from *Source) string {
	wasSeenToEnd := !from.isEdited() && record.Shrunk.After(from.CompleteSince)
	for _, other := range p.Sources {
		if other == from || other.isSureOf(record.Key) {
			continue
		}
		mayHaveIt := other.isPeerOf(from) || other.Unknown.has(record.Key) || other.Dropped.has(record.Key)
		due := other.Started.Add(firstReportWait)
		if !mayHaveIt && !wasSeenToEnd && other.Reported.IsZero() && due.After(p.Now) {
			p.wakeAt(due)
			mayHaveIt = true
		}
		if mayHaveIt {
			return fmt.Sprintf("kept, since it may have moved to source %q, which %s", other.Name, other.whyUnsure())
		}
	}
	return ""
}

// successorObjection keeps a withdrawn service while a declaration of its ID elsewhere may be meant to replace it.
func (p *planner) successorObjection(registry string, old *Observed, source *Source) string {
	for _, other := range p.Namesakes {
		for _, d := range other.Desired {
			if !p.awaitsSuccessor(registry, old, source, other, d) {
				continue
			}
			id := model.NewScopedID(other.Key.Namespace, old.Service.ID).On(other.Key.Node)
			awaited := "is registered"
			if p.Owns(other.In(d.Registry()).Observed) {
				awaited = "is healthy"
			}
			return fmt.Sprintf("kept until %s %s, which is declared at %s and may be meant in its place", id, awaited, d.Entry.Place())
		}
	}
	if d := p.unplacedNamesake(); d != nil {
		return "kept until hooks have given a namespace to the service that is declared at " + d.Entry.Place()
	}
	return ""
}

// awaitsSuccessor reports whether old must stay until d, a declaration of the other record, is registered.
// Many nodes use one ID, so a declaration that is refused keeps old only if the two seem to be one instance.
// Checks start afresh between an agent and a catalog, so there one that passes also stays while the new entry is critical.
func (p *planner) awaitsSuccessor(registry string, old *Observed, source *Source, other *Record, d *Desired) bool {
	target := p.registry(d.Registry())
	successor := other.In(d.Registry()).Observed
	isRegistered := p.Owns(successor)
	startsAfresh := (old.Key.Node == "") != (other.Key.Node == "")
	isDone := isRegistered && (!startsAfresh || old.Health() != model.Passing || successor.Health() != model.Critical)
	if d.Source != source && !d.Source.isPeerOf(source) || isDone {
		return false
	}
	if d.Judgement == nil || target == nil {
		return true
	}
	isSame := d.Source == source // on one node, hooks may have chosen another namespace for it
	if next := d.Judgement.Decision.Service; other.Key.Node != old.Key.Node {
		// The address of the old node is empty until that has been listed.
		from := cmp.Or(old.Service.Address, p.registry(registry).EnvironmentOf(old.Key).Node.Address)
		to := cmp.Or(next.Address, d.Judgement.Node.Address, target.EnvironmentOf(other.Key).Node.Address)
		isSame = next.Port == old.Service.Port && (from == to || from == "")
	}
	if isSame || isRegistered {
		return isSame
	}
	statuses := Next(Facts{Setting: p.Setting, Now: p.Now, Record: other}).Statuses
	state := statuses[slices.Index(other.Desired, d)].State
	return state != model.StateDenied && state != model.StateConflict
}

// Health is the worst status of the instance's checks.
func (o *Observed) Health() model.Health { return model.Observation{Checks: o.Checks}.Health() }

// unplacedNamesake returns a declaration of the ID on this node that hooks may yet put into this namespace, or nil.
func (p *planner) unplacedNamesake() *Desired {
	for _, other := range p.Namesakes {
		for _, d := range slices.Concat(other.Desired, other.AsSidecar) {
			isUnplaced := d.Judgement == nil || d.Judgement.Decision.Verdict == model.Error
			if isUnplaced && other.Key.Node == p.Record.Key.Node {
				return d
			}
		}
	}
	return nil
}
