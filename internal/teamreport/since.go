package teamreport

import (
	"fmt"
	"path"
	"strings"
	"time"
)

// Since is the change from an earlier report.
type Since struct {
	// Time is that of the earlier report.
	Time time.Time `json:"time"`
	// Warnings say why a change may not be real.
	Warnings []string `json:"warnings"`
	// Counts are today's less the earlier ones.
	Counts Counts `json:"counts"`
	// Teams are those that have changed: today's in their rank, and then those that have gone.
	Teams []Change `json:"teams"`
}

// Presence says which of two reports have a team.
type Presence string

// The presences.
const (
	Stayed   Presence = "stayed"
	Appeared Presence = "appeared"
	Gone     Presence = "gone"
)

// Change is that of one team.
type Change struct {
	Name     string   `json:"name"`
	Presence Presence `json:"presence"`
	Counts   Counts   `json:"counts"`
	// Exemptions is the change in their number.
	Exemptions int         `json:"exemptions"`
	Appeared   []Violation `json:"appeared"`
	// A violation that the team no longer has is Exempted if an exemption now hides it, Moved if another team
	// has got it, and else Mended.
	Mended   []Violation `json:"mended"`
	Exempted []Violation `json:"exempted"`
	Moved    []Violation `json:"moved"`
}

// identity is the same for a violation in every report. It stays if a hook becomes part of a fleet's release.
type identity struct{ service, namespace, hook, countsAs string }

func (v Violation) identity() identity {
	return identity{strings.ToLower(v.Service), v.Namespace, path.Base(v.Hook), v.CountsAs}
}

// without returns the violations that are not among the others.
func without(violations, others []Violation) []Violation {
	isOther := map[identity]bool{}
	for _, v := range others {
		isOther[v.identity()] = true
	}
	rest := []Violation{}
	for _, v := range violations {
		if !isOther[v.identity()] {
			rest = append(rest, v)
		}
	}
	return rest
}

// Compare returns what has changed from one report to a later one.
func Compare(earlier, now Report) *Since {
	since := &Since{Time: earlier.Time, Warnings: doubtsOf(earlier, now), Counts: now.Counts.less(earlier.Counts), Teams: []Change{}}
	pairs := pairTeams(earlier, now)
	isHidden, hasAppeared := map[identity]bool{}, map[identity]bool{}
	for _, pair := range pairs {
		for _, v := range without(pair.now.Violations, pair.earlier.Violations) {
			hasAppeared[v.identity()] = true
		}
		for _, e := range pair.now.Exemptions {
			for _, v := range e.Hides {
				isHidden[v.identity()] = true
			}
		}
	}

	for _, pair := range pairs {
		c := Change{
			Name: pair.now.Name, Presence: pair.presence, Counts: pair.now.Counts.less(pair.earlier.Counts),
			Exemptions: len(pair.now.Exemptions) - len(pair.earlier.Exemptions),
			Appeared:   without(pair.now.Violations, pair.earlier.Violations),
			Mended:     []Violation{}, Exempted: []Violation{}, Moved: []Violation{},
		}
		lost := without(pair.earlier.Violations, pair.now.Violations)
		for _, v := range lost {
			switch {
			case isHidden[v.identity()]:
				c.Exempted = append(c.Exempted, v)
			case hasAppeared[v.identity()]:
				c.Moved = append(c.Moved, v)
			default:
				c.Mended = append(c.Mended, v)
			}
		}
		if c.Presence != Stayed || c.Counts != (Counts{}) || c.Exemptions != 0 || len(c.Appeared)+len(lost) > 0 {
			since.Teams = append(since.Teams, c)
		}
	}
	return since
}

// pair is a team in two reports. Where it is absent it has nothing.
type pair struct {
	earlier, now Team
	presence     Presence
}

func pairTeams(earlier, now Report) (pairs []pair) {
	unpaired := map[string]Team{}
	for _, team := range earlier.Teams {
		unpaired[team.Name] = team
	}
	for _, team := range now.Teams {
		presence := Appeared
		before, wasThere := unpaired[team.Name]
		if wasThere {
			presence = Stayed
		}
		pairs = append(pairs, pair{earlier: before, now: team, presence: presence})
		delete(unpaired, team.Name)
	}
	for _, team := range earlier.Teams {
		if _, hasGone := unpaired[team.Name]; hasGone {
			pairs = append(pairs, pair{earlier: team, now: Team{Name: team.Name}, presence: Gone})
		}
	}
	return pairs
}

func (c Counts) less(other Counts) Counts {
	return Counts{
		NewViolations: c.NewViolations - other.NewViolations, KnownViolations: c.KnownViolations - other.KnownViolations,
		Ungoverned: c.Ungoverned - other.Ungoverned, Registered: c.Registered - other.Registered,
	}
}

func doubtsOf(earlier, now Report) []string {
	doubts := []string{}
	for _, gap := range earlier.Gaps {
		doubts = append(doubts, "the earlier report could not see everything, so what seems to have appeared may be old: "+gap)
	}
	for _, gap := range now.Gaps {
		doubts = append(doubts, "this report could not see everything, so what seems mended may not be: "+gap)
	}
	if earlier.Mutate != now.Mutate {
		doubts = append(doubts, "only one of the reports was made with --mutate, which finds other violations")
	}
	if earlier.Datacenter != now.Datacenter && earlier.Datacenter != "" && now.Datacenter != "" {
		doubts = append(doubts, fmt.Sprintf("the earlier report is of the datacenter %q, and this one of %q", earlier.Datacenter, now.Datacenter))
	}
	return doubts
}
