package wasm

import (
	"crypto/sha256"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const (
	cacheFormat = "v1"
	sealName    = "checksum"
	// cacheLife is how long an entry is kept after its last use.
	cacheLife = 30 * 24 * time.Hour
)

// cacheEntry is a folder with the compiled code of one module. wazero checks only
// part of what it reads there, so a seal covers all of it. Failures are ignored:
// at worst the module is compiled again.
type cacheEntry struct {
	dir    string
	intact bool
}

func openCacheEntry(root string, original, metered []byte) cacheEntry {
	if root == "" {
		return cacheEntry{}
	}
	sum := sha256.New()
	sum.Write(original)
	sum.Write(metered)
	e := cacheEntry{dir: filepath.Join(root, cacheFormat, fmt.Sprintf("%.16x", sum.Sum(nil)))}
	seal, err := os.ReadFile(filepath.Join(e.dir, sealName))
	e.intact = err == nil && string(seal) == e.checksum()
	if !e.intact && os.RemoveAll(e.dir) != nil || os.MkdirAll(e.dir, 0o700) != nil {
		return cacheEntry{}
	}
	return e
}

func (e cacheEntry) checksum() string {
	sum := crc32.NewIEEE()
	err := filepath.WalkDir(e.dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || entry.Name() == sealName {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		_, err = io.Copy(sum, file)
		return err
	})
	return fmt.Sprintf("%08x %t\n", sum.Sum32(), err == nil)
}

func (e cacheEntry) discard() { _ = os.RemoveAll(e.dir) }

// seal marks the entry as whole and in use.
func (e cacheEntry) seal() {
	_ = os.WriteFile(filepath.Join(e.dir, sealName), []byte(e.checksum()), 0o600)
	_ = os.Chtimes(e.dir, time.Time{}, time.Now())
}

func (e cacheEntry) size() (bytes int64) {
	_ = filepath.Walk(e.dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			bytes += info.Size()
		}
		return nil
	})
	return bytes
}

// trimCache keeps the entries that were used last, as far as they fit, and none that is long unused.
// A plugin that is loaded does not need its entry.
func trimCache(root string, room int64) {
	dir := filepath.Join(root, cacheFormat)
	entries, _ := os.ReadDir(dir)
	var infos []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			infos = append(infos, info)
		}
	}
	slices.SortFunc(infos, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, info := range infos {
		e := cacheEntry{dir: filepath.Join(dir, info.Name())}
		if size := e.size(); size > room || time.Since(info.ModTime()) > cacheLife {
			e.discard()
		} else {
			room -= size
		}
	}
}
