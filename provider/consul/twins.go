package consul

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulwire"
)

// RepublishTwins follows the removal of a service or a check. The catalog ignores case, so it has also lost whatever the agent
// holds under another spelling of that ID, and the agent would notice only at its next full sync, a minute or more later.
// This writes those services to the catalog as the agent lists them. Their registrations and tokens stay as they are.
func (p *Provider) RepublishTwins(ctx context.Context, removed model.Ref) error {
	node := p.known().node
	if node.Datacenter == "" {
		return lacksRight("agent:read")
	}
	listing, err := p.list(ctx, "", []string{removed.Namespace})
	if err != nil {
		return err
	}
	checks := map[string][]model.CheckState{}
	for _, c := range listing.Checks {
		checks[c.ServiceID] = append(checks[c.ServiceID], c)
	}
	isTwin := func(id string) bool { return strings.EqualFold(id, removed.ID) }
	for _, s := range listing.Services {
		parentID, _ := model.ParentID(s.ID)
		if isTwin(s.ID) || isTwin(parentID) || slices.ContainsFunc(checks[s.ID], func(c model.CheckState) bool { return isTwin(c.ID) }) {
			err = errors.Join(err, p.publish(ctx, node.Name, s, checks[s.ID]))
		}
	}
	return err
}

func (p *Provider) publish(ctx context.Context, node string, s model.Service, states []model.CheckState) error {
	var checks []consulwire.Object
	for _, c := range states {
		checks = append(checks, consulwire.CatalogCheckBody(node, s, c))
	}
	body := consulwire.Object{"Node": node, "SkipNodeUpdate": true, "Service": consulwire.CatalogBody(s), "Checks": checks}
	if s.Partition != "" {
		body["Partition"] = s.Partition
	}
	return p.in(s.Ref()).Put(ctx, "catalog/register", nil, body, nil)
}
