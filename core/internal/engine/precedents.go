package engine

import (
	"context"
	"slices"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
)

// precedents returns where the mode ratchet looks for a declaration: at the version that was last written, at what
// the memory and the registry have under its key, in the rest of the memory, and then elsewhere. The finders need no lock.
func (e *Engine) precedents(r *record, d *plan.Desired) []model.PrecedentFinder {
	version, own := r.Attempt.Version, registeredVersion{registry: d.Registry(), service: r.In(d.Registry()).Observed}
	if _, sidecar := e.relatives(r); sidecar != nil && isSidecar(sidecar.In(own.registry).Observed) {
		own.sidecar = sidecar.In(own.registry).Observed
	}
	node := e.environment(r, own.registry).Node
	written := func(context.Context, string, []string) (found []model.Precedent, _ error) {
		if version != nil {
			found = append(found, admit.Submitted(*version.Submitted, version.Service))
		}
		return found, nil
	}
	listed := func(context.Context, string, []string) (found []model.Precedent, _ error) {
		if own.service != nil {
			found = append(found, own.asListed(node))
		}
		return found, nil
	}
	return append([]model.PrecedentFinder{written, e.memory.FinderOf(r.Key), listed, e.memory.Find}, e.opts.Precedents...)
}

// asListed is for a version that is only observed. A catalog's service is on its node as that is, and not as it will be.
func (v registeredVersion) asListed(node model.Node) model.Precedent {
	if on := v.service.Node; on != nil {
		node.Address, node.Meta = on.Address, on.Meta
	}
	service, checks := v.service.Service, slices.Clone(v.service.Checks)
	var sidecar *model.Service
	if v.sidecar != nil {
		sidecar, checks = &v.sidecar.Service, append(checks, v.sidecar.Checks...)
	}
	return admit.Observed(service, sidecar, checks, node)
}

// remember tells the memory what is registered under a key. A gateway tells of its own services.
func (e *Engine) remember(r *record) {
	registered := e.registeredVersion(r)
	registered.epoch = 0
	if registered == r.remembered || e.batch != nil && e.batch.dryRun {
		return
	}
	r.remembered = registered
	_, hasSidecarID := model.ParentID(r.Key.ID)
	switch v := registered.version; {
	case v != nil:
		e.memory.Admitted(r.Key, admit.Submitted(*v.Submitted, v.Service), model.Decision{Service: v.Service, Violations: v.Violations})
	case registered.service != nil && r.Key.Node == "":
		e.memory.Listed(r.Key, registered.asListed(e.environment(r, registered.registry).Node))
	case !r.isRegistered() || hasSidecarID: // a sidecar is remembered with its parent
		e.memory.Left(r.Key)
	}
}
