package fleet

import (
	"cmp"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
)

// Additions are what `fleet apply` adds to a release's baseline, so that ratchet refuses nothing that runs.
type Additions struct {
	Violations []Violation `json:"violations"`
	// Unseen are the services that a new ratchet hook may deny for what the catalog does not show.
	Unseen []ServiceName `json:"unseen"`
}

// IsEmpty reports whether there is nothing to add.
func (a Additions) IsEmpty() bool { return len(a.Violations)+len(a.Unseen) == 0 }

// ServiceName is by what a baseline knows a service.
type ServiceName struct {
	Service string `json:"service"`
	// Namespace is empty for the default one.
	Namespace string `json:"namespace,omitempty"`
}

func (n ServiceName) String() string { return model.NewScopedID(n.Namespace, n.Service).String() }

func (n ServiceName) compare(other ServiceName) int {
	return cmp.Or(cmp.Compare(n.Service, other.Service), cmp.Compare(n.Namespace, other.Namespace))
}

// Violation is a [model.Violation] as a report stores it. Its hook is named as on a member.
type Violation struct {
	ServiceName
	Hook    string `json:"hook"`
	Message string `json:"message"`
}

func violationOf(v model.Violation) Violation {
	return Violation{ServiceName{v.Service, v.Namespace}, v.Hook, v.Message}
}

// sortedViolations has each once, and is never nil.
func sortedViolations(all []Violation) []Violation {
	all = append([]Violation{}, all...)
	slices.SortFunc(all, func(a, b Violation) int {
		return cmp.Or(a.compare(b.ServiceName), cmp.Compare(a.Hook, b.Hook), cmp.Compare(a.Message, b.Message))
	})
	return slices.Compact(all)
}
