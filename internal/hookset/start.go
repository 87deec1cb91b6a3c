package hookset

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/internal/config"
)

// StartWait is how long a start waits for bundle servers while it has other hooks to go on with.
const StartWait = 2 * time.Second

// Start builds a daemon's first set. Hooks that do not load, or that the brake refuses, give way to the last good set.
func (r *Loader) Start(ctx context.Context, c config.Config, log hclog.Logger) (*Set, error) {
	set, err := r.startWithNewest(ctx, c, log)
	if err != nil && r.LastGood != nil && ctx.Err() == nil {
		return r.standIn(ctx, c, err, log)
	}
	return set, err
}

// StartQuickly is Start while clients are waiting, and needs LastGood. It prefers kept bundles to asking
// their servers, so the caller should Poll soon.
func (r *Loader) StartQuickly(ctx context.Context, c config.Config, log hclog.Logger) (*Set, error) {
	if len(c.Hooks.BundleURLs) > 0 {
		if set, err := r.loadKept(ctx, c, log); err == nil {
			r.assumeKept(c)
			return set, nil
		}
	}
	hurried, cancel := context.WithTimeoutCause(ctx, StartWait, fmt.Errorf("its server has not sent it within %s", StartWait))
	defer cancel()
	_, err := r.Poll(hurried, c, log)
	cutShort := hurried.Err() != nil
	if err == nil {
		var set *Set
		if set, err = r.Load(ctx, c, log); err == nil {
			return set, nil
		}
	}

	set, err := r.standIn(ctx, c, err, log)
	if err != nil && cutShort {
		return r.startWithNewest(ctx, c, log)
	}
	return set, err
}

// Fault says why hooks are not in force, in words that follow "the hooks".
func Fault(failure error) string {
	if _, braked := errors.AsType[*BrakeError](failure); braked {
		return "are refused by the brake"
	}
	return "do not load"
}

// standIn returns the last good set, or else the failure for which it should have stood in.
func (r *Loader) standIn(ctx context.Context, c config.Config, failure error, log hclog.Logger) (*Set, error) {
	set, err := r.loadStandIn(ctx, c, failure, log)
	if err == nil {
		set.StandsInFor = failure
		return set, nil
	}
	if !errors.Is(err, errNoneKept) {
		log.Error("the last good hooks cannot stand in", "error", err)
	}
	return nil, failure
}

// loadStandIn gives the last good set today's exemptions, unless the brake has refused today's hooks or would refuse those exemptions.
func (r *Loader) loadStandIn(ctx context.Context, c config.Config, failure error, log hclog.Logger) (*Set, error) {
	if _, braked := errors.AsType[*BrakeError](failure); braked {
		return r.loadLastGood(ctx, c, keptExemptions, log)
	}
	set, err := r.loadLastGood(ctx, c, todaysExemptions, log)
	brake := c.Hooks.Brake
	lastGood := r.lastGoodOnDemand(ctx, c, log)
	defer lastGood.close()
	if err != nil || r.Services == nil || !isBraked(r.movesFromLastGood(ctx, c, set, lastGood, brake.MovesAllowed()), brake) {
		return set, err
	}
	set.Close()
	log.Warn("today's exemptions would move more services than brake.max_moved allows, so the last good hooks keep their own")
	return r.loadLastGood(ctx, c, keptExemptions, log)
}

// startWithNewest waits for the bundle servers.
func (r *Loader) startWithNewest(ctx context.Context, c config.Config, log hclog.Logger) (*Set, error) {
	if _, err := r.Poll(ctx, c, log); err != nil {
		return nil, err
	}
	set, err := r.Load(ctx, c, log)
	if err != nil && len(c.Hooks.BundleURLs) > 0 {
		if kept, keptErr := r.loadKept(ctx, c, log); keptErr == nil {
			log.Error("the newest bundles "+Fault(err)+"; starting with the last good ones", "error", err)
			return kept, nil
		}
	}
	return set, err
}
