package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/provider/consul"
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
	whole := !s.checkOnly || !sameJSON(bare(before), bare(want))
	// An earlier check is sent again only if need be, since that restarts its TTL.
	relabelled := before.Name != want.Name || !slices.Equal(before.Tags, want.Tags)
	want.Checks = slices.DeleteFunc(slices.Clone(want.Checks), func(check core.Check) bool {
		unchanged := s.agentHas(check.ID) && slices.ContainsFunc(before.Checks, func(old core.Check) bool { return sameJSON(old, check) })
		return check.Notes == unknownDefinition || unchanged && !relabelled && !s.replace && !hasCheck(s.sent, check.ID)
	})

	var err error
	switch {
	case whole:
		if s.previous.isHeld() { // Consul does not know it, and so cannot guard it
			err = c.mayWrite(s.previous.Submitted.Name)
		}
		if err == nil {
			err = explainRename(c.put("/v1/agent/service/register", withExtras(consul.Body(c.marked(want)), s.extras)), s.service.Name, want.Name)
		}
	case len(want.Checks) == 0:
		err = c.mayWrite(s.names()...)
	default:
		for _, check := range want.Checks {
			check.Name = cmp.Or(check.Name, check.ID)
			err = cmp.Or(err, c.put("/v1/agent/check/register", checkBody(want.Ref(), check, s.extras)))
		}
	}
	for _, old := range s.checks {
		ours := next.Dropped[old.ID] != "" || s.previous != nil && hasCheck(s.previous.Admitted.Checks, old.ID) && !hasCheck(s.service.Checks, old.ID)
		if err == nil && ours && !hasCheck(next.Admitted.Checks, old.ID) && !s.replace {
			_, err = c.send(http.MethodPut, "/v1/agent/check/deregister/"+old.ID, nil)
		}
	}
	return err
}

func explainRename(err error, submitted, admitted string) error {
	if refused, ok := errors.AsType[*refusal](err); ok && refused.status == http.StatusForbidden && submitted != admitted {
		return &refusal{refused.status, fmt.Sprintf("%s (registrar: policy renames %q to %q, which the token must be able to write)", refused.text, submitted, admitted)}
	}
	return err
}

func (g *Gateway) marked(s core.Service) core.Service {
	meta := map[string]string{}
	maps.Copy(meta, s.Meta)
	meta[core.MetaOwner], meta[core.MetaSource] = g.Owner, core.GatewaySource
	if s.Meta = meta; s.Sidecar() != nil {
		return s.WithSidecar(new(g.marked(*s.Sidecar())))
	}
	return s
}
