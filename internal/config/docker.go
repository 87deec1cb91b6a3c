package config

import (
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/gohcl"

	"github.com/policy-registrar/registrar/internal/source/docker"
)

type dockerSyntax struct {
	Host             string         `hcl:"host,optional"`
	CAFile           string         `hcl:"ca_file,optional"`
	CertFile         string         `hcl:"cert_file,optional"`
	KeyFile          string         `hcl:"key_file,optional"`
	Advertise        string         `hcl:"advertise,optional"`
	Internal         bool           `hcl:"internal,optional"`
	Network          string         `hcl:"network,optional"`
	IPv6             bool           `hcl:"ipv6,optional"`
	IPFromLabel      string         `hcl:"ip_from_label,optional"`
	Explicit         bool           `hcl:"explicit,optional"`
	Tags             string         `hcl:"tags,optional"`
	Deregister       *hcl.Attribute `hcl:"deregister,optional"`
	Hostname         string         `hcl:"hostname,optional"`
	MetaFromEnv      []string       `hcl:"meta_from_env,optional"`
	AllowRestart     bool           `hcl:"allow_restart,optional"`
	AllowHostScripts bool           `hcl:"allow_host_scripts,optional"`
}

func (l *loader) docker(source sourceSyntax) docker.Options {
	var d dockerSyntax
	l.diagnostics = append(l.diagnostics, gohcl.DecodeBody(source.Body, nil, &d)...)
	deregister := l.oneOf(d.Deregister, "always", "on-success")
	return docker.Options{
		Name: source.Name, Host: l.address(d.Host), CAFile: l.path(d.CAFile), CertFile: l.path(d.CertFile), KeyFile: l.path(d.KeyFile),
		Advertise: d.Advertise, Internal: d.Internal, Network: d.Network, IPv6: d.IPv6, IPFromLabel: d.IPFromLabel,
		Explicit: d.Explicit, Tags: d.Tags, KeepFailed: deregister == "on-success", Hostname: d.Hostname,
		MetaFromEnv: d.MetaFromEnv, AllowRestart: d.AllowRestart, AllowHostScripts: d.AllowHostScripts,
	}
}
