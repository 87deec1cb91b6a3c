// Package hookset builds the chain that a configuration describes, and replaces
// it while it is in use.
package hookset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/baseline"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/support/redact"
	"github.com/policy-registrar/registrar/internal/trial"
	"github.com/policy-registrar/registrar/policy"
	"github.com/policy-registrar/registrar/wasm"
)

// Set is a chain with the plugins behind it.
type Set struct {
	*hooks.Chain
	// StandsInFor is set on a last good set, and is why the configured one did not load.
	StandsInFor error
	// Warnings are those of the configuration and of the policies, without their secrets.
	Warnings []model.Problem

	found policy.Findings
	// unknownProbes are those of the Warnings that depend on the release.
	unknownProbes []model.Problem
	// bundles are the archives of the remote ones, by name.
	bundles map[string][]byte
	// local is the process's own hooks. fleet is those of its release, or nil.
	local, fleet *part
	// releaseDigest is empty without a release.
	releaseDigest string
	limits        hooks.Limits
	users         sync.WaitGroup
	// unkept is set until LastGood has the set.
	unkept *ingredients
}

// part is hooks that were compiled together. Several sets may share it.
type part struct {
	hooks      []hooks.Hook
	exemptions []hooks.Exemption
	probes     []model.Probe
	// runsCommands is set on a process's own part if it runs the commands of a release's probes.
	runsCommands bool
	// definesAllProbes is set on a process's own part if no release can bring more.
	definesAllProbes bool
	plugins          []*wasm.Plugin
	baseline         *baseline.File
	// paramOrigins is as in [config.Hooks].
	paramOrigins map[string]map[string]string
	// sharers counts its users beyond the first.
	sharers atomic.Int32
}

func (p *part) retain() *part {
	p.sharers.Add(1)
	return p
}

// release frees the plugins after the last user. p may be nil.
func (p *part) release() {
	if p == nil || p.sharers.Add(-1) >= 0 {
		return
	}
	for _, plugin := range p.plugins {
		_ = plugin.Close() // it only releases memory
	}
}

// StateDir is where compiled plugins, downloaded bundles and the last good hooks are kept: the data
// directory, or without one the user's cache. It is "" if there is neither.
func StateDir(c config.Config, name string) string {
	if c.DataDir != "" {
		return filepath.Join(c.DataDir, name)
	}
	if cache, err := os.UserCacheDir(); err == nil {
		return filepath.Join(cache, "registrar", name)
	}
	return ""
}

// load builds the set of a configuration. bundles are the remote ones, by name.
func (r *Loader) load(ctx context.Context, c config.Config, bundles map[string][]byte, log hclog.Logger) (_ *Set, err error) {
	if c.Hooks, err = ReadParams(c.Hooks); err != nil {
		return nil, err
	}
	opts, err := PolicyOptions(c.Hooks, bundles)
	if err != nil {
		return nil, err
	}
	known, err := readBaseline(c.Hooks)
	if err != nil {
		return nil, err
	} else if err := r.checkBaselineStays(c.Hooks, known); err != nil {
		return nil, err
	}
	var made *ingredients
	if r.LastGood != nil {
		made = newIngredients(c.Hooks, bundles)
		made.addBaseline(c.Hooks.BaselinePath, known)
		opts.Read = made.addPolicyFile
	}
	s, err := compile(ctx, c, opts, known, log)
	if err != nil {
		return nil, err
	}
	if made != nil {
		made.addPlugins(c.Hooks.Plugins, s.local.plugins)
		s.unkept = made
	}
	lastGood := r.lastGoodOnDemand(ctx, c, log)
	defer lastGood.close()
	if err := r.checkDataStays(c, s, lastGood); err != nil {
		s.Close()
		return nil, err
	}
	s.local.exemptions = c.Hooks.Exemptions
	if err := s.link(r.Release, r.Called); err != nil {
		return nil, err
	}
	if err := r.brake(ctx, c, s, lastGood, log); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// compile compiles every policy and plugin, or none. The set has no chain yet.
func compile(
	ctx context.Context, c config.Config, policies policy.Options, known *baseline.File, log hclog.Logger,
) (*Set, error) {
	s := &Set{bundles: policies.Bundles, local: &part{probes: c.Hooks.Probes, runsCommands: c.Services.EnableScriptChecks}, limits: c.Hooks.Limits}
	s.local.definesAllProbes, s.local.paramOrigins = definesAllProbes(c), c.Hooks.ParamOrigins
	policies.Found = func(found policy.Findings) { s.found = found }
	all, err := trial.LoadPolicies(ctx, policies)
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
		plugin, err := trial.LoadPlugin(ctx, PluginOptions(c, opts))
		errs = append(errs, withParamsFile(err, c.Hooks.ParamsFiles[opts.Name]))
		if err == nil {
			s.local.plugins, all = append(s.local.plugins, plugin), append(all, plugin.Hook())
		}
	}
	if err := errors.Join(errs...); err != nil {
		s.Close()
		return nil, err
	}
	for i := range all {
		all[i].Timeout = cmp.Or(all[i].Timeout, c.Hooks.Timeout)
	}
	s.local.hooks = all
	s.local.useBaseline(known)
	return s, nil
}

// link gives a compiled set its release, which may be nil, and its chain, or closes it.
func (s *Set) link(release *Release, called func(hooks.Step)) (err error) {
	opts := hooks.Options{Hooks: s.local.hooks, Exemptions: s.local.exemptions, Probes: s.local.probes, Limits: s.limits, Called: called}
	if release != nil {
		s.fleet, s.releaseDigest = release.part.retain(), release.Digest
		opts.Hooks, opts.Exemptions = slices.Concat(opts.Hooks, s.fleet.hooks), slices.Concat(opts.Exemptions, s.fleet.exemptions)
		opts.Probes = slices.Concat(s.releaseProbes(), opts.Probes)
	}
	s.warnOfUnknownProbes(opts.Probes)
	if s.Chain, err = hooks.NewChain(opts); err != nil {
		s.Close()
	}
	return err
}

// releaseProbes lets whoever signs a release run no program on a node that has not agreed to that.
func (s *Set) releaseProbes() []model.Probe {
	probes := slices.Clone(s.fleet.probes)
	for i, p := range probes {
		if len(p.Command) > 0 && !s.local.runsCommands {
			probes[i].Refusal = "a release's command runs only on a node that sets enable_script_checks"
		}
	}
	return probes
}

// PluginOptions adds a configuration's limits and cache to one plugin's options.
func PluginOptions(c config.Config, opts wasm.Options) wasm.Options {
	opts.MaxFileBytes, opts.MaxMemoryBytes, opts.Limits = c.Hooks.PluginSize, c.Hooks.PluginMemory, c.Hooks.Limits
	opts.Timeout, opts.CacheDir, opts.MaxCacheBytes = cmp.Or(opts.Timeout, c.Hooks.Timeout), StateDir(c, "plugins"), c.Hooks.PluginCache
	return opts
}

// PolicyOptions returns the policy half of a configuration.
func PolicyOptions(h config.Hooks, bundles map[string][]byte) (policy.Options, error) {
	h, err := ReadParams(h)
	if err != nil {
		return policy.Options{}, err
	}
	opts := policy.Options{Paths: h.PolicyPaths, Bundles: bundles, Policies: h.Policies, Limits: h.Limits, MaxBytes: h.PolicySize}
	opts.WasAccepted, opts.ParamsFiles = h.WasAccepted, slices.Sorted(maps.Values(h.ParamsFiles))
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
	s.local.release()
	s.fleet.release()
}
