package gateway

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/internal/gateway/view"
)

// An update reads a service and then writes it, and often cannot make the write conditional.
// This file keeps it from undoing what others do between the two.

// heldOffPause is how soon an update looks again whether a client's write has ended.
const heldOffPause = 20 * time.Millisecond

var errDeregistered = errors.New("it was deregistered meanwhile")

// holdOffUpdates waits for the updates of the services that a client is about to set or delete in the catalog, and
// lets none begin until release. A call to the agent needs none of this, since it is sent in the edit lock.
func (g *Gateway) holdOffUpdates(steps ...*consulwire.Step) (release func()) {
	var leaves []func()
	for _, r := range g.recordsToHoldOff(steps) {
		id := r.ScopedID()
		_, leave := g.locks.join(id, &registration{id: id, name: r.Submitted.Name})
		leaves = append(leaves, leave)
		g.mustEdit(id, func() {})
	}
	return func() {
		for _, leave := range leaves {
			leave()
		}
	}
}

func (g *Gateway) recordsToHoldOff(steps []*consulwire.Step) (records []*ledger.Record) {
	if !g.UpdateServices {
		return nil
	}
	for _, step := range steps {
		target := ledger.CatalogID(step.Place, step.ID)
		switch step.Action {
		case consulwire.SetService, consulwire.DeleteService:
			records = append(records, g.records.Get(target))
		case consulwire.DeleteNode:
			records = append(records, slices.DeleteFunc(g.records.All(), func(r *ledger.Record) bool { return r.ScopedID().Node != target.Node })...)
		}
	}
	return slices.DeleteFunc(records, func(r *ledger.Record) bool { return r == nil })
}

// isHeldOff reports whether a client's write to a record's service in the catalog is under way. It needs the edit lock.
func (g *Gateway) isHeldOff(r *ledger.Record) bool {
	return r.Catalog != nil && len(g.locks.registrations(r.ScopedID())) > 0
}

// removeIfRevived takes back an update that has crossed a removal at the agent itself. The sign of that is that every
// check has left the agent: no recorded one is removed at the gateway without the edit lock. In doubt it removes nothing.
func (g *Gateway) removeIfRevived(ctx context.Context, client consulapi.Client, r *ledger.Record, before ledger.Observed) error {
	if !slices.ContainsFunc(before.Checks, func(c model.CheckState) bool { return ledger.HasCheck(r.Admitted.Checks, c.ID) }) {
		return nil
	}
	after, err := g.readRecorded(ctx, r.ScopedID())
	if err != nil || after.Service == nil || len(after.Checks) > 0 {
		return nil //nolint:nilerr // the write was made, and the sweep sees to the rest
	}
	var listed view.Object
	hasMoved := func(c model.CheckState) bool { return listed[c.ID] != nil } // to whoever last used its ID
	if client.ReadAgent(ctx, "checks", &listed) != nil || slices.ContainsFunc(before.Checks, hasMoved) {
		return nil //nolint:nilerr // as above
	}
	return cmp.Or(g.Host.Provider().Deregister(ctx, recordedRef(r.ScopedID())), errDeregistered)
}
