package datacenter

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
)

// Answer says why a service is as it is. Its JSON is a contract.
type Answer struct {
	Name string `json:"name"`
	// Summary is the answer in one line.
	Summary string `json:"summary"`
	// Services have the name, or were submitted with it. Usually there is one, and for an unknown name none.
	Services []*Service `json:"services"`
	Unseen   []string   `json:"unseen"`
	// Near are names that may have been meant, if there is no service.
	Near []string `json:"near,omitempty"`
}

// Why answers for a name, in any case. With a name that hooks change, either will do. A word that is no
// service's name may be an ID, or name the sidecar of a service that is refused.
func (d *Datacenter) Why(name string) Answer {
	answer := Answer{Name: name, Services: []*Service{}, Unseen: d.Unseen}
	isNamed := func(s *Service, i *Instance) bool {
		return strings.EqualFold(s.Name, name) || i.Refusal != nil && strings.EqualFold(i.Refusal.Name, name)
	}
	isMeant := func(s *Service, i *Instance) bool {
		isSidecarOf := func(parent string) bool { return strings.EqualFold(model.SidecarID(parent), name) }
		return strings.EqualFold(i.ID, name) ||
			i.Refusal != nil && slices.ContainsFunc([]string{s.Name, i.Refusal.Name, i.ID}, isSidecarOf)
	}
	for _, matches := range []func(*Service, *Instance) bool{isNamed, isMeant} {
		for _, service := range d.Services {
			if slices.ContainsFunc(service.Instances, func(i *Instance) bool { return matches(service, i) }) {
				answer.Services = append(answer.Services, service)
			}
		}
		if len(answer.Services) > 0 {
			break
		}
	}
	answer.Summary = answer.summary()
	return answer
}

func (a Answer) summary() string {
	inCondition, ungoverned := map[Condition]int{}, 0
	for _, service := range a.Services {
		ungoverned += service.Counts.Ungoverned
		for _, instance := range service.Instances {
			inCondition[instance.Condition]++
		}
	}
	var parts []string
	for _, condition := range Conditions {
		if n := inCondition[condition]; n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, condition))
		}
	}
	switch {
	case ungoverned > 0:
		return fmt.Sprintf("%s; %d ungoverned", strings.Join(parts, ", "), ungoverned)
	case len(parts) > 0:
		return strings.Join(parts, ", ")
	case len(a.Unseen) > 0:
		return "not found in what could be seen"
	}
	return "never submitted, or removed or renamed since"
}

// Reasons say, in sentences for people, what is wrong with an instance. The first is the cause of its condition.
// There are none for a healthy one that is governed.
func (i *Instance) Reasons() (reasons []string) {
	if i.Stale != nil {
		reasons = append(reasons, i.Stale.Reason)
	}
	if listed := i.Registration; listed != nil && listed.Note != "" {
		reasons = append(reasons, listed.Note)
	}
	if refusal := i.Refusal; refusal != nil && i.Condition == refusal.Condition() {
		reasons = append(refusal.reasons(), reasons...)
	} else if refusal != nil {
		reasons = append(reasons, refusal.reasons()...)
	}
	if i.Has(IsUngoverned) {
		reasons = append(reasons, "ungoverned: no registrar has written it, so it bypasses the policies")
	}
	return reasons
}

func (r *Refusal) reasons() []string {
	reasons := []string{r.Reason, r.meaning()}
	if r.IsMemberDown {
		reasons = append(reasons, "that is the last word of the registrar on "+r.Member+", which is down")
	}
	return slices.DeleteFunc(reasons, func(reason string) bool { return reason == "" })
}

// Condition is what the refusal alone makes of an instance.
func (r *Refusal) Condition() Condition {
	if r.State.IsRefused() || r.State.IsFailing() || r.State == model.StatePending && !r.Outdated {
		return Condition(r.State)
	}
	return Outdated
}

// meaning says what follows from a state that a client cannot see.
func (r *Refusal) meaning() string {
	switch {
	case r.State == model.StateHeld && strings.HasPrefix(r.ID, "_nomad-"):
		return "Nomad was told that it is registered, and it is not: it gets no traffic, and with a check " +
			"its deployment fails as not healthy; mend the job and run it again"
	case r.State == model.StateHeld:
		return "its client was told that it is registered, and it is not"
	case r.State == model.StateRetained:
		return "Consul keeps the version that was last allowed"
	case r.Condition() == Outdated && r.Reason == "":
		return "today's hooks would treat it differently, which they do when its client registers it again"
	}
	return ""
}

// Alike groups the instances that say the same but for their IDs and those of their checks. It keeps their order.
func (s *Service) Alike() (groups [][]*Instance) {
	places := map[string]int{}
	for _, instance := range s.Instances {
		said := instance.said()
		place, isKnown := places[said]
		if !isKnown {
			place, places[said], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[place] = append(groups[place], instance)
	}
	return groups
}

// said is equal for instances that are alike. A check goes by its name, since Nomad gives each an ID of its own.
func (i *Instance) said() string {
	said := strings.Join(i.Reasons(), "\n")
	if i.Registration != nil {
		for _, check := range i.Registration.Failing {
			said = strings.ReplaceAll(said, strconv.Quote(check.ID), check.Name)
		}
	}
	return string(i.Condition) + "\n" + strings.ReplaceAll(said, strconv.Quote(i.ID), "")
}
