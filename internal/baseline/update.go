package baseline

import (
	"maps"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
)

// Update is what a survey has done to a baseline, and what it has left undone. Each list is sorted.
type Update struct {
	Changes
	// New are violations that were found and not taken in.
	New []Entry `json:"new"`
	// Absent are names in the baseline that the survey did not meet. Their entries stay.
	Absent []Name `json:"absent"`
	// Refused are denials of what runs that no baseline softens.
	Refused []Entry `json:"refused"`
}

// Update drops what a survey shows to be mended, and narrows each unseen name of which every submission is known.
// The baseline then tolerates nothing that it did not before, unless add is set: that takes in all that was found.
func (f *File) Update(s *Survey, add bool) Update {
	u := Update{New: []Entry{}} // no list is nil, for JSON
	u.Changes = Changes{Added: []Entry{}, Dropped: []Entry{}, Unseen: []Name{}, Narrowed: []Name{}}
	absent, shrunk := map[Name]bool{}, map[rule]bool{}
	for e, isSubmitted := range f.entries {
		if f.isAbsent(s, e.Name) {
			absent[e.Name] = true
		} else if s.showsMended(e, isSubmitted) {
			delete(f.entries, e)
			shrunk[rule{e.Name, e.Hook}] = true
			u.Dropped = append(u.Dropped, e)
		}
	}

	narrowed := map[Name]bool{}
	for name := range f.unseen {
		if f.isAbsent(s, name) {
			absent[name] = true
		} else if !s.names[name].hasUnseen {
			delete(f.unseen, name)
			narrowed[name] = true
			u.Narrowed = append(u.Narrowed, name)
		}
	}
	if add && s.hasLenientHook() {
		for name, met := range s.names {
			if met.hasUnseen && !f.unseen[name] {
				f.putUnseen(name)
				u.Unseen = append(u.Unseen, name)
			}
		}
	}

	for e, knownFrom := range s.found {
		_, has := f.entries[e]
		// An entry in other words may have tolerated it, with the service's name for an ID.
		hasLostCover := knownFrom == model.FromBaseline && shrunk[rule{e.Name, e.Hook}] ||
			knownFrom == model.FromUnseen && narrowed[e.Name]
		switch {
		case has || s.hooks[e.Hook].Mode == hooks.Enforce && !hasLostCover:
		case hasLostCover || add && knownFrom != model.FromBaseline:
			f.put(e, !s.shown[e])
			u.Added = append(u.Added, e)
		case knownFrom == "":
			u.New = append(u.New, e)
		}
	}

	u.sort()
	slices.SortFunc(u.New, Entry.compare)
	u.Absent = append([]Name{}, slices.SortedFunc(maps.Keys(absent), Name.compare)...)
	u.Refused = append([]Entry{}, slices.SortedFunc(maps.Keys(s.refused), Entry.compare)...)
	return u
}

// isAbsent reports whether a survey says nothing of a name. An unseen name stands for an instance
// in the catalog, so a definition file with that name does not make it present.
func (f *File) isAbsent(s *Survey, name Name) bool {
	met, isMet := s.names[name]
	return !isMet || f.unseen[name] && !met.isListed
}

// showsMended reports whether the survey would have found an entry of a name that it met, and did not.
func (s *Survey) showsMended(e Entry, needsSubmission bool) bool {
	hook, isOn := s.hooks[e.Hook]
	_, isFound := s.found[e]
	isHidden := needsSubmission && s.names[e.Name].hasUnseen && !hook.ReadsOnlyListing
	return isOn && !isFound && !isHidden && !s.waived[rule{e.Name, e.Hook}]
}

// hasLenientHook reports whether any hook is in ratchet, or may be later.
func (s *Survey) hasLenientHook() bool {
	for _, h := range s.hooks {
		if h.Mode != hooks.Enforce {
			return true
		}
	}
	return false
}
