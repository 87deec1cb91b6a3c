package engine

import (
	"context"
	"errors"
	"time"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
)

// A Registry is where services are registered: one agent, or a catalog of many nodes.
// It must be safe for concurrent use. Only Key is called under the engine's lock.
type Registry interface {
	// Key returns the key under which the registry would list an entry's service.
	Key(entry *model.Entry) model.Key
	// List reads everything. private are the services with tokens of their own, which
	// our credentials may not see. The environment is set even with an error.
	List(ctx context.Context, private []model.Ref) (Listing, error)
	// Confirm is called just before each write, and returns what the keys that it covers
	// have now: nil for nothing. A registry that makes the write conditional on the
	// revisions in its covers need read nothing, and returns an empty map.
	// condition is that of the listing on which the write was planned.
	Confirm(ctx context.Context, w *plan.Write, condition string) (map[model.Key]*plan.Observed, error)
	// Write makes the whole write. An error that wraps neither [model.ErrRefused] nor
	// [model.ErrUnavailable] means that any part of it may have been made.
	Write(ctx context.Context, w *plan.Write) error
}

// ErrOutdated is Confirm's error for a condition that no longer holds. The engine lists and plans again.
var ErrOutdated = errors.New("the listing is outdated")

// Listing is everything that a registry has.
type Listing struct {
	Environment model.Environment
	Observed    map[model.Key]*plan.Observed
	// Unread has the keys of which the listing says nothing, with the reasons.
	Unread map[model.Key]error
	// OtherChecks describes who has each check that belongs to no observed instance.
	OtherChecks map[model.Key]string
	// NodeChecks go by the node of a key.
	NodeChecks map[string][]model.CheckState
	// Condition is for the registry's own use: what must still be so for a write to rest on this listing.
	Condition string
	// Nodes, Leads and Terms are those of [plan.Registry].
	Nodes map[string]plan.ListedNode
	Leads map[string]bool
	Terms map[string]model.Term
}

// A Verifier is a [Registry] that passes its services on to a catalog, which may not follow.
type Verifier interface {
	// Verify compares the last listing with the catalog. Run calls it after each resync.
	Verify(ctx context.Context) Verification
}

// Verification is how a catalog differs from its registry.
type Verification struct {
	Lags map[model.Key]*plan.Lag
	// Rewrite has the services that one more registration may mend.
	Rewrite []model.Key
	// Err is why the catalog could not be read when that was last tried.
	Err error
	// Again is when a difference will have lasted long enough to count, or zero.
	Again time.Time
}

// registry is the engine's state for one Registry.
type registry struct {
	plan.Registry
	// adapter is replaced by a reload, and nil once the registry is gone. What an
	// earlier adapter returns is dropped.
	adapter Registry
	// checks and reserved find the record that has a check, and the one whose write will register it.
	checks, reserved map[model.Key]*record
	// These are from the last listing, which began at the tick listedAt.
	otherChecks map[model.Key]string
	nodeChecks  map[string][]model.CheckState
	condition   string
	listedAt    int
	// nodeHealthSince is when the checks of each node last changed its health.
	nodeHealthSince map[string]time.Time

	// wake asks the registry's loop to list now, and stop ends it.
	wake chan struct{}
	stop context.CancelFunc
}
