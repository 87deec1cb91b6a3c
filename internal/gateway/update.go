package gateway

import (
	"context"
	"errors"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/internal/support/backoff"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// An update is the one write that the gateway makes with registrar's own token, and only with update_services:
// it gives a service that Consul has the labels that the hooks now want.

// updatesAtOnce is low because the agent serialises writes anyway.
const updatesAtOnce = 4

// needsUpdate takes the settled decision on a record that hooks allow.
func (g *Gateway) needsUpdate(r *ledger.Record, d model.Decision) bool {
	return g.UpdateServices && r.State == model.StateSynced && r.Unconfirmed == nil &&
		(!jsontree.Equal(r.Admitted, r.Relabelled(d)) || g.mayLackUpdate(r))
}

// mayLackUpdate reports whether Consul may not have the labels of a record, or may not keep following it.
func (g *Gateway) mayLackUpdate(r *ledger.Record) bool {
	return g.UpdateServices && (g.mustRewrite(r) || g.hasLostProbedTags(r))
}

// mustRewrite is true after a write of unknown result, and after a rotation: an agent syncs a service with the token that last wrote it.
func (g *Gateway) mustRewrite(r *ledger.Record) bool {
	return r.Updating != nil || r.UpdatedWith != "" && r.UpdatedWith != g.Host.Provider().TokenDigest()
}

// hasLostProbedTags is about tag override, under which an agent may take back the catalog's older tags.
func (g *Gateway) hasLostProbedTags(r *ledger.Record) bool {
	if len(r.ProbedTags) == 0 || r.Catalog != nil {
		return false
	}
	listed, found := g.Host.Engine().ObservedIn(r.ScopedID())
	return found && !slices.Equal(listed.Service.Tags, r.Over(listed.Service.Tags, r.Admitted, r.Admitted))
}

// update follows a record that needs one, and whatever replaces it meanwhile.
func (g *Gateway) update(ctx context.Context, id model.ScopedID) {
	for r := g.records.Get(id); r != nil && r.Review.NeedsUpdate && ctx.Err() == nil; r = g.records.Get(id) {
		d := *r.Review.Decision
		_, err := g.claims.Await(ctx, claimant(id), d.Claims, g.queue.wait)
		if g.updates.Acquire(ctx, 1) != nil {
			return
		}
		var isHeldOff bool
		g.ifCurrent(ctx, r, func() {
			if isHeldOff = g.isHeldOff(r); isHeldOff {
				return
			}
			if err == nil {
				err = g.updateWithClaims(ctx, r, d)
			}
			if err != nil && ctx.Err() == nil {
				g.noteFailedUpdate(r, err)
			}
		})
		g.updates.Release(1)
		if isHeldOff {
			backoff.Sleep(ctx, heldOffPause)
		}
	}
}

// updateWithClaims needs the edit lock, so no deregistration at the gateway comes between its read and its write.
func (g *Gateway) updateWithClaims(ctx context.Context, r *ledger.Record, d model.Decision) error {
	id, wanted := r.ScopedID(), r.Relabelled(d)
	prepare := g.prepareOnAgent
	if r.Catalog != nil {
		prepare = g.prepareInCatalog
	}
	send, err := prepare(ctx, r, wanted)
	switch {
	case err != nil, g.records.Get(id) != r:
		return err
	case send == nil:
		g.apply(id, ledger.Updated{Wanted: wanted})
		return nil
	}

	write := g.claims.Begin(claimant(id), d.Claims)
	if write == nil {
		return claims.ErrLost
	}
	if err := write.Confirm(ctx); err != nil {
		write.End(model.NotWritten)
		return err
	}
	token := g.Host.Provider().TokenDigest()
	g.apply(id, ledger.Updating{Wanted: wanted})
	err = send(context.WithoutCancel(ctx))
	result := resultOfUpdate(err)
	write.End(result.Outcome)
	if err == nil || r.Review.UpdateFailure == "" {
		g.notifyDecision(d, result)
	}
	switch {
	case errors.Is(err, errDeregistered):
		g.forget(id)
		return nil
	case err != nil:
		return err
	case r.Catalog != nil: // the catalog keeps no token
		token = ""
	}
	g.Log.Info("updated", "id", ledger.PublicID(id).String())
	g.apply(id, ledger.Updated{Wanted: wanted, Token: token})
	return nil
}

// noteFailedUpdate goes back to the record from before the update, unless that may have been made.
func (g *Gateway) noteFailedUpdate(before *ledger.Record, err error) {
	id := before.ScopedID()
	if resultOfUpdate(err).Outcome == model.MaybeWritten {
		before = g.records.Get(id)
	}
	g.replace(id, before, ledger.NotUpdated{Reason: redact.Known(err.Error(), before.Admitted.Secrets())})
}

func resultOfUpdate(err error) model.Result {
	result := resultOf(err)
	if err != nil && !errors.Is(err, errDeregistered) && !errors.Is(err, model.ErrUnavailable) && consulapi.Status(err)/100 != 4 {
		result.Outcome = model.MaybeWritten
	}
	return result
}
