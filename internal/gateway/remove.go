package gateway

import (
	"net/http"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core"
)

// checkGrace lets a client replace a service's only check, which it removes first.
const checkGrace = 10 * time.Second

// No removal is refused on policy grounds.

func (c *call) deregisterService() error {
	defer c.records.lock(c.id)()
	var err error
	if r := c.records.get(c.id); r.isHeld() {
		err = c.mayWrite(r.Submitted.Name)
	} else {
		_, err = c.send(http.MethodPut, c.r.URL.Path, nil)
	}
	if err != nil {
		return err
	}
	c.forget(c.id)
	parent, isSidecar := strings.CutSuffix(c.id, sidecarSuffix)
	if r := c.records.get(parent); isSidecar && r != nil && !r.isHeld() {
		next := *r
		next.Submitted, next.Admitted = r.Submitted.WithSidecar(nil), r.Admitted.WithSidecar(nil)
		c.records.save(parent, &next)
	}
	return nil
}

func (g *Gateway) forget(id string) {
	if g.records.save(id, nil); g.Observer.Status != nil {
		g.Observer.Status(core.Status{ID: id, Source: core.GatewaySource, State: core.StateGone})
	}
}

func (c *call) deregisterCheck() error {
	id := c.records.serviceOf(c.id)
	defer c.records.lock(id)()
	r := c.records.get(id)
	var err error
	if r.isLocal(c.id) {
		err = c.mayWrite(r.Submitted.Name)
	} else {
		_, err = c.send(http.MethodPut, c.r.URL.Path, nil)
	}
	if err != nil || r == nil {
		return err
	}
	next := *r
	next.Submitted.Checks, next.Admitted.Checks = withoutCheck(r.Submitted.Checks, c.id), withoutCheck(r.Admitted.Checks, c.id)
	next.Dropped, next.review = map[string]string{}, time.Now().Add(checkGrace)
	for check, reason := range r.Dropped {
		if check != c.id {
			next.Dropped[check] = reason
		}
	}
	c.records.save(id, &next)
	return nil
}

// heartbeat accepts the status of a check that the agent was never given.
func (c *call) heartbeat() error {
	if r := c.records.get(c.records.serviceOf(c.id)); r.isLocal(c.id) {
		return c.mayWrite(r.Submitted.Name)
	}
	return c.pass(nil)
}

func (c *call) maintenance() error {
	if r := c.records.get(c.id); r.isHeld() {
		return c.mayWrite(r.Submitted.Name)
	}
	return c.pass(nil)
}
