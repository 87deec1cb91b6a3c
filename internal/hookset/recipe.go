package hookset

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/policy"
	"github.com/policy-registrar/registrar/wasm"
)

// recipe is all that builds a set again, with each file as its SHA-256. Its JSON is a stored
// format. It has no key or pin: what is trusted is always today's choice.
type recipe struct {
	Files []keptFile `json:"files"`
	// Bundles are the remote ones, by their names without credentials.
	Bundles  map[string]string       `json:"bundles"`
	Policies map[string]keptSettings `json:"policies"`
	Plugins  []keptPlugin            `json:"plugins"`
	// Exemptions are only for the brake.
	Exemptions []keptExemption `json:"exemptions"`
	// Baseline is nil for one without entries.
	Baseline *keptBaseline `json:"baseline,omitempty"`

	ServiceSize  int           `json:"service_size"`
	Nesting      int           `json:"nesting"`
	PolicySize   int64         `json:"policy_size,omitempty"`
	PluginSize   int64         `json:"plugin_size"`
	PluginMemory int64         `json:"plugin_memory"`
	HookTimeout  time.Duration `json:"hook_timeout_ns"`
}

type keptFile struct {
	Path     string   `json:"path"`
	DataPath []string `json:"data_path"`
	SHA256   string   `json:"sha256"`
}

type keptPlugin struct {
	Name string `json:"name"`
	Path string `json:"path"`
	// SHA256 is empty for one that is off.
	SHA256 string `json:"sha256"`
	keptSettings
}

type keptExemption struct {
	Hook     string    `json:"hook"`
	Services []string  `json:"services"`
	Messages []string  `json:"messages,omitempty"`
	Reason   string    `json:"reason"`
	Expires  time.Time `json:"expires,omitzero"`
}

type keptSettings struct {
	Mode    hooks.Mode    `json:"mode"`
	Order   int           `json:"order"`
	Timeout time.Duration `json:"timeout_ns"`
	// MayChange allows every field if it is null, and none if it is empty.
	MayChange []string       `json:"may_change"`
	Params    map[string]any `json:"params"`

	RunsWithoutNode bool `json:"runs_without_node,omitempty"`
	// ParamOrigins is as in [policy.Config], so that a start can tell which keys a file has lost.
	ParamOrigins map[string]string `json:"param_origins,omitzero"`
}

func keepSettings(s hooks.Settings, params map[string]any) keptSettings {
	return keptSettings{Mode: s.Mode, Order: s.Order, Timeout: s.Timeout, MayChange: s.MayChange, Params: params, RunsWithoutNode: s.RunsWithoutNode}
}

func (s keptSettings) settings() hooks.Settings {
	return hooks.Settings{Mode: s.Mode, Order: s.Order, Timeout: s.Timeout, MayChange: s.MayChange, RunsWithoutNode: s.RunsWithoutNode}
}

// ingredients gather a recipe from the very bytes that a load compiles, since files may change at any time.
type ingredients struct {
	recipe
	// files give the content for each digest.
	files map[string]func() ([]byte, error)
}

func newIngredients(h config.Hooks, bundles map[string][]byte) *ingredients {
	in := &ingredients{files: map[string]func() ([]byte, error){}, recipe: recipe{
		Bundles: map[string]string{}, Policies: map[string]keptSettings{},
		ServiceSize: h.Limits.Bytes, Nesting: h.Limits.Nesting, PluginSize: h.PluginSize, PluginMemory: h.PluginMemory, HookTimeout: h.Timeout,
		PolicySize: h.PolicySize, Exemptions: []keptExemption{},
	}}
	for _, e := range h.Exemptions {
		in.Exemptions = append(in.Exemptions, keptExemption(e))
	}
	for name, archive := range bundles {
		in.Bundles[name] = in.add(archive)
	}
	for name, p := range h.Policies {
		kept := keepSettings(p.Settings, p.Params)
		kept.ParamOrigins = p.ParamOrigins
		in.Policies[name] = kept
	}
	return in
}

func (in *ingredients) add(content []byte) (digest string) {
	digest = digestOf(content)
	in.files[digest] = func() ([]byte, error) { return content, nil }
	return digest
}

func (in *ingredients) addPolicyFile(f policy.File) {
	in.Files = append(in.Files, keptFile{Path: f.Path, DataPath: f.DataPath, SHA256: in.add(f.Content)})
}

// addPlugins takes the plugins of a configuration, of which loaded are those that are on.
func (in *ingredients) addPlugins(all []wasm.Options, loaded []*wasm.Plugin) {
	for _, opts := range all {
		kept := keptPlugin{Name: opts.Name, Path: absolute(opts.Path), keptSettings: keepSettings(opts.Settings, opts.Params)}
		if opts.Mode != hooks.Off {
			info := loaded[0].Info()
			kept.Name, kept.SHA256, loaded = info.Name, info.SHA256, loaded[1:]
			in.files[info.SHA256] = func() ([]byte, error) { return readUnchanged(opts.Path, info.SHA256) }
		}
		in.Plugins = append(in.Plugins, kept)
	}
}

func readUnchanged(path, digest string) ([]byte, error) {
	content, err := os.ReadFile(path)
	if err == nil && digestOf(content) != digest {
		return nil, fmt.Errorf("%s has changed since it was loaded", path)
	}
	return content, err
}

func absolute(path string) string {
	if whole, err := filepath.Abs(path); err == nil {
		return whole
	}
	return path
}

// exemptionChoice says which exemptions a last good set gets.
type exemptionChoice int

const (
	// todaysExemptions keep one that is revoked from coming back with a typo elsewhere.
	todaysExemptions exemptionChoice = iota
	// keptExemptions leave the services where they are.
	keptExemptions
)

func (kept recipe) exemptions(choice exemptionChoice, today []hooks.Exemption) (chosen []hooks.Exemption) {
	if choice == todaysExemptions {
		return today
	}
	for _, e := range kept.Exemptions {
		chosen = append(chosen, hooks.Exemption(e))
	}
	return chosen
}

// loadLastGood builds the kept set with the bundle key, the pins and the probes of today's configuration.
func (r *Loader) loadLastGood(ctx context.Context, today config.Config, choice exemptionChoice, log hclog.Logger) (*Set, error) {
	stored, err := r.LastGood.readIndex()
	if err != nil {
		return nil, err
	}
	var kept recipe
	if err := json.Unmarshal(stored.Recipe, &kept); err != nil {
		return nil, err
	}
	c := today
	if c.Hooks, err = kept.hooks(r.LastGood, today.Hooks); err != nil {
		return nil, err
	}
	opts, err := kept.policyOptions(r.LastGood, c.Hooks)
	if err != nil {
		return nil, err
	}
	known, err := kept.baseline(r.LastGood)
	if err != nil {
		return nil, err
	}
	set, err := compile(ctx, c, opts, known, log)
	if err != nil {
		return nil, err
	}
	for _, e := range kept.exemptions(choice, today.Hooks.Exemptions) {
		if _, err := hooks.NewChain(hooks.Options{Hooks: set.local.hooks, Exemptions: []hooks.Exemption{e}}); err != nil {
			log.Warn("an exemption does not fit the last good hooks, and is left out", "error", err)
		} else {
			set.local.exemptions = append(set.local.exemptions, e)
		}
	}
	r.LastGood.Kept = stored.Kept
	if err := set.link(r.Release, r.Called); err != nil {
		return nil, err
	}
	return set, nil
}

// lastGoodSet is the last good set with its own exemptions, for the comparisons of one load. It is compiled at most once.
type lastGoodSet struct {
	get func() (*Set, error)
	set *Set
}

func (r *Loader) lastGoodOnDemand(ctx context.Context, today config.Config, log hclog.Logger) *lastGoodSet {
	l := &lastGoodSet{}
	l.get = sync.OnceValues(func() (_ *Set, err error) {
		l.set, err = r.loadLastGood(ctx, today, keptExemptions, log)
		return l.set, err
	})
	return l
}

func (l *lastGoodSet) close() {
	if l.set != nil {
		l.set.Close()
	}
}

// hooks is the recipe as a configuration without paths of policies and without exemptions.
func (kept recipe) hooks(from *LastGood, today config.Hooks) (config.Hooks, error) {
	h := config.Hooks{
		Bundles: today.Bundles, Policies: map[string]policy.Config{}, Limits: hooks.Limits{Bytes: kept.ServiceSize, Nesting: kept.Nesting, Claims: today.Limits.Claims, ClaimBytes: today.Limits.ClaimBytes},
		PluginSize: kept.PluginSize, PluginMemory: kept.PluginMemory, Timeout: kept.HookTimeout, PolicySize: kept.PolicySize, PluginCache: today.PluginCache,
		WasAccepted: true, Probes: today.Probes,
	}
	for name, p := range kept.Policies {
		h.Policies[name] = policy.Config{Settings: p.settings(), Params: p.Params, ParamOrigins: p.ParamOrigins}
	}
	for _, p := range kept.Plugins {
		opts := wasm.Options{Name: p.Name, Settings: p.settings(), Params: p.Params}
		if p.Mode != hooks.Off {
			if _, err := from.readFile(p.SHA256); err != nil {
				return h, err
			}
			opts.Path, opts.SHA256 = from.path(p.SHA256), p.pin(today.Plugins)
		}
		h.Plugins = append(h.Plugins, opts)
	}
	return h, nil
}

// pin is today's for the plugin's name, or else for its path, or else the digest that it was kept with.
func (p keptPlugin) pin(today []wasm.Options) string {
	i := slices.IndexFunc(today, func(o wasm.Options) bool { return o.SHA256 != "" && o.Name == p.Name })
	if i < 0 {
		i = slices.IndexFunc(today, func(o wasm.Options) bool { return o.SHA256 != "" && absolute(o.Path) == p.Path })
	}
	if i < 0 {
		return p.SHA256
	}
	return today[i].SHA256
}

func (kept recipe) policyOptions(from *LastGood, h config.Hooks) (policy.Options, error) {
	opts, err := PolicyOptions(h, map[string][]byte{})
	if err != nil {
		return opts, err
	}
	for name, digest := range kept.Bundles {
		if opts.Bundles[name], err = from.readFile(digest); err != nil {
			return opts, err
		}
	}
	for _, f := range kept.Files {
		content, err := from.readFile(f.SHA256)
		if err != nil {
			return opts, err
		}
		opts.Files = append(opts.Files, policy.File{Path: f.Path, DataPath: f.DataPath, Content: content})
	}
	return opts, nil
}
