// Package reloadwatch reports changes to the configuration, its baseline, the policies and the plugins, and
// knows when those files are safe to load: they have settled, and did not change during the load.
package reloadwatch

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/support/filewatch"
)

const (
	// quiet is how long files must stay the same before they are loaded.
	quiet = 250 * time.Millisecond
	// Recheck is how often to look at files that wait to be loaded.
	Recheck = quiet / 2
)

// Watcher follows the files that a reload reads. It is safe for concurrent use.
type Watcher struct {
	configFile string
	changed    chan struct{}

	mu    sync.Mutex
	paths []string
	// latest is the last snapshot, and lastChange is when a snapshot last differed from the one before it.
	latest     snapshot
	lastChange time.Time
	sizes      sizes
	// tried are the files of the last load that has ended, well or not.
	tried snapshot
}

// New watches a configuration file, which may be "". [Load.Include] adds the files that it names.
func New(configFile string) *Watcher {
	w := &Watcher{configFile: configFile, changed: make(chan struct{}, 1), sizes: sizes{}}
	w.paths = w.pathsOf()
	return w
}

func (w *Watcher) pathsOf(configs ...config.Config) []string {
	paths := []string{w.configFile}
	for _, c := range configs {
		paths = append(append(paths, c.Hooks.Bundles.PublicKeyFile, c.Hooks.BaselinePath), c.Hooks.PolicyPaths...)
		paths = slices.AppendSeq(paths, maps.Values(c.Hooks.ParamsFiles))
		for _, plugin := range c.Hooks.Plugins {
			paths = append(paths, plugin.Path)
		}
	}
	slices.Sort(paths)
	return slices.DeleteFunc(slices.Compact(paths), func(path string) bool { return path == "" })
}

// scan takes a snapshot, and reports whether the files have settled. The caller holds the lock.
func (w *Watcher) scan() (settled bool) {
	current, now := takeSnapshot(w.paths), time.Now()
	if !current.matches(w.latest, sameContent) {
		w.lastChange = now
	}
	w.latest = current
	w.sizes.update(current, now)
	return now.Sub(w.lastChange) >= quiet && !w.sizes.isWaiting()
}

// Run scans the files after each event and each poll, until ctx ends.
func (w *Watcher) Run(ctx context.Context, poll time.Duration) {
	filewatch.LoopSooner(ctx, poll, nil, func(filewatch.Touched) (paths []string, again time.Duration) {
		w.mu.Lock()
		defer w.mu.Unlock()
		settled := w.scan()
		differs := !w.latest.matches(w.tried, sameContent)
		if settled && differs {
			select {
			case w.changed <- struct{}{}:
			default:
			}
		}
		if settled && !differs {
			return w.latest.eventPaths(), poll
		}
		return w.latest.eventPaths(), Recheck // also to follow the paths that a reload names
	})
}

// Changed receives when files have changed and settled. A load may have read them since, so ask [Watcher.NeedsLoad].
func (w *Watcher) Changed() <-chan struct{} { return w.changed }

// NeedsLoad reports whether the files, at the last scan, differed from those of the last load.
func (w *Watcher) NeedsLoad() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.latest.matches(w.tried, sameContent)
}

// Load is one attempt to read the files, which may change meanwhile.
type Load struct {
	watcher *Watcher
	began   time.Time
	// before has each tree as it was before the load read it.
	before snapshot
}

// Begin comes before a load, which should go on only if the files have settled. With atOnce
// they are taken as they are.
func (w *Watcher) Begin(atOnce bool) (_ Load, settled bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	settled = w.scan()
	if atOnce {
		w.sizes.confirmAll()
	}
	return Load{watcher: w, began: time.Now(), before: maps.Clone(w.latest)}, settled || atOnce
}

// Include watches the files that configs name, and no others. Call it before reading them.
func (l Load) Include(configs ...config.Config) {
	w := l.watcher
	w.mu.Lock()
	defer w.mu.Unlock()
	w.paths = w.pathsOf(configs...)
	w.scan()
	for path, t := range w.latest {
		if _, known := l.before[path]; !known {
			l.before[path] = t
		}
	}
}

// End reports whether the files have stayed as they were. If not, the load may have read half of one.
func (l Load) End() (unchanged bool) {
	w := l.watcher
	w.mu.Lock()
	defer w.mu.Unlock()
	w.scan()
	if w.lastChange.After(l.began) || !w.latest.matches(l.before, untouched) {
		w.tried = l.before
		return false
	}
	w.tried = w.latest
	return true
}

// Accept follows the End of a load whose result is put in force.
func (l Load) Accept() {
	l.watcher.mu.Lock()
	defer l.watcher.mu.Unlock()
	l.watcher.sizes.accept()
}
