package model

import (
	"cmp"
	"maps"
	"net/netip"
	"strings"

	"github.com/policy-registrar/registrar/internal/marks"
)

// With returns n with what another description of it states. If that is a file source's, n also loses the meta
// and the tagged addresses that only this source has stated, and states no longer.
func (n Node) With(stated Node) Node {
	if stated.Initial != nil && n.Address == "" && len(n.Meta) == 0 {
		n = n.With(*stated.Initial)
	}
	if stated.Address != "" && stated.Address != n.Address {
		n.TaggedAddresses = moved(n.TaggedAddresses, n.Address, stated.Address)
	}
	n.Name, n.Address, n.Datacenter = cmp.Or(stated.Name, n.Name), cmp.Or(stated.Address, n.Address), cmp.Or(stated.Datacenter, n.Datacenter)
	before := n.Meta
	n.Meta, n.TaggedAddresses = overlaid(n.Meta, stated.Meta), overlaid(n.TaggedAddresses, stated.TaggedAddresses)
	for key, now := range stated.Meta {
		if marks.IsStatedKey(key) && (before[key] != now || now == "") {
			n = n.withoutWithdrawn(marks.Stated(before[key]))
		}
	}
	return n
}

// overlaid returns base itself if that has all of top.
func overlaid(base, top map[string]string) map[string]string {
	for name, value := range top {
		if got, ok := base[name]; !ok || got != value {
			both := map[string]string{}
			maps.Copy(both, base)
			maps.Copy(both, top)
			return both
		}
	}
	return base
}

// moved has the tagged addresses that repeat a node's address follow it, since DNS prefers them. One that is for
// another kind of address than the new one is dropped.
func moved(tagged map[string]string, from, to string) map[string]string {
	tagged = maps.Clone(tagged)
	ip, _ := netip.ParseAddr(to)
	for name, address := range tagged {
		switch {
		case address != from:
		case strings.HasSuffix(name, "_ipv4") && !ip.Is4(), strings.HasSuffix(name, "_ipv6") && !ip.Is6():
			delete(tagged, name)
		default:
			tagged[name] = to
		}
	}
	return tagged
}

// withoutWithdrawn drops what a source had stated and no source states now, and the marks that list nothing.
func (n Node) withoutWithdrawn(had marks.Stated) Node {
	var still marks.Stated
	for key, value := range n.Meta {
		if marks.IsStatedKey(key) {
			still += marks.Stated(value + " ")
		}
	}
	n.Meta, n.TaggedAddresses = maps.Clone(n.Meta), maps.Clone(n.TaggedAddresses)
	maps.DeleteFunc(n.Meta, func(key, value string) bool {
		return marks.IsStatedKey(key) && value == "" || had.HasMeta(key) && !still.HasMeta(key)
	})
	maps.DeleteFunc(n.TaggedAddresses, func(name, _ string) bool { return had.HasTaggedAddress(name) && !still.HasTaggedAddress(name) })
	return n
}

// WithoutMarks returns n without the meta by which registrar knows what each source has stated of it.
func (n Node) WithoutMarks() Node {
	for key := range n.Meta {
		if marks.IsStatedKey(key) {
			n.Meta = maps.Clone(n.Meta)
			maps.DeleteFunc(n.Meta, func(key, _ string) bool { return marks.IsStatedKey(key) })
			break
		}
	}
	return n
}

// HasAddressesOf reports whether a service without an address of its own is reached alike on both.
func (n Node) HasAddressesOf(other Node) bool {
	return n.Address == other.Address && maps.Equal(n.TaggedAddresses, other.TaggedAddresses)
}

// Equal takes no meta and empty meta for the same.
func (n Node) Equal(other Node) bool {
	return n.Name == other.Name && n.Datacenter == other.Datacenter && n.HasAddressesOf(other) && maps.Equal(n.Meta, other.Meta)
}
