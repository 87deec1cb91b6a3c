package claims

import (
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// Listing is what a storage has, for people and programs. Its JSON is a contract.
type Listing struct {
	Claims []Listed `json:"claims"`
	// Errors are of entries that cannot be read.
	Errors []string `json:"errors"`
}

// Listed is one share of a key.
type Listed struct {
	Key
	Holder string `json:"holder"`
	// Partial is as in [model.Claim].
	Partial string `json:"partial,omitempty"`
	// Collides is set if instances of this holder and of another are registered with the key.
	Collides bool `json:"collides,omitempty"`
	// FreeAt is set once the holder's last instance has left, to the end of its grace.
	FreeAt time.Time `json:"free_at,omitzero"`
	// Instances has one for each member.
	Instances []Instance `json:"instances"`
}

// Instance is one service ID on one node.
type Instance struct {
	Node      string `json:"node"`
	ID        string `json:"id"`
	Namespace string `json:"namespace,omitempty"`
}

// List sorts entries by hook, key and holder.
func List(entries []Entry) Listing {
	all := Listing{Claims: []Listed{}, Errors: []string{}}
	for _, e := range slices.SortedFunc(slices.Values(entries), func(a, b Entry) int { return a.Compare(b.Key) }) {
		if e.Damage != nil {
			all.Errors = append(all.Errors, e.Damage.Error())
		}
		uses := slices.DeleteFunc(slices.Clone(e.Uses), Use.IsOver)
		slices.SortStableFunc(uses, compareLongestFirst)
		first := len(all.Claims)
		for _, use := range uses {
			i := slices.IndexFunc(all.Claims[first:], func(l Listed) bool { return Share{l.Holder, l.Partial} == use.Share() })
			if i < 0 {
				collides := !use.HasLeft() && slices.ContainsFunc(uses, func(u Use) bool { return u.Share().Excludes(use.Share()) && !u.HasLeft() })
				i = len(all.Claims) - first
				all.Claims = append(all.Claims, Listed{Key: e.Key, Holder: use.Holder, Partial: use.Partial, Collides: collides, FreeAt: use.Until})
			}
			if l, at := &all.Claims[first+i], use.Instance(); use.HasLeft() == !l.FreeAt.IsZero() {
				l.Instances = append(l.Instances, Instance{at.Node, at.ID, at.Namespace})
			}
		}
	}
	return all
}

// Names returns the instances for people.
func (l Listed) Names() (names []string) {
	for _, i := range l.Instances {
		names = append(names, model.NewScopedID(i.Namespace, i.ID).String()+" on "+i.Node)
	}
	return names
}

// HolderInWords returns the holder for people.
func (l Listed) HolderInWords() string { return l.Holder + inPart(l.Partial) }

// Remark says what is unusual about the holder, or is empty.
func (l Listed) Remark() string {
	if l.Collides {
		return "the key has another holder too"
	} else if !l.FreeAt.IsZero() {
		return "its last instance has left; it is free at " + l.FreeAt.Format(time.RFC3339)
	}
	return ""
}
