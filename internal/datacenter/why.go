package datacenter

import (
	"fmt"
	"slices"
	"strings"
)

// Answer says why a service is as it is. Its JSON is a contract.
type Answer struct {
	Name string `json:"name"`
	// Summary is the answer in one line.
	Summary string `json:"summary"`
	// Services have the name, or were submitted with it. Usually there is one, and for an unknown name none.
	Services []*Service `json:"services"`
	Unseen   []string   `json:"unseen"`
}

// Why answers for a name, in any case. With a name that hooks change, either will do.
func (d *Datacenter) Why(name string) Answer {
	answer := Answer{Name: name, Services: []*Service{}, Unseen: d.Unseen}
	wasSubmittedSo := func(i *Instance) bool { return i.Refusal != nil && strings.EqualFold(i.Refusal.Name, name) }
	inCondition := map[Condition]int{}
	for _, service := range d.Services {
		if strings.EqualFold(service.Name, name) || slices.ContainsFunc(service.Instances, wasSubmittedSo) {
			answer.Services = append(answer.Services, service)
			for _, instance := range service.Instances {
				inCondition[instance.Condition]++
			}
		}
	}

	var parts []string
	for _, condition := range Conditions {
		if n := inCondition[condition]; n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, condition))
		}
	}
	switch {
	case len(parts) > 0:
		answer.Summary = strings.Join(parts, ", ")
	case len(d.Unseen) > 0:
		answer.Summary = "not found in what could be seen"
	default:
		answer.Summary = "never submitted, or removed since"
	}
	return answer
}

// Reasons say, in sentences for people, what is wrong with an instance. There are none for a healthy one.
func (i *Instance) Reasons() (reasons []string) {
	if refusal := i.Refusal; refusal != nil {
		reasons = append(reasons, refusal.Reason)
		if refusal.IsMemberDown {
			reasons = append(reasons, "that is the last word of the registrar on "+refusal.Member+", which is down")
		}
	}
	if i.Stale != nil {
		reasons = append(reasons, i.Stale.Reason)
	}
	if listed := i.Registration; listed != nil && listed.Note != "" {
		reasons = append(reasons, listed.Note)
	}
	return reasons
}
