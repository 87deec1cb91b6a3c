// Package teamreport is the report of `audit --by team`: a view of the datacenter's model that can be saved,
// and compared with a later one. Its JSON is a contract.
package teamreport

import (
	"cmp"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/datacenter"
)

// kind and format mark a report. Fields may be added within a format.
const kind, format = "teams", 1

// Report says how each team stands.
type Report struct {
	Kind   string `json:"report"`
	Format int    `json:"format"`
	Audit
	Counts Counts `json:"counts"`
	// Teams are ranked, the one that is furthest behind first.
	Teams []Team `json:"teams"`
	// Since is nil unless the report has been compared with an earlier one.
	Since *Since `json:"since,omitempty"`
}

// Audit says how a report came about.
type Audit struct {
	Time       time.Time `json:"time"`
	Datacenter string    `json:"datacenter"`
	Mutate     bool      `json:"mutate"`
	// Unseen says what no audit can take into account, and Gaps why this one may lack services or violations.
	Unseen []string `json:"unseen"`
	Gaps   []string `json:"gaps"`
}

// Counts are those of [datacenter.Counts] that a report has.
type Counts struct {
	NewViolations   int `json:"new_violations"`
	KnownViolations int `json:"known_violations"`
	Ungoverned      int `json:"ungoverned"`
	Registered      int `json:"registered"`
}

// Team is one team's part.
type Team struct {
	// Name is empty for the services of no team.
	Name   string `json:"name"`
	Counts Counts `json:"counts"`
	// Violations have the new ones first.
	Violations []Violation  `json:"violations"`
	Exemptions []Exemption  `json:"exemptions"`
	Ungoverned []Ungoverned `json:"ungoverned"`
}

// Violation is one of a service, with all instances that have it.
type Violation struct {
	Service   string `json:"service"`
	Namespace string `json:"namespace,omitempty"`
	Hook      string `json:"hook"`
	// Message and CountsAs are as in [audit.Finding].
	Message   string           `json:"message"`
	CountsAs  string           `json:"counts_as"`
	IsKnown   bool             `json:"known"`
	Instances []audit.Instance `json:"instances"`
}

// Exemption is one that hides something of a team's instances.
type Exemption struct {
	Hook     string    `json:"hook"`
	Services []string  `json:"services"`
	Reason   string    `json:"reason"`
	Expires  time.Time `json:"expires,omitzero"`
	// Hides has only violations, and no warnings or edits.
	Hides []Violation `json:"hides"`
}

// Ungoverned are the instances of one service that bypass policy.
type Ungoverned struct {
	Service   string           `json:"service"`
	Namespace string           `json:"namespace,omitempty"`
	Instances []audit.Instance `json:"instances"`
}

// Of returns the report on an audited catalog.
func Of(judged *audit.Judged, how Audit) Report {
	d := datacenter.Build(datacenter.FactsOf(judged))
	r := Report{Kind: kind, Format: format, Audit: how, Counts: countsOf(d.Counts), Teams: []Team{}}
	for _, team := range d.Teams {
		shown := Team{
			Name: team.Name, Counts: countsOf(team.Counts), Violations: violationsIn(team.Violations),
			Exemptions: []Exemption{}, Ungoverned: ungovernedOf(team),
		}
		for _, e := range team.Exemptions {
			shown.Exemptions = append(shown.Exemptions, Exemption{
				Hook: e.Hook, Services: e.Services, Reason: e.Reason, Expires: e.Expires.UTC(), Hides: violationsIn(e.Hides),
			})
		}
		r.Teams = append(r.Teams, shown)
	}
	return r
}

func countsOf(c datacenter.Counts) Counts {
	return Counts{NewViolations: c.NewViolations, KnownViolations: c.KnownViolations, Ungoverned: c.Ungoverned, Registered: c.Registered}
}

// violationsIn sorts them, since the model's order follows the health of services.
func violationsIn(findings []audit.Finding) []Violation {
	violations := []Violation{}
	for _, f := range findings {
		if f.IsViolation {
			violations = append(violations, Violation{
				Service: f.Service, Namespace: f.Instances[0].Namespace, Hook: f.Hook, Message: f.Message, CountsAs: f.CountsAs,
				IsKnown: datacenter.TraitOf(f) == datacenter.IsKnownViolation, Instances: f.Instances,
			})
		}
	}
	slices.SortFunc(violations, func(a, b Violation) int {
		switch {
		case a.IsKnown == b.IsKnown:
			return cmp.Or(
				cmp.Compare(a.Service, b.Service), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Hook, b.Hook), cmp.Compare(a.CountsAs, b.CountsAs),
			)
		case a.IsKnown:
			return 1
		}
		return -1
	})
	return violations
}

func ungovernedOf(team *datacenter.Team) []Ungoverned {
	all := []Ungoverned{}
	for _, service := range team.Services {
		of := Ungoverned{Service: service.Name, Namespace: service.Namespace}
		for _, instance := range service.Instances {
			if instance.Team == team.Name && instance.Has(datacenter.IsUngoverned) {
				of.Instances = append(of.Instances, audit.Instance{Node: instance.Node, ID: instance.ID, Namespace: service.Namespace})
			}
		}
		if len(of.Instances) > 0 {
			slices.SortFunc(of.Instances, audit.Instance.Compare)
			all = append(all, of)
		}
	}
	slices.SortFunc(all, func(a, b Ungoverned) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Namespace, b.Namespace))
	})
	return all
}

// IsInOrder reports whether there is nothing to say of a team.
func (t Team) IsInOrder() bool { return len(t.Violations)+len(t.Exemptions)+len(t.Ungoverned) == 0 }

// FirstEnd returns when the first of a team's exemptions ends, and is zero if none does.
func (t Team) FirstEnd() (first time.Time) {
	for _, e := range t.Exemptions {
		if !e.Expires.IsZero() && (first.IsZero() || e.Expires.Before(first)) {
			first = e.Expires
		}
	}
	return first
}
