package workload

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core/model"
)

// MonitorOptions configure a [Monitor].
type MonitorOptions struct {
	// Providers are the engine's. Only a [model.HealthProvider] can be monitored.
	Providers map[string]model.Provider
	// Resync, if set, is called when a provider seems to have lost a check.
	Resync func()
	// Ran, if set, gets the result of each run of a script, from many goroutines.
	Ran    func(result model.Health)
	Logger hclog.Logger
}

// Monitor runs the script checks and the restart policies of an engine's entries.
// A [Client] has one. A program that runs a [core.Engine] itself makes one, and
// gives the engine its [Monitor.Observer].
//
// It acts on the checks that the provider holds. So a rejected script never runs,
// and the scripts of a retained service go on.
type Monitor struct {
	opts MonitorOptions
	// life ends what is still running when Stop runs out of time.
	// active ends when Stop begins, and asks for last reports.
	life, active context.Context
	kill, stop   context.CancelFunc
	workers      sync.WaitGroup

	mu        sync.Mutex
	providers map[string]model.HealthProvider
	services  map[serviceKey]*monitored
	// polling holds the providers whose checks are being polled.
	polling map[string]bool
}

type serviceKey struct {
	source string
	id     model.ScopedID
}

// monitored is one service, with its scripts and watches by check ID.
type monitored struct {
	provider string
	ref      model.Ref
	entry    *model.Entry
	scripts  map[string]*script
	watches  map[string]*watch
}

// NewMonitor returns a monitor that must be stopped.
func NewMonitor(opts MonitorOptions) *Monitor {
	opts.Logger = cmp.Or(opts.Logger, hclog.NewNullLogger())
	m := &Monitor{opts: opts, services: map[serviceKey]*monitored{}, polling: map[string]bool{}}
	m.life, m.kill = context.WithCancel(context.Background())
	m.active, m.stop = context.WithCancel(m.life)
	m.providers = map[string]model.HealthProvider{}
	m.SetProviders(opts.Providers)
	return m
}

// SetProviders follows [core.Engine.Reconfigure]. A provider that is left out stays, since checks may still run on it.
func (m *Monitor) SetProviders(providers map[string]model.Provider) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name, provider := range providers {
		if health, ok := provider.(model.HealthProvider); ok {
			m.providers[name] = health
		}
	}
}

// Observer returns what the engine must be given.
func (m *Monitor) Observer() model.Observer { return model.Observer{Status: m.update} }

func (m *Monitor) update(status model.Status) {
	if status.Node != "" { // its catalog runs its checks
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	key := serviceKey{status.Source, status.ScopedID()}
	s := m.services[key]
	if m.active.Err() != nil || s == nil && len(status.Registered) == 0 {
		return
	}
	if s == nil {
		s = &monitored{scripts: map[string]*script{}, watches: map[string]*watch{}}
		m.services[key] = s
	}

	previous := s.entry
	s.entry, s.provider = status.Entry, cmp.Or(status.RegisteredIn, s.provider)
	if status.Decision != nil {
		s.ref = status.Decision.Service.Ref()
	} else if status.Entry != nil {
		s.ref = status.Entry.Service.Ref()
	}
	checks := status.Registered
	if m.providers[s.provider] == nil && len(checks) > 0 {
		m.opts.Logger.Error("the provider takes no script checks or restart policies", "provider", s.provider, "id", status.ID)
		checks = nil
	}
	m.updateScripts(s, checks)
	m.updateWatches(s, checks, previous)
	if len(s.scripts)+len(s.watches) == 0 {
		delete(m.services, key)
	}
}

func (m *Monitor) updateScripts(s *monitored, checks []model.Check) {
	for id, running := range s.scripts {
		if running.provider != s.provider || !slices.ContainsFunc(checks, func(c model.Check) bool { return reflect.DeepEqual(c, running.check) }) || s.entry.Executor == nil {
			running.cancel()
			delete(s.scripts, id)
		}
	}
	for _, c := range checks {
		if c.Type == model.CheckScript && s.entry.Executor != nil && s.scripts[c.ID] == nil {
			ctx, cancel := context.WithCancel(m.life)
			started := &script{monitor: m, service: s, provider: s.provider, check: c, cancel: cancel}
			s.scripts[c.ID] = started
			m.workers.Go(func() { started.run(ctx) })
		}
	}
}

// Stop has each script report once more, so that its TTL outlasts a restart of
// this process, and ends everything when ctx does at the latest.
func (m *Monitor) Stop(ctx context.Context) error {
	m.mu.Lock()
	m.stop() // under the lock, so that no worker starts after the wait below has begun
	m.mu.Unlock()
	defer m.kill()

	done := make(chan struct{})
	go func() {
		m.workers.Wait()
		close(done)
	}()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
	}
	m.kill()
	select {
	case <-done:
	case <-time.After(killGrace):
	}
	return fmt.Errorf("stopped before every script check and restart had ended: %w", context.Cause(ctx))
}

// killGrace lets executors end their processes before the program exits.
const killGrace = 100 * time.Millisecond

func (m *Monitor) health(provider string) model.HealthProvider {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.providers[provider]
}

// durationOr reads a duration that the engine has validated.
func durationOr(text string, otherwise time.Duration) time.Duration {
	d, _ := time.ParseDuration(text)
	return cmp.Or(d, otherwise)
}

// intervalOf is how often a check has a new result. As in Consul, it is a second at least.
func intervalOf(c model.Check) time.Duration {
	return max(durationOr(cmp.Or(c.Interval, c.TTL), defaultInterval), time.Second)
}
