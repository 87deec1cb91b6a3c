package daemon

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
	// recheck is how often files that wait to be loaded are looked at.
	recheck = quiet / 2
)

// fileWatcher reports changes to the configuration, the policies and the plugins, and
// knows when they are safe to read.
type fileWatcher struct {
	configFile string
	changed    chan struct{}

	mu    sync.Mutex
	paths []string
	// seen is the last survey, and lastChange when one last differed from that before it.
	seen       survey
	lastChange time.Time
	losses     losses
	// tried are the files of the last load that has ended, well or not.
	tried survey
}

func newFileWatcher(configFile string) *fileWatcher {
	w := &fileWatcher{configFile: configFile, changed: make(chan struct{}, 1), losses: losses{}}
	w.paths = w.pathsOf()
	return w
}

func (w *fileWatcher) pathsOf(configs ...config.Config) []string {
	paths := []string{w.configFile}
	for _, c := range configs {
		paths = append(append(paths, c.Hooks.Bundles.PublicKeyFile), c.Hooks.PolicyPaths...)
		for _, plugin := range c.Hooks.Plugins {
			paths = append(paths, plugin.Path)
		}
	}
	slices.Sort(paths)
	return slices.DeleteFunc(slices.Compact(paths), func(path string) bool { return path == "" })
}

// look surveys the files, and reports whether they have settled. The caller holds the lock.
func (w *fileWatcher) look() (settled bool) {
	current, now := surveyOf(w.paths, w.seen), time.Now()
	if !current.agrees(w.seen, sameContent) {
		w.lastChange = now
	}
	w.seen = current
	w.losses.note(current, now)
	return now.Sub(w.lastChange) >= quiet && !w.losses.inDoubt()
}

func (w *fileWatcher) run(ctx context.Context, poll time.Duration) {
	filewatch.LoopSooner(ctx, poll, func(filewatch.Touched) (paths []string, again time.Duration) {
		w.mu.Lock()
		defer w.mu.Unlock()
		settled, differs := w.look(), !w.seen.agrees(w.tried, sameContent)
		if settled && differs {
			select {
			case w.changed <- struct{}{}:
			default:
			}
		}
		if settled && !differs {
			return w.seen.watched(), poll
		}
		return w.seen.watched(), recheck // also to follow the paths that a reload names
	})
}

// hasNews reports whether the files differed from those last tried, at the last look.
func (w *fileWatcher) hasNews() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.seen.agrees(w.tried, sameContent)
}

// fileReading is one load's reading of the files, which may change under it.
type fileReading struct {
	*fileWatcher
	began time.Time
	// before has each tree as it was before the load read it.
	before survey
}

// begin comes before a load. With atOnce, the files are believed as they are, and so have settled.
func (w *fileWatcher) begin(atOnce bool) (_ fileReading, settled bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	settled = w.look()
	if atOnce {
		w.losses.believe()
	}
	return fileReading{fileWatcher: w, began: time.Now(), before: maps.Clone(w.seen)}, settled || atOnce
}

// include watches the files of configurations, and no others. It comes before they are read.
func (r fileReading) include(configs ...config.Config) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.paths = r.pathsOf(configs...)
	r.look()
	for path, t := range r.seen {
		if _, known := r.before[path]; !known {
			r.before[path] = t
		}
	}
}

// end reports whether the files have stayed as they were. If not, the load may have read half of one.
func (r fileReading) end() (steady bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.look()
	if r.lastChange.After(r.began) || !r.seen.agrees(r.before, untouched) {
		r.tried = r.before
		return false
	}
	r.tried = r.seen
	return true
}

// accept follows the end of a load whose result is put in force.
func (r fileReading) accept() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.losses.accept()
}
