package catalog

import (
	"cmp"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/marks"
)

// A new name for a node, a service or a check must leave no gap in discovery. So a new
// check starts with the status of the instance that clients already find at the same place.

// trustPlaces is how long one index serves. A batch of new services then costs no pass over the catalog for each.
const trustPlaces = time.Second

// place is all that a client knows of an instance, with whose it is.
type place struct {
	owner, namespace, name, address string
	port                            int
}

func placeOf(n model.Node, s model.Service) place {
	owner, _ := s.Owner()
	return place{owner, keyOf(s.Namespace, "").Namespace, s.Name, cmp.Or(s.SocketPath, s.Address, n.Address), s.Port}
}

// places has the checks of registrar's instances, as they were at a moment. It is under the write lock.
type places struct {
	checks map[place][]model.CheckState
	at     time.Time
}

// indexPlaces also comes before a removal, which may reach the catalog just before its replacement.
func (p *Provider) indexPlaces() {
	if time.Since(p.places.at) < trustPlaces {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.places = places{checks: map[place][]model.CheckState{}, at: time.Now()}
	for _, n := range p.nodes {
		for key, s := range n.services {
			if at := placeOf(n.Node, s.Service); at.owner != "" {
				p.places.checks[at] = append(p.places.checks[at], n.statesOf(key)...)
			}
		}
	}
}

// predecessor returns the check whose status a new check of a change takes, or zero: the worst that the same place
// has had. A check that is only added to a registered service replaces nothing.
func (p *Provider) predecessor(n *node, want model.Node, change model.CatalogChange) (worst model.CheckState) {
	var candidates []model.CheckState
	key := keyOf(change.Ref.Namespace, change.Ref.ID)
	if _, exists := n.services[key]; exists {
		for _, id := range change.DropChecks {
			candidates = append(candidates, n.checks[key.With(id)].CheckState)
		}
	} else {
		p.indexPlaces()
		candidates = p.places.checks[placeOf(want, *change.Service)]
	}
	for _, c := range candidates {
		if marks.CheckType(c.Notes) != "" && (worst.Status == "" || isBetter(worst.Status, c.Status)) {
			worst = c
		}
	}
	return worst
}

// noteHeir remembers a service whose new check inherits a status. The engine takes such a check to
// have its initial status until it reads the catalog, so the observer asks for that once the write has ended.
func (p *Provider) noteHeir(change model.CatalogChange, inherited model.Health) {
	if inherited != "" {
		p.locked(func() {
			p.source(change.Source).heirs[model.NewKey(change.Node.Name, change.Ref.Namespace, change.Ref.ID)] = true
		})
	}
}

// hasHeirLanded reports, once, that the write of such a service has ended. It is called under the lock.
func (s *source) hasHeirLanded(service model.Key, state model.State) bool {
	if !s.heirs[service] || state == model.StatePending {
		return false
	}
	delete(s.heirs, service)
	return true
}
