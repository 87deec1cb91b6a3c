package hookset

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/moby/sys/atomicwriter"

	"github.com/policy-registrar/registrar/internal/config"
)

const indexName = "set.json"

// outdatedName is an empty file that version 1 may have. It says that other hooks have run since the set was kept.
const outdatedName = "outdated"

var errNoneKept = errors.New("no set of hooks is kept")

// LastGood keeps the last set that loaded, for a start at which the configured one does not.
// It is not safe for concurrent use, and its folder must have one writer.
//
// In version 1 of the format, the folder holds set.json, and each file that this names under its
// SHA-256, and perhaps the brake's last refusal. The index is replaced
// last and at once, so a write that fails leaves the set before it.
type LastGood struct {
	dir, owner string
	// Kept is when the set on disk was written. It is zero until one has been kept or read.
	Kept time.Time
}

// index is set.json.
type index struct {
	Kept time.Time `json:"kept"`
	// Owner, if it is set, keeps a process from taking the hooks of another with the same data directory.
	Owner string `json:"owner,omitempty"`
	// SHA256 is that of Recipe, in which damage could otherwise pass for another setting.
	SHA256 string          `json:"sha256"`
	Recipe json.RawMessage `json:"set"`
}

// NewLastGood returns the keeper for a configuration, which was read from a file unless that is "".
// Without a data directory it uses the user's cache, and it is nil if there is neither.
func NewLastGood(c config.Config, file string) *LastGood {
	root := StateDir(c, "hooks")
	if root == "" {
		return nil
	}
	dir := filepath.Join(root, "v1")
	if c.DataDir == "" {
		dir = filepath.Join(dir, processKey(c, file))
	}
	return &LastGood{dir: dir, owner: c.Services.Owner}
}

// processKey tells apart the processes that share a user's cache.
func processKey(c config.Config, file string) string {
	parts := []string{c.Services.Owner, c.Services.Consul.Address}
	if file != "" {
		parts = append(parts, absolute(file))
	} else {
		for _, path := range c.Hooks.PolicyPaths {
			parts = append(parts, absolute(path))
		}
		for _, plugin := range c.Hooks.Plugins {
			parts = append(parts, absolute(plugin.Path))
		}
		parts = append(parts, c.Hooks.BundleURLs...)
	}
	return digestOf(fmt.Appendf(nil, "%q", parts))[:32]
}

// Keep writes what the disk lacks of a set. It does nothing for one that it has kept, so it may be repeated.
func (k *LastGood) Keep(set *Set) error {
	if set.unkept == nil {
		return nil
	}
	if err := k.write(set.unkept); err != nil {
		return err
	}
	set.unkept = nil
	return nil
}

// has reports whether the kept set is made of the same as one that has just been built.
func (k *LastGood) has(set *Set) bool {
	if set.unkept == nil {
		return false
	}
	current, err := k.readIndex()
	encoded, _ := json.Marshal(set.unkept.recipe) // if that fails, it is another
	return err == nil && bytes.Equal(current.Recipe, encoded)
}

// NeverKeep rules a set out as the last good one.
func (s *Set) NeverKeep() { s.unkept = nil }

func (k *LastGood) write(made *ingredients) error {
	encoded, err := json.Marshal(made.recipe)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(k.dir, 0o700); err != nil {
		return err
	}
	for digest, content := range made.files {
		if err := k.writeFile(digest, content); err != nil {
			return err
		}
	}
	current, err := k.readIndex()
	if err != nil || !bytes.Equal(current.Recipe, encoded) {
		current = index{Kept: time.Now().UTC(), Owner: k.owner, SHA256: digestOf(encoded), Recipe: encoded}
		content, _ := json.Marshal(current) // a time, a string and valid JSON
		if err := atomicwriter.WriteFile(filepath.Join(k.dir, indexName), content, 0o600); err != nil {
			return err
		}
		_ = os.Remove(k.path(refusalName)) // it counted the moves from the set before
	}
	k.Kept = current.Kept

	entries, _ := os.ReadDir(k.dir) // what stays costs only space
	for _, entry := range entries {
		if name := entry.Name(); name != indexName && name != refusalName && made.files[name] == nil {
			_ = os.Remove(filepath.Join(k.dir, name))
		}
	}
	return nil
}

// writeFile leaves a sound copy alone, and mends a damaged one.
func (k *LastGood) writeFile(digest string, read func() ([]byte, error)) error {
	if _, err := k.readFile(digest); err == nil {
		return nil
	}
	content, err := read()
	if err != nil {
		return err
	}
	return atomicwriter.WriteFile(k.path(digest), content, 0o600)
}

func (k *LastGood) path(digest string) string { return filepath.Join(k.dir, filepath.Base(digest)) }

func (k *LastGood) readFile(digest string) ([]byte, error) {
	content, err := os.ReadFile(k.path(digest))
	if err == nil && digestOf(content) != digest {
		return nil, fmt.Errorf("%s is damaged", k.path(digest))
	}
	return content, err
}

func (k *LastGood) readIndex() (i index, _ error) {
	if k == nil {
		return i, errNoneKept
	}
	path := filepath.Join(k.dir, indexName)
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return i, errNoneKept
	} else if err != nil {
		return i, err
	}
	if err := json.Unmarshal(content, &i); err != nil || digestOf(i.Recipe) != i.SHA256 {
		return i, fmt.Errorf("%s is damaged", path)
	}
	if _, err := os.Stat(k.path(outdatedName)); err == nil || i.Owner != "" && i.Owner != k.owner {
		return index{}, errNoneKept
	}
	return i, nil
}

func digestOf(content []byte) string { return fmt.Sprintf("%x", sha256.Sum256(content)) }
