package gateway

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/gateway/catalog"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/internal/support/backoff"
	"github.com/policy-registrar/registrar/internal/support/logs"
)

// sweepCatalogUntil keeps the records of catalog writes true. It runs beside the sweep of
// the agent, so that servers which are slow or away hold up no review.
func (g *Gateway) sweepCatalogUntil(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-g.Host.HooksLoaded():
	}
	for failures := 0; ctx.Err() == nil; {
		err := g.sweepCatalog(ctx)
		failures++
		if err == nil || ctx.Err() != nil {
			failures = 0
		} else if logs.Worthwhile(failures) {
			g.Log.Warn("some catalog writes cannot be compared with the catalog, and stay recorded", "error", err)
		}
		backoff.Sleep(ctx, g.Sweep)
	}
}

// sweepCatalog compares the records of every node, and returns the first error.
func (g *Gateway) sweepCatalog(ctx context.Context) error {
	byPlace := map[model.Key][]*ledger.Record{}
	for _, r := range g.records.All() {
		if r.Catalog != nil {
			place := r.Key().With("")
			byPlace[place] = append(byPlace[place], r)
		}
	}
	var group errgroup.Group
	group.SetLimit(parallelReads)
	for _, records := range byPlace {
		group.Go(func() error { return g.compareWithCatalog(ctx, records) })
	}
	return group.Wait()
}

// compareWithCatalog takes the records of one place. Any server may say that nothing has changed. A difference
// counts only if the leader confirms it, after Consul has said that registrar's token may see the service.
func (g *Gateway) compareWithCatalog(ctx context.Context, records []*ledger.Record) error {
	place := records[0].Catalog.Place
	client := g.ownClient(place)
	found, err := readPlace(ctx, client, consulapi.Stale, place)
	records = slices.DeleteFunc(records, func(r *ledger.Record) bool {
		return r.Unconfirmed == nil && ledger.Next(r, found[catalog.Key(r.Submitted.ID)], time.Now()) == r
	})
	if err != nil || len(records) == 0 {
		return err
	}
	var needed []consulapi.Right
	for _, r := range records {
		needed = append(needed, rightsToSee(r)...)
	}
	has, err := client.Authorize(ctx, needed...)
	if err == nil {
		found, err = readPlace(ctx, client, consulapi.Consistent, place)
	}
	if err != nil {
		return err
	}
	isLacking := func(right consulapi.Right) bool { return !has[right] }
	for _, r := range records {
		event := found[catalog.Key(r.Submitted.ID)]
		event.Patience = 2 * g.Sweep
		if event.Service == nil && slices.ContainsFunc(rightsToSee(r), isLacking) && !g.claims.CannotVerify(r.Key()) {
			err = fmt.Errorf("registrar's token lacks node:read on %q or service:read on %q",
				place.Node, r.Admitted.Name)
			continue
		}
		if stored := event.Service; stored != nil && !r.Describes(*stored) {
			at := &ledger.Location{Place: place, Node: event.Node}
			judge := func(s model.Service) (model.Decision, error) {
				return g.admitProbed(ctx, r.ScopedID(), g.request(s, r.Caller, at)), nil
			}
			event.Submitted, _, _ = catalog.JudgeOnce(*stored, *stored, r, judge) // it fails only if judge does
		}
		g.ifCurrent(ctx, r, func() {
			if len(g.locks.registrations(r.ScopedID())) > 0 { // a write that will replace it is under way
				return
			}
			g.apply(r.ScopedID(), event)
			if g.records.Get(r.ScopedID()) != r {
				g.wakeSweep() // which reviews it
			}
		})
	}
	return err
}

func readPlace(
	ctx context.Context, client consulapi.Client, how consulapi.Consistency, place consulwire.Place,
) (_ map[model.Key]ledger.InCatalog, err error) {
	p := &catalog.Part{Place: place}
	p.Stored, err = readStored(ctx, client, how, place.Node)
	return p.Found(), err
}

// rightsToSee are those without which the listing of a node may hide the service of a record.
func rightsToSee(r *ledger.Record) []consulapi.Right {
	place := r.Catalog.Place
	read := func(resource, name string) consulapi.Right {
		return consulapi.Right{
			Resource: resource, Segment: name, Access: "read", Namespace: place.Namespace, Partition: place.Partition,
		}
	}
	sent := cmp.Or(r.Unconfirmed, r)
	return []consulapi.Right{
		read("node", r.Catalog.Node.Name), read("service", r.Admitted.Name), read("service", sent.Admitted.Name),
	}
}
