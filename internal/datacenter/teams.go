package datacenter

import (
	"cmp"
	"maps"
	"slices"

	"github.com/policy-registrar/registrar/internal/audit"
)

// Team is what one team runs and submits.
type Team struct {
	// Name is empty for the services of no team.
	Name   string `json:"name"`
	Counts Counts `json:"counts"`
	// Services are those of which it has an instance, the worst first.
	Services []*Service `json:"-"`
	// Violations are its findings that count as such.
	Violations []audit.Finding `json:"-"`
	// Exemptions are those that hide something of its instances.
	Exemptions []audit.Exemption `json:"-"`
}

// teamsOf ranks the teams by their new violations, then by the known ones, and then by what bypasses the policies.
func teamsOf(services []*Service, exemptions []audit.Exemption) []*Team {
	teams := map[string]*Team{}
	named := func(name string) *Team {
		if teams[name] == nil {
			teams[name] = &Team{Name: name}
		}
		return teams[name]
	}
	for _, service := range services {
		for _, name := range service.Teams {
			team := named(name)
			team.Services = append(team.Services, service)
		}
		for _, instance := range service.Instances {
			teams[instance.Team].Counts.countInstance(instance)
		}
		for _, finding := range service.Findings {
			if finding.IsViolation {
				team := named(finding.Team)
				team.Counts.countFinding(finding)
				team.Violations = append(team.Violations, finding)
			}
		}
	}
	for _, exemption := range exemptions {
		hides := map[string][]audit.Finding{}
		for _, hidden := range joined(exemption.Hides) {
			hides[hidden.Team] = append(hides[hidden.Team], hidden)
		}
		for name, hidden := range hides {
			team := named(name)
			exemption.Hides = hidden
			team.Exemptions = append(team.Exemptions, exemption)
		}
	}

	ranked := slices.AppendSeq([]*Team{}, maps.Values(teams))
	slices.SortFunc(ranked, func(a, b *Team) int {
		return cmp.Or(
			cmp.Compare(b.Counts.NewViolations, a.Counts.NewViolations),
			cmp.Compare(b.Counts.KnownViolations, a.Counts.KnownViolations),
			cmp.Compare(b.Counts.Ungoverned, a.Counts.Ungoverned),
			cmp.Compare(a.Name, b.Name),
		)
	})
	return ranked
}
