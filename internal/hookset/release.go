package hookset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/fleet/release"
	"github.com/policy-registrar/registrar/policy"
)

// runsLocally is the policy that a release would otherwise bring a second time.
const runsLocally = "compat"

// Release is the hooks of a fleet's release, compiled apart from a member's own. The caller must Close it;
// a set that includes it keeps it open. nil is no release.
type Release struct {
	part *part
	// Digest is the fleet's name for it, which a member sets.
	Digest string
	// Files are those that it is made of, besides its configuration.
	Files    []string
	Warnings []model.Problem

	found policy.Findings
	dir   string
}

// LoadRelease compiles the release in a folder, under the limits and for the gateway of a configuration.
func LoadRelease(ctx context.Context, c config.Config, dir string, log hclog.Logger) (_ *Release, err error) {
	if c.Hooks, err = c.Hooks.LoadRelease(filepath.Join(dir, release.ConfigFile)); err != nil {
		return nil, err
	}
	_, setsCompat := c.Hooks.Policies[runsLocally]
	if setsCompat || slices.ContainsFunc(c.Hooks.Exemptions, func(e hooks.Exemption) bool { return e.Hook == runsLocally }) {
		return nil, errors.New(filepath.Join(dir, release.ConfigFile) + ": compat runs on each member by its own configuration, so a release cannot set it")
	}
	if c.Hooks, err = ReadParams(c.Hooks); err != nil {
		return nil, err
	}
	known, err := readBaseline(c.Hooks)
	if err != nil {
		return nil, err
	}
	r := &Release{dir: dir}
	if known.Exists {
		r.Files = append(r.Files, c.Hooks.BaselinePath)
	}
	for name := range c.Hooks.ParamOrigins {
		r.Files = append(r.Files, c.Hooks.ParamsFiles[name])
	}
	slices.Sort(r.Files)
	r.Files = slices.Compact(r.Files)      // hooks may share one
	opts, _ := PolicyOptions(c.Hooks, nil) // it fails only for a key, which a release does not have
	opts.Read = func(f policy.File) { r.Files = append(r.Files, f.Path) }
	c.File = config.Reading{}
	set, err := compile(ctx, c, opts, known, log)
	if err != nil {
		return nil, err
	}
	r.part, r.Warnings, r.found = set.local, set.Warnings, set.found
	r.Warnings = append(r.Warnings, unknownProbes(r.found, r.part.probes, false)...) // members may define more
	for _, plugin := range c.Hooks.Plugins {
		if plugin.Mode != hooks.Off {
			r.Files = append(r.Files, plugin.Path)
		}
	}
	r.part.hooks = slices.DeleteFunc(r.part.hooks, func(h hooks.Hook) bool { return h.Kind == hooks.Policy && h.Name == runsLocally })
	if _, err := hooks.NewChain(hooks.Options{Hooks: r.part.hooks, Exemptions: c.Hooks.Exemptions}); err != nil {
		r.Close()
		return nil, err
	}
	for i, h := range r.part.hooks {
		r.part.hooks[i].Name, r.part.hooks[i].IsLate = config.ReleasePrefix+h.Name, true
	}
	for _, e := range c.Hooks.Exemptions {
		e.Hook = config.ReleasePrefix + e.Hook
		r.part.exemptions = append(r.part.exemptions, e)
	}
	return r, nil
}

// Close does nothing for nil.
func (r *Release) Close() {
	if r != nil {
		r.part.release()
	}
}

// Alone returns the release as a chain without a member's hooks. It lasts until the release is closed.
func (r *Release) Alone(limits hooks.Limits) (*hooks.Chain, error) {
	return hooks.NewChain(hooks.Options{Hooks: r.part.hooks, Exemptions: r.part.exemptions, Probes: r.part.probes, Limits: limits})
}

// With returns a set with the same local hooks and another release. Nobody is told of its calls.
func (s *Set) With(r *Release) (*Set, error) { return s.with(r, nil) }

// Quiet returns a set with the same hooks, of whose calls nobody is told.
func (s *Set) Quiet() (*Set, error) { return s.With(s.release()) }

// release is nil for a set without one. It lasts as long as the set, and must not be closed.
func (s *Set) release() *Release {
	if s.fleet == nil {
		return nil
	}
	return &Release{part: s.fleet}
}

func (s *Set) with(r *Release, called func(hooks.Step)) (*Set, error) {
	next := &Set{StandsInFor: s.StandsInFor, Warnings: s.Warnings, found: s.found, bundles: s.bundles, unkept: s.unkept, local: s.local.retain(), limits: s.limits}
	next.unknownProbes = s.unknownProbes
	return next, next.link(r, called)
}

// Replace returns the set in force with another release, if the brake lets it. The caller swaps it in, and sets r.Release.
func (r *Loader) Replace(ctx context.Context, c config.Config, next *Release, overrideBrake bool, log hclog.Logger) (*Set, error) {
	set, err := r.inForce().with(next, r.Called)
	if err != nil || overrideBrake {
		return set, err
	}
	set.Warnings = slices.Clip(set.Warnings)
	lastGood := r.lastGoodOnDemand(ctx, c, log)
	defer lastGood.close()
	if err := r.brake(ctx, c, set, lastGood, log); err != nil {
		set.Close()
		if refusal, isBraked := errors.AsType[*BrakeError](err); isBraked {
			return nil, refusal.Explain(fmt.Errorf("it would change %s. That is over brake.max_moved; if it is meant, apply it with --accept", refusal.Moves))
		}
		return nil, err
	}
	return set, nil
}

// Relative returns an error about a release that was unpacked in dir as its author would have seen it.
func Relative(err error, dir string) error {
	if err == nil {
		return nil
	}
	return errors.New(strings.ReplaceAll(err.Error(), dir+string(filepath.Separator), ""))
}

// UnpackedSize bounds a release under a configuration.
func UnpackedSize(h config.Hooks) int64 {
	return cmp.Or(h.PolicySize, policy.DefaultMaxBytes) + cmp.Or(h.PluginSize, policy.DefaultMaxBytes)
}

// Download gets an https:// URL with the settings for bundles.
func Download(h config.Hooks) func(context.Context, string) ([]byte, error) {
	h.PolicySize = UnpackedSize(h)
	return func(ctx context.Context, address string) ([]byte, error) {
		got, err := fetch(ctx, address, h, download{})
		return got.archive, err
	}
}
