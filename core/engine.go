package core

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core/internal/agent"
	"github.com/policy-registrar/registrar/core/internal/engine"
	"github.com/policy-registrar/registrar/core/internal/nodes"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/precedent/memory"
	"github.com/policy-registrar/registrar/internal/probe"
)

// Options configure an [Engine]. Only Providers, or Catalogs, is required.
type Options struct {
	// Owner marks the engine's services. Two engines on one agent need two owners.
	// The default is "default".
	Owner     string
	Sources   []Source
	Providers map[string]Provider
	// Catalogs are providers of many nodes, under names that Providers does not have.
	Catalogs map[string]model.Catalog
	// Admitter judges every service. Without one, every valid service is allowed.
	Admitter Admitter
	// Claims is the scope in which the claims of hooks are settled. The default is the engine alone.
	Claims *Claims
	// Memory has the services that are or were registered, whose violations the mode ratchet tolerates. The default is
	// the engine's own, which ends with it. Precedents find more, such as those on other nodes.
	Memory     *Memory
	Precedents []model.PrecedentFinder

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
	// BeforeWrites, if set, is called by [Engine.Plan] and [Engine.Apply] once all is judged. Its error
	// ends them with nothing written.
	BeforeWrites func([]model.Submission) error

	// ProbeTLS, if set, returns what a probe trusts and presents when it dials a host, or nil for the defaults.
	ProbeTLS func(host string) *tls.Config
	// SkipProbes runs none of the probes that decisions ask for. A service that is registered keeps its labels then.
	SkipProbes bool
	// dialProbe is for tests in virtual time.
	dialProbe func(ctx context.Context, network, address string) (net.Conn, error)

	Logger    hclog.Logger
	Observers []Observer
}

// Claims is a scope that several engines can share. The zero value is ready. Until each
// of them runs and has read its providers, no key gets a first holder.
type Claims = claims.Table

// Memory is one that several engines can share. The zero value is ready.
type Memory = memory.Memory

// An Engine keeps providers equal to what its sources declare and its admitter
// allows. Call one of Run, Plan or Apply, once. The other methods are safe to
// call at any time, from any goroutine.
type Engine struct {
	inner *engine.Engine

	mu sync.Mutex
	// registries adapt the providers and the catalogs in force, by name.
	registries map[string]engine.Registry
}

// NewEngine checks the options and returns an engine that has done nothing yet.
func NewEngine(opts Options) (*Engine, error) {
	resolved, err := opts.resolve(nil)
	if err != nil {
		return nil, err
	}
	inner, err := engine.New(resolved)
	if err != nil {
		return nil, err
	}
	return &Engine{inner: inner, registries: resolved.Registries}, nil
}

// resolve fills in the defaults. A provider that stays the same keeps its adapter.
func (o Options) resolve(previous map[string]engine.Registry) (engine.Options, error) {
	resolved := engine.Options{
		Owner: cmp.Or(o.Owner, "default"), Sources: o.Sources, Registries: map[string]engine.Registry{}, Admitter: o.Admitter, Claims: o.Claims,
		Resync: cmp.Or(o.Resync, 10*time.Second), ShutdownTimeout: cmp.Or(o.ShutdownTimeout, 5*time.Second),
		Adopt: o.Adopt, KeepWithdrawn: o.KeepWithdrawn, PruneSources: o.PruneSources, LegacyIDPrefixes: o.LegacyIDPrefixes,
		Memory: o.Memory, Precedents: o.Precedents, Logger: o.Logger, Observers: o.Observers,
		BeforeWrites: o.BeforeWrites, Prober: probe.Prober{TLS: o.ProbeTLS, Dial: o.dialProbe}, SkipProbes: o.SkipProbes,
	}
	for name, provider := range o.Providers {
		a, _ := previous[name].(*agent.Agent)
		if a == nil || !engine.Identical(a.Provider, provider) {
			a = agent.New(provider, resolved.Owner)
		}
		resolved.Registries[name] = a
	}
	for name, catalog := range o.Catalogs {
		if resolved.Registries[name] != nil {
			return resolved, fmt.Errorf("%q names both a provider and a catalog", name)
		}
		r, _ := previous[name].(*nodes.Registry)
		if r == nil || !engine.Identical(r.Catalog, catalog) {
			r = &nodes.Registry{Catalog: catalog}
		}
		resolved.Registries[name] = r
	}
	return resolved, nil
}

// Run converges until ctx ends, then finishes pending writes within the
// shutdown timeout. It waits for providers that are down, and leaves services
// registered when it returns.
func (e *Engine) Run(ctx context.Context) error { return e.inner.Run(ctx) }

// Plan judges the first snapshot of every source and reports what [Engine.Apply]
// would write. It writes nothing. Services have the states that they would have afterwards.
func (e *Engine) Plan(ctx context.Context) (model.Report, error) { return e.inner.Once(ctx, true) }

// Apply converges once on the first snapshot of every source. What can be done
// is done; the report says what could not. The error is that of the context, or of BeforeWrites.
func (e *Engine) Apply(ctx context.Context) (model.Report, error) { return e.inner.Once(ctx, false) }

// Reconfigure puts new options in force before or under [Engine.Run], all or none. The owner
// must be the same, and the logger, the observers, the claims and the settings for probes stay. The engine keeps what it knows,
// such as backoffs and the tokens of withdrawn services. It runs the sources anew, and one
// that keeps its name writes nothing until it has reported again.
func (e *Engine) Reconfigure(opts Options) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	resolved, err := opts.resolve(e.registries)
	if err != nil {
		return err
	}
	if err := e.inner.Reconfigure(resolved); err != nil {
		return err
	}
	e.registries = resolved.Registries
	return nil
}

// Publish gives the engine a snapshot directly, for a source that has no loop of
// its own. The first call for a name adds the source. When Publish returns,
// statuses reflect the snapshot, and observers have been told.
func (e *Engine) Publish(info SourceInfo, snapshot Snapshot) error {
	return e.inner.Publish(info, snapshot)
}

// SetAdmitter replaces the admitter and judges every service again.
func (e *Engine) SetAdmitter(admitter Admitter) { e.inner.SetAdmitter(admitter) }

// Rewrite registers every service of a provider again, but for those with tokens of
// their own. Call it when the provider's token has changed: an agent syncs each
// service with the token that last registered it.
func (e *Engine) Rewrite(provider string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if a, ok := e.registries[provider].(*agent.Agent); ok {
		a.TokenChanged()
		e.inner.Rewrite(provider)
	}
}

// Resync asks a running engine to read its providers now.
func (e *Engine) Resync() { e.inner.Resync() }

// Report returns the state of every service, source and provider.
func (e *Engine) Report() model.Report { return e.inner.Report() }

// Providers is the part of [Engine.Report] that is about providers.
func (e *Engine) Providers() []ProviderStatus { return e.inner.Providers() }

// Status returns the statuses of one service ID, in every namespace: one for each declaration, or
// for each provider that holds it undeclared.
func (e *Engine) Status(id string) []Status { return e.inner.Status(agent.Key("", id)) }

// Await calls done now and after every change, until it returns true or ctx
// ends. done may call the engine.
func (e *Engine) Await(ctx context.Context, done func() bool) error { return e.inner.Await(ctx, done) }

// ObservedIn returns what a provider has under a service's ID, in any case and whoever registered it.
func (e *Engine) ObservedIn(service model.ScopedID) (model.Observation, bool) {
	return e.inner.Observed(model.NewKey(service.Node, service.Namespace, service.ID))
}

// ObservedCheckIn is [Engine.ObservedIn] for the service that has a check.
func (e *Engine) ObservedCheckIn(check model.ScopedID) (model.Observation, bool) {
	return e.inner.ObservedCheck(model.NewKey(check.Node, check.Namespace, check.ID))
}
