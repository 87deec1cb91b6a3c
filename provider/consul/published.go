package consul

import (
	"context"
	"errors"
	"net/http"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
)

// lacksRight is an error that wraps [errors.ErrUnsupported].
type lacksRight string

func (e lacksRight) Error() string { return "the token lacks " + string(e) }

func (lacksRight) Unwrap() error { return errors.ErrUnsupported }

// Published implements [model.CatalogProvider], for the node that Environment has learnt. Any server may answer.
func (p *Provider) Published(ctx context.Context) (listing model.Listing, err error) {
	a := p.known()
	if a.node.Datacenter == "" {
		return listing, lacksRight("agent:read")
	}
	published, err := p.readNode(ctx, a)
	if err != nil {
		return listing, err
	}
	if published.Node == nil { // or hidden
		read := consulapi.Right{Resource: "node", Segment: a.node.Name, Access: "read", Partition: p.Known().Partition}
		may, err := p.as("").Permits(ctx, read)
		if err == nil && !may || consulapi.Status(err) == http.StatusNotFound {
			err = lacksRight("node:read")
		}
		return listing, err
	}
	namespaces := map[string]bool{}
	for _, s := range published.Services {
		namespaces[s.Namespace] = true
		if err := p.add(&listing, s); err != nil {
			return listing, err
		}
	}
	for namespace := range namespaces { // this route is not known to take a wildcard
		checks, err := p.in(model.Ref{Namespace: namespace}).ListNodeChecks(ctx, consulapi.Stale, a.node.Name, nil)
		if err != nil {
			return listing, err
		}
		for _, c := range checks {
			listing.Checks = append(listing.Checks, c.Model())
		}
	}
	return listing, nil
}

// Retract implements [model.CatalogProvider]. Before 1.15 an agent removes a service from
// the catalog with the token that registered it, and for ever in vain if that is gone.
func (p *Provider) Retract(ctx context.Context, service model.Ref, checkID string) error {
	body := map[string]string{"Node": p.known().node.Name, "ServiceID": service.ID}
	if checkID != "" { // with a service's ID beside it, the whole service would go
		body = map[string]string{"Node": body["Node"], "CheckID": checkID}
	}
	return p.in(service).Put(ctx, "catalog/deregister", nil, body, nil)
}

// RetagChecks implements [model.RetaggingProvider].
func (p *Provider) RetagChecks(ctx context.Context, service model.Ref) error {
	return p.in(service).RetagChecks(ctx, p.known().node.Name, service.ID)
}

func (p *Provider) readNode(ctx context.Context, a agent) (consulapi.NodeListing, error) {
	var scope model.Ref
	if a.enterprise {
		scope.Namespace = "*"
	}
	return p.in(scope).ListNode(ctx, consulapi.Stale, a.node.Name, nil)
}
