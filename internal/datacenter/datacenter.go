// Package datacenter is the one model of a datacenter's services. `why`, `audit --by team`, `fleet status` and the
// fleet's page each gather the [Facts] that they can, and show a part of what [Build] makes of them.
// It reads nothing itself.
package datacenter

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/stale"
	"github.com/policy-registrar/registrar/provider/consul"
)

// Facts are what has been read. Any of them may be missing.
type Facts struct {
	Catalog []consul.Instance
	// NomadServices is as in [audit.Options].
	NomadServices []string
	// Findings, Exemptions and Teams are those of an audit of Catalog.
	Findings   []audit.Finding
	Exemptions []audit.Exemption
	// Teams says whose today's hooks call an instance. One that is not in it goes by its meta.
	Teams map[audit.Instance]string
	// Fleet is nil outside a fleet, or if it was not read.
	Fleet *fleet.Status
	// Refusals are those that members have published, or that a local registrar has told.
	Refusals []fleet.Refusals
	Stale    []stale.Finding
	// Unseen says, in sentences for people, what could not be read.
	Unseen []string
}

// FactsOf returns those of an audit. It takes nil for none.
func FactsOf(judged *audit.Judged) Facts {
	if judged == nil {
		return Facts{}
	}
	return Facts{
		Catalog: judged.Catalog, NomadServices: judged.NomadServices,
		Findings: judged.Findings, Exemptions: judged.Exemptions, Teams: judged.Teams,
	}
}

// Datacenter is never changed once it is built, so that any number of readers can share it.
type Datacenter struct {
	Counts Counts `json:"counts"`
	// Teams are ranked, the one that is furthest behind first.
	Teams []*Team `json:"teams"`
	// Services are sorted, the worst first.
	Services []*Service    `json:"services"`
	Fleet    *fleet.Status `json:"fleet,omitempty"`
	Unseen   []string      `json:"unseen"`
}

// Service is all instances of one name.
type Service struct {
	Name string `json:"name"`
	// Namespace is empty for the default one.
	Namespace string `json:"namespace,omitempty"`
	// Condition is the worst of its instances'.
	Condition Condition `json:"condition"`
	Counts    Counts    `json:"counts"`
	// Teams are those of its instances, sorted. No team is the empty name.
	Teams []string `json:"teams"`
	// Instances are sorted, the worst first.
	Instances []*Instance `json:"instances"`
	// Findings have each violation once for each team whose instances have it.
	Findings []audit.Finding `json:"findings,omitempty"`
}

// serviceKey compares names as the catalog does, without case.
type serviceKey struct{ namespace, name string }

func keyOfService(namespace, name string) serviceKey {
	return serviceKey{model.NewScopedID(namespace, "").Namespace, strings.ToLower(name)}
}

// builder has the indexes that joining the facts needs.
type builder struct {
	Facts
	services map[serviceKey]*Service
	// registered are the instances of the catalog.
	registered map[model.Key]*Instance
	// unlisted are refusals that members count, and have not listed.
	unlisted fleet.Counts
}

// Build joins the facts. It keeps parts of them, and changes none.
func Build(facts Facts) *Datacenter {
	b := &builder{
		Facts: facts, services: map[serviceKey]*Service{}, registered: make(map[model.Key]*Instance, len(facts.Catalog)),
	}
	b.Unseen = append([]string{}, facts.Unseen...)
	b.addCatalog()
	b.addStale()
	b.addRefusals()
	b.addFindings()

	d := &Datacenter{Fleet: b.Fleet, Unseen: b.Unseen}
	d.Services = slices.AppendSeq([]*Service{}, maps.Values(b.services))
	for _, service := range d.Services {
		service.complete()
		d.Counts.add(service.Counts)
	}
	slices.SortFunc(d.Services, func(a, b *Service) int {
		return cmp.Or(a.Condition.compare(b.Condition), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Namespace, b.Namespace))
	})
	d.Counts.add(Counts{Refused: b.unlisted.Denied, Failing: b.unlisted.Failing, Outdated: b.unlisted.Outdated})
	d.Teams = teamsOf(d.Services, facts.Exemptions)
	return d
}

// service returns the one of a name, and adds it if it is new.
func (b *builder) service(namespace, name string) *Service {
	key := keyOfService(namespace, name)
	if b.services[key] == nil {
		b.services[key] = &Service{Name: name, Namespace: key.namespace, Teams: []string{}, Instances: []*Instance{}}
	}
	return b.services[key]
}

// complete derives the rest from the instances and the findings.
func (s *Service) complete() {
	slices.SortFunc(s.Instances, func(a, b *Instance) int {
		if a.Condition != b.Condition {
			return a.Condition.compare(b.Condition)
		}
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.ID, b.ID))
	})
	s.Condition = Healthy
	if len(s.Instances) > 0 {
		s.Condition = s.Instances[0].Condition
	}
	for _, instance := range s.Instances {
		s.Counts.countInstance(instance)
		if !slices.Contains(s.Teams, instance.Team) {
			s.Teams = append(s.Teams, instance.Team)
		}
	}
	slices.Sort(s.Teams)
	for _, finding := range s.Findings {
		s.Counts.countFinding(finding)
	}
}
