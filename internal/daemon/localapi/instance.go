package localapi

import (
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core"
)

// Instance is a service with the checks that decide its health: the node's and its own.
type Instance struct {
	core.Service
	States []core.CheckState
}

// Instances groups a listing.
func Instances(listing core.Listing) []Instance {
	checks := map[string][]core.CheckState{}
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
func (in Instance) Health() core.Health {
	for _, status := range []core.Health{core.Critical, core.Warning} {
		if slices.ContainsFunc(in.States, func(c core.CheckState) bool { return c.Status == status }) {
			return status
		}
	}
	return core.Passing
}

// HasTags compares without case, as Consul does.
func (in Instance) HasTags(tags ...string) bool {
	return !slices.ContainsFunc(tags, func(want string) bool {
		return !slices.ContainsFunc(in.Tags, func(tag string) bool { return strings.EqualFold(tag, want) })
	})
}
