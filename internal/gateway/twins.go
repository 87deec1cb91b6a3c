package gateway

import (
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
)

// An agent keeps IDs that differ only in case apart. The catalog has one entry for such twins, and the removal of either takes it.

// twinWait is how long a call waits for the catalog to have its twins again. That needs a server, which the call itself does not.
const twinWait = 3 * time.Second

// restoreTwins follows the removal of services or checks, and of their records.
func (c *call) restoreTwins(removed ...string) {
	c.republishTwins(slices.DeleteFunc(removed, func(id string) bool { return !c.hasTwin(id) }))
}

func (c *call) hasTwin(id string) bool {
	spellings := c.records.CheckSpellings(c.scoped(id))
	if recorded := c.records.InAnyCase(c.scoped(id)); recorded != nil {
		spellings = append(spellings, recorded.ID)
	}
	if listed, found := c.Host.Engine().ObservedIn(c.scoped(id)); found {
		spellings = append(spellings, listed.Service.ID)
	}
	return slices.ContainsFunc(spellings, func(other string) bool { return other != id })
}

// restoreRespeltChecks follows a registration, which may have replaced a check by its twin.
func (c *call) restoreRespeltChecks(s *submission) {
	if s.current == nil {
		return
	}
	var respelt []string
	admitted := s.Admitted().AllChecks()
	for _, old := range s.asRegistered().AllChecks() {
		isTwin := func(check model.Check) bool { return strings.EqualFold(check.ID, old.ID) }
		if !ledger.HasCheck(admitted, old.ID) && slices.ContainsFunc(admitted, isTwin) {
			respelt = append(respelt, old.ID)
		}
	}
	c.republishTwins(respelt)
}

// republishTwins uses registrar's token, since the twin may be another caller's. It writes only what the agent has.
// The writes go on after twinWait, until the gateway closes.
func (c *call) republishTwins(ids []string) {
	if len(ids) == 0 {
		return
	}
	done := make(chan struct{})
	c.workers.Go(func() {
		defer close(done)
		for _, id := range ids {
			removed := model.Ref{ID: id, Namespace: c.namespace, Partition: c.partition}
			if err := c.Host.Provider().RepublishTwins(c.lifetime, removed); err != nil {
				c.Log.Warn("the catalog may lack another spelling of a removed ID until the agent's next full sync", "id", id, "error", err)
			}
		}
	})
	select {
	case <-done:
	case <-time.After(twinWait):
	}
}

// idsOf returns a service's ID, and those of all that goes with it. r may be nil.
func idsOf(id string, r *ledger.Record) []string {
	ids := []string{id, model.SidecarID(id)}
	if r != nil {
		for _, check := range r.Admitted.AllChecks() {
			ids = append(ids, check.ID)
		}
	}
	return ids
}
