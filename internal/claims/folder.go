package claims

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Local is the member of a process that is in no fleet.
const Local = "local"

// Folder is a storage on the disk of one process. It has a file for each key, so that a command can release
// one while the process runs. Only the grace is not found again elsewhere, so no write waits for the disk.
type Folder string

// FolderIn returns that of a data directory.
func FolderIn(dataDir string) Folder { return Folder(filepath.Join(dataDir, "claims", "v1")) }

func (f Folder) path(k Key) string { return filepath.Join(string(f), k.Digest()+".json") }

// List implements [Storage]. A file that a crash has damaged counts as absent.
func (f Folder) List(context.Context) (entries []Entry, _ error) {
	files, err := os.ReadDir(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, file := range files {
		if strings.HasSuffix(file.Name(), ".json") {
			e, failure := readFile(filepath.Join(string(f), file.Name()))
			err = errors.Join(err, failure)
			if len(e.Uses) > 0 {
				entries = append(entries, e)
			}
		}
	}
	return entries, err
}

// Read implements [Storage].
func (f Folder) Read(_ context.Context, keys []Key) (entries []Entry, _ error) {
	for _, k := range keys {
		e, err := readFile(f.path(k))
		if err != nil {
			return nil, err
		}
		entries = append(entries, Entry{Key: k, Uses: e.Uses})
	}
	return entries, nil
}

func readFile(path string) (Entry, error) {
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return Decode(path, 0, content), err
}

// Write implements [Storage].
func (f Folder) Write(_ context.Context, entries []Entry) error {
	err := os.MkdirAll(string(f), 0o700)
	for _, e := range entries {
		path := f.path(e.Key)
		if content := e.Encode(); content == nil {
			err = errors.Join(err, os.RemoveAll(path))
		} else if failure := os.WriteFile(path+".new", content, 0o600); failure != nil {
			err = errors.Join(err, failure)
		} else {
			err = errors.Join(err, os.Rename(path+".new", path))
		}
	}
	return err
}
