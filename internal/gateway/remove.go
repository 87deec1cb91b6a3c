package gateway

import (
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
)

// checkGrace lets a client replace a service's only check, which it removes first.
const checkGrace = 10 * time.Second

// No removal is refused on policy grounds.

func (c *call) deregisterService() error {
	defer c.records.lock(c.id)()
	local, err := c.isLocalService()
	if err == nil && !local {
		_, err = c.send(http.MethodPut, c.r.URL.Path, nil)
	}
	if err != nil {
		return err
	}
	c.forget(c.id)
	parent, isSidecar := model.ParentID(c.id)
	if r := c.records.get(parent); isSidecar && r != nil {
		next := *r
		next.Submitted, next.Admitted = r.Submitted.WithSidecar(nil), r.Admitted.WithSidecar(nil)
		c.records.save(parent, &next)
	}
	return nil
}

func (g *Gateway) forget(id string) {
	g.records.save(id, nil)
	g.refusals.remove(id)
	g.notify(core.Status{ID: id, Source: core.GatewaySource, State: core.StateGone})
}

func (c *call) deregisterCheck() error {
	if r, err := c.ownerOfLocalCheck(); err != nil {
		return err
	} else if r != nil {
		defer c.records.lock(r.Submitted.ID)()
		r = c.records.get(r.Submitted.ID)
		if r.isLocal(c.id) {
			c.forgetCheck(r, c.id)
			return nil
		} // otherwise it was admitted meanwhile
		return c.removeCheck(r)
	}
	var id string
	if owners := c.admittedWith(c.id); len(owners) > 0 {
		id = owners[0].Submitted.ID
	}
	defer c.records.lock(id)()
	return c.removeCheck(c.records.get(id))
}

// removeCheck takes the check from the agent, and from r unless that is nil.
func (c *call) removeCheck(r *record) error {
	_, err := c.send(http.MethodPut, c.r.URL.Path, nil)
	if err == nil && r != nil {
		c.forgetCheck(r, c.id)
	}
	return err
}

// admittedWith returns the records by which the agent has a check.
func (g *Gateway) admittedWith(checkID string) []*record {
	return slices.DeleteFunc(g.records.withCheck(checkID), func(r *record) bool { return r.isLocal(checkID) })
}

// forgetCheck needs the turn of r.
func (g *Gateway) forgetCheck(r *record, checkID string) {
	next := *r
	next.Submitted, next.Admitted = withoutCheck(r.Submitted, checkID), withoutCheck(r.Admitted, checkID)
	next.Unchecked = r.Unchecked || len(r.Admitted.Checks) > 0 && len(next.Admitted.Checks) == 0
	next.Dropped, next.review = maps.Clone(r.Dropped), time.Now().Add(checkGrace)
	delete(next.Dropped, checkID)
	g.records.save(r.Submitted.ID, &next)
}

// forgetTaken tells other records of the checks that a call has written, since Consul moves
// a check to whoever last used its ID. It takes their turns, so the caller must hold none.
func (c *call) forgetTaken(serviceID string) {
	for _, check := range c.written {
		for _, r := range c.admittedWith(check.ID) {
			if r.Submitted.ID != serviceID && model.SidecarID(r.Submitted.ID) != serviceID {
				c.ifCurrent(r, func() { c.forgetCheck(r, check.ID) })
			}
		}
	}
}

// heartbeat accepts the status of a check that the agent was never given.
func (c *call) heartbeat() error {
	if r, err := c.ownerOfLocalCheck(); r != nil || err != nil {
		return err
	}
	return c.pass(nil)
}

func (c *call) maintenance() error {
	if local, err := c.isLocalService(); local || err != nil {
		return err
	}
	return c.pass(nil)
}

// ownerOfLocalCheck returns the record for which the gateway answers a call about
// a check, having checked the caller's rights. It is nil if the agent must answer.
func (c *call) ownerOfLocalCheck() (*record, error) {
	owners := slices.DeleteFunc(c.records.withCheck(c.id), func(r *record) bool { return !r.isLocal(c.id) })
	if len(owners) == 0 {
		return nil, nil
	}
	listed, err := c.agentLists("checks")
	if listed || err != nil {
		return nil, err
	}
	for _, r := range owners {
		err = c.mayWrite(r.Submitted.Name)
		if err == nil {
			return r, nil
		}
	}
	return nil, err
}

// isLocalService is ownerOfLocalCheck for a service or a sidecar.
func (c *call) isLocalService() (bool, error) {
	r, submitted, admitted := c.versionsOf(c.id)
	if r == nil || admitted.Name != "" {
		return false, nil
	}
	if listed, err := c.agentLists("services"); listed || err != nil {
		return false, err
	}
	return true, c.mayWrite(submitted.Name)
}

// agentLists reports whether the agent has the call's ID after all. Anyone may have
// registered it, and what is held must not swallow the calls of what runs.
func (c *call) agentLists(what string) (bool, error) {
	var listed rawObject
	err := c.readAgent(what, &listed)
	return listed[c.id] != nil, err
}
