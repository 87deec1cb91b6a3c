package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/workload"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/source/docker"
	"github.com/policy-registrar/registrar/provider/consul"
)

// shutdownTimeout bounds the last writes and script reports.
const shutdownTimeout = 5 * time.Second

// registry is an engine with its sources and its provider.
type registry struct {
	engine  *core.Engine
	consul  *consul.Provider
	options consul.Options
	// newToken is set if the previous registry had another.
	newToken bool
	monitor  *workload.Monitor
	log      hclog.Logger
	cancel   context.CancelFunc
	done     sync.WaitGroup
}

func (d *daemon) newRegistry(ctx context.Context, whole config.Config) (_ *registry, err error) {
	c := whole.Services
	r := &registry{log: d.Log, options: c.Consul}
	if err := r.connect(ctx, d.running.Load()); err != nil {
		return nil, err
	}
	opts := core.Options{
		Owner: c.Owner, Resync: c.Resync, Adopt: c.Adopt, Admitter: &d.hooks, Logger: d.Log, ShutdownTimeout: shutdownTimeout,
	}
	if opts.Providers, err = d.providersFor(whole, r.consul); err != nil {
		return nil, err
	}
	if opts.Sources, err = sourcesOf(c); err != nil {
		return nil, err
	}
	if len(opts.Sources) == 0 && whole.Gateway == nil {
		return nil, errors.New("there is nothing to run: give a PATH, --docker, or a source or gateway block in --config")
	}
	r.monitor = workload.NewMonitor(workload.MonitorOptions{
		Providers: opts.Providers, Logger: d.Log, Ran: d.metrics.ScriptRan, Resync: func() { r.engine.Resync() },
	})
	opts.Observers = append(slices.Clip(d.observers), r.monitor.Observer())
	r.engine, err = core.NewEngine(opts)
	return r, err
}

// connect keeps the previous provider while its options stand, and with it the credentials in force.
func (r *registry) connect(ctx context.Context, previous *registry) (err error) {
	if previous != nil && previous.options == r.options {
		r.consul = previous.consul
		return nil
	}
	if r.consul, err = consul.New(r.options); err != nil || previous == nil {
		return err
	}
	defer r.consul.Close() // the reload may yet fail
	if r.newToken, err = r.consul.TakeOver(ctx, previous.consul); err != nil {
		return fmt.Errorf("the new consul block does not work: %w", err)
	}
	return nil
}

// providersFor keeps Consul while a block, a variable or an earlier source names it,
// so that services which have moved away can be removed from it.
func (d *daemon) providersFor(c config.Config, agent *consul.Provider) (map[string]core.Provider, error) {
	providers := map[string]core.Provider{}
	if d.builtIn != nil {
		providers[config.LocalProvider] = d.builtIn.Catalog
	} else if c.Services.Uses(config.LocalProvider) {
		return nil, errors.New("the built-in catalog starts only with the process; restart it")
	}
	d.usesConsul = d.usesConsul || c.Services.Uses(core.DefaultProvider) || c.Services.Consul.Address != "" ||
		c.Gateway != nil && c.GatewayProvider != config.LocalProvider
	if d.usesConsul || len(providers) == 0 {
		providers[core.DefaultProvider] = agent
	}
	return providers, nil
}

func sourcesOf(c config.Services) (sources []core.Source, _ error) {
	for _, settings := range c.Docker {
		source, err := docker.New(settings, c.Resync)
		if err != nil {
			return nil, err
		}
		sources = append(sources, source)
	}
	sources = append(sources, c.FileSources(c.Resync, nil)...)
	for i, source := range sources {
		if c.Providers[source.Info().Name] == config.LocalProvider {
			sources[i] = directed{source, config.LocalProvider}
		}
	}
	return sources, nil
}

// directed sends a source's services to one provider.
type directed struct {
	core.Source
	provider string
}

func (s directed) Run(ctx context.Context, publish func(core.Snapshot)) error {
	return s.Source.Run(ctx, func(snapshot core.Snapshot) {
		snapshot.Entries = slices.Clone(snapshot.Entries)
		for i := range snapshot.Entries {
			snapshot.Entries[i].Provider = s.provider
		}
		publish(snapshot)
	})
}

func (r *registry) start(ctx context.Context) {
	ctx, r.cancel = context.WithCancel(ctx)
	r.done.Go(func() { _ = r.engine.Run(ctx) }) // it fails only if it is run twice
}

// stop ends a registry that has been started.
func (r *registry) stop() {
	r.cancel()
	ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
	defer cancel()
	if err := r.monitor.Stop(ctx); err != nil {
		r.log.Warn(err.Error())
	}
	r.done.Wait()
	r.consul.Close()
}
