package status

import (
	"cmp"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
)

// Condition is a service's state, unless that is synced or withdrawn and would hide a trouble.
// So only a service with nothing wrong has the condition synced.
type Condition string

// The conditions that are no state and no health.
const (
	InMaintenance Condition = "maintenance"
	// Unread is for a service of which its source cannot tell.
	Unread Condition = "unread"
	// ProbeFailing is for a service of which a probe's last result is an error.
	ProbeFailing Condition = "probe-failing"
)

// conditions are worst first.
var conditions = []Condition{
	Condition(model.StateFailing), Condition(model.StateConflict), Condition(model.StateDenied), Condition(model.StateRetained), Condition(model.StateHeld),
	Condition(model.Critical), Unread, Condition(Unknown), Condition(model.StatePending), InMaintenance, ProbeFailing, Condition(model.Warning),
	Condition(model.StateOrphaned), Condition(model.StateWithdrawn), Condition(model.StateSynced),
}

func (s Service) condition() Condition {
	switch {
	case s.State == model.StateWithdrawn && s.Unread != "":
		return Unread
	case s.State != model.StateSynced:
		return Condition(s.State)
	case s.Health == model.Critical && s.maintenance() != "":
		return InMaintenance
	case s.Unread != "" && s.Health != model.Critical:
		return Unread
	case s.HasFailingProbe() && s.Health != model.Critical && s.Health != Unknown:
		return ProbeFailing
	case s.Health != "" && s.Health != model.Passing:
		return Condition(s.Health)
	}
	return Condition(model.StateSynced)
}

// IsState reports whether the condition says no more than a state.
func (c Condition) IsState() bool { return slices.Contains(States, model.State(c)) }

// Tally is how many services are in a condition.
type Tally struct {
	Condition Condition
	Services  int
}

// Tallies has the conditions that occur, worst first.
func (s Status) Tallies() []Tally { return s.tally(func(v *Service) Condition { return v.Condition }) }

// Counts has the states that occur, worst first.
func (s Status) Counts() []Tally {
	return s.tally(func(v *Service) Condition { return Condition(v.State) })
}

func (s Status) tally(by func(*Service) Condition) (tallies []Tally) {
	of := map[Condition]int{}
	for i := range s.Services {
		of[by(&s.Services[i])]++
	}
	for _, condition := range conditions {
		if of[condition] > 0 {
			tallies = append(tallies, Tally{condition, of[condition]})
		}
	}
	return tallies
}

// Warned counts the services that have warnings.
func (s Status) Warned() (n int) {
	for i := range s.Services {
		n += min(len(s.Services[i].Warnings), 1)
	}
	return n
}

// SortServices puts problems first, and within a condition those with warnings.
func SortServices(services []Service) {
	rank := map[Condition]int{}
	for i, condition := range conditions {
		rank[condition] = i
	}
	slices.SortFunc(services, func(a, b Service) int {
		if a.Condition != b.Condition {
			return rank[a.Condition] - rank[b.Condition]
		}
		warnedFirst := min(len(b.Warnings), 1) - min(len(a.Warnings), 1)
		return cmp.Or(warnedFirst, cmp.Compare(a.ID, b.ID), cmp.Compare(a.Node, b.Node), cmp.Compare(a.Namespace, b.Namespace),
			cmp.Compare(a.Source, b.Source), cmp.Compare(a.Origin, b.Origin))
	})
}
