// Package engine keeps one record for each key, plans it whenever a fact changes, and
// does the work that the plan calls for.
//
// One lock guards all state, and nothing that can block is called under it. A goroutine
// takes what it needs, calls a source, a hook or a registry without the lock, and hands
// the result to [Engine.update]. Observers and the log are served through outboxes.
package engine

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/precedent/memory"
	"github.com/policy-registrar/registrar/internal/probe"
)

// Engine is the machinery behind core.Engine, which documents its methods.
type Engine struct {
	events *events
	// loops follow sources and registries; workers serve the queues.
	loops, workers sync.WaitGroup

	mu         sync.Mutex
	opts       Options
	setting    plan.Setting
	registries map[string]*registry
	records    map[model.Key]*record
	// elsewhere has the records that are not in the default namespace, by the key that they would have there.
	elsewhere index[model.Key]
	// byNode and byID have the records whose keys name a node.
	byNode, byID index[string]
	// brakes go by the name of the source.
	brakes map[string]brake
	// dirty has the records to plan before the lock is released.
	dirty []*record
	// tick orders reads and writes, which a clock could not do within one instant.
	tick int
	// batched has the writes to catalogs, and writes those to agents.
	judging, writes, batched queue
	claims                   claiming
	memory                   *memory.Memory
	probes                   *probe.Follower[*record]
	// changed is closed and replaced by each update.
	changed chan struct{}

	// work bounds the calls to hooks and registries. It is nil until the engine starts.
	work context.Context
	// run is set while Run follows sources and registries, and batch by Plan and Apply.
	run   *run
	batch *batch
}

// New checks the options and returns an engine that has done nothing yet.
func New(opts Options) (*Engine, error) {
	e := &Engine{
		events: newEvents(opts.Observers), registries: map[string]*registry{}, records: map[model.Key]*record{}, changed: make(chan struct{}),
		setting: plan.Setting{Owner: opts.Owner, SkipsProbes: opts.SkipProbes}, brakes: map[string]brake{}, memory: cmp.Or(opts.Memory, &memory.Memory{}),
		elsewhere: index[model.Key]{}, byNode: index[string]{}, byID: index[string]{},
	}
	e.judging = queue{work: e.judge, newestFirst: true}
	e.writes, e.batched = queue{work: e.write}, queue{work: e.write}
	e.probes = e.newFollower(opts.Prober)
	e.joinClaims(cmp.Or(opts.Claims, &claims.Table{}))
	if err := e.Reconfigure(opts); err != nil {
		return nil, err
	}
	return e, nil
}

// update is the one way to change state. It plans every record that change has
// marked, starts the work that follows, and wakes whoever awaits a change.
func (e *Engine) update(change func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	change()
	e.settle()
	for _, q := range []*queue{&e.judging, &e.writes, &e.batched} {
		for j, ok := e.nextJob(q); ok; j, ok = e.nextJob(q) {
			e.workers.Go(func() { e.serve(q, j) })
		}
	}
	close(e.changed)
	e.changed = make(chan struct{})
}

// locked is for reading state, and for changes that no plan depends on.
func (e *Engine) locked(read func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	read()
}

func (e *Engine) nextTick() int {
	e.tick++
	return e.tick
}

// SetAdmitter replaces the admitter and judges every service again.
func (e *Engine) SetAdmitter(admitter model.Admitter) {
	e.update(func() {
		e.opts.Admitter = admitter
		e.setting.Epoch++
		e.markAll()
	})
}

// Rewrite registers a registry's services again, with its new token.
func (e *Engine) Rewrite(name string) {
	e.update(func() {
		if r := e.registries[name]; r != nil {
			r.Generation++
			e.markAll()
		}
	})
}

// Resync asks a running engine to list its registries now.
func (e *Engine) Resync() { e.locked(e.wakeRegistries) }

func (e *Engine) wakeRegistries() {
	for _, r := range e.registries {
		select {
		case r.wake <- struct{}{}:
		default:
		}
	}
}

// Await calls done now and after every change, until it returns true or ctx ends.
// By then observers have been told whatever done saw.
func (e *Engine) Await(ctx context.Context, done func() bool) error {
	for {
		var changed chan struct{}
		e.locked(func() { changed = e.changed })
		if done() {
			_ = e.events.observing.Flush(ctx) // done holds even if ctx ends first
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Report returns the state of every service, source and registry.
func (e *Engine) Report() (report model.Report) {
	e.mu.Lock()
	defer e.mu.Unlock()
	report.Services = slices.Grow(report.Services, len(e.records))
	for _, r := range slices.SortedFunc(maps.Values(e.records), compareRecords) {
		report.Services = append(report.Services, e.statusesOf(r)...)
	}
	for _, s := range e.setting.Sources {
		report.Sources = append(report.Sources, s.SourceStatus)
	}
	report.Providers = e.providers()
	return report
}

// Providers returns the state of every registry.
func (e *Engine) Providers() (statuses []model.ProviderStatus) {
	e.locked(func() { statuses = e.providers() })
	return statuses
}

func (e *Engine) providers() (statuses []model.ProviderStatus) {
	for _, r := range e.setting.Registries {
		statuses = append(statuses, r.ProviderStatus)
	}
	return statuses
}

// Status returns the statuses under an ID, in every namespace.
func (e *Engine) Status(key model.Key) (statuses []model.Status) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, r := range e.inEveryNamespace(key) {
		statuses = append(statuses, e.statusesOf(r)...)
	}
	return statuses
}

// Observed returns what a registry has under a key, whoever registered it.
func (e *Engine) Observed(key model.Key) (model.Observation, bool) {
	return e.observed(func(*registry) *record { return e.records[key] })
}

// ObservedCheck is Observed for the service that has a check.
func (e *Engine) ObservedCheck(key model.Key) (model.Observation, bool) {
	return e.observed(func(r *registry) *record { return r.checks[key] })
}

func (e *Engine) observed(find func(*registry) *record) (model.Observation, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, registry := range e.setting.Registries {
		if r := find(e.registries[registry.Name]); r != nil && r.In(registry.Name).Observed != nil {
			return e.observation(r, registry.Name), true
		}
	}
	return model.Observation{}, false
}

func (e *Engine) observation(r *record, registry string) model.Observation {
	have := r.In(registry).Observed
	o := model.Observation{Provider: registry, Node: r.Key.Node, Service: have.Service, Checks: slices.Clone(have.Checks), State: model.StateSynced}
	o.NodeChecks = e.registries[registry].nodeChecks[r.Key.Node]
	o.HealthSince, o.NodeHealthSince = r.In(registry).HealthSince, e.registries[registry].nodeHealthSince[r.Key.Node]
	if lag := e.family(r).Lag(registry); lag != nil {
		o.State, o.Reason = lag.State, lag.Reason
	}
	return o
}
