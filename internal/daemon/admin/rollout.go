package admin

import (
	"cmp"
	"maps"
	"slices"

	"github.com/policy-registrar/registrar/internal/fleet"
)

// maxTiles is the largest fleet whose picture has a tile for each member. The bar is for any.
const maxTiles = 1000

// progress is how far a pointer's release has come.
type progress struct {
	Members int
	Phases  [3]phase
}

// phase is the members at one point of a roll-out, and their part of its bar.
type phase struct {
	Class, Label string
	Start, Count int
	Tiles        []fleet.Listed
}

// phaseNames are classes of the stylesheet, and values in an address.
var phaseNames, phaseLabels = []string{"done", "due", "later"}, []string{"running it", "told to, and not running it", "in a later stage"}

// phaseOf is empty if the pointer names no release.
func phaseOf(pointer *fleet.Pointer, m fleet.Listed) string {
	switch {
	case pointer == nil || pointer.Release.Digest == "":
		return ""
	case m.Release == pointer.Release.Digest && !m.Down:
		return "done"
	case pointer.Reaches(m.Name()):
		return "due"
	}
	return "later"
}

// progressOf is nil if the pointer names no release.
func progressOf(s fleet.Status) *progress {
	if s.Pointer == nil || s.Pointer.Release.Digest == "" {
		return nil
	}
	p := &progress{Members: len(s.Members)}
	for i, name := range phaseNames {
		p.Phases[i] = phase{Class: name, Label: phaseLabels[i]}
	}
	for _, m := range s.Members {
		at := &p.Phases[slices.Index(phaseNames, phaseOf(s.Pointer, m))]
		at.Count++
		if p.Members <= maxTiles {
			at.Tiles = append(at.Tiles, m)
		}
	}
	p.Phases[1].Start, p.Phases[2].Start = p.Phases[0].Count, p.Phases[0].Count+p.Phases[1].Count
	return p
}

// releaseCount is the members that have one release.
type releaseCount struct {
	Digest, Role string
	Members      int
}

// releasesOf has the most common first.
func releasesOf(s fleet.Status) (releases []releaseCount) {
	counts, roles := map[string]int{}, map[string]string{}
	for _, m := range s.Members {
		counts[m.Release]++
	}
	if p := s.Pointer; p != nil {
		roles[p.Previous().Digest], roles[p.Undoes] = "the one before", "rolled back"
		roles[p.Release.Digest] = "in force"
		if p.Stage != nil {
			roles[p.Release.Digest] = "staged"
		}
	}
	roles[""] = "local hooks only, or waiting"
	for _, digest := range slices.Sorted(maps.Keys(counts)) {
		releases = append(releases, releaseCount{digest, roles[digest], counts[digest]})
	}
	slices.SortStableFunc(releases, func(a, b releaseCount) int { return cmp.Compare(b.Members, a.Members) })
	return releases
}
