// Package hookset builds the chain that a configuration describes, and replaces
// it while it is in use.
package hookset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/support/redact"
	"github.com/policy-registrar/registrar/policy"
	"github.com/policy-registrar/registrar/wasm"
)

// Set is a chain with the plugins behind it.
type Set struct {
	*hooks.Chain
	// StandsInFor is set on a last good set, and is why the configured one did not load.
	StandsInFor error
	// Warnings are those of the configuration and of the policies, without their secrets.
	Warnings []core.Problem

	found policy.Findings
	// bundles are the archives of the remote ones, by name.
	bundles map[string][]byte
	plugins []*wasm.Plugin
	users   sync.WaitGroup
	// unkept is set until LastGood has the set.
	unkept *ingredients
}

// stateDir is where compiled plugins and downloaded bundles are kept: the data
// directory, or without one the user's cache. It is "" if there is neither.
func stateDir(c config.Config, name string) string {
	if c.DataDir != "" {
		return filepath.Join(c.DataDir, name)
	}
	if cache, err := os.UserCacheDir(); err == nil {
		return filepath.Join(cache, "registrar", name)
	}
	return ""
}

// load builds the set of a configuration. bundles are the remote ones, by name.
func (r *Loader) load(ctx context.Context, c config.Config, bundles map[string][]byte, log hclog.Logger) (*Set, error) {
	opts, err := PolicyOptions(c.Hooks, bundles)
	if err != nil {
		return nil, err
	}
	var made *ingredients
	if r.LastGood != nil || r.Live != nil && c.DataDir != "" { // a reload may yet find a use for keeping it
		made = newIngredients(c.Hooks, bundles)
		opts.Read = made.addPolicyFile
	}
	s, all, err := compile(ctx, c, opts, log)
	if err != nil {
		return nil, err
	}
	if before := r.inForce(); before != nil {
		if err := s.keepsDataOf(before); err != nil {
			s.Close()
			return nil, err
		}
	}
	if made != nil {
		made.addPlugins(c.Hooks.Plugins, s.plugins)
		s.unkept = made
	}
	if s, err = r.link(s, all, c.Hooks); err != nil {
		return nil, err
	}
	if err := r.brake(ctx, c, s, log); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// compile compiles every policy and plugin, or none. The set has no chain yet.
func compile(ctx context.Context, c config.Config, policies policy.Options, log hclog.Logger) (*Set, []hooks.Hook, error) {
	s := &Set{bundles: policies.Bundles}
	policies.Found = func(found policy.Findings) { s.found = found }
	all, err := policy.Load(ctx, policies)
	s.Warnings = slices.Concat(c.File.Warnings, s.found.Warnings)
	for i, warning := range s.Warnings {
		s.Warnings[i].Message = redact.Text(warning.Message)
	}
	errs := []error{err}
	if c.Gateway != nil && !c.Gateway.ResolveTokens {
		for _, read := range s.found.TokenReads {
			errs = append(errs, fmt.Errorf("%s, which is absent unless the gateway block has resolve_tokens = true", read))
		}
	}
	for _, opts := range c.Hooks.Plugins {
		if opts.Mode == hooks.Off { // turning a plugin off must work even if its file is broken
			all = append(all, hooks.Hook{Name: opts.Name, Kind: hooks.Plugin, Settings: opts.Settings})
			continue
		}
		opts.Logger = log
		plugin, err := wasm.Load(ctx, PluginOptions(c, opts))
		errs = append(errs, err)
		if err == nil {
			s.plugins, all = append(s.plugins, plugin), append(all, plugin.Hook())
		}
	}
	if err := errors.Join(errs...); err != nil {
		s.Close()
		return nil, nil, err
	}
	for i := range all {
		all[i].Timeout = cmp.Or(all[i].Timeout, c.Hooks.Timeout)
	}
	return s, all, nil
}

// link gives a compiled set its chain, or closes it.
func (r *Loader) link(s *Set, all []hooks.Hook, h config.Hooks) (_ *Set, err error) {
	if s.Chain, err = hooks.NewChain(hooks.Options{Hooks: all, Exemptions: h.Exemptions, Limits: h.Limits, Called: r.Called}); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// PluginOptions adds a configuration's limits and cache to one plugin's options.
func PluginOptions(c config.Config, opts wasm.Options) wasm.Options {
	opts.MaxFileBytes, opts.MaxMemoryBytes, opts.Limits = c.Hooks.PluginSize, c.Hooks.PluginMemory, c.Hooks.Limits
	opts.Timeout, opts.CacheDir, opts.MaxCacheBytes = cmp.Or(opts.Timeout, c.Hooks.Timeout), stateDir(c, "plugins"), c.Hooks.PluginCache
	return opts
}

// PolicyOptions returns the policy half of a configuration.
func PolicyOptions(h config.Hooks, bundles map[string][]byte) (policy.Options, error) {
	opts := policy.Options{Paths: h.PolicyPaths, Bundles: bundles, Policies: h.Policies, Limits: h.Limits, MaxBytes: h.PolicySize}
	if b := h.Bundles; b.PublicKeyFile != "" {
		key, err := os.ReadFile(b.PublicKeyFile)
		if err != nil {
			return opts, fmt.Errorf("bundles.public_key_file: %w", err)
		}
		opts.BundleKey = &policy.BundleKey{Key: string(key), Algorithm: b.Algorithm, Scope: b.Scope}
	}
	return opts, nil
}

// Close frees the plugins.
func (s *Set) Close() {
	s.users.Wait()
	for _, plugin := range s.plugins {
		_ = plugin.Close() // it only releases memory
	}
}
