package config

import "github.com/hashicorp/hcl/v2"

// The file as it is written. Values that need more than a type check are kept
// as attributes, so that an error can point at them.

type fileSyntax struct {
	Owner       *hcl.Attribute `hcl:"owner,optional"`
	DataDir     string         `hcl:"data_dir,optional"`
	DecisionLog string         `hcl:"decision_log,optional"`
	PIDFile     string         `hcl:"pid_file,optional"`
	Resync      *hcl.Attribute `hcl:"resync,optional"`
	Adopt       bool           `hcl:"adopt,optional"`
	PolicyPaths *hcl.Attribute `hcl:"policy_paths,optional"`

	EnableScriptChecks bool `hcl:"enable_script_checks,optional"`

	Consul   *consulSyntax    `hcl:"consul,block"`
	Local    *Local           `hcl:"local,block"`
	Catalog  *catalogSyntax   `hcl:"catalog,block"`
	Gateway  *gatewaySyntax   `hcl:"gateway,block"`
	Fleet    *fleetSyntax     `hcl:"fleet,block"`
	Admin    *adminSyntax     `hcl:"admin,block"`
	Bundles  *bundlesSyntax   `hcl:"bundles,block"`
	Brake    *brakeSyntax     `hcl:"brake,block"`
	Limits   *limitsSyntax    `hcl:"limits,block"`
	Sources  []sourceSyntax   `hcl:"source,block"`
	Policies []hookSyntax     `hcl:"policy,block"`
	Plugins  []hookSyntax     `hcl:"plugin,block"`
	Exempt   []exemptSyntax   `hcl:"exempt,block"`
	Watches  []watchSyntax    `hcl:"watch,block"`
	Probes   []probeSyntax    `hcl:"probe,block"`
	ProbeTLS []probeTLSSyntax `hcl:"probe_tls,block"`
}

type consulSyntax struct {
	Address       string         `hcl:"address,optional"`
	Token         string         `hcl:"token,optional"`
	TokenFile     string         `hcl:"token_file,optional"`
	CAFile        string         `hcl:"ca_file,optional"`
	CAPath        string         `hcl:"ca_path,optional"`
	CertFile      string         `hcl:"cert_file,optional"`
	KeyFile       string         `hcl:"key_file,optional"`
	TLSServerName string         `hcl:"tls_server_name,optional"`
	TLSSkipVerify bool           `hcl:"tls_skip_verify,optional"`
	Namespace     string         `hcl:"namespace,optional"`
	Partition     string         `hcl:"partition,optional"`
	Version       string         `hcl:"version,optional"`
	Timeout       *hcl.Attribute `hcl:"timeout,optional"`
}

type bundlesSyntax struct {
	Poll          *hcl.Attribute `hcl:"poll,optional"`
	CAFile        string         `hcl:"ca_file,optional"`
	TokenFile     string         `hcl:"token_file,optional"`
	PublicKeyFile string         `hcl:"public_key_file,optional"`
	Algorithm     string         `hcl:"algorithm,optional"`
	Scope         string         `hcl:"scope,optional"`
}

type limitsSyntax struct {
	FileSize     *hcl.Attribute `hcl:"file_size,optional"`
	Nesting      *hcl.Attribute `hcl:"nesting,optional"`
	ServiceSize  *hcl.Attribute `hcl:"service_size,optional"`
	PolicySize   *hcl.Attribute `hcl:"policy_size,optional"`
	PluginCache  *hcl.Attribute `hcl:"plugin_cache,optional"`
	PluginSize   *hcl.Attribute `hcl:"plugin_size,optional"`
	PluginMemory *hcl.Attribute `hcl:"plugin_memory,optional"`
	Claims       *hcl.Attribute `hcl:"claims,optional"`
	ClaimSize    *hcl.Attribute `hcl:"claim_size,optional"`
	ReleaseSize  *hcl.Attribute `hcl:"release_size,optional"`
	ReportSize   *hcl.Attribute `hcl:"report_size,optional"`
	HookTimeout  *hcl.Attribute `hcl:"hook_timeout,optional"`
}

type sourceSyntax struct {
	Kind     string         `hcl:"kind,label"`
	Name     string         `hcl:"name,label"`
	At       hcl.Range      `hcl:",def_range"`
	Provider *hcl.Attribute `hcl:"provider,optional"`
	Body     hcl.Body       `hcl:",remain"`
}

type fileSourceSyntax struct {
	Paths      *hcl.Attribute `hcl:"paths,optional"`
	AllowEmpty bool           `hcl:"allow_empty,optional"`
}

type hookSyntax struct {
	Name       string         `hcl:"name,label"`
	At         hcl.Range      `hcl:",def_range"`
	Mode       *hcl.Attribute `hcl:"mode,optional"`
	Order      int            `hcl:"order,optional"`
	Timeout    *hcl.Attribute `hcl:"timeout,optional"`
	Params     *hcl.Attribute `hcl:"params,optional"`
	ParamsFile *hcl.Attribute `hcl:"params_file,optional"`
	MayChange  *[]string      `hcl:"may_change,optional"`
	// Only for plugins.
	Path            *hcl.Attribute `hcl:"path,optional"`
	SHA256          *hcl.Attribute `hcl:"sha256,optional"`
	RunsWithoutNode bool           `hcl:"runs_without_node,optional"`
}

type exemptSyntax struct {
	Hook     string         `hcl:"hook"`
	Services []string       `hcl:"services"`
	Messages *hcl.Attribute `hcl:"messages,optional"`
	Reason   string         `hcl:"reason"`
	Expires  *hcl.Attribute `hcl:"expires,optional"`
}

type brakeSyntax struct {
	WithdrawalDelay *hcl.Attribute `hcl:"withdrawal_delay,optional"`
	ClaimGrace      *hcl.Attribute `hcl:"claim_grace,optional"`
	MaxMoved        *hcl.Attribute `hcl:"max_moved,optional"`
	Accept          *hcl.Attribute `hcl:"accept,optional"`
}
