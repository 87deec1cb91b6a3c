// Package config reads registrar's configuration file. docs/configuration.md is its reference.
package config

import (
	"io"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/core/workload"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/daemon/admin"
	"github.com/policy-registrar/registrar/internal/daemon/notify"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/gateway"
	"github.com/policy-registrar/registrar/internal/probe"
	"github.com/policy-registrar/registrar/internal/source/definition"
	"github.com/policy-registrar/registrar/internal/source/docker"
	"github.com/policy-registrar/registrar/internal/source/file"
	"github.com/policy-registrar/registrar/internal/support/listen"
	"github.com/policy-registrar/registrar/policy"
	"github.com/policy-registrar/registrar/provider/consul"
	"github.com/policy-registrar/registrar/wasm"
)

// Config is a configuration with its paths resolved.
type Config struct {
	Hooks Hooks
	// Services is everything else that a reload takes in.
	Services Services

	// Local is nil while the built-in catalog is off.
	Local           *Local
	GatewayProvider string
	// Gateway is nil without a gateway block.
	Gateway *gateway.Settings
	// Fleet is nil without a fleet block.
	Fleet   *fleet.Settings
	Admin   admin.Settings
	Watches []notify.Settings
	// ProbeTLS is in the order of the file, and the first that covers a host applies.
	ProbeTLS []probe.TLS

	DataDir, DecisionLog, PIDFile string

	// File is zero without a configuration file.
	File Reading
}

// Services say what is registered where.
type Services struct {
	Owner  string
	Resync time.Duration
	Adopt  bool
	Consul consul.Options
	Files  []FileSource
	// WithdrawalDelay is the brake of file sources, or zero for the default.
	WithdrawalDelay time.Duration
	FileLimits      definition.Limits
	Docker          []docker.Options
	// Providers has the provider of each source that names one.
	Providers map[string]string
	// Catalog is nil without a catalog block.
	Catalog *definition.External
	// EnableScriptChecks has run execute the script checks of definition files.
	EnableScriptChecks bool
}

// FileSources returns the file sources, which follow their files if poll is set. The path "-" reads stdin.
func (s Services) FileSources(poll time.Duration, stdin io.Reader) (sources []model.Source) {
	var executor model.Executor // nil leaves script checks to the agent
	if s.EnableScriptChecks {
		executor = workload.HostExecutor{}
	}
	peers := new(file.Peers)
	for _, f := range s.Files {
		opts := file.Options{
			Name: f.Name, Paths: f.Paths, AllowEmpty: f.AllowEmpty, Limits: s.FileLimits, Poll: poll, Stdin: stdin, Executor: executor,
			MassRemovalDelay: s.WithdrawalDelay, Peers: peers,
		}
		if s.Providers[f.Name] == CatalogProvider {
			opts.Provider, opts.External, opts.Owner, opts.Executor = CatalogProvider, new(s.External()), s.Owner, nil
		}
		sources = append(sources, file.New(opts))
	}
	return sources
}

// FileSource is a source "file" block.
type FileSource struct {
	Name       string
	Paths      []string
	AllowEmpty bool
}

// Hooks say how services are judged.
type Hooks struct {
	// PolicyPaths are local, and BundleURLs remote.
	PolicyPaths []string
	BundleURLs  []string
	Bundles     Bundles
	Policies    map[string]policy.Config
	Plugins     []wasm.Options
	// ParamsFiles has the params_file of each block that has one, by the hook's name.
	ParamsFiles map[string]string
	// ParamOrigins is nil until those are read into the hooks' Params. It then has, by the
	// name of each hook whose file could be read, "file:line" for each key that the file gives.
	ParamOrigins map[string]map[string]string
	Exemptions   []hooks.Exemption
	Probes       []model.Probe
	Brake        Brake
	// WasAccepted is set for hooks that are stored or published. See [policy.Options].
	WasAccepted bool
	// BaselinePath is beside the configuration file, and empty without one. There need be no file at it.
	BaselinePath string

	Limits                   hooks.Limits
	PluginSize, PluginMemory int64
	PolicySize, PluginCache  int64
	// Timeout is for hooks that set none.
	Timeout time.Duration
}

// Brake is the part of the brake block that is about hooks.
type Brake struct {
	// MaxMoved is nil if it is not set. See MovesAllowed.
	MaxMoved *int
	// Accept is the digest of hooks that may move any number.
	Accept string
	// ClaimGrace is how long a holder keeps a key after its last instance has left, or zero for the default.
	ClaimGrace time.Duration
}

// MovesAllowed is the share of the running services that new hooks may move, in percent.
func (b Brake) MovesAllowed() int {
	if b.MaxMoved == nil {
		return 50
	}
	return *b.MaxMoved
}

// Bundles is the bundles block.
type Bundles struct {
	Poll              time.Duration
	CAFile, TokenFile string
	PublicKeyFile     string
	Algorithm, Scope  string
}

// Default returns the configuration of a file that sets nothing.
func Default() Config {
	return Config{
		Admin:    admin.Settings{Settings: listen.Settings{Address: admin.DefaultAddress}},
		Services: Services{Owner: "default", Resync: 10 * time.Second},
		Hooks:    Hooks{Policies: map[string]policy.Config{}, Bundles: Bundles{Poll: time.Minute}},
	}
}
