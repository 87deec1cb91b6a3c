package engine

import (
	"cmp"
	"maps"
	"slices"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
)

// A declaration's namespace is known only once it has been judged: the registry's default applies
// to it, and hooks may set another. So it starts under its submitted key, and then moves.

func inDefaultNamespace(key model.Key) model.Key {
	key.Namespace = ""
	return key
}

// inEveryNamespace returns the records with the ID of a key.
func (e *Engine) inEveryNamespace(key model.Key) (records []*record) {
	key = inDefaultNamespace(key)
	if r := e.records[key]; r != nil {
		records = append(records, r)
	}
	return append(records, slices.SortedFunc(maps.Keys(e.elsewhere[key]), compareRecords)...)
}

// namesakes returns the records with r's ID in other namespaces.
func (e *Engine) namesakes(r *record) []*record {
	if len(e.elsewhere) == 0 {
		return nil
	}
	return slices.DeleteFunc(e.inEveryNamespace(r.Key), func(other *record) bool { return other == r })
}

// keyOf returns the key of an entry in a namespace.
func (e *Engine) keyOf(entry *model.Entry, namespace string) model.Key {
	if entry.Service.Namespace != namespace {
		entry = new(*entry)
		entry.Service.Namespace = namespace
	}
	if r := e.registries[cmp.Or(entry.Provider, model.DefaultProvider)]; r != nil {
		return r.adapter.Key(entry)
	}
	return model.NewKey("", namespace, cmp.Or(entry.Service.ID, entry.Service.Name))
}

// namespaceOf returns where an entry of a source belongs for now: with its last version, if it had one.
func (e *Engine) namespaceOf(s *plan.Source, entry *model.Entry) string {
	if len(e.elsewhere) == 0 && entry.Service.Namespace == "" {
		return ""
	}
	for _, r := range e.inEveryNamespace(e.keyOf(entry, "")) {
		for _, d := range r.Desired {
			if d.Source == s && d.Entry.Origin == entry.Origin && d.Submitted.Namespace == entry.Service.Namespace {
				return d.Namespace
			}
		}
	}
	return entry.Service.Namespace
}

// follow moves a declaration of r to the namespace of its judgement. One that got an error says nothing of that.
func (e *Engine) follow(r *record, d *plan.Desired) {
	decision := d.Judgement.Decision
	if admit.CauseOf(*decision) == admit.HookFailed || !slices.Contains(r.Desired, d) {
		return
	}
	d.Namespace = decision.Service.Namespace
	if to := e.record(e.keyOf(d.Entry, d.Namespace)); to != r {
		e.replaceDesired(r, []*plan.Desired{d}, nil)
		e.replaceDesired(to, nil, []*plan.Desired{d})
	}
}
