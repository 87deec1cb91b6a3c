package datacenter

import (
	"fmt"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/internal/fleet"
)

// Tone is how much attention a datacenter needs.
type Tone string

// The tones.
const (
	// Bad: something is broken, and stays so until someone acts.
	Bad Tone = "bad"
	// Notable: something is refused, unhealthy in part, or outside the policies.
	Notable Tone = "warning"
	// Unknown: nothing is wrong in what was seen, and not all was seen.
	Unknown Tone = "unknown"
	Good    Tone = "good"
)

// Overall is the condition of a whole datacenter.
type Overall struct {
	Tone Tone `json:"tone"`
	// Phrases are short, and the gravest is first. There is at least one.
	Phrases []string `json:"phrases"`
}

// String joins the phrases.
func (o Overall) String() string { return strings.Join(o.Phrases, "; ") }

// Overall says how the datacenter is. Every header, title and summary shows this.
func (d *Datacenter) Overall() Overall {
	brokenInFleet, notableInFleet := phrasesOfFleet(d.Fleet)
	outages, critical := d.phrasesOfHealth()
	broken := slices.Concat(outages, brokenInFleet,
		counted(d.Counts.Failing, "instance is failing", "instances are failing"))
	notable := slices.Concat(
		counted(d.Counts.Refused, "instance is refused", "instances are refused"),
		critical,
		counted(d.pending(), "instance is pending", "instances are pending"),
		counted(d.Counts.Stale, "instance is stale", "instances are stale"),
		notableInFleet,
		counted(d.Counts.NewViolations, "new violation", "new violations"),
		counted(d.Counts.Outdated, "instance is outdated", "instances are outdated"),
		counted(d.Counts.Ungoverned, "instance is not yet governed", "instances are not yet governed"),
	)
	var unseen []string
	if len(d.Unseen) > 0 || d.Fleet != nil && d.Fleet.IsPartial {
		unseen = []string{"not everything can be seen"}
	}

	switch phrases := slices.Concat(broken, notable, unseen); {
	case len(broken) > 0:
		return Overall{Bad, phrases}
	case len(notable) > 0:
		return Overall{Notable, phrases}
	case len(unseen) > 0:
		return Overall{Unknown, phrases}
	case d.Counts.Registered == 0:
		return Overall{Good, []string{"no service is registered"}}
	case d.Counts.Healthy < d.Counts.Registered: // the others have a warning, or are in maintenance
		return Overall{Good, []string{fmt.Sprintf("%d of %d instances are healthy, and none is critical", d.Counts.Healthy, d.Counts.Registered)}}
	}
	return Overall{Good, []string{"every instance is healthy"}}
}

// pending counts the instances that wait for a decision or a write.
func (d *Datacenter) pending() (n int) {
	for _, service := range d.Services {
		for _, instance := range service.Instances {
			if instance.Condition == Pending {
				n++
			}
		}
	}
	return n
}

// phrasesOfHealth tells of the services whose instances are all critical, and of the critical instances if those are more.
func (d *Datacenter) phrasesOfHealth() (outages, instances []string) {
	registered, critical := 0, 0
	for _, service := range d.Services {
		if service.Counts.Registered == 0 {
			continue
		}
		registered++
		if service.Counts.Critical == service.Counts.Registered {
			critical++
		}
	}
	if d.Counts.Critical > critical {
		instances = counted(d.Counts.Critical, "instance is critical", "instances are critical")
	}
	if critical > 1 && critical == registered {
		return []string{fmt.Sprintf("all %d services are critical", critical)}, instances
	}
	return counted(critical, "service is critical", "services are critical"), instances
}

func phrasesOfFleet(s *fleet.Status) (broken, notable []string) {
	if s == nil {
		return nil, nil
	}
	down, troubled := 0, 0
	for _, member := range s.Members {
		if member.Down {
			down++
		} else if len(member.Problems) > 0 {
			troubled++
		}
	}
	broken = counted(down, "member is down", "members are down")
	switch s.Progress.Phase {
	case fleet.Halted:
		broken = append(broken, "the roll-out has halted")
	case fleet.RollingBack:
		broken = append(broken, "the rollback is not complete")
	case fleet.RollingOut:
		notable = append(notable, fmt.Sprintf("a roll-out is at %d%%", s.Pointer.Stage.Percent))
	case fleet.Staged:
		notable = append(notable, fmt.Sprintf("a release has reached %d%%", s.Pointer.Stage.Percent))
	case fleet.NoRelease, fleet.InForce, fleet.Undone:
	}
	return slices.Concat(broken,
		counted(len(s.Problems), "problem with the fleet", "problems with the fleet"),
		counted(troubled, "member has a problem", "members have problems"),
	), notable
}

// counted returns one phrase, or none for a count of zero.
func counted(n int, one, several string) []string {
	switch n {
	case 0:
		return nil
	case 1:
		return []string{"1 " + one}
	}
	return []string{fmt.Sprintf("%d %s", n, several)}
}
