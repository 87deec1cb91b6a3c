package plan

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
)

// Write says how one service, with its sidecar, must change in one registry.
// The registry chooses the calls and their order.
type Write struct {
	model.Action
	// Covers are the instances that the write changes, as they were observed when it was planned.
	Covers []Cover
	// Parts are the service and then its sidecar. With Register they are sent whole,
	// and otherwise only their changed checks.
	Parts    []Part
	Register bool
	// Relabels is set if only the labels of a probed service change. Its checks then keep their timers.
	Relabels bool
	// Republish is set if the catalog has missed what the registry has, so that the registry must pass it on again.
	Republish bool
	// Statuses are TTL checks of the service to set, by ID and Status.
	Statuses []model.Check
	Removals []Removal
	// Generation is the registry's when the write was planned.
	Generation int
	// Version is what stands once the write has succeeded, or nil if it leaves that as it is.
	Version *Version
	// Source is whose service it is. It is set for a catalog.
	Source string
	// Stated is what the declaration says of its node in a catalog, which had the ListedAddress.
	Stated        model.Node
	ListedAddress string
}

// Cover is one instance that a write depends on.
type Cover struct {
	Key model.Key
	// Ref finds it as it is registered, or else as it will be.
	Ref      model.Ref
	Observed *Observed

	reservedBy *Record
}

// Part is one instance as it is to be.
type Part struct {
	model.Instance
	Key model.Key
	// New is set unless it is registered already, under the same spelling and in the same partition.
	New bool
	// SparesTTLs is set if its unchanged TTL checks should not be sent with it. That would restart
	// their timers, and so keep a dead service passing for as long as it is written again and again.
	SparesTTLs bool
	// Changed are those of its checks that are new or differ.
	Changed []model.Check
}

func (p *planner) newWrite(op model.Op, id, registry string) *Write {
	return &Write{Action: model.Action{Op: op, ID: id, Namespace: p.Record.Key.Namespace, Node: p.Record.Key.Node, Provider: registry}}
}

// cover makes w depend on a record, once, and returns the reference by which w finds it.
func (w *Write) cover(record *Record, ref model.Ref) model.Ref {
	if i := slices.IndexFunc(w.Covers, func(c Cover) bool { return c.Key == record.Key }); i >= 0 {
		return w.Covers[i].Ref
	}
	have := record.In(w.Provider).Observed
	if have != nil {
		ref = withToken(have.Service.Ref(), ref.Token)
	}
	w.Covers = append(w.Covers, Cover{Key: record.Key, Ref: ref, Observed: have, reservedBy: record.ReservedBy})
	return ref
}

func withToken(ref model.Ref, token model.Secret) model.Ref {
	ref.Token = token
	return ref
}

// Has reports whether w removes anything on a ground.
func (w *Write) Has(ground Ground) bool {
	return slices.ContainsFunc(w.Removals, func(r Removal) bool { return r.Ground == ground })
}

// FromCatalog reports whether w only takes from the catalog what the registry has lost.
func (w *Write) FromCatalog() bool {
	return slices.ContainsFunc(w.Removals, func(r Removal) bool { return r.FromCatalog })
}

// Signature is the same for two repairs or withdrawals that do the same. It is empty for
// other writes, which are never held back for being needed again.
func (w *Write) Signature() string {
	if w.Op == model.OpRegister || w.FromCatalog() || !w.Drift && !w.Has(Withdrawn) {
		return ""
	}
	return strings.Join(append([]string{w.Provider, string(w.Op)}, w.paths()...), " ")
}

func (w *Write) paths() (paths []string) {
	for _, c := range w.Changes {
		paths = append(paths, c.Path)
	}
	return paths
}

// Result returns what the registry has under a covered key once w has succeeded, given what it had.
func (w *Write) Result(key model.Key, before *Observed) *Observed {
	var service *model.Service
	checks := map[model.Key]model.CheckState{}
	if before != nil {
		service = &before.Service
		for _, c := range before.Checks {
			checks[key.With(c.ID)] = c
		}
	}
	for _, r := range w.Removals {
		switch {
		case r.FromCatalog:
		case r.Of.Key == key && r.CheckID != "":
			delete(checks, key.With(r.CheckID))
		case r.Of.Key == key, r.Sidecar != nil && r.Sidecar.Key == key:
			service = nil
			clear(checks)
		}
	}
	for _, part := range w.Parts {
		if part.Key != key {
			continue
		}
		sent := part.Changed
		if w.Register {
			service, sent = &part.Service, slices.Concat(part.Service.Checks, admit.AutomaticChecks(part.Instance))
		}
		for _, c := range sent { // a check that is sent again keeps its status
			status := cmp.Or(checks[key.With(c.ID)].Status, c.Status, model.Critical)
			checks[key.With(c.ID)] = model.CheckState{ID: c.ID, Name: c.Name, ServiceID: part.Service.ID, Namespace: part.Service.Namespace, Type: c.Type, Notes: c.Notes, Status: status}
		}
	}
	for _, c := range w.Statuses {
		if state, ok := checks[key.With(c.ID)]; ok {
			state.Status = c.Status
			checks[key.With(c.ID)] = state
		}
	}
	if service == nil {
		return nil
	}
	result := Observe(key, *service, slices.Collect(maps.Values(checks)))
	if before != nil && before.Node != nil {
		result.Node = new(before.Node.With(w.Stated))
	}
	return result
}
