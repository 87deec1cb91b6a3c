package claims

import (
	"cmp"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
)

// Share is a holder, with how much of a key it has. A holder may have several shares of one key.
type Share struct {
	Holder string
	// Partial is as in [model.Claim].
	Partial string
}

// ShareOf returns the share that a claim is for.
func ShareOf(c model.Claim) Share { return Share{c.Holder, c.Partial} }

// Share returns the one that the use stands for.
func (u Use) Share() Share { return Share{u.Holder, u.Partial} }

// Excludes reports whether two shares of a key cannot both be had: their holders differ, and in no way are both partial.
func (s Share) Excludes(other Share) bool {
	return s.Holder != other.Holder && !slices.ContainsFunc(strings.Fields(s.Partial), other.isPartialBy)
}

// isAsWideAs reports whether a share keeps out all that another would, whoever holds them.
func (s Share) isAsWideAs(other Share) bool {
	return !slices.ContainsFunc(strings.Fields(s.Partial), func(way string) bool { return !other.isPartialBy(way) })
}

func (s Share) isPartialBy(way string) bool { return slices.Contains(strings.Fields(s.Partial), way) }

func (s Share) compare(other Share) int {
	return cmp.Or(cmp.Compare(s.Holder, other.Holder), cmp.Compare(s.Partial, other.Partial))
}
