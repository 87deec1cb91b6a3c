package datacenter

import (
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
)

// Counts are of instances, but for the violations. An instance may be in several.
type Counts struct {
	Registered int `json:"registered"`
	Healthy    int `json:"healthy"`
	Critical   int `json:"critical"`
	Stale      int `json:"stale"`
	Refused    int `json:"refused"`
	Failing    int `json:"failing"`
	Outdated   int `json:"outdated"`
	Ungoverned int `json:"ungoverned"`
	// A violation counts once for its service, however many instances have it. It is known if the baseline has it.
	KnownViolations int `json:"known_violations"`
	NewViolations   int `json:"new_violations"`
}

// Trait is what one of the [Counts] counts, under the name of its JSON. A list of what has the trait matches that count.
type Trait string

// The traits of an instance, and then those of a finding.
const (
	IsRegistered     Trait = "registered"
	IsHealthy        Trait = "healthy"
	IsCritical       Trait = "critical"
	IsStale          Trait = "stale"
	IsRefused        Trait = "refused"
	IsFailing        Trait = "failing"
	IsOutdated       Trait = "outdated"
	IsUngoverned     Trait = "ungoverned"
	IsKnownViolation Trait = "known_violations"
	IsNewViolation   Trait = "new_violations"
)

// Traits are all of them, in the order of [Counts].
var Traits = []Trait{
	IsRegistered, IsHealthy, IsCritical, IsStale, IsRefused, IsFailing, IsOutdated, IsUngoverned,
	IsKnownViolation, IsNewViolation,
}

// fields are in the order of [Traits].
func (c *Counts) fields() [10]*int {
	return [...]*int{
		&c.Registered, &c.Healthy, &c.Critical, &c.Stale, &c.Refused, &c.Failing, &c.Outdated, &c.Ungoverned,
		&c.KnownViolations, &c.NewViolations,
	}
}

// Of returns the count of one of the [Traits].
func (c Counts) Of(trait Trait) int { return *c.fields()[slices.Index(Traits, trait)] }

// Has reports whether the instance counts for a trait.
func (i *Instance) Has(trait Trait) bool {
	listed, refusal := i.Registration, i.Refusal
	switch trait {
	case IsRegistered:
		return listed != nil
	case IsHealthy:
		return listed != nil && listed.Health == model.Passing && i.Stale == nil
	case IsCritical:
		return listed != nil && listed.Health == model.Critical && !listed.InMaintenance
	case IsStale:
		return i.Stale != nil
	case IsRefused:
		return refusal != nil && refusal.State.IsRefused()
	case IsFailing:
		return refusal != nil && refusal.State.IsFailing()
	case IsOutdated:
		return refusal != nil && refusal.Outdated
	case IsUngoverned:
		return listed != nil && listed.Ungoverned
	default:
		return false
	}
}

// TraitOf says how a finding counts, and is empty for one that is no violation.
func TraitOf(finding audit.Finding) Trait {
	switch {
	case !finding.IsViolation:
		return ""
	case finding.KnownFrom == model.FromBaseline:
		return IsKnownViolation
	}
	return IsNewViolation
}

func (c *Counts) countInstance(instance *Instance) {
	for i, count := range c.fields() {
		if instance.Has(Traits[i]) {
			*count++
		}
	}
}

func (c *Counts) countFinding(finding audit.Finding) {
	if i := slices.Index(Traits, TraitOf(finding)); i >= 0 {
		*c.fields()[i]++
	}
}

func (c *Counts) add(more Counts) {
	added := more.fields()
	for i, count := range c.fields() {
		*count += *added[i]
	}
}
