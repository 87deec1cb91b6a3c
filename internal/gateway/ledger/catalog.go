package ledger

import (
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// Location is where a service was written to the catalog, and that node as hooks see it.
type Location struct {
	Place consulwire.Place `json:"place"`
	Node  model.Node       `json:"node"`
}

// CatalogID is the ID of the record for a service of the catalog. It has no case. Another
// datacenter or partition follows the name of the node after a "?", as in "db1?dc=dc2".
func CatalogID(place consulwire.Place, serviceID string) model.ScopedID {
	scope := url.Values{}
	if place.Datacenter != "" {
		scope.Set("dc", place.Datacenter)
	}
	if place.Partition != "" && !strings.EqualFold(place.Partition, model.DefaultScope) {
		scope.Set("partition", place.Partition)
	}
	node := place.Node
	if len(scope) > 0 || node == "" || strings.Contains(node, "?") { // so that every name is told from a suffix
		node += "?" + scope.Encode()
	}
	key := model.NewKey(node, place.Namespace, serviceID)
	return model.ScopedID{Node: key.Node, Namespace: key.Namespace, ID: key.ID}
}

// PublicID is how statuses, decisions and the log name a record. For a service of
// the catalog that is "/NODE/ID", since no ID of an agent's service starts with a slash.
func PublicID(id model.ScopedID) model.ScopedID {
	if id.Node == "" {
		return id
	}
	node, scope := id.Node, url.Values{}
	if i := strings.LastIndex(node, "?"); i >= 0 {
		scope, _ = url.ParseQuery(node[i+1:]) // CatalogID has encoded it
		node = node[:i]
	}
	if id.Namespace != "" {
		scope.Set("ns", id.Namespace)
	}
	return model.ScopedID{ID: "/" + strings.TrimSuffix(url.PathEscape(node)+"?"+scope.Encode(), "?") + "/" + id.ID}
}

// MaybeWritten says that a write to the catalog got no answer, or one that leaves its result open.
type MaybeWritten struct{ Written }

func (e MaybeWritten) next(before *Record, now time.Time) *Record {
	attempt := Next(nil, e.Written, now)
	r := *attempt
	if before != nil {
		r = *before
	}
	r.Unconfirmed, r.Review.NeedsUpdate = attempt, false
	return &r
}

// InCatalog is a fresh read of the catalog, from which ACLs have hidden nothing. The record differs
// from it after a write of unknown result, and after one that did not pass this gateway.
type InCatalog struct {
	// Service has its checks, as hooks see them. It is nil if the catalog has none.
	Service *model.Service
	Node    model.Node
	// Submitted is the best guess at the submission behind a Service that the record does not describe.
	Submitted model.Service
	// Patience is how long a write of unknown result may take to be applied.
	Patience time.Duration
}

func (e InCatalog) next(before *Record, now time.Time) *Record {
	if before == nil {
		return nil
	}
	r := *before
	if e.Service != nil {
		r = *before.asUpdated(*e.Service)
	}
	switch attempt := r.Unconfirmed; {
	case attempt != nil && e.Service != nil && attempt.Describes(*e.Service):
		r = *attempt
	case attempt != nil && now.Sub(attempt.Since) < e.Patience:
		return before
	case e.Service == nil:
		return nil
	case !r.Describes(*e.Service): // the catalog's version is the true one, and the submission behind it is lost
		r = Record{State: model.StateSynced, Recovered: true, Caller: r.Caller}
		r.Submitted, r.Admitted = e.Submitted, *e.Service
	}
	r.Unconfirmed, r.Catalog = nil, &Location{Place: before.Catalog.Place, Node: e.Node}
	r.followChecks(e.Service.Checks)
	if jsontree.Equal(&r, before) {
		return before
	}
	r.Review.NeedsUpdate, r.Review.Due = false, now
	return &r
}

// followChecks takes over the checks that were added, changed or deleted elsewhere, and keeps the rest.
func (r *Record) followChecks(stored []model.Check) {
	for _, given := range r.Admitted.Checks {
		if !slices.ContainsFunc(stored, func(c model.Check) bool { return isStoredAs(given, c) }) {
			r.Submitted, r.Admitted = WithoutCheck(r.Submitted, given.ID), WithoutCheck(r.Admitted, given.ID)
		}
	}
	for _, c := range stored {
		if !slices.ContainsFunc(r.Admitted.Checks, func(given model.Check) bool { return isStoredAs(given, c) }) {
			r.Submitted = WithoutCheck(r.Submitted, c.ID)
			r.Submitted.Checks = append(r.Submitted.Checks, c)
			r.Admitted.Checks = append(slices.Clip(r.Admitted.Checks), c)
			r.Dropped = maps.Clone(r.Dropped)
			delete(r.Dropped, c.ID)
		}
	}
}

// isStoredAs also accepts a check that has lost its definition, as it does to a heartbeat that states none.
func isStoredAs(given, stored model.Check) bool {
	return model.NewKey("", "", given.ID) == model.NewKey("", "", stored.ID) &&
		(stored.Notes == admit.UnknownDefinition || consulwire.SameDefinition(given, stored))
}
