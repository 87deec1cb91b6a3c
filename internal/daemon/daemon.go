// Package daemon is `registrar run`: an engine whose hooks and sources follow the configuration.
package daemon

import (
	"context"
	"io"
	"os"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/gateway"
	"github.com/policy-registrar/registrar/internal/hookset"
	"github.com/policy-registrar/registrar/internal/report"
)

// Options configure the daemon.
type Options struct {
	// Load reads the configuration, with flags and variables laid over it.
	Load func() (config.Config, error)
	// ConfigFile, if set, is watched.
	ConfigFile string
	// Reload delivers requests to reload, such as SIGHUP.
	Reload <-chan os.Signal
	// Decided, if set, gets every decision, and Listening the addresses of a gateway before the built-in catalog.
	Decided   func(core.SourceInfo, core.Decision)
	Listening func(gateway, http, dns string)
	Stdout    io.Writer
	Log       hclog.Logger
}

type daemon struct {
	Options
	config    config.Config
	hooks     hookset.Live
	remote    hookset.Remote
	decisions *report.DecisionLog
	running   atomic.Pointer[registry]
	gateway   *gateway.Gateway
	builtIn   *builtIn
	// usesConsul stays set once any configuration has needed Consul.
	usesConsul bool
	watcher    *fileWatcher
}

// Run converges until ctx ends. It fails only on what is wrong at the start.
func Run(ctx context.Context, opts Options) error {
	d := &daemon{Options: opts}
	defer func() {
		if d.builtIn != nil {
			d.builtIn.close()
		}
	}()
	if err := d.start(ctx); err != nil {
		return err
	}
	defer d.hooks.Swap(nil)
	if err := d.startGateway(ctx); err != nil {
		return err
	}
	defer d.stopGateway()
	d.running.Load().start(ctx)
	defer func() { d.running.Load().stop() }()
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { d.watcher.run(ctx, d.config.Services.Resync) })

	poll := time.NewTicker(d.config.Hooks.Bundles.Poll)
	defer poll.Stop()
	for {
		select {
		case <-ctx.Done():
			d.Log.Info("stopping; services stay registered")
			return nil
		case <-d.Reload:
			d.reload(ctx, "signal")
		case <-d.watcher.changed:
			d.reload(ctx, "files changed")
		case <-poll.C:
			// Every bundle in force has a copy, so Poll logs its failures itself.
			if changed, _ := d.remote.Poll(ctx, d.config, d.Log); changed {
				d.reload(ctx, "new bundle")
			}
		}
		poll.Reset(d.config.Hooks.Bundles.Poll)
	}
}

func (d *daemon) start(ctx context.Context) (err error) {
	d.watcher = newFileWatcher(d.ConfigFile)
	if d.config, err = d.Load(); err != nil {
		return err
	}
	d.watcher.loading(d.config)
	if d.decisions, err = report.NewDecisionLog(d.config.DecisionLog, d.Stdout, d.Log); err != nil {
		return err
	}
	if d.config.Local != nil {
		if d.builtIn, err = d.startBuiltIn(); err != nil {
			return err
		}
	}
	running, err := d.newRegistry(d.config)
	if err != nil {
		return err
	}
	if _, err := d.remote.Poll(ctx, d.config, d.Log); err != nil {
		return err
	}
	set, err := d.remote.Load(ctx, d.config, d.Log)
	if err != nil && len(d.config.Hooks.BundleURLs) > 0 {
		if kept, keptErr := hookset.LoadKept(ctx, d.config, d.Log); keptErr == nil {
			d.Log.Error("the newest bundles do not load; starting with the last good ones", "error", err)
			set, err = kept, nil
		}
	}
	if err != nil {
		return err
	}
	d.hooks.Swap(set)
	d.Log.Info("started", d.describe()...)
	d.running.Store(running)
	return nil
}

func (d *daemon) reload(ctx context.Context, cause string) {
	if err := d.replace(ctx); err != nil {
		d.Log.Error("reload failed; the previous hooks and settings stay in force", "cause", cause, "error", err)
		return
	}
	d.Log.Info("reloaded", append([]any{"cause", cause}, d.describe()...)...)
}

// replace prepares everything that can fail before it changes anything.
func (d *daemon) replace(ctx context.Context) error {
	d.watcher.loading(d.config)
	next, err := d.Load()
	if err != nil {
		return err
	}
	d.keepFixedSettings(&next)
	d.watcher.loading(next)
	previous := d.running.Load()
	running := previous
	if !reflect.DeepEqual(next.Services, d.config.Services) {
		if running, err = d.newRegistry(next); err != nil {
			return err
		}
	}
	if _, err := d.remote.Poll(ctx, next, d.Log); err != nil {
		return err
	}
	set, err := d.remote.Load(ctx, next, d.Log)
	if err != nil {
		return err
	}

	d.config = next
	if d.gateway != nil {
		defer d.gateway.Rejudge()
	}
	if running == previous {
		d.hooks.Swap(set)
		running.engine.SetAdmitter(&d.hooks)
		return nil
	}
	// Stopping leaves services registered, so a new engine takes over unseen.
	previous.stop()
	d.hooks.Swap(set)
	d.running.Store(running)
	running.start(ctx)
	return nil
}

func (d *daemon) keepFixedSettings(next *config.Config) {
	keep(d.Log, "owner", &next.Services.Owner, d.config.Services.Owner)
	keep(d.Log, "data_dir", &next.DataDir, d.config.DataDir)
	keep(d.Log, "decision_log", &next.DecisionLog, d.config.DecisionLog)
	keep(d.Log, "gateway", &next.Gateway, d.config.Gateway)
	keep(d.Log, "gateway.provider", &next.GatewayProvider, d.config.GatewayProvider)
	if next.Local != nil { // a catalog that is no longer named runs on, so that its services can move out
		keep(d.Log, "local", &next.Local, d.config.Local)
	}
	if d.gateway != nil { // the engine and the gateway must talk to one agent
		keep(d.Log, "consul", &next.Services.Consul, d.config.Services.Consul)
	}
}

func keep[T any](log hclog.Logger, name string, wanted *T, current T) {
	if !reflect.DeepEqual(*wanted, current) {
		log.Warn("this setting changes only with a restart", "setting", name)
		*wanted = current
	}
}

func (d *daemon) describe() []any {
	chain := d.hooks.Chain()
	var names []string
	for _, h := range chain.Hooks() {
		names = append(names, h.Name+"="+string(h.Mode))
	}
	return []any{"owner", d.config.Services.Owner, "hooks", names, "digest", chain.Digest()}
}
