package local

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/probe"
)

// recordFormat is the version of record as JSON. A change to it needs a migration.
const recordFormat = 1

// record is one service, or the node. The model's JSON holds no token.
type record struct {
	Format  int           `json:"format"`
	NodeID  string        `json:"node_id,omitempty"`
	Service model.Service `json:"service,omitzero"`
	Nested  bool          `json:"nested,omitempty"`
	Checks  []checkRecord `json:"checks"`
}

// checkRecord has a status for a TTL check and for a probed one, so that a restart takes no service out of DNS.
type checkRecord struct {
	Definition model.Check  `json:"definition"`
	Status     model.Health `json:"status,omitempty"`
	Output     string       `json:"output,omitempty"`
	Expires    time.Time    `json:"expires,omitzero"`
}

func recordKey(serviceID string) string { return "service/" + serviceID }

func (c *Catalog) save(d *draft) error {
	if c.store == nil {
		return nil
	}
	if d.isRemoval {
		return c.store.Delete(recordKey(d.ID))
	}
	r := record{Format: recordFormat, Service: d.Service, Nested: d.nested}
	if d.ID == "" {
		r.NodeID = c.nodeID
	}
	for _, k := range d.checks {
		saved := checkRecord{Definition: k.Check}
		if k.Type == model.CheckTTL || probe.Knows(k.Type) {
			saved.Status, saved.Output, saved.Expires = k.status, k.output, k.expires
		}
		r.Checks = append(r.Checks, saved)
	}
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return c.store.Put(recordKey(d.ID), data)
}

// saveStale makes the store equal to what is served.
func (c *Catalog) saveStale() error {
	for id := range c.stale {
		d := &draft{service: service{Service: model.Service{ID: id}}, isRemoval: true}
		if s := c.services[id]; s != nil {
			d = s.draft()
		}
		if err := c.save(d); err != nil {
			return err
		}
		delete(c.stale, id)
	}
	return nil
}

func (c *Catalog) restore(stored map[string]json.RawMessage) error {
	for key, data := range stored {
		var r record
		if err := json.Unmarshal(data, &r); err != nil {
			return fmt.Errorf("the stored record %q: %w", key, err)
		} else if r.Format != recordFormat {
			return fmt.Errorf("the stored record %q has format %d, which this version cannot read", key, r.Format)
		}
		owner := c.services[""]
		c.nodeID = cmp.Or(r.NodeID, c.nodeID)
		if r.Service.ID != "" {
			owner = c.putService(r.Service, r.Nested)
		}
		for _, saved := range r.Checks {
			if c.checks[saved.Definition.ID] != nil {
				c.stale[owner.ID] = true // a crash while it moved between services
				continue
			}
			k := &check{Check: saved.Definition, owner: owner, status: model.Critical, expires: saved.Expires}
			c.start(k)
			if k.Type == model.CheckTTL && time.Now().Before(saved.Expires) {
				k.status, k.output = saved.Status, saved.Output
			} else if probe.Knows(k.Type) { // the status may be old, so the first probe does not wait for its interval
				k.status, k.output = cmp.Or(saved.Status, model.Critical), saved.Output
				c.probeAfter(k, rand.N(time.Second))
			}
		}
	}
	c.announce("")
	return nil
}
