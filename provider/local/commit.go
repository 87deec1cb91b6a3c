package local

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// draft is what a write is to make of one service. Readers see nothing of it until it is stored.
// Its checks are the running ones that stay, and new ones that have not been started. A removal has none.
type draft struct {
	service
	isRemoval bool
}

func (s *service) draft() *draft {
	return &draft{service: service{Service: s.Service, checks: slices.Clone(s.checks), nested: s.nested}}
}

func (d *draft) dropCheck(id string) {
	d.checks = slices.DeleteFunc(d.checks, func(k *check) bool { return k.ID == id })
}

// putCheck keeps the status of a check with the same ID and type, and the
// timers too if nothing about it has changed.
func (c *Catalog) putCheck(d *draft, definition model.Check) {
	k := &check{Check: definition, status: cmp.Or(definition.Status, model.Critical), expires: time.Now().Add(duration(definition.TTL))}
	old := c.checks[k.ID]
	if old != nil && old.owner.ID == d.ID && reflect.DeepEqual(old.Check, definition) {
		k = old
	} else if old != nil && old.Type == k.Type {
		k.status, k.output = old.status, old.output
	}
	d.dropCheck(k.ID)
	d.checks = append(d.checks, k)
}

// commit stores drafts and then puts them in force, all or none.
func (c *Catalog) commit(drafts ...*draft) error {
	if err := c.saveStale(); err != nil {
		return err
	}
	drafts = c.withFormerOwners(drafts)
	for i, d := range drafts {
		if err := c.save(d); err != nil {
			for _, stored := range drafts[:i] {
				c.stale[stored.ID] = true
			}
			_ = c.saveStale() // the next write tries again
			return err
		}
	}
	for _, d := range drafts {
		c.apply(d)
	}
	return nil
}

// withFormerOwners takes each check that moves from the service that had it. That one is
// stored last, so that a crash leaves the check in one record at least.
func (c *Catalog) withFormerOwners(drafts []*draft) []*draft {
	all := slices.Clone(drafts)
	for _, d := range drafts {
		for _, k := range d.checks {
			old := c.checks[k.ID]
			if old == nil || old.owner.ID == d.ID {
				continue
			}
			i := slices.IndexFunc(all, func(other *draft) bool { return other.ID == old.owner.ID })
			if i < 0 {
				i, all = len(all), append(all, old.owner.draft())
			}
			all[i].dropCheck(k.ID)
		}
	}
	return all
}

func (c *Catalog) apply(d *draft) {
	owner := c.services[d.ID]
	if d.ID != "" {
		owner = c.putService(d.Service, d.nested)
	}
	for _, k := range slices.Clone(owner.checks) {
		if !slices.Contains(d.checks, k) {
			c.dropCheck(k)
		}
	}
	if d.isRemoval {
		delete(c.services, d.ID)
		c.byName.remove(strings.ToLower(owner.Name), owner)
	}
	for _, k := range d.checks {
		if k.owner != nil {
			continue
		}
		if old := c.checks[k.ID]; old != nil {
			c.dropCheck(old)
		}
		k.owner = owner
		c.start(k)
	}
	c.announce(d.ID)
}
