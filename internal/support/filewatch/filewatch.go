// Package filewatch wakes a reader of files when they may have changed.
package filewatch

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/fsnotify/fsnotify"
)

// settle lets the events of one save arrive before the files are read.
const settle = 10 * time.Millisecond

// maxLinks ends the walk through a loop of links.
const maxLinks = 40

// Touched has the real paths that events have named since the last read, all of them
// inside watched folders. It is nil if anything may have changed.
type Touched map[string]bool

// Loop calls read at once, after every event on the paths that it last returned,
// and every interval, which covers file systems that send no events. It returns
// when ctx ends.
func Loop(ctx context.Context, interval time.Duration, read func(Touched) (paths []string)) {
	LoopSooner(ctx, interval, nil, func(touched Touched) ([]string, time.Duration) { return read(touched), interval })
}

// LoopSooner is [Loop] for a reader that may ask to be called again before the interval is over.
// A value on wake calls it at once, to read everything.
func LoopSooner(
	ctx context.Context, interval time.Duration, wake <-chan struct{},
	read func(Touched) (paths []string, again time.Duration),
) {
	w := watcher{watched: map[string]fs.FileInfo{}, wake: wake}
	if notifier, err := fsnotify.NewWatcher(); err == nil {
		defer func() { _ = notifier.Close() }()
		w.notifier = notifier
	} else {
		interval = min(interval, time.Second)
	}
	var touched Touched
	for fullRead := time.Now(); ; {
		if touched == nil {
			fullRead = time.Now().Add(interval)
		}
		paths, again := read(touched)
		if again < time.Until(fullRead) {
			fullRead = time.Now().Add(again)
		}
		if w.follow(paths) { // a change between the read and a new watch would be missed
			fullRead = time.Now().Add(settle)
		}
		touched = w.wait(ctx, fullRead)
		if ctx.Err() != nil {
			return
		}
	}
}

type watcher struct {
	notifier *fsnotify.Watcher
	wake     <-chan struct{}
	// Events count on the real paths in steps, and inside those in targets.
	steps, targets map[string]bool
	// watched are the folders and files that send the events.
	watched map[string]fs.FileInfo
}

// wait returns when the next read is due.
func (w *watcher) wait(ctx context.Context, fullRead time.Time) Touched {
	var events <-chan fsnotify.Event
	var failures <-chan error
	if w.notifier != nil {
		events, failures = w.notifier.Events, w.notifier.Errors
	}
	timer := time.NewTimer(time.Until(fullRead))
	defer timer.Stop()
	touched, woken, everything, renamed := Touched{}, false, false, ""
	for saved := false; !saved; {
		select {
		case <-ctx.Done():
			return nil
		case <-w.wake:
			return nil
		case <-timer.C:
			saved = true
			continue
		case <-failures: // an overflow
			everything = true
		case event := <-events:
			name := filepath.Clean(event.Name)
			if _, ok := w.watched[name]; ok && event.Has(fsnotify.Remove|fsnotify.Rename) {
				w.drop(name)
			}
			if !w.steps[name] && !w.targets[filepath.Dir(name)] {
				continue
			}
			touched[name], everything = true, everything || w.steps[name]
			// A file that is renamed into place is whole. One that is renamed to its backup's name is yet to be written.
			saved = event.Has(fsnotify.Create) && renamed != "" && !strings.HasPrefix(name, renamed)
			renamed = ""
			if event.Has(fsnotify.Rename) {
				renamed = name
			}
		}
		if !woken {
			woken = true
			timer.Reset(settle)
		}
	}
	if everything || !time.Now().Before(fullRead) {
		return nil
	}
	return touched
}

// follow watches each path, and the folders where a swap of it or of a link to it shows.
// It reports whether events may have been missed.
func (w *watcher) follow(paths []string) (missed bool) {
	if w.notifier == nil {
		return false
	}
	w.steps, w.targets = map[string]bool{}, map[string]bool{}
	wanted, folders := map[string]bool{}, map[string]bool{}
	for _, path := range paths {
		links, target := walk(path)
		w.targets[target], wanted[target] = true, true
		for _, name := range append(links, target) {
			wanted[filepath.Dir(name)], folders[filepath.Dir(name)] = true, true
			for ; !w.steps[name]; name = filepath.Dir(name) {
				w.steps[name] = true
			}
		}
	}
	for name, old := range w.watched {
		// A watch stays with its folder when one above it is moved away.
		if info, err := os.Stat(name); err != nil || !wanted[name] || !os.SameFile(old, info) {
			w.drop(name)
			missed = true // its queued events go with it
		}
	}
	for name := range wanted {
		if w.watched[name] != nil {
			continue
		}
		info, err := os.Stat(name)
		if err == nil {
			err = w.notifier.Add(name)
		}
		if err == nil {
			w.watched[name], missed = info, true
		} else if folders[name] && errors.Is(err, fs.ErrNotExist) {
			missed = true // it has gone since the walk
		}
	}
	return missed
}

func (w *watcher) drop(name string) {
	_ = w.notifier.Remove(name) // it may have gone with its folder
	delete(w.watched, name)
}

// walk returns the real path of every link on the way to path, and of where the
// way ends: at the target, or at the first name that is missing.
func walk(path string) (links []string, end string) {
	const separator = string(filepath.Separator)
	for rest, _ := filepath.Abs(path); rest != "" && len(links) < maxLinks; {
		if filepath.IsAbs(rest) {
			volume := filepath.VolumeName(rest)
			end, rest = volume+separator, strings.TrimLeft(rest[len(volume):], separator)
		}
		name, after, _ := strings.Cut(rest, separator)
		next := filepath.Join(end, name)
		if target, err := os.Readlink(next); err == nil {
			links, rest = append(links, next), target+separator+after
		} else if _, err := os.Lstat(next); err != nil {
			return links, next
		} else {
			end, rest = next, strings.TrimLeft(after, separator)
		}
	}
	return links, end
}
