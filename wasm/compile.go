package wasm

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/policy-registrar/registrar/wasm/internal/meter"
)

const (
	pageSize = 64 << 10
	// maxMemory is a page short of 4 GiB, so that a memory's size fits in 32 bits.
	maxMemory = 1<<32 - pageSize
)

// code is a metered module, compiled in a runtime of its own.
type code struct {
	runtime wazero.Runtime
	cache   wazero.CompilationCache
	module  wazero.CompiledModule
	wasi    api.Module
}

func compile(ctx context.Context, original []byte, opts Options) (*code, error) {
	metered, err := meter.Instrument(original)
	if err != nil {
		return nil, err
	}
	// An intact entry also proves that the original was validated.
	entry := openCacheEntry(opts.CacheDir, original, metered)
	if !entry.intact {
		if err := meter.Validate(ctx, original); err != nil {
			return nil, fmt.Errorf("it is not valid WebAssembly 2.0: %w", err)
		}
	}
	if entry.dir != "" {
		if c, err := compileInto(ctx, entry.dir, metered, opts); err == nil {
			entry.seal()
			if size := entry.size(); size > opts.MaxCacheBytes {
				opts.Logger.Warn("the compiled plugin is larger than the limit (limits.plugin_cache), so each load compiles it", "bytes", size, "limit", opts.MaxCacheBytes)
			}
			trimCache(opts.CacheDir, opts.MaxCacheBytes)
			return c, nil
		}
		entry.discard() // the cache must never be why a plugin fails
	}
	return compileInto(ctx, "", metered, opts)
}

func compileInto(ctx context.Context, cacheDir string, metered []byte, opts Options) (_ *code, err error) {
	c := &code{}
	config := wazero.NewRuntimeConfig().WithCoreFeatures(api.CoreFeaturesV2).
		WithMemoryLimitPages(uint32(opts.MaxMemoryBytes / pageSize))
	if cacheDir != "" {
		if c.cache, err = wazero.NewCompilationCacheWithDir(cacheDir); err != nil {
			return nil, err
		}
		config = config.WithCompilationCache(c.cache)
	}
	c.runtime = wazero.NewRuntimeWithConfig(ctx, config)
	defer func() {
		if err != nil {
			_ = c.close()
		}
	}()

	builder := c.runtime.NewHostModuleBuilder(wasi_snapshot_preview1.ModuleName)
	wasi_snapshot_preview1.NewFunctionExporter().ExportFunctions(builder)
	c.wasi, err = builder.Instantiate(experimental.WithFunctionListenerFactory(ctx, hostCallGuard{}))
	if err != nil {
		return nil, err
	}
	c.module, err = c.runtime.CompileModule(experimental.WithCompilationWorkers(ctx, runtime.GOMAXPROCS(0)), metered)
	if err != nil {
		return nil, fmt.Errorf("with limits.plugin_memory at %d bytes: %w", opts.MaxMemoryBytes, err)
	}
	return c, nil
}

func (c *code) close() error {
	err := c.runtime.Close(context.Background())
	if c.cache != nil {
		err = errors.Join(err, c.cache.Close(context.Background()))
	}
	return err
}
