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

// progressOf is nil if the pointer names no release.
func progressOf(s fleet.Status) *progress {
	if s.Pointer == nil || s.Pointer.Release.Digest == "" {
		return nil
	}
	p := &progress{len(s.Members), [...]phase{{Class: "done", Label: "running it"}, {Class: "due", Label: "told to, and not running it"}, {Class: "later", Label: "in a later stage"}}}
	for _, m := range s.Members {
		at := &p.Phases[2]
		if m.Release == s.Pointer.Release.Digest && !m.Down {
			at = &p.Phases[0]
		} else if s.Pointer.Reaches(m.Name()) {
			at = &p.Phases[1]
		}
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
			roles[p.Release.Digest] = "being rolled out"
		}
	}
	roles[""] = "local hooks only, or waiting"
	for _, digest := range slices.Sorted(maps.Keys(counts)) {
		releases = append(releases, releaseCount{digest, roles[digest], counts[digest]})
	}
	slices.SortStableFunc(releases, func(a, b releaseCount) int { return cmp.Compare(b.Members, a.Members) })
	return releases
}
