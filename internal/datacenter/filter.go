package datacenter

import (
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/policy-registrar/registrar/internal/audit"
)

// Words are those of a search, in lower case.
type Words []string

// WordsOf splits what was typed.
func WordsOf(search string) Words { return strings.Fields(strings.ToLower(search)) }

// AreIn reports whether each word is in one of the texts, in any case.
func (w Words) AreIn(texts ...string) bool { return len(w.notIn(texts...)) == 0 }

func (w Words) notIn(texts ...string) Words {
	for _, text := range texts {
		if len(w) == 0 {
			break
		}
		lower := strings.ToLower(text)
		if isIn := func(word string) bool { return strings.Contains(lower, word) }; slices.ContainsFunc(w, isIn) {
			w = slices.DeleteFunc(slices.Clone(w), isIn)
		}
	}
	return w
}

// Filter picks instances and findings. The zero value picks all.
type Filter struct {
	Trait Trait
	// Team is nil for any, and points to the empty name for no team.
	Team *string
	Node string
	// Member picks what that registrar has refused, by its [Refusal.Member].
	Member string
	// Hook picks findings, and no instance. The empty name is registrar itself.
	Hook  *string
	Words Words
}

// IsOfFindings reports whether a trait counts findings and not instances.
func (t Trait) IsOfFindings() bool { return t == IsKnownViolation || t == IsNewViolation }

// Match is a service with those of its instances that a filter has picked, the worst first.
type Match struct {
	Service   *Service
	Instances []*Instance
}

// Pick returns the services that have an instance for the filter, the worst first.
func (f Filter) Pick(services []*Service) (matches []Match) {
	if f.Hook != nil {
		return nil
	}
	for _, service := range services {
		var picked []*Instance
		words := f.Words.notIn(service.Name, service.Namespace)
		for _, instance := range service.Instances {
			if f.picks(instance) && instance.hasWords(words) {
				picked = append(picked, instance)
			}
		}
		if len(picked) > 0 {
			matches = append(matches, Match{service, picked})
		}
	}
	slices.SortStableFunc(matches, func(a, b Match) int { return a.Instances[0].Condition.compare(b.Instances[0].Condition) })
	return matches
}

func (f Filter) picks(i *Instance) bool {
	return (f.Trait == "" || i.Has(f.Trait)) && f.PicksTeam(i.Team) && f.PicksNode(i.Node) &&
		(f.Member == "" || i.Refusal != nil && strings.EqualFold(i.Refusal.Member, f.Member))
}

// PicksTeam reports whether the filter is for that team, or for any.
func (f Filter) PicksTeam(name string) bool { return f.Team == nil || *f.Team == name }

// PicksNode reports whether the filter is for that node, or for any.
func (f Filter) PicksNode(name string) bool { return f.Node == "" || strings.EqualFold(f.Node, name) }

func (i *Instance) hasWords(words Words) bool {
	if words = words.notIn(i.ID, i.Node, i.Team, string(i.Condition)); len(words) == 0 {
		return true
	}
	if i.Refusal != nil {
		words = words.notIn(i.Refusal.Name)
	}
	return words.notIn(i.Reasons()...).AreIn(i.Endpoint())
}

// Endpoint is the address and any port of a registered instance, and else empty.
func (i *Instance) Endpoint() string {
	switch listed := i.Registration; {
	case listed == nil:
		return ""
	case listed.Port == 0:
		return listed.Address
	default:
		return net.JoinHostPort(listed.Address, strconv.Itoa(listed.Port))
	}
}

// PicksFinding reports whether a finding is for the filter.
func (f Filter) PicksFinding(finding audit.Finding) bool {
	if f.Member != "" || f.Trait != "" && f.Trait != TraitOf(finding) || f.Hook != nil && *f.Hook != finding.Hook || !f.PicksTeam(finding.Team) {
		return false
	}
	words := f.Words.notIn(finding.Service, finding.Hook, finding.Team, string(finding.Kind), finding.Message)
	return slices.ContainsFunc(finding.Instances, func(i audit.Instance) bool { return f.PicksNode(i.Node) && words.AreIn(i.ID, i.Node) })
}

// Count counts what the filter picks.
func (d *Datacenter) Count(f Filter) (counts Counts) {
	for _, match := range f.Pick(d.Services) {
		for _, instance := range match.Instances {
			counts.countInstance(instance)
		}
	}
	for _, service := range d.Services {
		for _, finding := range service.Findings {
			if f.PicksFinding(finding) {
				counts.countFinding(finding)
			}
		}
	}
	return counts
}
