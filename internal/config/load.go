package config

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/gohcl"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/baseline"
	"github.com/policy-registrar/registrar/internal/source/definition"
	"github.com/policy-registrar/registrar/policy"
	"github.com/policy-registrar/registrar/provider/consul"
	"github.com/policy-registrar/registrar/wasm"
)

// Load reads a configuration file in HCL, or in JSON if its name says so.
func Load(path string) (Config, error) {
	var syntax fileSyntax
	reading, err := DecodeFile(path, &syntax)
	if err != nil {
		return Config{}, err
	}
	l := &loader{dir: filepath.Dir(path)}
	config := l.config(syntax)
	config.File, config.Hooks.BaselinePath = reading, baselineBeside(path)
	return config, Errors(l.diagnostics)
}

// baselineBeside returns the path of a configuration file's baseline. A file of that name is not its own baseline.
func baselineBeside(path string) string {
	if filepath.Base(path) == baseline.FileName {
		return ""
	}
	return filepath.Join(filepath.Dir(path), baseline.FileName)
}

// loader turns syntax into a Config, and collects every error on the way.
type loader struct {
	dir         string
	diagnostics hcl.Diagnostics
}

func (l *loader) config(f fileSyntax) Config {
	c := Default()
	c.DataDir, c.DecisionLog, c.PIDFile = l.path(f.DataDir), l.path(f.DecisionLog), l.path(f.PIDFile)
	if f.DecisionLog == "-" {
		c.DecisionLog = f.DecisionLog
	}
	s, h := &c.Services, &c.Hooks
	s.Owner, s.Resync = cmp.Or(l.name(f.Owner), s.Owner), cmp.Or(l.duration(f.Resync), s.Resync)
	s.Adopt, s.EnableScriptChecks = f.Adopt, f.EnableScriptChecks
	if f.Consul != nil {
		s.Consul = l.consul(*f.Consul)
	}
	if f.Gateway != nil {
		c.Gateway = l.gateway(*f.Gateway)
	}
	if f.Admin != nil {
		c.Admin = l.admin(*f.Admin)
	}
	c.Watches, c.Fleet, c.ProbeTLS = l.watches(f.Watches), l.fleet(f), l.probeTLS(f.ProbeTLS)
	for i, source := range f.Sources {
		if slices.ContainsFunc(f.Sources[:i], func(other sourceSyntax) bool { return other.Name == source.Name }) {
			l.fail(source.At, "another source is already named %q", source.Name)
		}
		l.source(source, s)
	}

	for _, path := range l.names(f.PolicyPaths) {
		if !isURL(path) {
			path = l.path(path)
		}
		h.AddPolicyPath(path)
	}
	if b := f.Bundles; b != nil {
		h.Bundles = Bundles{
			Poll: cmp.Or(l.duration(b.Poll), h.Bundles.Poll), CAFile: l.path(b.CAFile), TokenFile: l.path(b.TokenFile),
			PublicKeyFile: l.path(b.PublicKeyFile), Algorithm: b.Algorithm, Scope: b.Scope,
		}
	}
	if limits := f.Limits; limits != nil {
		nesting := l.number(limits.Nesting, 1, maxLevels)
		s.FileLimits = definition.Limits{Bytes: int(l.size(limits.FileSize)), Nesting: nesting}
		h.Limits = hooks.Limits{Bytes: int(l.size(limits.ServiceSize)), Nesting: nesting, Claims: l.number(limits.Claims, 1, 10_000), ClaimBytes: int(l.size(limits.ClaimSize))}
		h.PolicySize, h.PluginCache = l.size(limits.PolicySize), l.size(limits.PluginCache)
		h.PluginSize, h.PluginMemory, h.Timeout = l.size(limits.PluginSize), l.size(limits.PluginMemory), l.duration(limits.HookTimeout)
	}
	if f.Brake != nil {
		s.WithdrawalDelay = l.duration(f.Brake.WithdrawalDelay)
		h.Brake = Brake{MaxMoved: l.percent(f.Brake.MaxMoved), Accept: l.digest(f.Brake.Accept), ClaimGrace: l.duration(f.Brake.ClaimGrace)}
	}
	l.local(f, &c)
	l.catalog(f, &c)
	l.hooks(f, h)
	h.Probes = l.probes(f.Probes)
	return c
}

// isURL reports whether a policy path is remote.
func isURL(path string) bool { return strings.Contains(path, "://") }

// AddPolicyPath adds a folder, a file, a bundle or a bundle's URL.
func (h *Hooks) AddPolicyPath(path string) {
	if isURL(path) {
		h.BundleURLs = append(h.BundleURLs, path)
	} else {
		h.PolicyPaths = append(h.PolicyPaths, path)
	}
}

func (l *loader) consul(c consulSyntax) consul.Options {
	return consul.Options{
		Address: l.address(c.Address), Token: model.Secret(c.Token), TokenFile: l.path(c.TokenFile),
		CAFile: l.path(c.CAFile), CAPath: l.path(c.CAPath), CertFile: l.path(c.CertFile), KeyFile: l.path(c.KeyFile),
		TLSServerName: c.TLSServerName, InsecureSkipVerify: c.TLSSkipVerify,
		Namespace: c.Namespace, Partition: c.Partition, Version: c.Version, Timeout: l.duration(c.Timeout),
	}
}

func (l *loader) source(source sourceSyntax, s *Services) {
	switch source.Kind {
	case "file":
		var f fileSourceSyntax
		before := len(l.diagnostics)
		l.diagnostics = append(l.diagnostics, gohcl.DecodeBody(source.Body, nil, &f)...)
		var paths []string
		for _, path := range l.names(f.Paths) {
			paths = append(paths, l.path(path))
		}
		if len(paths) == 0 && len(l.diagnostics) == before {
			l.fail(source.At, "source %q has no paths", source.Name)
		}
		s.Files = append(s.Files, FileSource{Name: source.Name, Paths: paths, AllowEmpty: f.AllowEmpty})
	case "docker":
		s.Docker = append(s.Docker, l.docker(source))
	default:
		l.fail(source.At, `there is no source of kind %q; the kinds are: "file", "docker"`, source.Kind)
	}
}

func (l *loader) paramsFile(block hookSyntax, h *Hooks) {
	if block.ParamsFile == nil {
		return
	}
	name := l.text(block.ParamsFile)
	if isURL(name) || !slices.Contains([]string{".json", ".yaml", ".yml"}, strings.ToLower(filepath.Ext(name))) {
		l.fail(block.ParamsFile.Range, "params_file must be a local file whose name ends in .json, .yaml or .yml")
	}
	if h.ParamsFiles == nil {
		h.ParamsFiles = map[string]string{}
	}
	h.ParamsFiles[block.Name] = l.path(name)
}

func (l *loader) hooks(f fileSyntax, h *Hooks) {
	named := map[string]bool{}
	settings := func(block hookSyntax) hooks.Settings {
		if named[block.Name] {
			l.fail(block.At, "another policy or plugin block is already named %q", block.Name)
		}
		named[block.Name] = true
		l.paramsFile(block, h)
		s := hooks.Settings{Mode: l.mode(block.Mode), Order: block.Order, Timeout: l.duration(block.Timeout), RunsWithoutNode: block.RunsWithoutNode}
		if block.MayChange != nil {
			s.MayChange = append([]string{}, *block.MayChange...)
		}
		return s
	}
	for _, block := range f.Policies {
		if pluginOnly := cmp.Or(block.Path, block.SHA256); pluginOnly != nil {
			l.fail(pluginOnly.Range, "%s is for plugins; policies are found through policy_paths", pluginOnly.Name)
		}
		if block.RunsWithoutNode {
			l.fail(block.At, "runs_without_node is for plugins; a policy fails only where a rule reads the node")
		}
		h.Policies[block.Name] = policy.Config{Settings: settings(block), Params: l.object(block.Params)}
	}
	for _, block := range f.Plugins {
		if block.Path == nil {
			l.fail(block.At, "plugin %q needs a path", block.Name)
		}
		if block.SHA256 != nil && l.text(block.SHA256) == "" {
			l.fail(block.SHA256.Range, "sha256 is empty, and would pin nothing")
		}
		h.Plugins = append(h.Plugins, wasm.Options{
			Name: block.Name, Path: l.path(l.name(block.Path)), SHA256: l.text(block.SHA256), Settings: settings(block), Params: l.object(block.Params),
		})
	}
	for _, e := range f.Exempt {
		messages := l.names(e.Messages)
		if e.Messages != nil && len(messages) == 0 {
			l.fail(e.Messages.Range, "messages is empty; list some, or leave it out to exempt from the whole hook")
		}
		h.Exemptions = append(h.Exemptions, hooks.Exemption{
			Hook: e.Hook, Services: e.Services, Messages: messages, Reason: e.Reason, Expires: l.date(e.Expires),
		})
	}
}
