package datacenter

import (
	"cmp"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/stale"
	"github.com/policy-registrar/registrar/internal/status"
)

// Instance is one ID on one node. It is in the catalog, or a registrar has refused it, or both.
type Instance struct {
	Node string `json:"node"`
	ID   string `json:"id"`
	// Team is empty for no team's.
	Team      string    `json:"team,omitempty"`
	Condition Condition `json:"condition"`
	// Registration is nil unless the catalog has the instance.
	Registration *Registration `json:"registration,omitempty"`
	// Refusal is set if its last submission is not in force as it was given.
	Refusal *Refusal `json:"refusal,omitempty"`
	// Stale is set if it is listed and known to be dead.
	Stale *stale.Finding `json:"stale,omitempty"`
}

// Registration is what the catalog says of an instance.
type Registration struct {
	// Address is the node's if the service has none.
	Address string       `json:"address"`
	Port    int          `json:"port,omitempty"`
	Health  model.Health `json:"health"`
	// InMaintenance is set if an operator has made it critical.
	InMaintenance bool `json:"maintenance,omitempty"`
	// Note names the cause of its health, and Failing has the checks that do not pass.
	Note    string         `json:"note,omitempty"`
	Failing []status.Check `json:"failing_checks,omitempty"`
	// Ungoverned is set if no registrar has written it, so that it has bypassed the policies.
	Ungoverned bool `json:"ungoverned,omitempty"`
}

func (r *Registration) failingIDs() (ids []string) {
	for _, check := range r.Failing {
		ids = append(ids, check.ID)
	}
	return ids
}

// Refusal is a submission that is not in force, with the registrar that says so.
type Refusal struct {
	fleet.Refusal
	// Member is the registrar, as people call it.
	Member string `json:"member"`
	// IsMemberDown is set if that registrar no longer answers, so that this is the last that it said.
	IsMemberDown bool `json:"member_down,omitempty"`
}

// Condition is the worst that can be said of an instance, in one word.
type Condition string

// The conditions. The first five and Pending are a registrar's states.
const (
	Failing       = Condition(model.StateFailing)
	Conflict      = Condition(model.StateConflict)
	Denied        = Condition(model.StateDenied)
	Retained      = Condition(model.StateRetained)
	Held          = Condition(model.StateHeld)
	Stale         = Condition("stale")
	Critical      = Condition(model.Critical)
	InMaintenance = Condition(status.InMaintenance)
	Warning       = Condition(model.Warning)
	Pending       = Condition(model.StatePending)
	Outdated      = Condition("outdated")
	Healthy       = Condition("healthy")
)

// Conditions are all of them, the worst first.
var Conditions = []Condition{
	Failing, Conflict, Denied, Retained, Held, Stale, Critical, InMaintenance, Warning, Pending, Outdated, Healthy,
}

func (c Condition) compare(other Condition) int {
	return cmp.Compare(slices.Index(Conditions, c), slices.Index(Conditions, other))
}

// worsen sets the condition, unless the instance has a worse one.
func (i *Instance) worsen(c Condition) {
	if c.compare(i.Condition) < 0 {
		i.Condition = c
	}
}

func (b *builder) addCatalog() {
	for _, listed := range b.Catalog {
		if audit.IsExcepted(listed) {
			continue
		}
		soundness := status.SoundnessOf(listed.Checks, listed.FailingNodeChecks)
		instance := &Instance{Node: listed.Node.Name, ID: listed.Service.ID, Condition: Healthy}
		instance.Registration = &Registration{
			Address: cmp.Or(listed.Service.Address, listed.Node.Address), Port: listed.Service.Port,
			Health: soundness.Health, InMaintenance: soundness.Condition == status.InMaintenance,
			Note: soundness.Note, Failing: soundness.Failing,
			Ungoverned: !audit.IsMarked(listed) && !audit.IsNomadItself(listed, b.NomadServices),
		}
		if soundness.Health != model.Passing {
			instance.Condition = Condition(soundness.Condition)
		}
		team, isJudged := b.Teams[audit.InstanceOf(listed)]
		if !isJudged {
			team = audit.TeamOf(listed.Service)
		}
		instance.Team = team

		service := b.service(listed.Service.Namespace, listed.Service.Name)
		service.Instances = append(service.Instances, instance)
		b.registered[model.NewKey(instance.Node, service.Namespace, instance.ID)] = instance
	}
}

// addStale believes the catalog over a finding, which may be older.
func (b *builder) addStale() {
	for i, finding := range b.Stale {
		for _, dead := range finding.Instances {
			instance := b.registered[model.NewKey(finding.Node, dead.Namespace, dead.ID)]
			if instance != nil && !finding.IsRefutedBy(instance.Registration.Health, instance.Registration.failingIDs()) {
				instance.Stale = &b.Stale[i]
				instance.worsen(Stale)
			}
		}
	}
}
