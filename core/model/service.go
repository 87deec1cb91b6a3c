package model

import (
	"cmp"
	"net"
	"strconv"
)

// Service is one service instance with its checks. The JSON form is what hooks
// see and uses the field names of Consul's definition files; the Go field names
// are those of Consul's HTTP API.
//
// A Service is a value: code that receives one must not change its maps, slices
// or pointers in place.
type Service struct {
	ID      string            `json:"id"`
	Name    string            `json:"name"`
	Kind    string            `json:"kind"`
	Address string            `json:"address"`
	Port    int               `json:"port"`
	Tags    []string          `json:"tags"`
	Meta    map[string]string `json:"meta"`
	Checks  []Check           `json:"checks"`

	Ports             []NamedPort              `json:"ports,omitempty"`
	SocketPath        string                   `json:"socket_path,omitempty"`
	TaggedAddresses   map[string]TaggedAddress `json:"tagged_addresses,omitempty"`
	EnableTagOverride bool                     `json:"enable_tag_override,omitempty"`
	Weights           *Weights                 `json:"weights,omitempty"`
	Proxy             *Proxy                   `json:"proxy,omitempty"`
	Connect           *Connect                 `json:"connect,omitempty"`
	Locality          *Locality                `json:"locality,omitempty"`
	AI                *AI                      `json:"ai,omitempty"`
	Namespace         string                   `json:"namespace,omitempty"`
	Partition         string                   `json:"partition,omitempty"`

	// Token registers this service in place of the provider's own token.
	Token Secret `json:"-"`
}

// NamedPort is one port of a multi-port service.
type NamedPort struct {
	Name    string `json:"name"`
	Port    int    `json:"port"`
	Default bool   `json:"default,omitempty"`
}

// TaggedAddress is where a service is reached from one network, such as "wan".
type TaggedAddress struct {
	Address string `json:"address"`
	Port    int    `json:"port"`
}

// Weights are an instance's DNS SRV weights by health status.
type Weights struct {
	Passing int `json:"passing"`
	Warning int `json:"warning"`
}

// Locality places an instance for locality-aware routing.
type Locality struct {
	Region string `json:"region,omitempty"`
	Zone   string `json:"zone,omitempty"`
}

// DefaultPort returns the default among the service's named ports, or 0.
func (s Service) DefaultPort() int {
	for _, p := range s.Ports {
		if p.Default {
			return p.Port
		}
	}
	return 0
}

// Endpoint returns where s is reached, for showing to people.
func (s Service) Endpoint() string {
	return cmp.Or(s.SocketPath, net.JoinHostPort(cmp.Or(s.Address, "<node>"), strconv.Itoa(s.Port)))
}

// Ref returns what a provider needs to find s.
func (s Service) Ref() Ref {
	return Ref{ID: s.ID, Namespace: s.Namespace, Partition: s.Partition, Token: s.Token}
}
