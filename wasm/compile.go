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
	maxPages = 1 << 16
)

// code is a metered module, compiled in a runtime of its own.
type code struct {
	runtime wazero.Runtime
	cache   wazero.CompilationCache
	module  wazero.CompiledModule
}

func compile(ctx context.Context, original []byte, opts Options) (*code, error) {
	metered, err := meter.Instrument(original)
	if err != nil {
		return nil, err
	}
	// An intact entry also proves that the original was validated.
	entry := openCacheEntry(opts.CacheDir, original, metered)
	if !entry.intact {
		if err := validate(ctx, original); err != nil {
			return nil, fmt.Errorf("it is not valid WebAssembly 2.0: %w", err)
		}
	}
	if entry.dir != "" {
		if c, err := compileInto(ctx, entry.dir, metered, opts); err == nil {
			entry.seal()
			return c, nil
		}
		entry.discard() // the cache must never be why a plugin fails
	}
	return compileInto(ctx, "", metered, opts)
}

// validate must see the original: in the metered module, an index past the end
// of the original's functions or globals would name the meter's.
func validate(ctx context.Context, module []byte) error {
	r := wazero.NewRuntimeWithConfig(ctx, wazero.NewRuntimeConfigInterpreter().WithCoreFeatures(api.CoreFeaturesV2).WithDebugInfoEnabled(false))
	_, err := r.CompileModule(ctx, module)
	return errors.Join(err, r.Close(ctx))
}

func compileInto(ctx context.Context, cacheDir string, metered []byte, opts Options) (_ *code, err error) {
	c := &code{}
	config := wazero.NewRuntimeConfig().WithCoreFeatures(api.CoreFeaturesV2).
		WithMemoryLimitPages(uint32(min(opts.MaxMemoryBytes/pageSize, maxPages)))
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
	wasi, err := builder.Instantiate(experimental.WithFunctionListenerFactory(ctx, deadlineCheck{}))
	if err != nil {
		return nil, err
	}
	c.module, err = c.runtime.CompileModule(experimental.WithCompilationWorkers(ctx, runtime.GOMAXPROCS(0)), metered)
	if err != nil {
		return nil, fmt.Errorf("with limits.plugin_memory at %d bytes: %w", opts.MaxMemoryBytes, err)
	}
	return c, checkABI(c.module, wasi.ExportedFunctionDefinitions())
}

func (c *code) close() error {
	err := c.runtime.Close(context.Background())
	if c.cache != nil {
		err = errors.Join(err, c.cache.Close(context.Background()))
	}
	return err
}

// deadlineCheck stops a guest at its next WASI call, since the meter cannot
// count the time that is spent in the host.
type deadlineCheck struct{}

func (deadlineCheck) NewFunctionListener(api.FunctionDefinition) experimental.FunctionListener {
	return experimental.FunctionListenerFunc(func(ctx context.Context, _ api.Module, _ api.FunctionDefinition, _ []uint64, _ experimental.StackIterator) {
		if err := ctx.Err(); err != nil {
			panic(err) // wazero returns a host function's panic as the call's error
		}
	})
}
