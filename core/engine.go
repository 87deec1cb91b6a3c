package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

// Options configure an [Engine]. Only Providers is required.
type Options struct {
	// Owner marks the engine's services. Two engines on one agent need two owners.
	// The default is "default".
	Owner     string
	Sources   []Source
	Providers map[string]Provider
	// Admitter judges every service. Without one, every valid service is allowed.
	Admitter Admitter

	// Resync is about how often providers are read in full. The default is 10 s.
	Resync time.Duration
	// ShutdownTimeout bounds the writes that [Engine.Run] finishes after its
	// context ends. The default is 5 s.
	ShutdownTimeout time.Duration

	// Adopt takes over unmarked services whose IDs a source declares.
	Adopt bool
	// KeepWithdrawn leaves services registered when their source withdraws them.
	KeepWithdrawn bool
	// PruneSources names sources that no longer exist. Their services are removed.
	PruneSources []string
	// LegacyIDPrefixes name the unmarked services of a predecessor. Those that no
	// source declares are removed, on a best-effort basis.
	LegacyIDPrefixes []string

	Logger    hclog.Logger
	Observers []Observer
}

// An Engine keeps providers equal to what its sources declare and its admitter
// allows. Call one of Run, Plan or Apply, once. The other methods are safe to
// call at any time, from any goroutine.
type Engine struct {
	opts Options
	log  hclog.Logger
	// wakeLister asks each provider's loop to list now.
	wakeLister map[string]chan struct{}

	mu       sync.Mutex
	world    world
	admitter Admitter
	statuses map[key][]Status
	// changed is closed and replaced whenever something may have changed.
	changed chan struct{}
	// loop is set while Run runs.
	loop    *loop
	started bool
}

var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.:-]{0,127}$`)

// NewEngine checks the options and returns an engine that has done nothing yet.
func NewEngine(opts Options) (*Engine, error) {
	opts.Owner = cmp.Or(opts.Owner, "default")
	opts.Resync = cmp.Or(opts.Resync, 10*time.Second)
	opts.ShutdownTimeout = cmp.Or(opts.ShutdownTimeout, 5*time.Second)
	switch {
	case !namePattern.MatchString(opts.Owner):
		return nil, fmt.Errorf("owner %q must be up to 128 letters, digits and _.:-", opts.Owner)
	case len(opts.Providers) == 0:
		return nil, errors.New("an engine needs a provider")
	case opts.Resync < 0:
		return nil, fmt.Errorf("resync %s is negative", opts.Resync)
	case slices.Contains(opts.LegacyIDPrefixes, ""):
		return nil, errors.New("an empty legacy ID prefix would match every service")
	}

	e := &Engine{
		opts:       opts,
		log:        cmp.Or(opts.Logger, hclog.NewNullLogger()),
		wakeLister: map[string]chan struct{}{},
		admitter:   cmp.Or[Admitter](opts.Admitter, admitAll{}),
		statuses:   map[key][]Status{},
		changed:    make(chan struct{}),
		world:      world{owner: opts.Owner, adopt: opts.Adopt, legacyPrefixes: opts.LegacyIDPrefixes, progress: map[key]*progress{}},
	}
	for _, name := range slices.Sorted(maps.Keys(opts.Providers)) {
		e.world.providers = append(e.world.providers, newHoldings(name, opts.Owner))
		e.wakeLister[name] = make(chan struct{}, 1)
	}
	for _, source := range opts.Sources {
		if _, err := e.addSource(source.Info()); err != nil {
			return nil, err
		}
	}
	for _, name := range opts.PruneSources {
		source, err := e.addSource(SourceInfo{Name: name})
		if err != nil {
			return nil, fmt.Errorf("cannot prune: %w", err)
		}
		source.keep = false
		source.accept(Snapshot{}, time.Now())
	}
	return e, nil
}

func (e *Engine) addSource(info SourceInfo) (*sourceState, error) {
	switch {
	case !namePattern.MatchString(info.Name):
		return nil, fmt.Errorf("source name %q must be up to 128 letters, digits and _.:-", info.Name)
	case info.Name == GatewaySource:
		return nil, fmt.Errorf("source name %q is reserved: its services belong to the gateway's clients", info.Name)
	case e.world.source(info.Name) != nil:
		return nil, fmt.Errorf("source %q is in use", info.Name)
	}
	source := newSourceState(info, e.opts.KeepWithdrawn)
	e.world.sources = append(e.world.sources, source)
	return source, nil
}

// Publish gives the engine a snapshot directly, for a source that has no loop of
// its own. The first call for a name adds the source. When Publish returns,
// statuses reflect the snapshot.
func (e *Engine) Publish(info SourceInfo, snapshot Snapshot) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	source := e.world.source(info.Name)
	if source == nil {
		var err error
		if source, err = e.addSource(info); err != nil {
			return err
		}
	}
	wasComplete, oldProblems := source.Complete, source.Problems
	changed := source.accept(snapshot, time.Now())
	for _, k := range changed {
		if p := e.world.progress[k]; p != nil {
			p.failures, p.notBefore = 0, time.Time{} // a new wish deserves a prompt try
		}
	}
	if e.loop != nil {
		e.logProblems(source, oldProblems)
	}
	if wasComplete != source.Complete {
		e.reconcileAll()
	} else {
		e.reconcileAndUnblock(changed...)
	}
	return nil
}

// SetAdmitter replaces the admitter and judges every service again.
func (e *Engine) SetAdmitter(admitter Admitter) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.admitter = cmp.Or[Admitter](admitter, admitAll{})
	e.world.admitter++
	e.reconcileAll()
}

// Rewrite registers every service of a provider again, but for those with tokens of
// their own. Call it when the provider's token has changed: an agent syncs each
// service with the token that last registered it.
func (e *Engine) Rewrite(provider string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if h := e.world.provider(provider); h != nil {
		h.generation++
		h.catalog.age = catalogAge // the new token may see more
		e.reconcileAll()
	}
}

// Resync asks a running engine to read its providers now.
func (e *Engine) Resync() {
	for _, wake := range e.wakeLister {
		select {
		case wake <- struct{}{}:
		default:
		}
	}
}

// Report returns the state of every service, source and provider.
func (e *Engine) Report() Report {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.report()
}

func (e *Engine) report() Report {
	var r Report
	for _, k := range slices.Sorted(maps.Keys(e.statuses)) {
		r.Services = append(r.Services, e.statuses[k]...)
	}
	for _, s := range e.world.sources {
		r.Sources = append(r.Sources, s.SourceStatus)
	}
	r.Providers = e.world.providerStatuses()
	return r
}

// Providers is the part of [Engine.Report] that is about providers.
func (e *Engine) Providers() []ProviderStatus {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.world.providerStatuses()
}

// Status returns the statuses of one service ID: one for each declaration, or
// for each provider that holds it undeclared.
func (e *Engine) Status(id string) []Status {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.statuses[keyOf(id)])
}

// Await calls done now and after every change, until it returns true or ctx
// ends. done may call the engine.
func (e *Engine) Await(ctx context.Context, done func() bool) error {
	for {
		e.mu.Lock()
		changed := e.changed
		e.mu.Unlock()
		if done() {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (e *Engine) announce() {
	close(e.changed)
	e.changed = make(chan struct{})
}

func (e *Engine) start() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.started {
		return errors.New("an engine runs only once")
	}
	e.started = true
	return nil
}

// unlocked runs f, which may block, without the engine's lock.
func (e *Engine) unlocked(f func()) {
	e.mu.Unlock()
	defer e.mu.Lock()
	f()
}

// track returns the progress of k for changing it.
func (e *Engine) track(k key) *progress {
	p := e.world.progress[k]
	if p == nil {
		p = &progress{}
		e.world.progress[k] = p
	}
	return p
}
