// Package agent makes a provider that behaves as a Consul agent into a registry for the
// engine. The agent's quirks end here: it may hide services without saying so, has no
// conditional write, mishandles a check that changes type, and has a catalog that may
// not follow it.
package agent

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/policy-registrar/registrar/core/internal/engine"
	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
)

// Agent is an [engine.Registry] and an [engine.Verifier].
type Agent struct {
	Provider model.Provider
	owner    string

	mu sync.Mutex
	// ours is one of the owner's services in the last listing, and unread are the private ones that it could not read.
	ours   model.Ref
	unread []model.Ref
	// temporaryIDs has the service of each known check whose ID a temporary check might take.
	temporaryIDs map[model.Key]model.Key
	catalog      catalog
}

// New returns the registry for a provider.
func New(provider model.Provider, owner string) *Agent {
	return &Agent{
		Provider: provider, owner: owner, temporaryIDs: map[model.Key]model.Key{},
		catalog: catalog{writes: map[model.Key]writes{}},
	}
}

// Key returns the key of a service or a check. An agent has one node.
func Key(namespace, id string) model.Key { return model.NewKey("", namespace, id) }

// Key implements [engine.Registry].
func (*Agent) Key(entry *model.Entry) model.Key {
	return Key(entry.Service.Namespace, cmp.Or(entry.Service.ID, entry.Service.Name))
}

// List implements [engine.Registry].
func (a *Agent) List(ctx context.Context, private []model.Ref) (engine.Listing, error) {
	a.mu.Lock()
	began := a.catalog.nextTick()
	a.mu.Unlock()

	env, err := a.Provider.Environment(ctx)
	var listed reading
	if err == nil {
		listed, err = a.read(ctx, private)
	}
	if err != nil {
		return engine.Listing{Environment: env}, err
	}

	listing := engine.Listing{Environment: env, Unread: listed.errs, Condition: listed.condition}
	listing.Observed, listing.OtherChecks = a.observe(listed.Listing)
	listing.NodeChecks = map[string][]model.CheckState{}
	for _, c := range listed.Checks {
		if c.ServiceID == "" {
			listing.NodeChecks[""] = append(listing.NodeChecks[""], c)
		}
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	a.ours, a.unread = listed.ours, listed.unread
	clear(a.temporaryIDs)
	for _, c := range listed.Checks {
		a.noteCheck(c.ID, Key(c.Namespace, c.ServiceID))
	}
	a.catalog.listed(listing, private, began)
	return listing, nil
}

// observe groups a listing by service. Of IDs that differ only in case,
// the first of ours stands for the key, and the others are its twins.
func (a *Agent) observe(listing model.Listing) (observed map[model.Key]*plan.Observed, otherChecks map[model.Key]string) {
	listing.Checks = withNamespaces(listing)
	checks := make(map[model.ScopedID][]model.CheckState, len(listing.Services))
	for _, c := range listing.Checks {
		service := model.NewScopedID(c.Namespace, c.ServiceID)
		checks[service] = append(checks[service], c)
	}
	observed = make(map[model.Key]*plan.Observed, len(listing.Services))
	for _, s := range listing.Services {
		o := plan.Observe(Key(s.Namespace, s.ID), s, checks[s.ScopedID()])
		if other := observed[o.Key]; other != nil {
			o = a.withTwins(append(other.Spellings(), o))
		}
		observed[o.Key] = o
	}
	otherChecks = map[model.Key]string{}
	for _, c := range listing.Checks {
		if o := observed[Key(c.Namespace, c.ServiceID)]; c.ServiceID == "" {
			otherChecks[Key(c.Namespace, c.ID)] = "a check of the node"
		} else if o == nil || o.Service.ID != c.ServiceID && !a.hasOwnTwin(o, c.ServiceID) {
			otherChecks[Key(c.Namespace, c.ID)] = fmt.Sprintf("service %q", c.ServiceID)
		}
	}
	return observed, otherChecks
}

// withNamespaces gives a check that names none the namespace of its service, for a provider whose IDs are unique across them.
func withNamespaces(listing model.Listing) []model.CheckState {
	namespaces := map[string]string{}
	for _, s := range listing.Services {
		if s.Namespace != "" {
			namespaces[s.ID] = s.Namespace
		}
	}
	if len(namespaces) == 0 {
		return listing.Checks
	}
	for _, s := range listing.Services {
		if s.Namespace == "" {
			delete(namespaces, s.ID)
		}
	}
	checks := slices.Clone(listing.Checks)
	for i, c := range checks {
		checks[i].Namespace = cmp.Or(c.Namespace, namespaces[c.ServiceID])
	}
	return checks
}

// Confirm implements [engine.Registry]. With no conditional write to be had, it reads each instance again.
func (a *Agent) Confirm(ctx context.Context, w *plan.Write, condition string) (map[model.Key]*plan.Observed, error) {
	if condition != "" {
		if err := a.wantStillEmpty(ctx, w, condition); err != nil {
			return nil, err
		}
	}
	found := map[model.Key]*plan.Observed{}
	for _, c := range w.Covers {
		one, err := a.getWithTwins(ctx, c)
		if err != nil {
			return nil, err
		}
		one.Checks = slices.Clone(one.Checks)
		for i, got := range one.Checks {
			if known, ok := c.Observed.Check(got.ID); ok && got.Type == "" && known.Notes == got.Notes {
				one.Checks[i].Type = known.Type // only the full listing tells types
			}
		}
		observed, _ := a.observe(one)
		found[c.Key] = observed[c.Key]
	}
	return found, nil
}
