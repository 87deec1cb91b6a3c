package datacenter

import (
	"cmp"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
)

// addFindings gives each service its findings, and joins those that are one violation.
func (b *builder) addFindings() {
	type violation struct {
		service              *Service
		team, hook, countsAs string
	}
	places := map[violation]int{}
	for _, whole := range b.Findings {
		for _, finding := range byNamespace(whole) {
			service := b.service(finding.Instances[0].Namespace, finding.Service)
			if finding.IsViolation {
				key := violation{service, finding.Team, finding.Hook, cmp.Or(finding.CountsAs, finding.Message)}
				if place, isListed := places[key]; isListed {
					join(&service.Findings[place], finding)
					continue
				}
				places[key] = len(service.Findings)
			}
			service.Findings = append(service.Findings, finding)
		}
	}
	for key, place := range places { // two checks of one instance may be rejected for the same reason
		instances := &key.service.Findings[place].Instances
		slices.SortFunc(*instances, func(a, b audit.Instance) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.ID, b.ID)) })
		*instances = slices.Compact(*instances)
	}
}

// byNamespace splits a finding, since each namespace has its own service of a name. The parts share no list with it.
func byNamespace(whole audit.Finding) (parts []audit.Finding) {
	for _, instance := range whole.Instances {
		i := slices.IndexFunc(parts, func(part audit.Finding) bool { return part.Instances[0].Namespace == instance.Namespace })
		if i < 0 {
			i, parts = len(parts), append(parts, whole)
			parts[i].Instances = nil
		}
		parts[i].Instances = append(parts[i].Instances, instance)
	}
	return parts
}

// join adds more instances with the same violation, which is new if it is new for any of them.
func join(violation *audit.Finding, more audit.Finding) {
	if violation.Message != more.Message {
		violation.Message = violation.CountsAs
	}
	if more.KnownFrom != model.FromBaseline {
		violation.KnownFrom = more.KnownFrom
	}
	violation.Instances = append(violation.Instances, more.Instances...)
}
