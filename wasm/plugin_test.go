package wasm

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestLoadErrors(t *testing.T) {
	const (
		memory = `(memory (export "memory") 1)`
		alloc  = `(func (export "registrar_v1_alloc") (param i32) (result i32) (i32.const 0))`
		phase  = `(func (export "registrar_v1_validate") (param i32 i32) (result i64) (i64.const 0))`
		whole  = memory + alloc + phase
	)
	for _, c := range []struct {
		fields string
		opts   Options
		want   string
	}{
		{`(memory 1)` + alloc + phase, Options{}, `does not export "memory"`},
		{memory + phase, Options{}, "does not export registrar_v1_alloc"},
		{memory + alloc, Options{}, "neither registrar_v1_mutate nor registrar_v1_validate"},
		{memory + `(func (export "_start"))`, Options{}, "-buildmode=c-shared"},
		{whole + `(func (export "registrar_v1_mutate"))`, Options{}, "registrar_v1_mutate is (), not (i32, i32) i64"},
		{whole + `(func (export "registrar_v1_mutat"))`, Options{}, "registrar_v1_mutat is not part of the ABI"},
		{`(import "env" "abort" (func))` + whole, Options{}, "imports env.abort"},
		{`(import "wasi_snapshot_preview1" "fd_write" (func))` + whole, Options{}, "imports wasi_snapshot_preview1.fd_write ()"},
		{`(import "env" "base" (global i32))` + whole, Options{}, "imports the global env.base"},
		{`(import "env" "calls" (table 1 funcref))` + whole, Options{}, "imports the table env.calls"},
		{`(import "env" "heap" (memory 1))` + alloc + phase, Options{}, "imports the memory env.heap"},
		{whole + `(func (global.set 1 (i32.const 0)))`, Options{}, "not valid WebAssembly 2.0"},
		{`(memory (export "memory") 1025)` + alloc + phase, Options{}, "limits.plugin_memory at 67108864 bytes"},
		{whole, Options{SHA256: "abcd"}, "not the pinned abcd"},
		{whole, Options{MaxFileBytes: 50}, "(limits.plugin_size) of 50 bytes"},
		{whole, Options{MaxMemoryBytes: 100}, "64 KiB of memory at least"},
	} {
		t.Run(c.want, func(t *testing.T) {
			c.opts.Path, c.opts.CacheDir = testenv.WAT(t, "(module "+c.fields+")", "--no-check"), t.TempDir()
			for range 2 { // the cache must not remember a refused module as good
				_, err := Load(t.Context(), c.opts)
				testenv.WantError(t, err, `plugin "plugin"`, c.want)
			}
		})
	}
}

func TestInfoAndPin(t *testing.T) {
	path := module(t, "", "")
	content := testenv.ReadFile(t, path)
	digest := fmt.Sprintf("%x", sha256.Sum256(content))
	want := Info{"plugin", len(content), digest, []hooks.Phase{hooks.Mutate}, false, []string{"fd_write", "poll_oneoff", "proc_exit", "random_get"}}
	for _, pin := range []string{digest, "sha256:" + strings.ToUpper(digest)} {
		if diff := cmp.Diff(want, load(t, Options{Path: path, SHA256: pin}).Info()); diff != "" {
			t.Error(diff)
		}
	}
}

func TestMayChange(t *testing.T) {
	path := module(t, `(return (i64.const 0x4000000012))`, `(data (i32.const 64) "{\"set\":{\"port\":1}}")`)
	chain, err := hooks.NewChain(hooks.Options{Hooks: []hooks.Hook{load(t, Options{Path: path, Settings: hooks.Settings{MayChange: []string{"tags"}}}).Hook()}})
	testenv.Must(t, err)
	if d := chain.Admit(t.Context(), model.Request{Service: model.Service{Name: "good"}}); d.Verdict != model.Allow || len(d.Service.Tags) != 1 {
		t.Errorf("an edit to tags: %+v", d)
	}
	d := chain.Admit(t.Context(), model.Request{Service: model.Service{Name: "bad"}})
	testenv.WantText(t, fmt.Sprint(d.Verdict, d.Errors), "error", "it changed port, but may_change allows only [tags]")
}

func TestCache(t *testing.T) {
	opts := Options{Path: module(t, "", ""), CacheDir: t.TempDir()}
	wantOK(t, load(t, opts), "good")
	files, _ := filepath.Glob(filepath.Join(opts.CacheDir, cacheFormat, "*", "wazero-*", "*"))
	if len(files) != 1 {
		t.Fatalf("the cache holds %q", files)
	}
	compiled, whole := files[0], testenv.ReadFile(t, files[0])

	t.Run("used, and cleared of old entries", func(t *testing.T) {
		old, then := filepath.Join(opts.CacheDir, cacheFormat, "old"), time.Now().Add(-2*cacheLife).Truncate(time.Second)
		testenv.Must(t, os.Mkdir(old, 0o700))
		testenv.Must(t, os.Chtimes(old, then, then))
		testenv.Must(t, os.Chtimes(compiled, then, then))
		wantOK(t, load(t, opts), "good")
		if info, err := os.Stat(compiled); err != nil || !info.ModTime().Equal(then) {
			t.Errorf("it was compiled again: %v", err)
		}
		if _, err := os.Stat(old); err == nil {
			t.Error("the old entry is still there")
		}
	})
	for _, at := range []int{0, 40, len(whole) / 2, len(whole) - 1} {
		flipped := bytes.Clone(whole)
		flipped[at] ^= 0x10
		for how, damaged := range map[string][]byte{"flipped": flipped, "cut": whole[:at]} {
			t.Run(fmt.Sprint(how, " at ", at), func(t *testing.T) {
				testenv.Must(t, os.WriteFile(compiled, damaged, 0o600))
				wantOK(t, load(t, opts), "good")
				if bytes.Equal(testenv.ReadFile(t, compiled), damaged) {
					t.Error("it was not rebuilt")
				}
			})
		}
	}
	t.Run("unwritable", func(t *testing.T) {
		wantOK(t, load(t, Options{Path: opts.Path, CacheDir: filepath.Join(opts.Path, "below-a-file")}), "good")
	})
}
