package gateway

import (
	"errors"
	"net/http"

	"github.com/policy-registrar/registrar/internal/why"
)

const refusalsPath = "/v1/" + why.Route

// tellRefusals answers `registrar why` for a caller that may read a service, and cannot read what members publish.
func (c *call) tellRefusals() error {
	q := why.Question{Name: c.r.URL.Query().Get("name")}
	if q.Name == "" {
		return refuse(http.StatusBadRequest, "the parameter \"name\" must name a service")
	}
	if err := c.enter("", ""); err != nil {
		return err
	}
	c.partition = c.Host.Environment().Partition // the refusals are of this one, so rights in another must not count
	q.Namespace, q.Partition = c.namespace, c.partition
	if err := q.Authorize(c.ctx, c.client()); errors.Is(err, why.ErrForbidden) {
		return refuse(http.StatusForbidden, "Permission denied: %s", err)
	} else if cannotTellRights(err) {
		return refuse(http.StatusNotImplemented, "the agent cannot tell a token's rights before Consul 1.7, so no refusal is shown")
	} else if err != nil {
		return err
	}
	listing, err := c.AllRefusals.Listing(c.ctx)
	if err != nil {
		return err
	}
	excerpt, err := listing.Excerpt(c.ctx, c.client(), q)
	if err != nil {
		return err
	}
	c.w.Header().Set("Cache-Control", "no-store")
	return c.reply(excerpt)
}
