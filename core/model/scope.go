package model

import (
	"cmp"
	"strings"
)

// DefaultScope is the name of the namespace, and of the partition, that always exists.
const DefaultScope = "default"

// ScopedID names a service or a check of one node, which has each ID once in every namespace.
type ScopedID struct {
	// Namespace is empty for the default one.
	Namespace, ID string
	// Node is in lower case, and set only in a [Catalog].
	Node string `json:",omitempty"`
}

// NewScopedID gives equal results for every spelling of a namespace.
func NewScopedID(namespace, id string) ScopedID {
	if strings.EqualFold(namespace, DefaultScope) {
		namespace = ""
	}
	return ScopedID{Namespace: strings.ToLower(namespace), ID: id}
}

// With returns another ID in the same namespace.
func (s ScopedID) With(id string) ScopedID {
	return ScopedID{Namespace: s.Namespace, ID: id, Node: s.Node}
}

// On returns the ID on a node of a [Catalog].
func (s ScopedID) On(node string) ScopedID {
	s.Node = strings.ToLower(node)
	return s
}

// String is for people: "web" in the default namespace, and "prod/web" in another. A node comes first, as in "/db1/web".
func (s ScopedID) String() string {
	if s.Node != "" {
		return "/" + s.Node + "/" + s.On("").String()
	}
	if s.Namespace == "" {
		return s.ID
	}
	return s.Namespace + "/" + s.ID
}

// ScopedID returns the service's ID in its namespace.
func (s Service) ScopedID() ScopedID { return NewScopedID(s.Namespace, s.ID) }

// ScopedID returns the service's ID in its namespace.
func (s Status) ScopedID() ScopedID { return NewScopedID(s.Namespace, s.ID).On(s.Node) }

// ScopedID returns the service's ID in its namespace.
func (a Action) ScopedID() ScopedID { return NewScopedID(a.Namespace, a.ID).On(a.Node) }

// ScopedID returns the service's ID in the namespace that hooks have left it in. A decision
// on an entry of the catalog has another ID than its service, which names the place in full.
func (d Decision) ScopedID() ScopedID {
	if d.ID != d.Service.ID {
		return ScopedID{ID: d.ID}
	}
	return d.Service.ScopedID().On(d.Node)
}

// WithScope returns s in a namespace and a partition unless it names its own, spelt as Consul
// stores them. Its sidecar is always in the same.
func (s Service) WithScope(namespace, partition string) Service {
	s.Namespace, s.Partition = strings.ToLower(cmp.Or(s.Namespace, namespace)), strings.ToLower(cmp.Or(s.Partition, partition))
	if sidecar := s.Sidecar(); sidecar != nil {
		scoped := *sidecar
		scoped.Namespace, scoped.Partition = s.Namespace, s.Partition
		return s.WithSidecar(&scoped)
	}
	return s
}
