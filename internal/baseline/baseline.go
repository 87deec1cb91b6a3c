// Package baseline reads, writes and updates baseline.hcl: the violations that ratchet tolerates.
// docs/baseline.md describes the format.
package baseline

import (
	"cmp"
	"maps"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
)

// FileName is the name of the file, which lies beside a configuration file.
const FileName = "baseline.hcl"

// Name is a service's name in its namespace, which is empty for the default one.
type Name struct {
	Service   string `json:"service"`
	Namespace string `json:"namespace,omitempty"`
}

// NewName takes either spelling of the default namespace.
func NewName(service, namespace string) Name {
	return Name{Service: service, Namespace: model.NewScopedID(namespace, service).Namespace}
}

func (n Name) String() string { return model.NewScopedID(n.Namespace, n.Service).String() }

func (n Name) compare(other Name) int {
	return cmp.Or(cmp.Compare(n.Namespace, other.Namespace), cmp.Compare(n.Service, other.Service))
}

// Entry is one known violation.
type Entry struct {
	Name
	Hook    string `json:"hook"`
	Message string `json:"message"`
}

func (e Entry) compare(other Entry) int {
	return cmp.Or(e.Name.compare(other.Name), cmp.Compare(e.Hook, other.Hook), cmp.Compare(e.Message, other.Message))
}

// File is the content of a baseline. The zero value is an empty one.
type File struct {
	// Exists is set if it was read from a file.
	Exists bool

	// entries are true if only a submission showed them, so that the catalog cannot show them to be mended.
	entries map[Entry]bool
	// unseen are the names of which an instance ran whose submission was not known.
	unseen map[Name]bool
}

// IsEmpty reports whether the baseline tolerates nothing.
func (f *File) IsEmpty() bool { return len(f.entries)+len(f.unseen) == 0 }

// Entries returns the known violations, sorted.
func (f *File) Entries() []Entry { return slices.SortedFunc(maps.Keys(f.entries), Entry.compare) }

// Unseen returns the names that are marked unseen, sorted.
func (f *File) Unseen() []Name { return slices.SortedFunc(maps.Keys(f.unseen), Name.compare) }

// put reports whether the entry is new. It leaves an old one as it is.
func (f *File) put(e Entry, isSubmitted bool) (isNew bool) {
	if _, has := f.entries[e]; has {
		return false
	}
	if f.entries == nil {
		f.entries = map[Entry]bool{}
	}
	f.entries[e] = isSubmitted
	return true
}

// putUnseen reports whether the mark is new.
func (f *File) putUnseen(name Name) (isNew bool) {
	if f.unseen[name] {
		return false
	}
	if f.unseen == nil {
		f.unseen = map[Name]bool{}
	}
	f.unseen[name] = true
	return true
}

// service is all that a file has on one name.
type service struct {
	Name
	isUnseen bool
	entries  []Entry
}

// services are sorted, and so are their entries.
func (f *File) services() []service {
	byName := map[Name][]Entry{}
	for name := range f.unseen {
		byName[name] = nil
	}
	for e := range f.entries {
		byName[e.Name] = append(byName[e.Name], e)
	}
	all := make([]service, 0, len(byName))
	for name, entries := range byName {
		slices.SortFunc(entries, Entry.compare)
		all = append(all, service{Name: name, isUnseen: f.unseen[name], entries: entries})
	}
	slices.SortFunc(all, func(a, b service) int { return a.compare(b.Name) })
	return all
}
