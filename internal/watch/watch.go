// Package watch wakes a reader of files when they may have changed.
package watch

import (
	"context"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"
)

// settle lets the events of one save arrive before the files are read.
const settle = 10 * time.Millisecond

// Loop calls read at once, after every event on the paths that it last returned,
// and every interval, which covers file systems that send no events. It returns
// when ctx ends.
func Loop(ctx context.Context, interval time.Duration, read func() (paths []string)) {
	w := watcher{watched: map[string]bool{}}
	if notifier, err := fsnotify.NewWatcher(); err == nil {
		defer func() { _ = notifier.Close() }()
		w.notifier = notifier
	} else {
		interval = min(interval, time.Second)
	}
	timer := time.NewTimer(0)
	defer timer.Stop()
	for w.wait(ctx, timer) {
		// A change between the read and a new watch would be missed, so read again.
		if w.follow(read()) {
			timer.Reset(settle)
		} else {
			timer.Reset(interval)
		}
	}
}

type watcher struct {
	notifier *fsnotify.Watcher
	// wanted are the real paths whose events count; watched are the folders that send them.
	wanted, watched map[string]bool
}

func (w *watcher) wait(ctx context.Context, timer *time.Timer) bool {
	var events <-chan fsnotify.Event
	var failures <-chan error
	if w.notifier != nil {
		events, failures = w.notifier.Events, w.notifier.Errors
	}
	for woken := false; ; {
		relevant := true
		select {
		case <-ctx.Done():
			return false
		case <-timer.C:
			return true
		case <-failures: // an overflow: anything may have changed
		case event := <-events:
			relevant = w.wanted[event.Name] || w.wanted[filepath.Dir(event.Name)]
			if event.Has(fsnotify.Remove) || event.Has(fsnotify.Rename) {
				delete(w.watched, event.Name)
			}
		}
		if relevant && !woken {
			woken = true
			timer.Reset(settle)
		}
	}
}

// follow watches each path, what it links to, and their folders, where a swap shows.
func (w *watcher) follow(paths []string) (added bool) {
	if w.notifier == nil {
		return false
	}
	w.wanted = map[string]bool{}
	folders := map[string]bool{}
	for _, path := range paths {
		// Any link on the way to a path may be swapped.
		path, _ = filepath.Abs(path)
		for step := path; step != filepath.Dir(step); step = filepath.Dir(step) {
			name := filepath.Join(resolve(filepath.Dir(step)), filepath.Base(step))
			if target := resolve(step); step == path || target != name {
				w.wanted[name], w.wanted[target] = true, true
				folders[filepath.Dir(name)], folders[filepath.Dir(target)], folders[target] = true, true, true
			}
		}
	}
	for folder := range w.watched {
		if !folders[folder] {
			_ = w.notifier.Remove(folder)
			delete(w.watched, folder)
		}
	}
	for folder := range folders {
		if !w.watched[folder] && w.notifier.Add(folder) == nil {
			w.watched[folder], added = true, true
		}
	}
	return added
}

func resolve(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}
