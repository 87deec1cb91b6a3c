package agent

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
)

// temporarySuffix makes the ID of the check that a service has while another is replaced.
const temporarySuffix = ":replacing"

// rewriteTag has the form of a mark, so that one which is left behind is repaired even under tag override.
const rewriteTag = "registrar-rewrite=true"

// call is one request to the provider.
type call func(context.Context) error

// Write implements [engine.Registry]. It stops at the first call that fails.
func (a *Agent) Write(ctx context.Context, w *plan.Write) (err error) {
	a.mu.Lock()
	calls := a.calls(w)
	a.catalog.beginWrite(w)
	a.mu.Unlock()
	for _, c := range calls {
		if err = c(ctx); err != nil {
			break
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.catalog.endWrite(w, err)
	return err
}

// calls puts a write in order. Nothing goes before the agent has accepted what
// replaces it, so that a refusal leaves the service as it was.
func (a *Agent) calls(w *plan.Write) []call {
	var oldServices, before, after []call
	for _, r := range w.Removals {
		switch {
		case r.Ground != plan.Replaced, len(w.Parts) == 0: // the latter has its successor in another registry
			after = append(after, a.remove(r))
			if r.Sidecar != nil {
				after = append(after, a.removeIfLeft(r.SidecarRef))
			}
			after = append(after, a.restoreTwins(r)...)
		case r.CheckID == "":
			oldServices = append(oldServices, a.remove(r))
		default:
			if part, temporary, ok := a.temporaryCheck(w, r.CheckID); ok {
				ref := part.Service.Ref()
				before = append(before, a.registerCheck(ref, temporary))
				after = append(after, a.remove(plan.Removal{Ref: ref, CheckID: temporary.ID}))
			}
			before = append(before, a.remove(r))
		}
	}
	for _, c := range w.Statuses {
		after = append(after, a.heartbeat(w.Covers[0].Ref, c))
	}

	var sends []call
	for _, part := range w.Parts {
		for _, c := range part.Changed {
			a.noteCheck(c.ID, part.Key)
			sends = append(sends, a.registerCheck(part.Service.Ref(), c))
		}
	}
	if w.Relabels {
		sends = []call{a.relabel(w)}
	} else if w.Register { // unchanged checks go along, or they would keep the old name and tags
		sends = []call{a.register(w.Parts)}
	}
	if len(oldServices) > 0 {
		// Two spellings are one entry in the catalog, which goes with the old one. So register twice.
		before = slices.Concat([]call{a.registerTagged(w.Parts)}, oldServices, before)
	} else if w.Republish {
		before = append(before, a.registerTagged(w.Parts))
	}
	return slices.Concat(before, sends, after)
}

// temporaryCheck returns a copy of the check that takes over an ID. It proves that the check is accepted
// before the old one goes, and keeps the service from counting as healthy for want of a check.
func (a *Agent) temporaryCheck(w *plan.Write, checkID string) (plan.Part, model.Check, bool) {
	for _, part := range w.Parts {
		for _, c := range part.Changed {
			if part.Key.With(c.ID) != part.Key.With(checkID) {
				continue
			}
			c.ID += temporarySuffix
			key := part.Key.With(c.ID)
			user, taken := a.temporaryIDs[key]
			hasID := func(other model.Check) bool { return key.With(other.ID) == key }
			return part, c, !part.New && !slices.ContainsFunc(part.Service.Checks, hasID) && (!taken || user == part.Key)
		}
	}
	return plan.Part{}, model.Check{}, false
}

func (a *Agent) noteCheck(checkID string, service model.Key) {
	if key := service.With(checkID); strings.HasSuffix(key.ID, temporarySuffix) {
		a.temporaryIDs[key] = service
	}
}

// toRegister leaves out the TTL checks that are to be spared, which an agent then keeps as they are.
// A sidecar must bring one check, or the agent would add its own.
func toRegister(part plan.Part) model.Service {
	s := part.Service
	if !part.SparesTTLs {
		return s
	}
	rest := slices.DeleteFunc(slices.Clone(s.Checks), func(c model.Check) bool {
		return c.Type == model.CheckTTL && !slices.ContainsFunc(part.Changed, func(changed model.Check) bool { return changed.ID == c.ID })
	})
	if len(rest) > 0 || part.Parent == "" {
		s.Checks = rest
	}
	return s
}

func (a *Agent) register(parts []plan.Part) call {
	service := toRegister(parts[0])
	if len(parts) > 1 {
		service = service.WithSidecar(new(toRegister(parts[1])))
	}
	return func(ctx context.Context) error { return a.Provider.Register(ctx, service) }
}

// registerTagged comes before a registration that must reach the catalog. A recent agent takes a service or a check that
// is sent unchanged to be there already. Checks carry their service's tags, so one more tag changes them all.
func (a *Agent) registerTagged(parts []plan.Part) call {
	if _, hasCatalog := a.Provider.(model.CatalogProvider); hasCatalog {
		parts = slices.Clone(parts)
		for i, part := range parts {
			parts[i].Service.Tags = append(slices.Clip(part.Service.Tags), rewriteTag)
		}
	}
	return a.register(parts)
}

func (a *Agent) registerCheck(service model.Ref, c model.Check) call {
	return func(ctx context.Context) error { return a.Provider.RegisterCheck(ctx, service, c) }
}

func (a *Agent) remove(r plan.Removal) call {
	return func(ctx context.Context) error {
		switch {
		case r.FromCatalog:
			return a.Provider.(model.CatalogProvider).Retract(ctx, r.Ref, r.CheckID) // only such a provider has lags
		case r.CheckID != "":
			return a.Provider.DeregisterCheck(ctx, r.Ref, r.CheckID)
		}
		return a.Provider.Deregister(ctx, r.Ref)
	}
}

// removeIfLeft follows the removal of a sidecar's parent. An agent that has restarted may have forgotten that the two belong together.
func (a *Agent) removeIfLeft(sidecar model.Ref) call {
	return func(ctx context.Context) error {
		left, err := a.Provider.Get(ctx, sidecar)
		if err != nil || !slices.ContainsFunc(left.Services, a.owns) {
			return err
		}
		return a.Provider.Deregister(ctx, sidecar)
	}
}

func (a *Agent) heartbeat(service model.Ref, c model.Check) call {
	return func(ctx context.Context) error {
		if health, ok := a.Provider.(model.HealthProvider); ok {
			return health.Heartbeat(ctx, service, c.ID, c.Status, "")
		}
		return fmt.Errorf("%w: the provider takes no heartbeats", model.ErrRefused)
	}
}
