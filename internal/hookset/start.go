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

// Start builds a daemon's first set.
//
// With LastGood, clients are waiting, so it prefers kept bundles to asking their servers, and
// the caller should Poll soon. Hooks that do not load then give way to the last good set.
func (r *Loader) Start(ctx context.Context, c config.Config, log hclog.Logger) (*Set, error) {
	if r.LastGood == nil {
		return r.startWithNewest(ctx, c, log)
	}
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

	standIn, standInErr := r.loadLastGood(ctx, c, log)
	if standInErr == nil {
		standIn.StandsInFor = err
		return standIn, nil
	}
	if !errors.Is(standInErr, errNoneKept) {
		log.Error("the last good hooks cannot stand in", "error", standInErr)
	}
	if cutShort {
		return r.startWithNewest(ctx, c, log)
	}
	return nil, err
}

// startWithNewest waits for the bundle servers.
func (r *Loader) startWithNewest(ctx context.Context, c config.Config, log hclog.Logger) (*Set, error) {
	if _, err := r.Poll(ctx, c, log); err != nil {
		return nil, err
	}
	set, err := r.Load(ctx, c, log)
	if err != nil && len(c.Hooks.BundleURLs) > 0 {
		if kept, keptErr := r.loadKept(ctx, c, log); keptErr == nil {
			log.Error("the newest bundles do not load; starting with the last good ones", "error", err)
			return kept, nil
		}
	}
	return set, err
}
