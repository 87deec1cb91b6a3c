package consul

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/consulwire"
)

var sinceNodeServices = parseVersion("1.7.0")

// lacksRight is an error that wraps [errors.ErrUnsupported].
type lacksRight string

func (e lacksRight) Error() string { return "the token lacks " + string(e) }

func (lacksRight) Unwrap() error { return errors.ErrUnsupported }

// Published implements [model.CatalogProvider], for the node that Environment has learnt. Any server may answer.
func (p *Provider) Published(ctx context.Context) (listing core.Listing, err error) {
	a := p.known()
	if a.node.Datacenter == "" {
		return listing, lacksRight("agent:read")
	}
	services, found, err := p.servicesOf(ctx, a)
	if err != nil {
		return listing, err
	}
	if !found { // or hidden
		read := right{Resource: "node", Segment: a.node.Name, Access: "read", Partition: p.Known().Partition}
		has, err := p.rights(ctx, "", []right{read})
		if err == nil && !has[read] || hasStatus(err, http.StatusNotFound) {
			err = lacksRight("node:read")
		}
		return listing, err
	}
	for _, s := range services {
		if err := p.add(&listing, s); err != nil {
			return listing, err
		}
	}
	namespaces := map[string]bool{}
	for _, s := range services {
		namespaces[s.Namespace] = true
	}
	for namespace := range namespaces { // this route is not known to take a wildcard
		var checks []consulwire.ListedCheck
		if err := p.get(ctx, request{path: "health/node/" + a.node.Name, scope: core.Ref{Namespace: namespace}, query: stale}, &checks); err != nil {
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
func (p *Provider) Retract(ctx context.Context, service core.Ref, checkID string) error {
	body := map[string]string{"Node": p.known().node.Name, "ServiceID": service.ID}
	if checkID != "" { // with a service's ID beside it, the whole service would go
		body = map[string]string{"Node": body["Node"], "CheckID": checkID}
	}
	return p.put(ctx, request{path: "catalog/deregister", scope: service, body: body})
}

func (p *Provider) servicesOf(ctx context.Context, a agent) (_ []consulwire.ListedService, found bool, err error) {
	if a.has(sinceNodeServices) { // the older route cannot span namespaces
		var answer struct {
			Node     *struct{}
			Services []consulwire.ListedService
		}
		read := request{path: "catalog/node-services/" + a.node.Name, query: stale}
		if a.enterprise {
			read.scope.Namespace = "*"
		}
		err = p.get(ctx, read, &answer)
		return answer.Services, answer.Node != nil, err
	}
	var answer struct {
		Node     *struct{}
		Services map[string]consulwire.ListedService
	}
	err = p.get(ctx, request{path: "catalog/node/" + a.node.Name, query: stale}, &answer)
	return slices.Collect(maps.Values(answer.Services)), answer.Node != nil, err
}

// maxRights is the most that Consul takes in one call.
const maxRights = 64

type right struct {
	Resource, Segment, Access string
	Namespace, Partition      string `json:",omitempty"`
}

// rights asks what a token may do. Without ACLs it may do everything.
func (p *Provider) rights(ctx context.Context, token core.Secret, wanted []right) (map[right]bool, error) {
	has := map[right]bool{}
	for chunk := range slices.Chunk(wanted, maxRights) {
		body, err := p.do(ctx, request{method: http.MethodPost, path: "internal/acl/authorize", scope: core.Ref{Token: token}, body: chunk})
		aclsOff := hasStatus(err, http.StatusUnauthorized)
		var answers []struct{ Allow bool }
		if err == nil && (json.Unmarshal(body, &answers) != nil || len(answers) != len(chunk)) {
			err = fmt.Errorf("%s did not tell a token's rights as Consul does", p.opts.Address)
		}
		if err != nil && !aclsOff {
			return nil, err
		}
		for i, r := range chunk {
			has[r] = aclsOff || answers[i].Allow
		}
	}
	return has, nil
}
