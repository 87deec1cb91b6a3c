package datacenter

import (
	"cmp"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
)

func (b *builder) addFindings() {
	for _, finding := range joined(b.Findings) {
		service := b.service(finding.Instances[0].Namespace, finding.Service)
		service.Findings = append(service.Findings, finding)
	}
}

// joined returns findings that are each of one service, and has each violation once.
func joined(findings []audit.Finding) (all []audit.Finding) {
	type violation struct {
		service              serviceKey
		team, hook, countsAs string
	}
	places := map[violation]int{}
	for _, whole := range findings {
		for _, finding := range byNamespace(whole) {
			if finding.IsViolation {
				service := keyOfService(finding.Instances[0].Namespace, finding.Service)
				key := violation{service, finding.Team, finding.Hook, cmp.Or(finding.CountsAs, finding.Message)}
				if place, isListed := places[key]; isListed {
					join(&all[place], finding)
					continue
				}
				places[key] = len(all)
			}
			all = append(all, finding)
		}
	}
	for _, place := range places { // two checks of one instance may be rejected for the same reason
		instances := all[place].Instances
		slices.SortFunc(instances, audit.Instance.Compare)
		all[place].Instances = slices.Compact(instances)
	}
	return all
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
