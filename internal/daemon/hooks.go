package daemon

import (
	"context"
	"errors"
	"time"

	"github.com/policy-registrar/registrar/internal/hookset"
)

// prepareHooks comes before the gateway, which must have stopped before its hooks are closed.
func (d *daemon) prepareHooks(context.Context) error {
	if d.KeepHooks {
		if d.loader.LastGood = hookset.NewLastGood(d.config, d.ConfigFile); d.loader.LastGood == nil {
			d.Log.Warn("there is neither a data_dir nor a user's cache, so a restart takes in hooks that a reload has refused")
		}
	}
	d.loader.Live, d.loader.Services = &d.hooks, previewed{d}
	d.atExit(func() { d.hooks.Swap(nil) }) // a release's plugins end with the process
	d.noteLoading()
	return nil
}

// startsQuickly reports whether clients of a gateway wait for the first hooks, and kept ones may stand in.
func (d *daemon) startsQuickly() bool { return d.loader.LastGood != nil && d.config.Gateway != nil }

// loadFirstHooks gives up at once when ctx ends, since a compiler cannot be interrupted.
func (d *daemon) loadFirstHooks(ctx context.Context) error {
	d.notifyLoading()
	type result struct {
		set *hookset.Set
		err error
	}
	done := make(chan result)
	go func() {
		d.firstReading.Include(d.config)
		d.loadKeptRelease(ctx)
		start := d.loader.Start
		if d.startsQuickly() {
			start = d.loader.StartQuickly
		}
		set, err := start(ctx, d.config, d.Log)
		select {
		case done <- result{set, err}:
		case <-ctx.Done():
			if err == nil {
				set.Close()
			}
		}
	}()
	var first result
	select {
	case first = <-done:
	case <-ctx.Done():
		return ctx.Err()
	}
	if first.err != nil {
		return first.err
	}

	if why := first.set.StandsInFor; why != nil {
		d.Log.Error("the hooks "+hookset.Fault(why)+"; starting with the last good ones", "kept", d.loader.LastGood.Kept.Format(time.RFC3339), "error", why)
	}
	d.retryOnceRead(first.set.StandsInFor)
	defer d.countClaims(first.set)()
	d.swapHooks(first.set)
	d.noteReload("start", nil, first.set.StandsInFor)
	if !d.awaitsRelease() {
		close(d.hooksLoaded)
	}
	if !d.firstReading.End() { // there is nothing else to run on, but the hooks may be of half a file
		first.set.NeverKeep()
		d.postponed = byFiles
	}
	d.keepHooks()
	return nil
}

// retryOnceRead has hooks loaded again if the brake has refused them only because the services were not known yet.
func (d *daemon) retryOnceRead(failure error) {
	if refusal, isBraked := errors.AsType[*hookset.BrakeError](failure); isBraked && refusal.Unread {
		d.postponed = byServicesRead
	}
}

func (d *daemon) swapHooks(set *hookset.Set) {
	for _, warning := range set.Warnings {
		d.Log.Warn(warning.String())
	}
	d.hooks.Swap(set)
}

// keepHooks makes the hooks in force the last good ones, unless they are. A failure is tried again at the next call.
func (d *daemon) keepHooks() {
	before := d.loaded.Load().LastGoodHooks
	if before == nil {
		return
	}
	err := d.loader.LastGood.Keep(d.hooks.Set())
	if err != nil && before.Error == "" {
		d.Log.Warn("cannot keep the hooks in force, so a start at which they do not load has only older ones, or none", "error", err)
	}
	d.noteKept(err)
}

// pollBundles reloads if a server has a newer bundle.
func (d *daemon) pollBundles(ctx context.Context) {
	// Poll logs the failures of bundles with a copy. One without has failed the start or a reload, which says so.
	if changed, _ := d.loader.Poll(ctx, d.config, d.Log); changed {
		d.reload(ctx, byBundle)
	}
	d.noteHooks()
}

// catchUpWithBundles is the poll that a start with kept bundles has left out. The engine waits a
// little for it, so that the sources are not judged by a bundle that is about to be replaced.
func (d *daemon) catchUpWithBundles(ctx context.Context, startEngine func()) {
	defer startEngine()
	if d.startsQuickly() && len(d.config.Hooks.BundleURLs) > 0 {
		defer time.AfterFunc(hookset.StartWait, startEngine).Stop()
		d.pollBundles(ctx)
	}
}
