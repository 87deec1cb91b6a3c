package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// write gives the agent an admitted service, and takes from it the checks that hooks have dropped.
func (c *call) write(s *submission) error {
	want, before := s.Admitted(), model.Service{}
	if s.current != nil {
		before = s.asRegistered()
	}
	// An earlier check is sent again only if need be, since that restarts its TTL.
	relabelled := before.Name != want.Name || !slices.Equal(before.Tags, want.Tags)
	want.Checks = slices.DeleteFunc(slices.Clone(want.Checks), func(check model.Check) bool {
		unchanged := s.agentHas(check.ID) && slices.ContainsFunc(before.Checks, func(old model.Check) bool { return jsontree.Equal(old, check) })
		return ledger.IsUndefinedCheck(s.Service, check.ID) || unchanged && !relabelled && !c.replacesChecks && !ledger.HasCheck(s.sent, check.ID)
	})

	var err error
	if s.checkOnly && jsontree.Equal(s.apartFromChecks(before), s.apartFromChecks(want)) {
		err = c.putChecks(s, want)
	} else {
		err = c.putService(s, want)
	}
	if err == nil && !c.replacesChecks {
		err = c.removeObsoleteChecks(s)
	}
	if err != nil {
		return err
	}
	c.restoreRespeltChecks(s)
	return c.removeKeptChecks(s)
}

// apartFromChecks is what of a service a call to check/register cannot change.
func (s *submission) apartFromChecks(service model.Service) model.Service {
	service.Checks = nil
	if s.sidecarCheck != nil {
		service = ledger.WithoutCheck(service, ledger.KeptCheckID(model.SidecarID(service.ID)))
		return ledger.WithoutCheck(service, s.sidecarCheck.ID)
	}
	return service
}

// putChecks sends the checks of want, and the one that the call adds to its sidecar unless hooks have dropped it.
func (c *call) putChecks(s *submission, want model.Service) (err error) {
	for _, check := range want.Checks {
		err = cmp.Or(err, c.putCheck(want.Ref(), check, s.Extras))
	}
	if sidecar := want.Sidecar(); s.sidecarCheck != nil && sidecar != nil {
		var extras []consulwire.Extra
		for _, e := range s.Extras {
			if len(e.Path) > len(sidecarPath) && slices.Equal(e.Path[:len(sidecarPath)], sidecarPath) {
				e.Path = e.Path[len(sidecarPath):]
				extras = append(extras, e)
			}
		}
		for _, check := range sidecar.Checks {
			if check.ID == s.sidecarCheck.ID {
				err = cmp.Or(err, c.putCheck(sidecar.Ref(), check, extras))
			}
		}
	}
	if err == nil && len(c.written) == 0 { // the agent has not seen the call, and so cannot have guarded it
		return c.mayWrite(s.names()...)
	}
	return err
}

// removeObsoleteChecks takes from the agent those that hooks have dropped, or no longer add.
func (c *call) removeObsoleteChecks(s *submission) (err error) {
	checks, admitted, dropped := s.checks, s.Admitted(), s.Dropped()
	if sidecar := admitted.Sidecar(); sidecar != nil && s.current != nil && len(dropped) > 0 {
		var observed ledger.Observed
		observed, err = c.observeService(c.reader, c.ref(sidecar.ID))
		checks = slices.Concat(checks, observed.Checks)
	}
	for _, old := range checks {
		ours := dropped[old.ID] != "" || s.previous != nil && ledger.HasCheck(s.previous.Admitted.Checks, old.ID) && !ledger.HasCheck(s.Service.Checks, old.ID)
		if err == nil && ours && !ledger.HasCheck(admitted.AllChecks(), old.ID) {
			err = c.put("agent/check/deregister/"+old.ID, nil)
		}
	}
	return err
}

func (c *call) putService(s *submission, want model.Service) error {
	if s.previous.IsHeld() { // Consul does not know it, and so cannot guard it
		if err := c.mayWrite(s.previous.Submitted.Name); err != nil {
			return err
		}
	}
	if err := c.put("agent/service/register", consulwire.ServiceBody(c.marked(want), s.Extras...)); err != nil {
		return explainRename(err, s.Service.Name, want.Name)
	}
	s.isSent = true
	c.noteWritten(want.AllChecks()...)
	return nil
}

func (c *call) putCheck(service model.Ref, check model.Check, extras []consulwire.Extra) error {
	check.Name = cmp.Or(check.Name, check.ID)
	err := c.put("agent/check/register", consulwire.CheckBody(service, check, extras...))
	if err == nil {
		c.noteWritten(check)
	}
	return err
}

// noteWritten follows each write. What the agent has begun is then finished, even if the client hangs up.
func (c *call) noteWritten(checks ...model.Check) {
	c.ctx, c.written = context.WithoutCancel(c.ctx), append(c.written, checks...)
}

// errRename is for a token that may be good for the submitted name alone. Policy causes that refusal.
var errRename = errors.New("which the token must be able to write")

func explainRename(err error, submitted, admitted string) error {
	if isForbidden(err) && submitted != admitted {
		return fmt.Errorf("was refused by Consul: %s: policy renames %q to %q, %w", err.Error(), submitted, admitted, errRename)
	}
	return err
}

func (g *Gateway) marked(s model.Service) model.Service {
	s.Meta = withMeta(s.Meta, map[string]string{model.MetaOwner: g.Owner, model.MetaSource: model.GatewaySource})
	if s.Sidecar() != nil {
		return s.WithSidecar(new(g.marked(*s.Sidecar())))
	}
	return s
}
