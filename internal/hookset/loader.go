package hookset

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/moby/sys/atomicwriter"

	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/config"
)

// Loader builds sets, and follows the bundles at HTTPS URLs. Its zero value is ready; it is not
// safe for concurrent use.
type Loader struct {
	// Called, if set, gets every call to a hook.
	Called func(hooks.Step)
	// LastGood, if set, can keep each set that is built, for a start at which the configured one is refused.
	LastGood *LastGood
	// Live, if set, has the set in force, whose data a new one must not lose.
	Live *Live
	// Release, if set, is a part of every set that is built.
	Release *Release
	// Services, if set, are what a new set must not move too many of.
	Services Services

	latest map[string]download
	// failures has why the last fetch of each URL failed, if it did.
	failures map[string]error
	// refused are the bundles with which the last load failed.
	refused map[string][]byte
}

// Poll asks each server for a newer bundle. A server that fails is logged, and
// its last bundle stays.
func (r *Loader) Poll(ctx context.Context, c config.Config, log hclog.Logger) (changed bool, err error) {
	r.prepare()
	downloads, failures := make([]download, len(c.Hooks.BundleURLs)), make([]error, len(c.Hooks.BundleURLs))
	var fetching sync.WaitGroup
	for i, address := range c.Hooks.BundleURLs {
		fetching.Go(func() { downloads[i], failures[i] = fetch(ctx, address, c.Hooks, r.latest[address]) })
	}
	fetching.Wait()
	if errors.Is(ctx.Err(), context.Canceled) { // a stop is no fault of a server
		return false, ctx.Err()
	}
	var errs []error
	for i, address := range c.Hooks.BundleURLs {
		known, next, err := r.latest[address], downloads[i], failures[i]
		if err == nil {
			changed = changed || !bytes.Equal(known.archive, next.archive)
			next.answered = time.Now()
			r.latest[address], r.failures[address] = next, nil
			r.dateKept(c, address)
			continue
		}
		if known.archive == nil {
			known = readKept(c, address)
		}
		if known.archive == nil {
			errs = append(errs, fmt.Errorf("bundle %s, of which no copy is kept: %w", displayName(address), err))
		} else if r.failures[address] == nil {
			log.Warn("cannot fetch a bundle; using the last one", "bundle", displayName(address), "error", err)
		}
		r.latest[address], r.failures[address] = known, err
	}
	return changed, errors.Join(errs...)
}

func (r *Loader) prepare() {
	if r.latest == nil {
		r.latest, r.failures = map[string]download{}, map[string]error{}
	}
}

// inForce is nil before the first set, and for a command that runs once.
func (r *Loader) inForce() *Set {
	if r.Live == nil {
		return nil
	}
	return r.Live.Set()
}

// assumeKept takes the kept bundles for the newest, so that a Poll reports only others as a change.
func (r *Loader) assumeKept(c config.Config) {
	r.prepare()
	for _, address := range c.Hooks.BundleURLs {
		r.latest[address] = readKept(c, address) // without it, the Poll costs a reload
	}
}

// Bundles returns the newest bundles by name.
func (r *Loader) Bundles(c config.Config) map[string][]byte {
	bundles := map[string][]byte{}
	for _, address := range c.Hooks.BundleURLs {
		bundles[displayName(address)] = r.latest[address].archive
	}
	return bundles
}

// Load builds a set with the newest bundles, which it then keeps on disk
// as the last good ones. Bundles that have failed once give way to those, so that
// a broken one does not hold up every other change.
func (r *Loader) Load(ctx context.Context, c config.Config, log hclog.Logger) (*Set, error) {
	newest := r.Bundles(c)
	set, err := r.load(ctx, c, newest, log)
	if err != nil {
		if len(newest) > 0 && maps.EqualFunc(newest, r.refused, bytes.Equal) {
			if kept, keptErr := r.loadKept(ctx, c, log); keptErr == nil {
				log.Error("the newest bundles "+Fault(err)+"; still using the last good ones", "error", err)
				return kept, nil
			}
		}
		r.refused = newest
		return nil, err
	}
	r.refused = nil
	for _, address := range c.Hooks.BundleURLs {
		path := keptPath(c, address)
		err := errors.New("there is no data_dir")
		if path != "" {
			err = errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), atomicwriter.WriteFile(path, r.latest[address].archive, 0o600))
			r.dateKept(c, address)
		}
		if err != nil {
			log.Warn("cannot keep a bundle, so a restart will need its server", "bundle", displayName(address), "error", err)
		}
	}
	return set, nil
}

// loadKept is Load with the last good bundles.
func (r *Loader) loadKept(ctx context.Context, c config.Config, log hclog.Logger) (*Set, error) {
	bundles := map[string][]byte{}
	for _, address := range c.Hooks.BundleURLs {
		archive, err := os.ReadFile(keptPath(c, address))
		if err != nil {
			return nil, err
		}
		bundles[displayName(address)] = archive
	}
	return r.load(ctx, c, bundles, log)
}

// keptPath is version 1 of the format: the archive as it was served, modified when its server last answered.
func keptPath(c config.Config, address string) string {
	dir := StateDir(c, "bundles")
	if dir == "" {
		return ""
	}
	return filepath.Join(dir, "v1", fmt.Sprintf("%.16x.tar.gz", sha256.Sum256([]byte(displayName(address)))))
}

// displayName is a URL without its credentials. A digest stands for the query, which
// may be a signature, and may be all that tells two bundles apart.
func displayName(address string) string {
	u, err := url.Parse(address)
	if err != nil || u.Path == "" && strings.Contains(u.RawQuery+u.Fragment, "@") { // its host may be the start of a password
		return "<malformed URL>"
	}
	name := u.Scheme + "://" + u.Host + u.Path
	if u.RawQuery != "" {
		name += fmt.Sprintf("?%.4x", sha256.Sum256([]byte(u.RawQuery)))
	}
	return name
}
