package daemon

import (
	"context"
	"crypto/sha256"
	"fmt"
	"hash"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/support/filewatch"
)

const (
	// quiet is how long files must stay the same before they are loaded. Half of a
	// saved policy may well compile, and allow what the whole denies.
	quiet = 250 * time.Millisecond
	// Larger files are compared by size and time, not by content.
	maxHashedBytes = 256 << 10
	maxFolderDepth = 16
)

var policyExtensions = []string{".rego", ".json", ".yaml", ".yml", ".gz", ".tgz"}

// fileWatcher reports changes to the configuration, the policies and the plugins.
type fileWatcher struct {
	configFile string
	changed    chan struct{}

	mu    sync.Mutex
	paths []string
	// loaded is the fingerprint of the files that were last tried.
	loaded string
}

func newFileWatcher(configFile string) *fileWatcher {
	return &fileWatcher{configFile: configFile, changed: make(chan struct{}, 1)}
}

// loading notes the files of c as they are just before they are read.
func (w *fileWatcher) loading(c config.Config) {
	paths := append([]string{w.configFile, c.Hooks.Bundles.PublicKeyFile}, c.Hooks.PolicyPaths...)
	for _, plugin := range c.Hooks.Plugins {
		paths = append(paths, plugin.Path)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.paths = slices.DeleteFunc(paths, func(path string) bool { return path == "" })
	w.loaded, _ = fingerprint(w.paths)
}

func (w *fileWatcher) run(ctx context.Context, poll time.Duration) {
	filewatch.Loop(ctx, poll, func(filewatch.Touched) []string {
		for previous := ""; ; {
			w.mu.Lock()
			current, watched := fingerprint(w.paths)
			unchanged := current == w.loaded
			w.mu.Unlock()
			if unchanged {
				return watched
			}
			if current == previous {
				select {
				case w.changed <- struct{}{}:
				default:
				}
				previous = "" // look again once the reload has named its files
			} else {
				previous = current
			}
			select {
			case <-time.After(quiet):
			case <-ctx.Done():
				return nil
			}
		}
	})
}

func fingerprint(paths []string) (digest string, watched []string) {
	sum := sha256.New()
	for _, path := range paths {
		watched = append(append(watched, path), addToFingerprint(sum, path, 0)...)
	}
	return string(sum.Sum(nil)), watched
}

// addToFingerprint returns the folders that it found.
func addToFingerprint(sum hash.Hash, path string, depth int) (folders []string) {
	info, err := os.Stat(path)
	switch {
	case err == nil && info.IsDir() && depth < maxFolderDepth:
		entries, _ := os.ReadDir(path)
		for _, entry := range entries {
			if !strings.HasPrefix(entry.Name(), ".") {
				folders = append(folders, addToFingerprint(sum, filepath.Join(path, entry.Name()), depth+1)...)
			}
		}
		return append(folders, path)
	case depth > 0 && !slices.Contains(policyExtensions, strings.ToLower(filepath.Ext(path))):
	case err == nil && info.Mode().IsRegular() && info.Size() <= maxHashedBytes:
		content, err := os.ReadFile(path)
		_, _ = fmt.Fprintf(sum, "%q %v %d %s", path, err, len(content), content)
	case err == nil:
		resolved, _ := filepath.EvalSymlinks(path)
		_, _ = fmt.Fprintln(sum, resolved, info.Size(), info.ModTime())
	default:
		_, _ = fmt.Fprintln(sum, path, err)
	}
	return nil
}
