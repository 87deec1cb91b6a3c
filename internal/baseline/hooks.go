package baseline

import (
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
)

// releasePrefix starts the names of a release's hooks on a member. A release's baseline has them without it.
const releasePrefix = "fleet/"

// Known returns the baseline as [hooks.NewBaseline] takes it, sorted.
func (f *File) Known() []hooks.Known {
	var all []hooks.Known
	for _, s := range f.services() {
		k := hooks.Known{Service: s.Service, Namespace: s.Namespace, Unseen: s.isUnseen}
		for _, e := range s.entries {
			k.Violations = append(k.Violations, hooks.KnownViolation{Hook: e.Hook, Message: e.Message})
		}
		all = append(all, k)
	}
	return all
}

func entryOf(v model.Violation) Entry {
	hook := strings.TrimPrefix(v.Hook, releasePrefix)
	return Entry{Name: NewName(v.Service, v.Namespace), Hook: hook, Message: v.Message}
}

// Add takes in violations, and the names of which an instance has no known submission. It drops nothing.
// A violation of any other name is taken to come from a submission.
func (f *File) Add(violations []model.Violation, unseen []Name) (changes Changes) {
	for _, name := range unseen {
		name = NewName(name.Service, name.Namespace)
		isNew := f.putUnseen(name)
		if isNew {
			changes.Unseen = append(changes.Unseen, name)
		}
	}
	for _, v := range violations {
		e := entryOf(v)
		isNew := f.put(e, !f.unseen[e.Name])
		if isNew {
			changes.Added = append(changes.Added, e)
		}
	}
	changes.sort()
	return changes
}

// Changes are what was done to a baseline. Each list is sorted.
type Changes struct {
	Added   []Entry `json:"added"`
	Dropped []Entry `json:"dropped"`
	// Unseen are the names that have gained that mark, and Narrowed those that have lost it.
	Unseen   []Name `json:"unseen"`
	Narrowed []Name `json:"narrowed"`
}

// IsEmpty reports whether the baseline is as it was.
func (c Changes) IsEmpty() bool {
	return len(c.Added)+len(c.Dropped)+len(c.Unseen)+len(c.Narrowed) == 0
}

func (c Changes) sort() {
	slices.SortFunc(c.Added, Entry.compare)
	slices.SortFunc(c.Dropped, Entry.compare)
	slices.SortFunc(c.Unseen, Name.compare)
	slices.SortFunc(c.Narrowed, Name.compare)
}
