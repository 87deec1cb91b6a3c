package core

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/internal/marks"
)

// instance is a service as a provider holds it.
type instance struct {
	service Service
	marks   marks.Marks
	checks  []CheckState
	// seen is when this was read or written.
	seen time.Time
}

func (in *instance) check(id string) (CheckState, bool) {
	if in != nil {
		for _, c := range in.checks {
			if keyOf(c.ID) == keyOf(id) {
				return c, true
			}
		}
	}
	return CheckState{}, false
}

func (in *instance) hasOwnCheck() bool {
	return in != nil && slices.ContainsFunc(in.checks, func(c CheckState) bool {
		_, ours := markedType(c.Notes)
		return ours
	})
}

// holdings is what one provider is believed to hold.
type holdings struct {
	ProviderStatus
	owner string
	// environment counts the changes to Environment.
	environment int
	services    map[key]*instance
	// checks maps a check to its service, and a node's check to the empty key. A
	// write in flight reserves its checks here.
	checks map[key]key
	// touched is when a service was last read alone or written, so that an older
	// listing does not replace it.
	touched map[key]time.Time
	// unread is why the last listing says nothing of a service that has its own token.
	unread map[key]error
	// blank is set after a listing without services. An agent that cannot resolve a token
	// just then gives that too, whereas it never calls one service absent that it holds.
	blank bool
	// witness is a service of ours from the last listing, by which to tell the two apart.
	witness Ref
	// generation counts the calls to Rewrite.
	generation int
	// health is as of the last listing.
	health  map[key]Health
	catalog catalogView
}

func newHoldings(name, owner string) *holdings {
	return &holdings{
		ProviderStatus: ProviderStatus{Name: name},
		owner:          owner,
		services:       map[key]*instance{},
		checks:         map[key]key{},
		touched:        map[key]time.Time{},
	}
}

func (h *holdings) usable() bool { return !h.Listed.IsZero() && h.Err == nil }

func (h *holdings) ours(in *instance) bool {
	return in != nil && in.marks.Owner == h.owner && in.marks.Source != GatewaySource && in.marks.Source != ""
}

// instancesOf groups a listing by service. Of IDs that differ only in case, ours
// is kept: the other can then be neither mistaken for it nor written to.
func (h *holdings) instancesOf(listing Listing, now time.Time) map[key]*instance {
	instances := make(map[key]*instance, len(listing.Services))
	for _, s := range listing.Services {
		in := &instance{service: s, marks: readMarks(s), seen: now}
		other := instances[keyOf(s.ID)]
		if other == nil || h.ours(in) && !h.ours(other) || h.ours(in) == h.ours(other) && s.ID < other.service.ID {
			instances[keyOf(s.ID)] = in
		}
	}
	for _, c := range listing.Checks {
		if in := instances[keyOf(c.ServiceID)]; in != nil && in.service.ID == c.ServiceID {
			in.checks = append(in.checks, c)
		}
	}
	for _, in := range instances {
		slices.SortFunc(in.checks, func(a, b CheckState) int { return cmp.Compare(a.ID, b.ID) })
	}
	return instances
}

// replaceAll takes in a listing that was asked for at started. Services to
// keep, and those that were touched since, are known better already, unless
// all that is known is that a blank listing lacked them.
func (h *holdings) replaceAll(listing Listing, started time.Time, keep func(key) bool) {
	maps.DeleteFunc(h.touched, func(_ key, at time.Time) bool { return at.Before(started) })
	knownBetter := func(k key) bool { return (keep(k) || !h.touched[k].IsZero()) && (!h.blank || h.services[k] != nil) }

	services := h.instancesOf(listing, started)
	maps.DeleteFunc(services, func(k key, _ *instance) bool { return knownBetter(k) })
	for k, in := range h.services {
		if knownBetter(k) {
			services[k] = in
		}
	}
	checks := make(map[key]key, len(listing.Checks))
	for _, c := range listing.Checks {
		if !knownBetter(keyOf(c.ServiceID)) {
			checks[keyOf(c.ID)] = keyOf(c.ServiceID)
		}
	}
	for check, service := range h.checks {
		if _, listed := checks[check]; knownBetter(service) || keep(service) && !listed {
			checks[check] = service
		}
	}
	h.services, h.checks, h.Listed = services, checks, started
}

// replaceOne takes in a read of one service.
func (h *holdings) replaceOne(k key, listing Listing, now time.Time) {
	old, in := h.services[k], h.instancesOf(listing, now)[k]
	if in != nil {
		for i, c := range in.checks {
			if known, ok := old.check(c.ID); ok && c.Type == "" && known.Notes == c.Notes {
				in.checks[i].Type = known.Type // only the full listing tells types
			}
		}
	}
	h.set(k, in, now)
}

func (h *holdings) set(k key, in *instance, now time.Time) {
	if old := h.services[k]; old != nil {
		for _, c := range old.checks {
			if h.checks[keyOf(c.ID)] == k {
				delete(h.checks, keyOf(c.ID))
			}
		}
	}
	delete(h.services, k)
	delete(h.unread, k)
	if in != nil {
		h.services[k] = in
		for _, c := range in.checks {
			h.checks[keyOf(c.ID)] = k
		}
	}
	h.touched[k] = now
}

// record notes the effect of a call that succeeded.
func (h *holdings) record(c call, now time.Time) {
	k := keyOf(c.ref.ID)
	switch c.verb {
	case registerService:
		for _, s := range instances(c.service) {
			in := &instance{service: s, marks: readMarks(s), seen: now}
			if old := h.services[keyOf(s.ID)]; old != nil {
				in.checks = old.checks
			}
			h.set(keyOf(s.ID), in, now)
			for _, check := range s.Checks {
				h.putCheck(keyOf(s.ID), check, now)
			}
			if in.marks.Sidecar && len(s.Checks) == 0 {
				for _, check := range automaticChecks(s.ID) {
					h.putCheck(keyOf(s.ID), check, now)
				}
			}
		}
	case registerCheck:
		h.putCheck(k, c.check, now)
	case heartbeat:
		if in := h.services[k]; in != nil {
			if i := slices.IndexFunc(in.checks, func(held CheckState) bool { return held.ID == c.check.ID }); i >= 0 {
				in.checks[i].Status, h.touched[k] = c.check.Status, now
			}
		}
	case retract:
		delete(h.catalog.lags, k)
	case deregisterCheck:
		h.dropCheck(c.check.ID, now)
	case deregisterService:
		h.set(k, nil, now)
		if sidecar := h.services[k+sidecarSuffix]; sidecar != nil && sidecar.marks.Sidecar {
			h.set(k+sidecarSuffix, nil, now)
		}
	}
}

func (h *holdings) putCheck(k key, c Check, now time.Time) {
	in := h.services[k]
	if in == nil {
		return
	}
	old, _ := in.check(c.ID)
	h.dropCheck(c.ID, now)
	in.checks = append(slices.Clip(in.checks), CheckState{
		ID: c.ID, Name: c.Name, ServiceID: in.service.ID, Type: c.Type, Notes: c.Notes,
		Status: cmp.Or(old.Status, c.Status, Critical),
	})
	h.checks[keyOf(c.ID)], h.touched[k] = k, now
}

func (h *holdings) dropCheck(id string, now time.Time) {
	k := h.checks[keyOf(id)]
	if in := h.services[k]; in != nil {
		in.checks = slices.DeleteFunc(slices.Clone(in.checks), func(c CheckState) bool { return keyOf(c.ID) == keyOf(id) })
		h.touched[k] = now
	}
	delete(h.checks, keyOf(id))
}
