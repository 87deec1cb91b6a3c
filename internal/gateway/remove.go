package gateway

import (
	"context"
	"net/http"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/internal/gateway/view"
)

// No removal or heartbeat is refused on policy grounds, and none waits for a hook.

func (c *call) deregisterService() error {
	if !c.tryToEnter() {
		return c.pass(nil) // a sweep finds out what has gone
	}
	if err := c.guardRunningMember(); err != nil {
		return err
	}
	id, superseded := c.scoped(c.id), c.supersedeRegistrations()
	return c.locks.edit(c.ctx, id, func() error {
		err := c.put("agent/service/deregister/"+c.id, nil)
		if v, known := c.records.Find(id); isUnknownTarget(err) && known && v.IsLocal() {
			err = c.mayWrite(v.Submitted.Name)
		} else if isUnknownTarget(err) && superseded {
			err = nil
		}
		if err != nil {
			return err
		}
		removed := idsOf(c.id, c.records.Get(id))
		c.forget(id)
		if parentID, isSidecar := model.ParentID(c.id); isSidecar {
			c.apply(id.With(parentID), ledger.SidecarRemoved{})
		}
		c.restoreTwins(removed...)
		return nil
	})
}

// supersedeRegistrations cancels the unsent registrations of the call's ID that its caller may
// write, and reports whether there were any. One that has been sent ends before the removal gets the edit lock.
func (c *call) supersedeRegistrations() (found bool) {
	registrations := c.locks.registrations(c.scoped(c.id))
	var names []string
	for _, r := range registrations {
		names = append(names, r.name)
	}
	// Without an answer none is cancelled, and the removal meets the same error.
	allowed, _ := c.permitted("service", "write", names...)
	for _, r := range registrations {
		if allowed[r.name] {
			r.cancel(errSuperseded)
			found = true
		}
	}
	return found
}

// forget drops the record or the refusal of a service that is gone. It needs the edit lock.
func (g *Gateway) forget(id model.ScopedID) {
	if r := g.records.Get(id); r != nil {
		g.Memory.Left(r.Key())
	}
	g.refusals.Remove(id)
	g.probes.Follow(id, nil)
	g.records.Put(id, nil)
	g.claims.Watch(claimant(id), nil)
	g.claims.Leave(claimant(id))
	g.notifyGone(id)
}

func (c *call) deregisterCheck() error {
	if !c.tryToEnter() {
		return c.pass(nil)
	}
	if err := c.guardRunningMember(); err != nil {
		return err
	}
	admitted, local := c.records.WithCheck(c.scoped(c.id))
	owner, err := c.ownerOfLocalCheck(local)
	if err != nil {
		return err
	}
	if owner == nil && len(admitted) == 0 {
		return c.pass(nil)
	}
	isLocal := owner != nil
	if !isLocal {
		owner = admitted[0]
	}
	id := owner.ScopedID()
	return c.locks.edit(c.ctx, id, func() error {
		if !isLocal || !c.records.Get(id).IsLocal(c.id) { // it may have been admitted meanwhile
			if err := c.put("agent/check/deregister/"+c.id, nil); err != nil {
				return err
			}
		}
		c.apply(id, ledger.CheckRemoved{ID: c.id})
		c.restoreTwins(c.id)
		return nil
	})
}

// ownerOfLocalCheck returns the one of some records whose check the gateway removes by itself.
// It is nil if the agent has a check with that ID: anyone may have registered one, and
// what is held must not swallow the calls of what runs.
func (c *call) ownerOfLocalCheck(local []*ledger.Record) (*ledger.Record, error) {
	if len(local) == 0 {
		return nil, nil
	}
	var listed view.Object
	if err := c.client().ReadAgent(c.ctx, "checks", &listed); err != nil || listed[c.id] != nil {
		return nil, err
	}
	return c.writable(local)
}

// writable returns the first of some records whose check, with the call's ID, the caller may write.
func (c *call) writable(records []*ledger.Record) (_ *ledger.Record, err error) {
	for _, r := range records {
		err = c.mayWrite(nameWithCheck(r.Submitted, c.id))
		if err == nil {
			return r, nil
		}
	}
	return nil, err
}

// forgetTaken tells other records of the checks that a call has written, since Consul moves
// a check to whoever last used its ID. It takes their edit locks, so the caller must have none.
func (c *call) forgetTaken(serviceID string) {
	for _, check := range c.written {
		admitted, _ := c.records.WithCheck(c.scoped(check.ID))
		for _, r := range admitted {
			if id := r.Submitted.ID; id != serviceID && model.SidecarID(id) != serviceID {
				c.ifCurrent(context.WithoutCancel(c.ctx), r, func() { c.apply(r.ScopedID(), ledger.CheckRemoved{ID: check.ID}) })
			}
		}
	}
}

// heartbeat also accepts the status of a check that the agent was never given.
func (c *call) heartbeat() error {
	if c.isAboutMember() {
		return refuse(http.StatusForbidden, "check %q tells the fleet whether registrar runs here, so only registrar reports on it", c.id)
	}
	return c.passOrAccept(func() (bool, error) {
		_, local := c.records.WithCheck(c.scoped(c.id))
		owner, err := c.writable(local)
		return owner != nil, err
	})
}

func (c *call) maintenance() error {
	return c.passOrAccept(func() (bool, error) {
		v, known := c.records.Find(c.scoped(c.id))
		if !known || !v.IsLocal() {
			return false, nil
		}
		return true, c.mayWrite(v.Submitted.Name)
	})
}

// passOrAccept is for a call that may be about something which the agent was not given. The agent is asked
// first, since anyone may have registered that ID. If it knows none, accept says whether the caller gets a 200.
func (c *call) passOrAccept(accept func() (bool, error)) error {
	return c.pass(func(resp *http.Response) error {
		if resp.StatusCode == http.StatusOK {
			return nil
		}
		text, err := takeBody(resp)
		setBody(resp, text)
		if err != nil || !isUnknownTarget(&refusal{resp.StatusCode, string(text)}) || !c.tryToEnter() {
			return err
		}
		isAccepted, err := accept()
		if isAccepted {
			resp.StatusCode = http.StatusOK
			setBody(resp, nil)
		}
		return err
	})
}

// isUnknownTarget reports whether the agent has answered that it has no such service or TTL check.
func isUnknownTarget(err error) bool {
	says := func(words string) bool { return consulapi.Says(err, http.StatusInternalServerError, words) }
	return consulapi.Status(err) == http.StatusNotFound ||
		says("Unknown service") || says("Unknown check") || says("does not have associated TTL")
}
