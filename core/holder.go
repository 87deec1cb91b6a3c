package core

import "slices"

func worst(checks []CheckState) Health { return Holding{Checks: checks}.Health() }

// Holder returns what a provider holds under a service ID, in any case and whoever registered it.
func (e *Engine) Holder(serviceID string) (Holding, bool) {
	return e.holder(func(*holdings) key { return keyOf(serviceID) })
}

// CheckHolder is [Engine.Holder] for the service that has a check.
func (e *Engine) CheckHolder(checkID string) (Holding, bool) {
	return e.holder(func(h *holdings) key { return h.checks[keyOf(checkID)] })
}

func (e *Engine) holder(find func(*holdings) key) (Holding, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, h := range e.world.providers {
		if k := find(h); h.services[k] != nil {
			return h.holding(k), true
		}
	}
	return Holding{}, false
}

func (h *holdings) holding(k key) Holding {
	in := h.services[k]
	holding := Holding{Provider: h.Name, Service: in.service, Checks: slices.Clone(in.checks), State: StateSynced}
	if l, ok := h.catalog.lagOf(k); ok {
		holding.State, holding.Reason = l.status()
	}
	return holding
}

// noteHealth tells observers of the owner's services whose health differs from the last listing's.
func (e *Engine) noteHealth(h *holdings) {
	before := h.health
	h.health = make(map[key]Health, len(before))
	for k, in := range h.services {
		if in.marks.Owner != h.owner {
			continue
		}
		h.health[k] = worst(in.checks)
		for _, o := range e.opts.Observers {
			if o.Health != nil && before[k] != "" && before[k] != h.health[k] {
				o.Health(h.holding(k), before[k])
			}
		}
	}
}
