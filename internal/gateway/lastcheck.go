package gateway

import (
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
)

// keepLastCheck is for a check that is turned down. If it was to replace the last one of its instance, which the client
// has just removed, that one is registered again, or the instance would be passing for good. It needs the edit lock.
func (c *call) keepLastCheck(s *submission) error {
	if !s.checkOnly || s.registered == nil {
		return nil
	}
	instance := &s.registered.Service
	if s.sidecarCheck != nil {
		instance = instance.Sidecar()
	}
	if instance == nil || len(instance.Checks) > 0 {
		return nil
	}
	check, found := s.previous.JustRemoved(instance.ID, time.Now())
	if !found || check.Type == model.CheckTTL { // it would get no heartbeats, and take a healthy instance out of use
		return nil
	}
	var extras []consulwire.Extra
	for _, e := range s.previous.Extras {
		if n := len(e.Path); n >= 2 && slices.Equal(e.Path[n-2:], []string{"Checks", check.ID}) {
			e.Path = []string{"Checks", ledger.KeptCheckID(instance.ID)}
			extras = append(extras, e)
		}
	}
	check.ID, check.Status = ledger.KeptCheckID(instance.ID), model.Passing // as the instance is now, until the first probe
	if err := c.putCheck(c.ref(instance.ID), check, extras); err != nil {
		return err
	}
	id, kept := s.Service.ScopedID(), ledger.CheckKept{InstanceID: instance.ID, Check: check}
	c.replace(id, s.previous, kept)
	s.previous, s.registered.Service = c.records.Get(id), kept.AddTo(s.registered.Service)
	return nil
}

// removeKeptChecks follows a write that was admitted, and so ends what keepLastCheck has done.
func (c *call) removeKeptChecks(s *submission) error {
	if s.previous == nil {
		return nil
	}
	for _, in := range s.previous.Admitted.Instances() {
		if id := ledger.KeptCheckID(in.Service.ID); ledger.HasCheck(in.Service.Checks, id) {
			if err := c.put("agent/check/deregister/"+id, nil); err != nil && !isUnknownTarget(err) {
				return err
			}
		}
	}
	return nil
}
