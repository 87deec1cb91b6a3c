package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/daemon/notify"
	"github.com/policy-registrar/registrar/internal/daemon/reloadwatch"
	"github.com/policy-registrar/registrar/internal/probe"
)

// The causes of a reload.
const (
	bySignal = "signal"
	byFiles  = "files changed"
	byBundle = "new bundle"
	// byServicesRead follows a refusal by a brake that could not see the services.
	byServicesRead = "services read"
)

// errUnsteady ends a reload that has to be made again.
var errUnsteady = errors.New("files changed while they were read")

// reload reads every file whatever its cause, so each cause but a signal waits until they have settled.
func (d *daemon) reload(ctx context.Context, cause string) {
	reading, settled := d.watcher.Begin(cause == bySignal)
	if settled {
		d.reloadNow(ctx, cause, reading)
	} else if cause != byFiles { // of which the watcher tells again, unless the change is undone
		d.postponed = cause
	}
}

func (d *daemon) reloadNow(ctx context.Context, cause string, reading reloadwatch.Load) {
	d.notifyReloading()
	defer d.notifyReady()
	d.rotate(ctx)
	d.postponed = ""
	fixed, err := d.replace(ctx, reading)
	if errors.Is(err, errUnsteady) || err != nil && !reading.End() {
		d.postponed = cause
		return
	}
	d.noteReload(cause, fixed, err)
	if err != nil {
		d.Log.Error("reload failed; the previous hooks and settings stay in force", "cause", cause, "error", err)
		d.retryOnceRead(err)
		return
	}
	d.keepHooks()
	if d.fleet != nil {
		d.fleet.Retry()
	}
	for _, name := range fixed {
		d.Log.Warn("this setting changes only with a restart", "setting", name)
	}
	d.Log.Info("reloaded", append([]any{"cause", cause}, d.describe()...)...)
}

// resumeReload makes the postponed reload once the files have settled. That of a signal
// waits too, since they have changed after it.
func (d *daemon) resumeReload(ctx context.Context) {
	if d.postponed == byServicesRead && (previewed{d}).IsStarting() {
		return
	}
	if reading, settled := d.watcher.Begin(false); settled {
		d.reloadNow(ctx, d.postponed, reading)
	}
}

// replace prepares everything that can fail before it changes anything. It returns
// the settings that have changed and were kept as they are.
func (d *daemon) replace(ctx context.Context, reading reloadwatch.Load) (fixed []string, err error) {
	if err := refusePipes(d.ConfigFile); err != nil {
		return nil, err
	}
	next, err := d.Load()
	if err != nil {
		return nil, err
	}
	fixed = d.keepFixedSettings(&next)
	reading.Include(d.config, next)
	if err := refusePipes(singleFilesOf(next.Hooks)...); err != nil {
		return nil, err
	}
	link, err := d.connect(ctx, next.Services.Consul)
	if err != nil {
		return nil, err
	}
	var opts core.Options
	watches, reconfigure := d.watches, !reflect.DeepEqual(next.Services, d.config.Services)
	if reconfigure {
		if opts, err = d.engineOptions(next, link); err != nil {
			return nil, err
		}
	}
	if !reflect.DeepEqual(next.Watches, d.config.Watches) {
		if watches, err = notify.Prepare(next.Watches, d.metrics.WatchEvents, d.Log); err != nil {
			return nil, err
		}
	}
	probeCredentials := d.probeCredentials.Load()
	if !reflect.DeepEqual(next.ProbeTLS, d.config.ProbeTLS) {
		if probeCredentials, err = probe.OpenTLS(next.ProbeTLS); err != nil {
			return nil, err
		}
	}
	if _, err := d.loader.Poll(ctx, next, d.Log); err != nil {
		return nil, err
	}
	set, err := d.loader.Load(ctx, next, d.Log)
	if err != nil {
		return nil, err
	}
	if !reading.End() {
		set.Close()
		return nil, errUnsteady
	}

	reading.Accept()
	reading.Include(next)
	d.usedConsul = d.usedConsul || needsConsul(d.config)
	d.config = next
	if watches != d.watches {
		d.watches = watches
		d.notifier.Swap(watches)
	}
	d.probeCredentials.Store(probeCredentials)
	d.rotation.Follow(d.credentialFiles())
	defer d.countClaims(set)()
	if d.gateway != nil {
		defer d.gateway.Rejudge()
	}
	d.swapHooks(set)
	if !reconfigure {
		d.engine.SetAdmitter(&d.hooks)
		return fixed, nil
	}
	d.monitor.SetProviders(opts.Providers)
	err = d.engine.Reconfigure(opts) // engineOptions has checked them
	if previous := d.consul.Swap(link); previous != link {
		previous.Close()
		if link.newToken {
			d.engine.Rewrite(core.DefaultProvider)
		}
	}
	d.standForElection()
	return fixed, err
}

// singleFilesOf returns the files that hooks are made of, besides those under policy paths.
func singleFilesOf(h config.Hooks) []string {
	paths := []string{h.Bundles.PublicKeyFile, h.Bundles.CAFile, h.Bundles.TokenFile}
	for _, plugin := range h.Plugins {
		if plugin.Mode != hooks.Off {
			paths = append(paths, plugin.Path)
		}
	}
	return paths
}

// refusePipes fails on a pipe or a device, which cannot be read again and might block every reload and the stop.
func refusePipes(paths ...string) error {
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() && path != os.DevNull {
			return fmt.Errorf("%s: not a regular file", path)
		}
	}
	return nil
}

func (d *daemon) keepFixedSettings(next *config.Config) (fixed []string) {
	now := d.config
	keep(&fixed, "owner", &next.Services.Owner, now.Services.Owner)
	keep(&fixed, "data_dir", &next.DataDir, now.DataDir)
	keep(&fixed, "decision_log", &next.DecisionLog, now.DecisionLog)
	keep(&fixed, "pid_file", &next.PIDFile, now.PIDFile)
	keep(&fixed, "fleet", &next.Fleet, now.Fleet)
	keep(&fixed, "admin", &next.Admin, now.Admin)
	keep(&fixed, "gateway", &next.Gateway, now.Gateway)
	keep(&fixed, "gateway.provider", &next.GatewayProvider, now.GatewayProvider)
	if next.Local != nil && d.builtIn != nil {
		keep(&fixed, "local", &next.Local, &d.builtIn.settings) // one that is no longer named runs on, so that its services can move out
	} else if next.Local != nil {
		keep(&fixed, "local", &next.Local, nil)
	}
	if d.gateway != nil { // the engine and the gateway must talk to one agent
		keep(&fixed, "consul", &next.Services.Consul, now.Services.Consul)
	}
	return fixed
}

func keep[T any](fixed *[]string, name string, wanted *T, current T) {
	if !reflect.DeepEqual(*wanted, current) {
		*fixed, *wanted = append(*fixed, name), current
	}
}
