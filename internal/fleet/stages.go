package fleet

import (
	"cmp"
	"maps"
	"slices"
)

// maxFirst bounds the members that a pointer names.
const maxFirst = 16

// sizeOf is the number of members in a stage.
func sizeOf(percent, members int) int { return min(members, max(1, (members*percent+99)/100)) }

// chooseFirst picks members for the first stage that show the most: each has the most healthy services
// that the release rewrites, and that none before it has. A stage without them would prove nothing.
func chooseFirst(rewrites map[string][]string, digest string, room int) (first []string) {
	names := slices.SortedFunc(maps.Keys(rewrites), func(a, b string) int { return cmp.Compare(rank(digest, a), rank(digest, b)) })
	shown := map[string]bool{}
	for len(first) < min(room, maxFirst) {
		best, most := "", 0
		for _, name := range names {
			unseen := slices.DeleteFunc(slices.Clone(rewrites[name]), func(service string) bool { return shown[service] })
			if len(unseen) > most {
				best, most = name, len(unseen)
			}
		}
		if most == 0 {
			break
		}
		first = append(first, best)
		for _, service := range rewrites[best] {
			shown[service] = true
		}
	}
	return first
}

// widened returns a stage with a share of the members, with all that s has, and with one at least that is running.
func (s Stage) widened(percent int, digest string, members []Listed) Stage {
	s.Percent = percent
	var ranks, running []string
	for _, m := range members {
		r := "" // the least, for one that is in the stage by name
		if !slices.Contains(s.First, m.Name()) {
			r = rank(digest, m.Name())
			ranks = append(ranks, r)
		}
		if !m.Down {
			running = append(running, r)
		}
	}
	if len(running) > 0 {
		s.Through = max(s.Through, slices.Min(running))
	}
	slices.Sort(ranks)
	if more := sizeOf(percent, len(members)) - (len(members) - len(ranks)); more > 0 {
		s.Through = max(s.Through, ranks[more-1])
	}
	return s
}

func (p Pointer) reached(members []Listed) []Listed {
	return slices.DeleteFunc(slices.Clone(members), func(m Listed) bool { return !p.Reaches(m.Name()) })
}
