package localapi

import (
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
)

// Instance is a service with the checks that decide its health: the node's and its own.
type Instance struct {
	model.Service
	States []model.CheckState
}

// Instances groups a listing.
func Instances(listing model.Listing) []Instance {
	checks := map[string][]model.CheckState{}
	for _, c := range listing.Checks {
		checks[c.ServiceID] = append(checks[c.ServiceID], c)
	}
	var instances []Instance
	for _, s := range listing.Services {
		instances = append(instances, Instance{s, slices.Concat(checks[""], checks[s.ID])})
	}
	return instances
}

// Health is the worst status of the instance's checks.
func (in Instance) Health() model.Health { return model.Observation{Checks: in.States}.Health() }

// HasTags compares without case, as Consul does.
func (in Instance) HasTags(tags ...string) bool {
	return !slices.ContainsFunc(tags, func(want string) bool {
		return !slices.ContainsFunc(in.Tags, func(tag string) bool { return strings.EqualFold(tag, want) })
	})
}
