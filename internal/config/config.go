// Package config reads registrar's configuration file. docs/configuration.md is its reference.
package config

import (
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/workload"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/definition"
	"github.com/policy-registrar/registrar/internal/gateway"
	"github.com/policy-registrar/registrar/internal/source/docker"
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
	Gateway     *gateway.Settings
	DataDir     string
	DecisionLog string
}

// Services say what is registered where.
type Services struct {
	Owner      string
	Resync     time.Duration
	Adopt      bool
	Consul     consul.Options
	Files      []FileSource
	FileLimits definition.Limits
	Docker     []docker.Options
	// Providers has the provider of each source that names one.
	Providers map[string]string
	// EnableScriptChecks has run execute the script checks of definition files.
	EnableScriptChecks bool
}

// Executor returns what runs the script checks of definition files, or nil if they are left to the agent.
func (s Services) Executor() core.Executor {
	if s.EnableScriptChecks {
		return workload.HostExecutor{}
	}
	return nil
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
	Exemptions  []hooks.Exemption

	Limits                   hooks.Limits
	PluginSize, PluginMemory int64
	// Timeout is for hooks that set none.
	Timeout time.Duration
}

// Bundles is the bundles block.
type Bundles struct {
	Poll              time.Duration
	CAFile, TokenFile string
	PublicKeyFile     string
	Algorithm, Scope  string
}

// Default returns the configuration of an empty file.
func Default() Config {
	return Config{
		Services: Services{Owner: "default", Resync: 10 * time.Second},
		Hooks:    Hooks{Policies: map[string]policy.Config{}, Bundles: Bundles{Poll: time.Minute}},
	}
}
