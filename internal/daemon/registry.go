package daemon

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/workload"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/source/docker"
	"github.com/policy-registrar/registrar/internal/source/file"
	"github.com/policy-registrar/registrar/provider/consul"
)

// shutdownTimeout bounds the last writes and script reports.
const shutdownTimeout = 5 * time.Second

// registry is an engine with its sources and its provider.
type registry struct {
	engine  *core.Engine
	consul  *consul.Provider
	monitor *workload.Monitor
	log     hclog.Logger
	cancel  context.CancelFunc
	done    sync.WaitGroup
}

func (d *daemon) newRegistry(whole config.Config) (*registry, error) {
	c, r := whole.Services, &registry{log: d.Log}
	var err error
	if r.consul, err = consul.New(c.Consul); err != nil {
		return nil, err
	}
	opts := core.Options{
		Owner: c.Owner, Resync: c.Resync, Adopt: c.Adopt, Admitter: &d.hooks, Logger: d.Log, ShutdownTimeout: shutdownTimeout,
	}
	if opts.Providers, err = d.providersFor(whole, r.consul); err != nil {
		return nil, err
	}
	r.monitor = workload.NewMonitor(workload.MonitorOptions{Providers: opts.Providers, Logger: d.Log, Resync: func() { r.engine.Resync() }})
	opts.Observers = []core.Observer{d.decisionObserver(), r.monitor.Observer()}
	for _, settings := range c.Docker {
		source, err := docker.New(settings, c.Resync)
		if err != nil {
			return nil, err
		}
		opts.Sources = append(opts.Sources, source)
	}
	for _, f := range c.Files {
		opts.Sources = append(opts.Sources, file.New(file.Options{
			Name: f.Name, Paths: f.Paths, AllowEmpty: f.AllowEmpty, Limits: c.FileLimits, Poll: c.Resync, Executor: c.Executor(),
		}))
	}
	if len(opts.Sources) == 0 && whole.Gateway == nil {
		return nil, errors.New("there is nothing to run: give a PATH, --docker, or a source or gateway block in --config")
	}
	for i, source := range opts.Sources {
		opts.Sources[i] = directed{source, c.Providers[source.Info().Name]}
	}
	r.engine, err = core.NewEngine(opts)
	return r, err
}

func (r *registry) start(ctx context.Context) {
	ctx, r.cancel = context.WithCancel(ctx)
	r.done.Go(func() { _ = r.engine.Run(ctx) }) // it fails only if it is run twice
}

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

func (d *daemon) decisionObserver() core.Observer {
	observer := d.decisions.Observer()
	if logged := observer.Decision; d.Decided != nil {
		observer.Decision = func(source core.SourceInfo, decision core.Decision) {
			if d.Decided(source, decision); logged != nil {
				logged(source, decision)
			}
		}
	}
	return observer
}
