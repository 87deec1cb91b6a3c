package coordinator

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/fleet"
)

// reconciliation makes the stored claims follow the catalog, both ways. It enters what no member has entered,
// and starts the grace of each use that the catalog shows no sign of. A running member that knows better objects.
type reconciliation struct {
	grace     time.Duration
	isRunning map[string]bool
	// instances has what each claims. A sidecar is listed under its parent too, by which a member names it.
	instances map[model.Key][]audit.Claimant
	claimants map[claims.Key][]claimant
	// isClaimedBy has the hooks for which any instance has a claim.
	isClaimedBy map[string]bool
	// mayRead reports whether the token would see an instance, since ACLs hide one in silence.
	mayRead func(claims.Use) bool
}

// claimant is the use that the coordinator would enter for an instance.
type claimant struct {
	claims.Use
	// owner is that of its marks, if it has any.
	owner string
}

func newReconciliation(listed []audit.Claimant, members []fleet.Listed, grace time.Duration) *reconciliation {
	r := &reconciliation{
		grace: grace, isRunning: map[string]bool{}, isClaimedBy: map[string]bool{},
		instances: make(map[model.Key][]audit.Claimant, len(listed)), claimants: map[claims.Key][]claimant{},
	}
	for _, m := range members {
		r.isRunning[m.Name()] = !m.Down
	}
	for _, l := range listed {
		s := l.Service
		key := model.NewKey(l.Node.Name, s.Namespace, s.ID)
		r.instances[key] = append(r.instances[key], l)
		if s.Proxy != nil && s.Proxy.DestinationServiceID != "" {
			parent := key.With(s.Proxy.DestinationServiceID)
			r.instances[parent] = append(r.instances[parent], l)
		}
		for _, c := range claims.Enforced(l.Claims) {
			use := claims.Use{Holder: c.Holder, Partial: c.Partial, Member: claims.Catalog, Service: c.Service, Presumed: c.Presumed}
			use.Node, use.Namespace, use.ID = key.Node, key.Namespace, key.ID
			owner, _ := s.Owner()
			r.claimants[claims.KeyOf(c)] = append(r.claimants[claims.KeyOf(c)], claimant{use, owner})
			r.isClaimedBy[c.Hook] = true
		}
	}
	return r
}

// changes returns the entries that must be written.
func (r *reconciliation) changes(stored []claims.Entry) (changed []claims.Entry) {
	isStored := map[claims.Key]bool{}
	for _, e := range stored {
		isStored[e.Key] = true
	}
	for k := range r.claimants {
		if !isStored[k] {
			stored = append(stored, claims.Entry{Key: k})
		}
	}
	for _, e := range stored {
		if next, isChanged := e.With(r.usesOf(e)); isChanged && e.Damage == nil {
			changed = append(changed, next)
		}
	}
	return changed
}

func (r *reconciliation) usesOf(e claims.Entry) []claims.Use {
	var ofMembers []claims.Use
	own := map[claims.Share]claims.Use{}
	for _, use := range e.Uses {
		switch {
		case use.IsOver():
		case use.Member == claims.Catalog:
			own[use.Share()] = use
		case use.HasLeft() || r.bearsOut(e.Key, use):
			ofMembers = append(ofMembers, use)
		default:
			ofMembers = append(ofMembers, r.startGrace(use))
		}
	}
	wanted := map[claims.Share]claims.Use{}
	isCovered := r.coverOf(ofMembers)
	for _, c := range r.claimants[e.Key] {
		if isCovered(c) {
			continue
		}
		named, isSecond := wanted[c.Share()]
		if !isSecond || c.Instance() == own[c.Share()].Instance() {
			named = c.Use
		}
		named.Several = isSecond
		wanted[c.Share()] = named
	}
	for share, use := range own {
		listed := r.instances[use.Instance()]
		switch _, isWanted := wanted[share]; {
		case isWanted:
		case use.HasLeft() || slices.ContainsFunc(listed, hasFailed):
			wanted[share] = use
		case len(listed) == 0: // or else a member has it now, or it claims the key no more
			wanted[share] = r.startGrace(use)
		}
	}
	for _, use := range wanted {
		ofMembers = append(ofMembers, use)
	}
	return ofMembers
}

func hasFailed(l audit.Claimant) bool { return l.HasFailed }

// bearsOut reports whether a member's use stands. Its holder may differ from the
// one that hooks give here, since the catalog does not show who submitted a service.
func (r *reconciliation) bearsOut(k claims.Key, use claims.Use) bool {
	listed := r.instances[use.Instance()]
	isForKey := func(c model.Claim) bool { return claims.KeyOf(c) == k && c.Mode == "" }
	switch {
	case slices.ContainsFunc(listed, func(l audit.Claimant) bool { return l.HasFailed || slices.ContainsFunc(l.Claims, isForKey) }):
		return true
	case r.isRunning[use.Member] && len(listed) > 0 && (!use.Guarded || !r.isClaimedBy[k.Hook]):
		return true // the member would not object, or the hook is one of its own
	case r.isRunning[use.Member]:
		return time.Since(use.Confirmed) < r.grace
	}
	return !use.Confirmed.IsZero() && len(listed) > 0 // its claim may rest on a check, whose definition is not shown
}

func (r *reconciliation) startGrace(use claims.Use) claims.Use {
	isElsewhere := strings.Contains(use.Instance().Node, "?") // a catalog write to another datacenter or partition
	if !isElsewhere && (len(r.instances[use.Instance()]) > 0 || r.mayRead(use)) {
		use.Until = claims.Deadline(r.grace)
	}
	return use
}

// coverOf returns a test for the claimants that a member's use stands for: those on the node that it
// names, and among services without an agent all that a registrar has written for its holder.
func (r *reconciliation) coverOf(uses []claims.Use) func(claimant) bool {
	type place struct{ node, holder string }
	covered := map[place]bool{}
	for _, use := range uses {
		if use.HasLeft() {
			continue
		}
		node := use.Instance().Node
		covered[place{node, use.Holder}] = true
		if r.isRunning[use.Member] {
			covered[place{node: node}] = true
		}
		if use.Node != "" {
			covered[place{holder: use.Holder}] = true
		}
	}
	return func(c claimant) bool {
		if c.owner != "" && (r.isRunning[fleet.Name(c.Node, c.owner)] || covered[place{holder: c.Holder}]) {
			return true // even without a use, since the catalog may not show yet that its member has withdrawn it
		}
		return covered[place{c.Node, c.Holder}] || covered[place{node: c.Node}]
	}
}

// reconcile writes what has to change. stored must have been read before the catalog was, or a key that
// was freed in between would be entered again. What someone else changes meanwhile waits for the next round.
func (c *Coordinator) reconcile(ctx context.Context, storage claims.Storage, stored []claims.Entry, r *reconciliation) (err error) {
	r.mayRead = func(use claims.Use) (may bool) {
		if err == nil {
			may, err = c.KV.Permits(ctx, consulapi.Right{Resource: "node", Segment: use.Instance().Node, Access: "read"},
				consulapi.Right{Resource: "service", Segment: use.Service, Access: "read", Namespace: use.Namespace})
		}
		return may
	}
	for batch := range slices.Chunk(r.changes(stored), claims.MaxBatch) {
		failure := storage.Write(ctx, batch)
		for i := 0; errors.Is(failure, claims.ErrChanged) && i < len(batch) && len(batch) > 1; i++ {
			if alone := storage.Write(ctx, batch[i:i+1]); alone != nil {
				failure = alone
			}
		}
		if failure != nil && !errors.Is(failure, claims.ErrChanged) {
			return failure
		}
	}
	return err
}
