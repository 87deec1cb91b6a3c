package reloadwatch

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/internal/support/filewatch"
)

const (
	// Larger files are compared by size and time, not by content.
	maxHashedBytes = 256 << 10
	maxFolderDepth = 16
)

// policyExtensions are those of the files that count inside a folder.
var policyExtensions = []string{".rego", ".json", ".yaml", ".yml", ".gz", ".tgz"}

// snapshot is the state of the files at one time. It has a tree for each path that a setting names.
type snapshot map[string]tree

// tree is a file, or the files in and below a folder.
type tree struct {
	files   map[string]fileState
	folders []string
}

type fileState struct {
	size int64
	// content differs if what the file holds does.
	content string
	// touched differs even after a change that has been undone.
	touched time.Time
}

func takeSnapshot(paths []string) snapshot {
	s := snapshot{}
	for _, path := range paths {
		t := tree{files: map[string]fileState{}}
		t.add(path, 0)
		s[path] = t
	}
	return s
}

func (t *tree) add(path string, depth int) {
	info, err := os.Stat(path)
	switch {
	case err == nil && info.IsDir() && depth < maxFolderDepth:
		t.folders = append(t.folders, path)
		entries, _ := os.ReadDir(path)
		for _, entry := range entries {
			if name := entry.Name(); !strings.HasPrefix(name, ".") && !strings.HasPrefix(name, "#") {
				t.add(filepath.Join(path, name), depth+1)
			}
		}
	case depth > 0 && !slices.Contains(policyExtensions, strings.ToLower(filepath.Ext(path))):
	case err != nil:
		t.files[path] = fileState{content: err.Error()}
	case !info.Mode().IsRegular():
		t.files[path] = fileState{content: info.Mode().String()}
	case info.Size() <= maxHashedBytes:
		content, err := os.ReadFile(path)
		digest := fmt.Sprint(err, sha256.Sum256(content))
		t.files[path] = fileState{size: int64(len(content)), content: digest, touched: filewatch.ChangeTime(info)}
	default:
		target, _ := filepath.EvalSymlinks(path)
		stamp := fmt.Sprintln(target, info.Size(), info.ModTime())
		t.files[path] = fileState{size: info.Size(), content: stamp, touched: filewatch.ChangeTime(info)}
	}
}

// matches reports whether the trees that both snapshots have are equal by same.
func (s snapshot) matches(other snapshot, same func(a, b fileState) bool) bool {
	for path, t := range s {
		if o, ok := other[path]; ok && !maps.EqualFunc(t.files, o.files, same) {
			return false
		}
	}
	return true
}

func sameContent(a, b fileState) bool { return a.content == b.content }

func untouched(a, b fileState) bool { return sameContent(a, b) && a.touched.Equal(b.touched) }

// eventPaths returns the paths whose events tell of a change.
func (s snapshot) eventPaths() (paths []string) {
	for path, t := range s {
		paths = append(append(paths, path), t.folders...)
	}
	return paths
}
