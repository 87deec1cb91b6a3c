package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/daemon/admin"
	"github.com/policy-registrar/registrar/internal/hookset"
	"github.com/policy-registrar/registrar/wasm"
)

// flags are those that more than one command takes.
type flags struct {
	config, owner, dataDir, decisionLog string
	adminAddr, pidFile                  string
	consulAddr, consulVersion           string
	policies, plugins                   []string
	resync                              time.Duration
	format, logLevel                    string
	logJSON                             bool

	source, provider, accept  string
	allowEmpty, adopt, strict bool
	// given reports whether a flag is on the command line.
	given func(name string) bool
}

func (f *flags) addCommon(set *pflag.FlagSet) {
	set.StringVar(&f.config, "config", "", "configuration `file`, in HCL or JSON")
	set.StringArrayVar(&f.policies, "policy", nil, "`path` of policies: a folder, a file, a bundle or its URL (repeats)")
	set.StringArrayVar(&f.plugins, "plugin", nil, "WebAssembly plugin `file` (repeats)")
	set.StringVar(&f.owner, "owner", "", "`name` that marks this registrar's services (default \"default\")")
	set.StringVar(&f.dataDir, "data-dir", "", "`folder` for stores and caches (default: the user's cache)")
	set.DurationVar(&f.resync, "resync", 0, "how often run reads Consul in full (default 10s)")
	set.StringVar(&f.consulAddr, "consul-addr", "", "the agent's `address` (default: CONSUL_HTTP_ADDR, or 127.0.0.1:8500)")
	set.StringVar(&f.consulVersion, "consul-version", "", "judge for this Consul `version`, whatever the agent reports")
	set.StringVar(&f.format, "format", "text", "text or json; for check also github, junit or sarif; for test also junit; for audit also markdown")
	set.StringVar(&f.logLevel, "log-level", "info", "trace, debug, info, warn, error or off")
	set.BoolVar(&f.logJSON, "log-json", false, "write logs as JSON")
}

func (f *flags) addPaths(set *pflag.FlagSet) {
	set.StringVar(&f.source, "source", "", "`name` of the source that PATH makes (default \"apply\" for plan and apply, else \"files\")")
	set.StringVar(&f.provider, "provider", "", "`name` of the provider for PATH: consul, or catalog for services without an agent")
	set.BoolVar(&f.allowEmpty, "allow-empty", false, "take a folder without definition files as empty, not as lost")
}

func (f *flags) addAdopt(set *pflag.FlagSet) {
	set.BoolVar(&f.adopt, "adopt", false, "take over services with the same ID that no registrar has marked")
}

func (f *flags) addAccept(set *pflag.FlagSet) {
	set.StringVar(&f.accept, "accept", "", "let the hooks with this `digest`, which the brake has refused, move any number of services")
}

const adminAddrVariable = "REGISTRAR_ADMIN_ADDR"

func (f *flags) addAdminAddr(set *pflag.FlagSet) {
	set.StringVar(&f.adminAddr, "admin-addr", "", "the admin listener's `address`, or \"off\" (default: "+adminAddrVariable+", or "+admin.DefaultAddress+")")
}

func (f *flags) addStrict(set *pflag.FlagSet) {
	set.BoolVar(&f.strict, "strict", false, "exit with 1 on warnings and rejected checks")
}

func (f *flags) addDecisionLog(set *pflag.FlagSet) {
	set.StringVar(&f.decisionLog, "decision-log", "", "append each new decision to this `file` as a JSON line; - is standard output")
}

// check refuses values that would quietly mean the default, as from a variable that is not set.
func (f *flags) check(set *pflag.FlagSet, args []string) error {
	f.given = set.Changed
	for _, name := range []string{"config", "owner", "source", "consul-addr", "admin-addr", "pid-file", "signing-key", "url"} {
		if f.given(name) && set.Lookup(name).Value.String() == "" {
			return fmt.Errorf("--%s is empty", name)
		}
	}
	switch {
	case slices.Contains(f.policies, ""):
		return errors.New("--policy is empty")
	case slices.Contains(f.plugins, ""):
		return errors.New("--plugin is empty")
	case f.given("resync") && f.resync <= 0:
		return errors.New("--resync must be above zero")
	case f.source != "" && len(args) == 0:
		return errors.New("--source names the source that PATH makes, and there is no PATH")
	case f.given("provider") &&
		(len(args) == 0 || f.provider != core.DefaultProvider && f.provider != config.CatalogProvider):
		return errors.New("--provider is consul or catalog, and goes with a PATH")
	}
	return nil
}

// load reads the configuration. Flags beat variables, which beat the file.
func (f *flags) load() (config.Config, error) {
	c := config.Default()
	var err error
	if f.config != "" {
		if c, err = config.Load(f.config); err != nil {
			return c, err
		}
	}
	s := &c.Services
	if s.Consul, err = s.Consul.WithEnvironment(); err != nil {
		return c, err
	}
	s.Consul.Address, s.Consul.Version = cmp.Or(f.consulAddr, s.Consul.Address), cmp.Or(f.consulVersion, s.Consul.Version)
	s.Owner, s.Resync = cmp.Or(f.owner, s.Owner), cmp.Or(f.resync, s.Resync)
	if f.given("adopt") {
		s.Adopt = f.adopt
	}
	c.DataDir, c.DecisionLog = cmp.Or(f.dataDir, c.DataDir), cmp.Or(f.decisionLog, c.DecisionLog)
	c.Admin.Address, c.PIDFile = f.adminAddress(c), cmp.Or(f.pidFile, c.PIDFile)
	c.Hooks.Brake.Accept = cmp.Or(f.accept, c.Hooks.Brake.Accept)
	for i := range s.Files {
		if f.given("allow-empty") {
			s.Files[i].AllowEmpty = f.allowEmpty
		}
	}
	for _, path := range f.policies {
		c.Hooks.AddPolicyPath(path)
	}
	for _, path := range f.plugins {
		if !slices.ContainsFunc(c.Hooks.Plugins, func(p wasm.Options) bool { return samePath(p.Path, path) }) {
			c.Hooks.Plugins = append(c.Hooks.Plugins, wasm.Options{Path: path})
		}
	}
	return c, nil
}

func (f *flags) adminAddress(c config.Config) string {
	return cmp.Or(f.adminAddr, os.Getenv(adminAddrVariable), c.Admin.Address)
}

func samePath(a, b string) bool {
	a, _ = filepath.Abs(a)
	b, _ = filepath.Abs(b)
	return a == b
}

// pathSource returns the file source that a command's PATH arguments make, and gives it its provider in s.
func (f *flags) pathSource(s *config.Services, paths []string, defaultName string) config.FileSource {
	name := cmp.Or(f.source, defaultName)
	if f.provider != "" {
		s.SetProvider(name, f.provider)
	}
	return config.FileSource{Name: name, Paths: paths, AllowEmpty: f.allowEmpty}
}

// warn logs warnings that have no place in a command's output.
func (a *app) warn(warnings []model.Problem) {
	for _, w := range warnings {
		a.log.Warn(w.String())
	}
}

// loadHooks builds the chain for a command that runs once, with a fleet's release unless that is nil.
// The caller must show its warnings, and close it.
func (a *app) loadHooks(ctx context.Context, c config.Config, release *hookset.Release) (*hookset.Set, error) {
	loader := hookset.Loader{Release: release, LastGood: a.lastApplied}
	if _, err := loader.Poll(ctx, c, a.log); err != nil {
		return nil, err
	}
	return loader.Load(ctx, c, a.log)
}
