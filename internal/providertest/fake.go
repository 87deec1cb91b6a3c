// Package providertest holds the conformance suite for providers, and a fake
// provider for faults and virtual time.
package providertest

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/policy-registrar/registrar/core/model"
)

// Fake behaves as a Consul agent does, in memory.
type Fake struct {
	mu       sync.Mutex
	env      model.Environment
	services map[string]model.Service
	checks   map[string]model.CheckState
	// nested has the services that were registered as sidecars, and so go with their parents.
	nested map[string]bool
	calls  []string
	fault  Fault
}

// Fault stands around each call, such as "register web". It applies the call by calling apply.
type Fault func(ctx context.Context, call string, apply func() error) error

// NewFake returns an empty provider.
func NewFake() *Fake {
	return &Fake{services: map[string]model.Service{}, checks: map[string]model.CheckState{}, nested: map[string]bool{}}
}

// SetFault sets or, with nil, removes the fault.
func (f *Fake) SetFault(fault Fault) { f.locked(func() { f.fault = fault }) }

// SetVersion changes the version that the provider reports.
func (f *Fake) SetVersion(version string) { f.locked(func() { f.env.ConsulVersion = version }) }

func (f *Fake) locked(work func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	work()
}

func (f *Fake) do(ctx context.Context, call string, work func() error) error {
	var fault Fault
	f.locked(func() { fault, f.calls = f.fault, append(f.calls, call) })
	apply := func() (err error) {
		f.locked(func() { err = work() })
		return err
	}
	if fault != nil {
		return fault(ctx, call, apply)
	}
	return apply()
}

// Calls returns the calls since it or Writes was last called.
func (f *Fake) Calls() (calls []string) {
	f.locked(func() { calls, f.calls = f.calls, nil })
	return calls
}

// Writes is Calls without the reads and heartbeats.
func (f *Fake) Writes() []string {
	return slices.DeleteFunc(f.Calls(), func(call string) bool { return !IsWrite(call) })
}

// IsWrite reports whether a call registers or deregisters something.
func IsWrite(call string) bool { return strings.Contains(strings.Fields(call)[0], "register") }

// Environment implements model.Provider.
func (f *Fake) Environment(context.Context) (env model.Environment, _ error) {
	f.locked(func() { env = f.env })
	return env, nil
}

// List implements model.Provider.
func (f *Fake) List(ctx context.Context) (listing model.Listing, err error) {
	err = f.do(ctx, "list", func() error {
		listing = model.Listing{Services: slices.Collect(maps.Values(f.services)), Checks: slices.Collect(maps.Values(f.checks))}
		return nil
	})
	return listing, err
}

// Get implements model.Provider.
func (f *Fake) Get(ctx context.Context, ref model.Ref) (listing model.Listing, err error) {
	err = f.do(ctx, "get "+ref.ID, func() error {
		listing = f.get(ref.ID)
		return nil
	})
	return listing, err
}

func (f *Fake) get(id string) (listing model.Listing) {
	if s, ok := f.services[id]; ok {
		listing.Services = []model.Service{s}
	}
	for _, checkID := range slices.Sorted(maps.Keys(f.checks)) {
		if f.checks[checkID].ServiceID == id {
			listing.Checks = append(listing.Checks, f.checks[checkID])
		}
	}
	return listing
}

// Checks implements model.HealthProvider.
func (f *Fake) Checks(ctx context.Context) (checks []model.CheckState, err error) {
	err = f.do(ctx, "checks", func() error {
		checks = slices.Collect(maps.Values(f.checks))
		return nil
	})
	return checks, err
}

// Register implements model.Provider.
func (f *Fake) Register(ctx context.Context, s model.Service) error {
	return f.do(ctx, "register "+s.ID, func() error {
		f.put(s)
		return nil
	})
}

func (f *Fake) put(s model.Service) {
	if s.Sidecar() != nil {
		sidecar := *s.Sidecar()
		sidecar.Port = cmp.Or(sidecar.Port, 21000)
		if len(sidecar.Checks) == 0 {
			sidecar.Checks = []model.Check{
				{ID: "service:" + sidecar.ID + ":1", Type: model.CheckTCP, Name: "Connect Sidecar Listening"},
				{ID: "service:" + sidecar.ID + ":2", Type: model.CheckAlias, Name: "Connect Sidecar Aliasing " + s.ID},
			}
		}
		f.put(sidecar)
		f.nested[sidecar.ID] = true
	}
	delete(f.nested, s.ID)
	for _, c := range s.Checks {
		f.putCheck(s.ID, c)
	}
	s.Checks, s.Token = nil, ""
	f.services[s.ID] = s.WithSidecar(nil)
}

func (f *Fake) putCheck(serviceID string, c model.Check) {
	old := f.checks[c.ID]
	f.checks[c.ID] = model.CheckState{
		ID: c.ID, Name: c.Name, ServiceID: serviceID, Type: c.Type, Notes: c.Notes,
		Status: cmp.Or(old.Status, c.Status, model.Critical), Output: old.Output,
	}
}

// RegisterCheck implements model.Provider.
func (f *Fake) RegisterCheck(ctx context.Context, service model.Ref, c model.Check) error {
	return f.do(ctx, "register-check "+c.ID, func() error {
		if _, ok := f.services[service.ID]; !ok {
			return fmt.Errorf("service %q does not exist", service.ID)
		}
		f.putCheck(service.ID, c)
		return nil
	})
}

// Deregister implements model.Provider.
func (f *Fake) Deregister(ctx context.Context, service model.Ref) error {
	return f.do(ctx, "deregister "+service.ID, func() error {
		f.remove(service.ID)
		return nil
	})
}

func (f *Fake) remove(id string) {
	delete(f.services, id)
	delete(f.nested, id)
	maps.DeleteFunc(f.checks, func(_ string, c model.CheckState) bool { return c.ServiceID == id })
	if sidecar := model.SidecarID(id); f.nested[sidecar] {
		f.remove(sidecar)
	}
}

// DeregisterCheck implements model.Provider.
func (f *Fake) DeregisterCheck(ctx context.Context, _ model.Ref, checkID string) error {
	return f.do(ctx, "deregister-check "+checkID, func() error {
		delete(f.checks, checkID)
		return nil
	})
}

// Heartbeat implements model.HealthProvider.
func (f *Fake) Heartbeat(ctx context.Context, _ model.Ref, checkID string, status model.Health, output string) error {
	return f.do(ctx, fmt.Sprint("heartbeat ", checkID, " ", status), func() error {
		c, ok := f.checks[checkID]
		if !ok || c.Type != model.CheckTTL {
			return fmt.Errorf("check %q has no TTL", checkID)
		}
		c.Status, c.Output = status, output
		f.checks[checkID] = c
		return nil
	})
}

// The methods below act as someone else would: without faults, and unrecorded.

// Put registers a service.
func (f *Fake) Put(s model.Service) { f.locked(func() { f.put(s) }) }

// PutCheck adds a check to a service, or to the node.
func (f *Fake) PutCheck(serviceID string, c model.Check) {
	f.locked(func() { f.putCheck(serviceID, c) })
}

// Remove deregisters a service.
func (f *Fake) Remove(id string) { f.locked(func() { f.remove(id) }) }

// RemoveCheck deregisters a check.
func (f *Fake) RemoveCheck(id string) { f.locked(func() { delete(f.checks, id) }) }

// SetStatus is a probe's result.
func (f *Fake) SetStatus(checkID string, status model.Health) {
	f.locked(func() {
		if c, ok := f.checks[checkID]; ok {
			c.Status = status
			f.checks[checkID] = c
		}
	})
}

// Service returns a service with its checks, and whether it is there.
func (f *Fake) Service(id string) (s model.Service, checks []model.CheckState, ok bool) {
	f.locked(func() {
		s, ok = f.services[id]
		checks = f.get(id).Checks
	})
	return s, checks, ok
}

// Check returns a check, or the zero value.
func (f *Fake) Check(id string) (c model.CheckState) {
	f.locked(func() { c = f.checks[id] })
	return c
}

// IDs returns the services' IDs, sorted and joined by spaces.
func (f *Fake) IDs() (ids string) {
	f.locked(func() { ids = strings.Join(slices.Sorted(maps.Keys(f.services)), " ") })
	return ids
}
