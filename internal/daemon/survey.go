package daemon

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
	"github.com/policy-registrar/registrar/internal/support/text"
)

const (
	// Larger files are compared by size and time, not by content.
	maxHashedBytes = 256 << 10
	// Larger files are measured in bytes, not as text.
	maxDecodedBytes = 16 << 20
	maxFolderDepth  = 16
)

var (
	policyExtensions = []string{".rego", ".json", ".yaml", ".yml", ".gz", ".tgz"}
	binaryExtensions = []string{".gz", ".tgz", ".wasm"}
)

// survey is one look at what a reload reads. It has a tree for each path that a setting names.
type survey map[string]tree

// tree is a file, or the files in and below a folder.
type tree struct {
	files   map[string]fileState
	folders []string
}

type fileState struct {
	// size is that of the decoded text, so that half of a file is shorter in any encoding.
	size int64
	// content differs if what the file holds does.
	content string
	// touched differs even after a change that has been undone.
	touched time.Time
}

// surveyOf reads no large file that is as it was in the last survey.
func surveyOf(paths []string, last survey) survey {
	s := survey{}
	for _, path := range paths {
		t := tree{files: map[string]fileState{}}
		t.add(path, 0, last[path])
		s[path] = t
	}
	return s
}

func (t *tree) add(path string, depth int, last tree) {
	info, err := os.Stat(path)
	switch {
	case err == nil && info.IsDir() && depth < maxFolderDepth:
		t.folders = append(t.folders, path)
		entries, _ := os.ReadDir(path)
		for _, entry := range entries {
			if name := entry.Name(); !strings.HasPrefix(name, ".") && !strings.HasPrefix(name, "#") {
				t.add(filepath.Join(path, name), depth+1, last)
			}
		}
	case depth > 0 && !hasExtension(path, policyExtensions):
	case err != nil:
		t.files[path] = fileState{content: err.Error()}
	case !info.Mode().IsRegular():
		t.files[path] = fileState{content: info.Mode().String()}
	case info.Size() <= maxHashedBytes:
		content, err := os.ReadFile(path)
		t.files[path] = fileState{size: sizeOf(path, content), content: fmt.Sprint(err, sha256.Sum256(content)), touched: filewatch.ChangeTime(info)}
	default:
		resolved, _ := filepath.EvalSymlinks(path)
		state := fileState{size: info.Size(), content: fmt.Sprintln(resolved, info.Size(), info.ModTime()), touched: filewatch.ChangeTime(info)}
		if known := last.files[path]; untouched(known, state) {
			state.size = known.size
		} else if info.Size() <= maxDecodedBytes && !hasExtension(path, binaryExtensions) {
			content, _ := os.ReadFile(path) // what cannot be read counts as lost
			state.size = sizeOf(path, content)
		}
		t.files[path] = state
	}
}

func hasExtension(path string, extensions []string) bool {
	return slices.Contains(extensions, strings.ToLower(filepath.Ext(path)))
}

func sizeOf(path string, content []byte) int64 {
	if !hasExtension(path, binaryExtensions) {
		content = text.Decode(content)
	}
	return int64(len(content))
}

// agrees reports whether the trees that both surveys have are equal by same.
func (s survey) agrees(other survey, same func(a, b fileState) bool) bool {
	for path, t := range s {
		if o, ok := other[path]; ok && !maps.EqualFunc(t.files, o.files, same) {
			return false
		}
	}
	return true
}

func sameContent(a, b fileState) bool { return a.content == b.content }

func untouched(a, b fileState) bool { return sameContent(a, b) && a.touched.Equal(b.touched) }

// watched returns the paths whose events tell of a change.
func (s survey) watched() (paths []string) {
	for path, t := range s {
		paths = append(append(paths, path), t.folders...)
	}
	return paths
}
