package config

import (
	"strings"

	"github.com/hashicorp/hcl/v2"

	"github.com/policy-registrar/registrar/internal/gateway"
	"github.com/policy-registrar/registrar/internal/source/nomad"
	"github.com/policy-registrar/registrar/internal/support/listen"
)

type gatewaySyntax struct {
	At               hcl.Range        `hcl:",def_range"`
	Address          string           `hcl:"address"`
	Provider         *hcl.Attribute   `hcl:"provider,optional"`
	SocketMode       *hcl.Attribute   `hcl:"socket_mode,optional"`
	CertFile         string           `hcl:"cert_file,optional"`
	KeyFile          string           `hcl:"key_file,optional"`
	ClientCAFile     string           `hcl:"client_ca_file,optional"`
	ShowAdmitted     bool             `hcl:"show_admitted,optional"`
	UpdateServices   bool             `hcl:"update_services,optional"`
	AllowWrites      *hcl.Attribute   `hcl:"allow_writes,optional"`
	NomadServices    *hcl.Attribute   `hcl:"nomad_services,optional"`
	TwoStepServices  *hcl.Attribute   `hcl:"two_step_services,optional"`
	AgentConnections uint16           `hcl:"agent_connections,optional"`
	AgentWait        *hcl.Attribute   `hcl:"agent_wait,optional"`
	QueueSize        *hcl.Attribute   `hcl:"queue_size,optional"`
	QueueWait        *hcl.Attribute   `hcl:"queue_wait,optional"`
	ResolveTokens    bool             `hcl:"resolve_tokens,optional"`
	Listeners        []listenerSyntax `hcl:"listener,block"`
}

type listenerSyntax struct {
	Name         string         `hcl:"name,label"`
	At           hcl.Range      `hcl:",def_range"`
	Address      string         `hcl:"address"`
	SocketMode   *hcl.Attribute `hcl:"socket_mode,optional"`
	CertFile     string         `hcl:"cert_file,optional"`
	KeyFile      string         `hcl:"key_file,optional"`
	ClientCAFile string         `hcl:"client_ca_file,optional"`
}

func (l *loader) listener(block listenerSyntax) listen.Settings {
	if !strings.Contains(block.Address, ":") {
		l.fail(block.At, "the gateway's address must be host:port or unix://path")
	}
	s := listen.Settings{Address: l.address(block.Address), SocketMode: l.socketMode(block.SocketMode)}
	s.CertFile, s.KeyFile, s.ClientCAFile = l.path(block.CertFile), l.path(block.KeyFile), l.path(block.ClientCAFile)
	return s
}

func (l *loader) listeners(blocks []listenerSyntax, s *gateway.Settings) {
	for _, block := range blocks {
		next := gateway.Listener{Name: block.Name, Settings: l.listener(block)}
		for _, other := range s.AllListeners() {
			if other.Name == next.Name {
				l.fail(block.At, "another listener is already named %q; the gateway's own is %q", next.Name, gateway.DefaultListener)
			} else if other.Address == next.Address && !strings.HasSuffix(next.Address, ":0") {
				l.fail(block.At, "listener %q already has the address %s", other.Name, block.Address)
			}
		}
		if strings.TrimSpace(next.Name) == "" {
			l.fail(block.At, "a listener needs a name")
		}
		s.Listeners = append(s.Listeners, next)
	}
}

func (l *loader) gateway(g gatewaySyntax) *gateway.Settings {
	s := DefaultGateway(g.Address)
	s.Settings = l.listener(listenerSyntax{At: g.At, Address: g.Address, SocketMode: g.SocketMode, CertFile: g.CertFile, KeyFile: g.KeyFile, ClientCAFile: g.ClientCAFile})
	l.listeners(g.Listeners, s)
	s.ResolveTokens, s.UpdateServices = g.ResolveTokens, g.UpdateServices
	s.ShowAdmitted, s.AllowWrites, s.AgentConnections = g.ShowAdmitted, l.names(g.AllowWrites), int(g.AgentConnections)
	s.AgentWait, s.QueueSize, s.QueueWait = l.duration(g.AgentWait), l.number(g.QueueSize, 1, 100_000), l.duration(g.QueueWait)
	if g.NomadServices != nil {
		s.NomadServices = l.names(g.NomadServices)
	}
	if g.TwoStepServices != nil {
		s.TwoStepServices = l.patterns(g.TwoStepServices)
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
		NomadServices: nomad.DefaultOwnNames(), TwoStepServices: []string{"vault"},
	}
}

// NomadServices are the gateway's nomad_services, or nil if the configuration has no gateway.
func (c Config) NomadServices() []string {
	if c.Gateway == nil {
		return nil
	}
	return append([]string{}, c.Gateway.NomadServices...) // not nil, even if it has none
}
