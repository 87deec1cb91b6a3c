package workload

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
)

// Wait returns when the engine has nothing left to do for the given workloads, or
// for any if none is given. It waits through outages and failed writes until ctx
// ends. If some services are not as declared, the error wraps [ErrNotAdmitted].
func (c *Client) Wait(ctx context.Context, ids ...ID) error {
	var waiting string
	var refusals []string
	err := c.await(ctx, func() bool {
		report := c.engine.Report()
		waiting, refusals = "", nil
		found := false
		for _, s := range report.Services {
			if len(ids) > 0 && !slices.ContainsFunc(ids, func(id ID) bool { return strings.HasPrefix(s.ID, id.String()+":") }) {
				continue
			}
			found = true
			if inProgress(s, report) {
				waiting = s.ID + ": " + s.Reason
			} else if s.Entry != nil && s.State != model.StateSynced {
				refusals = append(refusals, fmt.Sprintf("%s is %s: %s", s.ID, s.State, s.Reason))
			}
		}
		for _, p := range report.Providers {
			if p.Listed.IsZero() && (len(ids) == 0 || !found) { // it may hold something to remove
				waiting = cmp.Or(waiting, "waiting for "+p.Name)
			}
		}
		return waiting == ""
	})
	if err != nil {
		return fmt.Errorf("%w (%s)", err, waiting)
	}
	return notAdmitted(refusals)
}

// inProgress reports whether the engine will still act on a service.
func inProgress(s model.Status, report model.Report) bool {
	switch s.State {
	case model.StatePending:
		return true
	case model.StateFailing:
		return s.Decision == nil || s.Decision.Verdict == model.Allow
	case model.StateWithdrawn:
		return slices.ContainsFunc(report.Sources, func(source model.SourceStatus) bool { return source.Name == s.Source && source.Complete })
	}
	return false
}

// Status is a workload or an allocation as its providers have it.
type Status struct {
	// Tasks has each task's services in the order declared. Those of a group or a
	// role are under its name.
	Tasks map[string][]ServiceStatus
	// Declared counts the services, and Registered those that a provider holds.
	Declared, Registered int
	// Checks counts the checks that providers hold, and Passing those that pass.
	Checks, Passing int
}

// ServiceStatus is one service of a [Status].
type ServiceStatus struct {
	ID     string
	State  model.State
	Reason string
	// Decision is nil until the service has been judged.
	Decision *model.Decision
	// Service is nil unless the provider holds it.
	Service *model.Service
	Checks  []model.CheckState
}

// Status reads the services of a workload or an allocation from their providers.
func (c *Client) Status(ctx context.Context, id ID) (Status, error) {
	tasks := map[string][]model.Entry{}
	c.mu.Lock()
	for other, entries := range c.workloads {
		if id.covers(other) {
			tasks[cmp.Or(other.task, other.name)] = entries
		}
	}
	c.mu.Unlock()

	status := Status{Tasks: map[string][]ServiceStatus{}}
	for task, entries := range tasks {
		for _, entry := range entries {
			service, err := c.serviceStatus(ctx, sourceOf(id), entry)
			if err != nil {
				return Status{}, fmt.Errorf("%s: %w", entry.Service.ID, err)
			}
			status.add(task, service)
		}
	}
	return status, nil
}

func (c *Client) serviceStatus(ctx context.Context, source string, entry model.Entry) (ServiceStatus, error) {
	known, ref := c.statusOf(source, entry.Service.ID), entry.Service.Ref()
	status := ServiceStatus{ID: ref.ID, State: known.State, Reason: known.Reason, Decision: known.Decision}
	if known.Decision != nil {
		ref = known.Decision.Service.Ref()
	}
	listing, err := c.opts.Providers[cmp.Or(entry.Provider, core.DefaultProvider)].Get(ctx, ref)
	if err == nil && len(listing.Services) > 0 {
		status.Service, status.Checks = new(listing.Services[0].AsSubmitted()), listing.Checks
		slices.SortFunc(status.Checks, func(a, b model.CheckState) int { return cmp.Compare(a.ID, b.ID) })
	}
	return status, err
}

func (s *Status) add(task string, service ServiceStatus) {
	s.Tasks[task] = append(s.Tasks[task], service)
	s.Declared++
	if service.Service != nil {
		s.Registered++
	}
	for _, check := range service.Checks {
		s.Checks++
		if check.Status == model.Passing {
			s.Passing++
		}
	}
}
