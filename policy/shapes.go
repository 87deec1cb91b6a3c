package policy

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
)

// shape is what a load has found at one place of the data that policies read.
type shape struct {
	kinds kinds
	// isEverywhere is set if the place is required and each of its parents has it. isNowhere is set if none does.
	isEverywhere, isNowhere bool
	// isFree is set for a parameter that may change as it likes.
	isFree bool
	// entries tallies the parents of a required place that is not everywhere, by the hash of their paths.
	// The items of a list share one tally, since an item has no name and its index shifts.
	entries map[uint64]tally
	// readers has where it is first read, by the digest of each policy's text.
	readers map[string]*ast.Location
}

// tally counts entries with and without a field.
type tally struct{ with, without int32 }

// shapesOf leaves out the places for which a policy provides for several types. digests are by policy.
func shapesOf(data *place, digests map[string]string) map[string]shape {
	shapes := map[string]shape{}
	for _, p := range data.all()[1:] {
		s := shape{readers: map[string]*ast.Location{}}
		for policy, at := range p.readers {
			s.readers[digests[policy]] = at
		}
		if !p.isMixed() {
			s.kinds = p.kinds.types() &^ kindNull
		}
		// A flag of some entries, such as data.teams[_].frozen, comes and goes.
		hasEntries := slices.Contains(p.ref, everyMember)
		if p.isRequired && (!hasEntries || p.expected()&kindBoolean == 0) {
			s.isEverywhere = p.count > 0 && p.count == p.parent.count
			s.isNowhere = p.count == 0 && (!hasEntries || p.parent.count > 0)
			if hasEntries && !s.isEverywhere {
				s.entries = p.tallyEntries()
			}
		}
		shapes[p.ref.String()] = s

		// A list may go whole to a built-in or into an answer.
		if p.kinds == kindList && p.children[everyMember.Value] == nil && !p.isMixed() {
			items := p.child(everyMember)
			shapes[items.ref.String()] = shape{kinds: items.kinds.types() &^ kindNull, readers: s.readers}
		}
	}
	return shapes
}

// tallyEntries returns the entries of a shape, for a place whose last step is a name.
func (p *place) tallyEntries() map[uint64]tally {
	field, _ := p.ref[len(p.ref)-1].Value.(ast.String)
	entries := map[uint64]tally{}
	p.parent.visit(true, func(path ast.Ref, value any) {
		names := fnv.New64a()
		for _, step := range path {
			name, _ := step.Value.(ast.String) // empty for an index
			_, _ = names.Write([]byte(name + "\x00"))
		}
		t := entries[names.Sum64()]
		entry, _ := value.(map[string]any)
		if _, hasField := entry[string(field)]; hasField {
			t.with++
		} else {
			t.without++
		}
		entries[names.Sum64()] = t
	})
	return entries
}

// isTakenFromAnEntry reports whether an entry that had the field is still there without it, as opposed to deleted.
func (s shape) isTakenFromAnEntry(before shape) bool {
	for entry, was := range before.entries {
		if was.with > 0 && s.entries[entry].without > was.without {
			return true
		}
	}
	return false
}

// isMixed reports whether rules test the type of a place, or use it in ways that no one type fits.
func (p *place) isMixed() bool {
	common := kindAny
	for _, u := range p.uses {
		if u.fits == kindAny {
			return true
		}
		if u.fits&^kindNull != 0 && u.breaks != kindQuotedFalse { // a condition may only ask whether it exists
			common &= u.fits
		}
	}
	return common == 0
}

// digestOf stands for the files that hold some rules, with their comments.
func (src *sources) digestOf(rules []*ast.Rule) string {
	files := map[string]bool{}
	for _, rule := range rules {
		files[rule.Location.File] = !isEmbedded(rule)
	}
	sum := sha256.New()
	for _, file := range slices.Sorted(maps.Keys(files)) {
		if files[file] {
			_, _ = fmt.Fprintln(sum, src.modules[file], src.modules[file].Comments)
		}
	}
	return string(sum.Sum(nil))
}

// KeepsDataOf fails if data that a policy reads has changed its type, or is gone, since an
// earlier load at which that policy had the same text. Its rules may then mean something else.
func (f Findings) KeepsDataOf(before Findings) error {
	errs := []error{f.keepsLibraryParamsOf(before)}
	var reported []string
	for _, ref := range slices.Sorted(maps.Keys(f.shapes)) {
		was, is := before.shapes[ref], f.shapes[ref]
		var change string
		switch {
		case is.isFree || was.isFree:
			continue
		case was.isEverywhere && is.isNowhere:
			change = "would be lost; restore it, or give it an empty value such as []"
		case is.isNowhere && is.isTakenFromAnEntry(was):
			change = "would be lost from the last entry that has it"
		case was.kinds != 0 && is.kinds&^was.kinds != 0:
			change = fmt.Sprintf("would be %s, where it was %s", is.kinds&^was.kinds, was.kinds)
		default:
			continue
		}
		for _, digest := range slices.Sorted(maps.Keys(is.readers)) {
			if at := is.readers[digest]; was.readers[digest] != nil && !slices.Contains(reported, at.String()) {
				reported = append(reported, at.String())
				errs = append(errs, errorAt(at, "%s is in use and %s. If that is meant, edit the policy too; a comment will do", ref, change))
			}
		}
	}
	return errors.Join(errs...)
}
