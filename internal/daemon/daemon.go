// Package daemon is `registrar run`: an engine whose hooks and sources follow the configuration.
package daemon

import (
	"context"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/core/workload"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/daemon/admin"
	"github.com/policy-registrar/registrar/internal/daemon/externals"
	"github.com/policy-registrar/registrar/internal/daemon/metrics"
	"github.com/policy-registrar/registrar/internal/daemon/notify"
	"github.com/policy-registrar/registrar/internal/daemon/reloadwatch"
	"github.com/policy-registrar/registrar/internal/daemon/rotation"
	"github.com/policy-registrar/registrar/internal/decisionlog"
	"github.com/policy-registrar/registrar/internal/gateway"
	"github.com/policy-registrar/registrar/internal/hookset"
	"github.com/policy-registrar/registrar/internal/probe"
	"github.com/policy-registrar/registrar/internal/support/filewatch"
	"github.com/policy-registrar/registrar/internal/support/listen"
	"github.com/policy-registrar/registrar/internal/support/outbox"
)

// Options configure the daemon.
type Options struct {
	// Load reads the configuration, with flags and variables laid over it.
	Load func() (config.Config, error)
	// ConfigFile, if set, is watched.
	ConfigFile string
	// KeepHooks lets the last good hooks stand in at a start.
	KeepHooks bool
	// Reload delivers requests to reload, such as SIGHUP.
	Reload <-chan os.Signal
	// Decided, if set, gets every decision, and Listening the addresses once all are open.
	Decided   func(model.SourceInfo, model.Decision)
	Listening func(Addresses)
	Version   string
	Stdout    io.Writer
	// Log must never wait for its reader. LogLost, if set, counts the lines that it has lost.
	Log     hclog.Logger
	LogLost func() int64
}

// Addresses are where a daemon listens. Those that are off are empty.
type Addresses struct{ Gateway, Catalog, DNS, Admin string }

type daemon struct {
	Options
	// These belong to Run's goroutine.
	config  config.Config
	loader  hookset.Loader
	watches *notify.Watches
	// probeCredentials is read by each probe.
	probeCredentials atomic.Pointer[probe.Credentials]
	// postponed is the cause of a reload that waits for the files to settle, if one does.
	postponed string
	// firstReading began before the configuration was first read.
	firstReading reloadwatch.Load
	// usedConsul is set once a configuration that needed Consul has been replaced.
	usedConsul bool
	closers    []func()
	decisions  *decisionlog.Log
	// outputWait is what a stop still gives each of the watches and the decision log.
	outputWait time.Duration
	inherited  *listen.Inherited
	// notices take what the service manager is told, which may not be reading.
	notices outbox.Outbox

	// These are set at the start. The last four may be nil.
	started   time.Time
	addresses Addresses
	observers []model.Observer
	metrics   *metrics.Metrics
	notifier  *notify.Notifier
	watcher   *reloadwatch.Watcher
	engine    *core.Engine
	monitor   *workload.Monitor
	gateway   *gateway.Gateway
	builtIn   *builtIn
	admin     *admin.Server
	fleet     *membership
	// claimStore is nil without a data directory.
	claimStore *claims.Store

	hooks     hookset.Live
	claims    core.Claims
	memory    core.Memory
	consul    atomic.Pointer[consulLink]
	loaded    atomic.Pointer[loaded]
	rotation  rotation.Set
	lastToken lastToken // after the start it belongs to the rounds of rotation
	externals externals.Externals
	// hooksLoaded is closed once the first hooks are in force.
	hooksLoaded chan struct{}
	// converged is set once the first round of writes is over.
	converged atomic.Bool
}

// Run converges until ctx ends. It fails only on what is wrong at the start.
func Run(ctx context.Context, opts Options) error {
	d := &daemon{Options: opts, started: time.Now(), watcher: reloadwatch.New(opts.ConfigFile), hooksLoaded: make(chan struct{})}
	defer func() {
		for _, closer := range slices.Backward(d.closers) {
			closer()
		}
		d.notices.FlushWithin(lastOutputTime)
	}()
	if err := d.start(ctx); ctx.Err() != nil {
		d.announceStop()
		return nil
	} else if err != nil {
		return err
	}
	startEngine, stopEngine := d.runEngine(ctx)
	d.atExit(d.externals.Resign)
	d.atExit(stopEngine)
	d.standForElection()
	var wg sync.WaitGroup
	defer wg.Wait()
	resync := d.config.Services.Resync
	wg.Go(func() { d.watcher.Run(ctx, resync) })
	wg.Go(func() { filewatch.Loop(ctx, resync, func(filewatch.Touched) []string { return d.rotate(ctx) }) })
	wg.Go(func() { d.feedWatchdog(ctx) })
	wg.Go(func() { d.awaitFirstSync(ctx) })
	d.notifyReady()
	tasks, startEngine := d.runFleet(ctx, &wg, startEngine)
	d.catchUpWithBundles(ctx, startEngine)

	poll := time.NewTicker(d.config.Hooks.Bundles.Poll)
	defer poll.Stop()
	retry := time.NewTicker(reloadwatch.Recheck)
	defer retry.Stop()
	for {
		var resume <-chan time.Time
		if d.postponed != "" {
			resume = retry.C
		}
		period := d.config.Hooks.Bundles.Poll
		select {
		case <-ctx.Done():
			d.announceStop()
			return nil
		case <-d.Reload:
			d.reload(ctx, bySignal)
		case <-d.watcher.Changed():
			if d.watcher.NeedsLoad() {
				d.reload(ctx, byFiles)
			}
		case task := <-tasks:
			task()
		case <-resume:
			d.resumeReload(ctx)
		case <-poll.C:
			d.pollBundles(ctx)
			d.keepHooks()
			poll.Reset(period)
		}
		if next := d.config.Hooks.Bundles.Poll; next != period {
			poll.Reset(next)
		}
	}
}

// atExit adds to what Run does last, in reverse order.
func (d *daemon) atExit(closer func()) { d.closers = append(d.closers, closer) }

// start opens the listeners before it loads the hooks, which only registrations need. A stop
// undoes the steps in reverse, so nothing slow belongs before the gateway in either direction.
func (d *daemon) start(ctx context.Context) (err error) {
	d.firstReading, _ = d.watcher.Begin(true)
	if d.config, err = d.Load(); err != nil {
		return err
	}
	for _, step := range []func(context.Context) error{
		d.inheritSockets, d.startObservers, d.openProbeTLS, d.startBuiltIn, d.keepMemory, d.newEngine, d.recallToken, d.prepareHooks, d.joinFleet, d.keepClaims,
		d.startGateway, d.startAdmin, d.reportIdleSockets, d.loadFirstHooks, d.writePIDFile,
	} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	d.rotation.Follow(d.credentialFiles())
	d.Log.Info("started", d.describe()...)
	if d.Listening != nil {
		d.Listening(d.addresses)
	}
	return nil
}

func (d *daemon) describe() []any {
	now := d.loaded.Load()
	var names []string
	for _, h := range now.Hooks {
		names = append(names, h.Name+"="+string(h.Mode))
	}
	return []any{"owner", now.Owner, "hooks", names, "digest", now.HooksDigest}
}
