package datacenter

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/stale"
)

// Index has what a view that is shown again and again would otherwise work out each time. It is never changed.
type Index struct {
	// Findings are those of all services, the worst first.
	Findings []audit.Finding
	// Hooks are those with findings, ranked as teams are.
	Hooks []*Hook
	// Dead counts the instances of each stale finding that the catalog still has.
	Dead map[*stale.Finding]int

	nodes, members map[string]*Counts
}

// Hook counts what one hook has found.
type Hook struct {
	// Name is empty for registrar itself.
	Name     string
	Findings int
	Counts   Counts
}

// Index goes through all instances and findings.
func (d *Datacenter) Index() *Index {
	x := &Index{Dead: map[*stale.Finding]int{}, nodes: map[string]*Counts{}, members: map[string]*Counts{}}
	hooks := map[string]*Hook{}
	for _, service := range d.Services {
		for _, instance := range service.Instances {
			entry(x.nodes, strings.ToLower(instance.Node)).countInstance(instance)
			if instance.Refusal != nil {
				entry(x.members, strings.ToLower(instance.Refusal.Member)).countInstance(instance)
			}
			if instance.Stale != nil {
				x.Dead[instance.Stale]++
			}
		}
		for _, finding := range service.Findings {
			hook := entry(hooks, finding.Hook)
			hook.Name = finding.Hook
			hook.Findings++
			hook.Counts.countFinding(finding)
		}
		x.Findings = append(x.Findings, service.Findings...)
	}
	SortFindings(x.Findings)
	x.Hooks = slices.SortedFunc(maps.Values(hooks), func(a, b *Hook) int {
		return cmp.Or(cmp.Compare(b.Counts.NewViolations, a.Counts.NewViolations),
			cmp.Compare(b.Counts.KnownViolations, a.Counts.KnownViolations), cmp.Compare(a.Name, b.Name))
	})
	return x
}

// OfNode counts the instances on a node.
func (x *Index) OfNode(name string) Counts { return *cmp.Or(x.nodes[strings.ToLower(name)], &Counts{}) }

// OfMember counts the refusals that a member has listed.
func (x *Index) OfMember(name string) Counts {
	return *cmp.Or(x.members[strings.ToLower(name)], &Counts{})
}

// SortFindings puts new violations first, then errors, known violations, warnings and the rest.
func SortFindings(findings []audit.Finding) {
	rank := func(f audit.Finding) int {
		isKnown := TraitOf(f) == IsKnownViolation
		return slices.Index([]bool{TraitOf(f) == IsNewViolation, f.Kind == audit.Error, isKnown, f.Kind == audit.Warning, true}, true)
	}
	slices.SortStableFunc(findings, func(a, b audit.Finding) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Service, b.Service), cmp.Compare(a.Hook, b.Hook))
	})
}

// entry returns the value of a key, which it adds if it is new.
func entry[T any](values map[string]*T, key string) *T {
	if values[key] == nil {
		values[key] = new(T)
	}
	return values[key]
}
