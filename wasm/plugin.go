// Package wasm runs WebAssembly plugins as hooks.
//
// A plugin has no files, network or environment, a bounded memory, and is
// stopped at its deadline whatever it does. docs/plugin-abi.md is the contract.
package wasm

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/hooks"
)

const (
	defaultSizeLimit = 64 << 20
	defaultCacheSize = 256 << 20
	defaultInstances = 8
)

// Options configure one plugin. Only Path is required.
type Options struct {
	Path string
	// Name is the hook's name. The default is the file's, without its extension.
	Name string
	// SHA256, if set, is the digest that the file must have, in hex.
	SHA256 string
	hooks.Settings
	// Params reach the plugin once for each instance if it exports registrar_v1_configure, and else as input.params.
	// They must be JSON values.
	Params map[string]any

	// MaxFileBytes and MaxMemoryBytes, which is per instance, are 64 MiB by default.
	MaxFileBytes   int64
	MaxMemoryBytes int64
	// MaxInstances bounds the calls that run at once. The default is 8.
	MaxInstances int
	Limits       hooks.Limits

	// CacheDir, if set, keeps compiled code between runs. Whoever can write there
	// can run native code in this process.
	CacheDir string
	// MaxCacheBytes bounds all that CacheDir holds. The default is 256 MiB.
	MaxCacheBytes int64
	// Logger gets what the plugin writes to standard error and standard output.
	Logger hclog.Logger
}

// Info describes a loaded plugin.
type Info struct {
	Name   string        `json:"name"`
	Size   int           `json:"size"`
	SHA256 string        `json:"sha256"`
	Phases []hooks.Phase `json:"phases"`
	// Configures is set if the plugin exports registrar_v1_configure.
	Configures bool `json:"configures"`
	// Imports are the WASI functions that the plugin uses.
	Imports []string `json:"imports"`
}

// Plugin is a compiled module with a pool of instances. It is safe for concurrent use.
type Plugin struct {
	opts    Options
	info    Info
	params  json.RawMessage
	code    *code
	pool    *pool
	breaker breaker
}

// Load reads, checks and compiles a plugin, and has it check its parameters. The caller must Close it.
func Load(ctx context.Context, opts Options) (*Plugin, error) {
	p := newPlugin(opts)
	err := p.load(ctx)
	if err == nil && p.info.Configures {
		err = p.configure(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("plugin %q (%s): %w", p.opts.Name, opts.Path, err)
	}
	return p, nil
}

// Rehearse does the part of [Load] that cannot be interrupted: it compiles the module, and runs none of it.
// It is for a process that may be killed, and reports nothing.
func Rehearse(opts Options) {
	if p := newPlugin(opts); p.load(context.Background()) == nil {
		_ = p.Close()
	}
}

func newPlugin(opts Options) *Plugin {
	opts.Name = cmp.Or(opts.Name, strings.TrimSuffix(filepath.Base(opts.Path), filepath.Ext(opts.Path)))
	opts.MaxFileBytes = cmp.Or(opts.MaxFileBytes, defaultSizeLimit)
	opts.MaxMemoryBytes = min(cmp.Or(opts.MaxMemoryBytes, defaultSizeLimit), maxMemory)
	opts.MaxCacheBytes = cmp.Or(opts.MaxCacheBytes, defaultCacheSize)
	opts.MaxInstances = cmp.Or(opts.MaxInstances, defaultInstances)
	opts.Timeout = cmp.Or(opts.Timeout, hooks.DefaultTimeout)
	opts.Limits = opts.Limits.WithDefaults()
	opts.Logger = cmp.Or(opts.Logger, hclog.NewNullLogger()).With("plugin", opts.Name)
	return &Plugin{opts: opts}
}

func (p *Plugin) load(ctx context.Context) error {
	if p.opts.MaxFileBytes < 0 || p.opts.MaxMemoryBytes < pageSize || p.opts.MaxInstances < 0 {
		return errors.New("its limits must be positive, and leave 64 KiB of memory at least")
	}
	module, err := readFile(p.opts.Path, p.opts.MaxFileBytes)
	if err != nil {
		return err
	}
	p.info = Info{Name: p.opts.Name, Size: len(module), SHA256: fmt.Sprintf("%x", sha256.Sum256(module))}
	if want := strings.TrimPrefix(p.opts.SHA256, "sha256:"); p.opts.SHA256 != "" && !strings.EqualFold(want, p.info.SHA256) {
		return fmt.Errorf("its sha256 is %s, not the pinned %s", p.info.SHA256, want)
	}
	if len(p.opts.Params) > 0 {
		if p.params, err = json.Marshal(p.opts.Params); err != nil {
			return fmt.Errorf("params: %w", err)
		}
	}
	if p.code, err = compile(ctx, module, p.opts); err != nil {
		return err
	}
	if err := checkABI(p.code.module, p.code.wasi.ExportedFunctionDefinitions()); err != nil {
		return errors.Join(err, p.code.close())
	}
	p.info.Phases, p.info.Imports = phasesOf(p.code.module), importsOf(p.code.module)
	p.info.Configures = p.code.module.ExportedFunctions()[configureExport] != nil
	p.pool = newPool(p.code, p.opts)
	return nil
}

// configure makes the first instance, or closes the plugin.
func (p *Plugin) configure(ctx context.Context) error {
	p.pool.params = p.params
	if len(p.params) == 0 {
		p.pool.params = []byte("{}")
	}
	_, release, err := p.pool.reserve(ctx)
	if err != nil {
		return errors.Join(&ConfigureError{Info: p.info, Err: err}, p.Close())
	}
	release()
	return nil
}

func readFile(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	module, err := io.ReadAll(io.LimitReader(file, limit+1))
	if int64(len(module)) > limit {
		return nil, fmt.Errorf("it is larger than the limit (limits.plugin_size) of %d bytes", limit)
	}
	return module, err
}

// Info describes the plugin.
func (p *Plugin) Info() Info { return p.info }

// Hook returns the plugin as a link for a chain.
func (p *Plugin) Hook() hooks.Hook {
	hook := hooks.Hook{
		Name: p.opts.Name, Kind: hooks.Plugin, Settings: p.opts.Settings, Params: p.params,
		Digest: fmt.Sprintf("%.8x", sha256.Sum256(append([]byte(p.info.SHA256), p.params...))),
	}
	if p.info.Configures {
		hook.Prepare = p.pool.reserve
	}
	for _, phase := range p.info.Phases {
		if phase == hooks.Mutate {
			hook.Mutator = phases{p}
		} else {
			hook.Validator = phases{p}
		}
	}
	return hook
}

// Close waits for calls in flight and frees the plugin. Later calls fail.
func (p *Plugin) Close() error {
	p.pool.close()
	return p.code.close()
}

type phases struct{ *Plugin }

func (p phases) Mutate(ctx context.Context, in *hooks.Input) (hooks.Mutation, error) {
	return call(ctx, p.Plugin, hooks.Mutate, in, hooks.ParseMutation)
}

func (p phases) Validate(ctx context.Context, in *hooks.Input) (hooks.Validation, error) {
	return call(ctx, p.Plugin, hooks.Validate, in, hooks.ParseValidation)
}

func call[T any](ctx context.Context, p *Plugin, phase hooks.Phase, in *hooks.Input, parse func([]byte, hooks.Limits) (T, error)) (answer T, err error) {
	params := p.params
	if p.info.Configures {
		params = nil
	}
	input, err := in.JSON(params)
	if err != nil {
		return answer, err
	}
	if _, bounded := ctx.Deadline(); !bounded {
		if p.info.Configures {
			var release func()
			if ctx, release, err = p.pool.reserve(ctx); err != nil {
				return answer, err
			}
			defer release()
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, p.opts.Timeout)
		defer cancel()
	}
	err = p.breaker.guard(ctx, p.opts.Timeout, func(shorten shortener) error {
		return p.pool.use(ctx, in, shorten, func(ctx context.Context, inst *instance) error {
			output, err := inst.call(ctx, phaseExport(phase), input)
			if err == nil {
				answer, err = parse(output, p.opts.Limits)
			}
			return err
		})
	})
	return answer, err
}
