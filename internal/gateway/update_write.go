package gateway

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/gateway/catalog"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/internal/marks"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// sender makes the write of an update. It is nil if Consul needs none.
type sender func(context.Context) error

var errChanged = errors.New("it has been changed or removed, and not through this gateway")

// prepareOnAgent reads the service just before it is written. If the agent does not have it as recorded, the record follows.
func (g *Gateway) prepareOnAgent(ctx context.Context, r *ledger.Record, wanted model.Service) (sender, error) {
	id := r.ScopedID()
	before, err := g.readRecorded(ctx, id)
	if err != nil {
		return nil, err
	}
	if before.Service == nil || !r.Describes(*before.Service) {
		g.apply(id, before)
		g.wakeSweep()
		return nil, nil
	}
	if _, source := before.Service.Owner(); source != model.GatewaySource {
		return nil, errChanged
	}
	mustRewrite := g.mustRewrite(r)
	sent := wanted
	sent.Tags = r.Over(before.Service.Tags, r.Admitted, wanted)
	differs := !haveSameLabels(sent, *before.Service)

	var withSidecar bool
	var rerouted []model.ScopedID
	if len(before.Checks) > 0 && admit.Reroutes(before.Service.Tags, sent.Tags) {
		rerouted = append(rerouted, id)
	}
	if sidecar := wanted.Sidecar(); sidecar != nil {
		listed, err := g.readRecorded(ctx, id.With(sidecar.ID))
		if err != nil {
			return nil, err
		}
		if listed.Service != nil {
			labelled := *sidecar
			labelled.Tags = r.Over(listed.Service.Tags, *r.Admitted.Sidecar(), labelled)
			sent, withSidecar = sent.WithSidecar(&labelled), mustRewrite || !haveSameLabels(labelled, *listed.Service)
			if admit.Reroutes(listed.Service.Tags, labelled.Tags) {
				rerouted = append(rerouted, id.With(sidecar.ID))
			}
		}
	}
	if !differs && !withSidecar && !mustRewrite {
		return nil, nil
	}
	return func(ctx context.Context) error {
		client := g.ownClient(consulwire.Place{Namespace: sent.Namespace, Partition: sent.Partition})
		if published, found := g.overriddenInCatalog(ctx, client, wanted); found {
			sent.Tags = r.Over(published, r.Admitted, wanted)
		}
		body := consulwire.ServiceBody(g.marked(admit.Relabelling(sent, withSidecar)), r.Extras...)
		if err := client.Put(ctx, "agent/service/register", nil, body, nil); err != nil {
			return err
		}
		if err := g.removeIfRevived(ctx, client, r, before); err != nil {
			return err
		}
		for _, id := range rerouted {
			g.warnIfNotRetagged(id, g.Host.Provider().RetagChecks(ctx, recordedRef(id)))
		}
		return nil
	}, nil
}

// catalogWait bounds a read of the servers in the edit lock, which the service's client may be waiting for.
const catalogWait = time.Second

// overriddenInCatalog returns the catalog's tags of a service under tag override. An agent learns of new ones only every
// minute or so, and a registration would overwrite them. The leader must answer: a server that lags has the client's old tags.
func (g *Gateway) overriddenInCatalog(ctx context.Context, client consulapi.Client, s model.Service) (tags []string, found bool) {
	if !s.EnableTagOverride {
		return nil, false
	}
	ctx, cancel := context.WithTimeout(ctx, catalogWait)
	defer cancel()
	listing, _ := client.ListNode(ctx, consulapi.Consistent, g.Host.Environment().Node.Name, nil) // the agent's tags are then all that is known
	i := slices.IndexFunc(listing.Services, func(listed consulwire.ListedService) bool { return listed.ID == s.ID })
	if i < 0 {
		return nil, false
	}
	return listing.Services[i].Tags, true
}

// warnIfNotRetagged is no failure of the update, which has been made.
// The built-in catalog has no transactions and needs none, since its checks always show their service's tags.
func (g *Gateway) warnIfNotRetagged(id model.ScopedID, err error) {
	if err != nil && consulapi.Status(err) != http.StatusNotImplemented {
		g.Log.Warn("its checks keep its old tags in the catalog, so Fabio may keep its old routes", "id", id.String(), "error", err)
	}
}

func haveSameLabels(given, listed model.Service) bool {
	return jsontree.Equal(ledger.LabelsOf(given.AsSubmitted().WithDefaults()), ledger.LabelsOf(listed.AsSubmitted().WithDefaults()))
}

// prepareInCatalog returns a write that changes neither the node nor the status of a check. It depends on the revision that was
// read, unless a transaction would lose a field of the service.
func (g *Gateway) prepareInCatalog(ctx context.Context, r *ledger.Record, wanted model.Service) (sender, error) {
	place := r.Catalog.Place
	client := g.ownClient(place)
	listing, err := client.ListNode(ctx, consulapi.Consistent, place.Node, nil)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(listing.Services, func(s consulwire.ListedService) bool { return catalog.Key(s.ID) == catalog.Key(wanted.ID) })
	if i < 0 {
		return nil, errChanged
	}
	stored, err := listing.Services[i].Model()
	switch {
	case err != nil:
		return nil, err
	case haveSameLabels(wanted, stored):
		return nil, nil
	case !r.Describes(stored):
		return nil, errChanged
	}
	sent := stored.WithLabelsOf(wanted)
	sent.Meta = maps.Clone(stored.Meta)
	maps.DeleteFunc(sent.Meta, func(name, _ string) bool { return !marks.IsKey(name) })
	sent.Meta = withMeta(sent.Meta, wanted.Meta)
	sent.Weights = cmp.Or(sent.Weights, &model.Weights{Passing: 1, Warning: 1})
	write := writeInCatalog(client, place, listing.Node.Node, sent, listing.Services[i].ModifyIndex)
	return func(ctx context.Context) error {
		if err := write(ctx); err != nil || !admit.Reroutes(stored.Tags, sent.Tags) {
			return err
		}
		if err := client.RetagChecks(ctx, listing.Node.Node, sent.ID); !errors.Is(err, consulapi.ErrNoChecks) { // the node could be read
			g.warnIfNotRetagged(r.ScopedID(), err)
		}
		return nil
	}, nil
}

func writeInCatalog(client consulapi.Client, place consulwire.Place, node string, s model.Service, revision uint64) sender {
	body := consulwire.CatalogBody(s)
	if len(consulwire.LostInTransaction(body)) > 0 {
		registration := consulwire.Object{"Node": node, "Datacenter": place.Datacenter, "SkipNodeUpdate": true, "Service": body}
		return func(ctx context.Context) error { return client.Put(ctx, "catalog/register", nil, registration, nil) }
	}
	body["ModifyIndex"] = revision
	operation := consulwire.Object{"Service": consulwire.Object{"Verb": "cas", "Node": node, "Service": body}}
	return func(ctx context.Context) error {
		_, failures, err := consulapi.Transact[consulwire.Object](ctx, client, consulapi.Consistent, []consulwire.Object{operation})
		if len(failures) > 0 {
			return errors.New(failures[0].What)
		}
		return err
	}
}

func withMeta(meta, more map[string]string) map[string]string {
	both := map[string]string{}
	maps.Copy(both, meta)
	maps.Copy(both, more)
	return both
}
