package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/gateway/catalog"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/internal/support/logs"
)

// sweepCatalogUntil keeps the records of catalog writes true. It runs beside the sweep of
// the agent, so that servers which are slow or away hold up no review.
func (g *Gateway) sweepCatalogUntil(ctx context.Context) {
	failures := 0
	for {
		if err := g.sweepCatalog(ctx); err == nil || ctx.Err() != nil {
			failures = 0
		} else {
			failures++
			if logs.Worthwhile(failures) {
				g.Log.Warn("some catalog writes cannot be compared with the catalog, and stay recorded", "error", err)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(g.Sweep):
		}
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
	found, err := g.readAsRegistrar(ctx, place, "stale")
	if err != nil {
		return err
	}
	records = slices.DeleteFunc(records, func(r *ledger.Record) bool {
		return r.Unconfirmed == nil && ledger.Next(r, found[r.ScopedID().ID], time.Now()) == r
	})
	if len(records) == 0 {
		return nil
	}
	isVisible, err := g.visibleToRegistrar(ctx, place, records)
	if err == nil {
		found, err = g.readAsRegistrar(ctx, place, "consistent")
	}
	if err != nil {
		return err
	}
	for _, r := range records {
		event := found[r.ScopedID().ID]
		event.Patience = 2 * g.Sweep
		if event.Service == nil && !isVisible(r) {
			err = fmt.Errorf("registrar's token lacks node:read on %q or service:read on %q", place.Node, r.Admitted.Name)
			continue
		}
		g.ifCatalogIsIdle(ctx, r, func() {
			g.apply(r.ScopedID(), event)
			if g.records.Get(r.ScopedID()) != r {
				g.wakeSweep() // which reviews it
			}
		})
	}
	return err
}

// ifCatalogIsIdle is ifCurrent, and also leaves a record alone while a write that will replace it is under way.
func (g *Gateway) ifCatalogIsIdle(ctx context.Context, r *ledger.Record, change func()) {
	g.ifCurrent(ctx, r, func() {
		if len(g.locks.registrations(r.ScopedID())) == 0 {
			change()
		}
	})
}

func (g *Gateway) readAsRegistrar(ctx context.Context, place consulwire.Place, mode string) (map[string]ledger.InCatalog, error) {
	query := url.Values{mode: {""}}
	for name, value := range map[string]string{"dc": place.Datacenter, "partition": place.Partition, "ns": place.Namespace} {
		if value != "" {
			query.Set(name, value)
		}
	}
	p := &catalog.Part{Place: place}
	answer, _, err := g.Host.Provider().Call(ctx, http.MethodGet, "catalog/node/"+place.Node, query, nil)
	if err == nil {
		err = decodeNode(p, answer)
	}
	if err == nil && len(p.Stored.Services) > 0 {
		answer, _, err = g.Host.Provider().Call(ctx, http.MethodGet, "health/node/"+place.Node, query, nil)
		if err == nil {
			p.Stored.Checks, err = consulwire.DecodeCatalogChecks(answer)
		}
	}
	return p.Found(), err
}

// visibleToRegistrar returns a test of whether the listing of a node would show a record's service, if it were there.
func (g *Gateway) visibleToRegistrar(ctx context.Context, place consulwire.Place, records []*ledger.Record) (func(*ledger.Record) bool, error) {
	type right struct {
		Resource, Segment, Access string
		Namespace, Partition      string `json:",omitempty"`
		Allow                     bool   `json:",omitempty"`
	}
	needs := func(r *ledger.Record) []right {
		rights := []right{{"node", place.Node, "read", "", place.Partition, false}}
		// catalog/node applies the rules for names to IDs.
		for _, name := range []string{r.Admitted.Name, r.Admitted.ID, r.Latest().Admitted.Name} {
			rights = append(rights, right{"service", name, "read", place.Namespace, place.Partition, false})
		}
		return rights
	}
	var wanted []right
	for _, r := range records {
		wanted = append(wanted, needs(r)...)
	}
	has := map[right]bool{}
	for chunk := range slices.Chunk(wanted, maxAuthorizations) {
		var answers []right
		answer, _, err := g.Host.Provider().Call(ctx, http.MethodPost, "internal/acl/authorize", url.Values{"dc": {place.Datacenter}}, chunk)
		if !isACLsOff(err) && (err != nil || json.Unmarshal(answer, &answers) != nil || len(answers) != len(chunk)) {
			return nil, errors.Join(errors.New("Consul does not tell the rights of registrar's token"), err)
		}
		for i, r := range chunk {
			has[r] = err != nil || answers[i].Allow
		}
	}
	return func(r *ledger.Record) bool {
		return !slices.ContainsFunc(needs(r), func(needed right) bool { return !has[needed] })
	}, nil
}
