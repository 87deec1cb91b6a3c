package marks

import (
	"slices"
	"strings"
)

// A node without an agent is shared, so it has no owner. Instead each source that states some of its meta or
// tagged addresses leaves a meta key there, which lists them. The source may later remove those, and no others.

const statedPrefix = Prefix + "stated-"

// StatedKey is the meta key of one source.
func StatedKey(owner, source string) string { return statedPrefix + Digest([]string{owner, source}) }

// IsStatedKey reports whether a key of a node's meta is some source's [StatedKey].
func IsStatedKey(name string) bool { return strings.HasPrefix(name, statedPrefix) }

// Stated is the value of a [StatedKey]: a word for each meta key and tagged address.
type Stated string

// NewStated is empty if there are no names.
func NewStated(meta, taggedAddresses []string) Stated {
	var words []string
	for _, name := range meta {
		words = append(words, statedWord("meta", name))
	}
	for _, name := range taggedAddresses {
		words = append(words, statedWord("address", name))
	}
	slices.Sort(words)
	return Stated(strings.Join(words, " "))
}

// With lists what either does.
func (s Stated) With(other Stated) Stated {
	words := strings.Fields(string(s + " " + other))
	slices.Sort(words)
	return Stated(strings.Join(slices.Compact(words), " "))
}

// HasMeta reports whether a meta key is listed.
func (s Stated) HasMeta(name string) bool {
	return strings.Contains(string(s), statedWord("meta", name))
}

// HasTaggedAddress reports whether the name of a tagged address is listed.
func (s Stated) HasTaggedAddress(name string) bool {
	return strings.Contains(string(s), statedWord("address", name))
}

// statedWord is short enough that all of a node's 64 keys fit into one value.
func statedWord(kind, name string) string { return Digest([]string{kind, name})[:6] }
