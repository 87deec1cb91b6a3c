package workload

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
)

var (
	// ErrNotAdmitted is wrapped by an error that lists the services which were
	// denied, failed admission or lost an ID to another holder.
	ErrNotAdmitted = errors.New("not admitted")
	// ErrShutdown is returned by calls after [Client.Shutdown].
	ErrShutdown = errors.New("the client is shut down")
)

// Options configure a [Client]. Only Providers is required.
type Options struct {
	// Owner names the program in the marks of its services. The client removes any service
	// with that mark which the program does not register, so no other program on the agent may use it.
	// Without one, the mark is "default", and the client removes only what it has registered itself.
	Owner     string
	Providers map[string]model.Provider
	// Admitter, such as a hooks.Chain, judges every service.
	Admitter model.Admitter
	// ProbeTLS, if set, returns what the admitter's probes trust and present when they dial a host, or nil for the defaults.
	ProbeTLS func(host string) *tls.Config
	// Resync is about how often providers are read in full. The default is 10 s.
	Resync time.Duration
	// ShutdownTimeout bounds Shutdown. The default is 5 s.
	ShutdownTimeout time.Duration
	// LegacyIDPrefixes name the unmarked services of a predecessor. They are removed
	// after [Client.Restored], on a best-effort basis.
	LegacyIDPrefixes []string
	Logger           hclog.Logger
	Observers        []model.Observer
}

// Client registers workloads. It is safe for concurrent use.
type Client struct {
	opts    Options
	engine  *core.Engine
	monitor *Monitor
	// running ends when Shutdown tells the engine to stop, and stopped when it has.
	running context.Context
	stop    context.CancelCauseFunc
	stopped chan struct{}

	mu                sync.Mutex
	workloads         map[ID][]model.Entry
	restored, closing bool
}

// New starts a client. It does not wait for the providers.
func New(opts Options) (*Client, error) {
	opts.ShutdownTimeout, opts.Providers = cmp.Or(opts.ShutdownTimeout, 5*time.Second), maps.Clone(opts.Providers)
	c := &Client{opts: opts, workloads: map[ID][]model.Entry{}, stopped: make(chan struct{})}
	c.monitor = NewMonitor(MonitorOptions{Providers: opts.Providers, Logger: opts.Logger, Resync: func() { c.engine.Resync() }})
	var err error
	c.engine, err = core.NewEngine(core.Options{
		Owner: opts.Owner, Providers: opts.Providers, Admitter: opts.Admitter, Resync: opts.Resync, ShutdownTimeout: opts.ShutdownTimeout,
		ProbeTLS: opts.ProbeTLS, LegacyIDPrefixes: opts.LegacyIDPrefixes, Logger: opts.Logger, Observers: append(slices.Clip(opts.Observers), c.monitor.Observer()),
	})
	if err == nil {
		err = c.publish(sourceOf(ID{}))
	}
	if err != nil {
		return nil, err
	}
	c.running, c.stop = context.WithCancelCause(context.Background())
	go func() {
		defer close(c.stopped)
		_ = c.engine.Run(c.running) // it fails only if it is run twice
	}()
	return c, nil
}

// sourceOf gives each role a source of its own, so that roles do not remove each other.
func sourceOf(id ID) string {
	if id.kind == "self" {
		return "self-" + id.name
	}
	return "workloads"
}

// publish is called with the lock held, which keeps snapshots in order.
func (c *Client) publish(source string) error {
	snapshot := model.Snapshot{Partial: source == sourceOf(ID{}) && !c.restored}
	for id, entries := range c.workloads {
		if sourceOf(id) == source {
			snapshot.Entries = append(snapshot.Entries, entries...)
		}
	}
	return c.engine.Publish(model.SourceInfo{Kind: "workload", Name: source, Shared: c.opts.Owner == ""}, snapshot)
}

// Register adds a workload, or replaces all of its services. It returns the
// decisions in the order of the services, and leaves the writes to the engine.
//
// An invalid workload changes nothing. Otherwise the allowed services go on, and
// if there are others the error wraps [ErrNotAdmitted].
func (c *Client) Register(ctx context.Context, w Workload) ([]model.Decision, error) {
	if w.ID.name == "" || w.ID.kind == "self" || w.ID.kind == "task" && w.ID.task == "" {
		return nil, errors.New("a workload's ID must be a Task or a Group, with its names")
	}
	return c.register(ctx, w, w.resolve)
}

// SelfRegistration is the services of the calling process in one role.
type SelfRegistration struct {
	// Role, such as "server" or "client", is letters, digits and _.-
	Role string
	// BindAddress completes ports that name no host.
	BindAddress string
	// Services have ports of the form "host:port", ":port" or "port".
	Services []Service
	Provider string
}

// RegisterSelf is [Client.Register] for the process itself. These services are
// deregistered by [Client.Shutdown].
func (c *Client) RegisterSelf(ctx context.Context, self SelfRegistration) ([]model.Decision, error) {
	if self.Role == "" {
		return nil, errors.New("a self-registration needs a role")
	}
	return c.register(ctx, Workload{ID: Self(self.Role), Services: self.Services, Provider: self.Provider}, againstBind(self.BindAddress))
}

func (c *Client) register(ctx context.Context, w Workload, resolve resolver) ([]model.Decision, error) {
	name := cmp.Or(w.Provider, core.DefaultProvider)
	if c.opts.Providers[name] == nil {
		return nil, fmt.Errorf("%s: provider %q is not one of %q", w.ID, name, slices.Sorted(maps.Keys(c.opts.Providers)))
	}
	entries, err := w.entries(resolve)
	if err != nil {
		return nil, err
	}
	if err := c.change(sourceOf(w.ID), func() { c.workloads[w.ID] = entries }); err != nil {
		return nil, err
	}

	var decisions []model.Decision
	var refusals []string
	for _, entry := range entries {
		var decision *model.Decision
		if err := c.await(ctx, func() bool {
			status := c.statusOf(sourceOf(w.ID), entry.Service.ID)
			decision = status.Decision
			return decision != nil || status.Entry == nil
		}); err != nil {
			return decisions, err
		}
		if decision == nil {
			return decisions, fmt.Errorf("%s: service %q was removed before it was judged", w.ID, entry.Service.Name)
		}
		decisions = append(decisions, *decision)
		if decision.Verdict != model.Allow {
			refusals = append(refusals, fmt.Sprintf("service %q: %s", entry.Service.Name, decision.Reason()))
		}
	}
	return decisions, notAdmitted(refusals)
}

func notAdmitted(refusals []string) error {
	if len(refusals) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %s", ErrNotAdmitted, strings.Join(refusals, "; "))
}

func (c *Client) change(source string, edit func()) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing {
		return ErrShutdown
	}
	edit()
	err := c.publish(source)
	if err != nil { // the engine has refused the name of a new role
		maps.DeleteFunc(c.workloads, func(id ID, _ []model.Entry) bool { return sourceOf(id) == source })
	}
	return err
}

func (c *Client) statusOf(source, serviceID string) model.Status {
	for _, status := range c.engine.Status(serviceID) {
		if status.Source == source {
			return status
		}
	}
	return model.Status{}
}

// await also ends when the engine stops, since nothing changes after that.
func (c *Client) await(ctx context.Context, done func() bool) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(c.running, func() { cancel(ErrShutdown) })()
	return c.engine.Await(ctx, done)
}

// Remove withdraws a workload's services. An unknown workload is no error.
func (c *Client) Remove(id ID) error {
	return c.change(sourceOf(id), func() {
		maps.DeleteFunc(c.workloads, func(other ID, _ []model.Entry) bool { return id.covers(other) })
	})
}

// Restored says that the program has registered every workload that outlived its
// last run. Until then no service or check of a workload is removed, so a restart
// is invisible.
func (c *Client) Restored() {
	_ = c.change(sourceOf(ID{}), func() { c.restored = true }) // after Shutdown there is nothing to do
}

// SetAdmitter replaces the admitter and judges every service again.
func (c *Client) SetAdmitter(admitter model.Admitter) { c.engine.SetAdmitter(admitter) }

// Shutdown deregisters the process's own services, has each script check report
// once more, and finishes pending writes. Workloads stay registered. It returns
// an error if it ran out of time, and may be called again.
func (c *Client) Shutdown(ctx context.Context) error {
	c.mu.Lock()
	c.closing = true
	for id := range c.workloads {
		if id.kind == "self" {
			delete(c.workloads, id)
			_ = c.publish(sourceOf(id)) // the engine knows this source
		}
	}
	c.mu.Unlock()
	c.stop(ErrShutdown)

	bounded, cancel := context.WithTimeout(ctx, c.opts.ShutdownTimeout)
	defer cancel()
	err := c.monitor.Stop(bounded)
	select {
	case <-c.stopped:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return errors.Join(err, c.unfinished())
}

// unfinished names the writes that a provider which was seen did not get.
func (c *Client) unfinished() error {
	report := c.engine.Report()
	var left []string
	for _, s := range report.Services {
		seen := slices.ContainsFunc(report.Providers, func(p model.ProviderStatus) bool { return p.Name == s.Provider && !p.Listed.IsZero() })
		if seen && inProgress(s, report) && (s.Decision == nil || s.Decision.Verdict == model.Allow) {
			left = append(left, s.ID)
		}
	}
	if len(left) > 0 {
		return fmt.Errorf("stopped before writing %s", strings.Join(left, ", "))
	}
	return nil
}
