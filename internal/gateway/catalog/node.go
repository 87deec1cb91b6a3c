// Package catalog works out what a write to Consul's catalog means: which services it
// changes, what each would be afterwards, and how a decision on one edits the write.
// It makes no call, and keeps no state.
package catalog

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
)

// Key tells apart the services, or the checks, of one place. Unlike an agent, the catalog ignores case.
func Key(id string) model.Key { return model.NewKey("", "", id) }

// SameNode reports whether the catalog takes two names for one node.
func SameNode(a, b string) bool { return model.NewKey(a, "", "") == model.NewKey(b, "", "") }

// affects reports whether a step changes what is seen in a place. A node is the same in every namespace.
func affects(step *consulwire.Step, place consulwire.Place) bool {
	if step.Action == consulwire.SetNode || step.Action == consulwire.EnsureNode || step.Action == consulwire.DeleteNode {
		place.Namespace = step.Place.Namespace
	}
	return ledger.CatalogID(step.Place, "") == ledger.CatalogID(place, "")
}

// Part is what a write does in one place.
type Part struct {
	Place consulwire.Place
	Steps []*consulwire.Step
	// Stored is what the catalog has there, as far as it has been read.
	Stored Stored
	// Subjects are set by FindSubjects.
	Subjects []*Subject
}

// Stored is the content of a place.
type Stored struct {
	// Node is nil if there is none, or if the caller may not see it.
	Node     *model.Node
	Services []model.Service
	Checks   []consulwire.CatalogCheck
}

// Add takes in the services and checks of another reading. Where both have one, the present one counts.
func (s *Stored) Add(other Stored) {
	s.Services, s.Checks = slices.Concat(other.Services, s.Services), slices.Concat(other.Checks, s.Checks)
}

// Touched returns a name for each step that replaces or deletes a service or a service's check: that of the service.
// hasNodeCheck is set if a step does so to a check of the node.
func (s *Stored) Touched(steps []*consulwire.Step) (names []string, hasNodeCheck bool) {
	before := (&Part{Stored: *s}).before()
	for _, step := range steps {
		serviceID := step.ID
		if step.Action == consulwire.SetCheck || step.Action == consulwire.DeleteCheck {
			check, exists := before.checks[Key(step.ID)]
			serviceID, hasNodeCheck = check.ServiceID, hasNodeCheck || exists && check.ServiceID == ""
		}
		if service, exists := before.services[Key(serviceID)]; exists {
			names = append(names, service.Name)
		}
	}
	return names, hasNodeCheck
}

// HasTargets reports whether s has every service and check that steps name, and the services of those checks.
func (s *Stored) HasTargets(steps []*consulwire.Step) bool {
	names, _ := s.Touched(steps)
	return len(names) == len(steps)
}

// Parts divides a write by the places in which it sets something.
func Parts(steps []*consulwire.Step) (parts []*Part) {
	seen := map[model.ScopedID]bool{}
	for _, first := range steps {
		if place := ledger.CatalogID(first.Place, ""); !first.Deletes() && !seen[place] {
			seen[place] = true
			elsewhere := func(s *consulwire.Step) bool { return !affects(s, first.Place) }
			parts = append(parts, &Part{Place: first.Place, Steps: slices.DeleteFunc(slices.Clone(steps), elsewhere)})
		}
	}
	return parts
}

// Sets reports whether the part has a step with an action.
func (p *Part) Sets(action consulwire.Action) bool {
	return slices.ContainsFunc(p.Steps, func(s *consulwire.Step) bool { return s.Action == action })
}

// IsHeartbeat reports whether the stored checks alone show that there is nothing to judge.
func (p *Part) IsHeartbeat() bool {
	return !p.Sets(consulwire.SetNode) && !p.Sets(consulwire.SetService) && len(p.ChangedChecks()) == 0
}

// ChangedChecks are the steps that do more to a check than report on it.
func (p *Part) ChangedChecks() (changed []*consulwire.Step) {
	stored := p.before().checks
	for _, step := range p.Steps {
		if step.Action == consulwire.SetCheck && !onlyReports(step, stored) {
			changed = append(changed, step)
		}
	}
	return changed
}

// onlyReports is true of a step that leaves a check as it is but for its status and output. One
// that states no definition erases the stored one, which is no more than a deletion would do.
func onlyReports(step *consulwire.Step, stored map[model.Key]consulwire.CatalogCheck) bool {
	now := step.Check
	old, exists := stored[Key(step.ID)]
	if !exists || isOvertaken(step, old) {
		return exists
	}
	return Key(now.ServiceID) == Key(old.ServiceID) &&
		cmp.Or(now.Name, old.Name) == old.Name && cmp.Or(now.Notes, old.Notes) == old.Notes &&
		(now.Type == "" || consulwire.SameDefinition(now.Check, old.Check))
}

// isOvertaken is true of a check-and-set that Consul is certain to refuse, since indexes only grow.
func isOvertaken(step *consulwire.Step, stored consulwire.CatalogCheck) bool {
	return step.IfIndex != 0 && step.IfIndex < stored.ModifyIndex
}

// ChangesNode reports whether hooks would see another node afterwards, under the services that it has.
func (p *Part) ChangesNode() bool {
	before, after := p.Stored.Node, p.after().node
	return before != nil && after != nil &&
		(before.Address != after.Address || !maps.Equal(before.Meta, after.Meta) || !maps.Equal(before.TaggedAddresses, after.TaggedAddresses))
}

// state is a place at one moment, by key.
type state struct {
	node     *model.Node
	services map[model.Key]model.Service
	checks   map[model.Key]consulwire.CatalogCheck
	// serviceSteps and checkSteps wrote those that the write carries.
	serviceSteps, checkSteps map[model.Key]*consulwire.Step
}

func (p *Part) before() state {
	s := state{
		node: p.Stored.Node, services: map[model.Key]model.Service{}, checks: map[model.Key]consulwire.CatalogCheck{},
		serviceSteps: map[model.Key]*consulwire.Step{}, checkSteps: map[model.Key]*consulwire.Step{},
	}
	for _, service := range p.Stored.Services {
		s.services[Key(service.ID)] = service
	}
	for _, check := range p.Stored.Checks {
		s.checks[Key(check.ID)] = check
	}
	return s
}

// after is the place if the write succeeds. Nobody ever sees a state between its steps.
func (p *Part) after() state {
	s := p.before()
	for _, step := range p.Steps {
		switch id := Key(step.ID); step.Action {
		case consulwire.SetNode:
			s.node = &step.Node
		case consulwire.EnsureNode:
			s.node = cmp.Or(s.node, &step.Node)
		case consulwire.SetService:
			s.services[id], s.serviceSteps[id] = step.Service, step
		case consulwire.SetCheck:
			s.checks[id], s.checkSteps[id] = step.Check, step
		case consulwire.DeleteNode:
			s.node = nil
			clear(s.services)
			clear(s.checks)
		case consulwire.DeleteService:
			delete(s.services, id)
			maps.DeleteFunc(s.checks, func(_ model.Key, c consulwire.CatalogCheck) bool {
				return Key(c.ServiceID) == id
			})
		case consulwire.DeleteCheck:
			delete(s.checks, id)
		}
	}
	return s
}

// checksByService groups the checks by the key of their service, each group in the order of IDs.
func (s state) checksByService() map[model.Key][]consulwire.CatalogCheck {
	groups := map[model.Key][]consulwire.CatalogCheck{}
	for _, id := range slices.SortedFunc(maps.Keys(s.checks), model.Key.Compare) {
		if c := s.checks[id]; !IsMaintenance(c) {
			groups[Key(c.ServiceID)] = append(groups[Key(c.ServiceID)], c)
		}
	}
	return groups
}

// IsMaintenance is true of the check by which Consul takes a service out of use. It is outside policy.
func IsMaintenance(c consulwire.CatalogCheck) bool {
	return c.Type == "" && strings.HasPrefix(c.ID, "_service_maintenance:")
}
