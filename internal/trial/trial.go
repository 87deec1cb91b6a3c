// Package trial compiles policies and plugins in a child process before this one does.
//
// Neither OPA's compiler nor wazero's can be interrupted. One line of Rego can keep the first busy for ever, and a
// large table takes gigabytes. The child bears that. Any ordinary error is left for the real load to report.
package trial

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/policy"
	"github.com/policy-registrar/registrar/wasm"
)

// A load may take this much for each sizeUnit of the limit on what it reads.
const (
	sizeUnit      = 64 << 20
	memoryPerUnit = 1 << 30
	timePerUnit   = time.Minute
)

// request is what a child is to load: Policies or Plugin.
type request struct {
	Policies  *policy.Options
	WithTests bool
	Plugin    *wasm.Options

	Memory  int64
	CPUTime time.Duration
	// Setting names the limit from which those two follow.
	Setting string
}

func newRequest(setting string, sizeLimit int64) request {
	units := max(1, float64(sizeLimit)/sizeUnit)
	return request{Setting: setting, Memory: int64(units * memoryPerUnit), CPUTime: time.Duration(units * float64(timePerUnit))}
}

// LoadPolicies is [policy.Load] after a trial.
func LoadPolicies(ctx context.Context, opts policy.Options) ([]hooks.Hook, error) {
	if err := tryPolicies(ctx, opts, false); err != nil {
		return nil, err
	}
	return policy.Load(ctx, opts)
}

// TestPolicies is [policy.Test] after a trial.
func TestPolicies(ctx context.Context, opts policy.TestOptions) (policy.TestReport, error) {
	if err := tryPolicies(ctx, opts.Options, true); err != nil {
		return policy.TestReport{}, err
	}
	return policy.Test(ctx, opts)
}

func tryPolicies(ctx context.Context, opts policy.Options, withTests bool) error {
	names := slices.Concat(opts.Paths, slices.Sorted(maps.Keys(opts.Bundles)))
	for _, file := range opts.Files {
		names = append(names, file.Path)
	}
	if len(names) == 0 {
		return nil // only the library is on
	}
	opts.Policies = maps.Clone(opts.Policies)
	for name, config := range opts.Policies {
		opts.Policies[name] = policy.Config{Settings: config.Settings} // the compiler does not see parameters
	}
	r := newRequest("limits.policy_size", opts.MaxBytes)
	r.Policies, r.WithTests = &opts, withTests
	if err := r.try(ctx); err != nil {
		return fmt.Errorf("the policies in %s: %w; look for a table that belongs in a data file, "+
			"deeply nested comprehensions, or a value that doubles at each step", strings.Join(names, ", "), err)
	}
	return nil
}

// LoadPlugin is [wasm.Load] after a trial, whose compiled code it finds in the cache.
func LoadPlugin(ctx context.Context, opts wasm.Options) (*wasm.Plugin, error) {
	if info, err := os.Stat(opts.Path); err == nil && info.Mode().IsRegular() { // a pipe can be read only once
		r, plain := newRequest("limits.plugin_size", opts.MaxFileBytes), opts
		plain.Params, plain.Logger, r.Plugin = nil, nil, &plain
		if err := r.try(ctx); err != nil {
			return nil, fmt.Errorf("plugin %s: %w", opts.Path, err)
		}
	}
	return wasm.Load(ctx, opts)
}

// try returns nil if the child's load has ended, well or not. It also does if no child can be started:
// a process that is out of threads or files must still be able to load its hooks.
func (r request) try(ctx context.Context) error {
	if executable == "" {
		return nil
	}
	var said bytes.Buffer
	child := exec.CommandContext(ctx, executable, childArgument)
	child.Stderr = &said
	input, err := child.StdinPipe()
	if err != nil || child.Start() != nil {
		return ctx.Err()
	}
	if gob.NewEncoder(input).Encode(r) != nil {
		_ = input.Close() // if the child has died, Wait says so
	}
	err = child.Wait()
	exit, hasFailed := errors.AsType[*exec.ExitError](err)
	switch {
	case ctx.Err() != nil || !hasFailed:
		return ctx.Err()
	case exit.ExitCode() == statusPastLimit:
		return errors.New(said.String())
	}
	return fmt.Errorf("compiling would end registrar, as it has ended a trial (%s)", causeOf(said.String(), exit))
}

// causeOf returns the line with which Go's runtime explains a crash, or else how the child ended.
func causeOf(said string, exit *exec.ExitError) string {
	for line := range strings.Lines(said) {
		if strings.HasPrefix(line, "fatal error: ") || strings.HasPrefix(line, "panic: ") {
			return strings.TrimSpace(line)
		}
	}
	return exit.Error()
}
