package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/core/workload"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/source/docker"
	"github.com/policy-registrar/registrar/provider/consul"
)

// shutdownTimeout bounds the last writes and script reports.
const shutdownTimeout = 5 * time.Second

// consulLink is the way to the agent, which a reload or a rotation may change.
type consulLink struct {
	*consul.Provider
	options consul.Options
	// newToken is set if the previous link had another.
	newToken bool
}

func (a agentInForce) Environment(ctx context.Context) (model.Environment, error) {
	return a.consul.Load().Environment(ctx)
}

// connect keeps the link in force while its options stand, and with it the credentials.
func (d *daemon) connect(ctx context.Context, options consul.Options) (_ *consulLink, err error) {
	link, previous := &consulLink{options: options}, d.consul.Load()
	if previous != nil && previous.options == options {
		return previous, nil
	}
	if link.Provider, err = consul.New(options); err != nil || previous == nil {
		return link, err
	}
	defer link.Close() // the reload may yet fail
	if link.newToken, err = link.TakeOver(ctx, previous.Provider); err != nil {
		return nil, fmt.Errorf("the new consul block does not work: %w", err)
	}
	return link, nil
}

// engineOptions returns options that an engine will take.
func (d *daemon) engineOptions(whole config.Config, link *consulLink) (opts core.Options, err error) {
	c := whole.Services
	opts = core.Options{
		Owner: c.Owner, Resync: c.Resync, Adopt: c.Adopt, Admitter: &d.hooks, Logger: d.Log, ShutdownTimeout: shutdownTimeout,
		Memory: &d.memory, Precedents: d.inCatalog(), ProbeTLS: d.probeTLS,
	}
	if opts.Providers, err = d.providersFor(whole, link.Provider); err != nil {
		return opts, err
	}
	if opts.Catalogs, err = d.externals.Catalogs(c); err != nil {
		return opts, err
	}
	if opts.Sources, err = sourcesOf(c); err != nil {
		return opts, err
	}
	if len(opts.Sources) == 0 && whole.Gateway == nil && whole.Fleet == nil {
		return opts, errors.New("there is nothing to run: give a PATH, --docker, or a source or gateway block in --config")
	}
	_, err = core.NewEngine(opts) // which only checks them
	return opts, err
}

// newEngine makes the engine and the monitor that last as long as the process.
func (d *daemon) newEngine(ctx context.Context) error {
	d.externals.Consul, d.externals.Log, d.externals.ProbeTLS = agentInForce{d}, d.Log, d.probeTLS
	link, err := d.connect(ctx, d.config.Services.Consul)
	if err != nil {
		return err
	}
	opts, err := d.engineOptions(d.config, link)
	if err != nil {
		return err
	}
	d.consul.Store(link)
	d.monitor = workload.NewMonitor(workload.MonitorOptions{
		Providers: opts.Providers, Logger: d.Log, Ran: d.metrics.ScriptRan, Resync: func() { d.engine.Resync() },
	})
	opts.Observers = append(slices.Clip(d.observers), d.monitor.Observer(), d.externals.Observer())
	opts.Claims = &d.claims
	d.engine, err = core.NewEngine(opts)
	d.externals.Engine = d.engine
	return err
}

func (d *daemon) standForElection() {
	if d.config.Services.HasCatalog() {
		collectSooner()
	}
	d.externals.Follow(d.config.Services)
}

// runEngine returns the functions that start and stop it. The first may be called again.
func (d *daemon) runEngine(ctx context.Context) (start, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	start = sync.OnceFunc(func() {
		running.Go(func() { _ = d.engine.Run(ctx) }) // it fails only if it is run twice
	})
	return start, func() {
		cancel()
		ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
		defer cancel()
		if err := d.monitor.Stop(ctx); err != nil {
			d.Log.Warn(err.Error())
		}
		running.Wait()
		d.consul.Load().Close()
	}
}

// providersFor keeps Consul while a block, a variable or an earlier source names it,
// so that services which have moved away can be removed from it.
func (d *daemon) providersFor(c config.Config, agent *consul.Provider) (map[string]model.Provider, error) {
	providers := map[string]model.Provider{}
	if d.builtIn != nil {
		providers[config.LocalProvider] = d.builtIn.Catalog
	} else if c.Services.Uses(config.LocalProvider) {
		return nil, errors.New("the built-in catalog starts only with the process; restart it")
	}
	if d.usedConsul || needsConsul(d.config) || needsConsul(c) || len(providers) == 0 {
		providers[core.DefaultProvider] = agent
	}
	return providers, nil
}

func needsConsul(c config.Config) bool {
	return c.Services.Uses(core.DefaultProvider) || c.Services.HasCatalog() || c.Services.Consul.Address != "" || c.Fleet != nil ||
		c.Gateway != nil && c.GatewayProvider != config.LocalProvider
}

func sourcesOf(c config.Services) (sources []model.Source, _ error) {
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
	model.Source
	provider string
}

func (s directed) Run(ctx context.Context, publish func(model.Snapshot)) error {
	return s.Source.Run(ctx, func(snapshot model.Snapshot) {
		snapshot.Entries = slices.Clone(snapshot.Entries)
		for i := range snapshot.Entries {
			snapshot.Entries[i].Provider = s.provider
		}
		publish(snapshot)
	})
}
