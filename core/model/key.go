package model

import (
	"cmp"
	"strings"
)

// Key identifies a service, or a check, as Consul's catalog compares them: without case.
// Node is empty for the node of the agent, and Namespace for the default one.
type Key struct{ Node, Namespace, ID string }

// NewKey returns the key of an ID on a node and in a namespace.
func NewKey(node, namespace, id string) Key {
	return Key{Node: strings.ToLower(node), Namespace: NewScopedID(namespace, id).Namespace}.With(id)
}

// With returns the key of another ID in the same place.
func (k Key) With(id string) Key {
	k.ID = strings.ToLower(id)
	return k
}

// Compare orders keys by ID first.
func (k Key) Compare(other Key) int {
	return cmp.Or(cmp.Compare(k.ID, other.ID), cmp.Compare(k.Node, other.Node), cmp.Compare(k.Namespace, other.Namespace))
}
