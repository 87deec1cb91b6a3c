package config

import (
	"strings"

	"github.com/hashicorp/hcl/v2"

	"github.com/policy-registrar/registrar/internal/gateway"
	"github.com/policy-registrar/registrar/internal/support/listen"
)

type gatewaySyntax struct {
	At               hcl.Range      `hcl:",def_range"`
	Address          string         `hcl:"address"`
	Provider         *hcl.Attribute `hcl:"provider,optional"`
	SocketMode       *hcl.Attribute `hcl:"socket_mode,optional"`
	CertFile         string         `hcl:"cert_file,optional"`
	KeyFile          string         `hcl:"key_file,optional"`
	ClientCAFile     string         `hcl:"client_ca_file,optional"`
	ShowAdmitted     bool           `hcl:"show_admitted,optional"`
	AllowWrites      *hcl.Attribute `hcl:"allow_writes,optional"`
	NomadServices    *hcl.Attribute `hcl:"nomad_services,optional"`
	TwoStepServices  *hcl.Attribute `hcl:"two_step_services,optional"`
	AgentConnections uint16         `hcl:"agent_connections,optional"`
	AgentWait        *hcl.Attribute `hcl:"agent_wait,optional"`
	QueueSize        *hcl.Attribute `hcl:"queue_size,optional"`
	QueueWait        *hcl.Attribute `hcl:"queue_wait,optional"`
}

func (l *loader) gateway(g gatewaySyntax) *gateway.Settings {
	s := DefaultGateway(l.address(g.Address))
	s.CertFile, s.KeyFile, s.ClientCAFile = l.path(g.CertFile), l.path(g.KeyFile), l.path(g.ClientCAFile)
	s.SocketMode = l.socketMode(g.SocketMode)
	s.ShowAdmitted, s.AllowWrites, s.AgentConnections = g.ShowAdmitted, l.names(g.AllowWrites), int(g.AgentConnections)
	s.AgentWait, s.QueueSize, s.QueueWait = l.duration(g.AgentWait), l.number(g.QueueSize, 1, 100_000), l.duration(g.QueueWait)
	if g.NomadServices != nil {
		s.NomadServices = l.names(g.NomadServices)
	}
	if g.TwoStepServices != nil {
		s.TwoStepServices = l.patterns(g.TwoStepServices)
	}
	if !strings.Contains(g.Address, ":") {
		l.fail(g.At, "the gateway's address must be host:port or unix://path")
	}
	for _, allowed := range s.AllowWrites {
		if !strings.HasPrefix(allowed, "/") {
			l.fail(g.AllowWrites.Range, `allow_writes: %q must be a path such as "/v1/snapshot"`, allowed)
		}
	}
	return s
}

// DefaultGateway returns the settings of a gateway block that has only an address.
func DefaultGateway(address string) *gateway.Settings {
	return &gateway.Settings{
		Settings:      listen.Settings{Address: address},
		NomadServices: []string{"nomad", "nomad-client"}, TwoStepServices: []string{"vault"},
	}
}
