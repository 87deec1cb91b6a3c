package agent

import (
	"context"
	"errors"
	"slices"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/marks"
)

// errRevived has the write repeated, and whole.
var errRevived = errors.New("the service was removed while its labels were written, and lacks its checks")

// relabel changes only the labels of a service and of its sidecar.
func (a *Agent) relabel(w *plan.Write) call {
	return func(ctx context.Context) error {
		parts := a.withOutsideTags(ctx, w)
		service := parts[0].Service
		if len(parts) > 1 {
			service = service.WithSidecar(&parts[1].Service)
		}
		if err := a.Provider.Register(ctx, admit.Relabelling(service, w.ChangesSidecar())); err != nil {
			return err
		}
		if a.lacksChecks(ctx, parts[0]) {
			return errRevived
		}
		catalog, canRetag := a.Provider.(model.RetaggingProvider)
		for _, part := range parts {
			before := w.Before(part)
			isRerouted := canRetag && len(before.Checks) > 0 && admit.Reroutes(before.Service.Tags, part.Service.Tags)
			if isRerouted && catalog.RetagChecks(ctx, part.Service.Ref()) != nil {
				return a.register(parts)(ctx) // a route to the wrong instance is worse than a timer that restarts
			}
		}
		return nil
	}
}

// lacksChecks reports whether a write has crossed a removal, and so has brought back a service that no check keeps from passing.
func (a *Agent) lacksChecks(ctx context.Context, part plan.Part) bool {
	if len(part.Service.Checks) == 0 {
		return false
	}
	listing, err := a.Provider.Get(ctx, part.Service.Ref())
	return err == nil && len(listing.Services) > 0 && len(listing.Checks) == 0
}

// withOutsideTags returns the parts of w with the tags that others have set in the catalog under tag
// override. An agent learns of those only every minute or so, and a registration would overwrite them.
func (a *Agent) withOutsideTags(ctx context.Context, w *plan.Write) []plan.Part {
	catalog, hasCatalog := a.Provider.(model.CatalogProvider)
	if !hasCatalog || !slices.ContainsFunc(w.Parts, func(part plan.Part) bool { return part.Service.EnableTagOverride }) {
		return w.Parts
	}
	published, err := catalog.Published(ctx)
	if err != nil { // the agent's tags are then all that is known
		return w.Parts
	}
	parts := slices.Clone(w.Parts)
	for i, part := range parts {
		own := marks.Read(part.Service.Meta, nil)
		at := slices.IndexFunc(published.Services, func(s model.Service) bool { return Key(s.Namespace, s.ID) == part.Key })
		if at < 0 || !part.Service.EnableTagOverride || own.Tags != w.Before(part).Marks.Tags { // a change of our own tags overwrites all
			continue
		}
		// An entry with another digest is from before such a change. One without any was written by someone else.
		if listed := published.Services[at]; slices.Contains([]string{"", own.Tags}, marks.Read(listed.Meta, nil).Tags) {
			isOurs := func(tag string) bool { return marks.HasProbed(own.Probed, tag) }
			parts[i].Service.Tags = admit.Retag(slices.DeleteFunc(slices.Clone(listed.Tags), marks.IsTag), part.Service.Tags, isOurs)
		}
	}
	return parts
}
