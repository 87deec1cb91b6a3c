package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// write gives the agent an admitted service, and takes from it the checks that hooks have dropped.
func (c *call) write(s *submission, next *record) error {
	want, before := next.Admitted, core.Service{}
	if s.current != nil {
		before = s.asRegistered()
	}
	bare := func(s core.Service) core.Service {
		s.Checks = nil
		return s
	}
	whole := !s.checkOnly || !jsontree.Equal(bare(before), bare(want))
	// An earlier check is sent again only if need be, since that restarts its TTL.
	relabelled := before.Name != want.Name || !slices.Equal(before.Tags, want.Tags)
	want.Checks = slices.DeleteFunc(slices.Clone(want.Checks), func(check core.Check) bool {
		unchanged := s.agentHas(check.ID) && slices.ContainsFunc(before.Checks, func(old core.Check) bool { return jsontree.Equal(old, check) })
		return isStandIn(s.service, check.ID) || unchanged && !relabelled && !s.replace && !hasCheck(s.sent, check.ID)
	})

	var err error
	switch {
	case whole:
		err = c.putService(s, want)
	case len(want.Checks) == 0:
		err = c.mayWrite(s.names()...)
	default:
		for _, check := range want.Checks {
			check.Name = cmp.Or(check.Name, check.ID)
			err = cmp.Or(err, c.putCheck(want.Ref(), check, s.extras))
		}
	}
	if err != nil || s.replace {
		return err
	}
	obsolete, err := c.obsoleteChecks(s, next)
	for _, id := range obsolete {
		if err == nil {
			_, err = c.send(http.MethodPut, "/v1/agent/check/deregister/"+id, nil)
		}
	}
	return err
}

// obsoleteChecks are those on the agent that hooks have dropped, or no longer add.
func (c *call) obsoleteChecks(s *submission, next *record) (ids []string, err error) {
	checks := s.checks
	if sidecar := next.Admitted.Sidecar(); sidecar != nil && s.current != nil && len(next.Dropped) > 0 {
		var listing core.Listing
		listing, err = c.agent.reader.Get(c.ctx, c.scope(sidecar.Ref()))
		checks = slices.Concat(checks, listing.Checks)
	}
	for _, old := range checks {
		ours := next.Dropped[old.ID] != "" || s.previous != nil && hasCheck(s.previous.Admitted.Checks, old.ID) && !hasCheck(s.service.Checks, old.ID)
		if ours && !hasCheck(next.Admitted.AllChecks(), old.ID) {
			ids = append(ids, old.ID)
		}
	}
	return ids, err
}

func (c *call) putService(s *submission, want core.Service) error {
	if s.previous.isHeld() { // Consul does not know it, and so cannot guard it
		if err := c.mayWrite(s.previous.Submitted.Name); err != nil {
			return err
		}
	}
	if err := c.put("/v1/agent/service/register", consulwire.ServiceBody(c.marked(want), s.extras...)); err != nil {
		return explainRename(err, s.service.Name, want.Name)
	}
	c.written = want.AllChecks()
	return nil
}

func (c *call) putCheck(service core.Ref, check core.Check, extras []consulwire.Extra) error {
	err := c.put("/v1/agent/check/register", consulwire.CheckBody(service, check, extras...))
	if err == nil {
		c.written = append(c.written, check)
	}
	return err
}

// errRename is for a token that may be good for the submitted name alone. Policy causes that refusal.
var errRename = errors.New("which the token must be able to write")

func explainRename(err error, submitted, admitted string) error {
	if refused, ok := errors.AsType[*refusal](err); ok && refused.status == http.StatusForbidden && submitted != admitted {
		return fmt.Errorf("was refused by Consul: %s: policy renames %q to %q, %w", refused.text, submitted, admitted, errRename)
	}
	return err
}

func (g *Gateway) marked(s core.Service) core.Service {
	meta := map[string]string{}
	maps.Copy(meta, s.Meta)
	meta[core.MetaOwner], meta[core.MetaSource] = g.Owner, core.GatewaySource
	s.Meta = meta
	if s.Sidecar() != nil {
		return s.WithSidecar(new(g.marked(*s.Sidecar())))
	}
	return s
}
