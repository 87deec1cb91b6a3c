package local

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/probe"
)

const (
	firstSidecarPort = 21000
	// maintenance is the type of the check that maintenance mode is.
	maintenance model.CheckType = "maintenance"
)

// ErrNotFound is wrapped by errors for a service or a TTL check that is not there.
var ErrNotFound = fmt.Errorf("%w: unknown", model.ErrRefused)

// write runs a change under the lock.
func (c *Catalog) write(change func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() != nil {
		return fmt.Errorf("the built-in catalog is %w: it is closed", model.ErrUnavailable)
	}
	return change()
}

// Register implements [model.Provider].
func (c *Catalog) Register(_ context.Context, s model.Service) error { return c.register(s, false) }

// Replace registers a service and, in the same step, drops the checks of it and of its
// sidecar that it does not list. As in Consul, that ends their maintenance.
func (c *Catalog) Replace(s model.Service) error { return c.register(s, true) }

func (c *Catalog) register(s model.Service, replace bool) error {
	s = s.WithDefaults()
	sidecar := s.Sidecar()
	err := c.runnable(s.AllChecks()...)
	if s.ID == "" || cmp.Or(s.Namespace, "default") != "default" || cmp.Or(s.Partition, "default") != "default" {
		err = fmt.Errorf("%w: the built-in catalog needs an ID, and has no namespaces or partitions", model.ErrRefused)
	}
	if err != nil {
		return err
	}
	return c.write(func() error {
		drafts := []*draft{c.draftOf(s.WithSidecar(nil), false, replace)}
		if sidecar != nil {
			drafts = append(drafts, c.draftOf(c.completed(*sidecar, s), true, replace))
		}
		return c.commit(drafts...)
	})
}

func (c *Catalog) draftOf(s model.Service, nested, replace bool) *draft {
	d := &draft{service: service{Service: s, nested: nested}}
	d.Checks, d.Token = nil, ""
	if old := c.services[s.ID]; old != nil && !replace {
		d.checks = slices.Clone(old.checks)
	}
	for _, definition := range s.Checks {
		definition.Name = cmp.Or(definition.Name, "Service '"+s.Name+"' check")
		c.putCheck(d, definition)
	}
	return d
}

func (c *Catalog) putService(s model.Service, nested bool) *service {
	owner := cmp.Or(c.services[s.ID], &service{})
	c.byName.remove(strings.ToLower(owner.Name), owner)
	s.Checks, s.Token = nil, ""
	owner.Service, owner.nested, c.services[s.ID] = s, nested, owner
	c.byName.add(strings.ToLower(s.Name), owner)
	return owner
}

// completed gives a sidecar the port and the checks that Consul would.
func (c *Catalog) completed(sidecar, parent model.Service) model.Service {
	if old := c.services[sidecar.ID]; old != nil {
		sidecar.Port = cmp.Or(sidecar.Port, old.Port)
	}
	if sidecar.Port == 0 {
		taken := map[int]bool{parent.Port: true}
		for _, s := range c.services {
			taken[s.Port] = true
		}
		sidecar.Port = firstSidecarPort
		for taken[sidecar.Port] {
			sidecar.Port++
		}
	}
	if len(sidecar.Checks) == 0 {
		sidecar.Checks = []model.Check{
			{ID: "service:" + sidecar.ID + ":1", Name: "Connect Sidecar Listening", Type: model.CheckTCP, TCP: net.JoinHostPort("127.0.0.1", strconv.Itoa(sidecar.Port)), Interval: "10s"},
			{ID: "service:" + sidecar.ID + ":2", Name: "Connect Sidecar Aliasing " + parent.ID, Type: model.CheckAlias, AliasService: parent.ID},
		}
	}
	return sidecar
}

func (c *Catalog) runnable(checks ...model.Check) error {
	for _, k := range checks {
		var why string
		switch {
		case k.Type == model.CheckScript:
			why = "set enable_script_checks = true to have registrar run the scripts of definition files"
		case k.Type == model.CheckAlias && k.AliasNode != "" &&
			model.NewKey(k.AliasNode, "", "") != model.NewKey(c.node.Name, "", ""):
			why = "there is no other node"
		case !probe.Knows(k.Type) && k.Type != model.CheckTTL && k.Type != model.CheckAlias:
			why = "it runs http, tcp, grpc, ttl and alias checks"
		default:
			continue
		}
		return fmt.Errorf("%w: the built-in catalog cannot run the %s check %q: %s", model.ErrRefused, k.Type, k.ID, why)
	}
	return nil
}

// RegisterCheck implements [model.Provider]. An empty service ID is the node.
func (c *Catalog) RegisterCheck(_ context.Context, ref model.Ref, definition model.Check) error {
	definition = model.Service{ID: ref.ID, Checks: []model.Check{definition}}.WithDefaults().Checks[0]
	if err := c.runnable(definition); err != nil {
		return err
	}
	return c.write(func() error { return c.attach(ref.ID, definition) })
}

func (c *Catalog) attach(serviceID string, definition model.Check) error {
	owner := c.services[serviceID]
	if owner == nil {
		return fmt.Errorf("%w service %q", ErrNotFound, serviceID)
	}
	d := owner.draft()
	c.putCheck(d, definition)
	return c.commit(d)
}

// Deregister implements [model.Provider].
func (c *Catalog) Deregister(_ context.Context, ref model.Ref) error {
	return c.write(func() error { return c.remove(ref.ID) })
}

func (c *Catalog) remove(id string) error { return c.commit(c.removals(id)...) }

// removals has a service's sidecar before the service.
func (c *Catalog) removals(id string) (drafts []*draft) {
	s := c.services[id]
	if s == nil || id == "" {
		return nil
	}
	if sidecar := c.services[model.SidecarID(id)]; sidecar != nil && sidecar.nested {
		drafts = c.removals(sidecar.ID)
	}
	return append(drafts, &draft{service: service{Service: s.Service}, isRemoval: true})
}

// DeregisterCheck implements [model.Provider].
func (c *Catalog) DeregisterCheck(_ context.Context, _ model.Ref, checkID string) error {
	return c.write(func() error { return c.detach(checkID) })
}

func (c *Catalog) detach(checkID string) error {
	k := c.checks[checkID]
	if k == nil {
		return c.saveStale()
	}
	d := k.owner.draft()
	d.dropCheck(checkID)
	return c.commit(d)
}

// Heartbeat implements [model.HealthProvider]. One that keeps the status succeeds even if it
// cannot be stored, or a full disk would let every TTL run out.
func (c *Catalog) Heartbeat(_ context.Context, _ model.Ref, checkID string, status model.Health, output string) error {
	if !slices.Contains(bySeverity, status) {
		return fmt.Errorf("%w: invalid check status %q", model.ErrRefused, status)
	}
	return c.write(func() error {
		k := c.checks[checkID]
		if k == nil || k.Type != model.CheckTTL {
			return fmt.Errorf("%w TTL check %q", ErrNotFound, checkID)
		}
		expires, d := time.Now().Add(duration(k.TTL)), k.owner.draft()
		d.checks[slices.Index(d.checks, k)] = &check{Check: k.Check, status: status, output: probe.Cut(k.Check, output), expires: expires}
		if err := c.save(d); err != nil && status != k.status {
			return err
		}
		c.report(k, status, output)
		c.startTTL(k, expires)
		return nil
	})
}

// SetMaintenance takes a service, or with an empty ID the node, out of rotation or
// puts it back. Enabling it again does not change the reason.
func (c *Catalog) SetMaintenance(serviceID string, enable bool, reason string) error {
	k := model.Check{ID: "_service_maintenance:" + serviceID, Name: "Service Maintenance Mode", Type: maintenance}
	subject := "service"
	if serviceID == "" {
		k.ID, k.Name, subject = "_node_maintenance", "Node Maintenance Mode", "node"
	}
	k.Notes = cmp.Or(reason, "Maintenance mode is enabled for this "+subject+", with no reason given.")
	return c.write(func() error {
		switch {
		case !enable && c.services[serviceID] != nil:
			return c.detach(k.ID)
		case c.checks[k.ID] != nil:
			return c.saveStale()
		}
		return c.attach(serviceID, k)
	})
}
