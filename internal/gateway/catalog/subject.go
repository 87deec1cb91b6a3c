package catalog

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/internal/gateway/view"
	"github.com/policy-registrar/registrar/internal/marks"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// esmInterval is how often consul-esm runs a check that has no interval.
const esmInterval = "30s"

// AgentCheck is the check that the servers keep for every node with an agent.
const AgentCheck = "serfHealth"

// Reach says how a write bears on a service.
type Reach int

// The ways, from the most direct.
const (
	// Carried: the write holds the service.
	Carried Reach = iota
	// Checked: it adds or changes a check of the service.
	Checked
	// Moved: it changes the address of the node, and the service has none of its own.
	Moved
	// Relabelled: it changes something else of the node that hooks see.
	Relabelled
)

// Version is a service with all its checks, on its node, as hooks see them.
type Version struct {
	Service model.Service
	Node    model.Node
}

// Subject is a service that must be judged before a write is forwarded.
type Subject struct {
	Place consulwire.Place
	Reach Reach
	// Version is what the write would make of it, and Before what the catalog has, or nil.
	Version
	Before *Version
	// ForgesMarks is set if the write has marks of registrar's that the catalog does not. They are left in Service.
	ForgesMarks bool

	// hasAgent is set if the node's own agent makes the catalog follow what is registered with it.
	hasAgent bool
	// step holds the service if it is carried, and checkSteps the checks that are, by ID.
	step       *consulwire.Step
	checkSteps map[string]*consulwire.Step
	// marks are those that the client has sent back.
	marks map[string]string
}

// ID is that of the subject's record.
func (s *Subject) ID() model.ScopedID { return ledger.CatalogID(s.Place, s.Service.ID) }

// Location returns where a version of the subject is.
func (s *Subject) Location(v Version) *ledger.Location {
	return &ledger.Location{Place: s.Place, Node: v.Node}
}

// Found returns each stored service with its checks and its node, by its [Key].
func (p *Part) Found() map[model.Key]ledger.InCatalog {
	found, stored := map[model.Key]ledger.InCatalog{}, p.before()
	checks := stored.checksByService()
	for id, service := range stored.services {
		found[id] = ledger.InCatalog{Service: new(showService(service, checks[id])), Node: p.nodeOf(stored)}
	}
	return found
}

// showService returns a stored service as hooks see it.
func showService(stored model.Service, checks []consulwire.CatalogCheck) model.Service {
	shown := stored.AsSubmitted().WithDefaults()
	for _, c := range checks {
		shown.Checks = append(shown.Checks, showStored(c))
	}
	return shown
}

// FindSubjects lists the services that the part changes, in the order of their IDs.
func (p *Part) FindSubjects() {
	before, after := p.before(), p.after()
	checksBefore, checksAfter := before.checksByService(), after.checksByService()
	changesNode := p.ChangesNode()
	for _, id := range slices.SortedFunc(maps.Keys(after.services), model.Key.Compare) {
		s := &Subject{Place: p.Place, step: after.serviceSteps[id], checkSteps: map[string]*consulwire.Step{}}
		_, s.hasAgent = before.checks[Key(AgentCheck)]
		var changesCheck, reports bool
		for _, c := range checksAfter[id] {
			if step := after.checkSteps[Key(c.ID)]; step != nil {
				old := before.checks[Key(c.ID)]
				s.checkSteps[c.ID] = step
				changesCheck = changesCheck || !onlyReports(step, before.checks)
				reports = reports || cmp.Or(c.Status, model.Critical) != old.Status || c.Output != old.Output
			}
		}
		stored, exists := before.services[id]
		// Some clients send the whole registration again to report a new status.
		isRepeated := exists && reports && !changesCheck && !changesNode && sameInCatalog(stored, after.services[id])
		switch {
		case s.step != nil && !isRepeated:
			s.Reach = Carried
		case changesCheck:
			s.Reach = Checked
		case !changesNode || id == Key("consul"): // Consul's servers are outside policy
			continue
		case stored.Address == "" && before.node.Address != after.node.Address:
			s.Reach = Moved
		default:
			s.Reach = Relabelled
		}

		s.Version = Version{Service: showService(stored, nil), Node: p.nodeOf(after)}
		if exists {
			s.Before = &Version{Service: showService(stored, checksBefore[id]), Node: p.nodeOf(before)}
		}
		if s.step != nil {
			s.takeService(stored)
		}
		s.takeChecks(checksAfter[id], before.checks)
		p.Subjects = append(p.Subjects, s)
	}
}

func (p *Part) nodeOf(s state) model.Node {
	node := *cmp.Or(s.node, &model.Node{Name: p.Place.Node})
	node.Datacenter = p.Place.Datacenter
	if len(node.Meta) == 0 { // one spelling, or a repeated write would change its record
		node.Meta = nil
	}
	if stored := p.Stored.Node; stored != nil {
		node.Datacenter = stored.Datacenter
	}
	return node
}

// takeService shows hooks the service in the write. Marks come from an agent's entry, and a client may send them back.
func (s *Subject) takeService(stored model.Service) {
	s.Service, s.marks = s.step.Service.WithDefaults(), map[string]string{}
	s.Service.Meta = maps.Clone(s.Service.Meta)
	delete(s.Service.Meta, view.ResubmitKey)
	for name, value := range s.step.Service.Meta {
		if old, has := stored.Meta[name]; marks.IsKey(name) && has && old == value {
			s.marks[name] = value
			delete(s.Service.Meta, name)
		}
	}
	for name := range s.Service.Meta {
		s.ForgesMarks = s.ForgesMarks || marks.IsKey(strings.ToLower(name))
	}
	s.ForgesMarks = s.ForgesMarks || slices.ContainsFunc(s.Service.Tags, marks.IsTag)
}

func (s *Subject) takeChecks(checks []consulwire.CatalogCheck, stored map[model.Key]consulwire.CatalogCheck) {
	s.Service.Checks = []model.Check{}
	for _, c := range checks {
		shown := showStored(c)
		if old, exists := stored[Key(c.ID)]; s.checkSteps[c.ID] != nil {
			shown = show(c)
			if !exists && c.Type != "" { // only a new check's status is one that it starts with
				shown.Status = c.Status
			}
			if c.Notes != old.Notes && strings.Contains(c.Notes, marks.FingerprintStart) {
				shown.Notes, s.ForgesMarks = c.Notes, true
			}
		}
		s.Service.Checks = append(s.Service.Checks, shown)
	}
}

// show returns a check as hooks see it.
func show(c consulwire.CatalogCheck) model.Check {
	if c.Type == "" {
		return ledger.UndefinedCheck(c.ID, c.Name)
	}
	c.Status = ""
	if c.Type != model.CheckTTL && c.Type != model.CheckAlias {
		c.Interval = cmp.Or(c.Interval, esmInterval)
	}
	return c.Check
}

// showStored keeps an invalid check that was written round the gateway from blocking every write to its service.
func showStored(c consulwire.CatalogCheck) model.Check {
	if (model.Service{ID: "any", Name: "any", Checks: []model.Check{show(c)}}).Validate() != nil {
		return ledger.UndefinedCheck(c.ID, c.Name)
	}
	return show(c)
}

// sameInCatalog compares services apart from their checks and from what Consul fills in.
func sameInCatalog(a, b model.Service) bool {
	plain := func(s model.Service) model.Service {
		meta, tags := s.Meta, s.Tags
		s = s.AsSubmitted()
		s.Meta, s.Tags, s.Namespace, s.Partition = meta, tags, "", ""
		return s.WithDefaults()
	}
	return jsontree.Equal(plain(a), plain(b))
}

// Registered returns what stays if the write is refused, or nil.
func (s *Subject) Registered() *admit.Registered {
	if s.Before == nil {
		return nil
	}
	// A change to the node can take no check away.
	return &admit.Registered{Service: s.Before.Service, Checked: len(s.Before.Service.Checks) > 0 && (s.Reach == Carried || s.Reach == Checked)}
}

// Names are those that the caller must be able to write.
func (s *Subject) Names() []string {
	if s.Before == nil {
		return []string{s.Service.Name}
	}
	return []string{s.Service.Name, s.Before.Service.Name}
}
