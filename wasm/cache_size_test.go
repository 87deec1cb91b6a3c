package wasm

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestTheCacheDropsWhatWasUsedLeastLately(t *testing.T) {
	dir := t.TempDir()
	load := func(version int, limit int64) []string {
		plugin, err := Load(t.Context(), Options{Path: module(t, fmt.Sprintf("(drop (i32.const %d))", version), ""), CacheDir: dir, MaxCacheBytes: limit})
		testenv.Must(t, err)
		testenv.Must(t, plugin.Close())
		entries, err := filepath.Glob(filepath.Join(dir, cacheFormat, "*"))
		testenv.Must(t, err)
		return entries
	}
	first := load(1, 0)[0]
	limit := cacheEntry{dir: first}.size() * 5 / 2
	load(2, limit)
	load(1, limit)
	if entries := load(3, limit); len(entries) != 2 || !slices.Contains(entries, first) {
		t.Errorf("it holds %q, and not %s with one other", entries, first)
	}
	if entries := load(4, 1); len(entries) != 0 {
		t.Errorf("it holds %q, though nothing fits", entries)
	}
}
