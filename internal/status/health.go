package status

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// Unknown is the health of a service whose provider does not answer. Its checks are then as they were last read.
const Unknown model.Health = "unknown"

// Check is a registered check.
type Check struct {
	ID     string       `json:"id"`
	Name   string       `json:"name"`
	Status model.Health `json:"status"`
	// Maintenance is the operator's reason, on the check that stands for maintenance mode.
	Maintenance string `json:"maintenance,omitempty"`
	// Output says why it does not pass, without the words of an endpoint or a script. It is set only in a service's detail.
	Output string `json:"output,omitempty"`

	output string
}

// Checks converts what a provider holds.
func Checks(states []model.CheckState) (checks []Check) {
	for _, c := range states {
		check := Check{ID: c.ID, Name: redact.Text(c.Name), Status: c.Status, output: c.Output}
		if c.IsMaintenance() {
			check.Maintenance = cmp.Or(redact.Text(c.Notes), "no reason was given")
		}
		checks = append(checks, check)
	}
	return checks
}

// Soundness is what checks say of a registered instance.
type Soundness struct {
	Health model.Health
	// Condition is the health, or [InMaintenance].
	Condition Condition
	// Note names the cause, and Failing has the checks that do not pass. Both are empty if all pass.
	Note    string
	Failing []Check
}

// SoundnessOf reads the checks of an instance and those of its node.
func SoundnessOf(checks, nodeChecks []model.CheckState) Soundness {
	s := Service{State: model.StateSynced, Health: model.Observation{Checks: checks}.Health()}
	s.NodeChecks = s.countChecks(nodeChecks)
	if s.Health == model.Passing {
		return Soundness{Health: model.Passing, Condition: Condition(model.Passing)}
	}
	s.Checks = Checks(checks)
	passes := func(c Check) bool { return c.Status == model.Passing }
	failing := withOutput(slices.DeleteFunc(slices.Concat(s.Checks, s.NodeChecks), passes))
	return Soundness{Health: s.Health, Condition: s.condition(), Note: s.healthNote(), Failing: failing}
}

// countChecks converts checks that are not the service's own, and lets them worsen its health.
func (s *Service) countChecks(states []model.CheckState) []Check {
	if health := (model.Observation{Checks: states}).Health(); health != model.Passing && s.Health != model.Critical {
		s.Health = health
	}
	return Checks(states)
}

func withOutput(checks []Check) []Check {
	checks = slices.Clone(checks)
	for i, c := range checks {
		if c.Status != model.Passing {
			checks[i].Output = redact.Output(c.output)
		}
	}
	return checks
}

// healthNote names the cause of a service's health, and is empty if that is passing.
func (s Service) healthNote() string {
	if s.Health == Unknown && s.Reason == "" {
		return s.Provider + " does not answer, so its health is not known"
	} else if s.Health != model.Critical && s.Health != model.Warning {
		return ""
	} else if note := s.maintenance(); note != "" {
		return note
	}
	for i, checks := range [][]Check{s.Checks, s.NodeChecks, s.SidecarChecks} {
		if j := slices.IndexFunc(checks, func(c Check) bool { return c.Status == s.Health }); j >= 0 {
			return fmt.Sprintf("%scheck %q is %s", []string{"", "its node's ", "its sidecar's "}[i], checks[j].ID, s.Health)
		}
	}
	return ""
}

// maintenance is empty unless the service, its node or its sidecar is in maintenance mode.
func (s Service) maintenance() string {
	for i, checks := range [][]Check{s.NodeChecks, s.Checks, s.SidecarChecks} {
		if j := slices.IndexFunc(checks, func(c Check) bool { return c.Maintenance != "" }); j >= 0 {
			return []string{"its node is ", "", "its sidecar is "}[i] + "in maintenance: " + checks[j].Maintenance
		}
	}
	return ""
}
