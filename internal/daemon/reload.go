package daemon

import (
	"context"
	"reflect"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/daemon/notify"
)

func (d *daemon) reload(ctx context.Context, cause string) {
	d.notifyReloading()
	defer d.notifyReady()
	d.rotate(ctx)
	fixed, err := d.replace(ctx)
	d.noteReload(cause, fixed, err)
	if err != nil {
		d.Log.Error("reload failed; the previous hooks and settings stay in force", "cause", cause, "error", err)
		return
	}
	d.keepHooks()
	for _, name := range fixed {
		d.Log.Warn("this setting changes only with a restart", "setting", name)
	}
	d.Log.Info("reloaded", append([]any{"cause", cause}, d.describe()...)...)
}

// replace prepares everything that can fail before it changes anything. It returns
// the settings that have changed and were kept as they are.
func (d *daemon) replace(ctx context.Context) (fixed []string, err error) {
	d.watcher.loading(d.config)
	next, err := d.Load()
	if err != nil {
		return nil, err
	}
	fixed = d.keepFixedSettings(&next)
	d.watcher.loading(next)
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
	if _, err := d.loader.Poll(ctx, next, d.Log); err != nil {
		return nil, err
	}
	set, err := d.loader.Load(ctx, next, d.Log)
	if err != nil {
		return nil, err
	}

	d.usedConsul = d.usedConsul || needsConsul(d.config)
	d.config = next
	if watches != d.watches {
		d.watches = watches
		d.notifier.Swap(watches)
	}
	d.rotation.follow(d.credentialFiles())
	if d.gateway != nil {
		defer d.gateway.Rejudge()
	}
	d.hooks.Swap(set)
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
	return fixed, err
}

func (d *daemon) keepFixedSettings(next *config.Config) (fixed []string) {
	now := d.config
	keep(&fixed, "owner", &next.Services.Owner, now.Services.Owner)
	keep(&fixed, "data_dir", &next.DataDir, now.DataDir)
	keep(&fixed, "decision_log", &next.DecisionLog, now.DecisionLog)
	keep(&fixed, "pid_file", &next.PIDFile, now.PIDFile)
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
