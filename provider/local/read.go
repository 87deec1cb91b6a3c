package local

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
)

// List implements [model.Provider].
func (c *Catalog) List(context.Context) (model.Listing, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var listing model.Listing
	for _, s := range c.services {
		s.addTo(&listing)
	}
	return sorted(listing), nil
}

// Get implements [model.Provider].
func (c *Catalog) Get(_ context.Context, ref model.Ref) (listing model.Listing, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.services[ref.ID]; s != nil && ref.ID != "" {
		s.addTo(&listing)
	}
	return listing, nil
}

// Named returns the instances of a service, in any case, with their checks and the node's.
func (c *Catalog) Named(name string) (listing model.Listing) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.services[""].addTo(&listing)
	for s := range c.byName[strings.ToLower(name)] {
		s.addTo(&listing)
	}
	return sorted(listing)
}

// Checks implements [model.HealthProvider].
func (c *Catalog) Checks(ctx context.Context) ([]model.CheckState, error) {
	listing, err := c.List(ctx)
	return listing.Checks, err
}

func (s *service) addTo(listing *model.Listing) {
	if s.ID != "" {
		listing.Services = append(listing.Services, s.Service)
	}
	for _, k := range s.checks {
		listing.Checks = append(listing.Checks, model.CheckState{
			ID: k.ID, Name: k.Name, ServiceID: s.ID, Type: k.Type, Notes: k.Notes, Status: k.status, Output: k.output,
		})
	}
}

func sorted(listing model.Listing) model.Listing {
	slices.SortFunc(listing.Services, func(a, b model.Service) int { return cmp.Compare(a.ID, b.ID) })
	slices.SortFunc(listing.Checks, func(a, b model.CheckState) int {
		return cmp.Or(cmp.Compare(a.ServiceID, b.ServiceID), cmp.Compare(a.ID, b.ID))
	})
	return listing
}
