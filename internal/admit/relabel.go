package admit

import (
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
)

// Relabelling returns what an agent is sent to change only the labels of a service that it has. An agent keeps the
// checks that a registration leaves out, and would restart the timers of those that it is sent: a probe that flaps
// would keep a dead service passing. A sidecar whose labels stay is left out too.
func Relabelling(s model.Service, withSidecar bool) model.Service {
	s.Checks = nil
	if s.Sidecar() == nil || !withSidecar {
		return s.WithSidecar(nil)
	}
	sidecar := *s.Sidecar()
	sidecar.Checks = []model.Check{withoutTimer(sidecar, s.ID)}
	return s.WithSidecar(&sidecar)
}

// withoutTimer returns the one check that a sidecar must bring, or the agent would add its own. That is its alias check,
// which has no timer. A sidecar without one gains a check that always passes, and keeps it until it is deregistered.
func withoutTimer(sidecar model.Service, parentID string) model.Check {
	if len(sidecar.Checks) == 0 {
		alias := AutomaticChecks(model.Instance{Service: sidecar, Parent: parentID})[1]
		alias.AliasService = parentID
		return alias
	}
	if alias := slices.IndexFunc(sidecar.Checks, func(c model.Check) bool { return c.Type == model.CheckAlias }); alias >= 0 {
		return sidecar.Checks[alias]
	}
	return model.Check{
		ID: "service:" + sidecar.ID + ":labels", Name: "Sent with new labels", Type: model.CheckTTL, TTL: "876000h", Status: model.Passing,
		Notes: "It always passes. registrar sends it in place of the other checks, which so keep their timers.",
	}
}

// Reroutes reports whether a change of tags is one of Fabio's routes. Fabio watches checks and not services, and ignores
// a check whose copy of the tags has no route. So the catalog's checks must then follow a [Relabelling].
func Reroutes(before, after []string) bool {
	return slices.ContainsFunc(TagsInOne(before, after), func(tag string) bool { return strings.HasPrefix(tag, "urlprefix-") })
}

// AutomaticChecks are the checks that Consul gives a sidecar that has none.
func AutomaticChecks(in model.Instance) []model.Check {
	if in.Parent == "" || len(in.Service.Checks) > 0 {
		return nil
	}
	return []model.Check{
		{ID: "service:" + in.Service.ID + ":1", Type: model.CheckTCP, Name: "Connect Sidecar Listening"},
		{ID: "service:" + in.Service.ID + ":2", Type: model.CheckAlias, Name: "Connect Sidecar Aliasing " + in.Parent},
	}
}

// TagsInOne returns the tags that only one of two lists has. For a service with and without results, they are the tags that follow probes.
func TagsInOne(a, b []string) []string {
	inBoth := func(tag string) bool { return slices.Contains(a, tag) && slices.Contains(b, tag) }
	return slices.DeleteFunc(slices.Concat(a, b), inBoth)
}

// Retag is for a service whose tags others may override. It returns the registered tags, but those that are ours as they are wanted.
func Retag(registered, wanted []string, isOurs func(tag string) bool) []string {
	tags := slices.DeleteFunc(slices.Clone(registered), func(tag string) bool { return isOurs(tag) && !slices.Contains(wanted, tag) })
	for _, tag := range wanted {
		if isOurs(tag) && !slices.Contains(tags, tag) {
			tags = append(tags, tag)
		}
	}
	return tags
}
